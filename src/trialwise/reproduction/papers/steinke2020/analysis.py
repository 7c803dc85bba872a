"""The design requirements of Steinke et al. (2020), and the order of its tables and figures."""

from trialwise.base.errors import InputError
from trialwise.families.card_sorting.models import MODELS
from trialwise.report.sections import Section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.papers.common import check_full_model
from trialwise.reproduction.papers.steinke2020 import clinical, error_rates, parameters, value_trajectories
from trialwise.reproduction.papers.steinke2020.design import DESIGN_FACTORS, FactorLevels
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.workflows.estimation.fit import Fit

_DESIGN_REQUIREMENT = (
    "The paper's tables need its design: controls and patients, each tested in two sessions, the patients "
    "once off and once on medication."
)


class SteinkeAnalysis(Analysis[Fit]):
    paper = Paper(
        "steinke2020",
        "Steinke et al. (2020)",
        "Steinke, A., Lange, F., Seer, C., Hendel, M. K., & Kopp, B. (2020). Computational modeling for "
        "neuropsychological assessment of bradyphrenia in Parkinson's disease. Journal of Clinical "
        "Medicine, 9, 1158.",
    )
    simulation_note = (
        "The study was simulated from the published medians for each session. The paper prints values by "
        "group and medication only for tau, so by default no other parameter has a disease or medication "
        "effect here, and Table 3 should not be expected to match. The between-participant SDs are assumed."
    )
    exclusion_reason = "participants without two usable sessions are excluded altogether"

    def select_exclusions(self, study: Study) -> list[str]:
        """Apply section 2.2: exclude participants who were tested once, or who lost a session to a rule."""
        session_counts = study.units.groupby("participant", observed=True).size()
        if (session_counts < 2).all():
            raise InputError(f"{_DESIGN_REQUIREMENT} No participant in this study has two usable sessions.")
        return [str(name) for name in session_counts.index[session_counts < 2]]

    def validate_plan(self, plan: Plan) -> None:
        super().validate_plan(plan)
        check_full_model(plan, MODELS[0])
        effects = [effect.name for effect in plan.design.effects]
        if sorted(effects) != sorted(DESIGN_FACTORS):
            raise InputError(
                f"{_DESIGN_REQUIREMENT} That gives one effect each of group, medication and session, but "
                f"this study and its config give: {', '.join(effects) or 'none'}."
            )
        units, levels = plan.study.units, FactorLevels.from_plan(plan)
        if (units["medication"] == levels.on)[units["group"] == levels.controls].any():
            raise InputError(
                f"{_DESIGN_REQUIREMENT} The reference group, {levels.patients}, is taken as the patients, "
                f"but participants in {levels.controls} are on medication. Name the patients as `group` "
                "under [reference] in the config."
            )
        earliest_session = plan.design.coding.factors["session"].levels[0]
        if levels.off.casefold() == "on" or levels.first_session != earliest_session:
            raise InputError(
                "The published effects are measured from the first session and from off medication. Correct "
                "[reference] in the config, or their signs would not compare."
            )

    def build_sections(self, fit: Fit) -> list[Section]:
        anovas = error_rates.build_anova_tables(fit)
        return [
            error_rates.build_figure_2(fit),
            anovas["1"],
            anovas["2"],
            parameters.build_figure_3(fit),
            parameters.build_effects_table(fit, "3", "Effects of disease and medication on the parameters"),
            value_trajectories.build_figure_4(fit),
            clinical.build_table_a1(fit),
            error_rates.build_table_a3(fit),
            anovas["A4"],
            parameters.build_table_a5(fit),
            parameters.build_effects_table(fit, "A6", "Effects of session on the parameters"),
            clinical.build_table_a7(fit),
        ]
