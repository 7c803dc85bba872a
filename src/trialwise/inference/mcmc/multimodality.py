"""Participants with a bimodal posterior, each split into a mixture of two components.

stan/hierarchy/splits.stanfunctions explains the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.approximation.gaussian_posterior import Hierarchy

_MAX_PARTITIONS = 16
# The lag of the autocorrelations, in draws.
_LAG = 3
# In pooled SDs. The two halves of a normal distribution are 2.65 apart.
_MIN_MODE_SEPARATION = 2.9
_MIN_DRAWS_PER_MODE = 12
# A steeper gating function would force a small step size.
_MAX_GATING_SLOPE = 3.0


@dataclass(frozen=True)
class ModePartition:
    """A logistic gating function over one participant's eta, of shape (units, parameters)."""

    participant_index: int
    weights: Floats
    offset: float

    def compute_gating_logit(self, eta: Floats) -> Floats:
        """Compute the logit of the second component's weight."""
        return np.tensordot(eta, self.weights) + self.offset


def _find_two_means_threshold(values: Floats) -> tuple[float, float, float]:
    """Return the two-means threshold, the difference of the two means, and the pooled SD."""
    sorted_values = np.sort(values - values.mean())
    lower_counts = np.arange(_MIN_DRAWS_PER_MODE, len(values) - _MIN_DRAWS_PER_MODE + 1)
    lower_sums = np.cumsum(sorted_values)[lower_counts - 1]
    lower_means, upper_means = lower_sums / lower_counts, -lower_sums / (len(values) - lower_counts)
    between_variances = -lower_means * upper_means
    best_index = between_variances.argmax()
    lower, upper = lower_means[best_index], upper_means[best_index]
    pooled_sd = np.sqrt(max(sorted_values.var() - between_variances[best_index], 1e-12))
    return values.mean() + (lower + upper) / 2, upper - lower, pooled_sd


def _compute_partition_directions(participant_eta: Floats) -> Floats:
    """Return the slowest-mixing direction, then one direction per parameter across all units."""
    chain_count, draw_count, unit_count, parameter_count = participant_eta.shape
    flat_eta = participant_eta.reshape(chain_count, draw_count, -1)
    scale = flat_eta.std(axis=(0, 1)) + 1e-12
    standardized = (flat_eta - flat_eta.mean(axis=(0, 1))) / scale
    autocovariance = np.tensordot(standardized[:, _LAG:], standardized[:, :-_LAG], axes=([0, 1], [0, 1]))
    slowest_direction = np.linalg.eigh(autocovariance + autocovariance.T)[1][:, -1] / scale
    directions = np.vstack([slowest_direction, np.tile(np.eye(parameter_count), unit_count)])
    return directions.reshape(-1, unit_count, parameter_count)


def _find_slowest_partition(
    participant: int, eta: Floats, mean_eta: Floats
) -> tuple[float, ModePartition | None]:
    """Return the highest autocorrelation of a mode indicator, and the partition that defines it."""
    max_autocorrelation, partition = 0.0, None
    # Subtracting the mean over units avoids attributing slow group-level mixing to this participant.
    for direction in _compute_partition_directions(eta - mean_eta):
        projection = np.tensordot(eta, direction)
        threshold, separation, pooled_sd = _find_two_means_threshold(projection.ravel())
        is_above = projection > threshold
        indicator = is_above - is_above.mean()
        autocovariance = np.mean(indicator[:, _LAG:] * indicator[:, :-_LAG])
        autocorrelation = float(autocovariance / (indicator.var() + 1e-12))
        if separation > _MIN_MODE_SEPARATION * pooled_sd and autocorrelation > max_autocorrelation:
            # The second component covers the less visited mode.
            sign = 1 if is_above.mean() < 0.5 else -1
            slope = min(separation / pooled_sd, _MAX_GATING_SLOPE) / pooled_sd * sign
            partition = ModePartition(participant, slope * direction, -slope * threshold)
            max_autocorrelation = autocorrelation
    return max_autocorrelation, partition


