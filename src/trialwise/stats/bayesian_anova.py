"""Bayesian ANOVA with the default priors of Rouder et al. (2012, J Math Psychol 56).

Each term's coefficients are N(0, g * sigma^2) with a separate g, and all parameters except the g integrate
out analytically. Participants are independent given the fixed terms, and those observed in the same cells
have the same covariance matrix, so the cost depends on the number of such patterns, not of participants.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.linalg import helmert
from scipy.special import expit, logsumexp, softmax

from trialwise.base.arrays import Floats
from trialwise.stats.bayes_factors import classify_evidence, to_bayes_factor

type LogDensity = Callable[[Floats], Floats]

_COLUMNS = ["effect", "p_inclusion", "p_inclusion_data", "bf_inclusion", "error", "log10_bf", "evidence"]
_REPLICATE_COUNT = 16
_SOBOL_BATCH_SIZE = 256
_MAX_SOBOL_BATCHES = 32
_TARGET_ERROR = 0.002
_DIFFERENCE_STEP = 0.01
_MIN_CURVATURE = 0.1
# Its tails are heavier than the exponential tail of a log variance, which keeps the weights bounded.
_PROPOSAL = stats.t(df=5)

FIXED_EFFECT_SCALE = 0.5
RANDOM_EFFECT_SCALE = 1.0
# A g of e^20 is an effect of 22,000 residual SDs. Data that would need more count as noiseless.
_MAX_ABS_LOG_G = 20.0

# The fraction of the variance below which a residual is rounding error.
_MIN_RESIDUAL_VARIANCE = 1e-7


def estimate_log_integrals(log_density: LogDensity, dimension: int, limit: float, seed: int) -> Floats:
    """Return independent estimates of the log integral of a smooth, unimodal density over (-limit, limit).

    Uses importance sampling on scrambled Sobol points (Owen 1997, Ann Stat 25). Each estimate is unbiased
    before the log is taken, so their SD gives the error. ``log_density`` takes one point per row.
    """
    rng = np.random.default_rng(seed)

    def generate_batches(center: Floats, covariance: Floats) -> Iterator[tuple[Floats, Floats]]:
        cholesky = np.linalg.cholesky(covariance)
        sobol = stats.qmc.Sobol(dimension, bits=52, rng=rng)
        while True:
            deviates = _PROPOSAL.ppf(sobol.random(_SOBOL_BATCH_SIZE))
            points = center + deviates @ cholesky.T
            is_inside = (np.abs(points) < limit).all(axis=1)
            log_target = np.full(_SOBOL_BATCH_SIZE, -np.inf)
            log_target[is_inside] = log_density(points[is_inside])
            log_proposal = _PROPOSAL.logpdf(deviates).sum(axis=1)
            yield points, log_target - log_proposal + np.log(np.diag(cholesky)).sum()

    center, covariance = _fit_laplace_proposal(log_density, dimension, limit)
    # A log variance is skewed, so its moments give a better proposal than its mode does.
    initial_batches = islice(generate_batches(center, covariance), 4)
    points, log_weights = map(np.concatenate, zip(*initial_batches, strict=True))
    weights = softmax(log_weights)
    center = weights @ points
    # The second term prevents a singular covariance if a few points have all the weight.
    covariance = 0.7 * (points - center).T * weights @ (points - center) + 0.1 * covariance
    streams = [generate_batches(center, covariance) for _ in range(_REPLICATE_COUNT)]
    log_sums = np.full(_REPLICATE_COUNT, -np.inf)
    for batch_count in range(1, _MAX_SOBOL_BATCHES + 1):
        log_sums = np.logaddexp(log_sums, logsumexp([next(stream)[1] for stream in streams], axis=1))
        # Sobol points are balanced only in powers of two.
        if batch_count.bit_count() == 1 and log_sums.std(ddof=1) / np.sqrt(_REPLICATE_COUNT) < _TARGET_ERROR:
            break
    estimates: Floats = log_sums - np.log(batch_count * _SOBOL_BATCH_SIZE)
    return estimates


def _fit_laplace_proposal(log_density: LogDensity, dimension: int, limit: float) -> tuple[Floats, Floats]:
    """Return the mode, and the covariance of a normal density with the same curvature there."""
    steps = _DIFFERENCE_STEP * np.eye(dimension)
    offsets = np.vstack([np.zeros(dimension), steps, -steps])

    def evaluate_loss(point: Floats) -> tuple[float, Floats]:
        loss, forward, backward = np.split(-log_density(point + offsets), [1, 1 + dimension])
        return loss[0], (forward - backward) / (2 * _DIFFERENCE_STEP)

    bounds = [(-limit, limit)] * dimension
    mode = optimize.minimize(evaluate_loss, np.zeros(dimension), jac=True, bounds=bounds).x
    differences = np.array([evaluate_loss(mode + step)[1] - evaluate_loss(mode - step)[1] for step in steps])
    eigenvalues, eigenvectors = np.linalg.eigh(differences / (2 * _DIFFERENCE_STEP))
    return mode, eigenvectors / np.maximum(eigenvalues, _MIN_CURVATURE) @ eigenvectors.T


@dataclass(frozen=True)
class ObservationPattern:
    """The participants who were observed in one set of cells. Each matrix of codes has a row per cell."""

    values: Floats  # Participants by cells.
    fixed_codes: Mapping[str, Floats]
    random_codes: Sequence[Floats]


class MixedModel:
    """A linear model with an intercept, the fixed ``terms`` and every random term of ``patterns``."""

    def __init__(self, patterns: Sequence[ObservationPattern], terms: Sequence[str]) -> None:
        self._value_count = sum(pattern.values.size for pattern in patterns)
        self._term_count = len(terms)
        column_counts = [patterns[0].fixed_codes[term].shape[1] for term in terms]
        self._term_indices = np.repeat(np.arange(len(terms)), column_counts)
        random_scales = [RANDOM_EFFECT_SCALE] * len(patterns[0].random_codes)
        self._scales = np.array([FIXED_EFFECT_SCALE] * len(terms) + random_scales)
        self._summaries = []
        for pattern in patterns:
            sample_size, cell_count = pattern.values.shape
            mean = pattern.values.mean(axis=0)
            fixed_codes = [pattern.fixed_codes[term] for term in terms]
            design = np.sqrt(sample_size) * np.column_stack([np.ones(cell_count), *fixed_codes, mean])
            scatter_root = np.linalg.qr(pattern.values - mean, mode="r").T
            kernels = np.array([codes @ codes.T for codes in pattern.random_codes])
            self._summaries.append((sample_size, kernels, np.hstack([design, scatter_root])))

    def estimate_log_evidence(self, seed: int) -> Floats:
        """Return independent estimates of the log marginal likelihood, up to a constant for all models."""
        return estimate_log_integrals(self.compute_log_density, len(self._scales), _MAX_ABS_LOG_G, seed)

    def compute_log_density(self, log_g: Floats) -> Floats:
        """Compute log(likelihood * prior) for each row of ``log_g``: fixed terms, then random terms."""
        log_determinant, log_residual = self._solve_gls(log_g)
        # g ~ InverseGamma(1/2, scale^2 / 2), as a density of log g.
        priors = np.log(self._scales / np.sqrt(2 * np.pi)) - (log_g + self._scales**2 * np.exp(-log_g)) / 2
        return np.asarray(priors.sum(axis=1) - (log_determinant + (self._value_count - 1) * log_residual) / 2)

    def compute_residual_variance(self) -> float:
        """Compute the residual mean square without shrinkage."""
        _, log_residual = self._solve_gls(np.full((1, len(self._scales)), _MAX_ABS_LOG_G))
        return float(np.exp(log_residual[0]) / self._value_count)

    def _solve_gls(self, log_g: Floats) -> tuple[Floats, Floats]:
        """Return the logs of the covariance's determinant and of the GLS residual sum of squares."""
        log_g_columns, g_random = log_g[:, self._term_indices], np.exp(log_g[:, self._term_count :])
        # Cross-products of the intercept, the fixed columns and, last, the values.
        column_count = len(self._term_indices) + 2
        products = np.zeros((len(log_g), column_count, column_count))
        log_determinant = log_g_columns.sum(axis=1)
        for sample_size, kernels, columns in self._summaries:
            cholesky = np.linalg.cholesky(np.eye(len(columns)) + np.tensordot(g_random, kernels, axes=1))
            log_determinant += 2 * sample_size * np.log(np.diagonal(cholesky, axis1=1, axis2=2)).sum(axis=1)
            design, scatter = np.split(np.linalg.solve(cholesky, columns), [column_count], axis=2)
            products += design.mT @ design
            products[:, -1, -1] += (scatter**2).sum(axis=(1, 2))
        penalized = np.arange(1, column_count - 1)
        products[:, penalized, penalized] += np.exp(-log_g_columns)
        log_precision = np.linalg.slogdet(products[:, :-1, :-1]).logabsdet
        return log_determinant + log_precision, np.linalg.slogdet(products).logabsdet - log_precision


