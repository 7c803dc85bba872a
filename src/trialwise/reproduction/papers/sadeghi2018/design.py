"""Validation of a study against the paper's design, and selection of the analyzed trials."""

from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.base.arrays import Ints
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS
from trialwise.families.adaptation.task import (
    PHASE_PAIR_COUNTS,
    SADEGHI_GROUPS,
    SADEGHI_TRIAL_COUNT,
    build_sadeghi_schedule,
)
from trialwise.families.adaptation.trial_arrays import DIRECTIONS, MEASURES, TrialArrays
from trialwise.reproduction.papers.common import read_published
from trialwise.reproduction.papers.sadeghi2018.group_means import GroupMeans
from trialwise.reproduction.papers.sadeghi2018.result import get_variant_name
from trialwise.study.plan import Plan

_PRACTICE_TRIAL_COUNT = 40
# The number of trials of Probe 2 that follow its rest break, which the paper excludes.
_EXCLUDED_TRIAL_COUNT = 14
_PHASE_BY_TRIAL = np.repeat(list(PHASE_PAIR_COUNTS), 2 * np.array(list(PHASE_PAIR_COUNTS.values())))


def load_published_values(section: str) -> dict[str, str]:
    """Return the paper's values for one table or figure, by row label."""
    table = read_published("sadeghi2018", "results")
    return dict(table.loc[table["exhibit"] == section, ["row", "published"]].to_numpy())


def get_trial_indices(phase: str, direction: str) -> Ints:
    """Return the indices of a phase's trials in one direction, from 0 at the start of the baseline."""
    return np.flatnonzero(phase == _PHASE_BY_TRIAL)[DIRECTIONS.index(direction) :: 2]


def _summarize_schedule(schedule: pd.DataFrame) -> dict[tuple[str, str], set[float]]:
    """Return the normalized perturbations of each phase and direction, ignoring channel trials."""
    perturbations = (schedule["perturbation"] / schedule["perturbation"].abs().max()).to_numpy()
    perturbations = np.where(schedule["trial_type"] == "channel", np.nan, perturbations)
    return {
        (phase, direction): set(pd.Series(perturbations[get_trial_indices(phase, direction)]).dropna())
        for phase in PHASE_PAIR_COUNTS
        for direction in DIRECTIONS
    }


def select_analyzed_trials(plan: Plan) -> Plan:
    """Drop any familiarization trials, and blank the measures of the last trials of Probe 2."""
    trials = plan.study.trials
    lengths = np.bincount(trials["unit"])
    if invalid_lengths := set(lengths) - {SADEGHI_TRIAL_COUNT, SADEGHI_TRIAL_COUNT + _PRACTICE_TRIAL_COUNT}:
        raise InputError(
            f"The paper's sessions have {SADEGHI_TRIAL_COUNT} trials, after any {_PRACTICE_TRIAL_COUNT} of "
            f"familiarisation, but some here have {format_list(sorted(invalid_lengths))}. Keep the rows of "
            "trials that you exclude, with their measures blank."
        )
    remaining = lengths[trials["unit"]] - TrialArrays.from_trials(trials).trial_index
    measures = {name: trials[name].where(remaining > _EXCLUDED_TRIAL_COUNT) for name in MEASURES}
    trials = trials.assign(**measures)[remaining <= SADEGHI_TRIAL_COUNT].reset_index(drop=True)
    return replace(plan, study=replace(plan.study, trials=trials, inputs=None))


def check_design(plan: Plan) -> None:
    if get_variant_name(plan) not in COUPLING_VARIANTS or plan.config.fixed or plan.config.bounds:
        raise InputError(
            "The paper's results need a coupling model with all of its parameters. Remove `model`, [fixed] "
            "and [bounds] from the config, or use `trialwise estimate`."
        )
    if missing := [name for name in MEASURES if name not in plan.study.trials]:
        raise InputError(f"The paper fits adaptation and error jointly, but the study has no `{missing[0]}`.")
    means = GroupMeans.from_study(select_analyzed_trials(plan).study)
    if tuple(name.upper() for name in means.groups) != SADEGHI_GROUPS:
        expected, actual = format_list(SADEGHI_GROUPS), format_list(means.groups)
        raise InputError(f"The paper's groups are {expected}, but the study has {actual}.")
    if not (np.nanstd(means.compute_means(), axis=0) > 0).all():
        raise InputError("The group means of `adaptation` or of `error` do not vary. Check those columns.")
    for group, (_, schedule) in zip(SADEGHI_GROUPS, means.schedules.groupby("unit"), strict=True):
        if (schedule["direction"] != np.tile(DIRECTIONS, SADEGHI_TRIAL_COUNT // 2)).any():
            raise InputError(f"In {group}, the trials do not alternate from an Out trial to a Return trial.")
        perturbations = _summarize_schedule(schedule)
        for (phase, direction), published in _summarize_schedule(build_sadeghi_schedule(group)).items():
            if perturbations[phase, direction] != published:
                raise InputError(
                    f"In {group}, the {direction} trials of {phase} have the normalized perturbations "
                    f"{perturbations[phase, direction]}, but the paper's are {published}. "
                    "docs/sadeghi2018.md gives each group's schedule."
                )
