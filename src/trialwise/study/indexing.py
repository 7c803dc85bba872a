"""Assign each row to its participant and unit, and sort the trials chronologically."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from trialwise.base.arrays import Ints, Mask
from trialwise.io.columns import TRIAL_COLUMN, read_column
from trialwise.io.levels import check_time_order, find_blank_cells, is_date, rank_session_dates, read_levels
from trialwise.io.outliers import check_gross_errors
from trialwise.io.raw_table import MAX_UNIT_TRIALS
from trialwise.io.settings import CodingSettings
from trialwise.io.text import count_values, is_spreadsheet_error, map_categories
from trialwise.io.trial_table import TrialTable

_ROW_ORDER_SETTING = '`trial_order = "rows"` under [coding] in the config'
_MIN_ASCENDING_PROPORTION = 0.95
_MIN_LABEL_ROW_COUNT = 50


def read_factors(table: TrialTable, ids: pd.Categorical, coding: CodingSettings) -> pd.DataFrame:
    """Read ``participant`` and the study's factors for every row."""
    rows = pd.DataFrame({"participant": ids})
    for name in ("group", "medication", "session", "block"):
        if name not in table.columns:
            continue
        cells = table.columns[name]
        is_blank = find_blank_cells(cells, coding)
        if is_blank.all():
            table.warning_messages.append(f"The column `{name}` is empty, and was ignored.")
        elif name == "session" and name not in coding.order and any(map(is_date, count_values(cells))):
            rows[name] = rank_session_dates(table, is_blank, ids, coding)
        else:
            rows[name] = read_levels(table, name, coding)
    return rows


def get_unit_columns(rows: pd.DataFrame, unit: str) -> list[str]:
    """Return the columns of ``rows`` that identify a ``unit``, which is "session" or "block"."""
    names = ["participant", "session" if "session" in rows else "medication"]
    return [name for name in ([*names, "block"] if unit == "block" else names) if name in rows]


def compute_group_index(rows: pd.DataFrame, columns: Sequence[str]) -> Ints:
    """Index the combinations of the categorical ``columns`` in sorted order, missing values first."""
    group_index = np.zeros(len(rows), dtype=np.int64)
    for name in columns:
        combined = group_index * (len(rows[name].cat.categories) + 1) + rows[name].cat.codes.to_numpy()
        group_index = pd.factorize(combined, sort=True)[0].astype(np.int64)
    return group_index


def find_first_rows(group_index: Ints, mask: Mask | None = None) -> Ints:
    """Return the first row in ``mask`` for each value of ``group_index``, or -1 if there is none."""
    rows = np.arange(len(group_index)) if mask is None else np.flatnonzero(mask)
    first_rows = np.full(group_index.max(initial=-1) + 1, len(group_index))
    np.minimum.at(first_rows, group_index[rows], rows)
    return np.where(first_rows == len(group_index), -1, first_rows)


def format_unit_label(labels: "pd.Series[Any]") -> str:
    """Format a unit for a message, as in ``P01 (session 2)``."""
    details = [f"{name} {level}" for name, level in labels.dropna().items() if name != "participant"]
    return f"{labels['participant']}" + (f" ({', '.join(details)})" if details else "")


def fill_group_constant(
    table: TrialTable, rows: pd.DataFrame, name: str, group_columns: Sequence[str], hint: str
) -> None:
    """Fill blank cells of ``rows[name]`` from their group's value, and add an error if a group has two."""
    group_index, is_present = compute_group_index(rows, group_columns), rows[name].notna().to_numpy()
    first_rows = find_first_rows(group_index, is_present)[group_index]
    group_values = pd.Series(rows[name].array.take(first_rows, allow_fill=True))
    table.add_error(
        is_present & (rows[name] != group_values).to_numpy() & rows["participant"].notna().to_numpy(),
        name,
        lambda row: (
            f"participant {format_unit_label(rows[list(group_columns)].iloc[row])} has "
            f"{table.format_cell(row, name)} here, but {table.format_cell(first_rows[row], name)} in "
            f"{table.format_row(first_rows[row], row)}"
        ),
        hint,
    )
    rows[name] = group_values


