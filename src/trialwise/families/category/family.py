"""The category family. Its optional modules are imported on use, so that reading a study stays fast."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.base.progress import Progress
from trialwise.families.category.dynamic_covis import DynamicCovis
from trialwise.families.category.models import MODELS
from trialwise.families.category.schema import CategorySchema
from trialwise.families.category.scores import SCORES
from trialwise.families.category.stimuli import AXES
from trialwise.families.category.task import CategoryTask
from trialwise.spec.family import Family, ScoreFactor
from trialwise.study.plan import Plan
from trialwise.study.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from trialwise.inference.cmdstan.program import Program
    from trialwise.inference.optimization.individual import IndividualEstimates


class CategoryFamily(Family[CategoryTask]):
    name = "category"
    unit = "block"
    simulators = (DynamicCovis(),)
    task_class = CategoryTask
    schema = CategorySchema()
    models = MODELS
    scores = SCORES
    score_factor = ScoreFactor("category", ("accuracy_a", "accuracy_b"))

    def compute_scores(self, trials: pd.DataFrame, task: CategoryTask) -> pd.DataFrame:
        unit = trials["unit"]
        # 0 for A, 1 for B, and NaN for a missed response.
        category = pd.Series(pd.Categorical(trials["category"]).codes, unit.index)
        response_codes = pd.Series(pd.Categorical(trials["response"]).codes, unit.index)
        response = response_codes.where(response_codes >= 0)
        is_correct = 1 - (response - category).abs()
        indicators = {
            "accuracy": is_correct,
            "accuracy_a": is_correct.where(category == 0),
            "accuracy_b": is_correct.where(category == 1),
            "share_a": 1 - response,
            "repeat_rate": 1 - response.groupby(unit).diff().abs(),
        }
        table = pd.DataFrame(indicators).groupby(unit).mean()
        answered = trials[AXES].assign(response=response).where(response.notna())
        centered = answered - answered.groupby(unit).transform("mean")
        variance = (centered**2).groupby(unit).mean()
        for axis in AXES:
            covariance = (centered[axis] * centered["response"]).groupby(unit).mean()
            variance_product = (variance[axis] * variance["response"]).replace(0, np.nan)
            table[f"use_of_{axis}"] = covariance / variance_product**0.5
        missed_counts = response.isna().groupby(unit).sum()
        return table[self.score_names].assign(n_trials=unit.groupby(unit).size(), n_missed=missed_counts)

    def describe_scores(self, trials: pd.DataFrame, task: CategoryTask) -> tuple[str, ...]:
        a, b = pd.Categorical(trials["category"]).categories
        messages = [] if (a, b) == ("A", "B") else [f"In the scores, A is {a!r} and B is {b!r}."]
        if missed_count := trials["response"].isna().sum():
            messages.append(f"All scores exclude missed trials ({missed_count:,} of {len(trials):,}).")
        if (accuracy := self.compute_scores(trials, task)["accuracy"].mean()) < 0.4:
            hint = "Check that `response` is the chosen category."
            messages.append(f"Mean accuracy is only {accuracy:.0%}. {hint}")
        return tuple(messages)

    def fit_units(
        self, plan: Plan, program: "Program", seed: int, progress: Progress
    ) -> "IndividualEstimates":
        from trialwise.families.category.optimization.nested_fits import NestedFitter

        return NestedFitter(program, seed, progress).fit_plan(plan)

    def compute_decision_bounds(self, plan: Plan, estimates: pd.DataFrame) -> pd.DataFrame:
        from trialwise.families.category.decision_bounds import tabulate_decision_bounds

        return tabulate_decision_bounds(plan, estimates)

    def plot_decision_bounds(self, study: Study, bounds: pd.DataFrame, units: Sequence[int]) -> "Figure":
        from trialwise.families.category.plots import plot_decision_bounds

        return plot_decision_bounds(study, bounds, units)


CATEGORY = CategoryFamily()
