"""Plots of a hierarchical fit's estimates, posterior predictive checks and chains."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.errors import InputError
from trialwise.inference.posterior.summary import PosteriorSummary
from trialwise.inference.posterior.tables import CONTRAST_COLUMNS, excludes_zero, format_effect_title
from trialwise.report import figures
from trialwise.report.figures import MUTED_COLOR, PALETTE, TEXT_COLOR, get_line_style, get_marker_style

_MAX_TRACE_POINTS, _WORST_TRACE_COUNT = 600, 2
_PREDICTIVE_BAND_COLOR = "#a9cde6"


def _get_group_names(fit: PosteriorSummary) -> list[str]:
    units = fit.study.units
    return [str(name) for name in units["group"].dropna().sort_values().unique()] if "group" in units else []


def effects(fit: PosteriorSummary) -> Figure:
    """Plot each effect's median and 95% credible interval on the link scale, with a panel per contrast.

    Parameters
    ----------
    fit : Fit
        A hierarchical fit. InputError is raised if its design has no effects.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if fit.effects.empty:
        raise InputError("The design has no effects to plot. `trialwise.plots.groups` shows its values.")
    tables = [rows for _, rows in fit.effects.groupby(CONTRAST_COLUMNS, sort=False)]
    titles = [format_effect_title(rows, "\n") for rows in tables]
    axis_label = f"Effect on the {fit.scale_name}: median and 95% credible interval"
    names = fit.reported_parameters.names
    figure, axes = figures.create_figure(titles, axis_label, fit, names, max_columns=3)
    half_width = 1.08 * fit.effects[["lower", "upper"]].abs().to_numpy().max()
    for panel, rows in zip(axes, tables, strict=True):
        colors, y = np.where(excludes_zero(rows), PALETTE[1], TEXT_COLOR).tolist(), np.arange(len(rows))
        panel.axvline(0, color=MUTED_COLOR, linewidth=0.8)
        panel.hlines(y, rows["lower"], rows["upper"], colors=colors, linewidth=1.4)
        face_colors = np.where(rows["near_prior"], "white", colors).tolist()
        panel.scatter(rows["median"], y, s=24, c=face_colors, edgecolors=colors, zorder=3)
        panel.set_xlim(-half_width, half_width)
    legend = [
        ("interval includes zero", get_marker_style(TEXT_COLOR)),
        ("excludes zero", get_marker_style(PALETTE[1])),
        ("near its prior", get_marker_style(TEXT_COLOR, is_hollow=True)),
    ]
    figures.add_legend(figure, legend)
    return figure


def groups(fit: PosteriorSummary) -> Figure:
    """Plot each design cell's median, quartiles and 95% credible interval, above its units' medians.

    Parameters
    ----------
    fit : Fit
        A hierarchical fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    names, cells = fit.reported_parameters.names, fit.cells.levels
    labels = figures.format_cell_labels(cells)
    figure, axes = figures.create_figure(names, "Value on the parameter's natural scale", fit, labels)
    row_indices = {label: index for index, label in enumerate(labels)}
    unit_cells = figures.format_cell_labels(fit.study.unit_labels[cells.columns])
    unit_rows = np.array([row_indices.get(label, np.nan) for label in unit_cells])
    colors, y = figures.get_group_colors(cells, _get_group_names(fit)), np.arange(len(cells))
    for panel, name in zip(axes, names, strict=True):
        rows = fit.groups[fit.groups["parameter"] == name]
        figures.plot_participant_values(panel, fit.unit_estimates[name], unit_rows)
        panel.hlines(y, rows["q25"], rows["q75"], colors=colors, linewidth=3.2)
        figures.plot_intervals(panel, rows["median"], rows["lower"], rows["upper"], colors)
    legend = [
        ("group median", get_marker_style(TEXT_COLOR)),
        ("quartiles", get_line_style(TEXT_COLOR, 3)),
        ("95% credible interval", get_line_style(TEXT_COLOR, 1.4)),
        (f"one {fit.study.family.unit}", get_marker_style(MUTED_COLOR, 2)),
    ]
    figures.add_legend(figure, legend)
    return figure


def individuals(fit: PosteriorSummary) -> Figure:
    """Plot every unit's median and 95% credible interval, in ascending order within each group.

    Parameters
    ----------
    fit : Fit
        A hierarchical fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    names, units, group_names = fit.reported_parameters.names, fit.study.unit_labels, _get_group_names(fit)
    axis_label = f"{fit.study.family.unit.capitalize()}s in ascending order: median and 95% credible interval"
    figure, axes = figures.create_figure(names, axis_label, fit)
    group_indices = np.zeros(len(units), dtype=int)
    if group_names:
        group_indices = pd.Index(group_names).get_indexer(pd.Index(units["group"]))
    width, rasterized = min(1.2, 70 / len(units)), len(units) > figures.MAX_VECTOR_MARKERS
    for panel, name in zip(axes, names, strict=True):
        values = fit.individuals.loc[fit.individuals["parameter"] == name, ["median", "lower", "upper"]]
        order = np.lexsort((values["median"], group_indices))
        for group_index in np.unique(group_indices):
            x = np.flatnonzero(group_indices[order] == group_index)
            color = PALETTE[group_index % len(PALETTE)]
            median, lower, upper = values.to_numpy()[order[x]].T
            # One line with NaN separators renders far faster than a line for each unit.
            bars = np.column_stack([lower, upper, np.full(len(x), np.nan)]).ravel()
            panel.plot(x.repeat(3), bars, color=color, linewidth=width, alpha=0.45, rasterized=rasterized)
            panel.plot(x, median, **get_marker_style(color, 2.6), markeredgewidth=0, rasterized=rasterized)
        panel.set_xticks([])
    if 1 < len(group_names) <= len(PALETTE):
        figures.add_legend(figure, zip(group_names, map(get_marker_style, PALETTE), strict=False))
    return figure