def _check_singleton_labels(
    table: TrialTable, labels: "pd.Series[Any]", name: str, coding: CodingSettings
) -> None:
    """Reject a session or block label that occurs in one row only, since learning would restart there."""
    row_counts = labels.groupby(labels, observed=True).transform("size").to_numpy(dtype=float)
    is_singleton = (row_counts == 1) & (np.median(np.nan_to_num(row_counts)) >= _MIN_LABEL_ROW_COUNT)
    message = f"no other row of the study has the {name} {{}}, so it looks mistyped"
    check_gross_errors(table, name, is_singleton, coding, message, "Correct it.")


def check_factors(table: TrialTable, rows: pd.DataFrame, coding: CodingSettings) -> None:
    has_id = rows["participant"].notna().to_numpy()
    for name in rows.columns:
        is_error = map_categories(table.columns[name], is_spreadsheet_error)
        table.add_error(is_error, name, "{} is a spreadsheet formula error", "Enter the value itself.")
    if "group" in rows:
        hint = "A participant belongs to one group: correct it, or give two participants different ids."
        fill_group_constant(table, rows, "group", ["participant"], hint)
        table.add_error(
            rows["group"].isna().to_numpy() & has_id,
            "group",
            lambda row: f"participant {rows['participant'].iloc[row]} has no group",
            "Give it here or in the participants table, or list the id in `participants` under [exclude].",
        )
    for name in ("session", "block"):
        if name in rows:
            table.add_error(
                find_blank_cells(table.columns[name], coding) & has_id,
                name,
                f"the {name} is missing",
                f"Write it on every row. If the column does not distinguish {name}s, ignore it with "
                f'`{name} = ""` under [columns] in the config.',
            )
            _check_singleton_labels(table, rows[name], name, coding)
    if "session" in rows:
        check_time_order(table, "session", list(rows["session"].cat.categories), coding)
    if "session" in rows and "medication" in rows:
        hint = "A session has one medication state: correct it, or number the two sessions differently."
        fill_group_constant(table, rows, "medication", ["participant", "session"], hint)
    elif "medication" in rows:
        # A row with a blank state would be read as a separate session.
        participant_index = compute_group_index(rows, ["participant"])
        is_present = rows["medication"].notna().to_numpy()
        table.add_error(
            ~is_present & has_id & (find_first_rows(participant_index, is_present)[participant_index] >= 0),
            "medication",
            lambda row: f"the value is missing, though other rows of {rows['participant'].iloc[row]} have it",
            "Without a `session` column it identifies the session, so write it on every row.",
        )


def read_trial_numbers(
    table: TrialTable, rows: pd.DataFrame, unit: str, coding: CodingSettings
) -> ExtensionArray:
    """Return each row's trial number, or with `trial_order = "rows"` its position. `rows` has the factors."""
    trial = read_column(table, TRIAL_COLUMN, np.ones(len(table), dtype=bool), coding)
    if coding.trial_order != "rows":
        return trial
    # Rows of different files have no order, so the count restarts and `block` has to order them.
    keys = [compute_group_index(rows, get_unit_columns(rows, unit)), table.source_indices]
    return (rows.groupby(keys).cumcount() + 1).astype("Int64").array


