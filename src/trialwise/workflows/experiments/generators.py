"""Generators of simulated studies, from a config's true values or from a fit's estimates.

A generator is pickled for remote workers, so it holds only settings and tables, and loads its model there.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.families.registry import load_config
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.inference.posterior.prior_predictive import draw_participant_effects
from trialwise.replicates.runner import derive_seed
from trialwise.spec.config import Config
from trialwise.spec.settings import TrueValues
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.workflows.inputs import build_plan, read_study
from trialwise.workflows.simulation.api import SimulatedStudy, get_simulation_settings, simulate
from trialwise.workflows.simulation.population import draw_true_values


@dataclass(frozen=True)
class SimulatedDataset:
    """One simulated study with its true values.

    Attributes
    ----------
    values : ndarray of shape (units, free parameters)
        On the natural scale.
    coefficients : ndarray of shape (design columns, free parameters)
        The population's coefficients, or None for individual fits.
    """

    plan: Plan
    values: Floats
    coefficients: Floats | None


def resimulate_study(plan: Plan, values: Floats, seed: int) -> Plan:
    """Simulate new responses from ``values``, keeping the stimuli and trial counts of the plan's study."""
    study, program = plan.study, load_program(plan.model.stan_file)
    arguments = (plan.parameters, plan.options, study.family, study.task, study.trials, values[None])
    (trials,) = simulate_responses(program, *arguments, seed, fixed_length=True)
    return replace(plan, study=replace(study, trials=trials))


@dataclass(frozen=True)
class DataGenerator(ABC):
    config: Config

    def build_plan(self, study: Study) -> Plan:
        # Reloading the config approves a custom model's Stan code on a remote worker.
        return build_plan(study, load_config(self.config))

    @property
    @abstractmethod
    def example_study(self) -> Study:
        """A study with the design of all the others."""

    @property
    @abstractmethod
    def truth_description(self) -> str:
        """The phrase that completes the sentence "The true values are ..."."""

    @property
    def identity(self) -> object:
        return self.config.model_dump(exclude_defaults=True)

    @abstractmethod
    def simulate_dataset(self, seed: int) -> SimulatedDataset: ...


@dataclass(frozen=True)
class ConfiguredGenerator(DataGenerator):
    """Draws new participants, stimuli and responses for each dataset, as in ``simulate``."""

    @cached_property
    def example_study(self) -> Study:
        return self._read_study(simulate(self.config, seed=0))

    @property
    def truth_description(self) -> str:
        return "those under the config's `[simulation]`"

    @property
    def identity(self) -> object:
        # Participants are numbered and drawn in this order, and a digest ignores the order of keys.
        simulation = get_simulation_settings(self.config)
        return super().identity, list(simulation.groups), list(simulation.covariates)

    def _read_study(self, simulated: SimulatedStudy) -> Study:
        return read_study(simulated.trials, simulated.config, simulated.participants)

    def simulate_dataset(self, seed: int) -> SimulatedDataset:
        simulated = simulate(self.config, seed=seed)
        plan = self.build_plan(self._read_study(simulated))
        labels = plan.study.unit_labels.astype(object)
        keys = list(labels.columns.intersection(simulated.truth.columns))
        truth = labels.merge(simulated.truth.astype(dict.fromkeys(keys, "str")), how="left", on=keys)
        coefficients = _compute_true_coefficients(plan) if plan.is_hierarchical else None
        return SimulatedDataset(plan, truth[plan.parameters.names].to_numpy(dtype=float), coefficients)


def _compute_true_coefficients(plan: Plan) -> Floats:
    """Solve for the coefficients that reproduce the true values when all random effects are zero."""
    design, parameters, simulation = plan.design, plan.parameters, get_simulation_settings(plan.config)
    fixed_truths = {}
    for name in parameters.names:
        truth = simulation.parameters.get(name, TrueValues())
        # A covariate that the formula omits only adds to the variance between participants.
        slopes = {column: slope for column, slope in truth.slopes.items() if column in design.formula.columns}
        fixed_truths[name] = truth.model_copy(update={"sd": 0, "effect_sds": {}, "slopes": slopes})
    settings = simulation.model_copy(update={"parameters": fixed_truths})
    labels = plan.study.unit_labels.astype(object)
    values = draw_true_values(settings, parameters, labels, plan.study.participants, np.random.default_rng(0))
    eta = parameters.to_eta(values)
    if not np.isfinite(eta).all():
        raise InputError("An effect under [simulation] puts a parameter on its bound. Make it smaller.")
    coefficients: Floats = np.linalg.lstsq(design.fixed_effects_matrix, eta)[0]
    if not np.allclose(design.fixed_effects_matrix @ coefficients, eta, atol=1e-5):
        raise InputError(
            f"The design {design.formula} cannot express the effects under [simulation], so its effects "
            "have no true values. Add the missing term to the config's `formula`, or remove the effect."
        )
    return coefficients


@dataclass(frozen=True)
class _FittedStudyGenerator(DataGenerator):
    """Simulates new responses to the design and stimuli of a fitted study."""

    study: Study

    @property
    def example_study(self) -> Study:
        return self.study

    @property
    def identity(self) -> object:
        return super().identity, self.study.units, self.study.trials


@dataclass(frozen=True)
class PopulationGenerator(_FittedStudyGenerator):
    """Draws new participants from the fitted population, since shrunken estimates would vary too little."""

    coefficients: Floats
    sds: Floats
    log_sd_contrasts: Floats

    @property
    def truth_description(self) -> str:
        return "the fit's group-level estimates, with new participants drawn around them for each study"

    @property
    def identity(self) -> object:
        return super().identity, self.coefficients, self.sds, self.log_sd_contrasts

    def simulate_dataset(self, seed: int) -> SimulatedDataset:
        plan, rng = self.build_plan(self.study), np.random.default_rng(derive_seed(seed, "people"))
        population = (self.coefficients.reshape(1, -1), self.sds[None], self.log_sd_contrasts[None])
        draws = draw_participant_effects(Hierarchy(plan.design, plan.parameters), *population, rng)
        values = plan.parameters.to_sampled_values(draws.eta[0, 0])
        return SimulatedDataset(resimulate_study(plan, values, seed), values, self.coefficients)


@dataclass(frozen=True)
class IndividualGenerator(_FittedStudyGenerator):
    """Simulates the fitted participants at their maximum-likelihood estimates."""

    values: Floats

    @property
    def truth_description(self) -> str:
        return "each participant's estimates"

    @property
    def identity(self) -> object:
        return super().identity, self.values

    def simulate_dataset(self, seed: int) -> SimulatedDataset:
        plan = resimulate_study(self.build_plan(self.study), self.values, seed)
        return SimulatedDataset(plan, self.values, None)
