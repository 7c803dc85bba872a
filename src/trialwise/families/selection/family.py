"""The selection family."""

import pandas as pd

from trialwise.families.selection.models import MODELS
from trialwise.families.selection.schema import SelectionSchema
from trialwise.families.selection.scores import (
    SCORES,
    compute_scores,
    describe_scores,
    tabulate_pair_accuracy,
)
from trialwise.families.selection.task import SelectionTask
from trialwise.spec.family import Family, ScoreFactor


class SelectionFamily(Family[SelectionTask]):
    name = "selection"
    task_class = SelectionTask
    schema = SelectionSchema()
    models = MODELS
    scores = SCORES
    score_factor = ScoreFactor("strategy", ("win_stay", "lose_shift"))
    compute_scores = staticmethod(compute_scores)
    describe_scores = staticmethod(describe_scores)

    def compute_breakdowns(self, trials: pd.DataFrame, task: SelectionTask) -> dict[str, pd.DataFrame]:
        return {"accuracy": tabulate_pair_accuracy(trials, task)}


SELECTION = SelectionFamily()
