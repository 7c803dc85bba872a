"""The order in which stan/program.stan reads units and trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.cmdstan.program import StanData
from trialwise.spec.model import EncodedTrials

# Sizes that only some modes use, and that default to zero. Stan needs no data for an empty array.
# Reordering the keys of the Stan data can change the last bits of Stan's output, and so seeded draws.
_OPTIONAL_SIZES = (
    *("n_schedule", "n_outcomes"),
    *("n_free", "n_columns", "n_own_columns", "n_participants", "n_own", "n_sds", "n_spreads"),
    *("most_own", "n_bends", "n_splits", "n_raw"),
    *("n_values", "n_kept", "n_moves", "n_directions", "n_group_level"),
)


class ProgramMode(IntEnum):
    SAMPLE = 1
    EVALUATE = 2
    SIMULATE = 3
    AVERAGE = 4
    METROPOLIS = 5


@dataclass(frozen=True)
class PackedTrials:
    """Trials in time-major order, so that Stan can vectorize over units.

    Attributes
    ----------
    unit_order : ndarray
        The original unit indices, by decreasing trial count.
    trial_rows : ndarray
        The original row of each packed trial.
    segments : ndarray of shape (n_segments, 2)
        The numbers of units and time steps in each run of steps with the same active units.
    shard_offsets : ndarray of shape (n_shards + 1, 3)
        The cumulative numbers of units, trials and segments.
    """

    unit_order: Ints
    trial_rows: Ints
    segments: Ints
    shard_offsets: Ints

    def unpack_matrices(self, rows: Floats) -> Floats:
        """Convert Stan's column-major matrices to (sets, units, columns), in the original unit order."""
        matrices = rows.reshape(len(rows), -1, len(self.unit_order)).transpose(0, 2, 1)
        return matrices[:, np.argsort(self.unit_order)]


def pack_trials(unit_indices: Ints, units: Ints | None = None) -> PackedTrials:
    """Pack all units, or only `units`, which may repeat. `unit_indices` is per trial, and must be sorted."""
    lengths = np.bincount(unit_indices)
    first_rows = np.cumsum(lengths) - lengths
    if units is not None:
        lengths, first_rows = lengths[units], first_rows[units]
    order, ends = np.argsort(-lengths, kind="stable"), np.unique(lengths)
    active_counts = len(lengths) - np.searchsorted(np.sort(lengths), ends)
    segments = np.column_stack([active_counts, np.diff(ends, prepend=0)])
    rows = [
        (first_rows[order[:unit_count]] + np.arange(end - step_count, end)[:, None]).ravel()
        for (unit_count, step_count), end in zip(segments, ends, strict=True)
    ]
    sizes = [len(order), lengths.sum(), len(segments)]
    return PackedTrials(order, np.concatenate(rows), segments, np.array([[0, 0, 0], sizes]))


def pack_trial_shards(unit_indices: Ints, units: Ints, shards: Sequence[Ints]) -> PackedTrials:
    """Pack each shard separately. A shard lists indices into `units`, and may be empty."""
    parts = [(shard, pack_trials(unit_indices, units[shard])) for shard in shards if len(shard)]
    sizes = np.zeros((len(shards) + 1, 3), dtype=np.int64)
    sizes[1:][[len(shard) > 0 for shard in shards]] = [part.shard_offsets[-1] for _, part in parts]
    return PackedTrials(
        np.concatenate([shard[part.unit_order] for shard, part in parts]),
        np.concatenate([part.trial_rows for _, part in parts]),
        np.concatenate([part.segments for _, part in parts]),
        np.cumsum(sizes, axis=0),
    )


def build_trial_data(
    mode: ProgramMode, encoded: EncodedTrials, packed_trials: PackedTrials, theta_size: int
) -> StanData:
    return {
        **dict.fromkeys(_OPTIONAL_SIZES, 0),
        "mode": mode,
        "n_units": len(packed_trials.unit_order),
        "n_slots": theta_size,
        "n_trials": len(packed_trials.trial_rows),
        "n_codes": encoded.codes.shape[1],
        "n_measures": encoded.measures.shape[1],
        "n_stages": len(packed_trials.segments),
        "n_switches": len(encoded.model_constants),
        "codes": encoded.codes[packed_trials.trial_rows],
        "measures": encoded.measures[packed_trials.trial_rows] if encoded.measures.size else [],
        "stages": packed_trials.segments,
        "n_shards": len(packed_trials.shard_offsets) - 1,
        "n_sets": 1,
        "shards": packed_trials.shard_offsets,
        "switches": encoded.model_constants,
        "slot_constant": np.zeros(theta_size),
    }
