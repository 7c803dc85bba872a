"""The adaptation family."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.base.text import format_count
from trialwise.families.adaptation.kinematics import REACH_IMPORTER
from trialwise.families.adaptation.models import MODELS
from trialwise.families.adaptation.schema import AdaptationSchema
from trialwise.families.adaptation.scores import SCORES, find_aftereffect_trials, find_last_channel_run
from trialwise.families.adaptation.task import AdaptationTask
from trialwise.families.adaptation.trial_arrays import DIRECTIONS, MEASURES, TrialArrays
from trialwise.spec.family import Family, ScoreFactor
from trialwise.study.plan import Plan

if TYPE_CHECKING:
    from trialwise.report.result import RunStatus
    from trialwise.report.sections import Section

_RUN_ONSET_LENGTH, _REBOUND_START_INDEX, _BIN_SIZE = 2, 5, 10


class AdaptationFamily(Family[AdaptationTask]):
    name = "adaptation"
    task_class = AdaptationTask
    schema = AdaptationSchema()
    importers = (REACH_IMPORTER,)
    models = MODELS
    scores = SCORES
    score_factor = ScoreFactor("phase", ("early_adaptation", "late_adaptation"))

    def compute_scores(self, trials: pd.DataFrame, task: AdaptationTask) -> pd.DataFrame:
        arrays = TrialArrays.from_trials(trials)
        is_early, is_late = arrays.exposure_fraction < 1 / 3, arrays.exposure_fraction >= 2 / 3
        is_aftereffect = find_aftereffect_trials(arrays)
        run_index, run_length = find_last_channel_run(arrays)
        average_adaptation = partial(arrays.compute_unit_means, "adaptation")
        average_error = partial(arrays.compute_unit_means, "error")
        rebound = average_adaptation(run_index >= _REBOUND_START_INDEX)
        scores = {
            "baseline": average_adaptation(arrays.trial_index < arrays.onset_index),
            "early_adaptation": average_adaptation(is_early),
            "late_adaptation": average_adaptation(is_late),
            "early_error": average_error(is_early),
            "late_error": average_error(is_late),
            "aftereffect": average_adaptation(is_aftereffect),
            "aftereffect_error": average_error(is_aftereffect),
            "rebound": rebound,
            "rebound_rise": rebound - average_adaptation(run_index < _RUN_ONSET_LENGTH),
            "late_rebound": average_adaptation(run_index >= 2 * run_length / 3),
            "n_trials": np.bincount(arrays.unit),
            "n_measured": np.bincount(arrays.unit, arrays.is_measured).astype(int),
        }
        return pd.DataFrame(scores, index=pd.RangeIndex(arrays.unit_count, name="unit"))

    def describe_scores(self, trials: pd.DataFrame, task: AdaptationTask) -> tuple[str, ...]:
        arrays, messages = TrialArrays.from_trials(trials), []
        if count := len(np.unique(arrays.unit[arrays.sign < 0])):
            messages.append(
                f"The first perturbation is negative in {format_count(count, 'session')}, whose signs are "
                "flipped in scores and plots."
            )
        if count := int((~arrays.is_measured).sum()):
            messages.append(
                f"Nothing was measured on {count:,} of {len(trials):,} trials, which still update the model."
            )
        return tuple(messages)

    def compute_breakdowns(self, trials: pd.DataFrame, task: AdaptationTask) -> dict[str, pd.DataFrame]:
        """Average the signed measures in bins of ``_BIN_SIZE`` trials, within each unit and direction."""
        arrays = TrialArrays.from_trials(trials)
        keys = pd.DataFrame({"unit": arrays.unit})
        if "direction" in trials:
            keys["direction"] = np.array(DIRECTIONS)[arrays.direction]
        keys["bin"] = keys.groupby(list(keys)).cumcount() // _BIN_SIZE + 1
        measures = pd.DataFrame(arrays.signed_measures)[[name for name in MEASURES if name in trials]]
        return {"bins": measures.groupby([keys[name] for name in keys]).mean().dropna(how="all")}

    def plot_time_courses(
        self, plan: Plan, means: pd.DataFrame, estimates: pd.DataFrame, status: "RunStatus"
    ) -> "list[Section]":
        # Imported on use, so that reading a study does not import matplotlib.
        from trialwise.families.adaptation.plots import build_time_course_sections

        return build_time_course_sections(plan, means, estimates, status)


ADAPTATION = AdaptationFamily()
