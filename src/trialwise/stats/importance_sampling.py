"""Pareto-smoothed (Vehtari et al. 2024, JMLR 25) and adaptive multiple importance sampling (AMIS)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

from trialwise.base.arrays import Floats

# ArviZ fits no tail if any log weight is infinite, although a weight of zero is valid.
_MIN_LOG_WEIGHT = -1e300

# Maps points by parameters to their log-likelihoods and gradients.
type LogLikFunction = Callable[[Floats], tuple[Floats, Floats]]
_AMIS_POINT_COUNT, _MIN_AMIS_ITERATIONS, _MAX_AMIS_ITERATIONS = 2000, 5, 16
_AMIS_TARGET_ESS, _MIN_AMIS_ESS = 2000, 400
# The mixture is fitted to this power of the posterior, so that it extends along narrow ridges.
_TEMPERING_POWER = 0.6
# Local components are centered on the points of largest weight, where the proposal density is too low.
_LOCAL_COMPONENT_COUNT, _LOCAL_COMPONENT_WEIGHT = 6, 0.3
_MIXTURE_COMPONENT_COUNT, _MIXTURE_DF, _PRIOR_COMPONENT_WEIGHT = 6, 6, 0.1
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class ImportanceWeights:
    weights: Floats  # They sum to 1.
    pareto_k: float  # The tail shape of the raw weights, or infinity if it could not be fitted.
    relative_ess: float  # ESS per draw, given the draws' autocorrelation.

    @property
    def is_reliable(self) -> bool:
        """Whether ``pareto_k`` is at most 0.7, or a lower threshold for under 2,200 draws."""
        return self.pareto_k <= float(min(1 - 1 / np.log10(self.weights.size), 0.7))

    @property
    def ess(self) -> float:
        return self.relative_ess / float(np.square(self.weights).sum())


def compute_relative_ess(draws: Floats) -> float:
    """Compute the ESS per draw for the mean of ``draws``, which is chains by draws."""
    if np.ptp(draws) == 0:
        return 1.0
    return float(np.clip(array_stats.ess(draws, method="mean", relative=True), 0.01, 1))


def compute_psis_weights(log_ratios: Floats, relative_ess: float = 1.0) -> ImportanceWeights:
    """Compute smoothed weights in the shape of ``log_ratios``, the log of target over proposal density."""
    ratios = log_ratios.ravel()
    tail_size = max(int(min(ratios.size / 5, 3 * np.sqrt(ratios.size / relative_ess))), 5)
    with np.errstate(all="ignore"):
        if np.ptp(np.sort(ratios)[-tail_size:]) < np.finfo(float).eps:
            # The largest weights are all equal, and so have no tail.
            log_weights, pareto_k = ratios, 0.0
        else:
            # ArviZ 1 takes log-likelihoods here, and negates them itself.
            log_lik = -np.maximum(ratios, _MIN_LOG_WEIGHT)
            log_weights, pareto_k = array_stats.psislw(log_lik, r_eff=relative_ess)
    if not np.isfinite(pareto_k) or np.isnan(log_weights).any():
        log_weights, pareto_k = ratios, np.inf
    return ImportanceWeights(softmax(log_weights).reshape(log_ratios.shape), float(pareto_k), relative_ess)


@dataclass(frozen=True)
class _Component:
    weight: float
    center: Floats
    scale_matrix: Floats

    def compute_log_density(self, points: Floats) -> Floats:
        """Compute the log of the density times ``weight``."""
        log_density = multivariate_t.logpdf(points, self.center, self.scale_matrix, _MIXTURE_DF)
        return np.asarray(np.log(self.weight) + log_density)

    def draw_points(self, point_count: int, rng: np.random.Generator) -> Floats:
        points = multivariate_t.rvs(self.center, self.scale_matrix, _MIXTURE_DF, point_count, rng)
        return np.reshape(points, (point_count, -1))


@dataclass(frozen=True)
class ImportanceSample:
    points: Floats
    weights: ImportanceWeights

    @property
    def is_reliable(self) -> bool:
        return self.weights.is_reliable and self.weights.ess >= _MIN_AMIS_ESS

    def resample_points(self, draw_count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.points, draw_count, p=self.weights.weights)


def _build_local_components(log_lik: LogLikFunction, centers: Floats, weight: float) -> list[_Component]:
    """Build a component with the posterior's curvature at each center. Their weights sum to ``weight``."""
    center_count, dimension = centers.shape
    perturbed = centers[:, None] + _DIFFERENCE_STEP * np.vstack([np.zeros(dimension), np.eye(dimension)])
    gradient = log_lik(perturbed.reshape(-1, dimension))[1].reshape(center_count, -1, dimension)
    curvature = np.nan_to_num((gradient[:, :1] - gradient[:, 1:]) / _DIFFERENCE_STEP, posinf=0, neginf=0)
    eigenvalues, eigenvectors = np.linalg.eigh((curvature + curvature.swapaxes(1, 2)) / 2)
    scale_matrices = eigenvectors / (1 + eigenvalues.clip(0, 1e6))[:, None] @ eigenvectors.swapaxes(1, 2)
    return [_Component(weight / center_count, *pair) for pair in zip(centers, scale_matrices, strict=True)]


