"""Binomial proportions over replicates, with their Monte Carlo intervals."""

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats.proportion import proportion_confint

from trialwise.base.arrays import Floats


def estimate_proportion(success_count: ArrayLike, total_count: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Return the proportion and the bounds of its 95% Wilson interval, all NaN where ``total_count`` is 0."""
    total = np.where(np.asarray(total_count) > 0, total_count, np.nan)
    proportion = np.asarray(success_count) / total
    lower, upper = proportion_confint(np.asarray(success_count), total, method="wilson")
    # Rounding can put a bound on the wrong side of a proportion of 0 or 1.
    return proportion, np.clip(lower, 0, proportion), np.clip(upper, proportion, 1)


def format_percent_interval(proportion: float, lower: float, upper: float) -> str:
    """Format a table cell with the percentage above its interval."""
    return "" if np.isnan(proportion) else f"{proportion:.0%}\n[{100 * lower:.0f}, {100 * upper:.0f}]"
