"""Two-sided t tests, ANOVAs and Grubbs's test. NaN values are omitted, and constant data are not tested."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import helmert

from trialwise.base.arrays import Floats, GroupLabels, Mask, has_variance

_T_TEST_COLUMNS = ["quantity", "n", "estimate", "lower", "upper", "t", "df", "p"]
_F_TEST_COLUMNS = ["df", "df_error", "f", "p", "sphericity", "p_corrected", "partial_eta_squared"]


def run_one_sample_t_test(values: pd.DataFrame) -> pd.DataFrame:
    """Test the mean of each column. `lower` and `upper` bound its 95% confidence interval."""
    rows = []
    for name, column in values.items():
        sample = column.dropna()
        row = (name, len(sample), sample.mean())
        if has_variance(sample.to_numpy()):
            test = stats.ttest_1samp(sample, 0)
            rows.append((*row, *test.confidence_interval(), test.statistic, test.df, test.pvalue))
        else:
            rows.append((*row, *[np.nan] * 5))
    return pd.DataFrame(rows, columns=_T_TEST_COLUMNS)


def run_two_sample_t_test(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Run Student's test of ``first`` minus ``second`` in each column. ``p_welch`` is from Welch's test."""
    rows = []
    for name in first:
        a, b = first[name].dropna(), second[name].dropna()
        row = (name, len(a) + len(b), a.mean() - b.mean())
        if min(len(a), len(b)) > 1 and (has_variance(a.to_numpy()) or has_variance(b.to_numpy())):
            # From the moments, because ttest_ind warns if one group is constant, as it can be at a bound.
            moments = (a.mean(), a.std(), len(a), b.mean(), b.std(), len(b))
            student = stats.ttest_ind_from_stats(*moments)
            welch = stats.ttest_ind_from_stats(*moments, equal_var=False)
            df = len(a) + len(b) - 2
            pooled_variance = ((len(a) - 1) * a.var() + (len(b) - 1) * b.var()) / df
            standard_error = np.sqrt(pooled_variance * (1 / len(a) + 1 / len(b)))
            interval = stats.t.interval(0.95, df, row[2], standard_error)
            rows.append((*row, *interval, student.statistic, df, student.pvalue, welch.pvalue))
        else:
            rows.append((*row, *[np.nan] * 6))
    return pd.DataFrame(rows, columns=[*_T_TEST_COLUMNS, "p_welch"])


def find_grubbs_outliers(values: Floats, alpha: float = 0.05) -> Mask:
    """Flag outliers by Grubbs's test, repeated on the remaining values until it finds none."""
    is_outlier, is_observed = np.zeros(len(values), dtype=bool), ~np.isnan(values)
    while len(indices := np.flatnonzero(is_observed & ~is_outlier)) > 2 and has_variance(values[indices]):
        n, distances = len(indices), np.abs(stats.zscore(values[indices], ddof=1))
        t = stats.t.isf(alpha / (2 * n), n - 2)
        if distances.max() <= (n - 1) * t / np.sqrt(n * (n - 2 + t**2)):
            break
        is_outlier[indices[distances.argmax()]] = True
    return is_outlier


def run_one_way_anova(groups: Mapping[str, Floats]) -> pd.DataFrame:
    """Run the F test, in a row named "ANOVA", and Tukey's test of each pair, in rows such as "G1 - G2".

    The table is empty unless every group has at least two values and some group varies.
    """
    samples = [values[~np.isnan(values)] for values in groups.values()]
    columns = ["test", "f", "df", "df_error", "difference", "lower", "upper", "p"]
    if min(map(len, samples)) < 2 or not any(map(has_variance, samples)):
        return pd.DataFrame(columns=columns)
    anova, tukey = stats.f_oneway(*samples), stats.tukey_hsd(*samples)
    interval, df_error = tukey.confidence_interval(), sum(map(len, samples)) - len(samples)
    rows = [{"test": "ANOVA", "f": anova.statistic, "df": len(samples) - 1, "p": anova.pvalue}]
    for (i, first), (j, second) in combinations(enumerate(groups), 2):
        row = {"test": f"{first} - {second}", "difference": tukey.statistic[i, j], "p": tukey.pvalue[i, j]}
        rows.append(row | {"lower": interval.low[i, j], "upper": interval.high[i, j]})
    return pd.DataFrame(rows, columns=columns).assign(df_error=df_error)


def _run_f_test(effect_ss: float, df: int, cross_products: Floats, df_error: int) -> tuple[float, ...]:
    """Return `_F_TEST_COLUMNS`, given the residuals' cross-products and one contrast's degrees of freedom."""
    contrast_count, error_ss = len(cross_products), float(np.trace(cross_products))
    dfs = (df * contrast_count, df_error * contrast_count)
    if not error_ss > 1e-20 * effect_ss:
        return (*dfs, *[np.nan] * 5)
    f = (effect_ss / df) / (error_ss / df_error)
    sphericity = error_ss**2 / (contrast_count * (cross_products**2).sum())
    p, p_corrected = (stats.f.sf(f, dfs[0] * epsilon, dfs[1] * epsilon) for epsilon in (1, sphericity))
    return *dfs, f, p, sphericity, p_corrected, effect_ss / (effect_ss + error_ss)


def run_mixed_anova(values: pd.DataFrame, groups: GroupLabels, within_factor: str) -> pd.DataFrame:
    """Test group, ``within_factor`` and their interaction by F, with type III sums of squares.

    ``values`` has a row per participant and a column per level of ``within_factor``. Incomplete rows are
    omitted. ``sphericity`` is the Greenhouse-Geisser epsilon, which ``p_corrected`` uses. With one group,
    only ``within_factor`` is tested.
    """
    complete = values.dropna()
    codes, levels = pd.factorize(groups.reindex(complete.index))
    group_sizes, df_error = np.bincount(codes), len(codes) - len(levels)
    if df_error < 1:
        return pd.DataFrame(columns=["effect", "n", *_F_TEST_COLUMNS])
    contrasts, rows = helmert(values.shape[1], full=True), []
    for basis, is_within in ((contrasts[:1], False), (contrasts[1:], True)):
        scores = complete.to_numpy() @ basis.T
        means = pd.DataFrame(scores).groupby(codes).mean().to_numpy()
        cross_products = (scores - means[codes]).T @ (scores - means[codes])
        if is_within:
            # Type III weights all groups equally, regardless of their size.
            effect_ss = (means.sum(axis=0) ** 2).sum() / (1 / group_sizes).sum()
            rows.append((within_factor, len(codes), *_run_f_test(effect_ss, 1, cross_products, df_error)))
        if len(levels) > 1:
            effect_ss = group_sizes @ ((means - scores.mean(axis=0)) ** 2).sum(axis=1)
            effect = f"group:{within_factor}" if is_within else "group"
            statistics = _run_f_test(effect_ss, len(levels) - 1, cross_products, df_error)
            rows.append((effect, len(codes), *statistics))
    return pd.DataFrame(rows, columns=["effect", "n", *_F_TEST_COLUMNS])
