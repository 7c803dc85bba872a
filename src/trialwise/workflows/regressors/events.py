"""BIDS events files, one per scan, with valid names for any ids and labels.

Each regressor is a separate ``trial_type`` with its value in ``modulation``. That is the only layout from
which nilearn builds parametric regressors without reshaping.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io.discovery import parse_bids_entities
from trialwise.spec.model import Model, Regressor
from trialwise.study.indexing import get_unit_columns
from trialwise.study.onsets import ONSET_COLUMNS
from trialwise.study.provenance import get_input_indices
from trialwise.study.study import Study

# A file name with four labels of this length is valid on any file system.
_MAX_LABEL_LENGTH = 48
# Stan writes ten digits, so a smaller relative range is rounding error.
_CONSTANT_TOLERANCE = 1e-8
_UNMODULATED_EVENTS = {
    "stimulus": "An answered trial begins.",
    "feedback": "The outcome of an answered trial is shown.",
    "missed": "An unanswered trial begins. It has no other event.",
}


@dataclass(frozen=True)
class EventSettings:
    """The options of ``regressors``. ``modulators`` maps each ``trial_type`` to its trial column."""

    task: str
    modulators: dict[str, Regressor]
    duration: float
    is_centered: bool


@dataclass(frozen=True)
class Scan:
    """One events file.

    Attributes
    ----------
    labels : dict
        The participant, and the session and block if the study has them.
    relative_path : str
        Relative to the root of the BIDS dataset.
    modulator_means : dict
        The mean of each modulator in ``events`` before centering.
    omitted_modulators : tuple of str
        The modulators that are blank or constant in this scan.
    """

    labels: dict[Hashable, Any]
    relative_path: str
    events: pd.DataFrame
    modulator_means: dict[str, float]
    omitted_modulators: tuple[str, ...]


def assign_bids_labels(texts: Iterable[str], entity: str) -> dict[str, str]:
    """Map each text to an alphanumeric label, such as ``P_01`` to ``P01``.

    The labels are unique regardless of case. A text that is already a valid label is retained if possible.
    """
    candidates_by_key = defaultdict(list)
    for text in sorted(set(texts)):
        stem = text.removeprefix(f"{entity}-")
        label = re.sub("[^0-9A-Za-z]", "", unicodedata.normalize("NFKD", stem))[:_MAX_LABEL_LENGTH]
        candidates_by_key[label.lower()].append((text, label, label == stem))
    labels, used_keys = {}, set(candidates_by_key)
    for candidates in candidates_by_key.values():
        valid_texts = [text for text, _, is_valid in candidates if is_valid]
        for text, label, _ in candidates:
            if not label or (len(candidates) > 1 and valid_texts != [text]):
                suffixes = (f"x{number}" for number in count(1))
                label += next(suffix for suffix in suffixes if label.lower() + suffix not in used_keys)
                used_keys.add(label.lower())
            labels[text] = label
    return labels


def resolve_task_label(study: Study, requested_label: str | None) -> str:
    """Return ``requested_label``, else the task in the input file names, else the family's name."""
    if requested_label is not None:
        if not re.fullmatch(f"[0-9A-Za-z]{{1,{_MAX_LABEL_LENGTH}}}", requested_label):
            raise InputError(
                f"The task {requested_label!r} is not a BIDS label. Use up to {_MAX_LABEL_LENGTH} letters "
                "and digits, as they follow `task-` in the names of the scans."
            )
        return requested_label
    files = [] if study.inputs is None else study.inputs["file"].unique()
    tasks = {parse_bids_entities(PurePath(file)).get("task") for file in files}
    name = (tasks.pop() if len(tasks) == 1 else None) or study.family.name
    return assign_bids_labels([name], "task")[name]


