"""A hierarchical fit's tables. All are derived from its DataTree, so a loaded fit equals a new one."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.mcmc.convergence import describe_violations
from trialwise.inference.mcmc.labeling import select_reported_posterior
from trialwise.inference.posterior import messages, tables
from trialwise.inference.posterior.clinical import correlate_draws, summarize_split_draws
from trialwise.inference.posterior.decision_bounds import compute_decision_bounds
from trialwise.inference.posterior.sensitivity import build_sensitivity_table, compute_log_priors
from trialwise.inference.posterior.storage import TRIAL_MEANS_GROUP, read_stored_frame, read_stored_study
from trialwise.spec.config import Config
from trialwise.spec.design.cells import CellSelection, DesignCells
from trialwise.spec.family import AnyFamily
from trialwise.spec.model import Model
from trialwise.spec.parameters import ParameterSet, ReportedParameters, resolve_parameters
from trialwise.stats.bayes_factors import SimulatedPrior
from trialwise.study import clinical
from trialwise.study.plan import Plan, build_model_plan
from trialwise.study.study import Study


class PosteriorSummary:
    """The tables of docs/results.md, each computed from ``idata`` on first use."""

    def __init__(self, idata: xr.DataTree, family: AnyFamily, model: Model, config: Config) -> None:
        self.idata = idata
        self.config = config
        self._family, self._model = family, model
        self.parameters: ParameterSet = resolve_parameters(model, self.config)
        self._posterior = idata["posterior"].to_dataset()

    @property
    def simulated(self) -> bool:
        return self.config.simulated

    @cached_property
    def study(self) -> Study:
        """The study as it was read. Its ``notes`` include the fit's warnings."""
        return read_stored_study(self.idata, self._family, self.config)

    @cached_property
    def plan(self) -> Plan:
        return build_model_plan(self.study, self._model, self.config)

    @cached_property
    def reported_parameters(self) -> ReportedParameters:
        """The parameters of the tables. They differ from ``parameters`` where the model derives some."""
        options = self.parameters.model.options.parse(self.config.options, "options")
        return ReportedParameters(self.parameters, self.study.trials, options)

    @property
    def scale_name(self) -> str:
        """The scale of the linear predictor. Unbounded parameters have no probit link."""
        is_probit = self.parameters.is_bounded.all() and self.reported_parameters.is_bounded.all()
        return "probit scale" if is_probit else "link scale"

    @cached_property
    def reported_draws(self) -> xr.Dataset:
        """The posterior's ``intercept``, ``effects``, ``cell_eta`` and ``eta`` of the reported parameters."""
        return select_reported_posterior(self._posterior, self.reported_parameters.names)

    @property
    def _derived_priors(self) -> xr.Dataset | None:
        return self.idata["derived_priors"].to_dataset() if "derived_priors" in self.idata else None

    def add_simulated_column(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(simulated=True) if self.simulated else table

    @cached_property
    def effects(self) -> pd.DataFrame:
        metadata = read_stored_frame(self.idata, "effects")
        table = tables.build_effects_table(self.reported_draws, metadata, self._derived_priors)
        return self.add_simulated_column(table)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """How much each row of ``effects`` depends on the priors."""
        log_priors = compute_log_priors(self._posterior, Hierarchy(self.plan.design, self.parameters))
        table = build_sensitivity_table(self.effects, self.reported_draws, log_priors, self.parameters.names)
        return self.add_simulated_column(table)

    @cached_property
    def groups(self) -> pd.DataFrame:
        eta, cells = self.reported_draws["cell_eta"].to_numpy(), read_stored_frame(self.idata, "cells")
        return self.add_simulated_column(tables.build_groups_table(eta, cells, self.reported_parameters))

    @cached_property
    def individuals(self) -> pd.DataFrame:
        eta, labels = self.reported_draws["eta"].to_numpy(), self.study.unit_labels
        table = tables.build_individuals_table(eta, labels, self.reported_parameters)
        return self.add_simulated_column(table)

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """Each unit's posterior probability of exceeding the config's ``[thresholds]``."""
        eta, labels = self.reported_draws["eta"].to_numpy(), self.study.unit_labels
        table = tables.build_thresholds_table(eta, labels, self.reported_parameters, self.config.thresholds)
        return self.add_simulated_column(table)

    @cached_property
    def sds(self) -> pd.DataFrame:
        return self.add_simulated_column(tables.build_sds_table(self._posterior, self.parameters.names))

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return self.add_simulated_column(read_stored_frame(self.idata, "diagnostics"))

    @property
    def exclusions(self) -> pd.DataFrame:
        return self.add_simulated_column(self.study.exclusions)

    @cached_property
    def cells(self) -> DesignCells:
        levels = read_stored_frame(self.idata, "cells")
        participant_counts = levels.pop("participants").to_numpy()
        return DesignCells(levels, np.zeros((len(levels), 0)), participant_counts)

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        eta, pairs = self.reported_draws["cell_eta"].to_numpy(), self.cells.iterate_default_pairs()
        return self.add_simulated_column(tables.build_contrasts_table(eta, self.plan, pairs))

    def contrast(self, first: CellSelection, second: CellSelection) -> pd.DataFrame:
        """Summarize ``first`` minus ``second``, with the columns of ``contrasts``.

        Parameters
        ----------
        first, second : mapping
            Levels by factor, such as ``{"group": "PD", "medication": "on"}`` and ``{"group": "HC"}``.
            Omitted factors are averaged over, with equal weights for their cells.

        Returns
        -------
        DataFrame
            One row per parameter and scale.
        """
        eta = self.reported_draws["cell_eta"].to_numpy()
        return self.add_simulated_column(tables.build_contrasts_table(eta, self.plan, [(first, second)]))

    @cached_property
    def predictive(self) -> pd.DataFrame:
        """The posterior predictive checks. Empty if the task's schedule is unknown."""
        replicates = self.idata["replicates"].to_dataset()["scores"] if "replicates" in self.idata else None
        return self.add_simulated_column(tables.build_predictive_table(self.study, replicates))

    @cached_property
    def unit_estimates(self) -> pd.DataFrame:
        """Individual medians, with the rows of ``study.units`` and a column for each parameter."""
        names = self.reported_parameters.names
        return pd.DataFrame(self.individuals["median"].to_numpy().reshape(-1, len(names)), columns=names)

    @cached_property
    def decision_bounds(self) -> pd.DataFrame:
        """The bounds at each unit's posterior medians, in the study's units."""
        eta = self._posterior["eta"].median(("chain", "draw")).to_numpy().astype(float)
        medians = pd.DataFrame(self.parameters.to_values(eta), columns=self.parameters.names)
        return self.add_simulated_column(compute_decision_bounds(self.plan, medians))

    @property
    def has_characteristics(self) -> bool:
        """Whether a participants table supplied any characteristic."""
        return len(clinical.get_characteristics(self.study).columns) > 0

    @cached_property
    def descriptives(self) -> pd.DataFrame:
        return self.add_simulated_column(clinical.compute_descriptives(self.study))

    @cached_property
    def splits(self) -> pd.DataFrame:
        """The parameters split by the columns of the participants table, pooled over posterior draws."""
        eta, settings = self.reported_draws["eta"], self.config.clinical
        table = summarize_split_draws(self.study, eta, self.reported_parameters, settings)
        return self.add_simulated_column(table)

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """The parameters' correlations with clinical measures, allowing for their posterior uncertainty."""
        eta, matrix = self.reported_draws["eta"], self.plan.design.fixed_effects_matrix
        table = correlate_draws(self.study, eta, self.reported_parameters, matrix, self.config.clinical)
        return self.add_simulated_column(table)

    def natural(self, name: str = "eta") -> xr.DataArray:
        """Transform draws to the parameters' natural scales.

        Parameters
        ----------
        name : {"eta", "cell_eta"}
            Each unit's values, or each design cell's median.

        Returns
        -------
        DataArray with dimensions (chain, draw, unit or cell, parameter)
        """
        eta = self.reported_draws[name]
        return eta.copy(data=self.reported_parameters.to_values(eta.to_numpy().astype(float))).rename("value")

    @property
    def divergence_rate(self) -> float:
        return float(self.idata["sample_stats"]["diverging"].to_numpy().mean())

    @property
    def by_metropolis(self) -> bool:
        """Whether the sampler fell back from NUTS to Metropolis updates, which cannot diverge."""
        return bool(self.idata.attrs.get("metropolis"))

    @property
    def converged(self) -> bool:
        return not describe_violations(self.diagnostics, self.divergence_rate)

    @property
    def verdict(self) -> list[str]:
        """The convergence messages, with any violated criteria and suggested settings."""
        sampler = self.config.sampler
        final_target = self.idata.attrs.get("target_acceptance", sampler.target_acceptance)
        return messages.describe_convergence(self.diagnostics, self.divergence_rate, sampler, final_target)

    @cached_property
    def uninformed(self) -> list[str]:
        """The parameters whose intercept, or at least half of whose effects, are close to the prior."""
        names = self.reported_parameters.names
        intercept = tables.summarize_draws(self.reported_draws["intercept"].to_numpy())
        priors = {
            parameter.name: (parameter.prior.intercept_mean, parameter.prior.intercept_sd)
            for parameter in self.parameters.free
        }
        if (derived_priors := self._derived_priors) is not None:
            for name in self.reported_parameters.derived_names:
                prior = SimulatedPrior(derived_priors["intercept"].sel(derived=name).to_numpy())
                priors[name] = prior.median, prior.sd
        prior_center, prior_sd = np.transpose([priors[name] for name in names])
        is_near = tables.is_near_prior(intercept["mean"] - prior_center, intercept["sd"], prior_sd)
        near_proportions = self.effects.groupby("parameter")["near_prior"].mean()
        return [
            name for index, name in enumerate(names) if is_near[index] or near_proportions.get(name, 0) >= 0.5
        ]

    @property
    def findings(self) -> list[str]:
        """The messages that interpret ``effects``."""
        descriptions = {parameter.name: parameter.description for parameter in self.reported_parameters.free}
        collinearity_warnings = self.plan.design.collinearity_warnings
        return [
            *messages.describe_effects(self.effects, descriptions, collinearity_warnings, self.scale_name),
            *messages.describe_uninformed_parameters(self.uninformed, bool(collinearity_warnings)),
        ]

    @property
    def trial_means(self) -> pd.DataFrame | None:
        """The posterior mean of each trial's regressors, if the fit stored them."""
        return read_stored_frame(self.idata, TRIAL_MEANS_GROUP) if TRIAL_MEANS_GROUP in self.idata else None
