"""Plots of the time courses of an adaptation fit, and of its coupling matrices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats, Ints
from trialwise.families.adaptation.options import AdaptiveOptions
from trialwise.families.adaptation.scaling import get_scales
from trialwise.families.adaptation.trial_arrays import DIRECTIONS, MEASURES, TrialArrays
from trialwise.report import figures
from trialwise.report.figures import BAND_COLOR, TEXT_COLOR, SupportsFitStatus, get_line_style
from trialwise.report.sections import Section, build_data_section
from trialwise.study.plan import Plan
from trialwise.study.study import Study

_MAX_CELLS = 12
# Sadeghi et al.'s colors. A study without directions has the label "".
_DIRECTION_COLORS = {"out": figures.PALETTE[1], "return": figures.PALETTE[0], "": figures.PALETTE[0]}
_COUPLING_COLUMNS = ("coupling_fast", "coupling_slow")
_STATE_STYLES = {
    "predicted_adaptation": ("sum", "-"),
    "fast_state": ("fast", ":"),
    "slow_state": ("slow", "--"),
}

type _PanelSeries = tuple[Axes, str, pd.DataFrame]


def compute_tuning_centers(options: AdaptiveOptions) -> Floats:
    return np.linspace(-options.tuning_range, options.tuning_range, options.tuning_functions)


def get_matrix_suffixes(values: Mapping[str, object]) -> list[str]:
    """Return the suffix of the parameter names of each coupling matrix in ``values``."""
    return [suffix for suffix in ("", "_fast", "_slow") if f"coupling_learning{suffix}" in values]


def iterate_coupling_matrices(
    errors: Floats, directions: Ints, values: Mapping[str, Floats], suffix: str, options: AdaptiveOptions
) -> Iterator[Floats]:
    """Yield every unit's coupling matrix after each trial. Stan tracks only the row and column sums.

    Parameters
    ----------
    errors, directions : ndarray of shape (n_units, n_trials)
        Prediction errors as proportions of the perturbation, and indices into ``DIRECTIONS``.
    values : mapping of str to ndarray of shape (n_units,)
        Parameter values. ``suffix`` selects those of one matrix.

    Yields
    ------
    ndarray of shape (n_units, n_centers, n_centers)
        Rows correspond to Out errors, and columns to Return errors.
    """
    names = (f"coupling_retention{suffix}", f"coupling_learning{suffix}", "tuning_width")
    retention, learning, width = (np.reshape(values[name], (-1, 1, 1)) for name in names)
    centers = compute_tuning_centers(options)
    signs = errors / np.hypot(errors, options.sign_width + 1e-50)
    matrices, previous = np.zeros((len(errors), len(centers), len(centers))), np.zeros((1, len(centers)))
    for error, sign, direction in zip(errors.T, signs.T, directions.T, strict=True):
        current = sign[:, None] * np.exp(-0.5 * ((error[:, None] - centers) / width[:, 0]) ** 2)
        outward, inward = (np.where(direction[:, None] == code, current, previous) for code in (0, 1))
        matrices = retention * matrices + learning * outward[:, :, None] * inward[:, None, :]
        previous = current
        yield matrices


def tabulate_time_courses(table: pd.DataFrame, values: pd.DataFrame, cells: Sequence[str]) -> pd.DataFrame:
    """Average each trial over the units of a cell, signed so that the first perturbation is positive.

    Parameters
    ----------
    table, values : DataFrame
        The trials, and the model's regressors on them. A column whose name ends in ``_sd`` is an SD.
    cells : sequence of str
        The design cell of each unit.
    """
    trials = TrialArrays.from_trials(table)
    measures = {name: measure for name, measure in trials.signed_measures.items() if name in table}
    regressors = {
        name: column if name.startswith(_COUPLING_COLUMNS) or name.endswith("_sd") else column * trials.sign
        for name, column in zip(values.columns, values.to_numpy(dtype=float).T, strict=True)
    }
    keys = {
        "cell": pd.Categorical(np.asarray(cells)[trials.unit], list(dict.fromkeys(cells))),
        "direction": np.array(DIRECTIONS if "direction" in table else [""])[trials.direction],
        "trial": trials.trial_index + 1,
    }
    columns = {"perturbation": trials.perturbation * trials.sign, **measures, **regressors, **keys}
    return pd.DataFrame(columns).groupby(list(keys)).mean().reset_index()


@dataclass(frozen=True)
class TimeCoursePlots:
    """Plots of a ``table`` from ``tabulate_time_courses``. ``phases`` maps first trials to phase names."""

    table: pd.DataFrame
    source: SupportsFitStatus | Study
    phases: Mapping[int, str]

    def _create_panels(self, quantities: Sequence[str]) -> tuple[Figure, list[_PanelSeries]]:
        """Create a panel per cell and quantity, and list it with its quantity and each direction's rows."""
        cells = list(self.table.groupby("cell"))
        entries = [(cell, name, rows) for cell, rows in cells for name in quantities]
        titles = [f"{cell}: {name.replace('_', ' ')}" for cell, name, _ in entries]
        max_columns = len(quantities) if len(quantities) > 1 else min(len(cells), 2)
        figure, axes = figures.create_figure(titles, "Trial", self.source, (), max_columns, panel_height=1.25)
        series: list[_PanelSeries] = []
        for index, (panel, (_, name, cell_rows)) in enumerate(zip(axes, entries, strict=True)):
            if index:
                panel.sharex(axes[0])
            if index >= len(quantities):
                panel.sharey(axes[index % len(quantities)])
            panel.axhline(0, color=BAND_COLOR, linewidth=0.8, zorder=0)
            for start in self.phases:
                panel.axvline(start - 0.5, color=BAND_COLOR, linewidth=0.6, zorder=0)
            series += [(panel, name, rows) for _, rows in cell_rows.groupby("direction")]
        return figure, series

    def _add_legend(self, figure: Figure, styles: Mapping[str, dict[str, object]]) -> Figure:
        names = [name for name in DIRECTIONS if name in set(self.table["direction"])]
        direction_styles = {name: get_line_style(_DIRECTION_COLORS[name], 3) for name in names}
        figures.add_legend(figure, {**styles, **direction_styles}.items())
        return figure

    def plot_fit(self) -> Figure:
        figure, series = self._create_panels([name for name in MEASURES if name in self.table])
        for panel, name, rows in series:
            style = figures.get_marker_style(_DIRECTION_COLORS[rows["direction"].iloc[0]], 2.2)
            style |= {"markeredgewidth": 0, "alpha": 0.45}
            panel.plot(rows["trial"], rows[name], **style, rasterized=len(rows) > figures.MAX_VECTOR_MARKERS)
            _plot_curve(panel, rows, f"predicted_{name}")
        data_style = figures.get_marker_style(figures.MUTED_COLOR, 3)
        fit_style = get_line_style(TEXT_COLOR, 1)
        return self._add_legend(figure, {"mean of the data": data_style, "mean of the fits": fit_style})

    def plot_states(self) -> Figure:
        figure, series = self._create_panels(["states"])
        for panel, _, rows in series:
            for name, (_, linestyle) in _STATE_STYLES.items():
                _plot_curve(panel, rows[["trial", "direction", name]], name, linestyle)
        base_style = get_line_style(TEXT_COLOR, 1)
        styles = {label: base_style | {"linestyle": linestyle} for label, linestyle in _STATE_STYLES.values()}
        return self._add_legend(figure, styles)

    def plot_coupling(self) -> Figure:
        fast, slow = (self.table[name] for name in _COUPLING_COLUMNS)
        figure, series = self._create_panels(["coupling"] if fast.equals(slow) else _COUPLING_COLUMNS)
        for panel, name, rows in series:
            _plot_curve(panel, rows, name if name in rows else _COUPLING_COLUMNS[0])
        return self._add_legend(figure, {})