class NotApplicableError(Exception):
    """The data cannot support an analysis. The message completes "skipped, because ..."."""


def compute_inclusion_bfs(
    data: pd.DataFrame, first_factor: str, second_factor: str, random_slopes: bool
) -> pd.DataFrame:
    """Compute inclusion Bayes factors over five models (van den Bergh et al. 2020, L'Année psychol 120).

    Parameters
    ----------
    data : DataFrame
        ``participant``, both factors and ``value``, in at most one row per participant and cell.
    first_factor, second_factor : str
        The first varies within participants.
    random_slopes : bool
        If both factors vary within participants, give every model a participant-by-factor term for each
        (van den Bergh, Wagenmakers & Aust 2023, Adv Methods Pract Psychol Sci 6).

    Returns
    -------
    DataFrame
        A row per effect. ``error`` is the standard error of the integration, relative to ``bf_inclusion``.
    """
    main_effects, interaction = (first_factor, second_factor), f"{first_factor}:{second_factor}"
    models = [(), (first_factor,), (second_factor,), main_effects, (*main_effects, interaction)]
    if np.ptp(data["value"].to_numpy()) == 0:
        raise NotApplicableError("all its values are equal")
    patterns = _build_observation_patterns(data, first_factor, second_factor, random_slopes)
    if MixedModel(patterns, models[-1]).compute_residual_variance() < _MIN_RESIDUAL_VARIANCE:
        raise NotApplicableError("its terms fit the values exactly, so the residual variance is zero")
    # Fixed seeds make the result a function of the data alone.
    estimates = [MixedModel(patterns, terms).estimate_log_evidence(seed) for seed, terms in enumerate(models)]
    log_evidence = np.array(estimates)
    rows = []
    for effect in models[-1]:
        has_effect = np.array([effect in terms for terms in models])
        prior = has_effect.mean()
        log_included = logsumexp(log_evidence[has_effect], axis=0)
        log_excluded = logsumexp(log_evidence[~has_effect], axis=0)
        log_odds = logsumexp(log_included) - logsumexp(log_excluded)
        log_bf = log_odds - np.log(prior / (1 - prior))
        bf = to_bayes_factor(log_bf)
        error = np.std(log_included - log_excluded, ddof=1) / np.sqrt(_REPLICATE_COUNT)
        rows.append((effect, prior, expit(log_odds), bf, error, log_bf / np.log(10), classify_evidence(bf)))
    return pd.DataFrame(rows, columns=_COLUMNS)


