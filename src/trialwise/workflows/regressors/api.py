"""Computing the regressors of a fit, with one row per trial of the input files."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from os import PathLike

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_list
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.inference.mcmc.draws import select_pooled_draws
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.study.indexing import format_unit_label
from trialwise.study.onsets import INVALID_ONSETS_MESSAGE, ONSET_COLUMNS
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.workflows.context import RunContext, run_workflow
from trialwise.workflows.estimation.api import load
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.individual_fit import IndividualFit
from trialwise.workflows.inputs import build_plan
from trialwise.workflows.regressors import events
from trialwise.workflows.regressors.events import EventSettings, Scan
from trialwise.workflows.regressors.result import Regressors

# More draws would change a mean by about a thirtieth of its SD, and take proportionally longer.
DEFAULT_DRAW_COUNT = 1000
# In seconds. nilearn ignores events before the minimum, and a task seldom starts after the maximum.
_MIN_FIRST_ONSET, _MAX_FIRST_ONSET = -24.0, 120.0


def regressors(
    fit: Fit | IndividualFit | str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    draws: int = DEFAULT_DRAW_COUNT,
    modulators: Sequence[str] | None = None,
    task: str | None = None,
    duration: float = 0.0,
    centre: bool = True,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Regressors:
    """Compute trial-wise regressors, such as prediction errors, and BIDS events if the study has onsets.

    Parameters
    ----------
    fit : Fit, IndividualFit or path
        A fit, or its directory.
    out : path, optional
        The output directory.
    draws : int
        Upper limit on the number of posterior draws to average.
    modulators : sequence of str, optional
        The regressors to include in the events files, instead of the model's defaults.
    task : str, optional
        The label that follows ``task-`` in the names of the events files.
    duration : float
        Duration of every event, in seconds.
    centre : bool
        Subtract each modulator's mean within each events file.
    overwrite : bool
        Replace the output of an earlier run.
    progress : Progress, optional
        Receives progress updates.

    Returns
    -------
    Regressors
        The table of trials, and the events of each scan.
    """
    fit = fit if isinstance(fit, Fit | IndividualFit) else load(fit)
    if fit.study is None:
        raise InputError("This fit was saved without its trials. Fit the study again.")
    plan = build_plan(fit.study, fit.config)
    if not any(plan.model.regressors):
        raise InputError(f"The model {plan.model.name} declares no regressors.")
    if draws < 2:
        raise InputError(f"`draws` must be at least 2 to compute an SD, not {draws}.")
    if not (math.isfinite(duration) and duration >= 0):
        raise InputError(f"`duration` must be 0 seconds or more, not {duration:g}.")
    names = [modulators] if isinstance(modulators, str) else modulators
    selected = events.select_modulators(plan.model, plan.study, names)
    settings = EventSettings(events.resolve_task_label(plan.study, task), selected, float(duration), centre)

    def compute_result(_: RunContext) -> Regressors:
        return _compute_regressors(fit, plan, draws, settings, progress)

    return run_workflow(Regressors, compute_result, out, overwrite, progress)


def _compute_regressors(
    fit: Fit | IndividualFit, plan: Plan, max_draws: int, settings: EventSettings, progress: Progress
) -> Regressors:
    study, parameters = plan.study, plan.parameters
    if isinstance(fit, Fit):
        eta = fit.idata["posterior"]["eta"].to_numpy()
        values = parameters.to_sampled_values(select_pooled_draws(eta, min(max_draws, eta[..., 0, 0].size)))
    else:
        values, parameters = parameters.extract_values(fit.fits)[None], parameters.extended_parameters
    program = load_program(plan.model.stan_file, progress)
    means, sds = compute_trial_moments(program, parameters, plan.options, study.trials, values, progress)
    has_estimates = pd.Series(~np.isnan(values).any(axis=(0, 2)))
    trials = build_regressor_table(plan, means, sds if plan.is_hierarchical else None, has_estimates)
    table, scans = _restore_input_order(trials, study), tuple(events.build_scans(study, trials, settings))
    messages = (*_build_fit_warnings(fit), *_build_event_warnings(study, scans))
    is_converged = not isinstance(fit, Fit) or fit.converged
    draw_count = len(values) if plan.is_hierarchical else None
    return Regressors(table, plan, draw_count, scans, settings, messages, is_converged)


def build_regressor_table(
    plan: Plan, means: pd.DataFrame, sds: pd.DataFrame | None, has_estimates: "pd.Series[bool]"
) -> pd.DataFrame:
    """Join the analyzed trials with their status and regressors. ``has_estimates`` has one value per unit."""
    study = plan.study
    status = np.select(
        [~has_estimates.to_numpy()[study.trials["unit"]], plan.encoded_trials.is_scored, study.is_missed],
        ["no estimate", "scored", "missed"],
        "not scored",
    )
    # Covariates are omitted: they do not vary by trial, and may be named `status` or `value`.
    trial_columns = dict.fromkeys([*study.unit_labels, *study.trials.columns.drop("unit")])
    parts = [study.to_frame()[list(trial_columns)].assign(status=status)]
    for name in means:
        parts.append(means[[name]] if sds is None else means[[name]].assign(**{f"{name}_sd": sds[name]}))
    table = pd.concat(parts, axis="columns")
    names = table.columns.append(pd.Index(["file", "row"]))
    if duplicates := list(names[names.duplicated()]):
        raise InputError(
            f"The table of regressors would have two columns named {format_list(duplicates)}. Rename the "
            f"regressor in the declaration of {plan.model.name}."
        )
    return table


def _restore_input_order(trials: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Sort ``trials`` as in the input files, and add their file and row and the excluded trials."""
    table, inputs = trials, study.inputs
    if inputs is not None:
        is_excluded = inputs["place"] < 0
        table = trials.astype(dict.fromkeys(trials.select_dtypes("int64"), "Int64"))
        table = table.reindex(inputs["place"]).set_axis(inputs.index)
        for name in table.columns.intersection(["participant", *FACTOR_COLUMNS]):
            table[name] = table[name].astype("str").mask(is_excluded, inputs[name].astype("str"))
        table = table.assign(trial=inputs["trial"], status=table["status"].fillna("excluded"))
        locations = inputs[["file", "row"] if inputs["file"].nunique() > 1 else ["row"]]
        table = pd.concat([locations, table], axis="columns")
    return table.assign(simulated=True) if study.simulated else table


