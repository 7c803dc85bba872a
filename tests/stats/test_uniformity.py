from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialwise.stats.uniformity import RankTest, count_cumulative_ranks
from trialwise.workflows.calibration.ranks import compute_ranks


def test_p_values_are_exact():
    test = RankTest(5, 4)
    p = np.array([test.compute_p_value(np.array(ranks)) for ranks in product(range(4), repeat=5)])
    assert len(np.unique(p)) > 4
    for value in np.unique(p):
        assert np.mean(p <= value) == pytest.approx(value)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=40), st.sampled_from([0.3, 0.05, 0.001]))
def test_counts_cross_the_band_exactly_when_p_is_below_alpha(ranks, alpha):
    test, counts = RankTest(len(ranks), 10), count_cumulative_ranks(np.array(ranks), 10)
    lower, upper = test.compute_band(alpha)
    assert ((counts < lower) | (counts > upper)).any() == (test.compute_p_value(np.array(ranks)) < alpha)


def test_ranks_of_ties_are_uniform():
    ranks = compute_ranks(np.zeros(2000), np.zeros((9, 2000)), np.random.default_rng(0))
    assert RankTest(2000, 10).compute_p_value(ranks) > 0.01
