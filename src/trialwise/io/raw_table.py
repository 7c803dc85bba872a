"""Unparsed tables under their own headers, and the size limits that docs/study-file.md documents."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, chain, count, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.base.arrays import Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_count, format_list
from trialwise.io import text
from trialwise.io.headers import HeaderMatcher, Row, normalize_row, resembles_data
from trialwise.io.text import TextColumn, map_categories, normalize_header, to_cell_text

MAX_ROWS = 5_000_000
MAX_UNIT_TRIALS = 20_000
MAX_FILE_BYTES = 1_000_000_000
# A workbook is loaded entirely into memory, including the empty cells between used ones.
MAX_WORKBOOK_BYTES = 600_000_000
MAX_SHEET_CELLS = 20_000_000
# The number of leading rows that are searched for the header.
MAX_HEADER_ROWS = 100

# The apostrophe with which `write_csv` escapes text that a spreadsheet would evaluate as a formula.
_FORMULA_ESCAPE_PATTERN = re.compile(r"^'(?='*[=+\-@])")
# Small batches fit in the CPU cache and keep garbage collection cheap.
_ROW_BATCH_SIZE = 500


def make_row_limit_error(name: str) -> InputError:
    return InputError(f"{name} has more than {MAX_ROWS:,} rows, the limit. Analyse a subset of the study.")


@dataclass(frozen=True)
class HeaderSpec:
    """How to identify a table in a file, and which of its columns to read."""

    header_keys: frozenset[str]  # The normalized headers that identify the header row.
    min_matches: int = 1  # The number of `header_keys` that makes a workbook's sheet a candidate.
    disqualifying_keys: frozenset[str] = frozenset()  # They exclude a sheet if there is another candidate.
    keep_all_columns: bool = False
    sheet_names: tuple[str, ...] = ()  # The sheets that the config selects.
    setting_template: str = "sheets = [{}]"  # The config line that selects the sheet `{}`.

    def is_selected(self, header: str) -> bool:
        key = normalize_header(header)
        return bool(key) and (self.keep_all_columns or key in self.header_keys)

    def count_matches(self, row: Row) -> int:
        return len(self.header_keys.intersection(normalize_row(row)))


@dataclass(frozen=True)
class RawTable:
    """The text of one file, sheet or DataFrame."""

    name: str  # For messages.
    headers: tuple[str, ...]  # Including those of columns that were not read.
    columns: dict[str, TextColumn]  # By header.
    row_labels: NDArray[Any]  # Each row's number or index in the source.
    row_label_type: str = "row"
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)  # SPSS labels, by header and code.
    filename_values: dict[str, str] = field(default_factory=dict)  # From the file name, by standard column.
    uses_semicolons: bool = False  # As the separator, which suggests that a point groups thousands.
    numeric_cells: frozenset[str] = frozenset()  # Stored as numbers, so their point is a decimal point.
    errors: tuple[str, ...] = ()
    warning_messages: tuple[str, ...] = ()

    def select_rows(self, mask: Mask) -> "RawTable":
        if mask.all():
            return self
        columns = {header: cells[mask].reset_index(drop=True) for header, cells in self.columns.items()}
        return replace(self, columns=columns, row_labels=self.row_labels[mask])


def find_header(leading_rows: Sequence[Row], header_spec: HeaderSpec) -> tuple[int, tuple[int, int]]:
    """Return the header row's index and its score: the counts of matching and of non-blank cells."""
    scores = [(header_spec.count_matches(row), sum(cell != "" for cell in row)) for row in leading_rows]
    return (scores.index(max(scores)), max(scores)) if scores else (0, (0, 0))


