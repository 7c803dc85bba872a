"""The Stan likelihoods against external references and against the NumPy oracles."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.families.card_sorting import oracles
from tests.families.card_sorting.harness import (
    STUDIES,
    VARIANTS,
    Variant,
    generate_sessions,
    load_plan_and_program,
    sample_interior_values,
)
from trialwise.bundled import bundled
from trialwise.inference.likelihood.evaluation import open_likelihood

pytestmark = pytest.mark.slow

parametrize_variants = pytest.mark.parametrize("variant", VARIANTS, ids=str)
parametrize_learning_variants = pytest.mark.parametrize(
    "variant", [variant for variant in VARIANTS if "rl" in variant.model], ids=str
)


def assert_matches_oracle(variant, sessions, values):
    expected = [
        [
            oracles.compute_log_likelihood(session, variant.label_values(row), **variant.options)
            for session, row in zip(sessions, value_set, strict=True)
        ]
        for value_set in values
    ]
    actual = variant.evaluate(sessions, values)[0]
    # Stan's vectorized exp saturates at the smallest float, which an impossible response may get for zero.
    actual[np.isneginf(expected) & (actual < np.log(np.finfo(float).tiny))] = -np.inf
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-8, equal_nan=False)


def evaluate_reference_values(plan, program, reference):
    rows = plan.study.unit_labels.astype("str").merge(reference, validate="one_to_one")
    assert len(rows) == len(reference) == len(plan.study.units)
    units = plan.study.trials["unit"].to_numpy()
    with open_likelihood(program, plan.parameters, plan.encoded_trials, units) as likelihood:
        return likelihood.evaluate_values(rows[plan.parameters.names].to_numpy()[None])[0][0], rows


def test_log_likelihoods_match_the_reference(check_data):
    directory = check_data / "card-sorting-simulated"
    reference = pd.read_csv(directory / "reference-log-likelihood.csv", dtype={"session": str})
    log_lik, rows = evaluate_reference_values(*load_plan_and_program(directory / "study.csv"), reference)
    assert_allclose(log_lik, rows["log_lik"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("variant", "free"), [("f = 1", []), ("f free", ["f"])])
def test_bisharas_stored_parameters_give_their_deviance(check_data, variant, free):
    directory = check_data / "card-sorting-bishara"
    reference = pd.read_csv(directory / "reference-fits.csv", dtype={"participant": str})
    plan_with_program = load_plan_and_program(
        directory / "study.csv", bundled("configs") / "bishara2010.toml", free=free
    )
    log_lik, rows = evaluate_reference_values(*plan_with_program, reference[reference["variant"] == variant])
    assert_allclose(-2 * log_lik, rows["deviance"], rtol=0, atol=1e-6)


@parametrize_variants
@settings(max_examples=20)
@given(sessions=STUDIES, seed=st.integers(0, 2**32))
def test_any_study_matches_the_oracle(variant, sessions, seed):
    values = sample_interior_values(variant, np.random.default_rng(seed), 2, len(sessions))
    assert_matches_oracle(variant, sessions, values)


@parametrize_variants
@pytest.mark.parametrize("max_matches", [1, 2, 3])
def test_long_and_unequal_sessions_match_the_oracle(variant, max_matches):
    rng = np.random.default_rng(max_matches)
    sessions = generate_sessions(rng, [1, 150, 2, 40, 1, 40, 39], max_matches)
    assert_matches_oracle(variant, sessions, sample_interior_values(variant, rng, 1, len(sessions)))


@pytest.mark.parametrize("session", [[(1, 2, 3, 0, 0)], [(1, 2, 3, 0, 0)] * 3, [(1, 2, 3, 4, 0)]], ids=str)
@pytest.mark.parametrize("model", ["parallel-rl", "attention-updating"])
def test_session_without_scored_trials_has_zero_log_likelihood(model, session):
    variant = Variant(model, "drop")
    log_lik, compute_gradient = variant.evaluate(
        [session], sample_interior_values(variant, np.random.default_rng(0), 1, 1)
    )
    assert_allclose(np.append(compute_gradient, log_lik), 0, atol=1e-12)


@parametrize_learning_variants
@pytest.mark.parametrize("tau", [1e-4, 0.0057, 0.0058, 100])
def test_extreme_temperatures_match_the_oracle(variant, tau):
    # With four layers, Stan switches to the overflow-safe softmax below a tau of 4 / 700.
    rng = np.random.default_rng(4)
    sessions = [*generate_sessions(rng, [30, 1, 12]), [(1, 1, 1, 1, 1)] * 20 + [(1, 1, 1, 2, 0)]]
    values = sample_interior_values(variant, rng, 1, len(sessions))
    values[0, 3] = 0.999
    values[0, [0, 3], variant.parameters.names.index("tau")] = tau
    assert_matches_oracle(variant, sessions, values)


@parametrize_variants
def test_values_on_their_bounds_match_the_oracle(variant):
    rng, parameters = np.random.default_rng(5), variant.parameters
    sessions = generate_sessions(rng, rng.integers(1, 12, 150))
    values = sample_interior_values(variant, rng, 1, len(sessions))
    choices = rng.integers(0, 3, values.shape)
    lower_bounds = np.where(np.array(parameters.names) == "tau", 1e-4, 0)
    assert_matches_oracle(variant, sessions, np.choose(choices, [lower_bounds, parameters.span, values]))


def test_a_temperature_of_zero_chooses_the_best_keys():
    variant = Variant("category-rl")
    sessions = [[(1, 2, 3, 1, 1), (2, 3, 4, 2, 1)], [(1, 2, 3, 1, 1), (2, 3, 4, 3, 1)]]
    log_lik, _ = variant.evaluate(sessions, np.tile([0.5, 0.5, 0.5, 0], (1, 2, 1)))
    assert log_lik[0, 0] == pytest.approx(np.log(1 / 3))
    assert log_lik[0, 1] < -1e50


@pytest.mark.parametrize("run_length", [1, 20, 200])
def test_unattended_categories_retain_their_ratio_over_long_runs(run_length):
    """An error leaves shape a fifth of number's attention. Then color is correct until the last trial."""
    session = [(1, 2, 3, 2, 0), *[(1, 2, 3, 1, 1)] * run_length, (1, 2, 3, 1, 0)]
    values = np.tile([0.9999, 8 / 11, 1, 1, 0], (1, 2, 1))
    log_lik, _ = Variant("attention-updating").evaluate([session, [*session, (1, 2, 3, 2, 1)]], values)
    assert np.exp(log_lik[0, 1] - log_lik[0, 0]) == pytest.approx(8 / 11 / 6, rel=1e-3)