def build_event_paths(study: Study, scans: pd.DataFrame, task: str) -> list[str]:
    """Build the relative path of each events file. ``scans`` has each scan's first row of the study."""
    # Excluded participants are labeled too, so that no other participant gets the name of their scans.
    ids = (study.units if study.inputs is None else study.inputs)["participant"]
    subjects = scans["participant"].astype("str").map(assign_bids_labels(ids.unique(), "sub"))
    session_columns = get_unit_columns(scans, "session")
    sessions = runs = pd.Series(None, index=scans.index, dtype="str")
    if len(session_columns) > 1:
        sessions = _restore_zero_padding(study, scans, session_columns[1])
        sessions = sessions.map(assign_bids_labels(sessions.dropna(), "ses"))
    if "block" in scans:
        runs = _restore_zero_padding(study, scans, "block").str.removeprefix("run-")
        has_duplicates = scans[session_columns].assign(run=runs).duplicated().any()
        if has_duplicates or not runs.str.fullmatch("[0-9]{1,9}").all():
            runs = (scans.groupby(session_columns, observed=True, dropna=False).cumcount() + 1).astype("str")
    paths = []
    for subject, session, run in zip(subjects, sessions, runs, strict=True):
        directories = [f"sub-{subject}"] if pd.isna(session) else [f"sub-{subject}", f"ses-{session}"]
        suffix = "events.tsv" if pd.isna(run) else f"run-{run}_events.tsv"
        paths.append(f"{'/'.join(directories)}/func/{'_'.join(directories)}_task-{task}_{suffix}")
    return paths


def _restore_zero_padding(study: Study, scans: pd.DataFrame, name: str) -> "pd.Series[str]":
    """Restore the leading zeros of factor ``name``, because ``run-01`` does not match ``run-1``."""
    labels = scans[name].astype("str")
    if study.inputs is None or f"{name}_as_written" not in study.inputs:
        return labels
    cells = study.inputs[f"{name}_as_written"].iloc[get_input_indices(study.inputs)[scans.index]]
    raw_labels = cells.astype("str").set_axis(scans.index)
    is_padded = raw_labels.str.replace("^0+(?=[0-9])", "", regex=True) == labels
    # The blocks of a session share one label, even if their rows are padded differently.
    keys = [scans[column] for column in get_unit_columns(scans, name)]
    return labels.mask(is_padded, raw_labels).groupby(keys, observed=True, dropna=False).transform("first")


def select_modulators(model: Model, study: Study, names: Sequence[str] | None) -> dict[str, Regressor]:
    """Select among the regressors and the numeric responses and outcomes. None gives the model's defaults."""
    regressors = {regressor.name: regressor for regressor in model.regressors if regressor}
    if names is None:
        return {name: regressor for name, regressor in regressors.items() if regressor.modulates}
    observed = {
        f"observed_{column.name}": Regressor(
            column.name, column.description, "feedback" if column.role == "outcome" else "stimulus"
        )
        for column in study.family.schema.columns
        if column.role != "stimulus" and column.name in study.trials.select_dtypes("number")
    }
    available = observed | regressors
    if unknown_names := [name for name in names if name not in available]:
        raise InputError(
            f"{model.name} has no modulator {format_list(map(repr, unknown_names))}. "
            f"Choose from {format_list([*regressors, *observed], len(available))}."
        )
    return {name: available[name] for name in names}


def get_onset_columns(study: Study) -> dict[str, str]:
    """Return the onset column of each ``Regressor.event``. A study's only onset column serves both events."""
    columns = {event: column.name for event, column in ONSET_COLUMNS.items() if column.name in study.trials}
    return dict.fromkeys(ONSET_COLUMNS, next(iter(columns.values()))) | columns if columns else {}


