"""The clock task, for textbook Stan."""

import numpy as np

from trialwise.bundled import bundled
from trialwise.families.clock.trial_arrays import TrialArrays

CASES = {
    "clock": lambda data_directory: (data_directory / "clock-hallquist" / "study.csv", _build_config(4000)),
    "clock-example": lambda _: (bundled("data") / "clock.csv", _build_config(5000)),
}


def _build_config(clock_ms):
    return {"model": "clock", "hierarchy": "classic", "task": {"clock_ms": clock_ms}}


def build_trial_data(plan):
    trials = TrialArrays.from_trials(plan.study.trials)
    return {
        "place": trials.trial_index + 1,
        "answered": np.isfinite(trials.rt).astype(int),
        "rt": np.nan_to_num(trials.rt),
        "reward": trials.reward,
    }