def find_partitions(
    hierarchy: Hierarchy, eta: Floats, partitions: Sequence[ModePartition], min_autocorrelation: float
) -> tuple[ModePartition, ...]:
    """Extend `partitions` by those found in `eta`, of shape (chains, draws, units, parameters)."""
    mean_eta = eta.mean(axis=2, keepdims=True, dtype=float)
    split_participants = {partition.participant_index for partition in partitions}
    candidates = [
        _find_slowest_partition(participant, eta[:, :, units], mean_eta)
        for participant, units in enumerate(hierarchy.participant_units)
        if participant not in split_participants
    ]
    new_partitions = [
        partition
        for autocorrelation, partition in sorted(candidates, key=lambda candidate: -candidate[0])
        if partition and autocorrelation > min_autocorrelation
    ]
    return (*partitions, *new_partitions)[: min(_MAX_PARTITIONS, len(hierarchy.has_effect) // 2)]


@dataclass(frozen=True)
class MixtureAugmentation:
    """A hierarchy with a duplicate of each split participant appended.

    In partition ``i``, the original is component ``2 * i + 1`` and the duplicate is ``2 * i + 2``.
    Participants who are not split have component 0.
    """

    original_hierarchy: Hierarchy
    partitions: tuple[ModePartition, ...] = ()

    def get_partition_units(self, partition: ModePartition) -> Ints:
        return self.original_hierarchy.participant_units[partition.participant_index]

    @cached_property
    def source_units(self) -> Ints:
        """The original index of each augmented unit."""
        original_units = np.arange(self.original_hierarchy.unit_count)
        return np.concatenate([original_units, *map(self.get_partition_units, self.partitions)])

    @cached_property
    def source_participants(self) -> Ints:
        """The original index of each augmented participant."""
        duplicates = np.array([partition.participant_index for partition in self.partitions], dtype=np.int64)
        return np.concatenate([np.arange(len(self.original_hierarchy.has_effect)), duplicates])

    @cached_property
    def hierarchy(self) -> Hierarchy:
        design = self.original_hierarchy.design
        duplicate_indices = [
            np.full(len(self.get_partition_units(partition)), index)
            for index, partition in enumerate(self.partitions, len(self.original_hierarchy.has_effect))
        ]
        augmented_design = replace(
            design,
            fixed_effects_matrix=design.fixed_effects_matrix[self.source_units],
            random_effects_matrix=design.random_effects_matrix[self.source_units],
            participant_index=np.concatenate([design.participant_index, *duplicate_indices]),
            sd_group_index=design.sd_group_index[self.source_participants],
        )
        return Hierarchy(augmented_design, self.original_hierarchy.parameters)

    @cached_property
    def participant_components(self) -> Ints:
        components = np.zeros_like(self.source_participants)
        original_count = len(self.original_hierarchy.has_effect)
        components[self.source_participants[original_count:]] = 2 * np.arange(len(self.partitions)) + 1
        components[original_count:] = 2 * np.arange(len(self.partitions)) + 2
        return components

    @property
    def unit_components(self) -> Ints:
        return self.participant_components[self.hierarchy.design.participant_index]

    @property
    def component_partitions(self) -> list[ModePartition]:
        """The gating function of each component, from component 1."""
        return [
            ModePartition(partition.participant_index, sign * partition.weights, sign * partition.offset)
            for partition in self.partitions
            for sign in (-1, 1)
        ]

    def draw_components(self, eta: Floats, component_log_density: Floats, rng: np.random.Generator) -> Floats:
        """Reduce `eta`, of shape (draws, augmented units, parameters), to the original units."""
        selected_eta = eta[:, : self.original_hierarchy.unit_count].copy()
        probabilities = expit(component_log_density[:, 1::2] - component_log_density[:, ::2])
        is_duplicate = rng.random((len(eta), len(self.partitions))) < probabilities
        for index, partition in enumerate(self.partitions):
            rows = np.flatnonzero(is_duplicate[:, index])[:, None]
            duplicate_units = np.flatnonzero(self.unit_components == 2 * index + 2)
            selected_eta[rows, self.get_partition_units(partition)] = eta[rows, duplicate_units]
        return selected_eta
