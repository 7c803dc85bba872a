"""The effects of disease and medication in McCoy et al. (2019)."""

import numpy as np
import pandas as pd

from trialwise import plots
from trialwise.base.errors import InputError
from trialwise.families.selection.models import MCCOY_CITATION, MODELS
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.papers import common
from trialwise.study.plan import Plan
from trialwise.workflows.estimation.fit import Fit

_DESIGN_REQUIREMENT = "The paper's results need its design: controls, and patients off and on medication."
_DIRECTIONAL_COLUMNS = ("bf_direction", "bf_direction_bound", "bf_direction_mcse")
_EFFECT_COLUMNS = (
    *("parameter", "effect", *_DIRECTIONAL_COLUMNS, "contrast", "at", "median", "lower", "upper"),
    *("bf_nonzero", "bf_nonzero_bound", "r_hat", "ess_bulk", "evidence_nonzero"),
)


class McCoyAnalysis(Analysis[Fit]):
    paper = Paper("mccoy2019", "McCoy et al. (2019)", MCCOY_CITATION)
    simulation_note = (
        "The study was simulated from rounded estimates of trialwise's own fit to the authors' data. It is "
        "one noisy sample of participants, so its Bayes factors may fall far from theirs."
    )

    def validate_plan(self, plan: Plan) -> None:
        super().validate_plan(plan)
        common.check_full_model(plan, MODELS[0])
        design, units = plan.design, plan.study.units
        effects = [effect.name for effect in design.effects]
        if effects.count("group") != 1 or effects.count("medication") != 1:
            raise InputError(
                f"{_DESIGN_REQUIREMENT} That gives one effect each of group and medication, but this study "
                f"and its config give: {', '.join(effects) or 'none'}."
            )
        patients, off = design.references["group"], design.references["medication"]
        if units.loc[units["group"] == patients, "medication"].nunique() < 2 or off.casefold() == "on":
            raise InputError(
                f"{_DESIGN_REQUIREMENT} Its effects are measured from the patients off medication, but the "
                f"reference here is group {patients} and medication {off}. Correct [reference] in the config."
            )

    def build_sections(self, fit: Fit) -> list[Section]:
        title = "Values by group and medication"
        note = "Ours alone. Each group's value is that of its median participant."
        groups = fit.groups.assign(converged=fit.converged)
        return [
            _build_effects_section(fit),
            build_data_section("Parameters", title, note, groups, plot=lambda: plots.groups(fit)),
        ]


def _join_published_effects(fit: Fit) -> pd.DataFrame:
    """Join the published effects, inverting the odds where the paper states a negative effect."""
    published = common.read_published("mccoy2019", "effects")
    published = published.rename(columns={"bf_direction": "published_bf_direction"})
    rows = published.merge(fit.effects[list(_EFFECT_COLUMNS)])
    odds, bound, mcse = (rows[name] for name in _DIRECTIONAL_COLUMNS)
    is_negative = rows["direction"] == "negative"
    return rows.assign(
        bf_direction=odds.mask(is_negative, 1 / odds),
        bf_direction_bound=bound.mask(is_negative, bound.replace({">": "<", "<": ">"})),
        bf_direction_mcse=mcse.mask(is_negative, mcse / odds**2),
        converged=fit.converged,
    )


def _build_effects_section(fit: Fit) -> Section:
    rows = _join_published_effects(fit)
    claims = rows["contrast"] + np.where(rows["direction"] == "negative", " < 0", " > 0")
    columns = {"Parameter": rows["parameter"], "Claim": claims} | common.format_effect_columns(rows)
    note = (
        "The paper finds that patients learn more from losses off medication than on it, and that controls "
        "choose more consistently than patients. BF direction is the odds of the claim against its reverse: "
        "it gives the sign of an effect, not its existence. Our credible intervals, on the probit scale, and "
        "BF10 address existence. The authors' hierarchy and priors differ a little from ours, so the digits "
        "will too."
    )
    title, table = "Effects of medication and disease", common.build_comparison_table(columns, 2)
    return build_data_section("Results", title, note, rows, table, lambda: plots.effects(fit), True)
