"""Correlations across participants: Pearson's with Bayes factors, and Spearman's with p values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln, hyp2f1
from scipy.stats import spearmanr

from trialwise.base.arrays import ROUNDING_TOLERANCE, Floats, GroupLabels, has_variance
from trialwise.stats.bayes_factors import classify_evidence, to_bayes_factor

_LABEL_COLUMNS = ("group", "measure", "quantity", "n")
_MIN_SAMPLE_SIZE = 3


def compute_correlation_log_bf(r: float, n: int) -> float:
    """Compute log BF10 for Pearson's ``r`` in ``n`` pairs, under a uniform prior on the correlation.

    Ly, Verhagen & Wagenmakers (2016, J Math Psychol 72) with kappa = 1. Euler's transformation takes the
    factor that overflows, a power of 1 - r^2, out of their hypergeometric function.
    """
    c = (n + 2) / 2
    if n < 50:
        series = hyp2f1(1.5, 1.5, c, r**2)
    else:
        # SciPy's function overflows for large n and r, where 60 terms of its series are exact to rounding.
        k = np.arange(60)
        series = 1 + np.cumprod((1.5 + k) ** 2 / ((c + k) * (1 + k)) * r**2).sum()
    constant = np.log(np.pi / 4) / 2 + gammaln((n + 1) / 2) - gammaln(c)
    return float(constant + (4 - n) / 2 * np.log1p(-(r**2)) + np.log(series))


def _iterate_variable_pairs(
    quantities: pd.DataFrame, measures: pd.DataFrame, groups: GroupLabels
) -> Iterator[tuple[tuple[Any, ...], Floats, Floats]]:
    """Yield the `_LABEL_COLUMNS` of each pair of variables, and its complete cases."""
    for group, group_rows in groups.groupby(groups):
        xs, ys = (table.reindex(group_rows.index).to_numpy(dtype=float).T for table in (quantities, measures))
        for measure, y in zip(measures.columns, ys, strict=True):
            for quantity, x in zip(quantities.columns, xs, strict=True):
                is_complete = np.isfinite(x) & np.isfinite(y)
                yield (group, measure, quantity, int(is_complete.sum())), x[is_complete], y[is_complete]


def _can_correlate(x: Floats, y: Floats) -> bool:
    return len(x) >= _MIN_SAMPLE_SIZE and has_variance(x) and has_variance(y)


def correlate_pearson(quantities: pd.DataFrame, measures: pd.DataFrame, groups: GroupLabels) -> pd.DataFrame:
    """Correlate each column of ``quantities`` with each column of ``measures``, within each group.

    All three arguments are indexed by participant. Each pair uses its complete cases. ``r`` is NaN for fewer
    than three participants or a constant, and ``bf`` also for a perfect correlation.
    """
    rows = []
    for labels, x, y in _iterate_variable_pairs(quantities, measures, groups):
        r = float(np.corrcoef(x, y)[0, 1]) if _can_correlate(x, y) else np.nan
        log_bf = compute_correlation_log_bf(r, len(x)) if abs(r) < 1 - ROUNDING_TOLERANCE else np.nan
        bf = to_bayes_factor(log_bf)
        rows.append((*labels, r, bf, log_bf / np.log(10), classify_evidence(bf)))
    return pd.DataFrame(rows, columns=[*_LABEL_COLUMNS, "r", "bf", "log10_bf", "evidence"])


def correlate_spearman(quantities: pd.DataFrame, measures: pd.DataFrame, groups: GroupLabels) -> pd.DataFrame:
    """Correlate as `correlate_pearson` does, with Spearman's ``rho`` and its two-sided t-test ``p``."""
    rows = [
        (*labels, *(spearmanr(x, y) if _can_correlate(x, y) else (np.nan, np.nan)))
        for labels, x, y in _iterate_variable_pairs(quantities, measures, groups)
    ]
    return pd.DataFrame(rows, columns=[*_LABEL_COLUMNS, "rho", "p"])
