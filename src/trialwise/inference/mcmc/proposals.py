"""The proposals of stan/hierarchy/metropolis.stanfunctions: directions, step sizes and update order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import StanData

# Proposals per draw: along each direction of the random effects, and for each group-level parameter.
_DIRECTION_UPDATE_COUNT, _GROUP_LEVEL_UPDATE_COUNT = 9, 3
_TARGET_ACCEPTANCE = 0.35
_INITIAL_STEP_SIZE, _MAX_STEP_SIZE = 0.4, 20.0


def _compute_log_sd_matrix(hierarchy: Hierarchy) -> Floats:
    """Compute the linear map from the group-level parameters to the log SD of each random effect."""
    coefficient_count, sd_count = len(hierarchy.coefficient_prior[0]), len(hierarchy.sd_prior_scale)
    basis = np.eye(coefficient_count + sd_count + len(hierarchy.sd_contrast_prior_sd))[:, coefficient_count:]
    sds = hierarchy.compute_participant_sds(np.exp(basis[:, :sd_count]), basis[:, sd_count:])
    matrix: Floats = np.log(sds[..., hierarchy.effect_sd_indices][:, hierarchy.has_effect]).T
    return matrix


def project_random_effects(hierarchy: Hierarchy, eta: Floats) -> Floats:
    """Return the least-squares random effects for each set of `eta`, as (sets, participants, effects)."""
    matrix = hierarchy.design.random_effects_matrix
    solutions = [np.linalg.pinv(matrix[units]) @ eta[:, units] for units in hierarchy.participant_units]
    effects: Floats = np.stack(solutions, axis=1).reshape(len(eta), len(solutions), -1) * hierarchy.has_effect
    return effects


def _compute_centering_matrix(hierarchy: Hierarchy) -> Floats:
    """Compute the random effects that equal a unit change of each coefficient, or zeros if none do."""
    basis = np.eye(len(hierarchy.coefficient_prior[0]))
    effects = project_random_effects(hierarchy, hierarchy.compute_fixed_eta(basis))
    is_exact = np.abs(hierarchy.compute_eta(basis, -effects)).max(axis=(1, 2)) < 1e-12
    return (effects[:, hierarchy.has_effect] * is_exact[:, None]).T


def _compute_participant_directions(hierarchy: Hierarchy, participant_index: int, eta: Floats) -> Floats:
    """Return each random effect's axis, and each parameter per session: alone and along its covariance."""
    units = hierarchy.participant_units[participant_index]
    has_effect = hierarchy.has_effect[participant_index]
    rows, first_indices = np.unique(hierarchy.design.random_effects_matrix[units], axis=0, return_index=True)
    identity, directions = np.eye(hierarchy.free_parameter_count), [np.eye(len(has_effect))[has_effect]]
    for session_direction, unit in zip(np.linalg.pinv(rows).T, units[first_indices], strict=True):
        # The jitter defines a direction for a parameter whose draws are constant so far.
        covariance = np.cov(eta[:, unit].T) + 1e-9 * identity
        normalized = covariance / np.linalg.norm(covariance, axis=1, keepdims=True)
        directions += [np.kron(session_direction, identity), np.kron(session_direction, normalized)]
    return np.vstack(directions)[:, has_effect]


def _compute_directions(hierarchy: Hierarchy, eta: Floats) -> Floats:
    """Return (directions, random effects). Participants with fewer directions cycle through theirs."""
    pooled_eta = eta.reshape(-1, *eta.shape[2:]).astype(float)
    participants = range(len(hierarchy.has_effect))
    blocks = [_compute_participant_directions(hierarchy, index, pooled_eta) for index in participants]
    indices = np.arange(max(map(len, blocks)))
    return np.hstack([block[indices % len(block)] for block in blocks])


@dataclass(frozen=True)
class Proposals:
    """`step_sizes` has shape (directions + group-level parameters, participants)."""

    hierarchy: Hierarchy
    log_sd_matrix: Floats
    centering_matrix: Floats
    directions: Floats
    step_sizes: Floats

    @classmethod
    def from_eta(cls, hierarchy: Hierarchy, eta: Floats) -> Self:
        """Initialize from draws of `eta`, which need not have converged."""
        log_sd_matrix, directions = _compute_log_sd_matrix(hierarchy), _compute_directions(hierarchy, eta)
        centering, group_level_count = _compute_centering_matrix(hierarchy), log_sd_matrix.shape[1]
        centering = np.pad(centering, ((0, 0), (0, group_level_count - centering.shape[1])))
        shape = len(directions) + group_level_count, len(hierarchy.has_effect)
        return cls(hierarchy, log_sd_matrix, centering, directions, np.full(shape, _INITIAL_STEP_SIZE))

    @cached_property
    def update_counts(self) -> Ints:
        """The number of proposals per draw for each row of `step_sizes`."""
        is_direction = np.arange(len(self.step_sizes)) < len(self.directions)
        return np.where(is_direction, _DIRECTION_UPDATE_COUNT, _GROUP_LEVEL_UPDATE_COUNT)

    def adapt_directions(self, eta: Floats) -> Self:
        return replace(self, directions=_compute_directions(self.hierarchy, eta))

    def adapt_step_sizes(self, acceptance_rates: Floats) -> Self:
        # For a normal target, tan(pi / 2 * acceptance rate) is inversely proportional to the step size.
        rates = np.clip(acceptance_rates, 0.03, 0.85)
        factors = np.tan(np.pi / 2 * rates) / np.tan(np.pi / 2 * _TARGET_ACCEPTANCE)
        return replace(self, step_sizes=np.minimum(self.step_sizes * factors, _MAX_STEP_SIZE))

    def to_stan_data(self) -> StanData:
        participant_indices, direction_count = np.nonzero(self.hierarchy.has_effect)[0], len(self.directions)
        updates = [
            np.tile(np.arange(direction_count), _DIRECTION_UPDATE_COUNT),
            np.tile(np.arange(direction_count, len(self.step_sizes)), _GROUP_LEVEL_UPDATE_COUNT),
        ]
        # Interleave the two kinds of update evenly within a draw.
        sort_keys = np.concatenate([np.arange(len(rows)) / len(rows) for rows in updates])
        return {
            "n_moves": len(sort_keys),
            "n_directions": direction_count,
            "n_group_level": self.log_sd_matrix.shape[1],
            "moves": np.concatenate(updates)[np.argsort(sort_keys, kind="stable")] + 1,
            "directions": self.directions * self.step_sizes[:direction_count, participant_indices],
            "group_level_steps": self.step_sizes[direction_count:, 0],
            "own_scaling": self.log_sd_matrix,
            "own_absorbed": self.centering_matrix,
            "participant_of_own": participant_indices + 1,
        }