def parse_rows(name: str, rows: Iterable[Row], header_spec: HeaderSpec) -> RawTable:
    """Read the table below any title rows. ``rows`` starts at the file's first row and includes blank ones.

    Where files were concatenated, each part is read under its own header.
    """
    rows = iter(rows)
    leading_rows = list(islice(rows, MAX_HEADER_ROWS))
    best_index, (_, filled_count) = find_header(leading_rows, header_spec)
    if not filled_count:
        raise InputError(f"{name} is empty. Save or export it again.")
    matcher = HeaderMatcher(leading_rows[best_index], header_spec.header_keys)
    start = next((i for i in range(best_index) if matcher.is_header(leading_rows[i])), best_index)
    title_rows, header, data_rows = leading_rows[:start], leading_rows[start], leading_rows[start + 1 :]
    batches = _split_at_headers(chain(data_rows, rows), header, start + 2, matcher)
    parts = [
        _read_part(name, list(headers), first_row, map(itemgetter(1), part), header_spec)
        for (headers, first_row), part in groupby(batches, itemgetter(0))
    ]
    table = _concatenate_parts(parts)
    row_numbers = [number for number, row in enumerate(title_rows, 1) if resembles_data(row, data_rows[:10])]
    if not row_numbers or not header_spec.count_matches(header):
        return table
    error = (
        f"{name}, row {format_list(row_numbers)}: this looks like data, but the column names come later, in "
        f"row {start + 1}. Put the column names above it, with one separator throughout the file, or delete "
        "the row if it is not data."
    )
    return replace(table, errors=(error, *table.errors))


def _split_at_headers(
    rows: Iterable[Row], header: Row, first_row: int, matcher: HeaderMatcher
) -> Iterator[tuple[tuple[tuple[str, ...], int], Sequence[Row]]]:
    """Yield batches of data rows, each with its part's column names and first row number."""
    part = (tuple(map(_unescape_cell, header)), first_row)
    yield part, ()
    for row_number, batch in zip(count(first_row, _ROW_BATCH_SIZE), batched(rows, _ROW_BATCH_SIZE)):
        start = 0
        if not matcher.spellings.isdisjoint(chain.from_iterable(batch)):
            for index, row in enumerate(batch):
                shared_count = len(matcher.spellings.intersection(row))
                if shared_count >= matcher.min_shared_count and matcher.is_header(row):
                    yield part, batch[start:index]
                    start = index + 1
                    part = (tuple(map(_unescape_cell, row)), row_number + start)
        yield part, batch[start:]


def _concatenate_parts(parts: list[RawTable]) -> RawTable:
    """Join the parts of one file by column name. A column that a part lacks is blank there."""
    if len(parts) == 1:
        return parts[0]
    spellings: dict[tuple[str, int], str] = {}
    part_columns: list[dict[str, TextColumn]] = [{} for _ in parts]
    for part, columns in zip(parts, part_columns, strict=True):
        # Two spellings within one part remain two columns.
        occurrences: dict[str, Iterator[int]] = defaultdict(count)
        for header, cells in part.columns.items():
            key = normalize_header(header)
            columns[spellings.setdefault((key, next(occurrences[key])), header)] = cells
    lengths = [len(part.row_labels) for part in parts]
    return replace(
        parts[0],
        headers=tuple(dict.fromkeys(header for part in parts for header in part.headers)),
        columns={
            header: text.concatenate_column(part_columns, header, lengths) for header in spellings.values()
        },
        row_labels=np.concatenate([part.row_labels for part in parts]),
        numeric_cells=frozenset().union(*(part.numeric_cells for part in parts)),
        errors=tuple(dict.fromkeys(error for part in parts for error in part.errors)),
    )


