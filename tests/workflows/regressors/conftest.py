import numpy as np
import pytest

import trialwise
from tests.workflows.regressors.imaging_study import CONFIG, INDIVIDUAL_CONFIG


@pytest.fixture(scope="session")
def simulated_study():
    return trialwise.simulate(CONFIG)


@pytest.fixture(scope="session")
def timed_trials(simulated_study):
    """Two scans of 60 trials per participant, with jittered onsets. P01 misses its fifth trial."""
    trials, rng = simulated_study.trials.copy(), np.random.default_rng(0)
    trials["block"] = (trials["trial"] - 1) // 60 + 1
    trials["interval"] = rng.uniform(4, 8, len(trials))
    trials["onset"] = trials.groupby(["participant", "block"])["interval"].cumsum().round(3)
    trials["feedback_onset"] = (trials["onset"] + rng.uniform(1, 3, len(trials))).round(3)
    trials.loc[4, ["response", "feedback"]] = None
    return trials.drop(columns="interval")


@pytest.fixture(scope="session")
def individual_fit(timed_trials):
    return trialwise.estimate(timed_trials, config=INDIVIDUAL_CONFIG)
