"""A synthetic selection study of 6 controls and 6 patients, for tests of participant-level data."""

import re
import tomllib

import pandas as pd

IDS = [f"P{index:02}" for index in range(12)]
GROUPS = ["HC"] * 6 + ["PD"] * 6
AGES = [61, 72, 58, 66, 70, 55, 63, 79, 68, 74, 59, 65]


def make_trials(sessions=("1",), **participant_columns):
    participants = pd.DataFrame({"participant": IDS, "group": GROUPS, **participant_columns})
    trials = pd.DataFrame({"trial": [1, 2, 3], "option_1": "A", "option_2": "B"})
    trials = trials.assign(response=[1, 2, 1], feedback=[1, 0, 1])
    return participants.merge(pd.DataFrame({"session": sessions}), how="cross").merge(trials, how="cross")


def make_participants(**columns):
    return pd.DataFrame({"participant": IDS, **columns})


def parse_suggestion(message, key):
    """Parse the setting in `message` that starts with `key`, as if pasted into a config."""
    return tomllib.loads(re.search(rf"`({key}\b[^`]* = [^`]*|{key} = [^`]*)`", message)[1])