def test_impossible_response_affects_only_its_session():
    variant = Variant("attention-updating")
    sessions = [[(1, 2, 3, 4, 0), (1, 2, 3, 1, 1)], [(1, 2, 3, 1, 1), (2, 3, 4, 2, 1)]]
    values = np.array([[[0.5, 0.5, 1, 1, 0], [0.5, 0.5, 1, 1, 0.1]]])
    log_lik, compute_gradient = variant.evaluate(sessions, values)
    assert log_lik[0, 0] == -np.inf
    assert_allclose(
        compute_gradient[0, 1],
        oracles.compute_gradient(sessions[1], variant.label_values(values[0, 1])),
        atol=1e-8,
    )


def assert_gradients_match(variant, sessions, values):
    expected = [
        oracles.compute_gradient(session, variant.label_values(row), **variant.options)
        for session, row in zip(sessions, values, strict=True)
    ]
    # The second set shows that no state persists from the first.
    _, gradients = variant.evaluate(sessions, [values, values])
    assert_allclose(gradients, [expected, expected], rtol=1e-6, atol=1e-6, equal_nan=False)


@parametrize_variants
@pytest.mark.parametrize(
    ("lengths", "max_matches"), [([20, 1, 7, 20, 8, 2], 3), ([12, 12, 12], 1), ([15], 2)], ids=str
)
def test_gradients_match_finite_differences(variant, lengths, max_matches):
    rng = np.random.default_rng(7)
    sessions = generate_sessions(rng, lengths, max_matches)
    assert_gradients_match(variant, sessions, sample_interior_values(variant, rng, len(sessions)))


@parametrize_learning_variants
def test_gradients_match_with_the_overflow_safe_softmax(variant):
    rng = np.random.default_rng(8)
    sessions = generate_sessions(rng, [15, 9, 1, 12])
    values = sample_interior_values(variant, rng, len(sessions))
    # One tiny temperature switches every session to the overflow-safe softmax.
    values[1, variant.parameters.names.index("tau")] = 1e-4
    expected = [
        oracles.compute_gradient(
            session, variant.label_values(row), 1e-6 if unit == 1 else 1e-4, **variant.options
        )
        for unit, (session, row) in enumerate(zip(sessions, values, strict=True))
    ]
    gradients = variant.evaluate(sessions, values[None])[1][0]
    # A step that suits the tiny temperature leaves that session's other differences to rounding error.
    assert_allclose(gradients[1], expected[1], rtol=1e-6, atol=1e-4)
    assert_allclose(np.delete(gradients, 1, 0), np.delete(expected, 1, 0), rtol=1e-6, atol=1e-6)
