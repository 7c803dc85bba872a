"""The report of a model comparison."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise.report import sections
from trialwise.report.formatting import DisplayTable, format_number, truncate_table
from trialwise.report.result import RunStatus
from trialwise.report.sections import Block, BulletList, Callout, Paragraph, Report, Section
from trialwise.study.summary import summarize_study
from trialwise.workflows.comparison import tables
from trialwise.workflows.comparison.elpd import MAX_MCSE
from trialwise.workflows.estimation.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFINITIONS = {
    "elpd": "Expected log predictive density: the log probability of a participant's responses, given only "
    "the other participants, summed over participants. Higher is better. A parameter that does not improve "
    "prediction does not raise it.",
    "Difference": "From the best model, paired by participant, so its SE is the one to use. It is called "
    f"clear beyond {tables.MIN_DIFFERENCE_SE_RATIO} SEs and {tables.MIN_ELPD_DIFFERENCE} units. With few "
    "participants the SE is itself imprecise. The best of these models may still fit poorly: see its "
    "posterior predictive checks.",
    "MC error": "Monte Carlo error: how much the elpd would vary from one run to another.",
    "Highest k": "Pareto k shows whether importance weights can remove a participant from the fit. Above "
    "0.7, or slightly less with few draws, they cannot, and the model must be refitted without that "
    "participant.",
}
_BEST_MODEL_TEXT = (
    "A model is clearly best for a participant if it makes their responses at least "
    f"{tables.MIN_PREDICTIVE_RATIO} times as probable as the next model does, beyond Monte Carlo error. The "
    "probability assumes that one of these models is true, and that all have equal prior probability. Each "
    "model predicts a participant from its estimates for the others, so one that fits most participants "
    "poorly may also miss the few whom it could describe."
)
_METHODS_TEXT = (
    "We compared the models by their expected log predictive density (elpd) for held-out participants. At "
    "each posterior draw of the group-level parameters, a participant's random effects were integrated out "
    "by importance sampling. We then left out each participant by Pareto-smoothed importance sampling "
    "(Vehtari et al., 2024), and accepted a value only if Pareto k was at most 0.7 and the Monte Carlo "
    f"error at most {MAX_MCSE}."
)
_PSIS_REFERENCE = (
    "Vehtari, A., Simpson, D., Gelman, A., Yao, Y., & Gabry, J. (2024). Pareto smoothed importance sampling. "
    "Journal of Machine Learning Research, 25(72), 1-58."
)


def format_ranking_table(ranking: pd.DataFrame) -> DisplayTable:
    def format_with_se(*columns: str) -> list[str]:
        pairs = ranking[list(columns)].to_numpy()
        return ["" if pd.isna(value) else f"{value:z,.1f} ({se:,.1f})" for value, se in pairs]

    cells = {
        "Model": ranking["model"],
        "elpd (SE)": format_with_se("elpd", "se"),
        "Difference (SE)": format_with_se("elpd_diff", "se_diff"),
        "MC error": ranking["mcse"].map(partial(format_number, decimals=2)),
        "Best for": ranking["best_for"].map(partial(format_number, decimals=0)),
        "Highest k": ranking["most_pareto_k"].map("{:.2f}".format),
        "Refitted": ranking["refitted"],
    }
    ordering = "not ranked" if ranking["unreliable"].any() else "best model first"
    return DisplayTable(f"Held-out participants, {ordering}", pd.DataFrame(cells))


def plot_elpd_differences(ranking: pd.DataFrame, pointwise: pd.DataFrame, status: RunStatus) -> "Figure":
    """Plot each model's elpd difference from the best: the total with 2 SEs, and by participant."""
    # Imported here, so that a comparison without an HTML page does not import matplotlib.
    from trialwise.report import figures

    names, color, muted_color = list(ranking["model"]), figures.TEXT_COLOR, figures.MUTED_COLOR
    axis_label = f"elpd minus that of {figures.replace_unprintable(names[0])}: higher predicts better"
    titles = ["All participants", "Each participant"]
    figure, panels = figures.create_figure(titles, axis_label, status, names)
    total, half_width = ranking["elpd_diff"], 2 * ranking["se_diff"]
    figures.plot_intervals(panels[0], total, total - half_width, total + half_width, [color] * len(names))
    elpd = tables.pivot_by_model(pointwise, "elpd")[names].to_numpy()
    row_positions = np.arange(1, len(names)).repeat(len(elpd)) - 0.31
    figures.plot_participant_values(panels[1], (elpd - elpd[:, :1])[:, 1:].T.ravel(), row_positions)
    for panel in panels:
        panel.axvline(0, color=muted_color, linewidth=0.8)
    entries = [("difference", figures.get_marker_style(color)), ("2 SE", figures.get_line_style(color, 1.4))]
    figures.add_legend(figure, [*entries, ("one participant", figures.get_marker_style(muted_color, 2))])
    return figure


