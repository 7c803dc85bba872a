"""Plots of parameter recovery, from one model's rows, and of model recovery."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats
from trialwise.report import figures
from trialwise.report.figures import PALETTE, add_legend, create_figure, get_line_style, get_marker_style
from trialwise.workflows.experiments.result import ExperimentStatus

_MAX_SCATTER_POINTS = 2000
_TRUTH_STYLE: dict[str, Any] = {"marker": "|", "linestyle": "", "color": PALETTE[1], "markeredgewidth": 1.6}


def plot_individuals(status: ExperimentStatus, estimates: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    titles = [
        name if pd.isna(correlation) else f"{name}\nrank r = {correlation:.2f}"
        for name, correlation in summary[["parameter", "rank_correlation"]].to_numpy()
    ]
    axis_label = status.format_axis_label("True value (x) and its estimate (y)")
    figure, axes = create_figure(titles, axis_label, status, panel_height=1.45 if len(titles) > 3 else 2)
    identity_style = get_line_style(figures.MUTED_COLOR, 0.8)
    for panel, name in zip(axes, summary["parameter"], strict=True):
        rows = estimates[estimates["parameter"] == name].head(_MAX_SCATTER_POINTS)
        panel.axline((rows["truth"].mean(),) * 2, slope=1, **identity_style)
        is_dense = len(rows) > figures.MAX_VECTOR_MARKERS
        size, alpha = (2.2, 0.45) if is_dense else (3.2, 0.8)
        style = get_marker_style(PALETTE[0], size)
        panel.plot(rows["truth"], rows["estimate"], **style, mew=0, alpha=alpha, rasterized=is_dense)
        limits = (*panel.get_xlim(), *panel.get_ylim())
        panel.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    styles = {"one participant": get_marker_style(PALETTE[0], 3), "estimate = truth": identity_style}
    add_legend(figure, styles.items())
    return figure


def plot_effects(status: ExperimentStatus, estimates: pd.DataFrame) -> Figure:
    levels = estimates["at"].map(lambda level: f"\nat {level}" if level else "")
    titles = estimates["effect"] + ": " + estimates["contrast"] + levels
    names = list(estimates["parameter"].unique())
    axis_label = status.format_axis_label("Effect, on the link scale")
    figure, axes = create_figure(list(titles.unique()), axis_label, status, row_labels=names)
    for panel, (_, rows) in zip(axes, estimates.groupby(titles, sort=False), strict=True):
        by_parameter = rows.groupby("parameter", sort=False)
        means, colors = by_parameter["mean"], [PALETTE[0]] * len(names)
        panel.axvline(0, **get_line_style(figures.MUTED_COLOR, 0.6))
        figures.plot_intervals(panel, means.mean(), means.quantile(0.1), means.quantile(0.9), colors)
        panel.plot(by_parameter["truth"].mean(), range(len(names)), **_TRUTH_STYLE, markersize=11, zorder=4)
    styles = {
        "truth": _TRUTH_STYLE | {"markersize": 9},
        "mean estimate": get_marker_style(PALETTE[0]),
        "80% of the estimates": get_line_style(PALETTE[0], 1.4),
    }
    add_legend(figure, styles.items())
    return figure


def _draw_heatmap(
    panel: Axes, values: Floats, column_labels: list[str], cell_format: str, colormap: str, min_value: float
) -> None:
    edges = (np.arange(size + 1) - 0.5 for size in values.shape[::-1])
    masked_values = np.ma.masked_invalid(values)
    panel.pcolormesh(*edges, masked_values, cmap=colormap, vmin=min_value, vmax=1, edgecolors="white")
    panel.set_xticks(range(len(column_labels)), column_labels)
    font_size = figures.FONT_SIZE - (2.5 if len(column_labels) > 11 else 0.5)
    for row, column in np.argwhere(np.isfinite(values)).tolist():
        value = values[row, column]
        color = "white" if abs(value) > 0.6 else figures.TEXT_COLOR
        panel.text(column, row, cell_format.format(value), ha="center", va="center", size=font_size, c=color)


def _number_labels(names: list[str]) -> list[str]:
    """Number a heatmap's rows. Its columns show only the numbers, since the names would not fit."""
    return [f"{number}. {name}" for number, name in enumerate(names, 1)]


def plot_error_correlations(status: ExperimentStatus, correlations: pd.DataFrame, names: list[str]) -> Figure:
    values = np.full((len(names), len(names)), np.nan)
    for first, second, correlation in correlations[["first", "second", "correlation"]].to_numpy():
        values[names.index(second), names.index(first)] = correlation
    axis_label = status.format_axis_label("Parameter, by its number")
    figure, (panel,) = create_figure(["Correlation of errors"], axis_label, status, _number_labels(names))
    _draw_heatmap(panel, values[:, :-1], list(map(str, range(1, len(names)))), "{:z.2f}", "RdBu_r", -1)
    return figure


def plot_confusion_matrix(status: ExperimentStatus, confusion: pd.DataFrame) -> Figure:
    *names, undecided = confusion["chosen"].unique()
    matrix = confusion.pivot(index="model", columns="chosen", values="share").reindex(names)
    titles = ["Proportion of the studies that each model simulated"]
    figure, (panel,) = create_figure(titles, "Selected model, by its number", status, _number_labels(names))
    column_labels = [*map(str, range(1, len(names) + 1)), "none"]
    _draw_heatmap(panel, matrix[[*names, undecided]].to_numpy(), column_labels, "{:.0%}", "Blues", 0)
    return figure