def _plot_curve(panel: Axes, rows: pd.DataFrame, name: str, linestyle: str = "-") -> None:
    """Plot column ``name``, interpolating across a single NaN (a channel trial) but not a longer gap."""
    is_defined = rows[name].notna()
    has_neighbors = is_defined.shift(1, fill_value=False) & is_defined.shift(-1, fill_value=False)
    rows = rows[is_defined | ~has_neighbors]
    color = _DIRECTION_COLORS[rows["direction"].iloc[0]]
    panel.plot(rows["trial"], rows[name], **get_line_style(color, 1), linestyle=linestyle)
    if f"{name}_sd" in rows:
        lower, upper = (rows[name] + z_score * rows[f"{name}_sd"] for z_score in (-1.96, 1.96))
        panel.fill_between(rows["trial"], lower, upper, color=color, alpha=0.25, linewidth=0)


def plot_coupling_matrices(
    matrices: Mapping[str, Floats], options: AdaptiveOptions, source: SupportsFitStatus | Study
) -> Figure:
    """Draw each of ``matrices`` under its key, on a common color scale."""
    label = "Return error (horizontal) and Out error (vertical), as proportions of the perturbation"
    figure, axes = figures.create_figure(list(matrices), label, source, max_columns=4, panel_height=1.4)
    limit = max(np.abs(matrix).max() for matrix in matrices.values()) or 1.0
    centers = compute_tuning_centers(options)
    for panel, matrix in zip(axes, matrices.values(), strict=True):
        panel.pcolormesh(centers, centers, matrix, cmap="RdBu_r", vmin=-limit, vmax=limit)
        panel.set_aspect("equal", anchor="W")
        panel.set(xticks=[centers[0], 0, centers[-1]], yticks=[centers[0], 0, centers[-1]])
    colors = {f"{limit:.2g}": "#67001f", "0": "#f7f7f7", f"{-limit:.2g}": "#053061"}
    styles = {text: get_line_style(color, 7) | {"solid_capstyle": "butt"} for text, color in colors.items()}
    figures.add_legend(figure, styles.items())
    return figure


