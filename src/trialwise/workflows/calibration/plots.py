"""Rank plots. ``ranks`` has shape (replicates, quantities), and ``tests`` has one row per quantity."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom

from trialwise.base.arrays import Floats, Ints
from trialwise.report.figures import BAND_COLOR, PALETTE, add_legend, create_figure, get_line_style
from trialwise.stats.uniformity import count_cumulative_ranks
from trialwise.workflows.calibration.ranks import RANK_DRAW_COUNT
from trialwise.workflows.experiments.result import ExperimentStatus

_RANK_BIN_COUNT = 10


def plot_rank_ecdf(
    status: ExperimentStatus, tests: pd.DataFrame, ranks: Ints, band: tuple[Ints, Ints]
) -> Figure:
    """Plot each quantity's ECDF minus the uniform CDF. ``band`` has the limits of the cumulative counts."""
    grid = np.linspace(0, 1, RANK_DRAW_COUNT + 2)
    titles = tests["parameter"].where(tests["parameter"] != "", tests["quantity"])
    axis_label = status.format_axis_label("Fractional rank of the true value among the draws")
    figure, axes = create_figure(list(titles.unique()), axis_label, status, panel_height=1.3)
    pass_style, fail_style = get_line_style(PALETTE[0], 0.7), get_line_style(PALETTE[1], 1.2)

    def compute_difference(cumulative_counts: Ints) -> Floats:
        difference: Floats = np.append(0, cumulative_counts) / len(ranks) - grid
        return difference

    for panel, title in zip(axes, titles.unique(), strict=True):
        lower, upper = map(compute_difference, band)
        panel.fill_between(grid, lower, upper, color=BAND_COLOR, linewidth=0)
        for index in np.flatnonzero(titles == title):
            difference = compute_difference(count_cumulative_ranks(ranks[:, index], RANK_DRAW_COUNT + 1))
            panel.plot(grid, difference, **(pass_style if tests["passed"].iloc[index] else fail_style))
        panel.set_xlim(0, 1)
    styles = {"uniform": get_line_style(PALETTE[0], 1), "not uniform": fail_style}
    add_legend(figure, [*styles.items(), ("acceptance band", get_line_style(BAND_COLOR, 7))])
    return figure


def plot_rank_histograms(
    status: ExperimentStatus, tests: pd.DataFrame, ranks: Ints, titles: list[str]
) -> Figure:
    figure, axes = create_figure(titles, status.format_axis_label("Rank of the true value"), status)
    edges = np.linspace(0, RANK_DRAW_COUNT + 1, _RANK_BIN_COUNT + 1)
    expected_range = binom.interval(0.99, len(ranks), 1 / _RANK_BIN_COUNT)
    for panel, quantity_ranks, passed in zip(axes, ranks.T, tests["passed"], strict=True):
        panel.axhspan(*expected_range, color=BAND_COLOR, linewidth=0)
        panel.hist(quantity_ranks, edges.tolist(), color=PALETTE[0 if passed else 1], rwidth=0.7)
        panel.set_xlim(0, RANK_DRAW_COUNT + 1)
    colors = {"replicates": PALETTE[0], "99% interval under uniformity": BAND_COLOR}
    add_legend(figure, [(label, get_line_style(color, 7)) for label, color in colors.items()])
    return figure
