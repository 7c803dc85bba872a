"""Read trial onsets. Only events files need them, so invalid onsets raise only if configured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.io.levels import find_blank_cells
from trialwise.io.parsers import NumberParser, RawColumn
from trialwise.io.schema import Column
from trialwise.io.trial_table import TrialTable
from trialwise.spec.config import Config
from trialwise.study.indexing import compute_group_index, get_unit_columns

# The keys are the values of `Regressor.event`.
ONSET_COLUMNS = {
    event: Column(name, description, NumberParser(), aliases=aliases, required=False)
    for event, name, description, aliases in [
        ("stimulus", "onset", "when the trial began", ("stimulus_onset", "stim_onset")),
        ("feedback", "feedback_onset", "when its outcome was shown", ("outcome_onset",)),
    ]
}
INVALID_ONSETS_MESSAGE = "The onsets cannot be used, so `trialwise regressors` can write no events files."

# Seconds from one trial to the next. Intervals in the wrong unit fall outside this range.
_TRIAL_INTERVAL_RANGE = (0.1, 100.0)


def select_onset_columns(covariates: Sequence[str]) -> list[Column]:
    """Omit the columns that are covariates: in a formula, ``onset`` means disease onset."""
    return [column for column in ONSET_COLUMNS.values() if column.name not in covariates]


def read_onsets(
    table: TrialTable,
    columns: Sequence[Column],
    rows: pd.DataFrame,
    order: Ints,
    is_missed: Mask,
    config: Config,
) -> dict[str, Floats]:
    """Read each onset column in seconds, with NaN where blank.

    ``rows`` has the factors of each row, and ``order`` sorts them chronologically. An invalid value is
    an error if the config names the column, and otherwise discards all onsets with a warning.
    """
    scratch_table, coding = replace(table, errors=[]), config.coding
    present_columns = [column for column in columns if column.name in table.columns]
    run_index = compute_group_index(rows, get_unit_columns(rows, "block"))
    onsets = {}
    for column in present_columns:
        is_present = ~find_blank_cells(table.columns[column.name], coding)
        if column is ONSET_COLUMNS["feedback"]:
            # Programs log arbitrary values on trials without feedback.
            is_present &= ~is_missed
        if is_present.any():
            raw_column = RawColumn(scratch_table, column.name, is_present, coding)
            times = np.asarray(column.parser.parse_column(raw_column), dtype=float)
            onsets[column.name] = times / (1000 if coding.onset_unit == "ms" else 1)
            if not scratch_table.errors:
                _check_trial_intervals(scratch_table, column.name, onsets[column.name], run_index, order)
    if len(onsets) == len(ONSET_COLUMNS) and not scratch_table.errors:
        scratch_table.add_error(
            onsets["feedback_onset"] < onsets["onset"],
            "feedback_onset",
            "{} comes before the trial's onset",
            "Measure both from the start of the scan.",
        )
    if not scratch_table.errors:
        return onsets
    if coding.onset_unit or any(config.columns.get(column.name) for column in present_columns):
        table.errors.extend(scratch_table.errors)
    else:
        settings = " and ".join(f'`{column.name} = ""`' for column in present_columns)
        table.warning_messages.append(
            f"{INVALID_ONSETS_MESSAGE} {' '.join(scratch_table.errors)} If these are not times in a scan, "
            f"put {settings} under [columns] in the config."
        )
    return {}


def _check_trial_intervals(table: TrialTable, name: str, times: Floats, run_index: Ints, order: Ints) -> None:
    indices = order[~np.isnan(times[order])]
    intervals = pd.Series(times[indices], index=indices).groupby(run_index[indices]).diff().dropna()
    table.add_error(
        np.isin(np.arange(len(times)), intervals.index[intervals <= 0]),
        name,
        "{} is no later than in the trial before",
        "Correct it, or add a `block` column if a new scan starts here.",
    )
    min_interval, max_interval = _TRIAL_INTERVAL_RANGE
    if len(intervals) and (intervals > 0).all() and not min_interval <= intervals.median() <= max_interval:
        table.errors.append(
            f"{table.format_location(int(indices[0]), name)} and below: these trials would be "
            f"{intervals.median():g} seconds apart. Name the unit under [coding] in the config: "
            '`onset_unit = "ms"` or `onset_unit = "s"`.'
        )
