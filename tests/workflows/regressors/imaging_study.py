"""The settings of a simulated imaging study, and its regressors from an independent implementation."""

import pandas as pd

from tests.families.card_sorting import oracles
from tests.families.card_sorting.harness import to_sessions

# With little forgetting, a prediction error differs clearly from the feedback.
CONFIG = {
    "model": "category-rl",
    "seed": 1,
    "task": {"schedule": "clinical", "max_trials": 120, "rules": 40},
    "simulation": {
        "groups": {"HC": {"participants": 3}},
        "parameters": {"gamma_c": {"median": 0.9}, "tau": {"median": 0.35}, "alpha_c_neg": {"median": 0.5}},
    },
}
PARAMETERS = ["alpha_c_pos", "alpha_c_neg", "gamma_c", "tau"]
INDIVIDUAL_CONFIG = {"model": "category-rl", "seed": 1, "method": "individual", "individual": {"starts": 1}}


def compute_oracle_regressors(trials, theta, **options):
    """Compute the regressors of one session, whose `trials` are in presentation order."""
    (session,) = to_sessions(trials.assign(unit=0))
    return pd.DataFrame(oracles.compute_regressors(session, dict(theta), **options), index=trials.index)
