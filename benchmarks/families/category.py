"""Category learning, for textbook Stan."""

from trialwise.bundled import bundled
from trialwise.families.category import quadratics
from trialwise.families.category.options import get_default_orientation
from trialwise.families.category.orientations import ORIENTATIONS
from trialwise.families.category.stimuli import StimulusSpace

CONFIG = {"model": "scovis-cooperation", "hierarchy": "classic"}
CASES = {"category-example": lambda _: (bundled("data") / "category.csv", CONFIG)}


def build_trial_data(plan):
    space, trials = StimulusSpace(plan.options.stimuli), plan.study.trials
    orientation = ORIENTATIONS["unidimensional"][
        get_default_orientation("unidimensional", plan.options, space)
    ]
    points, response = space.extract_points(trials), space.encode_labels(trials["response"])
    return {
        "x": points[:, 0],
        "y": points[:, 1],
        "ruled": points @ [orientation.x, orientation.y],
        "side": orientation.side,
        "answered": (response > 0).astype(float),
        "answered_a": (response == 1).astype(float),
        "basis": quadratics.compute_basis(space),
    }
