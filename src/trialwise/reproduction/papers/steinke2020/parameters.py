"""The model's parameters: Figure 3 and Tables 3, A5 and A6."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats
from trialwise.report import figures
from trialwise.report.formatting import DisplayTable
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import build_comparison_table, format_effect_columns
from trialwise.reproduction.papers.steinke2020 import design
from trialwise.study.clinical import compute_participant_means
from trialwise.workflows.estimation.fit import Fit

_QUARTILE_COLUMNS = ("median", "q25", "q75")
_EFFECT_COLUMNS = (
    *("effect", "parameter", "contrast", "at", "median", "lower", "upper", "bf_direction"),
    *("bf_direction_bound", "bf_direction_mcse", "bf_nonzero", "bf_nonzero_bound", "near_prior"),
    *("r_hat", "ess_bulk", "evidence_nonzero"),
)


def build_effects_table(fit: Fit, table_number: str, title: str) -> Section:
    published = design.load_published_table("effects", "table", "effect", "parameter")
    published = published[published["table"] == table_number].drop(columns="table")
    rows = published.merge(fit.effects[list(_EFFECT_COLUMNS)]).assign(converged=fit.converged)
    columns = {
        "Effect": rows["effect"].replace("group", "disease") + ": " + rows["contrast"],
        "Parameter": rows["parameter"] + np.where(rows["near_prior"], "*", ""),
        **format_effect_columns(rows),
        "R-hat\nours": rows["r_hat"].map("{:.3f}".format),
        "ESS\nours": rows["ess_bulk"].map("{:.0f}".format),
    }
    note = (
        "BF direction is the odds that an effect is positive: it gives the sign of an effect, not its "
        "existence. The published ones are ratios of counts among 1,500 draws. Our credible intervals are on "
        "the probit scale. The paper gives none, and no Bayes factors against zero (BF10)."
    )
    if rows["near_prior"].any():
        note += " * marks a posterior that has hardly moved from its prior."
    return build_data_section(f"Table {table_number}", title, note, rows, build_comparison_table(columns, 2))


def _join_published_quartiles(fit: Fit, draws_by_cell: dict[str, Floats]) -> pd.DataFrame:
    """Tabulate each cell's quartiles, with the worst diagnostics among the parameter's group medians."""
    diagnostics = fit.diagnostics[fit.diagnostics["quantity"].str.startswith("cell_eta[")]
    shape = (len(fit.cells.levels), -1)
    max_r_hat = diagnostics["r_hat"].to_numpy().reshape(shape).max(axis=0)
    min_ess = diagnostics["ess_bulk"].to_numpy().reshape(shape).min(axis=0)
    records = [
        (name, cell, *np.quantile(draws[:, index], [0.5, 0.25, 0.75]), max_r_hat[index], min_ess[index])
        for index, name in enumerate(fit.parameters.names)
        for cell, draws in draws_by_cell.items()
    ]
    reproduced = pd.DataFrame(records, columns=["parameter", "cell", *_QUARTILE_COLUMNS, "r_hat", "ess_bulk"])
    published = design.load_published_table("medians", "source", "parameter", "cell").drop(columns="source")
    return reproduced.merge(published, how="left").assign(converged=fit.converged)


def _format_quartile_table(rows: pd.DataFrame) -> DisplayTable:
    columns = {
        "Parameter": rows["parameter"],
        "Cell": rows["cell"],
        **design.format_interval_columns(rows, *_QUARTILE_COLUMNS),
        "Highest R-hat\nours": rows["r_hat"].map("{:.3f}".format),
        "Lowest ESS\nours": rows["ess_bulk"].map("{:.0f}".format),
    }
    return build_comparison_table(columns, 2)


def build_table_a5(fit: Fit) -> Section:
    controls, off, on = design.compute_state_draws(fit)
    first, second = (controls + (off + on) / 2) / 2
    rows = _join_published_quartiles(fit, {"session 1": first, "session 2": second})
    note = (
        "Posterior medians (quartiles) of the group medians, averaged over controls and patients draw by "
        "draw. The paper does not give its weights: ours weigh both groups alike, and both medication "
        "states alike. The diagnostics are the worst among each parameter's group medians."
    )
    table = _format_quartile_table(rows)
    return build_data_section("Table A5", "Group values in each session", note, rows, table)


def _plot_quartiles(fit: Fit, quartiles: pd.DataFrame) -> Figure:
    levels, names = design.FactorLevels.from_plan(fit.plan), fit.parameters.names
    estimates = compute_participant_means(fit.study, fit.unit_estimates, ["group", "medication"])
    figure, axes = figures.create_figure(names, "Value on the natural scale", fit, levels.state_labels)
    for panel, name in zip(axes, names, strict=True):
        rows, states = quartiles[quartiles["parameter"] == name], estimates.index.to_frame()
        figures.plot_participant_values(panel, estimates[name], levels.get_state_indices(states))
        figures.plot_intervals(panel, rows["median"], rows["q25"], rows["q75"], figures.PALETTE[: len(rows)])
    legend = {
        "group median": figures.get_marker_style(figures.TEXT_COLOR),
        "quartiles": figures.get_line_style(figures.TEXT_COLOR, 1.4),
        "one participant": figures.get_marker_style(figures.MUTED_COLOR, 2),
    }
    figures.add_legend(figure, legend.items())
    return figure


def build_figure_3(fit: Fit) -> Section:
    draws = design.compute_state_draws(fit).mean(axis=1)
    rows = _join_published_quartiles(fit, dict(zip(design.CLINICAL_STATES, draws, strict=True)))
    note = (
        "Posterior medians (quartiles), averaged over both sessions. Only ours are drawn: the paper prints "
        "numbers for tau alone, which the table sets beside ours."
    )
    title = "Parameters by group and medication"
    table = _format_quartile_table(rows.dropna(subset="published_median"))
    return build_data_section("Figure 3", title, note, rows, table, lambda: _plot_quartiles(fit, rows))
