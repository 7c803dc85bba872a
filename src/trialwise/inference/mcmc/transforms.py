"""Curved ridges in the posterior of the coefficients, and a quadratic transform that straightens them.

If the data identify only a product of two parameters, the coefficients vary widely along a curve, and the
random effects with them. The first raw coefficients are aligned with such ridges, and quadratics in them
shift the other coefficients and the random effects. The shear has a unit Jacobian, so sampling stays exact.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.approximation.gaussian_posterior import GaussianModel

_MAX_RIDGES = 4
# Variance of the whitened draws, which is 1 under the Gaussian model: of the first ridge, and of the others.
_MIN_FIRST_RIDGE_VARIANCE, _MIN_RIDGE_VARIANCE = 9, 3
# An L2 penalty, in draws. It prevents overfitting to a rarely visited component of a split participant.
_L2_PENALTY = 10


def _get_pair_indices(ridge_count: int) -> Ints:
    return np.array(np.triu_indices(ridge_count))


def _compute_pair_products(coordinates: Floats) -> Floats:
    products: Floats = coordinates[..., _get_pair_indices(coordinates.shape[-1])].prod(axis=-2)
    return products


def _build_quadratic_features(coordinates: Floats) -> Floats:
    return np.column_stack([np.ones(len(coordinates)), coordinates, _compute_pair_products(coordinates)])


def _whiten_deviations(whitening: Floats, deviations: Floats) -> Floats:
    return np.linalg.solve(whitening, deviations.T).T.astype(float)


def _find_ridges(model: GaussianModel, coefficients: Floats) -> tuple[Floats, Floats]:
    """Return a whitening matrix whose first columns are the ridges, and each draw's coordinates on them."""
    whitened = _whiten_deviations(model.whitening, coefficients - coefficients.mean(axis=0))
    _, singular_values, axes = np.linalg.svd(whitened, full_matrices=False)
    variances = singular_values[:_MAX_RIDGES] ** 2 / len(whitened)
    has_ridge = variances[0] > _MIN_FIRST_RIDGE_VARIANCE
    ridge_count = int(np.sum(variances > _MIN_RIDGE_VARIANCE)) if has_ridge else 0
    # The other axes are arbitrary, because the smallest sample variances are small only by chance.
    rotation = np.linalg.qr(axes[:ridge_count].T, mode="complete")[0]
    scale = np.ones(len(rotation))
    scale[:ridge_count] = np.sqrt(variances[:ridge_count])
    return model.whitening @ rotation * scale, (whitened @ rotation / scale)[:, :ridge_count]


def count_ridges(model: GaussianModel, coefficients: Floats) -> int:
    """Count the ridges in `coefficients`, which has one row per draw."""
    return int(_find_ridges(model, coefficients)[1].shape[1])


def remove_ridge_trend(model: GaussianModel, coefficients: Floats, eta: Floats) -> Floats:
    """Regress the ridge coordinates out of draws of `eta`, preserving its shape and mean."""
    coordinates = _find_ridges(model, coefficients)[1]
    if not coordinates.size:
        return eta
    features, flat_eta = _build_quadratic_features(coordinates), eta.reshape(len(coordinates), -1)
    trend = features @ np.linalg.lstsq(features, flat_eta)[0]
    detrended: Floats = flat_eta - trend + trend.mean(axis=0)
    return detrended.reshape(eta.shape)


@dataclass(frozen=True)
class CoefficientTransform:
    """The map from raw coefficients to coefficients and to the linear term of the random effects::

        products     = all pairwise products of the first `ridge_count` raw coefficients
        coefficients = center + whitening @ raw + coefficient_quadratic_term @ products
        linear_term  = random_effect_linear_term - coupling @ coefficients
                       + random_effect_quadratic_term @ products

    No quadratic term shifts the coefficients along a ridge, so the map is invertible.
    """

    center: Floats
    whitening: Floats
    random_effect_linear_term: Floats
    coupling: Floats
    ridge_count: int
    coefficient_quadratic_term: Floats
    random_effect_quadratic_term: Floats

    @property
    def ridge_pairs(self) -> Ints:
        return _get_pair_indices(self.ridge_count)

    def to_raw_coefficients(self, coefficients: Floats) -> Floats:
        deviations = coefficients - self.center
        coordinates = _whiten_deviations(self.whitening, deviations)[..., : self.ridge_count]
        shift = _compute_pair_products(coordinates) @ self.coefficient_quadratic_term.T
        return _whiten_deviations(self.whitening, deviations - shift)

    @classmethod
    def from_gaussian(cls, model: GaussianModel) -> Self:
        linear_term = model.random_effect_linear_term
        empty_terms = np.zeros((len(model.coefficients), 0)), np.zeros((*linear_term.shape, 0))
        return cls(model.coefficients, model.whitening, linear_term, model.coupling, 0, *empty_terms)

    @classmethod
    def from_ridge_regression(
        cls, model: GaussianModel, coefficients: Floats, gradient_residuals: Floats, weights: Floats
    ) -> Self:
        """Regress `coefficients` and `gradient_residuals` on the ridge coordinates.

        Parameters
        ----------
        gradient_residuals : ndarray of shape (n_draws, n_participants, n_random_effects)
            The gradient of the log-likelihood minus that of the Gaussian sites.
        weights : ndarray of shape (n_draws, n_participants)
            Regression weights.
        """
        whitening, coordinates = _find_ridges(model, coefficients)
        ridge_count, features = coordinates.shape[1], _build_quadratic_features(coordinates)
        linear, quadratic = slice(1, ridge_count + 1), slice(ridge_count + 1, None)

        mean = coefficients.mean(axis=0)
        whitened = _whiten_deviations(whitening, coefficients - mean)
        shift = whitening[:, ridge_count:] @ np.linalg.lstsq(features, whitened[:, ridge_count:])[0].T
        center = mean + shift[:, 0]
        whitening[:, :ridge_count] += shift[:, linear]

        weighted_features = weights.T[:, None, :] * features.T
        gram_matrix = weighted_features @ features + _L2_PENALTY * np.eye(features.shape[1])
        cross_products = weighted_features @ gradient_residuals.swapaxes(0, 1)
        terms = np.linalg.solve(gram_matrix, cross_products).swapaxes(1, 2)
        slope = terms[..., linear] @ np.linalg.inv(whitening)[:ridge_count]
        linear_term = model.random_effect_linear_term + terms[..., 0] - slope @ center
        quadratic_terms = shift[:, quadratic], terms[..., quadratic]
        return cls(center, whitening, linear_term, model.coupling - slope, ridge_count, *quadratic_terms)
