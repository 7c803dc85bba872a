"""Counts of rule changes and completed categories."""

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import TrialArrays


def count_rule_changes(
    arrays: TrialArrays, trials: pd.DataFrame, task: CardSortingTask
) -> tuple[Floats | Ints, ...]:
    """Count each unit's rule changes and completed categories. NaN where they are not identified."""
    recorded_changes = _find_recorded_changes(arrays, trials)
    if task.schedule is None:
        unknown = np.full(len(arrays.unit_starts), np.nan)
        changes = unknown if recorded_changes is None else arrays.count_by_unit(recorded_changes)
        return changes, changes
    settings = task.resolve_defaults()
    criterion, last_rows = int(settings["correct_before_change"]), arrays.unit_ends - 1
    if _has_fixed_criterion(task):
        is_completion = _find_run_completions(arrays, criterion)
        is_change = arrays.lag_values(is_completion) if recorded_changes is None else recorded_changes
        return arrays.count_by_unit(is_change), arrays.count_by_unit(is_completion)
    is_change = _infer_rule_changes(arrays) if recorded_changes is None else recorded_changes
    changes = arrays.count_by_unit(is_change)
    # No change follows the last rule, so it counts as completed if the schedule's stopping criterion holds.
    is_reset = is_change.copy()
    is_reset[arrays.unit_starts] = True
    meets_criterion = _count_with_resets(arrays.is_correct, is_reset)[last_rows] >= criterion
    is_finished = (changes + 1 == settings["rules"]) & arrays.is_correct[last_rows] & meets_criterion
    return changes, changes + is_finished


def describe_rule_changes(arrays: TrialArrays, trials: pd.DataFrame, task: CardSortingTask) -> list[str]:
    """Return the caveats that apply to ``rule_changes`` and ``categories_completed``."""
    recorded_changes = _find_recorded_changes(arrays, trials)
    suggestion = 'Add `schedule = "computerised"` or `schedule = "clinical"` under [task] in the config'
    if task.schedule is None and recorded_changes is None:
        return [
            "`categories_completed` and `rule_changes` are blank, because the task's schedule is unknown. "
            f"{suggestion}, or give the study a `rule` column that is filled on every trial."
        ]
    if task.schedule is None:
        return [
            "`categories_completed` counts the changes in the `rule` column, so it leaves out a category "
            f"completed on a session's last trial. {suggestion} to count that one too."
        ]
    if _has_fixed_criterion(task):
        criterion = int(task.resolve_defaults()["correct_before_change"])
        max_changes = arrays.count_by_unit(arrays.lag_values(_find_run_completions(arrays, criterion)))
        min_changes = arrays.count_by_unit(_infer_rule_changes(arrays))
        if conflict_count := np.count_nonzero(min_changes > max_changes):
            return [
                f"In {conflict_count} of {len(max_changes)} sessions the feedback shows more rule changes "
                f"than one after every {criterion} correct sorts in a row. Check [task] in the config before "
                "you use `categories_completed` or `rule_changes`."
            ]
    elif recorded_changes is None and (arrays.is_match.sum(axis=0) > 1).any():
        return [
            "`categories_completed` and `rule_changes` are lower bounds, because ambiguous cards can hide "
            "a change made at random. Give the study a `rule` column for exact counts."
        ]
    return []


def _has_fixed_criterion(task: CardSortingTask) -> bool:
    return task.schedule == "clinical" and task.resolve_defaults()["change_probability"] == 1


def _find_recorded_changes(arrays: TrialArrays, trials: pd.DataFrame) -> Mask | None:
    """Flag the first trial of each new rule, or return None unless ``rule`` is complete."""
    if "rule" not in trials or trials["rule"].isna().any():
        return None
    rule = trials["rule"].cat.codes.to_numpy()
    is_change: Mask = rule != arrays.lag_values(rule)
    is_change[arrays.unit_starts] = False
    return is_change


def _count_with_resets(flags: Mask, is_reset: Mask) -> Ints:
    """Count ``flags`` cumulatively, restarting wherever ``is_reset`` is set."""
    total = np.cumsum(flags)
    counts: Ints = total - np.maximum.accumulate(np.where(is_reset, total - flags, 0))
    return counts


def _find_run_completions(arrays: TrialArrays, criterion: int) -> Mask:
    run_length = _count_with_resets(arrays.is_correct, ~arrays.lag_values(arrays.is_correct))
    is_completion: Mask = arrays.is_correct & (run_length % criterion == 0)
    return is_completion


def _infer_rule_changes(arrays: TrialArrays) -> Mask:
    """Flag the fewest rule changes that explain the feedback, each as late as possible.

    With unambiguous cards this finds every change except a final one that no feedback revealed: a rule
    holds until it has been applied correctly, and a correct sort identifies it.
    """
    trial_count = len(arrays.response)
    is_refuted = np.where(arrays.is_match, arrays.is_incorrect, arrays.is_correct)
    # Feedback that contradicts every rule is uninformative.
    is_refuted &= ~is_refuted.all(axis=0)
    next_change = np.zeros(trial_count, dtype=np.int64)
    for category in is_refuted:
        refuted_rows = np.where(category, np.arange(trial_count), trial_count)
        next_refuted = np.minimum.accumulate(refuted_rows[::-1])[::-1]
        np.maximum(next_change, next_refuted, out=next_change)
    is_change = np.zeros(trial_count, dtype=bool)
    rows, ends = arrays.unit_starts, arrays.unit_ends
    while len(rows):
        rows = next_change[rows]
        rows, ends = rows[rows < ends], ends[rows < ends]
        is_change[rows] = True
    return is_change
