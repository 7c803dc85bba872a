"""Quadratic bounds, as the coefficients of x^2, y^2, xy, x, y and 1 on standardized axes.

The response is A where the function is negative. stan/category/quadratic.stanfunctions describes how the
deviations parameterize the unit sphere of coefficients.
"""

from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.families.category.stimuli import StimulusSpace

COEFFICIENT_COLUMNS = ["a1", "a2", "a3", "b1", "b2", "c"]
# In stimulus SDs. Participants' bounds deviate about this much from even the narrowest category overlap.
_BOUND_DEVIATION_SD = 0.25


def expand_terms(points: Floats) -> Floats:
    x, y = np.moveaxis(points, -1, 0)
    return np.stack([x * x, y * y, x * y, x, y, np.ones_like(x)], axis=-1)


def _expand_log_density(mean: Floats, covariance: Floats) -> Floats:
    precision = np.linalg.inv(covariance)
    constant = -(mean @ precision @ mean + np.log(np.linalg.det(covariance))) / 2
    return np.array([*(-np.diag(precision) / 2), -precision[0, 1], *(precision @ mean), constant])


def compute_optimal_bound(space: StimulusSpace) -> Floats:
    """Return the coefficients of the log density of B minus that of A."""
    log_density_a, log_density_b = map(_expand_log_density, space.means, space.covariances)
    return log_density_b - log_density_a


def compute_fisher_angle(space: StimulusSpace) -> float:
    """Return the angle in radians of Fisher's discriminant from A to B, along x if the means are equal."""
    direction = np.linalg.solve(space.covariances.sum(axis=0), space.means[1] - space.means[0])
    if not direction.any():
        return 0.0 if space.has_canonical_order else np.pi
    return float(np.arctan2(direction[1], direction[0]))


def _compute_gram_matrix(space: StimulusSpace) -> Floats:
    """Return the mean products of the terms and of their gradients, where the categories overlap.

    A function of norm 1 then has a slope of about 1 per SD at its bound, so its values approximate distances.
    """
    precisions = np.linalg.inv(space.covariances)
    overlap_covariance = np.linalg.inv(precisions.mean(axis=0))
    overlap_mean = overlap_covariance @ (precisions @ space.means[..., None]).mean(axis=0)[:, 0]
    nodes, weights = hermegauss(3)
    cholesky_factor = np.linalg.cholesky(overlap_covariance + _BOUND_DEVIATION_SD**2 * np.eye(2))
    points = overlap_mean + np.array(list(product(nodes, nodes))) @ cholesky_factor.T
    # Central differences are exact for a quadratic, and three quadrature nodes are exact for the products.
    slopes = [(expand_terms(points + step) - expand_terms(points - step)) / 2 for step in np.eye(2)]
    terms = np.array([expand_terms(points), *slopes])
    gram: Floats = np.einsum("kni,n,knj->ij", terms, np.outer(weights, weights).ravel() / (2 * np.pi), terms)
    return gram


def compute_basis(space: StimulusSpace) -> Floats:
    """Return six orthonormal rows: the optimal bound, a bias toward A, and four changes of shape."""
    optimal, gram = compute_optimal_bound(space), _compute_gram_matrix(space)
    # One basis vector per term, in order of increasing degree.
    terms = np.diag([1.0, 1, 1, 1, 1, -1])[[5, 3, 4, 0, 1, 2]]
    loadings = np.abs(np.linalg.solve(np.linalg.cholesky(terms @ gram @ terms.T), terms @ gram @ optimal))
    if not loadings[1:].max() > 1e-6:
        raise InputError(
            "The two categories have the same distribution, so no bound separates them. Check `category`, "
            "`x` and `y`."
        )
    # The optimal bound replaces the first term with a large loading, so that a near tie has no effect.
    replaced_index = 1 + np.argmax(loadings[1:] > 0.6 * loadings[1:].max())
    rows = np.vstack([optimal, np.delete(terms, replaced_index, axis=0)])
    orthonormal: Floats = np.linalg.solve(np.linalg.cholesky(rows @ gram @ rows.T), rows)
    return orthonormal


def to_coefficients(deviations: Floats, basis: Floats) -> Floats:
    """Convert ``deviations`` from the optimal bound, of shape (..., 5), to coefficients of norm 1."""
    squared = (deviations**2).sum(axis=-1, keepdims=True) / 4
    coefficients: Floats = np.concatenate([1 - squared, deviations], axis=-1) / (1 + squared) @ basis
    return coefficients


def to_deviations(coefficients: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Invert ``to_coefficients``, and also return the norm of each bound."""
    coordinates = coefficients @ np.linalg.inv(basis)
    norm = np.linalg.norm(coordinates, axis=-1, keepdims=True)
    return 2 * coordinates[..., 1:] / np.maximum(norm + coordinates[..., :1], 1e-300), norm[..., 0]


def compute_linear_bound(angle: Floats, offset: Floats, space: StimulusSpace) -> Floats:
    """Return the coefficients of the linear model's bound, scaled so that its values are distances."""
    direction, zeros = compute_fisher_angle(space) + np.radians(angle), np.zeros_like(angle)
    return np.stack([zeros, zeros, zeros, np.cos(direction), np.sin(direction), -offset], axis=-1)
