"""Dual-rate motor adaptation, for textbook Stan."""

import numpy as np

from trialwise.bundled import bundled
from trialwise.families.adaptation.trial_arrays import CHANNEL, TrialArrays

CONFIG = {"model": "dual-rate", "hierarchy": "classic"}
CASES = {
    "adaptation": lambda data_directory: (data_directory / "adaptation-thart" / "study.csv", CONFIG),
    "adaptation-example": lambda _: (bundled("data") / "adaptation.csv", CONFIG),
}


def build_trial_data(plan):
    trials, options = TrialArrays.from_trials(plan.study.trials), plan.options
    (measured_indices,) = np.nonzero(~np.isnan(trials.adaptation))
    return {
        "channel": (trials.trial_type == CHANNEL).astype(int),
        "perturbation": trials.perturbation / options.perturbation_size,
        "n_measured": len(measured_indices),
        "measured": measured_indices + 1,
        "measured_session": trials.unit[measured_indices] + 1,
        "adaptation": trials.adaptation[measured_indices] / options.full_adaptation,
    }
