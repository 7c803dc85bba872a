"""`--method individual`: a separate maximum likelihood or least-squares fit of each unit, for any model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.base.progress import Progress
from trialwise.base.text import format_list
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import BatchedLikelihood
from trialwise.inference.optimization.least_squares import ProfiledLeastSquares
from trialwise.inference.optimization.mle import generate_starts, is_on_bound, maximize_likelihood
from trialwise.study.indexing import format_unit_label, get_unit_columns
from trialwise.study.plan import Plan

# Large enough to amortize process start-up, and small enough for regular progress updates.
_PAIRS_PER_BATCH = 2000
# For family-specific optimizers, whose many local maxima would otherwise make every run differ.
DEFAULT_SEED = 0


@dataclass(frozen=True)
class IndividualEstimates:
    """Arrays with one row per unit, which is NaN if the unit could not be fitted."""

    values: Floats
    log_lik: Floats
    is_undetermined: Mask
    sse: Floats | None = None
    orientations: Sequence[str] | None = None


@runtime_checkable
class SupportsUnitFitting(Protocol):
    """A family with a specialized optimizer for its built-in models."""

    def fit_units(self, plan: Plan, program: Program, seed: int, progress: Progress) -> IndividualEstimates:
        """Estimate the free parameters of every unit."""


def count_scored_trials(plan: Plan) -> Ints:
    scored_units = plan.study.trials["unit"][plan.encoded_trials.is_scored]
    return np.bincount(scored_units, minlength=len(plan.study.units))


def get_family_optimizer(plan: Plan) -> SupportsUnitFitting | None:
    family = plan.study.family
    return family if isinstance(family, SupportsUnitFitting) and not plan.model.is_custom else None


def estimate_units(plan: Plan, program: Program, seed: int, progress: Progress) -> IndividualEstimates:
    if optimizer := get_family_optimizer(plan):
        return optimizer.fit_units(plan, program, seed, progress)
    parameters, spec, trial_counts = plan.parameters, plan.model.least_squares, count_scored_trials(plan)
    values = np.full((len(trial_counts), len(parameters.free)), np.nan)
    log_lik, sse = np.full((2, len(trial_counts)), np.nan)
    is_undetermined, scored_units = np.zeros(values.shape, dtype=bool), np.flatnonzero(trial_counts)
    progress.start(f"Fitting each {plan.study.family.unit}", len(scored_units))
    with BatchedLikelihood(plan, program) as likelihood:
        profile = ProfiledLeastSquares(likelihood, parameters, spec, trial_counts) if spec else None
        search_parameters = profile.nonlinear_parameters if profile else parameters
        rng = np.random.default_rng(seed)
        # All units use the same starts, so that a fit does not depend on the other participants.
        starts = generate_starts(search_parameters, plan.config.individual.starts, rng)
        batch_size = max(1, _PAIRS_PER_BATCH // len(starts))
        for offset in range(0, len(scored_units), batch_size):
            units = scored_units[offset : offset + batch_size]
            if profile:
                profile_fit = profile.fit_parameters(units, starts)
                values[units], log_lik[units], is_undetermined[units], sse[units] = profile_fit
            else:
                fit = maximize_likelihood(likelihood, parameters, units, starts)
                values[units], log_lik[units], is_undetermined[units] = fit
            progress.advance(len(units))
    has_failed = ~np.isfinite(log_lik)
    values[has_failed], log_lik[has_failed], sse[has_failed] = np.nan, np.nan, np.nan
    return IndividualEstimates(values, log_lik, is_undetermined, sse)


def build_estimate_warnings(plan: Plan, fits: pd.DataFrame) -> list[str]:
    unit, is_fitted = plan.study.family.unit, fits["log_lik"].notna()
    labels = fits[get_unit_columns(fits, unit)].apply(format_unit_label, axis="columns")
    masks = {
        "No trial can be scored for {}, so the estimates are blank.": fits["n"] == 0,
        "The model gives probability 0 to a response of {} from every start, so the estimates are blank. "
        "Check [fixed] and [bounds] in the config.": (fits["n"] > 0) & ~is_fitted,
        "There are no more scored trials than parameters for {}, so those estimates are not identified.": (
            is_fitted & (fits["n"] <= len(plan.parameters.free))
        ),
    }
    messages = [template.format(format_list(labels[mask])) for template, mask in masks.items() if mask.any()]
    if on_bound_count := (fits["on_bound"] != "").sum():
        messages.append(
            f"An estimate lies on a bound in {on_bound_count} of {is_fitted.sum()} fits: see `on_bound`. The "
            f"bound determines such a value, and a single {unit} often cannot identify a parameter. A "
            "hierarchical fit is better suited to group comparisons."
        )
    if undetermined_count := (fits["undetermined"] != "").sum():
        messages.append(
            f"In {undetermined_count} of {is_fitted.sum()} fits, other values of some parameters fit equally "
            "well: see `undetermined`. Do not interpret those estimates. Fixing a parameter under [fixed] "
            "may identify the others."
        )
    return messages


def build_fits_table(plan: Plan, estimates: IndividualEstimates) -> pd.DataFrame:
    """Build the content of fits.csv."""
    trial_counts, names = count_scored_trials(plan), np.array(plan.parameters.names)
    table = plan.study.unit_labels.reset_index(drop=True).astype("str").assign(model=plan.model.name)
    if estimates.orientations:
        table["form"] = list(estimates.orientations)
    return table.join(plan.reported_parameters.tabulate_values(estimates.values)).assign(
        n=trial_counts,
        log_lik=estimates.log_lik,
        aic=2 * len(names) - 2 * estimates.log_lik,
        bic=len(names) * np.log(np.maximum(trial_counts, 1)) - 2 * estimates.log_lik,
        **({"sse": estimates.sse} if plan.model.least_squares else {}),
        on_bound=[" ".join(names[mask]) for mask in is_on_bound(plan.parameters, estimates.values)],
        undetermined=[" ".join(names[mask]) for mask in estimates.is_undetermined],
    )
