"""The sections of a hierarchical fit's report."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from trialwise import plots
from trialwise.inference.posterior.decision_bounds import has_decision_bounds
from trialwise.inference.posterior.sensitivity import describe_sensitivity
from trialwise.inference.posterior.summary import PosteriorSummary
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.plots.model_specific import build_time_course_sections
from trialwise.report.formatting import DisplayTable
from trialwise.report.sections import (
    SIMULATED_DATA_CALLOUT,
    Block,
    BulletList,
    Callout,
    Collapsible,
    Definitions,
    Paragraph,
    Plot,
    Report,
    Section,
    build_terminal_section,
)
from trialwise.study.clinical import describe_skipped_columns
from trialwise.study.summary import summarize_study
from trialwise.workflows.estimation import report_tables as tables
from trialwise.workflows.estimation.methods import build_methods_section

_EFFECT_DEFINITIONS = {
    "95% credible interval": "Contains the effect with 95% probability, given the model and the priors. Rows "
    "whose interval excludes zero are shaded, and only those are claimed as differences.",
    "BF10 and evidence": "BF10 compares an effect with no effect, and the evidence is its label. 3, 10 and "
    "100 are substantial, strong and extreme evidence for an effect, and their reciprocals for no effect. "
    "BF10 depends on the width of the effect's prior, so it is also given for half and twice that width, by "
    "reweighting the draws.",
    "Odds of + against -": "The directional Bayes factor: the odds that the effect is positive rather than "
    "negative, assuming that it exists. With no true effect, it passes 3 or 1/3 for about half of all "
    "effects. The Monte Carlo (MC) error is its standard error due to the finite number of draws.",
    "> and <": "A bound: the draws cannot resolve how far beyond it the Bayes factor lies.",
}
_DIRECTION_CAVEAT = "The directional Bayes factor gives an effect's sign, not its existence."


def build_fit_report(fit: PosteriorSummary) -> Report:
    """Build the HTML page's sections, followed by the terminal's summary."""
    attributes = fit.idata.attrs
    title = f"{fit.study.family.name.capitalize()}: the {fit.config.model} model"
    lead = Paragraph(f"{summarize_study(fit.study)} {fit.parameters.model.summary}", "lead")
    verdict = Callout(fit.verdict, "success" if fit.converged else "error", "verdict")
    sections = [
        Section("", [lead, SIMULATED_DATA_CALLOUT, verdict] if fit.simulated else [lead, verdict]),
        Section("Findings", list(_describe_findings(fit))),
        *_build_effect_sections(fit),
        *_build_estimate_sections(fit),
        *_build_model_specific_sections(fit),
        Section("Posterior predictive checks", _describe_predictive_checks(fit), label="Predictive checks"),
        *_build_participant_sections(fit),
        Section("Traces and diagnostics", _describe_diagnostics(fit), label="Traces"),
        *_build_provenance_sections(fit),
        build_terminal_section(*_summarize_effects(fit), BulletList(fit.findings), verdict),
    ]
    footer = (
        f"Fitted with trialwise {attributes['trialwise_version']} and CmdStan "
        f"{attributes['cmdstan_version']}, seed {attributes['seed']}. config.toml contains every setting."
    )
    return Report(title, sections, fit.simulated, footer)


def _summarize_effects(fit: PosteriorSummary) -> Iterator[Block]:
    if fit.effects.empty:
        yield DisplayTable("Group medians", fit.groups[["parameter", "median", "lower", "upper"]])
        return
    yield from tables.format_terminal_effect_tables(fit)
    legend = (
        f"Effects are on the {fit.scale_name}. BF10 compares an effect with no effect, and the evidence is "
        f"its label. +/- odds are those of a positive against a negative effect. {_DIRECTION_CAVEAT}"
    )
    if fit.effects["near_prior"].any():
        legend += "\n* marks a posterior that is close to its prior."
    yield Paragraph(legend)


def _describe_findings(fit: PosteriorSummary) -> Iterator[Block]:
    summary, *details = fit.findings
    yield Paragraph(summary)
    yield BulletList(details)
    if messages := describe_sensitivity(fit.effects, fit.sensitivity):
        yield Paragraph(" ".join(messages), link="Prior sensitivity")
    if failure_count := fit.predictive["outside"].sum():
        yield Paragraph(
            f"The model fails {failure_count} of {fit.predictive['p_greater'].count()} posterior predictive "
            "checks: the observed score lies outside the 95% predictive interval.",
            link="Predictive checks",
        )
    if fit.study.notes or len(fit.exclusions):
        yield Paragraph("Read the exclusions and notes before you report these results.", link="Exclusions")
    yield tables.format_parameters_table(fit)


def _build_effect_sections(fit: PosteriorSummary) -> Iterator[Section]:
    if fit.effects.empty:
        return
    blocks: list[Block] = [
        Paragraph(
            f"Effects are on the {fit.scale_name}, on which the model sums them before it maps each "
            "parameter onto its bounds. For A - B, a positive effect means a higher value in A."
        ),
        Plot(partial(plots.effects, fit), "Each effect's median and 95% credible interval", "effects"),
        Definitions(_EFFECT_DEFINITIONS),
        Paragraph(_DIRECTION_CAVEAT, "strong"),
    ]
    yield Section("Effects", [*blocks, *tables.format_effect_tables(fit)], label="Effects")
    text = Paragraph(
        "All priors are raised to a power near 1, by reweighting the draws. The sensitivity is the rate at "
        "which an effect's posterior then changes. From 0.05 (shaded) the priors are influential, because "
        f"the data are weak or conflict with them: that applies to {fit.sensitivity['sensitive'].sum()} of "
        f"{len(fit.sensitivity)}. The noise is what Monte Carlo error alone would give. The weaker and "
        "stronger priors have the powers 0.8 and 1.25, which make a normal prior 12% wider or 11% narrower. "
        "To assess a substantially different prior, set it under `[priors]` and fit again."
    )
    title = "Prior sensitivity"
    yield Section(title, [text, *tables.format_sensitivity_tables(fit)], label=title)


def _build_estimate_sections(fit: PosteriorSummary) -> Iterator[Section]:
    text = (
        "Each value is the group's median, not its mean. The credible interval shows the uncertainty of that "
        "median, not how much participants differ."
    )
    if set(fit.plan.design.coding.predictors) - set(FACTOR_COLUMNS):
        text += " Continuous covariates are held at their mean, and others are averaged over their levels."
    plot = Plot(partial(plots.groups, fit), "Each group's median for each parameter", "groups")
    yield Section("Group values", [Paragraph(text), plot, tables.format_groups_table(fit)], label="Groups")
    if len(fit.contrasts):
        text = (
            "Differences on each parameter's natural scale, computed draw by draw. A factor that a label "
            "omits, such as the session, is averaged over. contrasts.csv also has them on the "
            f"{fit.scale_name}, on which BF10 is computed."
        )
        yield Section("Contrasts", [Paragraph(text), tables.format_contrasts_table(fit)], label="Contrasts")
    text = "How much participants vary within their group: in the random intercept, and in any random slope."
    yield Section("Random-effect SDs", [Paragraph(text), tables.format_sds_table(fit)], label="SDs")
    text = (
        "Each estimate is shrunk toward its group, the more so the less informative that participant's "
        "trials are. individuals.csv contains every value."
    )
    plot = Plot(partial(plots.individuals, fit), "Individual medians and 95% intervals", "individuals")
    details = Collapsible(f"Show the table of {fit.study.family.unit}s", tables.format_individual_tables(fit))
    yield Section("Individual values", [Paragraph(text), plot, details], label="Individuals")


def _build_model_specific_sections(fit: PosteriorSummary) -> Iterator[Section]:
    if has_decision_bounds(fit.plan):
        text = Paragraph(
            "Each session's last block, with the bounds at its posterior medians. decision_bounds.csv has "
            "every block's bounds, in the study's units."
        )
        description = "Each participant's responses with the fitted bounds"
        plot = Plot(partial(plots.decision_bounds, fit), description, "decision_bounds")
        yield Section("Responses and fitted bounds", [text, plot], label="Bounds")
    for index, section in enumerate(build_time_course_sections(fit)):
        yield replace(section, label="" if index else "Time courses")


def _describe_predictive_checks(fit: PosteriorSummary) -> list[Block]:
    if fit.predictive.empty:
        return [Paragraph("There are none for this fit. The notes give the reason.", link="Exclusions")]
    return [
        Paragraph(
            f"Every {fit.study.family.unit} was simulated {fit.idata['replicates'].sizes['replicate']} times "
            "from the fitted model, with feedback that depended on the simulated responses. An observed "
            "score outside the 95% predictive interval (shaded in the table) is behaviour that the model "
            "does not reproduce. A score inside is weaker evidence, since the same data were fitted."
        ),
        Plot(partial(plots.predictive, fit), "Observed and posterior predictive scores", "predictive"),
        tables.format_predictive_table(fit),
    ]


def _build_participant_sections(fit: PosteriorSummary) -> Iterator[Section]:
    if fit.has_characteristics and (participant_tables := list(tables.format_participant_tables(fit))):
        text = Paragraph(
            "Splits and correlations are computed from the posterior draws, so they allow for the "
            "uncertainty of each participant's estimate. Correlations are within a group, and adjusted for "
            "the formula's predictors. Where the trials are uninformative about individuals, the interval is "
            "wide and BF10 is near 1. Splits are shrunk toward the group, which understates the difference "
            "between their levels."
        )
        yield Section("Participants and clinical measures", [text, *participant_tables], label="Participants")


def _describe_diagnostics(fit: PosteriorSummary) -> list[Block]:
    if fit.by_metropolis:
        divergences = "The draws come from Metropolis updates, which cannot diverge."
    else:
        divergences = f"{fit.divergence_rate:.2%} of the draws diverged."
    return [
        Paragraph(
            "Converged chains overlap in one horizontal band. Shown are each intercept, and the two other "
            f"group-level quantities with the highest R-hat. {divergences}"
        ),
        Plot(partial(plots.traces, fit), "The sampler's chains", "traces"),
        *tables.format_diagnostic_tables(fit),
    ]


def _build_provenance_sections(fit: PosteriorSummary) -> Iterator[Section]:
    study = fit.study
    score_notes = study.family.describe_scores(study.trials, study.task)
    blocks: list[Block] = [
        tables.format_sample_table(fit),
        tables.format_exclusions_table(fit) if len(fit.exclusions) else Paragraph("Nothing was excluded."),
        BulletList([*study.notes, *score_notes, *describe_skipped_columns(study)]),
    ]
    yield Section("Exclusions and notes", blocks, label="Exclusions")
    design = BulletList(fit.plan.format_summary()[1:])
    yield Section("Design and priors", [design, tables.format_priors_table(fit)], label="Priors")
    paragraphs, references = build_methods_section(fit)
    blocks = [*map(Paragraph, paragraphs), Paragraph("References", "heading")]
    blocks += [Paragraph(reference, "reference") for reference in references]
    yield Section("Methods, ready to adapt", blocks, label="Methods")
