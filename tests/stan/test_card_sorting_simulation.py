"""Simulation of card sorting: the models' choices, and the task's two schedules."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.families.card_sorting import oracles
from tests.families.card_sorting.harness import MODELS, VARIANTS, Variant, to_sessions, to_trials
from trialwise.base.errors import InputError
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import CATEGORIES, KEY_COLUMNS

pytestmark = pytest.mark.slow

SIGNIFICANCE_LEVEL = 1e-4
# A high temperature and strong key learning, so that every kind of response is common.
NOISY_VALUES = {
    **{"alpha_c_pos": 0.7, "alpha_c_neg": 0.4, "gamma_c": 0.6, "tau": 0.6, "w": 0.6},
    **{"alpha_s_pos": 0.5, "alpha_s_neg": 0.3, "gamma_s": 0.8},
    **{"r": 0.6, "p": 0.4, "d": 1.5, "f": 2.0, "lapse": 0.3},
}
CATEGORY_MODEL = Variant("category-rl")


def tile_noisy_values(variant, unit_count):
    return np.tile([NOISY_VALUES[name] for name in variant.parameters.names], (unit_count, 1))


def simulate_task(unit_count, tau, **task):
    trials = CardSortingTask(**task).generate_trials(unit_count, np.random.default_rng(0))
    return CATEGORY_MODEL.simulate(
        trials, np.tile([0.6, 0.5, 0.5, tau], (unit_count, 1)), fixed_length=False, **task
    )


def group_by_rule_run(simulated):
    is_run_start = (simulated["rule"] != simulated["rule"].shift()) | (
        simulated["unit"] != simulated["unit"].shift()
    )
    return simulated.astype({"feedback": int, "rule": str}).groupby(is_run_start.cumsum())


@pytest.mark.parametrize("model", MODELS)
def test_response_sequence_frequencies_match_the_likelihood(model):
    variant, unit_count = Variant(model), 8000
    cards, rules = [(1, 2, 3), (2, 2, 4), (3, 1, 2), (4, 1, 2)], [0, 0, 1, 1]
    sequences = list(product(range(1, 5), range(1, 5), [0], range(1, 5)))
    sessions = [
        [(*card, key, int(key == card[rule])) for card, rule, key in zip(cards, rules, keys, strict=True)]
        for keys in sequences
    ]
    probabilities = np.exp(variant.evaluate(sessions, tile_noisy_values(variant, len(sessions))[None])[0][0])
    assert probabilities.sum() == pytest.approx(1)

    trials = to_trials(sessions[:1] * unit_count).assign(
        rule=[CATEGORIES[rule] for rule in rules] * unit_count
    )
    simulated = variant.simulate(trials, tile_noisy_values(variant, unit_count))
    assert (simulated["rule"].astype(str) == trials["rule"]).all()
    observed = pd.Series(
        map(tuple, simulated["response"].fillna(0).to_numpy(dtype=int).reshape(-1, 4).tolist())
    )
    counts = observed.value_counts().to_dict()
    assert (
        stats.chisquare([counts.get(keys, 0) for keys in sequences], unit_count * probabilities).pvalue
        > SIGNIFICANCE_LEVEL
    )


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_choices_follow_the_oracles_probabilities_through_long_sessions(variant):
    rng, unit_count = np.random.default_rng(1), 150
    trials = CardSortingTask(schedule="clinical", max_trials=90).generate_trials(unit_count, rng)
    trials = trials[trials["trial"] <= rng.integers(30, 90, unit_count)[trials["unit"]]].reset_index(
        drop=True
    )
    values = tile_noisy_values(variant, unit_count) * rng.uniform(
        0.5, 1.2, (unit_count, len(variant.parameters.free))
    )
    simulated = variant.simulate(trials, values, schedule="computerised")
    probabilities = np.exp(
        np.vstack(
            [
                oracles.compute_log_probabilities(session, variant.label_values(row), **variant.options)
                for session, row in zip(to_sessions(simulated), values, strict=True)
            ]
        )
    )
    responses = simulated["response"].to_numpy(dtype=int)
    # The randomized probability integral transform of a choice is uniform, conditional on any history.
    response_probability = probabilities[np.arange(len(responses)), responses - 1, None]
    lower_tail = (probabilities * (probabilities < response_probability)).sum(axis=1)
    quantiles = lower_tail + rng.random(len(responses)) * (
        probabilities * (probabilities == response_probability)
    ).sum(axis=1)
    is_odd = (simulated[list(KEY_COLUMNS)].to_numpy() != responses[:, None]).all(axis=1)
    assert stats.kstest(quantiles, "uniform").pvalue > SIGNIFICANCE_LEVEL
    assert stats.kstest(quantiles[np.roll(is_odd, 1)], "uniform").pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(("odd_responses", "retains_state"), [("drop", True), ("score", False)])
def test_dropped_odd_response_leaves_the_state_unchanged(odd_responses, retains_state):
    # With no retention, a scored odd response resets the values learned on the first trial.
    unit_count = 20_000
    trials = to_trials([[(1, 2, 3, 1, 0)] * 3] * unit_count).assign(rule="color")
    simulated = Variant("category-rl", odd_responses).simulate(
        trials, np.tile([1, 1, 0, 1.0], (unit_count, 1))
    )
    first, second, third = simulated["response"].to_numpy(dtype=int).reshape(-1, 3).T
    is_repeat = third[(first == 1) & (second == 4)] == 1
    odds = np.exp([float(retains_state), 0, 0, -1])
    assert stats.binomtest(is_repeat.sum(), len(is_repeat), odds[0] / odds.sum()).pvalue > SIGNIFICANCE_LEVEL


def test_computerized_schedule_changes_the_rule_at_random_from_the_second_correct_sort():
    simulated = simulate_task(100, 0.2, schedule="computerised")
    runs = group_by_rule_run(simulated).agg(
        unit=("unit", "first"), rule=("rule", "first"), correct=("feedback", "sum"), last=("feedback", "last")
    )
    assert (runs.groupby("unit").size() == 40).all()
    assert (runs["last"] == 1).all()
    assert runs["correct"].min() == 2
    counts = np.bincount(np.minimum(runs["correct"] - 2, 6))
    assert (
        stats.chisquare(counts, len(runs) * np.append(0.4 * 0.6 ** np.arange(6), 0.6**6)).pvalue
        > SIGNIFICANCE_LEVEL
    )
    changes = (runs.groupby("unit")["rule"].shift() + ">" + runs["rule"]).value_counts()
    assert len(changes) == 6
    assert stats.chisquare(changes).pvalue > SIGNIFICANCE_LEVEL
    assert runs.groupby("unit")["rule"].first().nunique() == 3
    cards = simulated[list(KEY_COLUMNS)]
    assert len(cards.drop_duplicates()) == 24
    assert (cards.nunique(axis="columns") == 3).all()


def test_clinical_schedule_changes_the_rule_after_ten_consecutive_correct_sorts():
    simulated = simulate_task(80, 0.22, schedule="clinical")
    completion_outcomes = set()
    for _, session in simulated.groupby("unit"):
        completed_count = run_length = 0
        for trial in session.itertuples():
            assert completed_count < 6
            assert trial.rule == CATEGORIES[completed_count % 3]
            assert trial.feedback == (trial.response == getattr(trial, f"{trial.rule}_key"))
            run_length = run_length + 1 if trial.feedback else 0
            if run_length == 10:
                completed_count, run_length = completed_count + 1, 0
        assert completed_count == 6 or len(session) == 128
        completion_outcomes.add(completed_count == 6)
    assert completion_outcomes == {True, False}
    assert len(simulated[list(KEY_COLUMNS)].drop_duplicates()) == 64


def test_resimulation_retains_cards_lengths_and_missed_trials():
    rng = np.random.default_rng(2)
    trials = CardSortingTask(schedule="computerised", max_trials=60).generate_trials(4, rng)
    trials = trials[trials["trial"] <= np.array([5, 60, 1, 33])[trials["unit"]]].reset_index(drop=True)
    trials["response"] = trials["response"].astype("Int64").mask(rng.random(len(trials)) < 0.2)
    simulated = CATEGORY_MODEL.simulate(
        trials, tile_noisy_values(CATEGORY_MODEL, 4), schedule="computerised", rules=1
    )
    stimulus_columns = ["unit", "trial", *KEY_COLUMNS]
    pd.testing.assert_frame_equal(simulated[stimulus_columns], trials[stimulus_columns])
    assert simulated["response"].isna().equals(trials["response"].isna())
    assert simulated["feedback"].isna().equals(trials["response"].isna())


@pytest.mark.parametrize("rules", [{}, {"rule": ["color", None]}], ids=["absent", "incomplete"])
def test_simulation_requires_a_schedule_or_a_complete_rule_column(rules):
    with pytest.raises(InputError, match="schedule is unknown"):
        CATEGORY_MODEL.simulate(
            to_trials([[(1, 2, 3, 1, 1)] * 2]).assign(**rules), tile_noisy_values(CATEGORY_MODEL, 1)
        )
