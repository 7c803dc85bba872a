"""Condition labels and per-trial arrays of the clock task."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints

# Decreasing, increasing, constant and reversed constant expected value, in the order of stan/clock.
CONDITIONS = ("DEV", "IEV", "CEV", "CEVR")


@dataclass(frozen=True)
class TrialArrays:
    """Arrays with an entry per trial. A block is a run of one unit's trials with one ``block`` label.

    Attributes
    ----------
    block : ndarray
        Numbered from 0 through the whole study.
    trial_index : ndarray
        Within the block, from 0.
    condition : ndarray
        An index into ``CONDITIONS``.
    rt, reward : ndarray
        NaN and 0 on a missed trial.
    """

    unit: Ints
    block: Ints
    trial_index: Ints
    block_length: Ints
    condition: Ints
    rt: Floats
    reward: Floats

    @classmethod
    def from_trials(cls, trials: pd.DataFrame) -> Self:
        unit, label = trials["unit"].to_numpy(dtype=np.int64), pd.factorize(trials["block"])[0]
        is_start = (np.diff(unit, prepend=-1) != 0) | (np.diff(label, prepend=-1) != 0)
        block = np.cumsum(is_start) - 1
        return cls(
            unit=unit,
            block=block,
            trial_index=np.arange(len(unit)) - np.flatnonzero(is_start)[block],
            block_length=np.bincount(block)[block],
            condition=pd.Categorical(trials["condition"]).set_categories(CONDITIONS).codes.astype(np.int64),
            rt=trials["rt"].to_numpy(dtype=float, na_value=np.nan),
            reward=trials["reward"].to_numpy(dtype=float, na_value=0),
        )

    @property
    def block_starts(self) -> Ints:
        """The row index of each block's first trial."""
        return np.flatnonzero(self.trial_index == 0)
