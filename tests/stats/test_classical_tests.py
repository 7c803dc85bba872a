import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm

from trialwise.stats.classical_tests import (
    find_grubbs_outliers,
    run_mixed_anova,
    run_one_sample_t_test,
    run_one_way_anova,
    run_two_sample_t_test,
)

# Student's (1908) sleep data, with the results of R's t.test.
FIRST_DRUG = pd.DataFrame({"sleep": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0, np.nan]})
SECOND_DRUG = pd.DataFrame({"sleep": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]})


def test_the_one_sample_t_test_matches_r():
    result = run_one_sample_t_test(FIRST_DRUG - SECOND_DRUG).iloc[0, 1:]
    assert list(result) == pytest.approx([10, -1.58, -2.4598858, -0.7001142, -4.0621, 9, 0.002833], rel=1e-4)


def test_the_two_sample_t_test_matches_r():
    result = run_two_sample_t_test(FIRST_DRUG, SECOND_DRUG).iloc[0, 1:]
    assert list(result) == pytest.approx(
        [20, -1.58, -3.363874, 0.203874, -1.8608, 18, 0.07919, 0.07939], rel=1e-4
    )


def test_a_t_test_requires_variance():
    constant = SECOND_DRUG * 0 + 0.1
    assert np.isnan(run_one_sample_t_test(constant)["p"][0])
    assert np.isnan(run_two_sample_t_test(constant, constant + 1)["p"][0])
    assert np.isnan(run_two_sample_t_test(FIRST_DRUG[:1], SECOND_DRUG)["p"][0])
    assert run_two_sample_t_test(constant, SECOND_DRUG)["p"][0] < 0.01


@pytest.mark.parametrize(("g", "is_outlier"), [(2.28, False), (2.30, True)])
def test_grubbs_rejects_above_the_tabulated_critical_value(g, is_outlier):
    """For 10 values, the two-sided 5% point is 2.290."""
    inliers = stats.zscore(np.arange(9.0), ddof=1)
    values = np.append(inliers, g * np.sqrt(8 / 9 / (0.81 - g**2 / 10)))
    assert stats.zscore(values, ddof=1).max() == pytest.approx(g)
    assert find_grubbs_outliers(values).tolist() == [False] * 9 + [is_outlier]


def test_grubbs_iterates_and_ignores_nan():
    values = np.array([np.nan, 1, 2, 3, 2, 1, 3, 2, 30, -900])
    assert np.flatnonzero(find_grubbs_outliers(values)).tolist() == [8, 9]


@given(st.lists(st.floats(-1e6, 1e6), max_size=12))
@pytest.mark.slow
def test_outlier_removal_is_idempotent(values):
    values = np.array(values).round(3)
    assert not find_grubbs_outliers(values[~find_grubbs_outliers(values)]).any()


def test_tukey_kramer_allows_for_unequal_groups():
    groups = {"A": np.array([1, 2, 3, np.nan]), "B": np.array([2.0, 4, 6, 8]), "C": np.array([0.0, 2])}
    table = run_one_way_anova(groups).set_index("test")
    # The sum of squares is 24 within the groups, on 6 degrees of freedom, and 242 / 9 between them.
    assert table.loc["ANOVA", ["f", "df", "df_error"]].tolist() == pytest.approx([242 / 9 / 2 / 4, 2, 6])
    q = 4 / np.sqrt(4 / 2 * (1 / 4 + 1 / 2))
    assert table.loc["B - C", ["difference", "p"]].tolist() == pytest.approx(
        [4, stats.studentized_range.sf(q, 3, 6)]
    )
    assert run_one_way_anova(groups | {"C": np.ones(1)}).empty


def simulate_groups(sizes, level_count=4):
    rng, groups = np.random.default_rng(1), pd.Series(np.repeat(list("abc")[: len(sizes)], sizes))
    values = rng.normal(size=(len(groups), level_count)) * np.arange(1, level_count + 1) + rng.normal(
        size=(len(groups), 1)
    )
    return pd.DataFrame(values + np.outer(groups == "a", np.arange(level_count))), groups


def to_long_format(values):
    return values.melt(var_name="bin", ignore_index=False).reset_index(names="participant")


@pytest.mark.parametrize("sizes", [(9, 5), (4, 7, 6)])
def test_unequal_groups_get_the_type_three_tests_of_a_linear_model(sizes):
    values, groups = simulate_groups(sizes)
    result = run_mixed_anova(values, groups, "bin").set_index("effect")
    expected_anova = stats.f_oneway(*(rows for _, rows in values.mean(axis="columns").groupby(groups)))
    assert list(result.loc["group", ["f", "p"]]) == pytest.approx(list(expected_anova))
    rows = to_long_format(values.sub(values.mean(axis="columns"), axis="index"))
    rows["group"] = groups[rows["participant"]].to_numpy()
    sums_of_squares = anova_lm(ols("value ~ C(group, Sum) * C(bin, Sum)", rows).fit(), typ=3)["sum_sq"]
    df_error = 3 * (sum(sizes) - len(sizes))
    for effect, term, df in (
        ("bin", "C(bin, Sum)", 3),
        ("group:bin", "C(group, Sum):C(bin, Sum)", 3 * (len(sizes) - 1)),
    ):
        f = sums_of_squares[term] / df / (sums_of_squares["Residual"] / df_error)
        expected = [df, df_error, f, stats.f.sf(f, df, df_error)]
        assert list(result.loc[effect, ["df", "df_error", "f", "p"]]) == pytest.approx(expected)


def test_one_group_gets_the_repeated_measures_test_and_its_correction():
    values, groups = simulate_groups((12,))
    (result,) = run_mixed_anova(values, groups, "bin").to_dict("records")
    expected = AnovaRM(to_long_format(values), "value", "participant", ["bin"]).fit().anova_table.iloc[0]
    assert [result[name] for name in ("f", "df", "df_error", "p")] == pytest.approx(list(expected))
    eigenvalues = np.linalg.eigvalsh(values.sub(values.mean(axis="columns"), axis="index").cov())
    epsilon = eigenvalues.sum() ** 2 / (3 * (eigenvalues**2).sum())
    assert result["sphericity"] == pytest.approx(epsilon)
    assert result["p_corrected"] == pytest.approx(stats.f.sf(result["f"], 3 * epsilon, 33 * epsilon))


def test_incomplete_participants_are_omitted_and_constants_are_not_tested():
    values, groups = simulate_groups((5, 5))
    incomplete = values.mask((values.index == 0)[:, None] & (values.columns == 2))
    pd.testing.assert_frame_equal(
        run_mixed_anova(incomplete, groups, "bin"), run_mixed_anova(values[1:], groups, "bin")
    )
    assert run_mixed_anova(values * 0 + 1234.5, groups, "bin")["p"].isna().all()
    assert run_mixed_anova(values.iloc[[0, 9]], groups, "bin").empty
