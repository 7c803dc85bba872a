"""Least squares, for a model whose responses are its predictions plus normal noise.

Only the model's likelihood is used. At a fixed noise SD it gives the sum of squared errors (SSE), which is
quadratic in the linear parameters, so differences of gradients give the exact normal equations. These are
solved within the bounds, and the nonlinear parameters are optimized on the resulting profile likelihood.
"""

from dataclasses import replace
from itertools import compress, product

import numpy as np
from scipy.optimize import lsq_linear

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.inference.likelihood.evaluation import BatchedLikelihood
from trialwise.inference.optimization.mle import maximize_likelihood
from trialwise.spec.model import LeastSquares
from trialwise.spec.parameters import ParameterSet

# Regressors whose correlation matrix has an eigenvalue this small are collinear up to rounding error.
_COLLINEARITY_TOLERANCE = 1e-10


def solve_bounded_least_squares(
    gram_matrix: Floats, linear_term: Floats, bounds: Floats
) -> tuple[Floats, Mask]:
    """Return the weights that X'X and X'y imply, and a mask of those that are not identified.

    `bounds` has shape (2, weights). A weight with an active bound equals that bound exactly.
    """
    norms = np.sqrt(np.abs(np.diag(gram_matrix)))
    norms[norms == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh((gram_matrix + gram_matrix.T) / 2 / np.outer(norms, norms))
    is_identified = eigenvalues > _COLLINEARITY_TOLERANCE
    singular_values = np.sqrt(np.where(is_identified, eigenvalues, 1))
    matrix = (eigenvectors * singular_values * is_identified).T
    target = is_identified * (linear_term / norms @ eigenvectors) / singular_values
    result = lsq_linear(matrix, target, bounds=bounds * norms, method="bvls", tol=1e-14, max_iter=100)
    weights = np.select([result.active_mask < 0, result.active_mask > 0], list(bounds), result.x / norms)
    return weights.clip(*bounds), (np.abs(eigenvectors[:, ~is_identified]) > 1e-4).any(axis=1)


class ProfiledLeastSquares:
    """The profile likelihood of `nonlinear_parameters`. `trial_counts` are each unit's scored trials."""

    def __init__(
        self, likelihood: BatchedLikelihood, parameters: ParameterSet, spec: LeastSquares, trial_counts: Ints
    ) -> None:
        self._likelihood, self._trial_counts = likelihood, trial_counts
        self._is_linear = np.isin(parameters.names, spec.linear_parameters)
        self._is_noise = np.isin(parameters.names, spec.noise_parameter)
        self._is_nonlinear = ~self._is_linear & ~self._is_noise
        nonlinear_free = tuple(compress(parameters.free, self._is_nonlinear))
        self.nonlinear_parameters = replace(parameters, free=nonlinear_free)
        self._probe_noise = parameters.fixed.get(spec.noise_parameter, 1.0)
        self._noise_bounds = (self._probe_noise, self._probe_noise)
        intervals = []
        for parameter in parameters.free:
            lower, upper = parameter.bounds or (-np.inf, np.inf)
            if parameter.name == spec.noise_parameter:
                self._noise_bounds = (max(lower, 1e-12), upper)
            elif parameter.name in spec.linear_parameters:
                is_piecewise = parameter.name in spec.sign_dependent_parameters and lower < 0 < upper
                intervals.append([(0, upper), (lower, 0)] if is_piecewise else [(lower, upper)])
        # Predictions are linear within each region. An infinite bound is probed at the parameter's scale.
        regions = np.array(list(product(*intervals)), dtype=float)
        self._linear_bounds = regions.reshape(len(regions), len(intervals), 2).transpose(0, 2, 1)
        probe_bounds = np.sign(self._linear_bounds) * parameters.span[self._is_linear]
        self._finite_bounds = np.where(np.isinf(self._linear_bounds), probe_bounds, self._linear_bounds)

    def _evaluate_sse(self, units: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Return the SSE and the gradient of -SSE / 2, for `values` of shape (pairs, ..., parameters)."""
        points = values.reshape(-1, values.shape[-1])
        point_units = units.repeat(len(points) // len(units))
        log_lik, gradient = self._likelihood.evaluate_pairs(point_units, points)
        variance = self._probe_noise**2
        sse = -variance * (2 * log_lik + self._trial_counts[point_units] * np.log(2 * np.pi * variance))
        return sse.clip(0).reshape(values.shape[:-1]), variance * gradient.reshape(values.shape)

    def _solve_linear_parameters(self, units: Ints, values: Floats) -> tuple[Floats, Mask]:
        """Solve the normal equations at `values`, of shape (pairs, regions, free parameters)."""
        linear_count = int(self._is_linear.sum())
        steps = (self._finite_bounds[:, 1] - self._finite_bounds[:, 0]) / 4
        origins = self._finite_bounds[:, 0] + steps
        probes = np.repeat(values[:, :, None], linear_count + 1, axis=2)
        offsets = steps[:, None] * np.eye(linear_count + 1, linear_count, k=-1)
        probes[..., self._is_linear] = origins[:, None] + offsets
        gradients = self._evaluate_sse(units, probes)[1][..., self._is_linear]
        gram_matrices = (gradients[:, :, :1] - gradients[:, :, 1:]) / steps[..., None]
        linear_terms = gradients[:, :, 0] + np.einsum("pbij,bj->pbi", gram_matrices, origins)
        weights, is_undetermined = np.zeros(linear_terms.shape), np.zeros(linear_terms.shape, dtype=bool)
        for pair, region in np.argwhere(np.isfinite(linear_terms).all(axis=-1)):
            weights[pair, region], is_undetermined[pair, region] = solve_bounded_least_squares(
                gram_matrices[pair, region], linear_terms[pair, region], self._linear_bounds[region]
            )
        return weights, is_undetermined

    def _solve_profile(
        self, units: Ints, nonlinear_values: Floats
    ) -> tuple[Floats, Floats, Floats, Floats, Mask]:
        """Return each pair's optimal values, log-likelihood, gradient, SSE and undetermined parameters."""
        shape = len(units), len(self._linear_bounds), len(self._is_nonlinear)
        values, is_undetermined = np.full(shape, float(self._probe_noise)), np.zeros(shape, dtype=bool)
        values[..., self._is_nonlinear] = nonlinear_values[:, None]
        if self._is_linear.any():
            solution = self._solve_linear_parameters(units, values)
            values[..., self._is_linear], is_undetermined[..., self._is_linear] = solution
        region_sse, gradients = self._evaluate_sse(units, values)
        best_index = np.arange(len(units)), np.nan_to_num(region_sse, nan=np.inf).argmin(axis=1)
        values, sse, trial_counts = values[best_index], region_sse[best_index], self._trial_counts[units]
        noise = np.sqrt(sse / trial_counts).clip(*self._noise_bounds)
        values[:, self._is_noise] = noise[:, None]
        log_lik = -(sse / noise**2 + trial_counts * np.log(2 * np.pi * noise**2)) / 2
        return values, log_lik, gradients[best_index] / noise[:, None] ** 2, sse, is_undetermined[best_index]

    def evaluate_pairs(self, units: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Return the profile log-likelihood and its gradient at `values` of the nonlinear parameters."""
        _, log_lik, gradient, _, _ = self._solve_profile(units, values)
        return log_lik, gradient[:, self._is_nonlinear]

    def fit_parameters(self, units: Ints, starts: Floats) -> tuple[Floats, Floats, Mask, Floats]:
        """Return the results of `maximize_likelihood` and the SSE, from nonlinear parameters' `starts`."""
        estimates, is_flat = np.zeros((len(units), 0)), np.zeros((len(units), 0), dtype=bool)
        if self.nonlinear_parameters.free:
            estimates, _, is_flat = maximize_likelihood(self, self.nonlinear_parameters, units, starts)
        values, log_lik, _, sse, is_undetermined = self._solve_profile(units, estimates)
        is_undetermined[:, self._is_nonlinear] = is_flat
        return values, log_lik, is_undetermined, sse
