"""An exact test of rank uniformity, based on cumulative counts.

The statistic is the smallest binomial tail probability of any cumulative count, as in Säilynoja, Bürkner and
Vehtari (2022). It detects a shift, and a posterior that is too wide or too narrow.
"""

from bisect import bisect_left

import numpy as np
from scipy.stats import binom, poisson

from trialwise.base.arrays import Floats, Ints

# Below this, a p value is rounding error.
_MIN_P_VALUE = 1e-10


def count_cumulative_ranks(ranks: Ints, rank_count: int) -> Ints:
    """Count the ranks that are at most 0, 1 and so on."""
    return np.cumsum(np.bincount(ranks, minlength=rank_count))


class RankTest:
    """The test for ``sample_size`` independent ranks, each from 0 to ``rank_count - 1``."""

    def __init__(self, sample_size: int, rank_count: int) -> None:
        self.sample_size, self.rank_count = sample_size, rank_count
        counts = np.arange(sample_size + 1)
        binomial = binom(sample_size, np.arange(1, rank_count + 1)[:, None] / rank_count)
        tails = np.minimum(binomial.cdf(counts), binomial.sf(counts - 1))
        # Symmetric counts differ only by rounding, and must count as equally extreme.
        self._tail_probabilities: Floats = tails.astype(np.float32).astype(float)
        self._increment_pmf = np.trim_zeros(poisson.pmf(counts, sample_size / rank_count), "b")

    def _compute_crossing_probability(self, threshold: float) -> float:
        """Convolve the increments, which are independent Poisson counts conditioned on their total."""
        survival_pmf = np.eye(1, self.sample_size + 1)[0]
        for tails in self._tail_probabilities:
            unconstrained_pmf = np.convolve(survival_pmf, self._increment_pmf)[: self.sample_size + 1]
            survival_pmf = unconstrained_pmf * (tails > threshold)
        probability = 1 - survival_pmf[-1] / poisson.pmf(self.sample_size, self.sample_size)
        return max(float(probability), _MIN_P_VALUE)

    def compute_p_value(self, ranks: Ints) -> float:
        counts = count_cumulative_ranks(ranks, self.rank_count)
        statistic = self._tail_probabilities[np.arange(self.rank_count), counts].min()
        return self._compute_crossing_probability(statistic)

    def compute_band(self, alpha: float) -> tuple[Ints, Ints]:
        """Compute the bounds that the cumulative counts cross exactly when p is below ``alpha``."""
        candidates = np.unique(np.append(self._tail_probabilities, 0))
        index = bisect_left(candidates, alpha, lo=1, key=self._compute_crossing_probability) - 1
        is_in_band = self._tail_probabilities > candidates[index]
        return is_in_band.argmax(axis=1), self.sample_size - is_in_band[:, ::-1].argmax(axis=1)
