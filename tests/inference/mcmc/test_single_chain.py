import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from tests.workflows.experiments.configs import SELECTION
from trialwise.families.registry import load_config
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_plan_likelihood
from trialwise.inference.mcmc import single_chain
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.posterior.prior_predictive import draw_prior_studies
from trialwise.stats.bayes_factors import compute_savage_dickey_bf
from trialwise.workflows.experiments.generators import ConfiguredGenerator
from trialwise.workflows.experiments.replicate_fit import fit_replicate

# Two free parameters whose likelihoods are far from Gaussian in a test this short.
CARD_SORTING = {
    "model": "parallel-rl",
    "task": {"schedule": "computerised", "max_trials": 40},
    "fixed": {"alpha_c_neg": 0.6, "gamma_c": 0.3, "alpha_s_neg": 0.1, "gamma_s": 0.3, "tau": 0.15},
    "simulation": {"groups": {"HC": {"participants": 4}, "PD": {"participants": 4}}},
}


def integrate_posterior(plan):
    """Return the coefficients' posterior means and SDs, by a grid over eta and importance sampling."""
    hierarchy, rng = Hierarchy(plan.design, plan.parameters), np.random.default_rng(0)
    unit_count, grid = len(plan.design.fixed_effects_matrix), np.linspace(-6, 6, 41)
    points = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1).reshape(-1, 1, 2)
    with open_plan_likelihood(plan, load_program(plan.model.stan_file)) as likelihood:
        log_lik = likelihood.evaluate_eta(points.repeat(unit_count, axis=1))[0]
    prior = draw_prior_studies(hierarchy, 100_000, rng)
    coefficients = prior.pooled_coefficients
    means = plan.design.fixed_effects_matrix @ coefficients.reshape(len(coefficients), -1, 2)
    sds = hierarchy.compute_participant_sds(prior.sds[0], prior.log_sd_contrasts[0])
    log_weights = np.zeros(len(coefficients))
    for unit in range(unit_count):
        first, second = softmax(
            -(((grid - means[:, unit].T[..., None]) / sds[:, unit].T[..., None]) ** 2) / 2, axis=2
        )
        surface = softmax(log_lik[:, unit]).reshape(len(grid), -1)
        log_weights += np.log((first @ surface * second).sum(axis=1) + 1e-300)
    weights = softmax(log_weights)
    assert 1 / (weights**2).sum() > 500
    mean = weights @ coefficients
    return mean, np.sqrt(weights @ (coefficients - mean) ** 2)


def create_draws(coefficients):
    index = np.arange(len(coefficients), dtype=float)[:, None]
    return Draws.from_arrays(coefficients, index, index, index[..., None])


@pytest.mark.slow
def test_approximate_fit_matches_numerical_integration():
    plan = ConfiguredGenerator(load_config(CARD_SORTING)).simulate_dataset(1).plan
    expected_mean, expected_sd = integrate_posterior(plan)
    fits = [fit_replicate(plan, "approximate", seed) for seed in range(3)]
    coefficients = np.vstack([fit.draws.pooled_coefficients for fit in fits])
    assert all(fit.converged for fit in fits)
    assert (coefficients.mean(axis=0) - expected_mean) / expected_sd == pytest.approx(0, abs=0.2)
    assert coefficients.std(axis=0) / expected_sd == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_unconverged_chain_falls_back_to_short_sampling(monkeypatch):
    monkeypatch.setattr(single_chain, "MIN_ESS", np.inf)
    plan = ConfiguredGenerator(load_config(SELECTION)).simulate_dataset(1).plan
    fit, expected = (fit_replicate(plan, sampling, seed=1) for sampling in ("approximate", "short"))
    # The config allows too few draws for the replicate criteria.
    assert not fit.converged
    assert set(fit.draws.sds.ravel()) == set(expected.draws.sds.ravel())


@pytest.mark.parametrize(("draw_count", "coefficient_count"), [(300, 4), (30, 50)])
def test_smoothing_preserves_mean_and_sd_of_contrasts(draw_count, coefficient_count):
    rng = np.random.default_rng(0)
    mixing_matrix = rng.normal(size=(coefficient_count, coefficient_count))
    coefficients = rng.exponential(size=(draw_count, coefficient_count)) @ mixing_matrix
    smoothed = single_chain.smooth_draws(create_draws(coefficients), rng).pooled_coefficients
    contrasts = rng.normal(size=(coefficient_count, 10))
    expected, actual = coefficients @ contrasts, smoothed @ contrasts
    assert (actual.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0) == pytest.approx(0, abs=0.05)
    assert actual.std(axis=0) == pytest.approx(expected.std(axis=0), rel=0.05)


def test_smoothing_resolves_bf10_that_few_draws_only_bound():
    rng, mean, sd = np.random.default_rng(0), 0.28, 0.1
    effect = norm.ppf((np.arange(300) + 0.5) / 300, mean, sd)
    smoothed = single_chain.smooth_draws(create_draws(effect[:, None]), rng).coefficients[..., 0]
    assert compute_savage_dickey_bf(effect[None], ess=150, prior=1.0).value < 3
    expected = norm.pdf(0) / norm.pdf(0, mean, sd)
    assert compute_savage_dickey_bf(smoothed, ess=smoothed.size, prior=1.0).value == pytest.approx(
        expected, rel=0.3
    )
