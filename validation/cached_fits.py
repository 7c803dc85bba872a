"""A cache of fits, so that a repeated check does not sample again."""

import trialwise
from trialwise.inference.posterior.storage import write_tree
from trialwise.io.directories import open_output_directory


def load_or_fit(trials, config, seed, output_directory):
    """Load the fit, or compute it and save only its draws, since a report takes as long as a small fit."""
    if not output_directory.exists():
        with open_output_directory(output_directory) as workspace:
            fit = trialwise.estimate(trials, config=config, seed=seed)
            write_tree(fit.idata, workspace.staging_directory)
    return trialwise.load(output_directory)
