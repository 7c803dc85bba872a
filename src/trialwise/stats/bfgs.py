"""Batched BFGS maximization of many small, box-constrained problems.

SciPy's optimizers evaluate one point at a time, and here every evaluation starts a process. Each iteration
therefore evaluates one point of every problem: a new BFGS step, or a shortened retry of the previous one.
"""

from collections.abc import Callable

import numpy as np

from trialwise.base.arrays import Floats, Ints

# Maps problem indices and one point per problem to objective values and gradients.
type BatchObjective = Callable[[Ints, Floats], tuple[Floats, Floats]]

_GAIN_TOLERANCE = 1e-7
_MIN_BFGS_STEP = 1e-13
# A gradient can be infinite on a bound, and its square must not overflow.
_MAX_ABS_GRADIENT = 1e100


def _compute_row_dots(left: Floats, right: Floats) -> Floats:
    products: Floats = (left * right).sum(axis=-1)
    return products


def _compute_outer_products(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


def _evaluate_objective(objective: BatchObjective, indices: Ints, points: Floats) -> tuple[Floats, Floats]:
    values, gradients = objective(indices, points)
    gradients = np.nan_to_num(gradients).clip(-_MAX_ABS_GRADIENT, _MAX_ABS_GRADIENT)
    return np.where(np.isnan(values), -np.inf, values), gradients


def _compute_newton_steps(
    points: Floats, gradient: Floats, curvature: Floats, bounds: tuple[Floats, Floats]
) -> Floats:
    """Compute projected Newton steps.

    A coordinate whose diagonal Newton step would cross a bound moves to that bound. It is excluded from the
    joint step, which would otherwise stall near the bound.
    """
    # Curvatures span many orders of magnitude, so they are scaled to a unit diagonal.
    scale = np.sqrt(np.abs(np.diagonal(curvature, axis1=1, axis2=2))) + 1e-20
    diagonal_targets = points + gradient / scale**2
    is_free = (diagonal_targets >= bounds[0]) & (diagonal_targets <= bounds[1])
    is_free_pair, identity = is_free[:, :, None] & is_free[:, None, :], np.eye(points.shape[1])
    reduced: Floats = np.where(is_free_pair, curvature / _compute_outer_products(scale), identity)
    eigenvalues, basis = np.linalg.eigh(reduced)
    projections = np.einsum("pij,pi->pj", basis, is_free * gradient / scale) / np.maximum(eigenvalues, 1e-12)
    joint_steps = np.einsum("pij,pj->pi", basis, projections) / scale
    steps: Floats = np.where(is_free, joint_steps, np.clip(diagonal_targets, *bounds) - points)
    return steps


def _update_bfgs_curvature(curvature: Floats, step: Floats, gradient_change: Floats) -> Floats:
    """Apply Powell's damped BFGS update, which stays positive definite where the objective is not concave."""
    expected_change = np.einsum("pij,pj->pi", curvature, step)
    expected, observed = _compute_row_dots(step, expected_change), _compute_row_dots(step, gradient_change)
    with np.errstate(all="ignore"):
        damping = np.where(observed < 0.2 * expected, 0.8 * expected / (expected - observed), 1.0)[:, None]
        change = damping * gradient_change + (1 - damping) * expected_change
        secant_term = _compute_outer_products(change) / _compute_row_dots(step, change)[:, None, None]
        updated = curvature + secant_term - _compute_outer_products(expected_change) / expected[:, None, None]
    is_valid = (expected > 0) & (np.abs(updated) < _MAX_ABS_GRADIENT).all(axis=(1, 2))
    return np.where(is_valid[:, None, None], updated, curvature)


def maximize_batch(
    objective: BatchObjective,
    starts: Floats,
    bounds: tuple[Floats, Floats],
    max_step: float,
    max_iterations: int = 200,
    gain_tolerance: float = _GAIN_TOLERANCE,
    curvatures: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Maximize from each row of ``starts``, and return the best points and their objective values.

    Parameters
    ----------
    bounds : tuple of ndarray
        The inclusive lower and upper bound of each coordinate.
    max_step : float
        The largest change of any coordinate in one iteration.
    curvatures : ndarray of shape (n_problems, n_dimensions, n_dimensions), optional
        A positive definite estimate of the negative Hessian at each start.
    """
    points, (problem_count, dimension) = starts.copy(), starts.shape
    values, gradients = _evaluate_objective(objective, np.arange(problem_count), points)
    curvatures = np.tile(np.eye(dimension), (len(points), 1, 1)) if curvatures is None else curvatures.copy()
    trust_radii, stall_counts = np.full(problem_count, max_step), np.zeros(problem_count, dtype=np.int64)
    active = np.flatnonzero(np.isfinite(values))
    for _ in range(max_iterations):
        steps = _compute_newton_steps(points[active], gradients[active], curvatures[active], bounds)
        steps *= np.minimum(1, trust_radii[active] / (np.abs(steps).max(axis=1) + _MIN_BFGS_STEP))[:, None]
        lengths = np.abs(steps).max(axis=1)
        can_improve = _compute_row_dots(steps, gradients[active]) > gain_tolerance
        can_improve &= (lengths > _MIN_BFGS_STEP) & (stall_counts[active] < 3)
        active, steps, lengths = active[can_improve], steps[can_improve], lengths[can_improve]
        if not len(active):
            break
        proposals = np.clip(points[active] + steps, *bounds)
        new_values, new_gradients = _evaluate_objective(objective, active, proposals)
        gain = new_values - values[active]
        is_better = gain > 0
        trust_radii[active] = np.where(is_better, np.minimum(4 * trust_radii[active], max_step), lengths / 4)
        accepted, proposals, new_gradients = active[is_better], proposals[is_better], new_gradients[is_better]
        steps, gradient_changes = proposals - points[accepted], gradients[accepted] - new_gradients
        curvatures[accepted] = _update_bfgs_curvature(curvatures[accepted], steps, gradient_changes)
        points[accepted], gradients[accepted] = proposals, new_gradients
        values[accepted] = new_values[is_better]
        stall_counts[accepted] = np.where(gain[is_better] < gain_tolerance, stall_counts[accepted] + 1, 0)
    return points, values
