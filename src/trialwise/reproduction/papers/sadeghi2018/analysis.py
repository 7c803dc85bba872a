"""The analyses of Sadeghi, Ingram and Wolpert (2018)."""

from trialwise.families.adaptation.models import SADEGHI_CITATION
from trialwise.report.sections import Section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.papers.sadeghi2018.behavior import build_behavior_sections
from trialwise.reproduction.papers.sadeghi2018.design import check_design, select_analyzed_trials
from trialwise.reproduction.papers.sadeghi2018.model_fits import build_model_sections
from trialwise.reproduction.papers.sadeghi2018.result import GroupFit, fit_group_means
from trialwise.study.plan import Plan
from trialwise.study.summary import summarize_study
from trialwise.workflows.context import RunContext


class SadeghiAnalysis(Analysis[GroupFit]):
    """Least squares on group means. The paper removes outliers from single tests, never from the study."""

    paper = Paper(
        "sadeghi2018",
        "Sadeghi et al. (2018)",
        SADEGHI_CITATION,
        caveat="The equations were rebuilt from the paper's prose, and may differ from the authors'. The "
        "values that simulations use are stand-ins, and not the authors' estimates.",
    )
    simulation_note = (
        "The design and the group sizes are the paper's. Of the true values, only the fixed coupling and the "
        "coupling's retention are published. The others are stand-ins, tuned to the summary numbers in its "
        "text, so agreement with those numbers is built in."
    )

    def validate_plan(self, plan: Plan) -> None:
        check_design(plan)

    def fit(self, plan: Plan, context: RunContext) -> GroupFit:
        for line in (summarize_study(plan.study), *(f"Warning: {note}" for note in plan.study.notes)):
            context.progress.log_message(line)
        return fit_group_means(select_analyzed_trials(plan), context.checkpoint_directory, context.progress)

    def build_sections(self, fit: GroupFit) -> list[Section]:
        return [*build_behavior_sections(fit), *build_model_sections(fit)]
