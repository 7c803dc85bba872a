from statistics import correlation

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from tests.study.unit_study import build_study
from trialwise.spec.settings import ClinicalSettings
from trialwise.stats.correlations import compute_correlation_log_bf, correlate_pearson, correlate_spearman
from trialwise.study.statistics import correlate_clinical_measures


def integrate_log_bf(r, n):
    """Average Fisher's (1915) integral for the density of r over a uniform correlation, on a grid."""
    z, u = np.linspace(-12, 12, 2401)[:, None], np.linspace(-10, 10, 401)
    # The integrand is a spike at w = 0 for a strong correlation, so the grid is finest there.
    w, log_dw = np.sinh(u) / 500, np.log(np.cosh(u))
    log_jacobian = -2 * np.log(np.cosh(z))
    likelihood = (n - 1) * (log_jacobian / 2 - np.log(np.cosh(w) - np.tanh(z) * r))
    null = -(n - 1) * np.log(np.cosh(w))
    return logsumexp(likelihood + log_jacobian + log_dw) + np.log(0.01 / 2) - logsumexp(null + log_dw)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.floats(-0.99, 0.99), st.integers(3, 600))
@example(0.999, 49)
@example(0.999, 50)
@example(0.99, 500)
def test_the_bayes_factor_is_the_integrated_likelihood_ratio(r, n):
    assert compute_correlation_log_bf(r, n) == pytest.approx(integrate_log_bf(r, n), abs=1e-5)


def test_participants_count_once_and_only_in_their_group():
    age = [50.0, 61, 55, 70, 40, 48, np.nan, 45]
    units = {"participant": np.repeat(list("abcdefgh"), 2), "group": ["HC"] * 8 + ["PD"] * 8}
    values = np.random.default_rng(0).random(16)
    study = build_study(units, age=age, sex=["f", "m"] * 4)
    table = correlate_clinical_measures(study, pd.DataFrame({"x": values}), ClinicalSettings())
    means = values.reshape(8, 2).mean(axis=1)
    assert table[["group", "measure", "n"]].to_numpy().tolist() == [["HC", "age", 4], ["PD", "age", 3]]
    expected = [correlation(means[:4], age[:4]), correlation(means[[4, 5, 7]], [40, 48, 45])]
    assert table["r"].tolist() == pytest.approx(expected)
    assert table["bf"][0] == pytest.approx(np.exp(integrate_log_bf(expected[0], 4)))


def test_constants_tiny_samples_and_perfect_correlations_get_no_bayes_factor():
    x = pd.DataFrame({"x": [1.0, 2, 3, 5]})
    measures = pd.DataFrame(
        {"constant": [0.3, 0.1 + 0.2, 0.3, 0.3], "two": [1, 2, np.nan, np.nan], "line": -2 * x["x"]}
    )
    table = correlate_pearson(x, measures[::-1], pd.Series("all", index=x.index))
    assert table["r"].tolist() == pytest.approx([np.nan, np.nan, -1], nan_ok=True)
    assert table["bf"].isna().all()
    assert (table["evidence"] == "").all()


def test_spearman_uses_ranks_within_each_group():
    x = pd.DataFrame({"x": [1, 2, 3, 4, 5, np.nan, 7, 7, 7]})
    y = pd.DataFrame({"y": [10, 1, 1000, 100, 10_000, 0, 1, 2, 3]})
    table = correlate_spearman(x, y, pd.Series(list("aaaaaabbb")))
    assert list(table["n"]) == [5, 3]
    assert list(table["rho"]) == pytest.approx([1 - 6 * 4 / (5 * 24), np.nan], nan_ok=True)
    assert table["p"][0] == pytest.approx(0.1041, abs=1e-4)