def predictive(fit: PosteriorSummary) -> Figure:
    """Plot each group's observed scores against their 95% posterior predictive intervals.

    Parameters
    ----------
    fit : Fit
        A hierarchical fit. InputError is raised if it has no posterior predictive checks.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if fit.predictive.empty:
        raise InputError("This fit has no posterior predictive checks to plot. `fit.study.notes` says why.")
    labels = {score.name: score.label for score in fit.study.family.scores}
    tables = [rows for _, rows in fit.predictive.groupby("score", sort=False)]
    titles = [labels[rows["score"].iloc[0]] for rows in tables]
    row_labels = figures.format_cell_labels(tables[0])
    figure, axes = figures.create_figure(titles, "Mean over participants", fit, row_labels, max_columns=3)
    for panel, rows in zip(axes, tables, strict=True):
        colors, y = np.where(rows["outside"], PALETTE[1], TEXT_COLOR).tolist(), np.arange(len(rows))
        panel.hlines(y, rows["lower"], rows["upper"], color=_PREDICTIVE_BAND_COLOR, linewidth=8)
        panel.plot(rows["median"], y, "|", color=PALETTE[0], markersize=8)
        panel.scatter(rows["observed"], y, s=20, c=colors, zorder=3)
    band_style = get_line_style(_PREDICTIVE_BAND_COLOR, 6) | {"solid_capstyle": "butt"}
    legend = [
        ("observed", get_marker_style(TEXT_COLOR)),
        ("observed, outside interval", get_marker_style(PALETTE[1])),
        ("predicted median, 95% range", band_style),
    ]
    figures.add_legend(figure, legend)
    return figure


def traces(fit: PosteriorSummary) -> Figure:
    """Plot the chains of each intercept, and of the other group-level quantities with the highest R-hat.

    Parameters
    ----------
    fit : Fit
        A hierarchical fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    posterior = fit.idata["posterior"].to_dataset()
    group_level = fit.diagnostics[fit.diagnostics["level"] == "group"]
    variable = group_level["quantity"].str.partition("[")[0]
    # The diagnostics list each variable's elements in the order of its flattened draws.
    table = group_level.assign(variable=variable, flat_index=variable.groupby(variable).cumcount())
    by_r_hat = table[variable != "intercept"].sort_values("r_hat", ascending=False, na_position="first")
    rows = pd.concat([table[variable == "intercept"], by_r_hat.head(_WORST_TRACE_COUNT)]).to_dict("records")
    chain_count, draw_count = posterior.sizes["chain"], posterior.sizes["draw"]
    step = math.ceil(draw_count / max(_MAX_TRACE_POINTS // chain_count, 50))
    titles = [f"{row['quantity']}\nR-hat {row['r_hat']:.3f}" for row in rows]
    axis_label = f"Draw (one in {step} is shown)" if step > 1 else "Draw"
    figure, axes = figures.create_figure(titles, axis_label, fit, max_columns=3, panel_height=0.8)
    for panel, row in zip(axes, rows, strict=True):
        draws = posterior[row["variable"]].to_numpy().reshape(chain_count, draw_count, -1)
        panel.set_prop_cycle(color=PALETTE)
        thinned_draws = draws[:, ::step, row["flat_index"]]
        panel.plot(range(0, draw_count, step), thinned_draws.T, linewidth=0.5, alpha=0.8)
        panel.set_xlim(0, draw_count)
    figures.add_legend(figure, [("one colour for each chain", get_line_style(MUTED_COLOR, 1))])
    return figure
