"""Model-free scores of the clock task, after Culbreth et al. (2023)."""

from functools import partial

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.families.clock.task import ClockTask
from trialwise.families.clock.trial_arrays import CONDITIONS, TrialArrays
from trialwise.spec.family import Score

BIN_COUNT = 4
_WINDOW_SIZE = 10
_OUTCOME_LABELS = {"win": "a win", "nonwin": "a non-win"}

_RT_CHANGE_TEMPLATE = "The mean response time of a {} block's {} 10 trials minus that of its {} 10, in ms."
_make_predictive_score = partial(Score, is_predictive=True)
SCORES = (
    _make_predictive_score(
        "dev_speeding", "DEV speeding", _RT_CHANGE_TEMPLATE.format("DEV", "first", "last")
    ),
    _make_predictive_score("iev_slowing", "IEV slowing", _RT_CHANGE_TEMPLATE.format("IEV", "last", "first")),
    Score("cev_speeding", "CEV speeding", _RT_CHANGE_TEMPLATE.format("CEV", "first", "last")),
    Score("cevr_speeding", "CEVR speeding", _RT_CHANGE_TEMPLATE.format("CEVR", "first", "last")),
    Score("speeding_minus_slowing", "Speeding minus slowing", "DEV speeding minus IEV slowing, in ms."),
    _make_predictive_score("mean_rt", "Mean RT", "The mean response time, in ms."),
    _make_predictive_score(
        "iev_minus_dev",
        "IEV minus DEV",
        "The mean response time in IEV blocks minus that in DEV blocks, in ms.",
    ),
    *(
        Score(
            f"{condition.lower()}_{kind}_{outcome}",
            f"{condition} {kind} after {label}",
            f"The mean {measure} of response time after {label} in {condition} blocks, in ms.",
            is_predictive=kind == "swing",
        )
        for kind, measure in (("swing", "absolute change"), ("shift", "signed change"))
        for condition in ("DEV", "IEV")
        for outcome, label in _OUTCOME_LABELS.items()
    ),
    _make_predictive_score("points", "Points", "All the points earned."),
    Score("dev_points", "DEV points", "The points earned in DEV blocks."),
    Score("iev_points", "IEV points", "The points earned in IEV blocks."),
)


def _average_by_group(group_index: Ints, values: Floats, mask: Mask, group_count: int) -> Floats:
    """Average each group's defined ``values`` under ``mask``. NaN for an empty group."""
    is_used = mask & ~np.isnan(values)
    count = np.bincount(group_index[is_used], minlength=group_count)
    total = np.bincount(group_index[is_used], values[is_used], group_count)
    return np.asarray(total / np.where(count > 0, count, np.nan))


def _average_by_condition(
    arrays: TrialArrays, mask: Mask, subtracted_mask: Mask | None = None
) -> dict[str, Floats]:
    """Average block means of response time, or differences of two means, by unit and condition."""
    block_starts, unit_count = arrays.block_starts, arrays.unit[-1] + 1
    values = _average_by_group(arrays.block, arrays.rt, mask, len(block_starts))
    if subtracted_mask is not None:
        values = values - _average_by_group(arrays.block, arrays.rt, subtracted_mask, len(block_starts))
    unit, condition = arrays.unit[block_starts], arrays.condition[block_starts]
    masks = {name: condition == code for code, name in enumerate(CONDITIONS)}
    return {name: _average_by_group(unit, values, mask, unit_count) for name, mask in masks.items()}