def _compute_peak_matrices(
    plan: Plan,
    options: AdaptiveOptions,
    means: pd.DataFrame,
    estimates: pd.DataFrame,
    cells: "pd.Series[str]",
) -> dict[str, Floats]:
    """Return each cell's mean matrix after the trial on which its sum is largest, keyed by panel title."""
    trials, estimates = TrialArrays.from_trials(plan.study.trials), estimates.assign(**plan.parameters.fixed)
    errors = np.zeros((trials.unit_count, trials.trial_index.max() + 1))
    directions, position = errors.astype(np.int64), (trials.unit, trials.trial_index)
    errors[position] = means["prediction_error"] * trials.sign / get_scales(trials, options)[0]
    directions[position] = trials.direction
    peaks = {}
    for cell in cells.unique()[:_MAX_CELLS]:
        mask = ((cells == cell) & estimates.notna().all(axis="columns")).to_numpy()
        values = {str(name): column.to_numpy()[mask] for name, column in estimates.items()}
        for suffix in get_matrix_suffixes(values) if mask.any() else ():
            by_trial = iterate_coupling_matrices(errors[mask], directions[mask], values, suffix, options)
            cell_means = np.array([matrices.mean(axis=0) for matrices in by_trial])
            peak_index = int(cell_means.sum(axis=(1, 2)).argmax())
            peaks[f"{cell}{suffix.replace('_', ', ')}, trial {peak_index + 1}"] = cell_means[peak_index]
    return peaks


def build_time_course_sections(
    plan: Plan, means: pd.DataFrame, estimates: pd.DataFrame, status: SupportsFitStatus
) -> list[Section]:
    """Return a section per plot that the model supports. Each plot is drawn on first use."""
    study, options = plan.study, plan.options
    cells = pd.Series(figures.format_cell_labels(study.unit_labels.loc[:, study.unit_labels.nunique() > 1]))
    if "error" not in study.trials:
        means = means.drop(columns="predicted_error")
    table = tabulate_time_courses(study.trials, means, list(cells))
    plots = TimeCoursePlots(table[table["cell"].cat.codes < _MAX_CELLS], status, {})
    suffix = f" Only the first {_MAX_CELLS} cells are drawn." if cells.nunique() > _MAX_CELLS else ""
    sections: list[Section] = []

    def add_section(label: str, title: str, note: str, plot: Callable[[], Figure]) -> None:
        sections.append(build_data_section(label, title, note + suffix, table, plot=plot))

    note = (
        "Means over each cell's sessions, signed so that the first perturbation is positive. A fit depends "
        "only on the schedule and the participant's parameters, and not on their earlier reaches."
    )
    add_section("courses", "The data and the fit", note, plots.plot_fit)
    if "fast_state" in table:
        note = "Where the two states have opposite signs, their sum rebounds as the fast one decays."
        add_section("states", "The fast and the slow state", note, plots.plot_states)
    if "coupling_fast" in table:
        note = "The proportion of learning that transfers to the other direction. A channel trial has none."
        add_section("coupling", "The coupling factor", note, plots.plot_coupling)
    if isinstance(options, AdaptiveOptions):

        def plot_matrices() -> Figure:
            matrices = _compute_peak_matrices(plan, options, means, estimates, cells)
            return plot_coupling_matrices(matrices, options, status)

        note = (
            "Each cell's mean matrix at its peak, computed from each session's fitted errors and estimates."
        )
        add_section("matrices", "The coupling matrix", note, plot_matrices)
    return sections
