"""Power-scaling, against closed-form normal posteriors, and against ArviZ's psense."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats import psense
from scipy import stats

from tests.workflows.estimation.test_fit import build_synthetic_fit
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.posterior.sensitivity import (
    build_sensitivity_table,
    compute_log_priors,
    describe_sensitivity,
)

# A normal likelihood's estimate and error for each effect, under a prior of N(0, 1).
LIKELIHOODS = {
    "informed": (0.3, 0.1),
    "uninformed": (0, 100),
    "conflicting": (4, 0.5),
    "borderline": (2.05, 0.8),
}


def get_exact_posterior(name, power=1):
    estimate, error = LIKELIHOODS[name]
    precision = power + error**-2
    return stats.norm(estimate * error**-2 / precision, precision**-0.5)


def build_tables(scale=1):
    rng = np.random.default_rng(0)
    values = np.stack([get_exact_posterior(name).rvs((4, 10_000), rng) for name in LIKELIHOODS], axis=2)
    draws = xr.Dataset({"effects": (("chain", "draw", "effect", "parameter"), values[:, :, None])})
    lower, upper = np.quantile(values, [0.025, 0.975], axis=(0, 1))
    effects = pd.DataFrame({"parameter": list(LIKELIHOODS), "effect": "group", "contrast": "B - A", "at": ""})
    effects = effects.assign(lower=lower, upper=upper, evidence_nonzero="")
    return effects, build_sensitivity_table(effects, draws, -scale * values**2 / 2, list(LIKELIHOODS))


def test_scaled_posteriors_match_the_exact_ones_and_only_sensitive_effects_are_flagged():
    effects, table = build_tables()
    for row in table.to_dict("records"):
        for suffix, power in {"weaker": 0.8, "stronger": 1.25}.items():
            expected_posterior = get_exact_posterior(row["parameter"], power)
            actual = [row[f"{name}_{suffix}"] for name in ("lower", "median", "upper")]
            assert actual == pytest.approx(
                expected_posterior.ppf([0.025, 0.5, 0.975]), abs=0.06 * expected_posterior.std()
            )
            assert row[f"p_positive_{suffix}"] == pytest.approx(expected_posterior.sf(0), abs=0.01)
    assert list(table["sensitive"]) == [False, True, True, True]
    assert list(table["mostly_to"]) == ["", "uninformed", "conflicting", "borderline"]
    assert (table["noise"] < 0.01).all()
    expected = [
        len({get_exact_posterior(name, power).ppf(0.025) > 0 for power in (0.8, 1, 1.25)}) > 1
        for name in LIKELIHOODS
    ]
    assert list(table["changes_finding"]) == expected == [False, False, False, True]
    size_message, finding_message = describe_sensitivity(effects, table)
    assert "conflicting (B - A)" in size_message
    assert "uninformed" not in size_message
    assert finding_message.endswith("for borderline (B - A).")


def test_unreliable_weights_give_nan():
    _, table = build_tables(scale=10)
    assert table["pareto_k_weaker"].min() > 0.7
    assert table["median_weaker"].isna().all()
    assert not table["changes_finding"].any()


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["normal", "cauchy"])
def test_log_priors_match_the_config_and_sensitivity_matches_arviz(distribution):
    priors = {"sd_distribution": distribution, "effect_sd": 0.7, "group_spread_sd": 0.4}
    fit, plan = build_synthetic_fit({"priors": priors | {"parameters": {"tau": {"intercept_mean": -1}}}})
    posterior = fit.idata["posterior"].to_dataset()
    sd_prior = stats.halfnorm if distribution == "normal" else stats.halfcauchy
    coefficients, sds, by_group = (
        posterior[name].to_numpy() for name in ("coefficients", "sd", "sd_by_group")
    )
    expected = (
        stats.norm.logpdf(coefficients[:, :, 0], [0, 0, 0, -1])
        + stats.norm.logpdf(coefficients[:, :, 1:], 0, 0.7).sum(axis=2)
        + sd_prior.logpdf(sds[:, :, 0])
        + sd_prior.logpdf(sds[:, :, 1:], scale=0.5).sum(axis=2)
        + stats.norm.logpdf(np.log(by_group[:, :, 1] / by_group[:, :, 0]), 0, 0.4)
    )
    actual = compute_log_priors(posterior, Hierarchy(plan.design, plan.parameters))
    assert np.ptp(actual - expected, axis=(0, 1)) == pytest.approx(0, abs=1e-9)

    log_prior = xr.Dataset({"all": (("chain", "draw"), expected.sum(axis=2))})
    tree = xr.DataTree.from_dict({"posterior": posterior[["effects"]], "log_prior": log_prior})
    arviz_sensitivity = (
        psense(tree, group="prior")["effects"].transpose("parameter", "effect").to_numpy().ravel()
    )
    assert fit.sensitivity["sensitivity"].to_numpy() == pytest.approx(arviz_sensitivity, abs=0.005)
