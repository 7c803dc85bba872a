"""The structure of a report, which the HTML and terminal renderers both read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import pandas as pd

from trialwise.report.formatting import DisplayTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Severity = Literal["info", "success", "warning", "error"]


@dataclass(frozen=True)
class Paragraph:
    """Text in which backticks mark code. It is never interpreted as HTML or terminal markup.

    On the HTML page, it ends with a cross-reference to the section whose label is ``link``, or
    with a link to the sibling page ``linked_page``.
    """

    text: str
    style: Literal["normal", "lead", "strong", "note", "reference", "heading"] = "normal"
    link: str = ""
    linked_page: str = ""


@dataclass(frozen=True)
class BulletList:
    items: Sequence[str]


@dataclass(frozen=True)
class Definitions:
    terms: Mapping[str, str]


@dataclass(frozen=True)
class Callout:
    """Messages in a box whose color shows their severity."""

    messages: Sequence[str]
    severity: Severity
    anchor: str = ""


@dataclass(frozen=True)
class Collapsible:
    """Tables that the HTML page hides until the reader expands them."""

    summary: str
    tables: Sequence[DisplayTable]


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn on first use. ``name`` is its file stem, if it is also exported."""

    draw: "Callable[[], Figure]"
    description: str
    name: str = ""

    @cached_property
    def figure(self) -> "Figure":
        return self.draw()


type Block = Paragraph | BulletList | Definitions | Callout | Collapsible | Plot | DisplayTable


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks.

    Attributes
    ----------
    title : str
        Empty for a section without a heading.
    label : str
        Short name, such as "Table A3". A section that has one is listed in the page's navigation.
    data : DataFrame, optional
        The unrounded numbers behind the section, for results that export them.
    """

    title: str
    blocks: Sequence[Block]
    _: KW_ONLY
    label: str = ""
    data: pd.DataFrame | None = None
    show_in_terminal: bool = False
    show_in_html: bool = True
    starts_page: bool = False

    @property
    def stem(self) -> str:
        """The HTML anchor, and the stem of exported files."""
        return _format_stem(self.label)

    def get_blocks[BlockT](self, block_class: type[BlockT]) -> list[BlockT]:
        return [block for block in self.blocks if isinstance(block, block_class)]


@dataclass(frozen=True)
class Report:
    """A result's presentation. If ``simulated``, the renderers mark the title and every table."""

    title: str
    sections: Sequence[Section]
    simulated: bool
    footer: str = ""

    @property
    def plots(self) -> list[Plot]:
        return [plot for section in self.sections for plot in section.get_blocks(Plot)]


SIMULATED_DATA_CALLOUT = Callout(["Simulated data. This page is not empirical evidence."], "warning")


def _format_stem(label: str) -> str:
    return label.lower().replace(" ", "-")


def build_terminal_section(*blocks: Block) -> Section:
    """Build an untitled section that only the terminal shows."""
    return Section("", blocks, show_in_terminal=True, show_in_html=False)


def build_data_section(
    label: str,
    title: str,
    note: str,
    data: pd.DataFrame,
    display_table: DisplayTable | None = None,
    plot: "Callable[[], Figure] | None" = None,
    show_in_terminal: bool = False,
) -> Section:
    """Build the section of one exported table or figure: its note, then its plot, then its table."""
    blocks: list[Block] = [Paragraph(note)]
    if plot:
        blocks.append(Plot(plot, title, _format_stem(label)))
    if display_table:
        blocks.append(display_table)
    return Section(title, blocks, label=label, data=data, show_in_terminal=show_in_terminal)


def format_caption(caption: str, simulated: bool, converged: bool = True) -> str:
    """Append the qualifications that must stay with a table when it is copied."""
    if simulated:
        caption += " (simulated data)"
    return caption if converged else f"{caption} (the fit did NOT converge)"