def build_scans(study: Study, trials: pd.DataFrame, settings: EventSettings) -> list[Scan]:
    """Build a scan for each block, or session without blocks, that has an onset in the regressor table."""
    onset_columns, keys = get_onset_columns(study), get_unit_columns(trials, "block")
    timed_trials = trials.loc[trials[list(onset_columns.values())].notna().any(axis="columns"), keys]
    if not len(timed_trials):
        return []
    by_scan = timed_trials.groupby(keys, observed=True, dropna=False, sort=False)
    scan_rows = [rows.index for _, rows in by_scan]
    first_trials = trials.loc[[rows[0] for rows in scan_rows]]
    paths = build_event_paths(study, first_trials, settings.task)
    names = {*onset_columns.values(), *(regressor.name for regressor in settings.modulators.values())}
    arrays = {name: trials[name].to_numpy(dtype=float, na_value=np.nan) for name in names}
    is_missed, scans = study.is_missed, []
    for labels, path, rows in zip(first_trials[keys].to_dict("records"), paths, scan_rows, strict=True):
        columns = {name: values[rows] for name, values in arrays.items()}
        events, means = _build_events(columns, is_missed[rows], onset_columns, settings)
        omitted_modulators = tuple(name for name in settings.modulators if name not in means)
        scans.append(Scan(labels, path, events, means, omitted_modulators))
    return scans


def _build_events(
    trials: dict[str, Floats], is_missed: Mask, onset_columns: dict[str, str], settings: EventSettings
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return one scan's events, and the mean of each modulator that varies in it."""
    onsets = {event: np.where(is_missed, np.nan, trials[column]) for event, column in onset_columns.items()}
    ones, means = np.ones(len(is_missed)), {}
    series: dict[str, tuple[Floats, Floats]] = {
        event: (onsets[event], ones)
        for event, column in ONSET_COLUMNS.items()
        if column.name == onset_columns[event]
    }
    # Two unmodulated events with the same onsets would make the design matrix singular.
    if len(series) > 1 and np.array_equal(onsets["stimulus"], onsets["feedback"], equal_nan=True):
        del series["feedback"]
    series["missed"] = (np.where(is_missed, trials[onset_columns["stimulus"]], np.nan), ones)
    for trial_type, regressor in settings.modulators.items():
        values = trials[regressor.name]
        times = np.where(np.isnan(values), np.nan, onsets[regressor.event])
        timed_values = values[~np.isnan(times)]
        if len(timed_values) and np.ptp(timed_values) > _CONSTANT_TOLERANCE * np.abs(timed_values).max():
            means[trial_type] = float(timed_values.mean())
            series[trial_type] = (times, values - means[trial_type] if settings.is_centered else values)
    times, modulations = map(np.concatenate, zip(*series.values(), strict=True))
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    events = {
        "onset": times[order],
        "duration": settings.duration,
        "trial_type": np.repeat(list(series), len(is_missed))[order],
        "modulation": modulations[order],
    }
    return pd.DataFrame(events), means


def build_sidecar(scan: Scan, study: Study, settings: EventSettings, source: str) -> dict[str, object]:
    """Build the JSON sidecar of an events file. ``source`` describes the fit behind the regressors."""
    onset_columns, levels = get_onset_columns(study), dict(_UNMODULATED_EVENTS)
    for name, regressor in settings.modulators.items():
        levels[name] = f"At the trial's {onset_columns[regressor.event]}, modulated by: {regressor.meaning}."
    centering = ", minus its mean in this file" if settings.is_centered else ""
    return {
        "onset": {"Description": "As in the study file.", "Units": "s"},
        "duration": {"Description": "Chosen for the analysis, and not measured.", "Units": "s"},
        "trial_type": {
            "Description": "The column of the design matrix to which the event belongs.",
            "Levels": {name: levels[name] for name in sorted(set(scan.events["trial_type"]))},
        },
        "modulation": {
            "Description": f"1 for an unmodulated event. Otherwise the regressor's value{centering}, neither "
            f"scaled nor orthogonalised. {source}",
            "MeanCentred": settings.is_centered,
            "MeansBeforeCentring": scan.modulator_means,
        },
    }
