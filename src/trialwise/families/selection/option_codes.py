"""The options of a selection study as integer codes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.base.arrays import Ints
from trialwise.io.text import make_natural_sort_key, normalize_label

OPTION_COLUMNS = ("option_1", "option_2")
PROBABILITY_COLUMNS = ("probability_1", "probability_2")


@dataclass(frozen=True)
class ChoiceOptions:
    """The options shown.

    Attributes
    ----------
    labels : list of str
        Sorted, with one spelling for each option across both columns.
    indices : ndarray of shape (n_trials, 2)
        Indices into ``labels``.
    """

    labels: list[str]
    indices: Ints

    @classmethod
    def from_trials(cls, trials: pd.DataFrame) -> Self:
        columns = [pd.Categorical(trials[name]) for name in OPTION_COLUMNS]
        used_labels = [column.categories[np.flatnonzero(np.bincount(column.codes))] for column in columns]
        spelling = {normalize_label(str(name)): str(name) for names in used_labels[::-1] for name in names}
        keys = pd.Index(sorted(spelling, key=make_natural_sort_key))
        indices = [
            keys.get_indexer(column.categories.astype(str).map(normalize_label))[column.codes]
            for column in columns
        ]
        return cls([spelling[key] for key in keys], np.column_stack(indices).astype(np.int64))

    @property
    def pair_codes(self) -> Ints:
        """A code for each trial's unordered pair."""
        first, second = self.indices.T
        codes: Ints = np.minimum(first, second) * len(self.labels) + np.maximum(first, second)
        return codes

    def format_pair(self, pair_code: int) -> str:
        return " vs ".join(self.labels[index] for index in divmod(pair_code, len(self.labels)))


def get_responses(trials: pd.DataFrame) -> Ints:
    """Return the position of the chosen option (1 or 2), or 0 for a missed trial."""
    return trials["response"].to_numpy(dtype=np.int64, na_value=0)


def get_rewards(trials: pd.DataFrame) -> Ints:
    return trials["feedback"].to_numpy(dtype=np.int64, na_value=0)


def select_by_response[T: np.generic](option_values: NDArray[T], response: Ints) -> NDArray[T]:
    """Select the chosen option's column of ``option_values``. The result is arbitrary on a missed trial."""
    return np.where(response == 1, option_values[:, 0], option_values[:, 1])
