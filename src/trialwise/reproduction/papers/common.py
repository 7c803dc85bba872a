"""The tables, plots and checks that several papers use."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.arrays import Ints
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.report import figures
from trialwise.report.formatting import DisplayTable, format_estimates
from trialwise.spec.model import Model
from trialwise.study.clinical import summarize_cells
from trialwise.study.plan import Plan
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.report_tables import format_bf10, format_directional_bf


def read_published(paper_name: str, stem: str) -> pd.DataFrame:
    """Read a table of published values as text, which keeps their printed precision."""
    return pd.read_csv(bundled("data") / paper_name / f"{stem}.csv", dtype="str")


def check_full_model(plan: Plan, model: Model) -> None:
    if plan.model is not model or plan.parameters.fixed:
        raise InputError(
            f"The paper's results need {model.name} with all of its parameters. Remove `model` and [fixed] "
            "from the config, or use `trialwise estimate`."
        )


def build_comparison_table(
    cells: Mapping[str, Any] | pd.DataFrame, label_column_count: int = 1, highlighted_rows: Sequence[int] = ()
) -> DisplayTable:
    caption = "Published values beside ours"
    return DisplayTable(caption, pd.DataFrame(cells), label_column_count, highlighted_rows=highlighted_rows)


def format_effect_columns(effects: pd.DataFrame) -> dict[str, Any]:
    """Format rows of ``Fit.effects`` that also have a ``published_bf_direction``."""
    records = effects.to_dict("records")
    return {
        "BF direction\nours (MC error)": [format_directional_bf(row) for row in records],
        "BF direction\npublished": effects["published_bf_direction"],
        "Median [95%]\nours": format_estimates(effects, 2, " "),
        "BF10\nours": [format_bf10(row) for row in records],
    }


def plot_cell_means(
    fit: Fit, values: pd.DataFrame, cell_indices: Ints, labels: list[str], colors: Sequence[str], x_label: str
) -> Figure:
    """Plot each cell's mean, 95% confidence interval and participants, with a panel per column of ``values``.

    ``cell_indices`` maps each row of ``values`` to an entry of ``labels`` and ``colors``.
    """
    summary = summarize_cells(values, pd.DataFrame({"cell": cell_indices}))
    figure, axes = figures.create_figure(list(values.columns), x_label, fit, labels, is_model_free=True)
    for panel, name in zip(axes, values, strict=True):
        rows = summary[summary["quantity"] == name].set_index("cell").reindex(range(len(labels)))
        figures.plot_participant_values(panel, values[name], cell_indices)
        figures.plot_intervals(panel, rows["mean"], rows["lower"], rows["upper"], colors)
    figures.add_legend(figure, figures.MEAN_AND_PARTICIPANT_LEGEND)
    return figure
