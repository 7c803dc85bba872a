"""The columns of a clock study, and their validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy.special import bdtr

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.base.text import format_count, format_list
from trialwise.families.clock import timeouts
from trialwise.families.clock.task import DEFAULT_CLOCK_MS, MAX_CLOCK_MS, ClockTask
from trialwise.families.clock.trial_arrays import CONDITIONS
from trialwise.io.outliers import NINES_CODES, check_gross_errors, find_outliers, find_trial_missing_codes
from trialwise.io.parsers import LabelParser, NumberParser, RawColumn
from trialwise.io.schema import Column, TrialSchema
from trialwise.io.settings import CodingSettings
from trialwise.io.text import find_missing_cells, map_categories, parse_number
from trialwise.io.trial_table import TrialTable
from trialwise.study.indexing import find_first_rows

# A median response time below this is in seconds, not milliseconds.
_SECONDS_THRESHOLD = 15
_MIN_PATTERN_LENGTH = 5
# The standard reward functions pay up to about 330 points.
_MAX_STANDARD_REWARD = 400
# A faster response indicates a held key.
_HELD_KEY_MS = 100


@dataclass(frozen=True)
class _ResponseTimeParser:
    """Parses milliseconds, and converts a file in seconds."""

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        table, times = cells.table, np.array(NumberParser().parse_column(cells), dtype=float)
        times_by_file = pd.Series(np.where(times > 0, times, np.nan)).groupby(table.source_indices)
        in_seconds = (times_by_file.transform("median") < _SECONDS_THRESHOLD).to_numpy()
        if in_seconds.any():
            sources = np.unique(table.source_indices[in_seconds])
            file_names = [table.source_files[source].name for source in sources]
            table.warning_messages.append(
                f"`{cells.name}` is in seconds in {format_list(file_names, 3)}, and was converted to ms."
            )
            times = np.where(in_seconds, (1000 * times).round(6), times)
        is_invalid = (times < 0) | (times > MAX_CLOCK_MS)
        cells.add_error(
            is_invalid & in_seconds,
            f"a time from 0 to {MAX_CLOCK_MS // 1000} in seconds, like the others",
            'Correct it. If the times are in ms and a point groups thousands, add `decimal = ","` under '
            "[coding] in the config.",
        )
        cells.add_error(is_invalid & ~in_seconds, f"a time from 0 to {MAX_CLOCK_MS:,} ms")
        return pd.Series(np.where(is_invalid, np.nan, times)).array


def _compute_block_indices(table: TrialTable) -> Ints:
    names = ("participant", "session" if "session" in table.columns else "medication", "block")
    labels = {name: table.columns[name] for name in names if name in table.columns}
    return np.asarray(pd.DataFrame(labels).groupby(list(labels), observed=True).ngroup(), dtype=np.int64)


def _validate_blocks(values: pd.DataFrame, table: TrialTable) -> None:
    block, condition = _compute_block_indices(table), values["condition"].to_numpy()
    first_rows = find_first_rows(block)[block]
    table.add_error(
        condition != condition[first_rows],
        "condition",
        lambda row: (
            f"the condition is {condition[row]}, but the same block has {condition[first_rows[row]]} in "
            f"{table.format_row(first_rows[row], row)}"
        ),
        "A block has one condition. Correct it, or give each block of a session its own number.",
    )
    times = values["rt"].groupby(block)
    in_seconds = times.transform("max") < _SECONDS_THRESHOLD
    in_seconds &= times.transform("count") >= _MIN_PATTERN_LENGTH
    table.add_error(
        (in_seconds & values["rt"].notna()).to_numpy(),
        "rt",
        "{} and the rest of its block look like seconds, but the file is in milliseconds",
        "Convert them. If the key was held down, leave those response times and rewards blank.",
    )
    _check_cumulative_rewards(values["reward"], block, table)


def _check_cumulative_rewards(reward: "pd.Series[float]", block: Ints, table: TrialTable) -> None:
    """Report an error if rewards never decrease within a block, as in a running total."""
    if "trial" not in table.columns:
        return
    order = np.argsort(map_categories(table.columns["trial"], parse_number, float), kind="stable")
    increments = reward.iloc[order].groupby(block[order]).diff()
    if not (increments < 0).any() and (increments > 0).sum() >= 4 * _MIN_PATTERN_LENGTH:
        table.errors.append(
            f"{table.format_location(0, 'reward')} onward: the points never fall within a block, so they "
            "look like a running total. Give each trial's own points, or name their column under [columns] "
            "in the config."
        )


def _find_rt_codes(rt: Floats, reward: Floats) -> Mask:
    """Flag values such as 999 that recur too often, or are unrewarded unlike neighboring times."""
    is_suspicious = np.zeros(len(rt), dtype=bool)
    for code in NINES_CODES:
        is_code = rt == code
        neighbor_rewards = reward[(np.abs(rt - code) < 250) & ~is_code] > 0
        rewarded_count, count = int((reward[is_code] > 0).sum()), int(is_code.sum())
        has_neighbors = len(neighbor_rewards) >= 4 * _MIN_PATTERN_LENGTH
        if has_neighbors and rewarded_count < timeouts.MAX_TIMEOUT_REWARD_RATE * count:
            is_suspicious |= is_code & (bdtr(rewarded_count, count, min(neighbor_rewards.mean(), 0.8)) < 1e-4)
    # Up to DEFAULT_CLOCK_MS, an outlying code can be a valid response unless it is repeated.
    is_repeated = pd.Series(rt).groupby(rt).transform("size").to_numpy() > 2
    is_outlying_code = find_trial_missing_codes(rt, NINES_CODES)
    return is_suspicious | (is_outlying_code & (is_repeated | (rt > DEFAULT_CLOCK_MS)))


def _check_gross_errors(
    values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: ClockTask
) -> None:
    rt, reward = (values[name].to_numpy(dtype=float) for name in ("rt", "reward"))
    if table.is_simulated:
        # The simulator clips slow responses to 1 ms before the clock's end.
        rt = np.where(rt + 1 == task.clock_ms, np.nan, rt)
    suspicious_rt = _find_rt_codes(rt, reward)
    if task.clock_ms is None:
        suspicious_rt |= find_outliers(rt, 1.5, DEFAULT_CLOCK_MS + timeouts.GRACE_MS)
    diagnosis = "looks like a missing-value code or a typing error"
    message = f"{{}} does not fit the other response times, and {diagnosis}"
    hint = "Correct it, or if it marks a missed trial, add `missed = {}` under [coding] in the config."
    check_gross_errors(table, "rt", suspicious_rt, coding, message, hint)
    is_large_code = find_trial_missing_codes(reward) & (reward > _MAX_STANDARD_REWARD)
    suspicious_reward = find_outliers(reward, 2, _MAX_STANDARD_REWARD) | is_large_code
    message = f"{{}} does not fit the other rewards, and {diagnosis}"
    hint = "Correct it, or leave `rt` and `reward` blank to count the trial as missed."
    check_gross_errors(table, "reward", suspicious_reward, coding, message, hint)


def _warn_held_keys(rt: "pd.Series[float]", table: TrialTable) -> None:
    participants = table.columns["participant"]
    by_participant = (rt < _HELD_KEY_MS)[rt.notna()].groupby(participants, observed=True)
    is_held = (by_participant.mean() >= 0.9) & (by_participant.size() >= 4 * _MIN_PATTERN_LENGTH)
    if is_held.any():
        table.warning_messages.append(
            f"Nearly every response of {format_list(is_held.index[is_held], 5)} is faster than "
            f"{_HELD_KEY_MS} ms, as with a key held down. They are analysed unless listed in `participants` "
            "under [exclude]."
        )


class ClockSchema(TrialSchema[ClockTask]):
    columns = (
        Column(
            "condition",
            f"the block's reward condition ({format_list(CONDITIONS)})",
            LabelParser(CONDITIONS, {"cev-r": "CEVR", "cev_r": "CEVR", "cev r": "CEVR"}),
            aliases=("contingency", "reward_function", "rew_func", "cond"),
        ),
        Column(
            "rt",
            "the response time",
            _ResponseTimeParser(),
            aliases=("response_time", "reaction_time", "rt_ms"),
            role="response",
        ),
        Column("reward", "the points earned", NumberParser(), aliases=("points", "score"), role="outcome"),
    )
    has_timeouts = True

    def validate_trials(
        self, values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: ClockTask
    ) -> None:
        _check_gross_errors(values, table, coding, task)
        if "participant" in table.columns:
            _warn_held_keys(values["rt"], table)
        message = "{} is negative, but this task only pays points"
        hint = (
            "Write 0 where a response earned nothing. If the reward is unknown, leave `rt` and `reward` "
            "blank."
        )
        table.add_error(values["reward"].to_numpy() < 0, "reward", message, hint)
        if set(values["reward"].dropna()) == {0, 1}:
            table.errors.append(
                f"{table.format_location(0, 'reward')} onward: the rewards are all 0 or 1, but the models "
                "learn from the size of a reward. Give the points, or name their column under [columns] in "
                "the config."
            )
        if "block" not in table.columns or find_missing_cells(table.columns["block"]).all():
            table.errors.append(
                f"{format_list((source.name for source in table.source_files), 3)}: the column `block` is "
                "missing or empty. Learning starts again with each block, so add it, or name its header "
                'under [columns] in the config: `block = "its header"`.'
            )
        else:
            _validate_blocks(values, table)

    def find_missed_responses(self, responses: Floats, table: TrialTable, task: ClockTask) -> Mask:
        rt, clock_ms = responses, task.clock_ms or np.inf
        is_late = rt >= clock_ms
        if "reward" in table.columns:
            is_rewarded = timeouts.find_rewarded_trials(table)
            is_unparsed = np.isnan(rt) & ~find_missing_cells(table.columns["rt"])
            message = "{} marks a missed trial, but the trial earned points"
            hint = "Fill in the response time, or leave the reward blank too."
            table.add_error(is_rewarded & ~(rt > 0) & ~is_unparsed, "rt", message, hint)
            timeouts.check_unexplained_timeouts(rt, table, task)
            is_too_late = is_rewarded & (rt > clock_ms + timeouts.GRACE_MS)
            message = f"{{}} is past the end of a clock of {clock_ms:,} ms, but the trial earned points"
            hint = "Correct `clock_ms` under [task] in the config, or the rows."
            table.add_error(is_too_late, "rt", message, hint)
            if count := int((is_rewarded & is_late & ~is_too_late).sum()):
                table.warning_messages.append(
                    f"Points were paid on {format_count(count, 'trial')} just as the clock ran out. Like "
                    f"every response at {clock_ms:,} ms or later, these count as missed, with no reward."
                )
        return (rt == 0) | is_late

    def infer_task(self, responses: Floats, table: TrialTable, task: ClockTask) -> ClockTask:
        return timeouts.infer_clock_length(responses, table, task)
