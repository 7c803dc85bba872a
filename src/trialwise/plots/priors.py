"""The prior predictive plot."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats
from trialwise.inference.posterior.prior_predictive import PriorPredictive
from trialwise.report import figures
from trialwise.report.figures import BAND_COLOR, PALETTE, TEXT_COLOR, get_line_style
from trialwise.study.summary import compute_unit_scores

_HISTOGRAM_BIN_COUNT = 40


def _plot_distributions(
    panel: Axes, group_values: Floats, participant_values: Floats, observed: float = np.nan
) -> None:
    group_values = group_values[~np.isnan(group_values)]
    participant_values = participant_values[~np.isnan(participant_values)]
    panel.set_yticks([])
    panel.locator_params(axis="x", nbins=3)
    panel.spines["left"].set_visible(False)
    if len(participant_values):
        # The far tails would compress the rest of the distribution into one or two bins.
        edges = np.histogram_bin_edges(np.quantile(participant_values, [0.01, 0.99]), _HISTOGRAM_BIN_COUNT)
        histograms = [(participant_values, BAND_COLOR, True), (group_values, PALETTE[0], False)]
        for values, color, fill in histograms:
            panel.stairs(np.histogram(values, edges)[0] / len(values), edges, color=color, fill=fill)
    panel.axvline(observed, color=TEXT_COLOR, linewidth=1.2)


def plot_prior_predictive(prior: PriorPredictive) -> Figure:
    """Plot the parameters' priors, and the prior predictive scores beside the observed ones."""
    study, reported = prior.plan.study, prior.plan.reported_parameters
    medians, values = reported.compute_values(prior.medians), reported.compute_values(prior.values)
    observed = compute_unit_scores(study)
    scores = study.family.select_predictive_scores(observed)
    titles = [*reported.names, *(score.label for score in scores)]
    axis_label = "Parameters, then scores, under the priors alone (the central 98% of participants)"
    figure, axes = figures.create_figure(titles, axis_label, study, panel_height=0.8)
    for index, panel in enumerate(axes[: len(reported.names)]):
        _plot_distributions(panel, medians[:, index], values[..., index].ravel())
    for score, panel in zip(scores, axes[len(reported.names) :], strict=True):
        simulated = prior.scores.sel(score=score.name).to_numpy()
        means = pd.DataFrame(simulated).mean(axis="columns").to_numpy()
        _plot_distributions(panel, means, simulated.ravel(), observed[score.name].mean())
    legend = [
        ("one participant", get_line_style(BAND_COLOR, 6) | {"solid_capstyle": "butt"}),
        ("group median, or mean score", get_line_style(PALETTE[0], 1)),
        ("observed mean score", get_line_style(TEXT_COLOR, 1.2)),
    ]
    figures.add_legend(figure, legend)
    return figure
