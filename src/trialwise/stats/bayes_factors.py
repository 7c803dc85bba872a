"""Bayes factors from the posterior draws of one effect, and their evidence labels.

Draws resolve a tail only down to a probability of 3 / ESS, which is the 95% upper limit if none of ESS
independent draws falls in it. Beyond that, a Bayes factor is reported as a bound.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr
from scipy.stats import norm

from trialwise.base.arrays import Floats

# A few hundred participants can overflow a float, near 1e308. `log10_bf` columns have no such limit.
MAX_LOG10_BF = 300

# The z scores at which a prior's quantiles are stored. They are densest near the null value.
_POSITIVE_Z_SCORES = np.array([0.05, 0.15, 0.3, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 3.5])
QUANTILE_Z_SCORES = np.concatenate([-_POSITIVE_Z_SCORES[::-1], _POSITIVE_Z_SCORES])

NONZERO_COLUMNS = ["bf_nonzero", "bf_nonzero_bound", "evidence_nonzero"]
_DENSITY_BANDWIDTH = 0.5


def to_bayes_factor(log_bf: float) -> float:
    return float(10 ** np.clip(log_bf / np.log(10), -MAX_LOG10_BF, MAX_LOG10_BF))


def classify_evidence(bf: float) -> str:
    """Label the evidence for or against an effect, at Steinke et al.'s (2020) thresholds."""
    if np.isnan(bf):
        return ""
    for threshold, label in ((100, "extreme"), (10, "strong"), (3, "substantial")):
        if max(bf, 1 / bf) >= threshold:
            return f"{label} {'for' if bf > 1 else 'against'}"
    return "inconclusive"


@dataclass(frozen=True)
class SimulatedPrior:
    """A distribution defined by its quantiles at `QUANTILE_Z_SCORES`, with normal tails beyond them."""

    quantiles: Floats

    @property
    def median(self) -> float:
        return float(np.interp(0, QUANTILE_Z_SCORES, self.quantiles))

    @property
    def sd(self) -> float:
        """The SD of the normal with the same central 68% interval, since the tails may be heavy."""
        return float(np.ptp(np.interp([-1, 1], QUANTILE_Z_SCORES, self.quantiles)) / 2)

    @property
    def odds_positive(self) -> float:
        z_score = np.interp(0, self.quantiles, QUANTILE_Z_SCORES)
        return float(ndtr(-z_score) / ndtr(z_score))

    def compute_log_density(self, points: Floats) -> Floats:
        to_z_score = PchipInterpolator(self.quantiles, QUANTILE_Z_SCORES)
        clipped = points.clip(self.quantiles[1], self.quantiles[-2])
        slope = to_z_score(clipped, nu=1)
        density: Floats = norm.logpdf(to_z_score(clipped) + slope * (points - clipped)) + np.log(slope)
        return density


@dataclass(frozen=True)
class BayesFactor:
    """A Bayes factor. ``bound`` is ">" or "<" if ``value`` is only a bound, and otherwise empty."""

    value: float
    bound: str = ""
    mcse: float = np.nan


def _compute_min_tail_probability(ess: float) -> float:
    return min(3 / ess, 0.5) if ess > 0 else 0.5


def compute_directional_bf(draws: Floats, ess: float, prior_odds: float = 1.0) -> BayesFactor:
    """Divide the posterior odds of a positive effect by ``prior_odds``. ``draws`` is chains by draws."""
    is_positive, min_tail = draws > 0, _compute_min_tail_probability(min(ess, draws.size))
    p = float(is_positive.mean())
    if p > 1 - min_tail:
        return BayesFactor((1 - min_tail) / min_tail / prior_odds, ">")
    if p < min_tail:
        return BayesFactor(min_tail / (1 - min_tail) / prior_odds, "<")
    p_mcse = np.sqrt(p * (1 - p) / array_stats.ess(is_positive.astype(float), method="mean"))
    return BayesFactor(p / (1 - p) / prior_odds, mcse=float(p_mcse / (1 - p) ** 2 / prior_odds))


