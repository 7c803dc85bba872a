"""The pilot approximation: a quick Gaussian fit that initializes and reparameterizes the sampler.

It is never reported, and the sampled posterior is exact however poor the approximation is.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from trialwise.base.arrays import Floats
from trialwise.base.progress import Progress
from trialwise.inference.approximation.gaussian_posterior import GaussianModel, GaussianSites, Hierarchy
from trialwise.inference.cmdstan.processes import ProcessError
from trialwise.inference.likelihood.evaluation import Likelihood

_ITERATION_COUNT, _MAX_RESTARTS = 24, 2
_MAX_ETA_STEP = 0.5
# The distance from the prior means. It exceeds the sum of all steps, so such a mean is an extrapolation.
_MAX_ETA_DEVIATION = 100
_FINITE_DIFFERENCE_STEP = 1e-4
_SD_GRID = np.geomspace(0.002, 3, 96)
_MODE_SEARCH_POINT_COUNT = 200
# In between-participant SDs. It exceeds 1 because participants with a second mode tend to be outliers.
_MODE_SEARCH_SCALE = 1.5
# A participant's other sessions can keep a unit slightly below its individual maximum.
_MIN_LOG_DENSITY_GAIN = 10.0


@dataclass(frozen=True)
class GaussianApproximation:
    """`sds` are point estimates of the random-effect SDs, and `sd_errors` are their posterior SDs."""

    sites: GaussianSites
    sds: Floats
    sd_errors: Floats


def create_prior_approximation(hierarchy: Hierarchy) -> GaussianApproximation:
    """Create an approximation with flat sites, which gives the standard non-centered parameterization."""
    shape = (hierarchy.unit_count, hierarchy.free_parameter_count)
    sds = np.minimum(hierarchy.sd_prior_scale, 1) / 2
    return GaussianApproximation(GaussianSites(np.zeros((*shape, shape[1])), np.zeros(shape)), sds, sds / 2)


def compute_mean_derivatives(likelihood: Likelihood, points: Floats) -> tuple[Floats, Floats]:
    """Average each unit's gradient and negative Hessian over `points`, of shape (sets, units, parameters)."""
    point_count, unit_count, parameter_count = points.shape
    # Units are independent, so perturbing one parameter in all units gives one row of every Hessian.
    steps = _FINITE_DIFFERENCE_STEP * np.vstack([np.zeros(parameter_count), np.eye(parameter_count)])
    perturbed_points = (points[:, None] + steps[:, None, :]).reshape(-1, unit_count, parameter_count)
    gradients = likelihood.evaluate_eta(perturbed_points)[1]
    mean_gradients = gradients.reshape(point_count, -1, unit_count, parameter_count).mean(axis=0)
    curvature = (mean_gradients[0] - mean_gradients[1:]).transpose(1, 0, 2) / _FINITE_DIFFERENCE_STEP
    return mean_gradients[0], (curvature + curvature.transpose(0, 2, 1)) / 2


def build_concave_sites(center: Floats, gradient: Floats, curvature: Floats) -> GaussianSites:
    """Match `gradient` at `center`, clipping negative `curvature`. A non-finite unit gets a flat site."""
    is_finite = np.isfinite(curvature).all(axis=(1, 2))
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(is_finite[:, None, None], curvature, 0))
    precision = (eigenvectors * np.maximum(eigenvalues, 0)[:, None, :]) @ eigenvectors.transpose(0, 2, 1)
    linear_term = np.where(is_finite[:, None], gradient, 0) + (precision @ center[..., None])[..., 0]
    return GaussianSites(precision, linear_term)


def _compute_sd_moments(model: GaussianModel) -> tuple[Floats, Floats]:
    """Return the posterior means and SDs of the random-effect SDs. Their modes would often be zero."""
    scale = model.hierarchy.sd_prior_scale
    grid = _SD_GRID[:, None] * np.minimum(scale, 1)
    squared_ratio = (grid / scale) ** 2
    log_weights = model.compute_sd_log_lik(grid) + np.log(grid)
    log_weights -= np.where(model.hierarchy.sd_prior_is_cauchy, np.log1p(squared_ratio), squared_ratio / 2)
    weights = np.exp(log_weights - log_weights.max(axis=0))
    mean = np.average(grid, axis=0, weights=weights)
    error = np.sqrt(np.average((grid - mean) ** 2, axis=0, weights=weights))
    return mean, np.maximum(error, 0.02 * mean)


