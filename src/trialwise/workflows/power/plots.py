"""Power curves."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trialwise.report import figures
from trialwise.report.figures import PALETTE, get_line_style
from trialwise.workflows.experiments.result import ExperimentStatus
from trialwise.workflows.power.detection_rates import DETECTION_CRITERIA, TARGET_POWER

_ERROR_RATE_STYLES = {"null": ("no effect", "--"), "wrong": ("wrong sign", ":")}


def plot_power_curves(status: ExperimentStatus, rates: pd.DataFrame, has_trial_grid: bool) -> Figure:
    """Plot one effect's detection rates against the participant count, or else the trial count."""
    by_participants = rates["total_participants"].nunique() > 1
    x_column, series_column = ("total_participants", "trials") if by_participants else ("trials", "groups")
    # A task with a stopping rule has a slightly different mean length in each design, but is one series.
    if by_participants and not has_trial_grid:
        rates = rates.assign(trials=round(rates["trials"].mean()))
    axis_label = status.format_axis_label("Total participants" if by_participants else "Trials")
    titles = list(DETECTION_CRITERIA.values())
    figure, axes = figures.create_figure(titles, axis_label, status, panel_height=1.7)
    colors = {level: PALETTE[i % len(PALETTE)] for i, level in enumerate(rates[series_column].unique())}
    # Series are offset horizontally, so that equal rates do not overlap.
    offset = 0.02 * np.ptp(rates[x_column].to_numpy())
    for panel, criterion in zip(axes, DETECTION_CRITERIA, strict=True):
        panel.axhline(TARGET_POWER, **get_line_style(figures.BAND_COLOR, 0.8))
        for index, (level, color) in enumerate(colors.items()):
            rows = rates[(rates["criterion"] == criterion) & (rates[series_column] == level)]
            x = rows[x_column] + offset * (index - (len(colors) - 1) / 2)
            panel.vlines(x, rows["right_lower"], rows["right_upper"], **get_line_style(color, 0.8))
            panel.plot(x, rows["right"], "o-", markersize=3.5, clip_on=False, **get_line_style(color, 1.4))
            for column, (_, linestyle) in _ERROR_RATE_STYLES.items():
                panel.plot(x, rows[column], linestyle, clip_on=False, **get_line_style(color, 1))
        panel.set_ylim(0, 1)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        if rates[x_column].nunique() <= 6:
            panel.set_xticks(rates[x_column].unique())
    unit = " trials" if by_participants else ""
    entries = [(f"{level}{unit}", get_line_style(color, 1.4)) for level, color in colors.items()]
    for label, linestyle in _ERROR_RATE_STYLES.values():
        entries.append((label, get_line_style(figures.MUTED_COLOR, 1) | {"linestyle": linestyle}))
    figures.add_legend(figure, entries)
    return figure
