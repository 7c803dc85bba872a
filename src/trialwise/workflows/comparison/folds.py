"""Refitting a model without the participants of one fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trialwise.base.arrays import Ints
from trialwise.base.progress import SILENT
from trialwise.families.registry import find_configured_model
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.mcmc.convergence import describe_violations
from trialwise.inference.mcmc.labeling import build_posterior_dataset
from trialwise.inference.mcmc.sampling import sample_posterior
from trialwise.inference.posterior.group_level import GroupLevelDraws
from trialwise.spec.config import Config
from trialwise.spec.design.design import Design
from trialwise.spec.model import EncodedTrials
from trialwise.study.exclusions import select_units
from trialwise.study.plan import Plan
from trialwise.study.storage import get_study_tables, restore_study
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.inputs import build_plan

# A model's name, and the indices of the held-out participants.
type Fold = tuple[str, tuple[int, ...]]

_MAX_REFIT_DRAWS = 4000


def assign_stratified_folds(
    participant_indices: Sequence[int], group_codes: Ints, max_folds: int, seed: int
) -> list[tuple[int, ...]]:
    """Assign participants to random folds, stratified by ``group_codes``, which covers the whole study."""
    shuffled = np.random.default_rng(seed).permutation(participant_indices)
    stratified = shuffled[np.argsort(group_codes[shuffled], kind="stable")]
    fold_count = min(max_folds, len(participant_indices))
    return [tuple(sorted(stratified[fold::fold_count].tolist())) for fold in range(fold_count)]


@dataclass(frozen=True)
class _TrainingFoldPlan(Plan):
    """A plan with the full study's coding and priors, so that its coefficients apply to held-out units."""

    full_plan: Plan
    training_units: Ints

    @cached_property
    def design(self) -> Design:
        design, units = self.full_plan.design, self.training_units
        participants, participant_index = np.unique(design.participant_index[units], return_inverse=True)
        return replace(
            design,
            fixed_effects_matrix=design.fixed_effects_matrix[units],
            random_effects_matrix=design.random_effects_matrix[units],
            participant_index=participant_index,
            sd_group_index=design.sd_group_index[participants],
        )

    @cached_property
    def encoded_trials(self) -> EncodedTrials:
        trials = self.full_plan.encoded_trials
        rows = np.isin(self.full_plan.study.trials["unit"], self.training_units)
        codes, measures, is_scored = trials.codes[rows], trials.measures[rows], trials.is_scored[rows]
        return replace(trials, codes=codes, measures=measures, is_scored=is_scored)


def build_training_plan(plan: Plan, held_out_indices: Sequence[int]) -> Plan:
    is_training = ~np.isin(plan.design.participant_index, held_out_indices)
    study, units = select_units(plan.study, is_training), np.flatnonzero(is_training)
    return _TrainingFoldPlan(study, plan.config, plan.parameters, plan.options, plan, units)


@dataclass(frozen=True)
class RefitSpec:
    """A fit's study and config as serializable values, from which a remote worker can refit it."""

    tables: Mapping[str, pd.DataFrame]
    config: Config

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        # The folds run in parallel, so threads within a chain would gain nothing.
        sampler = fit.config.sampler.model_copy(update={"threads": 1})
        tables = get_study_tables(replace(fit.study, inputs=None))
        return cls(tables, fit.config.model_copy(update={"sampler": sampler}))


def refit_fold(specs: Mapping[str, RefitSpec], fold: Fold, seed: int) -> dict[str, ArrayLike]:
    """Refit without the fold's participants. Return the fields of ``GroupLevelDraws``, and ``converged``."""
    name, held_out_indices = fold
    config = specs[name].config
    family, _ = find_configured_model(config)
    study = restore_study(specs[name].tables, family, config, ())
    plan = build_training_plan(build_plan(study, config), held_out_indices)
    program = load_program(plan.model.stan_file)
    sample = sample_posterior(plan, program, program, seed, None, SILENT)
    divergence_rate = float(sample.draws.get_statistic("diverging").mean())
    is_converged = not describe_violations(sample.diagnostics, divergence_rate)
    draws = GroupLevelDraws.from_posterior(build_posterior_dataset(plan, sample.draws))
    return vars(draws.thin_draws(_MAX_REFIT_DRAWS)) | {"converged": is_converged}
