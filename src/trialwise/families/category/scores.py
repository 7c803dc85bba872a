"""The model-free scores of category learning."""

from functools import partial

from trialwise.families.category.stimuli import AXES
from trialwise.spec.family import Score

_make_predictive_score = partial(Score, is_predictive=True)
_AXIS_TEMPLATE = (
    "The correlation of responding B with {0}. A rule on {0} alone gives it the larger magnitude."
)
SCORES = (
    _make_predictive_score("accuracy", "Accuracy", "The proportion of correct responses."),
    _make_predictive_score("accuracy_a", "Accuracy on A", "Accuracy on the stimuli of category A."),
    _make_predictive_score("accuracy_b", "Accuracy on B", "Accuracy on the stimuli of category B."),
    Score("share_a", "Proportion of A", "The proportion of responses that are A."),
    *(
        _make_predictive_score(f"use_of_{axis}", f"Use of {axis}", _AXIS_TEMPLATE.format(axis))
        for axis in AXES
    ),
    _make_predictive_score(
        "repeat_rate", "Repeat rate", "The proportion of responses equal to the previous one."
    ),
)
