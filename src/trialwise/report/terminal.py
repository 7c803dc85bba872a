"""Terminal rendering of a report. Users' text is never interpreted as markup or control sequences."""

from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trialwise.base.text import replace_control_characters
from trialwise.report.formatting import DisplayTable
from trialwise.report.sections import BulletList, Callout, Paragraph, Report, format_caption

_STYLES = {"strong": "bold", "heading": "bold", "success": "bold", "warning": "bold", "error": "bold red"}


def _format_cell(value: Any) -> Text:
    if pd.isna(value):
        return Text("")
    if isinstance(value, float):
        return Text(f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}")
    return Text(replace_control_characters(value).replace("\n", " "))


def _build_table(cells: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, column in cells.items():
        is_numeric = pd.api.types.is_numeric_dtype(column)
        table.add_column(_format_cell(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in cells.itertuples(index=False):
        table.add_row(*map(_format_cell, row))
    return table


def print_report(report: Report, console: Console) -> None:
    """Print the text and tables of the sections that have ``show_in_terminal``.

    Plots, definitions and collapsed tables are omitted, as is the explanatory text of a titled section.
    """

    def print_text(text: str, style: str = "") -> None:
        console.print(Text(replace_control_characters(text), _STYLES.get(style, "")), soft_wrap=True)

    separator = ""
    for section in (section for section in report.sections if section.show_in_terminal):
        for block in section.blocks:
            match block:
                case DisplayTable(caption, cells) if len(cells):
                    if caption := caption or section.title:
                        print_text(separator + format_caption(caption, report.simulated), "heading")
                    console.print(_build_table(cells))
                case Paragraph(text, style) if text and not section.title:
                    print_text(separator + text, style)
                case BulletList(items) if items:
                    print_text(separator + "\n".join(items))
                case Callout(messages, severity) if messages:
                    print_text(separator + "\n".join(messages), severity)
                case _:
                    continue
            separator = "\n"


def render_text(report: Report) -> str:
    """Return the output of ``print_report``, without styles."""
    console = Console(width=200, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        print_report(report, console)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
