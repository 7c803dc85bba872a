import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialwise.families.card_sorting.family import CARD_SORTING
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import CATEGORIES, KEY_COLUMNS

CLINICAL = CardSortingTask(schedule="clinical", correct_before_change=3, rules=4, max_trials=30)
COMPUTERIZED = CardSortingTask(schedule="computerised", rules=5, max_trials=500)


def simulate_trials(task, seed=0, unit_count=4):
    """Return simulated trials, and each unit's true counts of completed categories and rule changes."""
    rng, task_settings = np.random.default_rng(seed), task.resolve_defaults()
    is_clinical, rows, truth = task.schedule == "clinical", [], []
    for unit in range(unit_count):
        rule = correct_count = completed_count = 0
        for _ in range(task_settings["max_trials"]):
            card = rng.integers(1, 5, 3) if task_settings["deck"] == "full" else rng.permutation(4)[:3] + 1
            key = card[rule] if rng.random() < 0.5 else rng.integers(0, 5)
            is_correct, change_count = key == card[rule], completed_count
            rows.append((unit, *card, key or None, int(is_correct) if key else None, CATEGORIES[rule]))
            correct_count = correct_count + 1 if is_correct else 0 if is_clinical else correct_count
            if (
                is_correct
                and correct_count >= task_settings["correct_before_change"]
                and rng.random() < task_settings["change_probability"]
            ):
                rule, correct_count, completed_count = (
                    (rule + (1 if is_clinical else rng.integers(1, 3))) % 3,
                    0,
                    completed_count + 1,
                )
            if completed_count == task_settings["rules"]:
                break
        truth.append([completed_count, change_count])
    trials = pd.DataFrame(rows, columns=["unit", *KEY_COLUMNS, "response", "feedback", "rule"])
    return trials.astype({"response": "Int64", "feedback": "Int64", "rule": "category"}), np.array(truth)


def compute_counts(trials, task):
    return CARD_SORTING.compute_scores(trials, task)[["categories_completed", "rule_changes"]].to_numpy()


@pytest.mark.slow
@settings(max_examples=20)
@pytest.mark.parametrize("task", [CLINICAL, COMPUTERIZED])
@given(seed=st.integers(0, 10_000))
def test_schedule_recovers_the_true_counts(task, seed):
    trials, truth = simulate_trials(task, seed)
    assert (compute_counts(trials, task) == truth).all()
    assert (compute_counts(trials.drop(columns="rule"), task) == truth).all()
    assert "categories_completed" not in " ".join(
        CARD_SORTING.describe_scores(trials.drop(columns="rule"), task)
    )


def test_truncated_session_does_not_complete_its_last_category():
    task = COMPUTERIZED.model_copy(update={"max_trials": 8})
    trials, truth = simulate_trials(task, unit_count=30)
    counts = compute_counts(trials.drop(columns="rule"), task)
    assert (counts[:, 0] == counts[:, 1]).all()
    assert set(truth[:, 1] - counts[:, 1]) == {0, 1}


def test_rule_column_without_a_schedule_gives_changes_and_a_caveat():
    trials, truth = simulate_trials(COMPUTERIZED)
    assert (compute_counts(trials, CardSortingTask()) == truth[:, [1]]).all()
    assert "last trial" in CARD_SORTING.describe_scores(trials, CardSortingTask())[-1]


def test_unknown_schedule_gives_nan_counts():
    trials = simulate_trials(CLINICAL)[0].drop(columns="rule")
    assert np.isnan(compute_counts(trials, CardSortingTask())).all()
    assert "[task]" in CARD_SORTING.describe_scores(trials, CardSortingTask())[-1]


def test_random_changes_with_ambiguous_cards_give_lower_bounds():
    task = COMPUTERIZED.model_copy(update={"deck": "full"})
    trials, truth = simulate_trials(task, unit_count=30)
    assert (compute_counts(trials.drop(columns="rule"), task) <= truth).all()
    assert "lower bounds" in CARD_SORTING.describe_scores(trials.drop(columns="rule"), task)[-1]


def test_schedule_that_contradicts_the_feedback_is_reported():
    trials, _ = simulate_trials(COMPUTERIZED)
    assert (
        "more rule changes" in CARD_SORTING.describe_scores(trials, CardSortingTask(schedule="clinical"))[-1]
    )
