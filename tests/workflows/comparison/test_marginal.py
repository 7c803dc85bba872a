"""Marginalizing random effects under normal likelihoods, whose integrals are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from trialwise.inference.posterior.group_level import GroupLevelDraws
from trialwise.spec.design.design import build_design
from trialwise.workflows.comparison.marginal import (
    ParticipantPrior,
    compute_held_out_log_lik,
    compute_in_sample_log_lik,
    get_participant_units,
)

DRAW_COUNT, ERROR_SD, PARAMETER_COUNT = 1500, 0.4, 2
ROWS = [
    (str(participant), "B" if participant > 1 else "A", state, str(session))
    for participant, states in enumerate([("on", "off"), ("off", "on"), ("on", "off", "on"), ("off",)])
    for session, state in enumerate(states)
]
UNITS = pd.DataFrame(ROWS, columns=["participant", "group", "medication", "session"]).astype("category")
FORMULAS = [
    None,
    "~ group + session + (1 || participant)",
    "~ session + medication + (medication || participant)",
]


def make_normal_log_lik(observed):
    return lambda eta: (norm.logpdf(observed, eta, ERROR_SD).sum(axis=-1), (observed - eta) / ERROR_SD**2)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.sampled_from(FORMULAS), st.integers(0, 3), st.integers(0, 1000), st.sampled_from([1e-4, 0.3]))
def test_both_estimators_are_unbiased_for_any_design_and_sd(formula, participant, seed, scale):
    rng, design = np.random.default_rng(seed), build_design(UNITS, formula)
    draws = GroupLevelDraws(
        rng.normal(0, 0.2, (1, DRAW_COUNT, design.fixed_effects_matrix.shape[1], PARAMETER_COUNT)),
        scale * rng.lognormal(0, 0.5, (1, DRAW_COUNT, len(design.random_term_names), PARAMETER_COUNT)),
        rng.lognormal(-1, 0.5, (1, DRAW_COUNT, 2, PARAMETER_COUNT)),
    )
    units = get_participant_units(design, participant)
    fixed_matrix, random_matrix = design.fixed_effects_matrix[units], design.random_effects_matrix[units]
    observed = rng.normal(size=(len(units), PARAMETER_COUNT))
    sds = np.concatenate(
        [draws.intercept_sds[0][:, [participant // 2]], draws.sds[0][:, design.random_term_index[1:]]], axis=1
    )
    # The exact integral, and exact posterior draws by conditioning draws from the population.
    center = (fixed_matrix @ draws.coefficients[0]).transpose(0, 2, 1)[..., None]
    prior_covariance = np.einsum("uo,sok,vo->skuv", random_matrix, sds**2, random_matrix)
    covariance, residual = prior_covariance + ERROR_SD**2 * np.eye(len(units)), observed.T[..., None] - center
    distance = (residual * np.linalg.solve(covariance, residual)).sum(axis=(2, 3))
    exact = -(distance + np.linalg.slogdet(2 * np.pi * covariance)[1]).sum(axis=1) / 2
    assert exact[0] == pytest.approx(
        sum(map(multivariate_normal.logpdf, observed.T, center[0, ..., 0], covariance[0]))
    )
    prior_draw = (random_matrix @ (sds * rng.standard_normal(sds.shape))).transpose(0, 2, 1)[..., None]
    innovation = residual - prior_draw - ERROR_SD * rng.standard_normal(residual.shape)
    eta = (center + prior_draw + prior_covariance @ np.linalg.solve(covariance, innovation))[
        ..., 0
    ].transpose(0, 2, 1)

    prior = ParticipantPrior.from_design(participant, design, draws)
    held_out = compute_held_out_log_lik(make_normal_log_lik(observed), prior, eta, 20, rng)
    in_sample = compute_in_sample_log_lik(make_normal_log_lik(observed), prior, eta, 4, rng)
    assert np.exp(held_out - exact).mean() == pytest.approx(1, abs=0.015)
    assert np.exp(exact - in_sample).mean() == pytest.approx(1, abs=0.04)
    assert np.std(held_out - exact) < 0.2


@pytest.mark.slow
def test_reciprocal_is_unbiased_with_two_distant_modes():
    rng, draw_count, modes, mode_sd = np.random.default_rng(0), 40_000, np.array([-1.0, 2.0]), 0.3

    def evaluate_bimodal_log_lik(eta):
        log_densities = norm.logpdf(eta, modes, mode_sd)
        gradient = (softmax(log_densities, axis=-1) * (modes - eta)).sum(axis=-1, keepdims=True) / mode_sd**2
        return logsumexp(log_densities, axis=-1), gradient

    masses = norm.pdf(modes, 0, np.hypot(1, mode_sd))
    eta = rng.normal(
        rng.choice(modes, draw_count, p=masses / masses.sum()), mode_sd * np.hypot(1, mode_sd)
    ) / (1 + mode_sd**2)
    prior = ParticipantPrior(np.zeros((draw_count, 1, 1)), np.ones((draw_count, 1, 1, 1)))
    in_sample = compute_in_sample_log_lik(evaluate_bimodal_log_lik, prior, eta[:, None, None], 12, rng)
    assert np.exp(-in_sample).mean() * masses.sum() == pytest.approx(1, abs=0.02)
    # Without the fit's draw among the points, the reciprocal is biased.
    held_out = compute_held_out_log_lik(evaluate_bimodal_log_lik, prior, eta[:, None, None], 12, rng)
    assert np.exp(-held_out).mean() * masses.sum() > 1.1
