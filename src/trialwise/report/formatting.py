"""Formatting of numbers and tables for display."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Any

import pandas as pd

# Longer tables are truncated on the page. The CSV files contain every row.
MAX_DISPLAY_ROWS = 200


@dataclass(frozen=True)
class DisplayTable:
    """A table as it is displayed.

    Attributes
    ----------
    cells : DataFrame
        On the HTML page, the text after a line break in a cell has a smaller font.
    label_column_count : int
        The number of leading columns that identify the row. The others are right-aligned.
    """

    caption: str
    cells: pd.DataFrame
    label_column_count: int = 1
    note: str = ""
    highlighted_rows: Collection[int] = ()  # Row indices.

    @property
    def rows(self) -> list[list[str]]:
        return [["" if pd.isna(cell) else str(cell) for cell in row] for row in self.cells.to_numpy(object)]


def format_number(value: Any, decimals: int = 3) -> str:
    """Format a number with one decimal fewer per power of ten from 10, or a missing value as blank."""
    if pd.isna(value):
        return ""
    digits = math.floor(math.log10(abs(value))) if 10 <= abs(value) < math.inf else 0
    return f"{value:z.{max(decimals - digits, 0)}f}"


def format_p_value(value: float) -> str:
    return "" if pd.isna(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def format_interval(lower: float, upper: float, decimals: int = 3) -> str:
    return "" if pd.isna(lower) else f"[{format_number(lower, decimals)}, {format_number(upper, decimals)}]"


def format_estimates(
    table: pd.DataFrame, decimals: int = 3, separator: str = "\n", center_column: str = "median"
) -> list[str]:
    """Format each row's point estimate and interval."""
    return [
        f"{format_number(center, decimals)}{separator}{format_interval(lower, upper, decimals)}".strip()
        for center, lower, upper in table[[center_column, "lower", "upper"]].to_numpy()
    ]


def pivot_wide(labels: pd.DataFrame, cells: Iterable[str], columns: list[str]) -> pd.DataFrame:
    """Pivot a long table, in which ``columns`` vary fastest, to a column for each of them."""
    values = pd.DataFrame(batched(cells, len(columns)), columns=columns)
    return pd.concat([labels.iloc[:: len(columns)].reset_index(drop=True), values], axis=1)


def truncate_table(
    caption: str, cells: pd.DataFrame, file_name: str, label_column_count: int = 1, note: str = ""
) -> DisplayTable:
    if len(cells) > MAX_DISPLAY_ROWS:
        note += f" These are the first {MAX_DISPLAY_ROWS} of {len(cells):,} rows. {file_name} has them all."
    return DisplayTable(caption, cells.head(MAX_DISPLAY_ROWS), label_column_count, note.strip())
