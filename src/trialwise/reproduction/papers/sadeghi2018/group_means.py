"""Each group's mean on every trial, in the study and in resamples of its participants."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.families.adaptation.trial_arrays import MEASURES, TrialArrays
from trialwise.study.indexing import find_first_rows
from trialwise.study.study import Study

_HIERARCHICAL_HINT = "`trialwise estimate` has no such limit."


@dataclass(frozen=True)
class GroupMeans:
    """A study's measures, with signs flipped so that each participant's first perturbation is positive.

    Attributes
    ----------
    schedules : DataFrame
        The trials of one participant per group. ``unit`` is the index in ``groups``.
    group_index : ndarray of shape (n_participants,)
    measures : ndarray of shape (n_participants, n_trials, n_measures)
        NaN where not measured.
    """

    groups: tuple[str, ...]
    schedules: pd.DataFrame
    group_index: Ints
    measures: Floats

    @classmethod
    def from_study(cls, study: Study) -> Self:
        trials, units = TrialArrays.from_trials(study.trials), study.units
        if len(units) > len(study.participants) or np.ptp(np.bincount(trials.unit)):
            message = "Group means need one session per participant, all of one length."
            raise InputError(f"{message} {_HIERARCHICAL_HINT}")
        group_index, groups = pd.factorize(units.get("group", pd.Series("all", units.index)), sort=True)
        first_units, perturbation = find_first_rows(group_index), trials.perturbation * trials.sign + 0
        codes = np.column_stack([trials.trial_type, trials.direction, perturbation])
        codes = codes.reshape(len(units), -1, 3)
        if len(mismatches := np.argwhere(codes != codes[first_units[group_index]])):
            (unit, trial_index, _), ids = mismatches[0], units["participant"]
            raise InputError(
                f"Group means need one schedule for each group, but {ids[unit]} and "
                f"{ids[first_units[group_index[unit]]]} differ on trial {trial_index + 1} of the session. "
                + _HIERARCHICAL_HINT
            )
        rows = np.arange(len(trials.unit)).reshape(len(units), -1)[first_units].ravel()
        schedules = study.trials.iloc[rows].reset_index(drop=True)
        schedules = schedules.filter(["trial", "trial_type", "direction"])
        schedules = schedules.assign(unit=group_index[trials.unit[rows]], perturbation=perturbation[rows])
        measures = np.column_stack([trials.adaptation, trials.error]) * trials.sign[:, None]
        measures = measures.reshape(len(units), -1, len(MEASURES))
        return cls(tuple(map(str, groups)), schedules, group_index.astype(np.int64), measures)

    def compute_means(self, participant_weights: Ints | int = 1) -> Floats:
        """Return the weighted means, with a row per row of ``schedules`` and a column per measure."""
        weights = (self.group_index == np.arange(len(self.groups))[:, None]) * participant_weights
        sums = np.tensordot(weights, np.nan_to_num(self.measures), 1)
        counts = np.tensordot(weights, ~np.isnan(self.measures), 1)
        means: Floats = (sums / np.where(counts > 0, counts, np.nan)).reshape(-1, len(MEASURES))
        return means

    def resample_means(self, rng: np.random.Generator) -> Floats:
        """Return the means of one bootstrap resample of the participants, stratified by group."""
        group_members = (np.flatnonzero(self.group_index == group) for group in range(len(self.groups)))
        resampled = np.concatenate([rng.choice(indices, len(indices)) for indices in group_members])
        return self.compute_means(np.bincount(resampled, minlength=len(self.group_index)))

    def to_trials(self, mean_sets: Floats) -> pd.DataFrame:
        """Convert stacked results of ``compute_means`` to trials, with a unit for each group of each set."""
        rows = np.tile(np.arange(len(self.schedules)), len(mean_sets))
        trials = self.schedules.iloc[rows].reset_index(drop=True)
        trials["unit"] += len(self.groups) * np.arange(len(mean_sets)).repeat(len(self.schedules))
        trials[list(MEASURES)] = mean_sets.reshape(-1, len(MEASURES))
        return trials
