from dataclasses import replace

import numpy as np
import pytest

import trialwise
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.approximation.initialization import create_prior_approximation
from trialwise.inference.mcmc.convergence import DEFAULT_CRITERIA
from trialwise.inference.mcmc.draws import SAMPLER_STATISTICS, Draws
from trialwise.inference.mcmc.nuts import Chains
from trialwise.inference.mcmc.reparameterization import build_initial_reparameterization
from trialwise.inference.mcmc.restarts import (
    Fallback,
    Restart,
    RestartReason,
    SamplerState,
    choose_recovery,
    is_step_size_collapsed,
)


@pytest.fixture(scope="module")
def plan(tiny_study):
    return trialwise.check(tiny_study).plan


@pytest.fixture
def reparameterization(plan):
    hierarchy = Hierarchy(plan.design, plan.parameters)
    return build_initial_reparameterization(hierarchy, create_prior_approximation(hierarchy))


@pytest.fixture
def state(plan):
    chains = Chains(plan, program=None, positions=[None] * 4, rng=None, checkpointed_runner=None)
    return SamplerState(chains, DEFAULT_CRITERIA, target_acceptance=0.9, remaining_draw_count=10_000)


def create_draws(reparameterization, draw_count=200, divergence_count=0):
    rng, model, shape = np.random.default_rng(0), reparameterization.model, (4, draw_count)
    coefficients = rng.normal(size=(*shape, len(model.coefficients))) @ model.whitening.T
    eta, empty = rng.normal(size=(*shape, 8, 7)), np.zeros((*shape, 0))
    draws = Draws(coefficients, empty, empty, eta, np.zeros((*shape, len(SAMPLER_STATISTICS))))
    draws.get_statistic("diverging")[0, :divergence_count] = 1
    draws.get_statistic("n_steps")[:] = 10
    return draws


def test_step_size_threshold_depends_on_target_acceptance():
    assert is_step_size_collapsed(0.005, 0.9)
    assert not is_step_size_collapsed(0.05, 0.9)
    assert not is_step_size_collapsed(0.005, 0.999)


def test_unexplained_slow_mixing_restarts_once(state, reparameterization):
    draws = create_draws(reparameterization)
    assert choose_recovery(state, reparameterization, draws, 1000) is None
    assert choose_recovery(state, reparameterization, draws, 5000).reason == RestartReason.SLOW_MIXING
    assert choose_recovery(replace(state, restart_count=1), reparameterization, draws, 5000) is None


def test_divergences_raise_target_acceptance_until_restart_limit(state, reparameterization):
    draws = create_draws(reparameterization, divergence_count=10)
    restart = choose_recovery(replace(state, restart_count=4), reparameterization, draws, 400)
    assert restart.target_acceptance == pytest.approx(0.96)
    assert choose_recovery(replace(state, restart_count=5), reparameterization, draws, 400) is None


def test_marginal_divergence_rate_is_tolerated_only_while_more_draws_are_required(state, reparameterization):
    draws = create_draws(reparameterization, draw_count=2000, divergence_count=9)
    assert choose_recovery(state, reparameterization, draws, 2500) is None
    assert choose_recovery(state, reparameterization, draws, 1900).reason == RestartReason.DIVERGENCES
    draws = create_draws(reparameterization, draw_count=2000, divergence_count=8)
    assert choose_recovery(state, reparameterization, draws, 1900) is None


def test_ridge_takes_precedence_over_divergences_and_adds_no_partition(state, reparameterization):
    draws = create_draws(reparameterization, divergence_count=10)
    draws.coefficients[..., 0] += np.array([-6, -6, 6, 6])[:, None]
    draws.eta[:, :, :4, 0] += draws.coefficients[..., :1]
    restart = choose_recovery(state, reparameterization, draws, 5000)
    assert (restart.reason, restart.partitions, restart.target_acceptance) == (RestartReason.RIDGE, (), 0.9)
    transformed = replace(reparameterization, quadratic_transform=reparameterization.transform)
    restart = choose_recovery(replace(state, restart_count=1), transformed, draws, 5000)
    assert restart.reason == RestartReason.DIVERGENCES


def test_bimodality_takes_precedence_over_divergences(state, reparameterization):
    draws = create_draws(reparameterization, divergence_count=10)
    draws.eta[3, :, 5, 2] += 7
    restart = choose_recovery(state, reparameterization, draws, 5000)
    assert (restart.reason, restart.target_acceptance) == (RestartReason.MULTIMODALITY, 0.9)
    assert [partition.participant_index for partition in restart.partitions] == [5]


@pytest.mark.parametrize(
    ("step_size", "target_acceptance", "has_metropolis_failed", "expected_type"),
    [
        (0.02, 0.96, False, Fallback),
        (0.03, 0.96, False, Restart),
        (0.02, 0.9, False, Restart),
        (0.02, 0.96, True, Restart),
    ],
)
def test_repeated_divergences_at_small_step_size_cause_fallback(
    state, reparameterization, step_size, target_acceptance, has_metropolis_failed, expected_type
):
    state = replace(state, target_acceptance=target_acceptance, has_metropolis_failed=has_metropolis_failed)
    state.chains.step_size = step_size
    draws = create_draws(reparameterization, divergence_count=10)
    assert isinstance(choose_recovery(state, reparameterization, draws, 400), expected_type)


def test_forecast_beyond_gradient_budget_causes_fallback_if_draws_remain(state, reparameterization):
    draws = create_draws(reparameterization)
    state.criteria = replace(DEFAULT_CRITERIA, max_gradients=5000)
    assert choose_recovery(state, reparameterization, draws, 700) is None
    assert isinstance(choose_recovery(state, reparameterization, draws, 701), Fallback)
    assert choose_recovery(replace(state, remaining_draw_count=399), reparameterization, draws, 701) is None
