"""The perpendicular error and force compensation of Sadeghi et al. (2018), computed from raw samples.

A field of gain k applies (fx, fy) = k (vy, -vx), which points to the right of the hand's path if k > 0.
Rightward is therefore positive throughout, and both measures have the sign of the perturbation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.base.errors import InputError
from trialwise.families.adaptation.samples import ReachSamples, read_samples
from trialwise.io.raw_table import RawTable
from trialwise.io.schema import Importer
from trialwise.io.text import to_text_column
from trialwise.spec.config import Config

# The proportion of peak speed above which the hand counts as moving.
_MOVEMENT_THRESHOLD = 0.05


@dataclass(frozen=True)
class Kinematics:
    samples: ReachSamples

    @cached_property
    def _forward_axis(self) -> Floats:
        """The unit vector from start to target, of shape (2, n_samples), and NaN if they coincide."""
        line = self.samples.target - self.samples.start
        length = np.hypot(*line.T)
        return np.asarray((line / np.where(length > 0, length, np.nan)[:, None])[self.samples.reach_index].T)

    def _project_rightward(self, vectors: Floats) -> Floats:
        return np.asarray(vectors[:, 0] * self._forward_axis[1] - vectors[:, 1] * self._forward_axis[0])

    def _find_max_indices(self, values: Floats) -> Ints:
        """Return the index of the sample with the largest value in each reach."""
        return pd.Series(np.nan_to_num(values)).groupby(self.samples.reach_index).idxmax().to_numpy()

    @cached_property
    def is_channel(self) -> Mask:
        return (self.samples.schedule["trial_type"] == "channel").to_numpy()

    @cached_property
    def gain(self) -> Floats:
        """For each reach, the magnitude of its participant's largest field in the file."""
        participants = self.samples.raw_table.columns["participant"]
        magnitudes = self.samples.schedule["perturbation"].abs()
        gain = magnitudes.groupby(participants).transform("max").to_numpy(dtype=float)
        if not (gain > 0).all():
            raise InputError(
                f"{self.samples.raw_table.name}: `perturbation` is always 0 for participant "
                f"{participants[int((~(gain > 0)).argmax())]}, so the ideal force is unknown. Give the "
                "field's gain in N s/m, if necessary on the channel trials."
            )
        return gain

    @cached_property
    def speed(self) -> Floats:
        """The component of the velocity toward the target."""
        return np.asarray((self.samples.velocity.T * self._forward_axis).sum(axis=0))

    @cached_property
    def peak_index(self) -> Ints:
        return self._find_max_indices(self.speed)

    @cached_property
    def force(self) -> Floats:
        return self._project_rightward(self.samples.force)

    @cached_property
    def ideal_force(self) -> Floats:
        """The force of a positive field, which equals the channel wall's force under full compensation."""
        return self.gain[self.samples.reach_index] * self.speed

    def compute_error(self) -> Floats:
        """Return each reach's largest deviation from the straight line, with its sign."""
        displacement = self.samples.position - self.samples.start[self.samples.reach_index]
        deviation = self._project_rightward(displacement)
        return deviation[self._find_max_indices(np.abs(deviation))]

    def compute_compensation(self) -> Floats:
        """Return each reach's slope through the origin of force on ideal force, during the movement."""
        reach = self.samples.reach_index
        is_moving = self.speed > _MOVEMENT_THRESHOLD * self.speed[self.peak_index][reach]
        segment = np.cumsum(~is_moving)
        ideal = np.where(is_moving & (segment == segment[self.peak_index][reach]), self.ideal_force, 0)
        squares = np.bincount(reach, ideal**2)
        slopes: Floats = np.bincount(reach, ideal * self.force) / np.where(squares > 0, squares, np.nan)
        return slopes

    def tabulate_reaches(self) -> RawTable:
        """Return a row per reach. The perturbation is divided by the gain, to match the compensation."""
        raw_table, schedule = self.samples.raw_table, self.samples.schedule
        is_field = schedule["trial_type"] == "field"
        measures = {
            "perturbation": (schedule["perturbation"] / self.gain).where(is_field, 0),
            "adaptation": np.where(self.is_channel, self.compute_compensation(), np.nan),
            "error": np.where(self.is_channel, np.nan, self.compute_error()),
        }
        columns = {name: to_text_column(np.asarray(values).round(8)) for name, values in measures.items()}
        numeric_cells = frozenset().union(*(cells.cat.categories for cells in columns.values()))
        columns = raw_table.columns | columns
        return replace(raw_table, headers=tuple(columns), columns=columns, numeric_cells=numeric_cells)


def _summarize_reaches(path: Path, config: Config) -> RawTable:
    return Kinematics(read_samples(path, config)).tabulate_reaches()


REACH_IMPORTER = Importer("reaches", summarize_export=_summarize_reaches)