def _read_part(
    name: str, headers: list[str], first_row: int, batches: Iterable[Sequence[Row]], header_spec: HeaderSpec
) -> RawTable:
    indices = [index for index, header in enumerate(headers) if header_spec.is_selected(header)]
    # Each encoder assigns the next unused code to a new cell value.
    encoders: list[dict[Any, int]] = [defaultdict(count().__next__) for _ in indices]
    codes: list[list[NDArray[np.int32]]] = [[np.zeros(0, np.int32)] for _ in indices]
    ragged_rows: dict[int, int] = {}
    next_row = first_row
    for batch in batches:
        if set(map(len, batch)) != {len(headers)}:
            batch = [_pad_row(row, headers, next_row + index, ragged_rows) for index, row in enumerate(batch)]
        for index, encoder, chunks in zip(indices, encoders, codes, strict=True):
            chunks.append(np.fromiter(map(encoder.__getitem__, map(itemgetter(index), batch)), np.int32))
        next_row += len(batch)
    columns = [
        (headers[index], text.make_text_column(np.concatenate(chunks), map(_unescape_cell, encoder)))
        for index, encoder, chunks in zip(indices, encoders, codes, strict=True)
    ]
    table = _build_raw_table(name, headers, columns, np.arange(first_row, next_row))
    table = replace(table, numeric_cells=_collect_numeric_cells(chain.from_iterable(encoders)))
    if not ragged_rows:
        return table
    row_number, *other_rows = ragged_rows
    suffix = f" Likewise row {format_list(other_rows)}." if other_rows else ""
    error = (
        f"{name}, row {row_number}: it has {format_count(ragged_rows[row_number], 'cell')}, but there are "
        f"{len(headers)} column names.{suffix} Give it one cell per column, with quotes around any that "
        "contains the separator (such as a decimal comma), or delete it if it is not data."
    )
    return replace(table, errors=(*table.errors, error))


def parse_frame(name: str, frame: pd.DataFrame, header_spec: HeaderSpec) -> RawTable:
    """Read a DataFrame. Rows are labeled by their index, or by position if the index is not unique."""
    if len(frame) > MAX_ROWS:
        raise make_row_limit_error(name)
    items: list[tuple[Any, Any]] = [(to_cell_text(header), values) for header, values in frame.items()]
    for position, level in enumerate(frame.index.names):
        if level is not None and level not in frame.columns:
            items.append((to_cell_text(level), frame.index.get_level_values(position)))
    columns, numeric_cells = [], frozenset[str]()
    for header, values in items:
        if header_spec.is_selected(header):
            is_mixed = values.dtype == object
            columns.append((header, text.to_text_column(values.map(to_cell_text) if is_mixed else values)))
            numeric_cells |= _collect_numeric_cells(values if is_mixed else values.unique())
    has_index = frame.index.is_unique
    row_labels = frame.index.to_numpy() if has_index else np.arange(len(frame))
    table = _build_raw_table(name, [header for header, _ in items], columns, row_labels)
    return replace(table, row_label_type="index" if has_index else "position", numeric_cells=numeric_cells)


def _collect_numeric_cells(cells: Iterable[Any]) -> frozenset[str]:
    return frozenset(map(to_cell_text, {cell for cell in cells if isinstance(cell, float | np.floating)}))


def _unescape_cell(cell: Any) -> str:
    return _FORMULA_ESCAPE_PATTERN.sub("", to_cell_text(cell))


def _pad_row(row: Row, headers: list[str], row_number: int, ragged_rows: dict[int, int]) -> Row:
    """Pad a row that differs only in trailing separators. Blank and record any other, as misaligned."""
    min_length = max((index + 1 for index, header in enumerate(headers) if header), default=0)
    if len(row) < min_length or any(map(to_cell_text, row[len(headers) :])):
        if any(map(to_cell_text, row)):
            ragged_rows[row_number] = len(row)
        row = ()
    return [*row, *[""] * (len(headers) - len(row))]


def _build_raw_table(
    name: str, headers: list[str], columns: list[tuple[str, TextColumn]], row_labels: NDArray[Any]
) -> RawTable:
    """Drop blank rows, and the headers that recur where files were concatenated."""
    is_blank, is_header = np.full(len(row_labels), bool(columns)), np.full(len(row_labels), len(columns) > 1)
    by_header: dict[str, TextColumn] = {}
    errors = []
    for header, cells in columns:
        is_blank &= map_categories(cells, "".__eq__)
        is_header &= map_categories(cells, header.__eq__)
        if not has_equal_cells(by_header.setdefault(header, cells), cells):
            errors.append(f"{name} has two different columns named `{header}`. Rename or delete one.")
    table = RawTable(name, tuple(filter(None, headers)), by_header, row_labels, errors=tuple(errors))
    return table.select_rows(~is_blank & ~is_header)


def has_equal_cells(first: TextColumn, second: TextColumn) -> bool:
    return first is second or np.array_equal(first.to_numpy(), second.to_numpy())
