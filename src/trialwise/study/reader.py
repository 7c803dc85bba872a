"""Read a Study from files or a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io import columns
from trialwise.io.columns import COLUMN_ALIASES, ColumnMapping
from trialwise.io.discovery import StudySource, TableSource, find_study_files, read_files, read_raw_tables
from trialwise.io.participant_columns import recode_table
from trialwise.io.raw_table import HeaderSpec, RawTable
from trialwise.io.schema import Importer
from trialwise.io.text import normalize_header, to_column_name
from trialwise.spec.config import Config
from trialwise.spec.design.formula import parse_formula_columns
from trialwise.spec.family import AnyFamily
from trialwise.study.builder import build_study
from trialwise.study.medication import read_sessions_files
from trialwise.study.onsets import select_onset_columns
from trialwise.study.participants import (
    build_participant_table,
    order_levels_by_code,
    read_raw_participants,
    resolve_value_labels,
)
from trialwise.study.study import Study

_PER_COLUMN_CODING_KEYS = ("order", "missing_in", "valid_values", "recode")


def read_family_study(
    source: StudySource,
    families: Sequence[AnyFamily],
    config: Config,
    participants: TableSource | None,
    compares_groups: bool,
) -> Study:
    """Read and validate a study of whichever of ``families`` its columns match."""
    mappings = [_build_column_mapping(family, config) for family in families]
    header_keys = frozenset().union(*(mapping.get_header_keys() for mapping in mappings))
    # Any sheet of trials has four known headers, and a sheet of comments or participants seldom does.
    header_spec = HeaderSpec(header_keys, min_matches=4, sheet_names=tuple(config.coding.sheets))
    if isinstance(source, pd.DataFrame):
        raw_tables = read_raw_tables(source, header_spec)
    else:
        files, sidecar_file = find_study_files(source, config.coding.bids_task, other_inputs=[participants])
        participants = sidecar_file if participants is None else participants
        raw_tables = read_files(files, lambda file: read_raw_tables(file, header_spec))
    family = _detect_family(raw_tables[0], families, config)
    return _parse_raw_tables(raw_tables, family, config, participants, compares_groups)


def _parse_raw_tables(
    raw_tables: list[RawTable],
    family: AnyFamily,
    config: Config,
    participants: TableSource | None,
    compares_groups: bool = True,
) -> Study:
    mapping, covariates = _build_column_mapping(family, config), _parse_covariates(config)
    headers, coding = mapping.configured_headers, config.coding
    warning_messages: list[str] = []
    raw_tables = [
        resolve_value_labels(source, _map_headers(source, mapping, covariates), config, warning_messages)
        for source in raw_tables
    ]
    table = columns.build_trial_table(raw_tables, mapping, errors=[], warning_messages=warning_messages)
    missing_column_errors = columns.validate_required_columns(table, raw_tables, family.schema.columns)
    table.errors.extend(missing_column_errors)
    participant_table, all_tables = None, list(raw_tables)
    if participants is not None:
        try:
            raw_participants = read_raw_participants(participants, headers, coding)
            names = {header: to_column_name(header) for header in raw_participants.columns}
            names |= _map_headers(raw_participants, mapping, [*covariates, *headers])
            names = {header: name for header, name in names.items() if name not in COLUMN_ALIASES}
            all_tables.append(resolve_value_labels(raw_participants, names, config, warning_messages))
            participant_table = build_participant_table(all_tables[-1], headers, covariates, table)
        except InputError as error:
            raise InputError(*dict.fromkeys((*table.errors, *error.errors))) from None
    session_tables = read_sessions_files(raw_tables, headers)
    table.errors.extend(columns.validate_configured_headers(headers, [*all_tables, *session_tables]))
    available_names = {*table.columns, *(participant_table.columns if participant_table else ())}
    table.errors.extend(
        f"The formula names `{name}`, but there is no such column in "
        f"{format_list((raw_table.name for raw_table in all_tables), 3)}. "
        f'Correct the formula, give a participants table, or add `{name} = "its header"` under [columns].'
        for name in covariates
        if name not in available_names
    )
    coding_settings = {f"coding.{key}": getattr(coding, key) for key in _PER_COLUMN_CODING_KEYS}
    for setting, names in {"columns": headers, **coding_settings}.items():
        table.errors.extend(
            f"Config setting `{setting}.{name}`: no column of that name is read. Choose from "
            f"{format_list(dict.fromkeys((*mapping.aliases, *sorted(available_names))), 30)}."
            for name in names
            if name not in available_names and name not in mapping.aliases and headers.get(name) != ""
        )
    if missing_column_errors:
        # A file that lacks a column would only be reported again for each of its blank cells.
        is_complete = [table.columns.keys() <= source.headers.keys() for source in table.source_files]
        table = table.select_rows(np.array(is_complete)[table.source_indices])
    else:
        table.errors.extend(
            f"{raw_table.name} has column names but no trials. Export it again, or omit it."
            for raw_table in raw_tables
            if not len(raw_table.row_labels) and not raw_table.errors
        )
    if "participant" not in table.columns or not len(table):
        table.raise_if_invalid()
    table = recode_table(table, coding)
    participant_table = None if participant_table is None else recode_table(participant_table, coding)
    study = build_study(table, participant_table, session_tables, family, covariates, config, compares_groups)
    return replace(order_levels_by_code(study, all_tables), notes=tuple(dict.fromkeys(study.notes)))


def _map_headers(raw_table: RawTable, mapping: ColumnMapping, names: Sequence[str]) -> dict[str, str]:
    return {header: name for name in names for header in mapping.match_headers(name, raw_table.columns)}


def _parse_covariates(config: Config) -> tuple[str, ...]:
    return tuple(name for name in parse_formula_columns(config.formula) if name not in COLUMN_ALIASES)


def _build_column_mapping(family: AnyFamily, config: Config) -> ColumnMapping:
    covariates = _parse_covariates(config)
    all_columns = (*family.schema.columns, *select_onset_columns(covariates))
    aliases = ColumnMapping.from_columns(all_columns, covariates, {}).aliases
    headers = columns.resolve_configured_headers(config.columns, aliases)
    return ColumnMapping.from_columns(all_columns, covariates, headers)


def _detect_family(raw_table: RawTable, families: Sequence[AnyFamily], config: Config) -> AnyFamily:
    """Return the family with the largest proportion of its required columns in ``raw_table``."""

    def compute_coverage(family: AnyFamily) -> float:
        mapping = _build_column_mapping(family, config)
        present_names = {
            column.substitutes_for or column.name
            for column in family.schema.columns
            if mapping.match_headers(column.name, raw_table.columns)
        }
        required_names = [column.name for column in family.schema.columns if column.required]
        return float(np.mean([name in present_names for name in required_names]))

    matches = [family for family in families if compute_coverage(family) == 1]
    if len(matches) > 1:
        settings = " or ".join(f'`model = "{family.models[0].name}"` for {family.name}' for family in matches)
        raise InputError(
            f"{raw_table.name} has the columns of {' and of '.join(family.name for family in matches)}. "
            f"Name the model of the task that was run in the config: {settings}."
        )
    return max(families, key=compute_coverage)


def build_imported_study(
    family: AnyFamily,
    importer: Importer,
    raw_tables: list[RawTable],
    config: Config,
    participants: TableSource | None,
) -> Study:
    """Build a study from the ``raw_tables`` that ``importer`` produced for each file."""
    configured_headers = {} if importer.summarize_export else config.columns
    _check_unread_columns(importer, raw_tables, configured_headers)
    overrides = config.coding.model_dump(exclude_defaults=True)
    coding = importer.coding.model_dump() | overrides | {"keys": importer.coding.keys | config.coding.keys}
    # An imported study has no covariates, so the formula is ignored.
    headers = {**importer.columns, **configured_headers}
    settings = config.model_dump() | {"formula": None, "coding": coding, "columns": headers}
    return _parse_raw_tables(raw_tables, family, Config.parse(settings), participants)


def _check_unread_columns(
    importer: Importer, raw_tables: list[RawTable], configured_headers: Mapping[str, str]
) -> None:
    """Reject a ``[columns]`` entry that has no effect, since an importer reads only its format's columns."""
    all_keys = {normalize_header(header) for table in raw_tables for header in table.headers}
    read_keys = {normalize_header(header) for table in raw_tables for header in table.columns}
    unread_keys = all_keys - read_keys - {""}
    if errors := [
        f"The config's [columns] names `{header}`, which the {importer.name} format does not read. "
        f"Rename it to the format's own column for `{name}` in the export, and remove the line."
        for name, header in configured_headers.items()
        if normalize_header(header) in unread_keys
    ]:
        raise InputError(*errors)
