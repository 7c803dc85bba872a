"""The coordinates in which NUTS samples: from the Gaussian approximation, then refitted to draws."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from trialwise.base.arrays import Floats
from trialwise.inference.approximation import initialization
from trialwise.inference.approximation.gaussian_posterior import GaussianModel, GaussianSites, Hierarchy
from trialwise.inference.approximation.initialization import GaussianApproximation
from trialwise.inference.likelihood.evaluation import Likelihood
from trialwise.inference.mcmc.draws import Draws, select_pooled_draws
from trialwise.inference.mcmc.multimodality import MixtureAugmentation
from trialwise.inference.mcmc.transforms import CoefficientTransform, count_ridges

_REFIT_POINT_COUNT, _RIDGE_POINT_COUNT = 64, 800
# The many random effects trigger the U-turn criterion too early for the skewed group-level parameters.
# A larger inverse metric compensates, and these parameters are too few to reduce the step size by much.
_COEFFICIENT_METRIC_SCALE, _SD_METRIC_SCALE = 2.0, 1.5


@dataclass(frozen=True)
class ChainPosition:
    """A chain's state. Only `raw_random_effects` depends on the reparameterization, and only weakly."""

    coefficients: Floats
    raw_sds: Floats
    log_sd_contrasts: Floats
    raw_random_effects: Floats


@dataclass(frozen=True)
class Reparameterization:
    """`inverse_metric` covers the raw coefficients, raw SDs and log-SD contrasts."""

    augmentation: MixtureAugmentation
    model: GaussianModel
    inverse_metric: Floats
    quadratic_transform: CoefficientTransform | None = None

    @property
    def transform(self) -> CoefficientTransform:
        return self.quadratic_transform or CoefficientTransform.from_gaussian(self.model)


def build_initial_reparameterization(
    hierarchy: Hierarchy, approximation: GaussianApproximation
) -> Reparameterization:
    model = GaussianModel(hierarchy, approximation.sites, approximation.sds)
    sd_variances = approximation.sd_errors**2 / (1 + approximation.sds**2)
    contrast_variances = (hierarchy.sd_contrast_prior_sd / 2) ** 2
    variances = np.concatenate([np.ones(len(model.coefficients)), sd_variances, contrast_variances])
    return Reparameterization(MixtureAugmentation(hierarchy), model, variances)


def draw_initial_position(
    reparameterization: Reparameterization, approximation: GaussianApproximation, rng: np.random.Generator
) -> ChainPosition:
    """Draw from `approximation`, with the group-level parameters overdispersed by a factor of 2."""
    model, hierarchy = reparameterization.model, reparameterization.augmentation.original_hierarchy
    return ChainPosition(
        model.coefficients + model.whitening @ rng.normal(0, 2, len(model.coefficients)),
        np.arcsinh(np.abs(rng.normal(approximation.sds, 2 * approximation.sd_errors))),
        rng.normal(0, hierarchy.sd_contrast_prior_sd / 2),
        rng.standard_normal(hierarchy.has_effect.sum()),
    )


def _select_refit_points(augmentation: MixtureAugmentation, draws: Draws, rng: np.random.Generator) -> Floats:
    """Thin the draws of eta, resampling those of each mixture component by its gating weight."""
    points = draws.thin_eta(_REFIT_POINT_COUNT)[:, augmentation.source_units]
    pooled_eta = draws.eta.reshape(-1, *draws.eta.shape[2:])
    for component, partition in enumerate(augmentation.component_partitions, 1):
        eta = pooled_eta[:, augmentation.get_partition_units(partition)]
        weights = expit(partition.compute_gating_logit(eta)) + 1e-300
        indices = rng.choice(len(eta), len(points), p=weights / weights.sum())
        points[:, augmentation.unit_components == component] = eta[indices]
    return points


def _fit_quadratic_transform(
    augmentation: MixtureAugmentation,
    model: GaussianModel,
    sites: GaussianSites,
    likelihood: Likelihood,
    draws: Draws,
) -> CoefficientTransform:
    hierarchy = augmentation.hierarchy
    points = draws.thin_eta(_RIDGE_POINT_COUNT)[:, augmentation.source_units]
    residuals = likelihood.evaluate_eta(points)[1] - sites.linear_term
    residuals += np.einsum("jkl,djl->djk", sites.precision, points)
    weights = np.ones((len(points), len(augmentation.source_participants)))
    for component, partition in enumerate(augmentation.component_partitions, 1):
        in_component = augmentation.unit_components == component
        probability = expit(partition.compute_gating_logit(points[:, in_component]))
        residuals[:, in_component] += (1 - probability)[:, None, None] * partition.weights
        weights[:, augmentation.participant_components == component] = probability[:, None]
    residuals = np.where(np.isfinite(residuals), residuals, 0)
    by_unit = np.einsum("jq,djk->jdqk", hierarchy.design.random_effects_matrix, residuals)
    by_participant = hierarchy.sum_by_participant(by_unit.reshape(*by_unit.shape[:2], -1)).swapaxes(0, 1)
    coefficients = select_pooled_draws(draws.coefficients, _RIDGE_POINT_COUNT)
    return CoefficientTransform.from_ridge_regression(model, coefficients, by_participant, weights)


def fit_reparameterization(
    augmentation: MixtureAugmentation,
    likelihood: Likelihood,
    draws: Draws,
    rng: np.random.Generator,
    can_fit_ridges: bool,
) -> Reparameterization:
    """Fit each unit's Gaussian site to its mean gradient and curvature at `draws`.

    The initial approximation averages over Gaussian draws instead, which is biased for a skewed posterior.
    """
    points = _select_refit_points(augmentation, draws, rng)
    gradient, curvature = initialization.compute_mean_derivatives(likelihood, points)
    for component, partition in enumerate(augmentation.component_partitions, 1):
        # The gating function is a factor of the component's density.
        in_component, weights = augmentation.unit_components == component, partition.weights
        probability = expit(partition.compute_gating_logit(points[:, in_component]))
        variance = np.mean(probability * (1 - probability))
        gradient[in_component] += np.mean(1 - probability) * weights
        curvature[in_component] += variance * weights[:, :, None] * weights[:, None, :]
    sds = np.sqrt(np.mean(draws.sds**2, axis=(0, 1)))
    try:
        sites = initialization.build_concave_sites(points.mean(axis=0), gradient, curvature)
        model = GaussianModel(augmentation.hierarchy, sites, sds)
    except np.linalg.LinAlgError:
        sites = initialization.create_prior_approximation(augmentation.hierarchy).sites
        model = GaussianModel(augmentation.hierarchy, sites, sds)
    quadratic_transform = None
    if can_fit_ridges and count_ridges(model, draws.pooled_coefficients):
        quadratic_transform = _fit_quadratic_transform(augmentation, model, sites, likelihood, draws)
    transform = quadratic_transform or CoefficientTransform.from_gaussian(model)
    variances = [
        _COEFFICIENT_METRIC_SCALE * transform.to_raw_coefficients(draws.pooled_coefficients).var(axis=0),
        _SD_METRIC_SCALE * np.arcsinh(draws.sds).var(axis=(0, 1)),
        draws.log_sd_contrasts.var(axis=(0, 1)),
    ]
    return Reparameterization(augmentation, model, np.concatenate(variances) + 1e-10, quadratic_transform)