def is_within_participant(data: pd.DataFrame, factor: str) -> bool:
    """Return whether any participant was observed at more than one level of ``factor``."""
    return bool((data.groupby("participant")[factor].nunique() > 1).any())


def _build_observation_patterns(
    data: pd.DataFrame, first: str, second: str, random_slopes: bool
) -> list[ObservationPattern]:
    rows, a, b = (pd.factorize(data[name], sort=True)[0] for name in ("participant", first, second))
    a_count, b_count = int(a.max()) + 1, int(b.max()) + 1
    values = np.full((rows.max() + 1, a_count * b_count), np.nan)
    # The Bayes factors ignore location and scale; removing both keeps the arithmetic accurate.
    values[rows, a * b_count + b] = (data["value"] - data["value"].mean()) / data["value"].std()
    codes: dict[str, Floats] = {
        first: np.repeat(helmert(a_count).T, b_count, axis=0),
        second: np.tile(helmert(b_count).T, (a_count, 1)),
        f"{first}:{second}": np.kron(helmert(a_count).T, helmert(b_count).T),
    }
    random_codes = [np.ones((a_count * b_count, 1))]
    if random_slopes and is_within_participant(data, second):
        random_codes += [codes[first], codes[second]]
    cell_masks, pattern_indices = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    return [
        ObservationPattern(
            values=values[pattern_indices == index][:, is_observed],
            fixed_codes={term: columns[is_observed] for term, columns in codes.items()},
            random_codes=[columns[is_observed] for columns in random_codes],
        )
        for index, is_observed in enumerate(cell_masks)
    ]
