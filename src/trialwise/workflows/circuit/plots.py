"""Plots of the networks' scores, learning curves and sweeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialwise.report import figures
from trialwise.report.figures import PALETTE, add_legend, create_figure
from trialwise.report.result import RunStatus
from trialwise.spec.circuit_settings import CONDITIONS
from trialwise.study.clinical import compute_t_margin

MEASURE_TITLES = {
    "accuracy": "Accuracy",
    "error": "Squared error of the action values",
    "response_time": "Response time, in steps",
    "timeout_rate": "Timeout rate",
    "stn_noise": "SD of STN's output",
    "span": "Span",
}
SWEEP_LABELS = {
    "lateral": "Width of the lateral weights",
    "threshold": "Race threshold",
    "cap": "Dopamine cap",
}
# Lines often coincide, so later ones are dashed to keep the earlier ones visible.
_DASH_PATTERNS = ("solid", (0, (4, 3)), (0, (1, 2.5)), (0, (5, 2, 1, 2)))


def _get_series_style(index: int) -> dict[str, Any]:
    return figures.get_line_style(PALETTE[index], 1.4) | {"linestyle": _DASH_PATTERNS[index]}


def _compute_axis_limits(measure: str, limits: tuple[float, float]) -> tuple[float, float]:
    """Widen the axis of a proportion to at least 0.1, so that a ceiling effect is recognizable."""
    lower, upper = limits
    if measure == "accuracy":
        return min(lower, 0.9), min(upper, 1.005)
    return (-0.005, max(upper, 0.1)) if measure == "timeout_rate" else limits


def _plot_bands(panel: Axes, rows_by_style: Mapping[int, pd.DataFrame], x_column: str, measure: str) -> None:
    """Plot the mean of each series, in a band of one SD."""
    for index, rows in rows_by_style.items():
        mean, sd = rows.groupby(x_column)[measure].mean(), rows.groupby(x_column)[measure].std().fillna(0)
        panel.fill_between(mean.index, mean - sd, mean + sd, color=PALETTE[index], alpha=0.15, linewidth=0)
        marker = "o" if len(mean) < 20 else ""
        panel.plot(mean.index, mean, **_get_series_style(index), marker=marker, markersize=3)
    panel.set_ylim(_compute_axis_limits(measure, panel.get_ylim()))
    panel.ticklabel_format(useOffset=False)


def plot_scores(status: RunStatus, runs: pd.DataFrame, measures: list[str]) -> Figure:
    """Plot one panel per measure, with one row per variant and condition."""
    grouped = runs.groupby(["variant", "condition"], sort=False)
    cells = list(grouped.size().index)
    row_labels = [f"{variant}, {condition}" for variant, condition in cells]
    colors = [PALETTE[CONDITIONS.index(condition)] for _, condition in cells]
    titles = [MEASURE_TITLES[measure] for measure in measures]
    figure, axes = create_figure(titles, "", status, row_labels, panel_gap=0.5)
    for panel, measure in zip(axes, measures, strict=True):
        mean = grouped[measure].mean()
        margin = np.nan_to_num(compute_t_margin(grouped[measure].sem(), grouped[measure].count()))
        figures.plot_intervals(panel, mean, mean - margin, mean + margin, colors)
        figures.plot_participant_values(panel, runs[measure], grouped.ngroup().to_numpy())
        panel.set_xlim(_compute_axis_limits(measure, panel.get_xlim()))
        panel.ticklabel_format(axis="x", useOffset=False)
    mean_entry, interval_entry, (_, point_style) = figures.MEAN_AND_PARTICIPANT_LEGEND
    add_legend(figure, [mean_entry, interval_entry, ("one network", point_style)])
    return figure


def plot_learning_curves(status: RunStatus, curves: pd.DataFrame) -> Figure:
    """Plot each condition's accuracy and error on held-out sequences."""
    pairs = [(name, measure) for name in curves["network"].unique() for measure in ("accuracy", "error")]
    titles = [f"{name}: {MEASURE_TITLES[measure].lower()}" for name, measure in pairs]
    figure, axes = create_figure(titles, "Epoch", status, max_columns=2, panel_height=1.7)
    for panel, (name, measure) in zip(axes, pairs, strict=True):
        by_condition = curves[curves["network"] == name].groupby("condition")
        rows_by_style = {CONDITIONS.index(str(condition)): rows for condition, rows in by_condition}
        _plot_bands(panel, rows_by_style, "epoch", measure)
    conditions = curves["condition"].unique()
    add_legend(figure, [(name, _get_series_style(CONDITIONS.index(name))) for name in conditions])
    return figure


def plot_generalization(status: RunStatus, curves: pd.DataFrame) -> Figure:
    """Plot one condition's learning curves on held-out and training sequences."""
    measures = ("accuracy", "error")
    titles = [MEASURE_TITLES[name] for name in measures]
    figure, axes = create_figure(titles, "Epoch", status, panel_height=1.9)
    for panel, measure in zip(axes, measures, strict=True):
        training_curves = curves.assign(**{measure: curves[f"training_{measure}"]})
        _plot_bands(panel, {0: curves, 1: training_curves}, "epoch", measure)
    add_legend(figure, [("held out", _get_series_style(0)), ("training", _get_series_style(1))])
    return figure


def plot_sweeps(status: RunStatus, tables: Mapping[tuple[str, str], pd.DataFrame], by: str) -> Figure:
    """Plot one panel per (sweep, measure) key of ``tables``, with one line per level of column ``by``."""
    titles = [f"{MEASURE_TITLES[name]}\nagainst the {SWEEP_LABELS[sweep].lower()}" for sweep, name in tables]
    figure, axes = create_figure(titles, "", status, max_columns=3, panel_height=1.7)
    levels = list(dict.fromkeys(level for table in tables.values() for level in table[by]))
    for panel, ((_, measure), table) in zip(axes, tables.items(), strict=True):
        rows_by_style = {levels.index(level): rows for level, rows in table.groupby(by, sort=False)}
        _plot_bands(panel, rows_by_style, "value", measure)
    add_legend(figure, [(level, _get_series_style(index)) for index, level in enumerate(levels)])
    return figure


def plot_cap_posterior(status: RunStatus, table: pd.DataFrame) -> Figure:
    figure, (panel,) = create_figure(["Probability density"], SWEEP_LABELS["cap"], status, panel_height=1.7)
    widths = table["prior"] * np.ptp(table["cap"])
    edges = table["cap"].min() + np.append(0, widths.cumsum())
    for index, column in enumerate(("posterior", "prior")):
        panel.stairs(table[column] / widths, edges, **_get_series_style(index))
    add_legend(figure, [("posterior", _get_series_style(0)), ("prior", _get_series_style(1))])
    return figure
