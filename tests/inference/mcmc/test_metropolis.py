"""Metropolis-within-Gibbs against the reference density, and against NUTS where both can sample."""

import numpy as np
import pytest

import trialwise
from tests.stan.test_hierarchy import CONFIGS, DensityHarness
from tests.study.samples import make_sample
from trialwise.base.progress import SILENT
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.mcmc.checkpoints import CheckpointedRunner
from trialwise.inference.mcmc.convergence import compute_diagnostics
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.metropolis import MetropolisKernel
from trialwise.inference.mcmc.sampling import sample_posterior
from trialwise.inference.posterior.prior_predictive import draw_prior_studies

pytestmark = pytest.mark.slow


def create_kernel_from_prior(plan, chain_count, checkpoint_directory=None):
    rng, hierarchy = np.random.default_rng(0), Hierarchy(plan.design, plan.parameters)
    draws = Draws.concatenate([draw_prior_studies(hierarchy, 5, rng) for _ in range(chain_count)], axis=0)
    runner = CheckpointedRunner(checkpoint_directory, SILENT)
    return MetropolisKernel.from_draws(draws, plan, load_program(plan.model.stan_file), rng, runner)


def estimate_moments(draws: Draws):
    """Return the mean of every parameter and of its absolute value, and their Monte Carlo errors."""
    arrays = (draws.coefficients, draws.sds, draws.log_sd_contrasts, draws.eta)
    values = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)
    values = np.moveaxis(np.concatenate([values, np.abs(values)], axis=2), 2, 0)
    ess = compute_diagnostics(values)["ess_bulk"]
    return values.mean(axis=(1, 2)), values.std(axis=(1, 2)) / np.sqrt(ess)


@pytest.mark.parametrize("config_name", CONFIGS)
def test_log_density_and_eta_match_reference(config_name):
    harness = DensityHarness(config_name, ())
    kernel = create_kernel_from_prior(harness.plan, 4)
    draws, differences = kernel.sample_draws(2), []
    for chain, position in enumerate(kernel.positions):
        coefficients, log_sds, log_sd_contrasts, random_effects = position.values()
        effect_sds = [
            harness.compute_effect_sds(index, np.exp(log_sds), log_sd_contrasts) for index in range(4)
        ]
        effect_sds = np.array(effect_sds)[harness.hierarchy.has_effect]
        values = np.concatenate(
            [coefficients, np.exp(log_sds), log_sd_contrasts, random_effects / effect_sds]
        )
        expected = harness.compute_model_log_density(values) + log_sds.sum() - np.log(effect_sds).sum()
        differences.append(draws.get_statistic("lp")[chain, -1] - expected)
        np.testing.assert_allclose(draws.eta[chain, -1], harness.compute_eta(values), atol=1e-5)
    assert np.ptp(differences) < 1e-4


# In the second design, no random effect can absorb the session effect.
@pytest.mark.parametrize("design", [{}, {"formula": "~ group + session + (1 || participant)"}])
def test_posterior_matches_nuts(design):
    plan = trialwise.check(make_sample().drop(columns="medication"), config=CONFIGS["centred"] | design).plan
    program, kernel = load_program(plan.model.stan_file), create_kernel_from_prior(plan, 2)
    nuts_result = sample_posterior(plan, program, program, 1, None, SILENT)
    kernel.run_warmup(24)
    means, errors = estimate_moments(kernel.sample_draws(700))
    nuts_means, nuts_errors = estimate_moments(nuts_result.draws)
    assert not nuts_result.sampler_statistics["metropolis"]
    assert errors.max() < 0.1
    assert np.abs((means - nuts_means) / np.hypot(errors, nuts_errors)).max() < 4


def test_second_run_resumes_from_checkpoints(tmp_path):
    plan = trialwise.check(make_sample(), config=CONFIGS["centred"]).plan
    first, second = (create_kernel_from_prior(plan, 2, tmp_path) for _ in range(2))
    np.testing.assert_array_equal(first.sample_draws(30).eta, second.sample_draws(30).eta)
    assert first.checkpointed_runner.resumed_iteration_count == 0
    assert second.checkpointed_runner.resumed_iteration_count == 60
