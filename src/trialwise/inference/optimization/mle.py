"""Multi-start maximum likelihood for each unit.

The search runs on the link scale, which resolves values near a bound: a rate of 1 - 1e-9 can fit very
differently from a rate of 1. It then restarts from each unit's best point, with one parameter changed at a
time. The likelihood is flat at extreme eta, so the best results are finally refined on the natural scale,
where a value can reach its bound or leave it.
"""

from typing import Protocol

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.spec.parameters import ParameterSet
from trialwise.stats.bfgs import maximize_batch

# At this eta, Phi rounds to 1.
_MAX_ABS_ETA = 8.3
_REFINED_START_COUNT = 4
# Each parameter in turn is set to these values, to leave the current local maximum.
_RESTART_ETAS = (-3.0, 0.0, 3.0)
# An estimate is on a bound if it is within this fraction of the parameter's range.
_BOUND_TOLERANCE = 1e-4
# A parameter is undetermined if two results with nearly equal log-likelihoods differ by this fraction of its
# range. At a regular maximum, that would imply a standard error wider than the whole range.
_LOG_LIK_TOLERANCE, _MIN_RELATIVE_SEPARATION = 1e-4, 0.02


class SupportsPairEvaluation(Protocol):
    def evaluate_pairs(self, units: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Return the log-likelihood and gradient of each (unit, values) pair."""


def generate_starts(parameters: ParameterSet, start_count: int, rng: np.random.Generator) -> Floats:
    """Generate initial values of eta: the typical values, then quasi-random points within the bounds."""
    if not parameters.free:
        return np.zeros((1, 0))
    quantiles = qmc.Halton(len(parameters.free), rng=rng).random(start_count)
    # The second half is scaled toward the bounds, where narrow maxima occur.
    scale = np.where(np.arange(start_count) < start_count / 2, 1.0, 2.5)
    starts: Floats = (scale[:, None] * ndtri(quantiles)).clip(-5, 5)
    typical_eta = parameters.to_eta(np.array([parameter.typical_value for parameter in parameters.free]))
    # The config's bounds may exclude a typical value.
    starts[0] = np.where(np.isfinite(typical_eta), typical_eta, 0)
    return starts


def _normalize_values(parameters: ParameterSet, values: Floats) -> Floats:
    return (values - parameters.offset) / parameters.span


def is_on_bound(parameters: ParameterSet, values: Floats) -> Mask:
    normalized = _normalize_values(parameters, values)
    mask: Mask = (np.minimum(normalized, 1 - normalized) < _BOUND_TOLERANCE) & (parameters.is_bounded == 1)
    return mask


def _generate_restart_points(eta: Floats) -> Floats:
    """Copy each unit's `eta` once for each parameter and each of `_RESTART_ETAS`."""
    is_replaced = np.repeat(np.eye(eta.shape[1], dtype=bool), len(_RESTART_ETAS), axis=0)
    return np.where(is_replaced, np.tile(_RESTART_ETAS, eta.shape[1])[:, None], eta[:, None])


def maximize_likelihood(
    likelihood: SupportsPairEvaluation, parameters: ParameterSet, units: Ints, starts: Floats
) -> tuple[Floats, Floats, Mask]:
    """Return the estimates, log-likelihood and mask of undetermined parameters of each of sorted `units`."""
    is_bounded, unit_count = parameters.is_bounded == 1, len(units)

    def optimize_eta(points: Floats) -> tuple[Floats, Floats]:
        def evaluate_objective(indices: Ints, eta: Floats) -> tuple[Floats, Floats]:
            values = parameters.to_values(eta)
            log_lik, gradient = likelihood.evaluate_pairs(units[indices // points.shape[1]], values)
            return log_lik, gradient * parameters.compute_derivative(eta)

        max_eta = np.where(is_bounded, _MAX_ABS_ETA, np.inf)
        bounds = -max_eta, max_eta
        return maximize_batch(evaluate_objective, points.reshape(-1, len(is_bounded)), bounds, max_step=1.0)

    def optimize_normalized_values(points: Floats) -> tuple[Floats, Floats]:
        def evaluate_objective(indices: Ints, normalized: Floats) -> tuple[Floats, Floats]:
            values = parameters.offset + parameters.span * normalized
            log_lik, gradient = likelihood.evaluate_pairs(units[indices // points.shape[1]], values)
            return log_lik, gradient * parameters.span

        bounds = np.where(is_bounded, 0, -np.inf), np.where(is_bounded, 1, np.inf)
        return maximize_batch(evaluate_objective, points.reshape(-1, len(is_bounded)), bounds, max_step=0.25)

    def select_best_points(points: Floats, log_liks: Floats, point_count: int) -> tuple[Floats, Floats]:
        by_unit = log_liks.reshape(unit_count, -1)
        best_columns = np.argsort(-by_unit, kind="stable")[:, :point_count]
        rows = best_columns + by_unit.shape[1] * np.arange(unit_count)[:, None]
        return points[rows], log_liks[rows]

    initial_results = optimize_eta(np.tile(starts, (unit_count, 1, 1)))
    eta, _ = select_best_points(*initial_results, 1)
    restart_results = optimize_eta(np.concatenate([eta, _generate_restart_points(eta[:, 0])], axis=1))
    eta, _ = select_best_points(*restart_results, _REFINED_START_COUNT)
    refined_results = optimize_normalized_values(_normalize_values(parameters, parameters.to_values(eta)))
    optimum, max_log_lik = select_best_points(*refined_results, 1)

    is_undetermined = np.zeros((unit_count, len(is_bounded)), dtype=bool)
    for points, log_liks in (initial_results, restart_results):
        is_tied = log_liks.reshape(unit_count, -1) > max_log_lik - _LOG_LIK_TOLERANCE
        normalized = _normalize_values(parameters, parameters.to_values(points)).reshape(*is_tied.shape, -1)
        is_distinct = np.abs(normalized - optimum) > _MIN_RELATIVE_SEPARATION
        is_undetermined |= (is_distinct & is_tied[..., None]).any(axis=1)
    return parameters.offset + parameters.span * optimum[:, 0], max_log_lik[:, 0], is_undetermined