def _build_best_model_section(best: pd.DataFrame, names: list[str]) -> Section:
    counts = []
    for group, rows in best.groupby("group", sort=False) if "group" in best else [("All participants", best)]:
        masks = [rows["best"] == name for name in names]
        counts.append([group, *(f"{mask.sum()} ({(mask & rows['clear']).sum()})" for mask in masks)])
    caption = "How many participants each model predicts best (and clearly so)"
    cells = {
        "Participant": best["participant"] + ("\n" + best["group"] if "group" in best else ""),
        "Best": best["best"],
        "Next": best["runner_up"],
        "Margin": best["margin"].map(partial(format_number, decimals=2)),
        "Probability": best["probability"].map(partial(format_number, decimals=2)),
        "Clear": best["clear"].map({True: "yes", False: "no"}),
    }
    participant_table = truncate_table("Each participant's best model", pd.DataFrame(cells), "best.csv", 3)
    blocks: list[Block] = [
        Paragraph(_BEST_MODEL_TEXT),
        DisplayTable(caption, pd.DataFrame(counts, columns=["Group", *names])),
        sections.Collapsible("Show the table of participants", [participant_table]),
    ]
    return Section("The best model for each participant", blocks)


def _build_methods_section(fits: Mapping[str, Fit], pointwise: pd.DataFrame) -> Section:
    rows = [
        (name, str(fit.config.model), ", ".join(fit.parameters.names), str(fit.config.formula))
        for name, fit in fits.items()
    ]
    cells, text = pd.DataFrame(rows, columns=["Name", "Model", "Free parameters", "Design"]), _METHODS_TEXT
    if refitted_count := (pointwise["method"] == "refit").sum():
        text += (
            f" For {refitted_count} of the {len(pointwise)} pairs of a model and a participant, we instead "
            "refitted the model without that participant, holding out at most "
            f"{pointwise['held_out'].max()} at a time."
        )
    methods = Paragraph(f"{text} Standard errors of differences are paired by participant.")
    reference = Paragraph(_PSIS_REFERENCE, "reference")
    return Section("Methods, ready to adapt", [DisplayTable("The fits", cells, 4), methods, reference])


def build_comparison_report(
    fits: Mapping[str, Fit],
    ranking: pd.DataFrame,
    pointwise: pd.DataFrame,
    best: pd.DataFrame,
    errors: list[str],
    status: RunStatus,
    seed: int,
) -> Report:
    """Build the report. ``ranking`` is the comparison table, and ``errors`` are reasons not to report it."""
    fit, ranking_table = next(iter(fits.values())), format_ranking_table(ranking)
    trial_count = fit.plan.encoded_trials.is_scored.sum()
    summary = f"{summarize_study(fit.study)} Every model is scored on the same {trial_count:,} trials."
    header: list[Block] = [Paragraph(summary, "lead")]
    if status.simulated:
        header.append(sections.SIMULATED_DATA_CALLOUT)
    success_message = "Every fit converged, and every participant's value passed its checks."
    header.append(Callout(errors or [success_message], "error" if errors else "success", "verdict"))
    blocks: list[Block] = [ranking_table, sections.Definitions(_DEFINITIONS)]
    findings = tables.describe_ranking(ranking) if pointwise["reliable"].all() else []
    if findings:
        draw_figure = partial(plot_elpd_differences, ranking, pointwise, status)
        plot = sections.Plot(draw_figure, "Each model's elpd minus the best model's")
        blocks = [Paragraph(findings[0]), BulletList(findings[1:]), plot, *blocks]
    terminal_table = replace(ranking_table, cells=ranking_table.cells.iloc[:, :5])
    return Report(
        f"{fit.study.family.name.capitalize()}: models compared",
        [
            sections.build_terminal_section(terminal_table, BulletList(findings), Callout(errors, "error")),
            Section("", header),
            Section("The models", blocks),
            _build_best_model_section(best, list(ranking["model"])),
            _build_methods_section(fits, pointwise),
        ],
        status.simulated,
        f"Compared with trialwise {version('trialwise')}, seed {seed}.",
    )
