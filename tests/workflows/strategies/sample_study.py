"""A small category study with edge cases."""

import pandas as pd

from trialwise.bundled import bundled

# A group label that is also a spreadsheet formula, HTML and matplotlib's mathtext.
MARKUP_LABEL = "=<b>$x$"


def load_sample_trials():
    """Load two blocks of two controls and two patients. One block has no responses."""
    trials = pd.read_csv(bundled("data") / "category.csv", dtype={"block": str})
    trials = trials[trials["participant"].isin(["P01", "P02", "P11", "P12"]) & (trials["trial"] <= 50)]
    is_missed = (trials["participant"] == "P02") & (trials["block"] == "1")
    return trials.assign(response=trials["response"].mask(is_missed)).replace({"group": {"HD": MARKUP_LABEL}})
