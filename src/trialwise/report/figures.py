"""Panel grids, styles and file output for all plots. Labels are never parsed as mathtext."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from trialwise.base.errors import InputError
from trialwise.io.directories import atomic_write, translate_write_errors
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.spec.design.cells import format_cell_label
from trialwise.study.study import Study

# Okabe and Ito's colorblind-safe palette.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
TEXT_COLOR, MUTED_COLOR, BAND_COLOR = "#1c2430", "#79828f", "#d5dae1"
FONT_SIZE = 8.5
# A panel with more markers is rasterized, which keeps vector files small.
MAX_VECTOR_MARKERS = 250
FIGURE_FORMATS = ("pdf", "svg")

_RC_PARAMS: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "trialwise", "pdf.fonttype": 42}
# Sizes are in inches.
_FIGURE_WIDTH, _CHARACTER_WIDTH, _LINE_HEIGHT, _ROW_HEIGHT = 8.0, 0.074, 0.15, 0.23
_MAX_LABEL_LENGTH, _MAX_LEGEND_LENGTH = 32, 84


class SupportsFitStatus(Protocol):
    """A fit, or something derived from fits. Its figures are marked accordingly."""

    @property
    def simulated(self) -> bool: ...

    @property
    def converged(self) -> bool: ...


def replace_unprintable(text: object) -> str:
    """Replace control characters with spaces, since they would make an SVG file invalid."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def _truncate_label(label: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Elide the middle, since labels tend to differ in their last words."""
    half = max_length // 2
    return label if len(label) <= max_length else f"{label[: half - 1]}…{label[-half:]}"


def _wrap_title(title: str, max_length: int) -> list[str]:
    paragraphs = map(replace_unprintable, title.split("\n"))
    return [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, max_length, max_lines=3)]


def format_cell_labels(table: pd.DataFrame) -> list[str]:
    """Format each row's design cell, such as "PD on, session 2"."""
    factors = [name for name in FACTOR_COLUMNS if name in table]
    levels = table[factors].astype(object).fillna("").to_numpy()
    return [format_cell_label(dict(zip(factors, row, strict=True))) for row in levels]


def get_group_colors(table: pd.DataFrame, groups: Iterable[object]) -> list[str]:
    """Return each row's color, by the index of its group in ``groups``."""
    if "group" not in table:
        return [PALETTE[0]] * len(table)
    indices = {group: index for index, group in enumerate(groups)}
    return [PALETTE[indices.get(group, 0) % len(PALETTE)] for group in table["group"]]