def describe_direction(bf: float) -> str:
    """Label a directional Bayes factor, as in "strong negative": a sign, never the effect's existence."""
    return classify_evidence(bf).replace("for", "positive").replace("against", "negative")


def tabulate_bf10(bf10: BayesFactor) -> dict[str, float | str]:
    """Return `NONZERO_COLUMNS` for one BF10. A lower bound never counts as evidence against an effect."""
    label = classify_evidence(max(bf10.value, 1) if bf10.bound == ">" else bf10.value)
    return dict(zip(NONZERO_COLUMNS, (bf10.value, bf10.bound, label), strict=True))


def format_evidence(label: str) -> str:
    """Format a value of `evidence_nonzero` as a phrase, such as "strong for no effect"."""
    strength, _, direction = label.partition(" ")
    return {"for": f"{strength} for an effect", "against": f"{strength} for no effect"}.get(direction, label)


def _estimate_density(draws: Floats, point: float) -> float:
    """Estimate the density at ``point`` by a local log-quadratic fit (Hjort & Jones 1996, Ann Stat 24).

    It is unbiased for a normal at any bandwidth, whereas a kernel estimate overestimates the tails.
    """
    offsets = draws - point
    weights = np.exp(-0.5 * (offsets / (_DENSITY_BANDWIDTH * draws.std())) ** 2)
    mean = np.average(offsets, weights=weights)
    variance = np.average((offsets - mean) ** 2, weights=weights)
    return float(weights.mean() * np.exp(-0.5 * mean**2 / variance) / np.sqrt(2 * np.pi * variance))


def _compute_prior_density_at_zero(draws: Floats, prior: float | SimulatedPrior, prior_scale: float) -> float:
    """Compute the prior density at zero, times the change in marginal likelihood due to ``prior_scale``."""
    if isinstance(prior, SimulatedPrior):
        log_ratios = prior.compute_log_density(draws / prior_scale) - prior.compute_log_density(draws)
        return float(np.mean(np.exp(log_ratios + prior.compute_log_density(np.zeros(1)))) / prior_scale)
    reweighting = np.mean(np.exp(0.5 * (draws / prior) ** 2 * (1 - prior_scale**-2))) / prior_scale
    return float(reweighting / (prior * np.sqrt(2 * np.pi)))


def compute_savage_dickey_bf(
    draws: Floats, ess: float, prior: float | SimulatedPrior, prior_scale: float = 1.0
) -> BayesFactor:
    """Compute BF10 by the Savage-Dickey density ratio.

    Parameters
    ----------
    prior : float or SimulatedPrior
        The SD of a zero-mean normal prior, or a derived parameter's prior.
    prior_scale : float
        Reweight ``draws`` to a prior on this effect whose width is multiplied by this factor.
    """
    flat_draws, min_tail = draws.ravel(), _compute_min_tail_probability(min(ess, draws.size))
    if np.ptp(flat_draws) == 0:
        return BayesFactor(np.nan)
    numerator = _compute_prior_density_at_zero(flat_draws, prior, prior_scale)
    low, high = np.quantile(flat_draws, [min_tail, 1 - min_tail])
    if low <= 0 <= high:
        return BayesFactor(numerator / _estimate_density(flat_draws, 0))
    # From the last resolved quantile to zero, the density decreases and integrates to at most `min_tail`.
    quantile = float(low if low > 0 else high)
    max_density = min(_estimate_density(flat_draws, quantile), min_tail / abs(quantile))
    return BayesFactor(numerator / max_density, ">")


def format_bayes_factor(value: float, bound: str = "") -> str:
    if pd.isna(value):
        return ""
    text = f"{value:.0f}" if 100 <= value < 1e6 else f"{value:#.3g}" if value >= 0.1 else f"{value:#.2g}"
    return f"{bound} {text.rstrip('.')}".strip()