def find_better_modes(model: GaussianModel, likelihood: Likelihood) -> Floats | None:
    """Return `model.mean_eta` with units in a poor local mode moved to a better point, or None if none is.

    All chains start from the approximation, so they could share such a mode and pass every diagnostic.
    """
    design, parameter_count = model.hierarchy.design, model.hierarchy.free_parameter_count
    mean = design.fixed_effects_matrix @ model.coefficients.reshape(-1, parameter_count)
    sd = np.sqrt(design.random_effects_matrix**2 @ model.random_effect_sds.reshape(-1, parameter_count) ** 2)
    # The points are fixed, so that an unsuccessful search consumes no random numbers.
    offsets = _MODE_SEARCH_SCALE * ndtri(qmc.Halton(parameter_count, rng=0).random(_MODE_SEARCH_POINT_COUNT))
    points = np.concatenate([model.mean_eta[None], mean + sd * offsets[:, None]])
    try:
        log_lik, _ = likelihood.evaluate_eta(points)
    except ProcessError:
        return None
    squared_distances = (((points - mean) / sd) ** 2).sum(axis=2)
    log_density = np.where(np.isnan(log_lik), -np.inf, log_lik) - squared_distances / 2
    is_improved = log_density.max(axis=0) > log_density[0] + _MIN_LOG_DENSITY_GAIN
    best_indices = np.where(is_improved, log_density.argmax(axis=0), 0)
    return points[best_indices, np.arange(len(best_indices))] if is_improved.any() else None


def fit_gaussian_approximation(
    hierarchy: Hierarchy, likelihood: Likelihood, rng: np.random.Generator, progress: Progress
) -> GaussianApproximation:
    """Iterate from the prior means, and restart if `find_better_modes` improves on the result."""
    prior = create_prior_approximation(hierarchy)
    prior_model = GaussianModel(hierarchy, prior.sites, prior.sds)

    def refine_approximation(center: Floats) -> GaussianApproximation:
        """Alternate between solving the Gaussian model and refitting its sites at draws from it."""
        approximation, model, sites = prior, prior_model, prior.sites
        for index in range(_ITERATION_COUNT):
            # Early iterations only move toward the mode. Later ones disperse their points, and are averaged.
            dispersion = min(1.0, (index / (_ITERATION_COUNT / 3)) ** 2)
            rate = 1.0 if index == 0 else max(1 / max(2, index - _ITERATION_COUNT / 2 + 2), 0.15)
            deviations = dispersion * np.array([model.draw_eta_deviation(rng) for _ in range(2)])
            points = center + np.concatenate([deviations, -deviations])
            update = build_concave_sites(center, *compute_mean_derivatives(likelihood, points))
            sites = GaussianSites(
                sites.precision + rate * (update.precision - sites.precision),
                sites.linear_term + rate * (update.linear_term - sites.linear_term),
            )
            model = GaussianModel(hierarchy, sites, approximation.sds)
            sds, sd_errors = _compute_sd_moments(model)
            approximation = GaussianApproximation(sites, np.sqrt(sds * approximation.sds), sd_errors)
            step = model.mean_eta - center
            center = center + step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / _MAX_ETA_STEP)
            progress.advance()
        return approximation

    progress.start("Fitting the pilot approximation", _ITERATION_COUNT)
    result = refine_approximation(prior_model.mean_eta)
    for _ in range(_MAX_RESTARTS):
        better_eta = find_better_modes(GaussianModel(hierarchy, result.sites, result.sds), likelihood)
        if better_eta is None:
            break
        progress.start("Refitting the approximation from some participants' better modes", _ITERATION_COUNT)
        result = refine_approximation(better_eta)
    mean_eta = GaussianModel(hierarchy, result.sites, result.sds).mean_eta
    if np.abs(mean_eta - prior_model.mean_eta).max() > _MAX_ETA_DEVIATION:
        raise FloatingPointError(f"The pilot approximation diverged: eta moved by over {_MAX_ETA_DEVIATION}.")
    return result
