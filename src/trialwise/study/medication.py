"""Medication states that are stored outside the trials: in BIDS sessions files or the participants table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.arrays import Mask
from trialwise.base.text import format_list
from trialwise.io import text
from trialwise.io.columns import COLUMN_ALIASES, ColumnMapping, build_trial_table
from trialwise.io.discovery import find_sessions_files, read_raw_tables
from trialwise.io.levels import find_blank_cells, is_date, rank_session_dates
from trialwise.io.participant_columns import match_ids, normalize_id, recode_column, strip_decimal_suffix
from trialwise.io.raw_table import HeaderSpec, RawTable
from trialwise.io.settings import CodingSettings
from trialwise.io.text import TextColumn, count_values, make_text_column, normalize_label
from trialwise.io.trial_table import TrialTable
from trialwise.study.participants import merge_columns

_MEDICATION_WORD = re.compile(r"(?<![a-z])(medications?|meds?|drugs?)(_?(state|status|condition))?(?![a-z])")
_SESSION_PREFIX = r"(session|sess|ses|visit|timepoint|time|tp|day|[stv])"
_SESSION_AFFIX = re.compile(rf"^{_SESSION_PREFIX}_?[0-9]+_|(?<![0-9])[0-9]{{1,2}}$")
_ORDER_WORD = re.compile(r"order|sequence|first")
_STATE_WORD = re.compile(r"(?<![a-z])(on|off|placebo|pbo|pla|sham|unmedicated)(?![a-z])", re.IGNORECASE)
_MAX_STATE_COUNT = 4
_BINARY_VALUES = {"0", "1", "yes", "no", "true", "false"}
_DRUG_ALIASES = ("drug", "drug_state", "drug_condition", "med_state", "med_status")
_SESSION_FILE_ALIASES = {
    "participant": COLUMN_ALIASES["participant"],
    "session": COLUMN_ALIASES["session"],
    "medication": (*COLUMN_ALIASES["medication"], *_DRUG_ALIASES),
}
_IGNORE_SETTING = '`medication = ""` under [columns]'

# A state and its location in a file, by participant and session key.
type States = dict[tuple[str, str], tuple[str, str]]


def _get_session_key(label: str) -> str:
    """Normalize a session label, so that ``ses-01``, ``visit 1`` and ``1`` have the same key."""
    return re.sub(rf"^{_SESSION_PREFIX}(?=[0-9])", "", normalize_id(re.sub(r"^ses(sion)?_", "", label)))


def _has_states(cells: TextColumn) -> bool:
    return any(_STATE_WORD.search(value) and len(value.split()) <= 2 for value in count_values(cells))


def _get_present_values(cells: TextColumn, coding: CodingSettings) -> list[str]:
    return list(count_values(cells[~find_blank_cells(cells, coding)]))


def read_sessions_files(
    trial_tables: Sequence[RawTable], configured_headers: Mapping[str, str]
) -> list[RawTable]:
    """Read the BIDS sessions files that belong to the files of `trial_tables`."""
    if configured_headers.get("medication") == "":
        return []
    header_keys = ColumnMapping(_SESSION_FILE_ALIASES, configured_headers).get_header_keys()
    return [
        replace(raw_table, filename_values={"participant": subject} if subject else {})
        for path, subject in find_sessions_files([Path(raw_table.name) for raw_table in trial_tables]).items()
        for raw_table in read_raw_tables(path, HeaderSpec(header_keys, keep_all_columns=True))
    ]


def join_sessions_files(
    table: TrialTable,
    raw_tables: Sequence[RawTable],
    ids: pd.Categorical,
    is_included: Mask,
    medication_header: str | None,
    coding: CodingSettings,
) -> TrialTable:
    """Add the medication states of the BIDS sessions files `raw_tables` to the trials in `table`."""
    overrides = {"medication": medication_header} if medication_header else {}
    mapping = ColumnMapping(_SESSION_FILE_ALIASES, overrides)
    state_tables = [source for source in raw_tables if mapping.match_headers("medication", source.columns)]
    if not state_tables:
        candidates = {
            header: raw_table.name
            for raw_table in raw_tables
            for header, cells in raw_table.columns.items()
            if _has_states(cells) and not mapping.match_headers("session", [header])
        }
        if candidates and "medication" not in table.columns:
            settings = " or ".join(f"`medication = {text.format_toml(header)}`" for header in candidates)
            headers = format_list(f"`{header}`" for header in candidates)
            table.errors.append(
                f"{next(iter(candidates.values()))}: {headers} may hold each session's medication state. If "
                f"so, add {settings} under [columns] in the config. If not, add {_IGNORE_SETTING}."
            )
        return table
    sessions = build_trial_table(state_tables, mapping, table.errors, table.warning_messages)
    if not all({"participant", "session"} <= source.headers.keys() for source in sessions.source_files):
        table.errors.append(
            f"{format_list((raw_table.name for raw_table in state_tables), 3)}: a sessions file needs a "
            "`session_id` column, and `participant_id` unless its name gives the participant. Add the "
            "missing column."
        )
        return table
    subjects = strip_decimal_suffix(sessions.columns["participant"])
    matches = match_ids(count_values(subjects), ids.categories)
    cells = recode_column(sessions.columns["medication"], "medication", coding)
    included_ids = set(ids[is_included].unique())
    has_sessions = "session" in table.columns
    states: States = {}
    records = zip(subjects, sessions.columns["session"], cells, strict=True)
    for row, (subject, session, state) in enumerate(records):
        if matches.get(subject) not in included_ids:
            continue
        location = sessions.format_location(row, "medication")
        key = (matches[subject], _get_session_key(session) if has_sessions else "")
        first_state, first_location = states.setdefault(key, (state, location))
        if normalize_label(first_state) != normalize_label(state):
            hint = "Correct one of them." if has_sessions else "Give the trials a `session` column."
            table.errors.append(
                f"{location}: the state is {state!r}, but {first_state!r} in {first_location}, and both "
                f"apply to the same trials. {hint}"
            )
    session_keys = _get_session_keys(table, table.columns.get("session"))
    joined, is_listed = _join_states(table, states, ids, session_keys, is_included, coding)
    if has_sessions:
        has_file = ids.isin([participant for participant, _ in states])
        table.add_error(
            ~is_listed & has_file & is_included & find_blank_cells(joined.columns["medication"], coding),
            "session",
            lambda row: (
                f"the sessions file of {ids[row]} has no row for session {table.format_cell(row, 'session')}"
            ),
            "Add the row, or spell the session identically in both files.",
        )
    table.warning_messages.append("The medication states were read from the BIDS sessions files.")
    return joined


def join_session_columns(
    table: TrialTable,
    participants: TrialTable,
    ids: pd.Categorical,
    is_included: Mask,
    coding: CodingSettings,
) -> TrialTable:
    """Add the medication states in per-session columns of `participants` to the trials in `table`."""
    labels = table.columns.get("session")
    if labels is not None and "session" not in coding.order and any(map(is_date, count_values(labels))):
        scratch_table = replace(table, errors=[], warning_messages=[])
        numbers = rank_session_dates(scratch_table, find_blank_cells(labels, coding), ids, coding)
        labels = make_text_column(numbers.codes, [*numbers.categories, ""])
    included_labels = () if labels is None else count_values(labels[is_included])
    sessions = {_get_session_key(label): label for label in included_labels if label}
    if coding.session_medication is None:
        columns = _infer_session_columns(table, participants, sessions, coding)
    else:
        columns = _get_configured_session_columns(table, participants, sessions, coding.session_medication)
    if not columns:
        return table
    states: States = {}
    for session, name in columns.items():
        cells = recode_column(participants.columns[name], "medication", coding)
        for row, participant in enumerate(participants.columns["participant"]):
            states[participant, session] = (cells.iloc[row], participants.format_location(row, name))
    pairs = [f"`{columns[key]}` for session {label}" for key, label in sorted(sessions.items())]
    sources = format_list(pairs or [f"`{name}`" for name in columns.values()])
    table.warning_messages.append(f"The medication states were read from the participants table: {sources}.")
    return _join_states(table, states, ids, _get_session_keys(table, labels), is_included, coding)[0]


def _get_configured_session_columns(
    table: TrialTable, participants: TrialTable, sessions: Mapping[str, str], setting: Mapping[str, str]
) -> dict[str, str]:
    if not setting:
        return {}
    columns = {_get_session_key(session): text.to_column_name(header) for session, header in setting.items()}
    errors = [
        f"{participants.source_files[0].name} has no column `{name}`"
        for name in columns.values()
        if name not in participants.columns
    ]
    errors += [f"session {label!r} is not listed" for key, label in sessions.items() if key not in columns]
    if not sessions:
        errors.append("the study has no `session` column")
    table.errors.extend(f"Config setting `coding.session_medication`: {error}." for error in errors)
    return {} if errors else columns


def _infer_session_columns(
    table: TrialTable, participants: TrialTable, sessions: Mapping[str, str], coding: CodingSettings
) -> dict[str, str]:
    """Map session keys to column names. Reject columns that may hold states but do not map unambiguously."""
    names_by_session: dict[str, list[str]] = {}
    other_candidates = []
    for name, cells in participants.columns.items():
        if name in ("participant", "group"):
            continue
        key = _get_session_key(_MEDICATION_WORD.sub("", name).strip("_"))
        if _MEDICATION_WORD.search(name) and (key in sessions or key.isdigit()):
            names_by_session.setdefault(key, []).append(name)
        elif _has_states(cells) and (
            _SESSION_AFFIX.search(name)
            or _ORDER_WORD.search(name)
            or not sessions.keys().isdisjoint(name.split("_"))
            or (key and _MEDICATION_WORD.search(name))
        ):
            other_candidates.append(name)
    names = [name for same_session in names_by_session.values() for name in same_session]
    columns = [participants.columns[name] for name in names]
    values = {normalize_label(value) for cells in columns for value in _get_present_values(cells, coding)}
    # `medication_1` and `medication_2` may instead list each participant's first and second drug.
    has_states = any(map(_has_states, columns)) or (bool(values) and values <= _BINARY_VALUES)
    if has_states and sessions and all(len(names_by_session.get(key, ())) == 1 for key in sessions):
        return {key: names_by_session[key][0] for key in sessions}
    is_ambiguous = any(map(_has_states, columns)) or (len(sessions) > 1 and (values or other_candidates))
    if is_ambiguous and "medication" not in table.columns:
        headers = participants.source_files[0].headers
        template = ", ".join(f'{text.format_toml(label)} = "HEADER"' for label in sorted(sessions.values()))
        hint = (
            f"add each session's column to [coding] in the config: `session_medication = {{ {template} }}`"
            if sessions
            else "give the trials a `session` or `medication` column"
        )
        candidates = format_list(f"`{headers[name]}`" for name in names + other_candidates)
        table.errors.append(
            f"{participants.source_files[0].name}: {candidates} may hold medication states, but the headers "
            f"and values do not determine each session's state. To use them, {hint}. To ignore them, add "
            "`session_medication = {}` under [coding]."
        )
    elif "medication" not in table.columns and (column := _find_constant_state_column(participants, coding)):
        return dict.fromkeys(sessions or [""], column)
    return {}


def _find_constant_state_column(participants: TrialTable, coding: CodingSettings) -> str | None:
    """Find a medication column with one state per participant, as opposed to a list of drugs."""
    for name, cells in participants.columns.items():
        values = _get_present_values(cells, coding)
        if (
            _MEDICATION_WORD.fullmatch(name)
            and _has_states(cells)
            and len(set(map(normalize_label, values))) <= _MAX_STATE_COUNT
            and all(len(value.split()) <= 2 for value in values)
        ):
            return name
    return None


def _get_session_keys(table: TrialTable, labels: TextColumn | None) -> TextColumn:
    if labels is None:
        return make_text_column(np.zeros(len(table), dtype=np.int8), [""])
    return make_text_column(labels.cat.codes.to_numpy(), map(_get_session_key, labels.cat.categories))


def _join_states(
    table: TrialTable,
    states: States,
    ids: pd.Categorical,
    session_keys: TextColumn,
    is_included: Mask,
    coding: CodingSettings,
) -> tuple[TrialTable, Mask]:
    """Fill the blank `medication` cells and reject contradictions. Also return the rows in `states`."""
    keys = pd.MultiIndex.from_arrays([[key[0] for key in states], [key[1] for key in states]])
    indices = keys.get_indexer(pd.MultiIndex.from_arrays([ids, session_keys]))
    entries = list(states.values())
    joined = make_text_column(indices, [*(state for state, _ in entries), ""])

    def describe_conflict(row: int) -> str:
        state, location = entries[indices[row]]
        return f"{ids[row]} has {table.format_cell(row, 'medication')}, but {state!r} in {location}"

    if "medication" in table.columns:
        joined = merge_columns(table, "medication", joined, is_included, coding, describe_conflict)
    return replace(table, columns=table.columns | {"medication": joined}), indices >= 0
