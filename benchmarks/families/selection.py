"""Probabilistic selection, for textbook Stan."""

from trialwise.bundled import bundled
from trialwise.families.selection.option_codes import ChoiceOptions, select_by_response

CONFIG = {
    "hierarchy": "classic",
    "formula": "~ group + medication + (1 + medication || participant)",
    "reference": {"group": "PD"},
    "task": {"schedule": "standard"},
}
CASES = {
    "selection": lambda data_directory: (data_directory / "selection-mccoy" / "study.csv", CONFIG),
    "selection-example": lambda _: (bundled("data") / "selection.csv", CONFIG),
}


def build_trial_data(plan):
    trials = plan.study.trials
    options, response = ChoiceOptions.from_trials(trials), trials["response"].to_numpy(dtype=int)
    return {
        "n_options": len(options.labels),
        "chosen": select_by_response(options.indices, response) + 1,
        "other": select_by_response(options.indices, 3 - response) + 1,
        "feedback": trials["feedback"].to_numpy(dtype=int),
    }
