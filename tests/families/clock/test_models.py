import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import trialwise
from tests.families.clock import oracles
from tests.families.clock.harness import ModelHarness, generate_study
from validation import clock as references

BLOCK_LENGTHS = [[12, 9, 15], [30], [1, 2, 3, 8], [12, 9, 15]]
VARIANTS = [
    ("clock", {}),
    ("clock", {"average_rt": "running"}),
    ("clock", {"first_change": "from-zero"}),
    ("clock-sticky", {}),
    ("clock-sticky", {"first_change": "from-zero"}),
]


def assert_matches_oracle(harness, values, options):
    arguments = [
        (rows, harness.label_values(session_values))
        for rows, session_values in zip(harness.sessions, values, strict=True)
    ]
    expected = [
        oracles.compute_log_likelihood(*session_arguments, **options) for session_arguments in arguments
    ]
    assert harness.evaluate(values)[0] == pytest.approx(expected, rel=1e-9, abs=1e-9)
    expected = pd.concat(
        oracles.compute_regressors(*session_arguments, **options) for session_arguments in arguments
    )
    pd.testing.assert_frame_equal(harness.compute_regressors(values), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "options"), VARIANTS, ids=str)
def test_likelihood_and_regressors_match_the_oracle(model, options):
    harness = ModelHarness(generate_study(BLOCK_LENGTHS), model, options=options)
    assert_matches_oracle(harness, harness.sample_values(), options)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from(VARIANTS),
    st.sampled_from([0, 0.3, 0.7]),
    st.integers(0, 1000),
)
def test_any_blocks_and_missed_trials_match_the_oracle(sessions, variant, missed, seed):
    trials = generate_study(sessions, seed, missed)
    assume(trials["rt"][trials["trial"] > 1].notna().any())
    harness = ModelHarness(trials, variant[0], options=variant[1])
    assert_matches_oracle(harness, harness.sample_values(seed), variant[1])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["clock", "clock-sticky"])
def test_gradient_matches_finite_differences(model):
    harness = ModelHarness(generate_study(BLOCK_LENGTHS[:2]), model)
    values = harness.sample_values()
    for rows, session_values, gradient in zip(
        harness.sessions, values, harness.evaluate(values)[1], strict=True
    ):
        for step, actual in zip(np.diag(1e-5 * session_values), gradient, strict=True):
            upper, lower = (
                oracles.compute_log_likelihood(rows, harness.label_values(session_values + sign * step))
                for sign in (1, -1)
            )
            assert actual == pytest.approx((upper - lower) / (2 * step.sum()), rel=1e-5)


@pytest.mark.slow
def test_regressors_match_a_worked_example():
    trials = generate_study([[3]]).assign(rt=[1000, 3000, 2000], reward=[50, 0, 70])
    actual = ModelHarness(trials).compute_regressors(np.array([[1000, 0.5, 0.2, 2, 3, 600, 4000, 500]]))
    # A fast win gives the fast counts (2.01, 1.01). A slow loss then gives the slow ones (1.01, 2.01).
    fast_mean, sd_difference = 2.01 / 3.02, np.sqrt(0.25 / 3.02) - np.sqrt(2.01 * 1.01 / 4.02) / 3.02
    second_rt = 1000 + 500 - 200 - 100 + 600 * (0.5 - fast_mean) + 4000 * sd_difference
    third_rt = 1000 + 1500 - 200 - 100 + 15 + 600 * (1 - 2 * fast_mean)
    assert list(actual["predicted_rt"]) == pytest.approx([np.nan, second_rt, third_rt], nan_ok=True)
    assert list(actual["value"]) == pytest.approx([0, 5, 4.5])
    assert list(actual["prediction_error"]) == pytest.approx([50, -5, 65.5])


@pytest.mark.slow
def test_models_are_equivalent_without_decay_and_nu():
    trials = generate_study(BLOCK_LENGTHS)
    standard, sticky = (
        ModelHarness(trials, fixed={"nu": 0}),
        ModelHarness(trials, "clock-sticky", fixed={"decay": 0}),
    )
    values = standard.sample_values()
    for actual, expected in zip(standard.evaluate(values), sticky.evaluate(values), strict=True):
        assert actual == pytest.approx(expected)


def test_sticky_model_rejects_a_block_over_the_length_limit():
    with pytest.raises(trialwise.InputError, match="A block has 501 trials"):
        trialwise.check(generate_study([[501], [5]]), model="clock-sticky")


@pytest.mark.slow
@pytest.mark.parametrize("model", references.MODELS)
def test_predictions_match_the_reference(check_data, model):
    errors = references.compute_prediction_errors(check_data / "clock-hallquist", model)
    assert len(errors) == 24 * 8 * 49
    assert (errors.abs() < references.MAX_PREDICTION_ERROR).all()
