"""The Stan `trial_values` against worked examples, the NumPy oracles and the likelihood."""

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
    sample_interior_values,
)
from trialwise.inference.likelihood import trial_values

pytestmark = pytest.mark.slow

parametrize_variants = pytest.mark.parametrize("variant", VARIANTS, ids=str)
LENGTHS = [9, 60, 1, 25, 60]


def compute_expected(variant, sessions, value_set, columns):
    states = [
        trial
        for session, row in zip(sessions, value_set, strict=True)
        for trial in oracles.compute_regressors(session, variant.label_values(row), **variant.options)
    ]
    return pd.DataFrame(states).reindex(columns=columns).to_numpy(dtype=float)


def assert_close(actual, expected):
    """Compare to the ten significant digits that Stan writes."""
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, equal_nan=True)


def test_learning_regressors_match_a_worked_example():
    # Color rewarded; color and shape punished together; a missed trial; an odd response.
    session = [(1, 2, 3, 1, 1), (2, 2, 3, 2, 0), (1, 2, 3, 0, 0), (2, 3, 4, 1, 0)]
    means, _ = Variant("parallel-rl").compute_moments([session], [[[0.6, 0.2, 0.5, 0.4, 0.1, 0.25, 0.3]]])
    assert_close(means["color_value"], [0, 0.6, 0.04, 0.02])
    assert_close(means["shape_value"], [0, 0, -0.2, -0.1])
    assert_close(means["key_1_value"], [0, 0.4, 0.1, 0.025])
    assert_close(means["chosen_value"], [0, 0.6, np.nan, -0.975])
    assert_close(means["prediction_error"], [1, -1.15, np.nan, np.nan])
    assert_close(means["key_prediction_error"], [1, -1, np.nan, -1.00625])
    assert_close(means["choice_probability"][0], 1 / (3 + np.exp(-1 / 0.3)))


def test_attention_regressors_match_a_worked_example():
    session = [(1, 2, 3, 1, 1), (1, 2, 3, 0, 0), (2, 2, 3, 2, 0)]
    means, _ = Variant("attention-updating").compute_moments([session], [[[0.7, 0.5, 1, 1, 0.2]]])
    assert_close(means["color_attention"], [1 / 3, 0.8, 0.8])
    assert_close(means["choice_probability"], [0.8 / 3 + 0.05, np.nan, 0.8 * 0.9 + 0.05])
    assert_close(means["prediction_error"], [2 / 3, np.nan, -0.9])
    assert_close(means["attention_shift"], [0.8 - 1 / 3, np.nan, 0.45])


@parametrize_variants
@pytest.mark.parametrize("max_matches", [1, 2, 3])
def test_means_and_sds_match_the_oracle(variant, max_matches):
    rng = np.random.default_rng(max_matches)
    sessions, values = (
        generate_sessions(rng, LENGTHS, max_matches),
        sample_interior_values(variant, rng, 4, len(LENGTHS)),
    )
    means, sds = variant.compute_moments(sessions, values)
    by_set = np.array([compute_expected(variant, sessions, value_set, means.columns) for value_set in values])
    assert_close(means, by_set.mean(axis=0))
    assert_close(sds, by_set.std(axis=0, ddof=1))


@settings(max_examples=25)
@given(st.sampled_from(VARIANTS), STUDIES, st.integers(0, 2**32))
def test_any_trials_match_the_oracle(variant, sessions, seed):
    values = sample_interior_values(variant, np.random.default_rng(seed), 1, len(sessions))
    means, sds = variant.compute_moments(sessions, values)
    assert_close(means, compute_expected(variant, sessions, values[0], means.columns))
    assert_close(sds, 0 * means)


@parametrize_variants
def test_choice_probabilities_multiply_to_the_likelihood(variant):
    rng = np.random.default_rng(0)
    sessions, values = generate_sessions(rng, LENGTHS), sample_interior_values(variant, rng, 1, len(LENGTHS))
    means, _ = variant.compute_moments(sessions, values)
    log_lik = np.log(means["choice_probability"]).groupby(np.repeat(range(len(LENGTHS)), LENGTHS)).sum()
    assert_allclose(log_lik, variant.evaluate(sessions, values)[0][0], atol=1e-7)


@pytest.mark.parametrize("bound", [{"w": 0}, {"w": 1}, {"tau": 0}, {"gamma_c": 0, "alpha_s_pos": 1}], ids=str)
def test_regressors_match_the_oracle_on_a_bound(bound):
    variant, rng = Variant("weighted-parallel-rl"), np.random.default_rng(0)
    sessions, theta = (
        generate_sessions(rng, [40]),
        variant.label_values(sample_interior_values(variant, rng)) | bound,
    )
    means, _ = variant.compute_moments(sessions, [[list(theta.values())]])
    limit = theta | {"tau": theta["tau"] or 1e-100}
    assert_close(means, compute_expected(variant, sessions, [list(limit.values())], means.columns))


def test_the_category_model_has_no_key_regressors():
    means, _ = Variant("category-rl").compute_moments([[(1, 2, 3, 1, 1)]], [[[0.5] * 4]])
    assert not means.columns.str.startswith("key").any()
    assert means["prediction_error"].tolist() == [1]


def test_batching_and_nan_values_do_not_affect_other_units(monkeypatch):
    variant, rng = Variant("parallel-rl"), np.random.default_rng(0)
    sessions, values = generate_sessions(rng, LENGTHS), sample_interior_values(variant, rng, 3, len(LENGTHS))
    unbatched = variant.compute_moments(sessions, values)
    monkeypatch.setattr(trial_values, "_MAX_MOMENT_VALUES_PER_CALL", 1000)
    values[:, 3] = np.nan
    for actual, expected in zip(variant.compute_moments(sessions, values), unbatched, strict=True):
        expected.iloc[70:95] = np.nan
        assert_close(actual, expected)
