"""The design requirements of Culbreth et al. (2023), and the order of its tables and figures."""

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.clock.models import CULBRETH_CITATION, MODELS
from trialwise.report.sections import Section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.papers.culbreth2023 import behavior, correlations, exploration, parameters
from trialwise.reproduction.papers.culbreth2023.participant_data import (
    PRIMARY_PARAMETERS,
    ParticipantData,
    select_regression_measures,
)
from trialwise.study.clinical import get_participant_groups
from trialwise.study.plan import Plan
from trialwise.workflows.estimation.fit import Fit


class CulbrethAnalysis(Analysis[Fit]):
    paper = Paper("culbreth2023", "Culbreth et al. (2023)", CULBRETH_CITATION)
    simulation_note = (
        "Only the design and the group sizes are the paper's. Its text prints no estimates, so every true "
        "value is assumed. By default the groups do not differ, exploration rises with IQ, the mean of "
        "vs_rpe is above zero, and the measures are unrelated otherwise."
    )

    def validate_plan(self, plan: Plan) -> None:
        super().validate_plan(plan)
        if plan.model not in MODELS or not set(PRIMARY_PARAMETERS) <= set(plan.parameters.names):
            raise InputError(
                f"The paper's tables need a clock model in which {format_list(PRIMARY_PARAMETERS)} are free. "
                "Correct `model` or [fixed] in the config, or use `trialwise estimate`."
            )
        groups = get_participant_groups(plan.study).unique()
        if len(groups) > 2:
            raise InputError(
                f"The paper compares controls with one group of patients, but the study has "
                f"{format_list(groups)}. Give a study with two of them, or use `trialwise estimate` and "
                "`trialwise behavior`."
            )
        if len(groups) == 2 and ("group",) not in plan.design.formula.terms:
            raise InputError("The paper compares the groups. Add `group` to the config's `formula`.")
        predictors, imaging = select_regression_measures(plan.study, plan.config)
        if duplicates := [name for name in predictors if name in imaging]:
            names = format_list(duplicates)
            raise InputError(f"[clinical] has {names} in both `predictors` and `imaging`. Choose one.")

    def build_sections(self, fit: Fit) -> list[Section]:
        """Omit the sections that need a group or a measure that the study lacks."""
        participants = ParticipantData.from_fit(fit)
        sections = [
            behavior.build_figure_2(participants),
            behavior.build_anova_table(participants),
            *behavior.build_score_tables(participants),
            correlations.build_figure_3(participants),
            correlations.build_table_3(participants),
            correlations.build_table_4(participants),
            correlations.build_table_s4(participants),
            parameters.build_table_s5(participants),
            parameters.build_contrast_table(participants),
            exploration.build_explorer_table(participants),
            exploration.build_table_s6(participants),
            exploration.build_figure_4(participants),
            correlations.build_roi_table(participants),
            correlations.build_table_s7(participants),
            correlations.build_table_s8(participants),
            parameters.build_table_s2(participants),
        ]
        return [section for section in sections if section]
