"""Splits and correlations of a hierarchical fit, from draws with known properties."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.workflows.estimation.test_fit import build_synthetic_fit
from trialwise.stats.correlations import compute_correlation_log_bf
from trialwise.stats.latent_correlations import estimate_latent_correlation


def simulate_draws(participant_count, reliability, rho, seed=0):
    """Return conjugate posterior draws of standard normal values, and a measure."""
    rng = np.random.default_rng(seed)
    true_values, noise, residual = rng.standard_normal((3, participant_count))
    means = reliability * (true_values + np.sqrt(1 / reliability - 1) * noise)
    draws = rng.normal(means, np.sqrt(1 - reliability), (1000, participant_count))
    return draws, rho * true_values + np.sqrt(1 - rho**2) * residual


def estimate_correlation(draws, measure, *covariates):
    return estimate_latent_correlation(draws, measure, np.reshape(covariates, (-1, len(measure))).T)


@pytest.mark.parametrize(("participant_count", "rho"), [(6, 0), (30, 0.5), (200, -0.7)])
def test_exact_values_give_the_pearson_bayes_factor(participant_count, rho):
    draws, measure = simulate_draws(participant_count, 1, rho)
    r, result = np.corrcoef(draws[0], measure)[0, 1], estimate_correlation(draws, measure)
    assert (result["r"], result["reliability"]) == pytest.approx((r, 1))
    assert np.log(result["bf"]) == pytest.approx(compute_correlation_log_bf(r, participant_count), abs=1e-3)


def test_attenuation_is_corrected():
    draws, measure = simulate_draws(2000, 0.5, 0.6)
    result = estimate_correlation(draws, measure)
    assert result["r"] == pytest.approx(np.mean([np.corrcoef(draw, measure)[0, 1] for draw in draws]))
    assert result["r"] < 0.4 < result["lower"] < 0.6 < result["upper"] < 0.7
    assert result["reliability"] == pytest.approx(0.5, abs=0.05)


def test_uninformative_draws_give_a_bayes_factor_near_one():
    result = estimate_correlation(*simulate_draws(60, 1e-4, 0.8))
    assert result["bf"] == pytest.approx(1, abs=0.4)
    assert result["upper"] - result["lower"] > 1.7


def test_shrinkage_toward_a_covariate_induces_no_correlation():
    draws, residual = simulate_draws(60, 0.5, 0)
    age = np.random.default_rng(1).standard_normal(60)
    draws, duration = draws + 2 * age, residual + 2 * age
    assert estimate_correlation(draws, duration)["bf"] > 100
    assert estimate_correlation(draws, duration, age)["bf"] < 3
    assert np.isnan(estimate_correlation(draws, age, age)["bf"])


@pytest.mark.parametrize("measure", [[1.0, 2.0], [0.1] * 5])
def test_too_few_participants_or_a_constant_measure_give_nan(measure):
    draws, _ = simulate_draws(len(measure), 0.5, 0)
    assert np.isnan(list(estimate_correlation(draws, np.array(measure)).values())).all()


@pytest.fixture(scope="module")
def fit():
    """Twelve participants whose draws differ by group alone. The score differs by group too."""
    ids, rng = [f"P{index}" for index in range(12)], np.random.default_rng(2)
    participants = pd.DataFrame({"participant": ids, "group": ["PD", "HC"] * 6})
    trials = participants.merge(pd.DataFrame({"trial": range(1, 9)}), "cross")
    trials = trials.assign(color_key=1, shape_key=2, number_key=3, response=rng.integers(1, 4, len(trials)))
    trials["feedback"] = (trials["response"] == 1).astype(int)
    score = np.tile([10, 30], 6) + rng.integers(0, 8, 12)
    table = participants.assign(score=score, sex=list("ffmm") * 3)
    return build_synthetic_fit({"formula": "~ group", "clinical": {"measures": ["score"]}}, trials, table)[0]


def test_a_group_difference_induces_no_correlation(fit):
    assert fit.correlations[["group", "n"]].drop_duplicates().to_numpy().tolist() == [["HC", 6], ["PD", 6]]
    assert fit.correlations["bf"].between(0.5, 2).all()
    assert (fit.correlations["evidence"] == "inconclusive").all()


def test_a_split_includes_the_posterior_uncertainty(fit):
    row = fit.splits.query("split == 'sex' and group == 'PD' and level == 'f' and quantity == 'tau'").iloc[0]
    units = np.flatnonzero(fit.study.units["participant"].isin(["P0", "P4", "P8"]))
    draws = fit.natural().sel(parameter="tau").to_numpy()[:, :, units].reshape(-1, 3)
    se = np.sqrt(draws.var(axis=1, ddof=1).mean() / 3 + draws.mean(axis=1).var())
    assert (row["n"], row["mean"], row["se"]) == pytest.approx((3, draws.mean(), se), rel=0.1)
    assert row["upper"] - row["mean"] == pytest.approx(stats.t.ppf(0.975, 2) * row["se"])
