from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialwise.families.card_sorting.family import CARD_SORTING
from trialwise.families.card_sorting.task import CardSortingTask

KEYS = st.integers(1, 4)
TRIALS = st.tuples(st.tuples(KEYS, KEYS, KEYS), st.none() | KEYS, st.integers(0, 1))


def build_trials(*units):
    rows = [
        (3 * unit, *card, key, None if key is None else feedback)
        for unit, trials in enumerate(units)
        for card, key, feedback in trials
    ]
    table = pd.DataFrame(
        rows, columns=["unit", "color_key", "shape_key", "number_key", "response", "feedback"]
    )
    return table.astype({"response": "Int64", "feedback": "Int64"})


def compute_oracle_scores(trials):
    events = {name: [] for name in CARD_SORTING.score_names[:5]}
    events["accuracy"] = [feedback for _, key, feedback in trials if key is not None]
    for (card, key, feedback), (next_card, next_key, _) in pairwise(trials):
        if card.count(key) != 1 or next_key not in next_card:
            continue
        perseverative_key = next_card[card.index(key)]
        if next_card.count(perseverative_key) > 1:
            continue
        if feedback:
            events["set_loss"].append(next_key != perseverative_key)
        else:
            events["perseveration"].append(next_key == perseverative_key)
            events[f"perseveration_{'same' if perseverative_key == key else 'other'}_key"].append(
                next_key == perseverative_key
            )
    return {name: np.mean(outcomes) if outcomes else np.nan for name, outcomes in events.items()} | {
        "n_trials": len(trials),
        "n_missed": sum(key is None for _, key, _ in trials),
        "n_odd": sum(key not in (None, *card) for card, key, _ in trials),
        "n_after_negative": len(events["perseveration"]),
        "n_after_positive": len(events["set_loss"]),
    }


@pytest.mark.slow
@given(st.lists(st.lists(TRIALS, min_size=1, max_size=40), min_size=1, max_size=4))
def test_scores_match_the_oracle(units):
    scores = CARD_SORTING.compute_scores(build_trials(*units), CardSortingTask())
    assert scores.index.tolist() == [3 * unit for unit in range(len(units))]
    for (_, row), trials in zip(scores.iterrows(), units, strict=True):
        expected = compute_oracle_scores(trials)
        assert row[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)


def test_ambiguous_cards_do_not_bias_the_rates():
    rng = np.random.default_rng(0)
    cards, feedback = rng.integers(1, 5, (60_000, 3)).tolist(), rng.integers(0, 2, 60_000)
    trials, category = [], 0
    for card, is_correct in zip(cards, feedback, strict=True):
        trials.append((card, card[category], is_correct))
        if rng.random() > (0.9 if is_correct else 0.25):
            category = (category + rng.integers(1, 3)) % 3
    scores = CARD_SORTING.compute_scores(build_trials(trials), CardSortingTask()).iloc[0]
    assert scores[["perseveration", "set_loss"]].tolist() == pytest.approx([0.25, 0.1], abs=0.015)


def test_only_applicable_scoring_rules_are_described():
    task, unambiguous_trials = CardSortingTask(schedule="clinical"), [((1, 2, 3), 1, 1)]
    assert CARD_SORTING.describe_scores(build_trials(unambiguous_trials), task) == ()
    notes = CARD_SORTING.describe_scores(
        build_trials([*unambiguous_trials, ((1, 2, 1), 4, 0), ((1, 2, 3), None, 0)]), task
    )
    for note, phrase in zip(notes, ("1 of 3 cards are ambiguous", "odd response", "missed"), strict=True):
        assert phrase in note


def test_no_trials_give_no_rows():
    scores = CARD_SORTING.compute_scores(
        build_trials([((1, 2, 3), 1, 1)])[:0], CardSortingTask(schedule="computerised")
    )
    assert scores.empty
    assert set(CARD_SORTING.score_names) <= set(scores)
