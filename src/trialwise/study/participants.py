"""Read the participants table and join it to the trials by id, never by row order."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.base.arrays import Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io import participant_columns, text
from trialwise.io.columns import COLUMN_ALIASES, TRIAL_COLUMN, ColumnMapping, build_trial_table
from trialwise.io.discovery import TableSource, read_raw_tables
from trialwise.io.formats import SpssTable
from trialwise.io.levels import find_blank_cells
from trialwise.io.parsers import read_numbers
from trialwise.io.participant_columns import normalize_id
from trialwise.io.raw_table import HeaderSpec, RawTable
from trialwise.io.settings import CodingSettings
from trialwise.io.text import TextColumn, count_values, map_categories, normalize_label, to_column_name
from trialwise.io.trial_table import TrialTable
from trialwise.spec.config import Config
from trialwise.spec.design.formula import parse_formula_columns
from trialwise.study.identifiers import classify_identifier, get_configured_columns
from trialwise.study.quality_checks import check_levels
from trialwise.study.study import Study

_SCALE_NAME = re.compile(r"hoehn|yahr|(^|_)(h_?y|stage|severity|grade|score|scale|rating|cdr|cgi)(_|$)")
_MISSING_LABEL = re.compile(
    r"missing.*|unknown|refused|no (answer|data|response)|n/?a|don.?t know"
    r"|not (applicable|assessed|available|done|known|recorded)",
    re.IGNORECASE,
)


def read_raw_participants(
    source: TableSource, configured_headers: Mapping[str, str], coding: CodingSettings
) -> RawTable:
    aliases = {name: COLUMN_ALIASES[name] for name in ("participant", "group")}
    trial_headers = (configured_headers.get("trial") or "trial", *TRIAL_COLUMN.aliases)
    header_spec = HeaderSpec(
        header_keys=ColumnMapping(aliases, configured_headers).get_header_keys(),
        disqualifying_keys=frozenset(map(text.normalize_header, trial_headers)),
        keep_all_columns=True,
        sheet_names=(coding.participants_sheet,) if coding.participants_sheet else (),
        setting_template="participants_sheet = {}",
    )
    return read_raw_tables(source, header_spec, "The participants DataFrame")[0]


def build_participant_table(
    raw_table: RawTable,
    configured_headers: Mapping[str, str],
    covariates: Collection[str],
    trial_table: TrialTable,
) -> TrialTable:
    """Rename every column to its standard name. Errors are appended to those of ``trial_table``."""
    aliases: dict[str, tuple[str, ...]] = dict.fromkeys(("group", *covariates, *configured_headers), ())
    aliases["participant"] = COLUMN_ALIASES["participant"]
    # `participant = ""` takes the id from a trial file's name, which does not apply to this table.
    headers = {name: header for name, header in configured_headers.items() if header or name != "participant"}
    mapping = ColumnMapping(aliases, headers)
    mapped_headers = {header for name in aliases for header in mapping.match_headers(name, raw_table.columns)}
    other_names = (to_column_name(header) for header in raw_table.columns if header not in mapped_headers)
    # pandas writes "Unnamed: 0" over an index that it has read as a column.
    aliases |= {name: () for name in other_names if name not in aliases and not name.startswith("unnamed_")}
    table = build_trial_table([raw_table], mapping, trial_table.errors, trial_table.warning_messages)
    if "participant" not in table.columns:
        raise InputError(
            *trial_table.errors,
            f"{raw_table.name}: the column `participant`, which gives each participant's id, is missing from "
            f"the header row ({format_list(raw_table.headers, 20)}). Add it, since participants are never "
            "matched by row order, or name its header under [columns] in the config: "
            '`participant = "its header"`.',
        )
    return table


def match_participants(table: TrialTable, ids: Collection[str], included_ids: Collection[str]) -> TrialTable:
    """Select one row of the participants ``table`` for each of ``ids``, spelled as in the study."""
    cells = participant_columns.strip_decimal_suffix(table.columns["participant"])
    matches = participant_columns.match_ids(count_values(cells), ids)
    missing_ids = sorted(set(included_ids) - set(matches.values()), key=text.make_natural_sort_key)
    similar_ids = {normalize_id(participant): participant for participant in missing_ids}
    is_similar = map_categories(cells, lambda cell: cell not in matches and normalize_id(cell) in similar_ids)
    table.add_error(
        is_similar,
        "participant",
        lambda row: (
            f"{cells.iloc[row]!r} is not in the study, but {similar_ids[normalize_id(cells.iloc[row])]!r} is"
        ),
        "Ids are text, so spell them identically in both files. A spreadsheet keeps leading zeros only in "
        "text cells.",
    )
    source = table.source_files[0]
    if not matches and not is_similar.any():
        table.errors.append(
            f"{source.name}, column `{source.headers['participant']}`: none of its ids "
            f"({format_list(count_values(cells), 3) or 'it is empty'}) is in the study "
            f"({format_list(ids, 3)}). Spell them identically in both files."
        )
    elif missing_ids:
        table.warning_messages.append(f"{source.name} has no row for {format_list(missing_ids)}.")
    study_ids = text.recode_categories(cells, lambda cell: matches.get(cell, ""))
    table = replace(table, columns=table.columns | {"participant": study_ids})
    table = table.select_rows(map_categories(study_ids, bool))
    table = table.select_rows(~pd.DataFrame(table.columns).duplicated().to_numpy())
    is_duplicate = table.columns["participant"].duplicated().to_numpy()
    table.add_error(
        is_duplicate & map_categories(table.columns["participant"], set(included_ids).__contains__),
        "participant",
        "{} already has a row, with other values",
        "Keep one row per participant. What differs between sessions belongs in the study file.",
    )
    return table.select_rows(~is_duplicate)


def _find_participant_rows(participants: TrialTable, ids: pd.Categorical) -> np.ndarray:
    """Return the row of ``participants`` for each of ``ids``, or -1."""
    rows = pd.Index(participants.columns["participant"].to_numpy()).get_indexer(ids.categories)
    return np.append(rows, -1)[ids.codes]


def merge_columns(
    table: TrialTable,
    name: str,
    other_cells: TextColumn,
    is_included: Mask,
    coding: CodingSettings,
    describe_conflict: Callable[[int], str],
) -> TextColumn:
    """Fill the blank cells of column ``name`` from ``other_cells``, and add an error where they conflict."""
    cells = table.columns[name]
    is_blank = find_blank_cells(cells, coding)
    labels = [map_categories(column, normalize_label, object) for column in (cells, other_cells)]
    is_conflict = (labels[0] != labels[1]) & is_included & ~is_blank & ~find_blank_cells(other_cells, coding)
    table.add_error(is_conflict, name, describe_conflict, "Correct one of them.")
    return text.select_where(is_blank, other_cells, cells)


def join_participant_column(
    table: TrialTable,
    participants: TrialTable,
    name: str,
    ids: pd.Categorical,
    is_included: Mask,
    coding: CodingSettings,
) -> TextColumn:
    """Return the column ``name`` for the trials in ``table``, with blanks filled from ``participants``."""
    rows = _find_participant_rows(participants, ids)
    cells = text.make_text_column(rows, [*participants.columns[name], ""])
    if name not in table.columns:
        return cells

    def describe_conflict(row: int) -> str:
        return (
            f"{ids[row]} has {table.format_cell(row, name)} here, but "
            f"{participants.format_cell(rows[row], name)} in {participants.format_location(rows[row], name)}"
        )

    return merge_columns(table, name, cells, is_included, coding, describe_conflict)


def _drop_identifiers(
    participants: TrialTable, configured_columns: Collection[str], coding: CodingSettings
) -> TrialTable:
    """Drop the columns that could identify a participant, except for `configured_columns`."""
    scratch_table = replace(participants, errors=[])
    reasons = {}
    for name, cells in participants.columns.items():
        if name in ("participant", "group", *configured_columns):
            continue
        is_present = ~find_blank_cells(cells, coding)
        numbers = read_numbers(scratch_table, name, coding)[is_present]
        header = participants.source_files[0].headers[name]
        if reason := classify_identifier(header, list(cells[is_present]), list(numbers[~np.isnan(numbers)])):
            reasons[name] = reason
    if reasons:
        names = format_list((f"`{name}` ({reason})" for name, reason in reasons.items()), 30)
        participants.warning_messages.append(
            "These columns of the participants table could identify a participant, and are omitted from all "
            f"results: {names}. To use one, name it in the formula, under [clinical], or under [columns] as "
            '`COLUMN = "its header"`.'
        )
    columns = {name: cells for name, cells in participants.columns.items() if name not in reasons}
    return replace(participants, columns=columns)


def read_participant_values(
    participants: TrialTable,
    ids: pd.Categorical,
    config: Config,
    trial_covariates: TrialTable,
    compares_groups: bool,
) -> pd.DataFrame:
    """Read the columns of the participants table that results may contain, with a row for each of ``ids``.

    ``trial_covariates`` has the study's other columns to which ``coding.missing`` applies.
    """
    coding, configured_columns = config.coding, get_configured_columns(config)
    is_included = map_categories(participants.columns["participant"], set(ids.categories).__contains__)
    participants = _drop_identifiers(participants.select_rows(is_included), configured_columns, coding)
    rows = _find_participant_rows(participants, ids)
    predictor_names = set(parse_formula_columns(config.formula)) - trial_covariates.columns.keys()
    values = {}
    for name in sorted(participants.columns.keys() - {"participant", "group"}):
        errors: list[str] = []
        column = participant_columns.read_covariate(replace(participants, errors=errors), name, coding)
        if errors and name not in configured_columns:
            # The errors quote cells, which may be comments about a participant, and warnings are stored.
            header = text.format_toml(participants.source_files[0].headers[name])
            participants.warning_messages.append(
                f"The column `{name}` of the participants table is omitted, because some of its cells are "
                f"not unambiguous numbers. To see which, add `{name} = {header}` under [columns] in the "
                "config."
            )
            continue
        participants.errors.extend(errors)
        if not isinstance(column, pd.Categorical):
            tables = [participants, trial_covariates]
            participant_columns.check_covariate_values(participants, name, np.asarray(column), coding, tables)
        elif compares_groups and not errors and name in predictor_names:
            levels = pd.DataFrame({"participant": participants.columns["participant"], name: column})
            check_levels(participants, levels, levels, name, coding)
        values[name] = column.take(rows, allow_fill=True)
    return pd.DataFrame(values, index=pd.RangeIndex(len(ids)))


def resolve_value_labels(
    raw_table: RawTable, names: Mapping[str, str], config: Config, warning_messages: list[str]
) -> RawTable:
    """Remove the SPSS value labels of covariates that are scales, so that their codes are read as numbers.

    ``names`` maps each covariate's header to its column name. Ambiguous columns add to ``warning_messages``.
    """
    if not isinstance(raw_table, SpssTable):
        return raw_table
    columns, value_labels, level_order = dict(raw_table.columns), dict(raw_table.value_labels), {}
    clinical = config.clinical
    numeric_settings = (clinical.measures, clinical.predictors, clinical.imaging, [clinical.outcome or ""])
    numeric_names = {to_column_name(name) for setting in numeric_settings for name in setting or ()}
    for header, name in names.items():
        labels = value_labels.get(header, {})
        if not labels or name in config.coding.order or np.isnan(list(map(text.parse_number, labels))).any():
            continue
        # A code labeled as missing is not on the scale, whether or not the file declares it missing.
        missing_codes = {code for code, label in labels.items() if _MISSING_LABEL.fullmatch(label)}
        columns[header] = _clear_codes(columns[header], missing_codes)
        labels = {code: labels[code] for code in sorted(labels.keys() - missing_codes, key=text.parse_number)}
        present_codes = set(count_values(columns[header])) - {""}
        if not present_codes <= labels.keys() or name in numeric_names:
            del value_labels[header]
        elif len(labels) > 2 and _is_scale(name, labels, raw_table.measurement_levels.get(header)):
            del value_labels[header]
            warning_messages.append(
                f"The labelled SPSS variable `{header}` was read as a scale, by its codes. To read it "
                f"as categories, list its labels as `order.{name} = [...]` under [coding] in the config."
            )
        else:
            level_order[name] = list(labels.values())
            if len(labels) > 2:
                warning_messages.append(
                    f"The labelled SPSS variable `{header}` was read as categories, in the order of its "
                    "codes. To read it as a scale, set its measure to Ordinal in SPSS, or list it in "
                    "`measures` under [clinical] in the config."
                )
    return replace(raw_table, columns=columns, value_labels=value_labels, level_order=level_order)


def _clear_codes(cells: TextColumn, codes: set[str]) -> TextColumn:
    return text.recode_categories(cells, lambda code: "" if code in codes else code)


def _is_scale(name: str, labels: Mapping[str, str], measurement_level: str | None) -> bool:
    """Detect a scale. Nominal is SPSS's default for a variable with few values, so it is not decisive."""
    return (
        measurement_level in ("ordinal", "scale")
        or _SCALE_NAME.search(name) is not None
        or any(text.parse_number(code) % 1 for code in labels)
    )


def order_levels_by_code(study: Study, raw_tables: Sequence[RawTable]) -> Study:
    """Sort the levels of labeled SPSS covariates by their codes."""
    level_order = {
        name: list(map(normalize_label, labels))
        for raw_table in raw_tables
        if isinstance(raw_table, SpssTable)
        for name, labels in raw_table.level_order.items()
    }

    def reorder_levels(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for name, keys in level_order.items():
            if name in frame and isinstance(frame[name].dtype, pd.CategoricalDtype):
                levels = frame[name].cat.categories
                ranks = [[*keys, normalize_label(level)].index(normalize_label(level)) for level in levels]
                frame[name] = frame[name].cat.reorder_categories(levels[np.argsort(ranks, kind="stable")])
        return frame

    return replace(study, units=reorder_levels(study.units), participants=reorder_levels(study.participants))