def _build_fit_warnings(fit: Fit | IndividualFit) -> list[str]:
    if isinstance(fit, Fit):
        if not fit.converged:
            return ["The fit did NOT converge, so these regressors may be wrong. See its report."]
    elif count := (fit.fits[["on_bound", "undetermined"]] != "").any(axis="columns").sum():
        return [
            f"In {count} of {len(fit.fits)} fits an estimate is on a bound or undetermined (see fits.csv), "
            "so regressors that depend on it may be constant or arbitrary. A hierarchical fit is more stable."
        ]
    return []


def _build_event_warnings(study: Study, scans: Sequence[Scan]) -> list[str]:
    if not scans:
        return [_explain_missing_events(study)]
    onset_columns = events.get_onset_columns(study)
    messages = [
        f"The study has no `{column.name}`, so its regressors are timed by `{onset_columns[event]}`."
        for event, column in ONSET_COLUMNS.items()
        if onset_columns[event] != column.name
    ]
    has_blank_onset = study.trials[list(onset_columns.values())].isna().any(axis="columns")
    if count := (has_blank_onset & ~study.is_missed).sum():
        messages.append(f"Answered trials with a blank onset have no event for it: {count:,} of them.")
    for name in dict.fromkeys(name for scan in scans for name in scan.omitted_modulators):
        labels = _format_scan_labels(scan for scan in scans if name in scan.omitted_modulators)
        messages.append(f"`{name}` is blank or constant for {labels}, and so is not in those events files.")
    return messages + _build_onset_warnings(scans)


def _format_scan_labels(scans: Iterable[Scan]) -> str:
    return format_list((format_unit_label(pd.Series(scan.labels)) for scan in scans), 3)


def _explain_missing_events(study: Study) -> str:
    if study.inputs is None:
        return (
            "This fit was saved without its onsets and excluded trials, so there are no events files, and "
            "the table is in presentation order. Fit the study again to get those."
        )
    default = "There are no events files, since the study has no `onset` or `feedback_onset` column."
    return next((note for note in study.notes if note.startswith(INVALID_ONSETS_MESSAGE)), default)


def _build_onset_warnings(scans: Sequence[Scan]) -> list[str]:
    """Detect onsets that are not relative to the scan's start, which an imaging analysis would not notice."""
    is_continuation = [
        second.events["onset"].min() > first.events["onset"].max()
        for first, second in pairwise(scans)
        if all(
            pd.isna(level) or level == second.labels[key]
            for key, level in first.labels.items()
            if key != "block"
        )
    ]
    if is_continuation and all(is_continuation):
        return [
            "The onsets never restart with a new block. If each block is a scan, measure its onsets from "
            "that scan's start. If one scan contains several blocks, concatenate their events files."
        ]
    outliers = [
        scan for scan in scans if not _MIN_FIRST_ONSET <= scan.events["onset"].min() <= _MAX_FIRST_ONSET
    ]
    if outliers:
        return [
            f"The first event is far from time 0 for {_format_scan_labels(outliers)}, such as at "
            f"{outliers[0].events['onset'].min():,.1f} s. Onsets must count from the scan's first volume."
        ]
    return []
