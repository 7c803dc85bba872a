"""The clock family."""

import pandas as pd

from trialwise.families.clock.models import MODELS
from trialwise.families.clock.schema import ClockSchema
from trialwise.families.clock.scores import SCORES, compute_scores, describe_scores, tabulate_binned_rts
from trialwise.families.clock.task import ClockTask
from trialwise.spec.family import Family, ScoreFactor


class ClockFamily(Family[ClockTask]):
    name = "clock"
    task_class = ClockTask
    schema = ClockSchema()
    models = MODELS
    scores = SCORES
    score_factor = ScoreFactor("learning", ("dev_speeding", "iev_slowing"))
    compute_scores = staticmethod(compute_scores)
    describe_scores = staticmethod(describe_scores)

    def compute_breakdowns(self, trials: pd.DataFrame, task: ClockTask) -> dict[str, pd.DataFrame]:
        return {"bins": tabulate_binned_rts(trials)}


CLOCK = ClockFamily()
