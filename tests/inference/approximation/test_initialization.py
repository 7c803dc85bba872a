from types import SimpleNamespace

import numpy as np
import pytest

import trialwise
from trialwise.base.progress import SILENT
from trialwise.bundled import bundled
from trialwise.inference.approximation.gaussian_posterior import GaussianModel, Hierarchy
from trialwise.inference.approximation.initialization import (
    create_prior_approximation,
    find_better_modes,
    fit_gaussian_approximation,
)
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_plan_likelihood


def test_approximation_diverges_on_steep_linear_log_likelihood(tiny_study):
    plan = trialwise.check(tiny_study).plan
    hierarchy = Hierarchy(plan.design, plan.parameters)

    def fit_linear_log_lik(slope):
        likelihood = SimpleNamespace(
            evaluate_eta=lambda eta: (slope * eta.sum(axis=2), np.full(eta.shape, slope))
        )
        return fit_gaussian_approximation(hierarchy, likelihood, np.random.default_rng(0), SILENT)

    np.testing.assert_allclose(fit_linear_log_lik(0.1).sites.linear_term, 0.1)
    with pytest.raises(FloatingPointError):
        fit_linear_log_lik(1e3)


def test_mode_search_moves_only_units_with_a_large_gain():
    plan = trialwise.check(bundled("data") / "selection.csv").plan
    hierarchy = Hierarchy(plan.design, plan.parameters)
    prior = create_prior_approximation(hierarchy)
    model = GaussianModel(hierarchy, prior.sites, prior.sds)

    def search_modes(gain):
        def evaluate_eta(eta):
            log_lik = np.where(eta[..., 0] < -1, np.nan, 0.0)
            log_lik[:, 7] += gain * (eta[:, 7, 1] > 1)
            return log_lik, None

        return find_better_modes(model, SimpleNamespace(evaluate_eta=evaluate_eta))

    assert search_modes(gain=5) is None
    eta = search_modes(gain=50)
    assert np.flatnonzero(eta.any(axis=1)).tolist() == [7]
    assert eta[7, 1] > 1


@pytest.mark.slow
def test_approximation_finds_global_mode_of_real_slow_learner(check_data):
    """Without the mode search, participant 32 has a high `alpha_loss` and a log-likelihood 120 lower."""
    plan = trialwise.check(check_data / "selection-mccoy" / "study.csv").plan
    hierarchy = Hierarchy(plan.design, plan.parameters)
    with open_plan_likelihood(plan, load_program(plan.model.stan_file)) as likelihood:
        approximation = fit_gaussian_approximation(hierarchy, likelihood, np.random.default_rng(0), SILENT)
    eta = GaussianModel(hierarchy, approximation.sites, approximation.sds).mean_eta
    assert eta[plan.study.units["participant"] == "32", 1].item() < -2
