"""Responses in the stimulus plane, with the fitted decision bounds."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats
from trialwise.families.category.orientations import ORIENTATIONS
from trialwise.families.category.quadratics import COEFFICIENT_COLUMNS, expand_terms
from trialwise.families.category.stimuli import AXES
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.report import figures
from trialwise.study.study import Study

_MAX_PANEL_COLUMNS, _CONTOUR_GRID_SIZE = 6, 120
_SYSTEM_STYLES = {
    "rule": figures.get_line_style(figures.PALETTE[2], 1.3),
    "procedural": figures.get_line_style(figures.TEXT_COLOR, 0.9),
}
_RESPONSE_STYLES = (
    figures.get_marker_style(figures.PALETTE[0], 2),
    figures.get_marker_style(figures.PALETTE[1], 2) | {"marker": "s", "markersize": 1.7},
)

type _BoundRow = Mapping[Hashable, Any]


def _compute_rule_lines(bound: _BoundRow, limits: Floats) -> list[tuple[Sequence[float], Sequence[float]]]:
    """Return the x and y coordinates of each polyline of a rule's bound."""
    (left, bottom), (right, top) = limits
    x, y = bound["criterion_x"], bound["criterion_y"]
    if bound["form"] in ORIENTATIONS["bilinear"]:
        offsets = (bound["lowest_gap"], bound["highest_gap"])
        return [((left, right), (left + offset, right + offset)) for offset in offsets]
    if bound["form"] in ORIENTATIONS["unidimensional"]:
        return [((left, right), (y, y)) if np.isnan(x) else ((x, x), (bottom, top))]
    orientation = ORIENTATIONS["conjunctive"][bound["form"]]
    end_x = max(x, right) if orientation.x > 0 else min(x, left)
    end_y = max(y, top) if orientation.y > 0 else min(y, bottom)
    return [((end_x, x, x), (y, y, end_y))]


def _plot_bound(panel: Axes, bound: _BoundRow, limits: Floats) -> None:
    style = _SYSTEM_STYLES[bound["system"]]
    if bound["system"] == "rule":
        for x, y in _compute_rule_lines(bound, limits):
            panel.plot(x, y, **style)
        return
    grid = np.meshgrid(*np.linspace(limits[0], limits[1], _CONTOUR_GRID_SIZE).T)
    values = expand_terms(np.stack(grid, axis=-1)) @ [bound[name] for name in COEFFICIENT_COLUMNS]
    if values.min() < 0 < values.max():
        panel.contour(*grid, values, [0], colors=style["color"], linewidths=style["linewidth"])


def _format_titles(study: Study, bounds: pd.DataFrame, units: Sequence[int]) -> list[str]:
    labels = study.unit_labels.iloc[list(units)]
    factors = labels.loc[:, study.unit_labels.nunique() > 1].filter(FACTOR_COLUMNS)
    titles = labels["participant"].astype("str")
    has_factors = factors.notna().any(axis="columns")
    titles = titles.mask(has_factors, titles + ", " + figures.format_cell_labels(factors))
    if "best" in bounds:
        best_models = bounds["model"].groupby(level=0).first().reindex(labels.index)
        titles += "\n" + best_models.fillna("guessing or no fit")
    return titles.tolist()


def plot_decision_bounds(study: Study, bounds: pd.DataFrame, units: Sequence[int]) -> Figure:
    """Draw a panel for each of ``units``, with its responses and its rows of ``bounds``."""
    figure, axes = figures.create_figure(
        _format_titles(study, bounds, units),
        "x (horizontal) and y (vertical), in the study's units",
        study,
        max_columns=_MAX_PANEL_COLUMNS,
        panel_height=1.0 if len(units) > 4 else 1.5,
        panel_gap=0.12,
    )
    lower, upper = study.trials[AXES].min().to_numpy(), study.trials[AXES].max().to_numpy()
    limits = np.array([lower, upper]) + np.outer([-0.04, 0.04], upper - lower)
    styles = dict(zip(pd.Categorical(study.trials["category"]).categories, _RESPONSE_STYLES, strict=True))
    trials_by_unit = study.trials.groupby("unit")
    for panel, unit in zip(axes, units, strict=True):
        trials = trials_by_unit.get_group(unit)
        is_rasterized = len(trials) > figures.MAX_VECTOR_MARKERS
        for response, style in styles.items():
            points = trials.loc[trials["response"] == response, AXES].to_numpy().T
            panel.plot(*points, **style, markeredgewidth=0, rasterized=is_rasterized)
        for bound in bounds[bounds.index == unit].to_dict("records"):
            _plot_bound(panel, bound, limits)
        panel.set(xlim=limits[:, 0], ylim=limits[:, 1])
        panel.locator_params(nbins=3)
        panel.tick_params(labelleft=panel.get_position().x0 == axes[0].get_position().x0, labelsize=6.5)
    entries = [(f"response {response}", style | {"markersize": 4}) for response, style in styles.items()]
    systems = set(bounds["system"])
    entries += [(f"{name} bound", style) for name, style in _SYSTEM_STYLES.items() if name in systems]
    figures.add_legend(figure, entries)
    return figure
