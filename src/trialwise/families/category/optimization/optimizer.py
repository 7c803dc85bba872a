"""Local optimization of one model's likelihood, from many candidates for every block."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.families.category.indices import ORIENTATION, PROCEDURAL_NOISE, RULE_NOISE, THETA_SIZE
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import BatchedLikelihood
from trialwise.stats.bfgs import maximize_batch
from trialwise.study.plan import Plan

# Log-likelihoods within this tolerance belong to the same maximum or plateau.
_LOG_LIK_TOLERANCE = 1e-4
# In the optimizer's coordinates.
_MAX_STEP, _PROBE_STEP = 0.5, 0.1


@dataclass(frozen=True)
class Candidates:
    """``theta`` has shape (n_blocks, n_candidates, THETA_SIZE). Addition concatenates the candidates."""

    theta: Floats
    log_lik: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(np.hstack([self.theta, other.theta]), np.hstack([self.log_lik, other.log_lik]))

    def select_best(self, count: int = 1) -> Self:
        """Select each block's ``count`` highest candidates, ranking duplicates of a maximum last."""
        order = np.argsort(-self.log_lik, kind="stable")
        sorted_log_lik = np.take_along_axis(self.log_lik, order, 1).clip(-1e300)
        is_duplicate = np.diff(sorted_log_lik, prepend=np.inf) > -_LOG_LIK_TOLERANCE
        selected = np.take_along_axis(order, np.argsort(is_duplicate, kind="stable"), 1)[:, :count]
        rows = np.arange(len(selected))[:, None]
        return type(self)(self.theta[rows, selected], self.log_lik[rows, selected])


class BlockOptimizer(ExitStack):
    """A batched optimizer over log noise and angles in radians, so that steps have a comparable scale."""

    def __init__(self, plan: Plan, program: Program, units: Ints) -> None:
        super().__init__()
        self._parameters, self._units, free = plan.parameters, units, plan.parameters.free
        extended = plan.parameters.extended_parameters
        self._likelihood = self.enter_context(BatchedLikelihood(replace(plan, parameters=extended), program))
        self._free_indices, self._extended_indices = plan.parameters.free_indices, extended.free_indices
        self._is_log_scaled = np.isin(self._free_indices, (RULE_NOISE, PROCEDURAL_NOISE))
        self._scale = np.array([np.degrees(1) if parameter.name == "angle" else 1 for parameter in free])
        self._bounds = np.transpose([parameter.bounds or (-np.inf, np.inf) for parameter in free])

    def _scale_values(self, values: Floats) -> Floats:
        return np.log(values, out=values / self._scale, where=self._is_log_scaled)

    def _to_coordinates(self, theta: Floats) -> Floats:
        return self._scale_values(theta[..., self._free_indices])

    def _to_theta(self, template: Floats, coordinates: Floats) -> Floats:
        theta = template.copy()
        values = np.exp(coordinates, out=coordinates * self._scale, where=self._is_log_scaled)
        theta[..., self._free_indices] = values.clip(*self._bounds)
        return theta

    def _constrain_theta(self, theta: Floats) -> Floats:
        """Broadcast ``theta`` to all blocks, and impose the bounds and the fixed values."""
        theta = np.broadcast_to(theta, (len(self._units), *theta.shape[-2:]))
        constrained = np.tile(self._parameters.theta_constants, (*theta.shape[:-1], 1))
        constrained[..., ORIENTATION] = theta[..., ORIENTATION]
        constrained[..., self._free_indices] = theta[..., self._free_indices].clip(*self._bounds)
        return constrained

    def _compute_objective(self, units: Ints, theta: Floats) -> tuple[Floats, Floats]:
        log_lik, gradient = self._likelihood.evaluate_pairs(units, theta[:, self._extended_indices])
        jacobian = np.where(self._is_log_scaled, theta[:, self._free_indices], self._scale)
        with np.errstate(all="ignore"):
            gradient = gradient[:, : len(self._free_indices)] * jacobian
        return np.where(np.isnan(log_lik), -np.inf, log_lik), gradient

    def evaluate_candidates(self, theta: Floats) -> Candidates:
        theta = self._constrain_theta(theta)
        rows, units = theta.reshape(-1, THETA_SIZE), self._units.repeat(theta.shape[1])
        log_lik, _ = self._compute_objective(units, rows)
        return Candidates(theta, log_lik.reshape(theta.shape[:2]))

    def optimize(self, theta: Floats, max_iterations: int) -> Candidates:
        theta = self._constrain_theta(theta)
        rows, units = theta.reshape(-1, THETA_SIZE), self._units.repeat(theta.shape[1])

        def compute_objective(pairs: Ints, coordinates: Floats) -> tuple[Floats, Floats]:
            return self._compute_objective(units[pairs], self._to_theta(rows[pairs], coordinates))

        (lower, upper), start = self._scale_values(self._bounds), self._to_coordinates(rows)
        maxima, log_lik = maximize_batch(compute_objective, start, (lower, upper), _MAX_STEP, max_iterations)
        return Candidates(self._to_theta(rows, maxima).reshape(theta.shape), log_lik.reshape(theta.shape[:2]))

    def apply_steps(self, theta: Floats, steps: Floats) -> Floats:
        """Add ``steps``, of shape (n_candidates, n_free), in the optimizer's coordinates."""
        coordinates = self._to_coordinates(theta) + steps
        return self._to_theta(np.broadcast_to(theta, (*coordinates.shape[:-1], THETA_SIZE)), coordinates)

    def find_flat_parameters(self, best: Candidates) -> Mask:
        """Return, as blocks by free parameters, whether a step in either direction fits equally well."""
        size = len(self._free_indices)
        steps = _PROBE_STEP * np.vstack([np.eye(size), -np.eye(size)])
        probes = self.evaluate_candidates(self.apply_steps(best.theta, steps))
        distance = np.abs(self._to_coordinates(probes.theta) - self._to_coordinates(best.theta)).max(axis=-1)
        is_flat = (probes.log_lik > best.log_lik - _LOG_LIK_TOLERANCE) & (distance > _PROBE_STEP / 2)
        return np.asarray(is_flat[:, :size] | is_flat[:, size:])