def create_figure(
    titles: Sequence[str],
    axis_label: str,
    source: SupportsFitStatus | Study,
    row_labels: Sequence[str] = (),
    max_columns: int = 4,
    panel_height: float = 1.15,
    is_model_free: bool = False,
    panel_gap: float | None = None,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel per title.

    The margins are computed from the text's length, because matplotlib's layout engines make a fit's
    report about 1.6 times slower.

    Parameters
    ----------
    axis_label : str
        The x-axis label of the whole grid.
    source : SupportsFitStatus or Study
        Determines whether the figure is marked as simulated or as not converged.
    row_labels : sequence of str
        Tick labels for y = 0, 1, ... If given, they determine the panels' height.
    panel_height : float
        In inches.
    is_model_free : bool
        The figure does not depend on the draws, and so needs no convergence warning.
    panel_gap : float, optional
        Inches between panels, if they need no space for tick labels.
    """
    row_labels = [_truncate_label(replace_unprintable(label)) for label in row_labels]
    row_count = math.ceil(len(titles) / max_columns)
    column_count = math.ceil(len(titles) / row_count)
    left = 0.2 + _CHARACTER_WIDTH * max(map(len, row_labels)) if row_labels else 0.55
    panel_gap = panel_gap or (0.3 if row_labels else 0.55)
    width = min((_FIGURE_WIDTH - left - 0.2 + panel_gap) / column_count - panel_gap, 5.0)
    title_lines = [_wrap_title(title, int((width + panel_gap / 2) / _CHARACTER_WIDTH)) for title in titles]
    panel_height = _ROW_HEIGHT * len(row_labels) + 0.15 if row_labels else panel_height
    row_pitch = 0.15 + _LINE_HEIGHT * max(map(len, title_lines)) + panel_height + 0.3
    height = 0.3 + row_count * row_pitch + 0.25
    figure = Figure(figsize=(_FIGURE_WIDTH, height))
    figure.set_layout_engine("none")
    axes = []
    for index, lines in enumerate(title_lines):
        row, column = divmod(index, column_count)
        x, y = left + column * (width + panel_gap), height - (row + 1) * row_pitch
        panel = figure.add_axes((x / _FIGURE_WIDTH, y / height, width / _FIGURE_WIDTH, panel_height / height))
        panel.set_title("\n".join(lines), loc="left", y=1.0, pad=4, size=FONT_SIZE, parse_math=False)
        _style_panel(panel, row_labels, show_labels=column == 0)
        axes.append(panel)
    center = (left + (column_count * (width + panel_gap) - panel_gap) / 2) / _FIGURE_WIDTH
    figure.text(center, 0.08 / height, axis_label, ha="center", size=FONT_SIZE, parse_math=False)
    add_warning = partial(figure.text, 0.99, ha="right", size=FONT_SIZE, weight="bold")
    if not (is_model_free or isinstance(source, Study) or source.converged):
        add_warning(0.08 / height, "Not converged", color="#b3261e")
    if source.simulated:
        add_warning(1 - 0.18 / height, "Simulated data", color="#8a4b00")
    return figure, axes


def _style_panel(panel: Axes, row_labels: Sequence[str], show_labels: bool) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.spines[["left", "bottom"]].set_color(MUTED_COLOR)
    panel.tick_params(labelsize=FONT_SIZE - 0.5, length=2.5, color=MUTED_COLOR)
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if not row_labels:
        panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        return
    panel.spines["left"].set_visible(False)
    panel.tick_params(axis="y", length=0)
    tick_labels = row_labels if show_labels else []
    panel.set_yticks(range(len(tick_labels)), tick_labels, parse_math=False)
    panel.set_ylim(len(row_labels) - 0.4, -0.6)
    transform = panel.get_yaxis_transform()
    panel.hlines(range(len(row_labels)), 0, 1, transform=transform, color="#edf0f3", linewidth=0.6, zorder=0)


def add_legend(figure: Figure, entries: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """Add a legend along the top. Each entry is a label and the properties of its line or marker."""
    labels, styles = zip(*entries, strict=True)
    legend = figure.legend(
        [Line2D([], [], **style) for style in styles],
        [_truncate_label(replace_unprintable(label), _MAX_LEGEND_LENGTH // len(labels)) for label in labels],
        loc="upper left",
        ncols=len(labels),
        frameon=False,
        fontsize=FONT_SIZE - 0.5,
        borderaxespad=0.2,
        columnspacing=1.2,
        handlelength=1.4,
        handletextpad=0.5,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def get_marker_style(color: str, size: float = 5, is_hollow: bool = False) -> dict[str, Any]:
    face_color = "white" if is_hollow else color
    return {"marker": "o", "linestyle": "", "color": color, "markersize": size, "markerfacecolor": face_color}


def get_line_style(color: str, width: float) -> dict[str, Any]:
    return {"color": color, "linewidth": width}


MEAN_AND_PARTICIPANT_LEGEND = (
    ("mean", get_marker_style(TEXT_COLOR)),
    ("95% CI", get_line_style(TEXT_COLOR, 1.4)),
    ("one participant", get_marker_style(MUTED_COLOR, 2)),
)


def plot_intervals(
    panel: Axes, center: ArrayLike, lower: ArrayLike, upper: ArrayLike, colors: Sequence[str]
) -> None:
    """Plot a point estimate and its interval in each row."""
    y = np.arange(len(colors))
    panel.hlines(y, lower, upper, colors=colors, linewidth=1.4)
    panel.scatter(center, y, s=28, c=colors, edgecolors="white", linewidths=0.6, zorder=3)


def plot_participant_values(panel: Axes, values: ArrayLike, row_positions: np.ndarray) -> None:
    """Plot small markers below their rows, jittered deterministically by the golden-ratio sequence."""
    y = row_positions + 0.2 + 0.22 * (np.arange(len(row_positions)) * 0.618034 % 1)
    rasterized = len(row_positions) > MAX_VECTOR_MARKERS
    panel.plot(values, y, **get_marker_style(MUTED_COLOR, 2.4), markeredgewidth=0, rasterized=rasterized)


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Render reproducible bytes, in which text remains editable."""
    file = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if file_format == "svg" else {"CreationDate": None}
    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        if file_format == "svg":
            # The viewer draws the text with its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=file_format, dpi=150, metadata=metadata)
    return file.getvalue()


def render_pdf_pages(figures: Iterable[Figure]) -> bytes:
    """Render a PDF file with a page per figure."""
    file = io.BytesIO()
    with rc_context(_RC_PARAMS), PdfPages(file, metadata={"CreationDate": None}) as pages:
        for figure in figures:
            pages.savefig(figure, dpi=150)
    return file.getvalue()


def save_figure(build_figure: Callable[[], Figure], output_path: Path, overwrite: bool) -> None:
    """Validate ``output_path``, and only then call ``build_figure``, which may be slow."""
    path, file_format = output_path.expanduser(), output_path.suffix.lower().removeprefix(".")
    if file_format not in (*FIGURE_FORMATS, "png"):
        raise InputError(f"Cannot save a figure as {path}. Specify a file that ends in .pdf, .svg or .png.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{path} already exists. Specify a new file, or add --overwrite.")
    content = render_figure(build_figure(), file_format)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)