def _fit_mixture(points: Floats, log_weights: Floats, rng: np.random.Generator) -> list[_Component]:
    """Fit a mixture by expectation-maximization, after tempering weights whose ESS is too low."""
    dimension = points.shape[1]
    for power in 0.8 ** np.arange(40):
        weights = softmax(power * log_weights)
        if 1 / np.square(weights).sum() >= 20 * dimension:
            break
    points = rng.choice(points, _AMIS_POINT_COUNT, p=weights)
    total_covariance = np.cov(points.T).reshape(dimension, dimension) + 1e-8 * np.eye(dimension)
    mixture = [_Component(1, center, total_covariance) for center in points[:_MIXTURE_COMPONENT_COUNT]]
    for _ in range(10):
        responsibilities = softmax(_compute_log_densities(mixture, points), axis=0) + 1e-12
        mixture = []
        for weights in responsibilities:
            # The second term prevents a component from collapsing onto repeated points.
            covariance = np.cov(points.T, aweights=weights, ddof=0) + 0.02 * total_covariance
            mixture += [_Component(weights.mean(), np.average(points, axis=0, weights=weights), covariance)]
    return mixture


def _compute_log_densities(mixture: list[_Component], points: Floats) -> list[Floats]:
    return [component.compute_log_density(points) for component in mixture]


def sample_unit_posterior(
    log_lik: LogLikFunction, mode: Floats, rng: np.random.Generator
) -> ImportanceSample:
    """Sample one unit's posterior by AMIS (Cornuet et al. 2012), on the scale of a standard normal prior.

    MCMC would start a process for every step. AMIS calls ``log_lik`` on batches, and retains every point.
    """
    dimension, mixture = len(mode), _build_local_components(log_lik, mode[None], 1)
    mixture += [replace(mixture[0], scale_matrix=4 * mixture[0].scale_matrix)]
    prior = _Component(_PRIOR_COMPONENT_WEIGHT, np.zeros(dimension), np.eye(dimension))
    pooled_mixture: list[_Component] = []
    points, log_target, log_proposal = np.zeros((0, dimension)), np.zeros(0), np.zeros(0)
    for iteration in range(1, _MAX_AMIS_ITERATIONS + 1):
        # Each weight becomes a point count, so that the components of all iterations form one mixture.
        counts = [(component, round(component.weight * _AMIS_POINT_COUNT)) for component in (prior, *mixture)]
        mixture = [replace(component, weight=count) for component, count in counts if count]
        batch = np.concatenate([component.draw_points(int(component.weight), rng) for component in mixture])
        if pooled_mixture:
            log_proposal = logsumexp([log_proposal, *_compute_log_densities(mixture, points)], axis=0)
        pooled_mixture += mixture
        points = np.concatenate([points, batch])
        log_proposal = np.append(log_proposal, logsumexp(_compute_log_densities(pooled_mixture, batch), 0))
        log_target = np.append(log_target, log_lik(batch)[0] - np.square(batch).sum(axis=1) / 2)
        log_ratios = log_target - log_proposal
        # Smoothing would hide a single large weight, which marks a region that the next iteration must cover.
        weights = replace(compute_psis_weights(log_ratios), weights=softmax(log_ratios))
        if iteration >= _MIN_AMIS_ITERATIONS and weights.is_reliable and weights.ess >= _AMIS_TARGET_ESS:
            break
        centers = points[np.argsort(weights.weights)[-_LOCAL_COMPONENT_COUNT:]]
        mixture = _fit_mixture(points, _TEMPERING_POWER * log_target - log_proposal, rng)
        mixture += _build_local_components(log_lik, centers, _LOCAL_COMPONENT_WEIGHT)
    return ImportanceSample(points, weights)
