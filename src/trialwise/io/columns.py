"""Mapping of each file's headers to the standard columns, and parsing of the trial columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from trialwise.base.arrays import Mask
from trialwise.base.settings import Settings
from trialwise.base.text import format_list
from trialwise.io import text
from trialwise.io.parsers import FeedbackParser, IntegerParser, RawColumn, ResponseKeyParser
from trialwise.io.participant_columns import normalize_id
from trialwise.io.raw_table import RawTable, has_equal_cells
from trialwise.io.schema import Column, TrialSchema
from trialwise.io.settings import CodingSettings
from trialwise.io.text import TextColumn, count_values, format_toml, normalize_header, normalize_label
from trialwise.io.trial_table import SourceFile, TrialTable

TRIAL_COLUMN = Column(
    "trial",
    "each trial's number",
    IntegerParser(0, 10**9),
    aliases=("trial_number", "trial_num", "trial_no", "trial_nr", "trial_index"),
)
COLUMN_ALIASES = {
    "participant": (
        *("id", "participant_id", "participant_number", "subject", "subject_id", "subject_nr"),
        *("subject_number", "subj", "subj_id", "subj_idx", "sub", "subnum", "patient_id", "pid"),
    ),
    "group": (),
    "medication": ("med", "meds", "medication_state", "medication_status"),
    "session": ("visit", "ses", "session_number", "session_id", "visit_number", "timepoint"),
    "block": ("block_number", "block_num", "block_no", "block_nr"),
    "simulated": (),
}

# The values that task programs write for a missed response.
_NO_RESPONSE_LABELS = ("none", "null", "[]")


@dataclass(frozen=True)
class ColumnMapping:
    """The standard columns to read, and the headers under which each may appear."""

    aliases: Mapping[str, tuple[str, ...]]  # Each standard column's alternative headers.
    configured_headers: Mapping[str, str]  # The config's `[columns]`. An empty header ignores the column.
    coded_columns: frozenset[str] = frozenset({"participant"})  # They keep SPSS codes, not value labels.

    @classmethod
    def from_columns(
        cls, columns: Iterable[Column], covariates: Iterable[str], configured_headers: Mapping[str, str]
    ) -> "ColumnMapping":
        aliases, coded_columns = dict.fromkeys(covariates, ()) | COLUMN_ALIASES, {"participant"}
        for column in (TRIAL_COLUMN, *columns):
            aliases[column.name] = column.aliases
            if isinstance(column.parser, ResponseKeyParser | IntegerParser):
                coded_columns.add(column.name)
        return cls(aliases, configured_headers, frozenset(coded_columns))

    def get_header_keys(self) -> frozenset[str]:
        headers = chain(self.aliases, *self.aliases.values(), self.configured_headers.values())
        return frozenset(map(normalize_header, headers)) - {""}

    def match_headers(self, name: str, headers: Iterable[str]) -> list[str]:
        """Return the ``headers`` that could be the column ``name``."""
        keys = {header: normalize_header(header) for header in headers}
        configured = self.configured_headers.get(name)
        if configured == "":
            return []
        matches = [header for header in keys if configured and keys[header] == normalize_header(configured)]
        if matches:
            return [header for header in matches if header == configured] or matches
        configured_keys = set(map(normalize_header, self.configured_headers.values()))
        # A header that is itself a requested column, such as a covariate named `visit`, is not an alias.
        alias_keys = set(map(normalize_header, self.aliases.get(name, ())))
        alias_keys -= set(map(normalize_header, self.aliases))
        expected_keys = ({normalize_header(name)} | alias_keys) - configured_keys
        return [header for header, key in keys.items() if key in expected_keys]


def resolve_configured_headers(columns: Mapping[str, str], expected_names: Iterable[str]) -> dict[str, str]:
    """Normalize `[columns]` to a map from column to header, swapping entries that are evidently reversed."""
    names = set(expected_names)
    headers = {}
    for name, header in columns.items():
        if text.to_column_name(name) not in names and text.to_column_name(header) in names:
            name, header = header, name
        headers[text.to_column_name(name)] = text.to_cell_text(header)
    return headers


def validate_configured_headers(
    configured_headers: Mapping[str, str], raw_tables: Sequence[RawTable]
) -> list[str]:
    headers = list(dict.fromkeys(header for table in raw_tables for header in table.headers))
    return [
        f"The config's [columns] has `{name} = {format_toml(header)}`, but {raw_tables[0].name} has no such "
        f"column. Name one of {format_list(headers, 30)}, or remove the line."
        for name, header in configured_headers.items()
        if header and normalize_header(header) not in map(normalize_header, headers)
    ]


def build_trial_table(
    raw_tables: Sequence[RawTable],
    column_mapping: ColumnMapping,
    errors: list[str],
    warning_messages: list[str],
) -> TrialTable:
    """Concatenate ``raw_tables``. A column that only some of them have is blank in the others."""
    parts, files = [], []
    ambiguous_headers: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for raw in raw_tables:
        errors += raw.errors
        warning_messages += raw.warning_messages
        columns, headers = {}, {}
        for name in column_mapping.aliases:
            candidates = column_mapping.match_headers(name, raw.columns)
            if candidates:
                headers[name], columns[name] = candidates[0], raw.columns[candidates[0]]
                if not all(has_equal_cells(columns[name], raw.columns[other]) for other in candidates[1:]):
                    ambiguous_headers[name, *candidates].append(raw.name)
                if name not in column_mapping.coded_columns:
                    columns[name] = _apply_labels(columns[name], raw.value_labels.get(candidates[0], {}))
            if name in raw.filename_values and not (candidates and name in column_mapping.configured_headers):
                if candidates:
                    errors += _validate_filename_value(raw, name, candidates[0])
                value = text.to_cell_text(raw.filename_values[name])
                headers[name], columns[name] = name, text.make_constant_column(value, len(raw.row_labels))
        parts.append(columns)
        file = SourceFile(raw.name, raw.row_label_type, headers, raw.uses_semicolons, raw.numeric_cells)
        files.append(file)
    errors += [
        f"{format_list(filenames, 3)}: the columns {' and '.join(f'`{header}`' for header in headers)} could "
        f"each be `{name}`. Choose under [columns] in the config: "
        f"{' or '.join(f'`{name} = {format_toml(header)}`' for header in headers)}."
        for (name, *headers), filenames in ambiguous_headers.items()
    ]
    lengths = [len(raw.row_labels) for raw in raw_tables]
    names = [name for name in column_mapping.aliases if any(name in part for part in parts)]
    columns = {name: text.concatenate_column(parts, name, lengths) for name in names}
    source_indices = np.repeat(np.arange(len(raw_tables), dtype=np.int32), lengths)
    row_labels = np.concatenate([raw.row_labels for raw in raw_tables])
    return TrialTable(columns, tuple(files), source_indices, row_labels, errors, warning_messages)


def _apply_labels(cells: TextColumn, labels: Mapping[str, str]) -> TextColumn:
    """Replace codes by value labels if all have one. A scale with only labeled endpoints stays numeric."""
    if labels and set(count_values(cells)) <= {"", *labels}:
        return text.recode_categories(cells, lambda code: labels.get(code, code))
    return cells


def _validate_filename_value(table: RawTable, name: str, header: str) -> list[str]:
    cells, expected = table.columns[header], table.filename_values[name]
    key = normalize_id(expected)
    if not (conflicts := [cell for cell in count_values(cells) if cell and normalize_id(cell) != key]):
        return []
    row = table.row_labels[(cells == conflicts[0]).argmax()]
    return [
        f"{table.name}, column `{header}`, row {row}: the {name} is {conflicts[0]!r}, but the file name has "
        f"{expected!r}. Correct one, or choose under [columns] in the config: "
        f'`{name} = {format_toml(header)}` for the column, `{name} = ""` for the name.'
    ]


def validate_required_columns(
    table: TrialTable, raw_tables: Sequence[RawTable], columns: Sequence[Column]
) -> list[str]:
    required = {"participant": "each participant's id"}
    required |= {column.name: column.description for column in (TRIAL_COLUMN, *columns) if column.required}
    errors = []
    incomplete_tables: dict[str, list[RawTable]] = {name: [] for name in required}
    for raw, file in zip(raw_tables, table.source_files, strict=True):
        substituted = {column.substitutes_for for column in columns if column.name in file.headers}
        missing_names = required.keys() - file.headers.keys() - substituted
        if len(missing_names) < len(required):
            for name in missing_names:
                incomplete_tables[name].append(raw)
            continue
        errors.append(
            f"{raw.name} has no row of column names with {format_list(required, 20)}. Its best matching row "
            f"is {format_list((header[:30] for header in raw.headers), 12)}. Name the columns in the first "
            "row, separated by commas, semicolons or tabs; or convert a task program's export with "
            "`trialwise import`; or, if it contains no trials, move the file elsewhere."
        )
    return errors + [
        f"{format_list((raw.name for raw in tables), 3)}: the column `{name}`, which gives "
        f"{required[name]}, is missing from the header row ({format_list(tables[0].headers, 20)}). "
        f'Add it, or name its header under [columns] in the config: `{name} = "its header"`.'
        for name, tables in incomplete_tables.items()
        if tables
    ]


def infer_task[TaskT: Settings](
    table: TrialTable, schema: TrialSchema[Any], coding: CodingSettings, task: TaskT
) -> TaskT:
    """Complete `task` with the settings that the responses determine."""
    if not schema.has_timeouts or schema.response_column not in table.columns:
        return task
    column = next(column for column in schema.columns if column.name == schema.response_column)
    # `read_trial_values` reports the unreadable cells.
    silent_table = replace(table, errors=[], warning_messages=[])
    responses = read_column(silent_table, column, ~_find_unrecorded_rows(table, column.name, coding), coding)
    inferred: TaskT = schema.infer_task(np.asarray(responses, dtype=float), table, task)
    return inferred


def read_trial_values(
    table: TrialTable, schema: TrialSchema[Any], coding: CodingSettings, task: Settings
) -> pd.DataFrame:
    """Parse the columns of ``schema``. Invalid values become NA, and are reported to ``table``."""
    columns = _select_present_columns(table, schema.columns)
    error_count = len(table.errors)
    key_columns = [column.name for column in schema.columns if isinstance(column.parser, ResponseKeyParser)]
    hint = f"that column does not contain keys. Choose from {format_list(key_columns)}."
    unknown_names = [name for name in coding.keys if name not in key_columns]
    table.errors.extend(f"Config setting `coding.keys.{name}`: {hint}" for name in unknown_names)
    is_missed = np.zeros(len(table), dtype=bool)
    if schema.response_column in table.columns:
        is_missed = _find_unrecorded_rows(table, schema.response_column, coding)
    coding = _infer_first_key(table, columns, is_missed, coding)
    values = pd.DataFrame(index=pd.RangeIndex(len(table)))
    for column in columns:
        is_required = np.ones(len(table), dtype=bool) if column.role == "stimulus" else ~is_missed
        values[column.substitutes_for or column.name] = read_column(table, column, is_required, coding)
        if column.role == "response" and schema.has_timeouts:
            responses = values[column.name].to_numpy(dtype=float)
            is_missed = is_missed | schema.find_missed_responses(responses, table, task)
            values[column.name] = values[column.name].mask(is_missed)
        if isinstance(column.parser, FeedbackParser) and is_missed.any():
            _check_missed_feedback(table, column, schema.response_column, is_missed, coding)
    # After a parsing error the coding may be wrong, and valid rows would be reported as impossible.
    is_valid = len(table.errors) == error_count
    if is_valid and all(column.name in values for column in schema.columns if column.required):
        schema.validate_trials(values, table, coding, task)
    return values[[column.name for column in schema.columns if column.name in values]]


def _find_unrecorded_rows(table: TrialTable, name: str, coding: CodingSettings) -> Mask:
    codes = {*_NO_RESPONSE_LABELS, *map(normalize_label, (*coding.missed, *coding.missing_in.get(name, ())))}
    cells = table.columns[name]
    return text.map_categories(cells, lambda value: text.is_missing(value) or normalize_label(value) in codes)


def read_column(
    table: TrialTable, column: Column, is_required: Mask, coding: CodingSettings
) -> ExtensionArray:
    is_blank = text.find_missing_cells(table.columns[column.name])
    hint, is_optional = f"Fill in {column.description}", not (column.required or column.substitutes_for)
    if column.allows_blanks:
        is_stimulus = column.role == "stimulus"
        is_absent = is_blank if is_stimulus else _find_unrecorded_rows(table, column.name, coding)
        is_required = is_required & ~is_absent
    if column.role == "outcome":
        hint += ", or leave the response blank too if the trial was missed."
    elif not is_optional:
        hint += ", or delete the row if it is not a trial."
    else:
        hint += f', or ignore the column with `{column.name} = ""` under [columns] in the config.'
    table.add_error(is_blank & is_required, column.name, "the value is missing", hint)
    is_response = column.role == "response" or (column.allows_blanks and column.role == "outcome")
    cells = RawColumn(table, column.name, is_required & ~is_blank, coding, is_response, is_optional)
    return column.parser.parse_column(cells)


def _select_present_columns(table: TrialTable, columns: Sequence[Column]) -> list[Column]:
    """Return the ``columns`` in ``table``, except redundant substitutes and empty optional columns."""
    return [
        column
        for column in columns
        if column.name in table.columns and column.substitutes_for not in table.columns
        if column.required or column.substitutes_for or not _is_empty(table.columns[column.name])
    ]


def _is_empty(cells: TextColumn) -> bool:
    return all(map(text.is_missing, count_values(cells)))


def _infer_first_key(
    table: TrialTable, columns: list[Column], is_missed: Mask, coding: CodingSettings
) -> CodingSettings:
    """Infer `first_key = 0` if a stimulus column has key 0 and the columns jointly have every key from 0."""
    if coding.first_key is not None:
        return coding
    parsers, observed_keys, has_zero_stimulus = [], set(), False
    for column in columns:
        parser = column.parser
        if isinstance(parser, ResponseKeyParser) and not parser.names and column.name not in coding.keys:
            keys = set(map(normalize_label, count_values(table.columns[column.name][~is_missed])))
            # In a stimulus column, 0 cannot be a code for a missed trial.
            has_zero_stimulus |= column.role == "stimulus" and "0" in keys
            observed_keys |= keys
            parsers.append(parser)
    if has_zero_stimulus and all(parser.is_zero_based(observed_keys) for parser in parsers):
        table.warning_messages.append("The keys are numbered from 0, so 1 was added to each.")
        return coding.model_copy(update={"first_key": 0})
    return coding


def _check_missed_feedback(
    table: TrialTable, column: Column, response_column: str, is_missed: Mask, coding: CodingSettings
) -> None:
    """Report positive feedback on a missed trial. Programs log other feedback there, which is harmless."""
    cells = RawColumn(replace(table, errors=[]), column.name, is_missed, coding)
    is_positive = pd.Series(column.parser.parse_column(cells)).eq(1).to_numpy(dtype=bool, na_value=False)
    if coding.feedback or "2" not in map(normalize_label, count_values(cells.values[~is_missed])):
        message = "{} marks a missed trial, but the feedback is positive"
        hint = "Fill in the response, or leave the feedback blank too."
        table.add_error(is_positive, response_column, message, hint)