def compute_scores(trials: pd.DataFrame, task: ClockTask) -> pd.DataFrame:
    """Score each unit. A missed trial keeps its index, and its response time and RT changes are NaN."""
    arrays = TrialArrays.from_trials(trials)
    unit_count, is_answered = arrays.unit[-1] + 1, ~np.isnan(arrays.rt)
    in_condition = {name: arrays.condition == code for code, name in enumerate(CONDITIONS)}

    def compute_mean(values: Floats, mask: Mask) -> Floats:
        return _average_by_group(arrays.unit, values, mask, unit_count)

    window_size = np.minimum(_WINDOW_SIZE, arrays.block_length // 2)
    is_late = arrays.trial_index >= arrays.block_length - window_size
    speeding = _average_by_condition(arrays, arrays.trial_index < window_size, subtracted_mask=is_late)
    scores = {
        "dev_speeding": speeding["DEV"],
        "iev_slowing": -speeding["IEV"],
        "cev_speeding": speeding["CEV"],
        "cevr_speeding": speeding["CEVR"],
        "speeding_minus_slowing": speeding["DEV"] + speeding["IEV"],
        "mean_rt": compute_mean(arrays.rt, is_answered),
        "iev_minus_dev": compute_mean(arrays.rt, in_condition["IEV"])
        - compute_mean(arrays.rt, in_condition["DEV"]),
        "points": np.bincount(arrays.unit, arrays.reward),
    }
    change = np.where(arrays.trial_index > 0, np.diff(arrays.rt, prepend=0), np.nan)
    after_win = np.roll(arrays.reward, 1) > 0
    for condition in ("DEV", "IEV"):
        prefix, mask = condition.lower(), in_condition[condition]
        points = compute_mean(arrays.reward, mask) * np.bincount(arrays.unit, mask)
        scores[f"{prefix}_points"] = points.round(6)
        for outcome, after_outcome in zip(_OUTCOME_LABELS, (after_win, ~after_win), strict=True):
            scores[f"{prefix}_swing_{outcome}"] = compute_mean(np.abs(change), mask & after_outcome)
            scores[f"{prefix}_shift_{outcome}"] = compute_mean(change, mask & after_outcome)
    missed_counts = np.bincount(arrays.unit[~is_answered], minlength=unit_count)
    counts = {"n_trials": np.bincount(arrays.unit), "n_missed": missed_counts}
    table = {score.name: scores[score.name] for score in SCORES} | counts
    return pd.DataFrame(table, index=pd.RangeIndex(unit_count, name="unit"))


def compute_binned_rts(trials: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Compute each unit's mean response time in the quarters of its blocks, by condition."""
    arrays = TrialArrays.from_trials(trials)
    quarter = arrays.trial_index * BIN_COUNT // arrays.block_length
    bins = {index + 1: _average_by_condition(arrays, quarter == index) for index in range(BIN_COUNT)}
    return {name: pd.DataFrame({index: rts[name] for index, rts in bins.items()}) for name in CONDITIONS}


def tabulate_binned_rts(trials: pd.DataFrame) -> pd.DataFrame:
    wide = pd.concat(compute_binned_rts(trials), names=["condition", "unit"]).swaplevel()
    long = wide.melt(var_name="bin", value_name="mean_rt", ignore_index=False).set_index("bin", append=True)
    return long.dropna().sort_index()


def describe_scores(trials: pd.DataFrame, task: ClockTask) -> tuple[str, ...]:
    """Describe the scoring rules that affect this study."""
    arrays, messages = TrialArrays.from_trials(trials), []
    is_missed = np.isnan(arrays.rt)
    if task.clock_ms is None and not is_missed.all():
        messages.append(
            f"Every recorded response time, up to {np.nanmax(arrays.rt):,.0f} ms, counts as an answer. If "
            "the task logs a timeout as the clock's length, give that as `clock_ms` under [task] in the "
            "config."
        )
    if is_missed.any():
        messages.append(
            f"Missed trials ({is_missed.sum():,} of {len(trials):,}) earn nothing, and are left out of mean "
            "response times. Swings leave out the pairs of trials that contain one."
        )
    if short_count := np.count_nonzero(arrays.block_length[arrays.block_starts] < 2 * _WINDOW_SIZE):
        messages.append(
            f"In blocks of fewer than {2 * _WINDOW_SIZE} trials ({short_count:,} of "
            f"{len(arrays.block_starts):,}), speeding and slowing compare the two halves."
        )
    return tuple(messages)
