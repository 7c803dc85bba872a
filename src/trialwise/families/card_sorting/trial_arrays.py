"""Card-sorting trials as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.base.arrays import Ints, Mask

CATEGORIES = ("color", "shape", "number")
KEY_COLUMNS = tuple(f"{category}_key" for category in CATEGORIES)
KEY_COUNT = 4


def get_matching_keys(trials: pd.DataFrame) -> Ints:
    """Return the key that matches the card, of shape (trials, categories)."""
    return trials[list(KEY_COLUMNS)].to_numpy(dtype=np.int64)


def get_responses(trials: pd.DataFrame) -> Ints:
    """Return the key pressed, or 0 for a missed trial."""
    return trials["response"].fillna(0).to_numpy(dtype=np.int64)


@dataclass(frozen=True)
class TrialArrays:
    """The arrays that scoring uses, with trials on the last axis.

    Attributes
    ----------
    keys, is_match : ndarray of shape (n_categories, n_trials)
        The key that matches the card, and whether it was pressed.
    response : ndarray
        The key pressed, or 0 for a missed trial, which is neither correct nor incorrect.
    """

    unit_starts: Ints
    keys: Ints
    is_match: Mask
    response: Ints
    is_correct: Mask
    is_incorrect: Mask

    @classmethod
    def from_trials(cls, trials: pd.DataFrame) -> Self:
        keys, response = np.ascontiguousarray(get_matching_keys(trials).T), get_responses(trials)
        feedback = trials["feedback"].to_numpy(dtype=np.int8, na_value=-1)
        return cls(
            unit_starts=np.flatnonzero(np.diff(trials["unit"].to_numpy(dtype=np.int64), prepend=-1)),
            keys=keys,
            is_match=keys == response,
            response=response,
            is_correct=(feedback == 1) & (response > 0),
            is_incorrect=(feedback == 0) & (response > 0),
        )

    @property
    def unit_ends(self) -> Ints:
        """The exclusive end index of each unit."""
        return np.append(self.unit_starts, len(self.response))[1:]

    def count_by_unit(self, mask: Mask) -> Ints:
        counts: Ints = np.add.reduceat(mask, self.unit_starts, dtype=np.int64)
        return counts

    def lag_values[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Shift ``values`` by one trial, with zero or False on each unit's first trial."""
        shifted = np.roll(values, 1, axis=-1)
        shifted[..., self.unit_starts] = 0
        return shifted
