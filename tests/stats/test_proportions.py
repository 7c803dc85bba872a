import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from trialwise.stats.proportions import estimate_proportion, format_percent_interval


@settings(max_examples=30)
@given(st.integers(0, 300), st.integers(0, 300))
def test_the_interval_is_wilsons(success_count, failure_count):
    total_count = success_count + failure_count
    proportion, lower, upper = estimate_proportion(success_count, total_count)
    if total_count == 0:
        assert np.isnan([proportion, lower, upper]).all()
        assert format_percent_interval(proportion, lower, upper) == ""
    else:
        assert (lower, upper) == pytest.approx(
            binomtest(success_count, total_count).proportion_ci(method="wilson")
        )
        assert lower <= proportion <= upper
