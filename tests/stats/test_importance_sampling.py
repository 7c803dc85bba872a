"""Edge cases of the importance weights, in which no tail can be fitted."""

import numpy as np
import pytest
from scipy.special import softmax

from trialwise.stats.importance_sampling import compute_psis_weights

LOG_RATIOS = np.random.default_rng(0).normal(size=1000)


@pytest.mark.parametrize("log_ratios", [0 * LOG_RATIOS, 1e-18 * LOG_RATIOS, np.minimum(LOG_RATIOS, 0)])
def test_weights_with_tied_maxima_are_reliable_without_smoothing(log_ratios):
    weights = compute_psis_weights(log_ratios)
    assert weights.is_reliable
    np.testing.assert_allclose(weights.weights, softmax(log_ratios))


def test_zero_weights_do_not_change_the_tail_fit():
    weights = compute_psis_weights(np.where(LOG_RATIOS < -2, -np.inf, LOG_RATIOS))
    assert weights.pareto_k == pytest.approx(compute_psis_weights(LOG_RATIOS).pareto_k)
    assert not weights.weights[LOG_RATIOS < -2].any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("threshold", "value"), [(2.5, np.inf), (2.5, np.nan), (-9, -np.inf)])
def test_weights_that_cannot_be_normalized_are_unreliable(threshold, value):
    assert not compute_psis_weights(np.where(threshold < LOG_RATIOS, value, LOG_RATIOS)).is_reliable
