"""Conversion of the choice oracles' sessions, in which response 0 is a missed trial, to a trial table."""

import pandas as pd


def build_trials(sessions, columns):
    rows = [(unit, *trial) for unit, session in enumerate(sessions) for trial in session]
    trials = pd.DataFrame(rows, columns=["unit", *columns]).astype({"response": "Int64", "feedback": "Int64"})
    trials.loc[trials["response"] == 0, ["response", "feedback"]] = pd.NA
    return trials
