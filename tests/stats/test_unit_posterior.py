import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from trialwise.stats.importance_sampling import sample_unit_posterior


def test_second_mode_is_found_with_its_mass():
    modes, mode_sd, rng = np.array([[-1.0, 0.5, 0], [1.5, -0.5, 0.5]]), 0.15, np.random.default_rng(0)

    def evaluate_log_lik(points):
        log_densities = norm.logpdf(points[:, None], modes, mode_sd).sum(axis=2)
        return logsumexp(log_densities, axis=1), (
            softmax(log_densities, axis=1) @ modes - points
        ) / mode_sd**2

    posterior = sample_unit_posterior(evaluate_log_lik, modes[0] / (1 + mode_sd**2), rng)
    masses = norm.pdf(modes, 0, np.hypot(1, mode_sd)).prod(axis=1)
    assert posterior.is_reliable
    assert (posterior.resample_points(20_000, rng)[:, 0] > 0).mean() == pytest.approx(
        masses[1] / masses.sum(), abs=0.03
    )


@pytest.mark.slow
def test_posterior_that_cannot_be_sampled_is_unreliable():
    def evaluate_noise(points):
        return 20 * np.random.default_rng(len(points)).standard_normal(len(points)), 0 * points

    assert not sample_unit_posterior(evaluate_noise, np.zeros(2), np.random.default_rng(0)).is_reliable
