"""The model-free scores, in the study's units and signed so that the first perturbation is positive."""

from functools import partial

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Mask
from trialwise.families.adaptation.trial_arrays import CHANNEL, NULL, TrialArrays
from trialwise.spec.family import Score

_MIN_RUN_LENGTH, _AFTEREFFECT_TRIAL_COUNT = 10, 5

_make_score = partial(Score, is_predictive=True, is_optional=True)
_THIRD_TEMPLATE = "The mean {} in the {} third of the first exposure."
_AFTEREFFECT_TEMPLATE = "The mean {} on the first 5 null trials after the first exposure."
SCORES = (
    Score("baseline", "Baseline", "The mean adaptation before the first perturbation."),
    _make_score("early_adaptation", "Early adaptation", _THIRD_TEMPLATE.format("adaptation", "first")),
    _make_score("late_adaptation", "Late adaptation", _THIRD_TEMPLATE.format("adaptation", "last")),
    _make_score("early_error", "Early error", _THIRD_TEMPLATE.format("error", "first")),
    _make_score("late_error", "Late error", _THIRD_TEMPLATE.format("error", "last")),
    _make_score("aftereffect", "Aftereffect", _AFTEREFFECT_TEMPLATE.format("adaptation")),
    _make_score("aftereffect_error", "Aftereffect error", _AFTEREFFECT_TEMPLATE.format("error")),
    _make_score(
        "rebound",
        "Rebound",
        "The mean adaptation in the last run of 10 or more channel trials, from its sixth trial on.",
    ),
    _make_score(
        "rebound_rise", "Rise of the rebound", "The rebound minus the mean of that run's first 2 trials."
    ),
    _make_score("late_rebound", "Late rebound", "The mean adaptation in the last third of that run."),
)


def find_aftereffect_trials(trials: TrialArrays) -> Mask:
    """Select the first null trials after the first exposure, in each exposed direction."""
    is_exposed, series = trials.exposure_fraction >= 0, trials.series_index
    is_washout = (trials.trial_type == NULL) & (trials.trial_index > trials.find_last_index(is_exposed))
    is_washout &= np.isin(series, series[is_exposed])
    washout_number = pd.Series(is_washout).groupby(series).cumsum().to_numpy()
    return np.asarray(is_washout & (washout_number <= _AFTEREFFECT_TRIAL_COUNT))


def find_last_channel_run(trials: TrialArrays) -> tuple[Floats, Floats]:
    """Return each trial's index in its unit's last long run of channel trials (or NaN), and the run length.

    Runs are counted within a direction. Both directions are included if their runs end together.
    """
    series, is_channel = trials.series_index, trials.trial_type == CHANNEL
    run_id = pd.Series(~is_channel).groupby(series).cumsum()
    runs = pd.Series(np.where(is_channel, trials.trial_index, np.nan)).groupby([series, run_id])
    length, end = runs.transform("count").to_numpy(), runs.transform("max").to_numpy()
    is_long = is_channel & (length >= _MIN_RUN_LENGTH) & (end > trials.onset_index)
    index = pd.Series(is_channel).groupby([series, run_id]).cumsum().to_numpy() - 1
    return np.where(is_long & (end >= trials.find_last_index(is_long) - 1), index, np.nan), length
