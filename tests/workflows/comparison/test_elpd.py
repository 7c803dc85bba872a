"""A normal mean with the held-out posterior N(0, 0.3), and one participant observed with normal error."""

import numpy as np
import pytest
from scipy.stats import norm

from trialwise.workflows.comparison.elpd import (
    estimate_elpd_bridge,
    estimate_elpd_monte_carlo,
    estimate_elpd_psis,
)

SD = 0.3


def draw_log_liks(observed, error_sd, seed):
    """Return the held-out and in-sample log-likelihoods, and the exact elpd."""
    rng, precision = np.random.default_rng(seed), SD**-2 + error_sd**-2
    means = (
        rng.normal(0, SD, (4, 500)),
        rng.normal(observed / error_sd**2 / precision, precision**-0.5, (4, 500)),
    )
    exact = norm.logpdf(observed, 0, np.hypot(SD, error_sd))
    return *(norm.logpdf(observed, mean, error_sd) for mean in means), exact


def test_each_estimator_is_accurate_to_its_reported_mcse():
    z_scores = []
    for seed in range(60):
        held_out, in_sample, exact = draw_log_liks(1.0, 0.8, seed)
        psis = estimate_elpd_psis(in_sample)
        estimates = [
            psis,
            estimate_elpd_monte_carlo(held_out),
            estimate_elpd_bridge(held_out, in_sample[:, :200]),
        ]
        assert all(estimate.reliable for estimate in estimates)
        z_scores.append([(estimate.elpd - exact) / estimate.mcse for estimate in estimates])
    assert np.mean(z_scores, axis=0) == pytest.approx(0, abs=0.4)
    assert np.std(z_scores, axis=0) == pytest.approx(1, abs=0.3)


def test_only_bridge_sampling_is_reliable_for_an_outlier():
    held_out, in_sample, exact = draw_log_liks(2.0, 0.3, 0)
    psis = estimate_elpd_psis(in_sample)
    assert not psis.reliable
    assert psis.elpd > exact + 0.5
    assert not estimate_elpd_monte_carlo(held_out).reliable
    estimate = estimate_elpd_bridge(held_out, in_sample)
    assert estimate.reliable
    assert estimate.elpd == pytest.approx(exact, abs=3 * estimate.mcse)


def test_participant_without_scored_trials_has_zero_elpd():
    estimate = estimate_elpd_psis(np.zeros((4, 250)))
    assert (estimate.elpd, estimate.mcse, estimate.reliable) == (pytest.approx(0), pytest.approx(0), True)
