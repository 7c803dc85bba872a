"""A study's trials as arrays, with the phases of a session that scores and checks use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.study.indexing import find_first_rows

# In the order of the codes in stan/adaptation.
TRIAL_TYPES = ("null", "field", "channel")
NULL, FIELD, CHANNEL = range(3)
DIRECTIONS = ("out", "return")
MEASURES = ("adaptation", "error")


def _encode_labels(labels: "pd.Series[str]", levels: tuple[str, ...]) -> Ints:
    return pd.Categorical(labels).set_categories(levels).codes.astype(np.int64)


@dataclass(frozen=True)
class TrialArrays:
    """Arrays with an element per trial, sorted by unit.

    Attributes
    ----------
    trial_type, direction : ndarray of int
        Indices into ``TRIAL_TYPES`` and ``DIRECTIONS``. ``direction`` is 0 if the study lacks the column.
    perturbation : ndarray
        0 except on field trials.
    adaptation, error : ndarray
        NaN where not measured. ``error`` is also NaN on channel trials.
    """

    unit: Ints
    trial_type: Ints
    direction: Ints
    perturbation: Floats
    adaptation: Floats
    error: Floats

    @classmethod
    def from_trials(cls, trials: pd.DataFrame) -> Self:
        types = _encode_labels(trials["trial_type"], TRIAL_TYPES)
        values = trials.reindex(columns=["perturbation", *MEASURES]).to_numpy(dtype=float, na_value=np.nan)
        return cls(
            unit=trials["unit"].to_numpy(dtype=np.int64),
            trial_type=types,
            direction=_encode_labels(trials["direction"], DIRECTIONS) if "direction" in trials else 0 * types,
            perturbation=np.where(types == FIELD, values[:, 0], 0),
            adaptation=values[:, 1],
            error=np.where(types == CHANNEL, np.nan, values[:, 2]),
        )

    @property
    def unit_count(self) -> int:
        return int(self.unit[-1]) + 1

    @property
    def is_measured(self) -> Mask:
        return ~(np.isnan(self.adaptation) & np.isnan(self.error))

    @property
    def series_index(self) -> Ints:
        """A distinct index for each combination of unit and direction."""
        return 2 * self.unit + self.direction

    @cached_property
    def trial_index(self) -> Ints:
        """The zero-based index within the unit."""
        return np.arange(len(self.unit)) - find_first_rows(self.unit)[self.unit]

    def find_first_index(self, mask: Mask) -> Floats:
        """Return, for each trial, the lowest ``trial_index`` of its unit in ``mask``, or infinity."""
        rows = find_first_rows(self.unit, mask)[self.unit]
        return np.where(rows < 0, np.inf, self.trial_index[rows])

    def find_last_index(self, mask: Mask) -> Floats:
        """Return, for each trial, the highest ``trial_index`` of its unit in ``mask``, or minus infinity."""
        last_indices = np.full(self.unit_count, -np.inf)
        np.maximum.at(last_indices, self.unit[mask], self.trial_index[mask])
        return np.asarray(last_indices[self.unit])

    @cached_property
    def onset_index(self) -> Floats:
        return self.find_first_index(self.perturbation != 0)

    @cached_property
    def sign(self) -> Floats:
        """The sign of the unit's first perturbation. Multiplying by it removes any counterbalancing."""
        first_rows = find_first_rows(self.unit, self.perturbation != 0)
        return np.where(first_rows < 0, 1, np.sign(self.perturbation[first_rows]))[self.unit]

    @cached_property
    def signed_measures(self) -> dict[str, Floats]:
        """Each of ``MEASURES`` multiplied by ``sign``."""
        return {"adaptation": self.adaptation * self.sign, "error": self.error * self.sign}

    @cached_property
    def exposure_fraction(self) -> Floats:
        """The elapsed fraction of the first exposure, in [0, 1), and NaN outside it.

        The exposure spans the first perturbation to the last one before a null trial or a reversal, including
        channel trials. It excludes a direction that has no field trial in that span.
        """
        is_trained, has_begun = self.perturbation * self.sign > 0, self.trial_index >= self.onset_index
        series = self.series_index
        is_first_series = np.isin(series, series[self.trial_index == self.onset_index])
        stop_index = self.find_first_index(
            has_begun & is_first_series & ~is_trained & (self.trial_type != CHANNEL)
        )
        last_index = self.find_last_index(is_trained & (self.trial_index < stop_index))
        is_exposed = has_begun & (self.trial_index <= last_index)
        is_exposed &= np.isin(series, series[is_exposed & is_trained])
        fraction = np.full(len(is_exposed), np.nan)
        start, end = self.onset_index[is_exposed], self.find_last_index(is_exposed)[is_exposed]
        fraction[is_exposed] = (self.trial_index[is_exposed] - start) / (end - start + 1)
        return fraction

    def compute_unit_means(self, measure: str, mask: Mask) -> Floats:
        """Return each unit's mean of the signed ``measure`` over the trials in ``mask``."""
        values = pd.Series(np.where(mask, self.signed_measures[measure], np.nan))
        return np.asarray(values.groupby(self.unit).mean(), dtype=np.float64)
