"""Q-learning in Stan against the NumPy oracle: its likelihood, regressors and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import trialwise
from tests.families.selection import oracles
from tests.families.selection.harness import (
    REWARD_PROBABILITIES,
    STUDIES,
    ModelHarness,
    generate_sessions,
    sample_interior_values,
    to_sessions,
    to_trials,
)

pytestmark = pytest.mark.slow

Q_LEARNING = ModelHarness()


def assert_matches_oracle(trials, values):
    sessions = to_sessions(trials)
    expected = [list(map(oracles.compute_log_likelihood, sessions, value_set)) for value_set in values]
    assert_allclose(Q_LEARNING.evaluate(trials, values)[0], expected, rtol=1e-10, atol=1e-9, equal_nan=False)


def test_likelihood_matches_a_worked_example():
    # A rises to 0.75, falls to 0.6, and then B is chosen at 0.5.
    session = [("A", "B", 1, 1), ("B", "A", 2, 0), ("A", "B", 0, 0), ("A", "B", 2, 1)]
    log_lik, _ = Q_LEARNING.evaluate(to_trials([session]), [[[0.5, 0.2, 4]]])
    assert np.exp(log_lik.item()) == pytest.approx(0.5 / (1 + np.exp(-1)) / (1 + np.exp(0.4)))


@settings(max_examples=40)
@given(sessions=STUDIES, seed=st.integers(0, 2**32))
def test_any_study_matches_the_oracle(sessions, seed):
    assert_matches_oracle(
        to_trials(sessions), sample_interior_values(np.random.default_rng(seed), 2, len(sessions))
    )


def test_the_real_study_matches_the_oracle(check_data):
    study = trialwise.check(check_data / "selection-mccoy" / "study.csv").study
    assert (len(study.units), len(study.trials)) == (69, 19_643)
    assert_matches_oracle(study.trials, sample_interior_values(np.random.default_rng(0), 1, 69))


@pytest.mark.parametrize("max_beta", [100, 699, 1000])
def test_values_on_their_bounds_match_the_oracle(max_beta):
    rng = np.random.default_rng(1)
    sessions = generate_sessions(rng, rng.integers(1, 30, 60))
    choices = rng.integers(0, 3, (1, len(sessions), 3))
    values = np.choose(
        choices, [0, np.array([1, 1, max_beta]), sample_interior_values(rng, 1, len(sessions))]
    )
    assert_matches_oracle(to_trials(sessions), values)


def test_sessions_with_disjoint_options_match_the_oracle():
    rng = np.random.default_rng(2)
    sessions = [
        [(f"{first}{unit}", f"{second}{unit}", *outcome) for first, second, *outcome in session]
        for unit, session in enumerate(generate_sessions(rng, [3, 80, 1, 80, 40]))
    ]
    assert_matches_oracle(to_trials(sessions), sample_interior_values(rng, 1, len(sessions)))


@pytest.mark.parametrize("extreme_beta", [5, 900])
def test_gradients_match_finite_differences(extreme_beta):
    rng = np.random.default_rng(3)
    sessions = [*generate_sessions(rng, [40, 1, 7, 40, 12]), [("A", "B", 0, 0)] * 2]
    values = sample_interior_values(rng, len(sessions))
    # One extreme beta switches every session to the overflow-safe computation.
    values[2, 2] = extreme_beta
    expected = list(map(oracles.compute_gradient, sessions, values))
    _, gradients = Q_LEARNING.evaluate(to_trials(sessions), [values, values])
    assert_allclose(gradients, [expected, expected], rtol=1e-6, atol=1e-6, equal_nan=False)


@settings(max_examples=15)
@given(sessions=STUDIES, seed=st.integers(0, 2**32))
def test_regressors_match_the_oracle(sessions, seed):
    values = sample_interior_values(np.random.default_rng(seed), 3, len(sessions))
    expected = np.array(
        [
            np.vstack(
                [
                    oracles.compute_states(session, *row)
                    for session, row in zip(sessions, value_set, strict=True)
                ]
            )
            for value_set in values
        ]
    )
    expected[..., 2] = np.exp(expected[..., 2])
    means, sds = Q_LEARNING.compute_moments(to_trials(sessions), values)
    assert list(means) == ["chosen_value", "other_value", "choice_probability", "prediction_error"]
    assert_allclose(means, expected.mean(axis=0), atol=1e-8)
    assert_allclose(sds, expected.std(axis=0, ddof=1), atol=1e-8)


@pytest.mark.parametrize("probability_source", ["config", "columns"])
def test_simulation_matches_the_likelihood_and_reward_probabilities(probability_source):
    rng = np.random.default_rng(4)
    trials, values = (
        to_trials(generate_sessions(rng, rng.integers(50, 200, 120))),
        sample_interior_values(rng, 120),
    )
    # The first session shows other options than the rest, so its option indices differ from the study's.
    trials = trials[(trials["unit"] > 0) | (trials[["option_1", "option_2"]] != "A").all(axis=1)]
    task = {"reward": REWARD_PROBABILITIES}
    if probability_source == "columns":
        trials = trials.assign(
            **{
                f"probability_{position}": trials[f"option_{position}"].map(REWARD_PROBABILITIES)
                for position in "12"
            }
        )
        task = {}
    simulated = Q_LEARNING.simulate(trials.reset_index(drop=True), values, **task)
    assert simulated["response"].isna().tolist() == trials["response"].isna().tolist()
    sessions = to_sessions(simulated)

    # At the generating values, each parameter's score function has mean zero.
    scores = np.array(list(map(oracles.compute_gradient, sessions, values)))
    assert (np.abs(scores.sum(axis=0)) < 4 * np.sqrt((scores**2).sum(axis=0))).all()
    response_trials = simulated.dropna()
    chosen = response_trials["option_1"].where(response_trials["response"] == 1, response_trials["option_2"])
    for option, feedback in response_trials["feedback"].groupby(chosen):
        probability = REWARD_PROBABILITIES[option]
        assert abs(feedback.mean() - probability) < 4 * np.sqrt(
            probability * (1 - probability) / len(feedback)
        )