def compute_trial_order(table: TrialTable, rows: pd.DataFrame, unit: str, coding: CodingSettings) -> Ints:
    """Return the row indices sorted by unit, then chronologically. ``rows`` has the factors and ``trial``."""
    unit_columns = get_unit_columns(rows, unit)
    group_index = compute_group_index(rows, unit_columns)
    trial = rows["trial"].to_numpy(dtype=np.int64, na_value=-1)
    is_valid = rows.drop(columns=["group", "medication"], errors="ignore").notna().all(axis=1).to_numpy()
    table.add_error(
        (np.bincount(group_index)[group_index] > MAX_UNIT_TRIALS) & is_valid,
        "trial",
        lambda row: (
            f"participant {format_unit_label(rows[unit_columns].iloc[row])} has more than "
            f"{MAX_UNIT_TRIALS:,} trials in one {unit}, which is the maximum"
        ),
        "Check the ids, and add a `session` column if the rows span several sessions.",
    )
    order = np.lexsort((trial, group_index))
    is_duplicate = _find_duplicate_trials(order, group_index, trial) & is_valid
    if "block" in rows and "block" not in unit_columns and is_duplicate.any():
        # Trial numbers restart with each block, so the order of the blocks determines that of the trials.
        session, unit_columns = group_index, [*unit_columns, "block"]
        group_index = compute_group_index(rows, unit_columns)
        if coding.trial_order or not _check_interleaved_blocks(table, session, group_index, trial):
            check_time_order(table, "block", list(rows["block"].cat.categories), coding)
        order = np.lexsort((trial, group_index))

    def describe_duplicate(row: int) -> str:
        label = format_unit_label(rows[unit_columns].iloc[row])
        original = int(((group_index == group_index[row]) & (trial == trial[row])).argmax())
        return f"trial {trial[row]} of participant {label} is repeated from {table.format_row(original, row)}"

    table.add_error(
        _find_duplicate_trials(order, group_index, trial) & is_valid,
        "trial",
        describe_duplicate,
        "If the row is a copy, delete it. If the rows are of different participants, or of sessions or "
        "blocks run consecutively, distinguish them by their id or by a `session` or `block` column. "
        "If `trial` counts within a pair or condition and the rows are in chronological order, add "
        f"{_ROW_ORDER_SETTING}.",
    )
    is_mistyped = _find_mistyped_trials(order, group_index, trial) & is_valid
    message = "{} is out of sequence: the rows around it skip exactly one trial number"
    check_gross_errors(table, "trial", is_mistyped, coding, message, "Correct it.")
    return order


def _check_interleaved_blocks(table: TrialTable, session: Ints, block: Ints, trial: Ints) -> bool:
    """Reject blocks whose rows alternate, as those of pairs or conditions do. Return whether any do."""
    block_order = np.argsort(block, kind="stable")
    steps = np.diff(trial[block_order])[np.diff(block[block_order]) == 0]
    # Shuffled rows carry no information about the order of trials.
    if not len(steps) or (steps > 0).mean() < _MIN_ASCENDING_PROPORTION:
        return False
    session_order = np.argsort(session, kind="stable")
    run_counts = np.bincount(session[session_order], weights=np.diff(block[session_order], prepend=-1) != 0)
    block_counts = np.bincount(session[find_first_rows(block)])
    is_interleaved = (run_counts > 2 * block_counts)[session] & (trial > 0)
    table.add_error(
        is_interleaved,
        "block",
        "the rows of different blocks alternate, so the order of the trials is ambiguous",
        f"If the rows are in chronological order, add {_ROW_ORDER_SETTING}. If each block ended before "
        'the next, add `trial_order = "blocks"`.',
    )
    return bool(is_interleaved.any())


def _find_mistyped_trials(order: Ints, group_index: Ints, trial: Ints) -> Mask:
    """Find a number beyond the rest of its unit in a row that fills a gap, such as 999 in 16, 999, 18."""
    if len(order) < 3:
        return np.zeros(len(order), dtype=bool)
    step, is_continued = np.diff(trial[order]), np.diff(group_index[order]) == 0
    # Select the row before each gap of one number whose two ends are one row apart in the file.
    before_gap = order[:-1][is_continued & (step == 2) & (np.diff(order) == 2)]
    is_mistyped = np.zeros(len(order), dtype=bool)
    is_mistyped[before_gap + 1] = group_index[before_gap + 1] == group_index[before_gap]
    is_isolated = np.zeros(len(order), dtype=bool)
    is_isolated[order[1:]] = is_continued & (step > 1) & np.append(np.diff(trial[order][1:]) != 1, True)
    return is_mistyped & is_isolated


def _find_duplicate_trials(order: Ints, group_index: Ints, trial: Ints) -> Mask:
    is_duplicate = np.zeros(len(order), dtype=bool)
    is_duplicate[order[1:]] = (np.diff(group_index[order]) == 0) & (np.diff(trial[order]) == 0)
    return is_duplicate
