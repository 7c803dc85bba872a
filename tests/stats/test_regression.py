import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

from trialwise.stats.regression import OMNIBUS_TERM, fit_regression, format_regression_formula

RNG = np.random.default_rng(3)
IS_PATIENT = pd.Series(np.arange(60) >= 35)
IQ = pd.DataFrame({"iq": RNG.normal(110, 12, 60)})
BETAS = 0.02 * IQ["iq"] * (1 + IS_PATIENT) + RNG.normal(size=60)
IS_EXPLORER = (RNG.random(60) < expit(0.08 * (IQ["iq"] - 110))).astype(float)


def fit_by_term(outcome, measures=IQ, is_patient=IS_PATIENT, logistic=True):
    return fit_regression(outcome, measures, is_patient, logistic=logistic).set_index("term")


def test_logistic_estimates_maximize_the_likelihood():
    group, iq = IS_PATIENT - 0.5, IQ["iq"] - IQ["iq"].mean()
    design = np.column_stack([group, iq, group * iq, np.ones(60)])
    optimum = minimize(
        lambda b: -stats.bernoulli.logpmf(IS_EXPLORER, expit(design @ b)).sum(),
        np.zeros(4),
        method="Powell",
        tol=1e-12,
    )
    result, probability = fit_by_term(IS_EXPLORER), expit(design @ optimum.x)
    standard_errors = np.sqrt(np.diag(np.linalg.inv(design.T * probability * (1 - probability) @ design)))
    assert list(result.index) == ["group", "iq", "group:iq", OMNIBUS_TERM]
    assert result["estimate"][:3].to_numpy() == pytest.approx(optimum.x[:3], rel=1e-4)
    assert result["se"][:3].to_numpy() == pytest.approx(standard_errors[:3], rel=1e-4)
    likelihood_ratio = -2 * (optimum.fun + stats.bernoulli.logpmf(IS_EXPLORER, IS_EXPLORER.mean()).sum())
    assert list(result.loc[OMNIBUS_TERM, ["statistic", "p"]]) == pytest.approx(
        [likelihood_ratio, stats.chi2.sf(likelihood_ratio, 3)], rel=1e-5
    )


def test_a_slope_is_the_mean_of_the_groups_and_the_interaction_their_difference():
    controls, patients = (
        stats.linregress(IQ["iq"][mask], BETAS[mask]).slope for mask in (~IS_PATIENT, IS_PATIENT)
    )
    result = fit_by_term(BETAS, logistic=False)
    assert list(result["estimate"][1:3]) == pytest.approx([(controls + patients) / 2, patients - controls])
    assert list(result.loc[OMNIBUS_TERM, ["df", "df_error"]]) == [3, 56]
    single_group = fit_by_term(BETAS, is_patient=None, logistic=False)
    assert single_group.loc["iq", "p"] == pytest.approx(stats.linregress(IQ["iq"], BETAS).pvalue)


def test_p_values_are_scale_invariant_and_incomplete_rows_are_omitted():
    assert fit_by_term(IS_EXPLORER, IQ * 1e-15)["p"].to_numpy() == pytest.approx(
        fit_by_term(IS_EXPLORER)["p"].to_numpy()
    )
    incomplete = fit_by_term(
        IS_EXPLORER.mask(IS_EXPLORER.index == 0), IQ.mask(IQ.index.to_frame().to_numpy() == 1)
    )
    pd.testing.assert_frame_equal(incomplete, fit_by_term(IS_EXPLORER[2:]))


@pytest.mark.parametrize(
    ("outcome", "measures", "problem"),
    [
        ((IQ["iq"] > 110).astype(float), IQ, "separate"),
        (IS_EXPLORER.mask(IS_PATIENT, 1), IQ, "separate"),
        (IS_EXPLORER * 0, IQ, "the same for everyone"),
        (IS_EXPLORER, IQ.where(IS_PATIENT), "cannot be told apart"),
        (IS_EXPLORER, IQ * np.nan, "too few people"),
    ],
)
def test_the_reason_is_reported_if_no_estimate_exists(outcome, measures, problem):
    (row,) = fit_by_term(outcome, measures).to_dict("records")
    assert problem in row["problem"]
    assert np.isnan(row["p"])


def test_formulas_list_the_model_terms():
    assert format_regression_formula("y", [], has_groups=True) == "y ~ group"
    assert format_regression_formula("y", ["a"], has_groups=False) == "y ~ a"
    assert format_regression_formula("y", ["a", "b"], has_groups=True) == "y ~ group * (a + b)"
    assert (
        format_regression_formula("y", ["a", "b"], has_groups=True, has_interactions=False)
        == "y ~ group + a + b"
    )
