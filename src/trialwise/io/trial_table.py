"""The unparsed rows of a study under the standard column names, with each row's source location."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialwise.base.arrays import Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_count, format_list
from trialwise.io.text import TextColumn, count_values, normalize_label

# A clause with `{}` for the first invalid cell, or a function from that cell's row index to a clause.
type RowMessage = str | Callable[[int], str]


@dataclass(frozen=True)
class SourceFile:
    """An input file. ``headers`` maps standard column names to the file's headers."""

    name: str
    row_label_type: str
    headers: dict[str, str]
    uses_semicolons: bool
    numeric_cells: frozenset[str]


@dataclass(frozen=True)
class TrialTable:
    """The concatenated rows of all files, and the errors and warnings found in them."""

    columns: dict[str, TextColumn]
    source_files: tuple[SourceFile, ...]
    source_indices: NDArray[Any]  # Each row's index in `source_files`.
    row_labels: NDArray[Any]  # Each row's number in its file.
    errors: list[str]  # Collected rather than raised, so that all are reported together.
    warning_messages: list[str]

    def __len__(self) -> int:
        return len(self.row_labels)

    @property
    def is_simulated(self) -> bool:
        """Whether the `simulated` column marks any row."""
        flags = count_values(self.columns["simulated"]) if "simulated" in self.columns else {}
        return any(normalize_label(flag) in ("true", "t", "1", "yes", "wahr", "vrai") for flag in flags)

    def select_rows(self, mask: Mask) -> "TrialTable":
        """Return a subset of the rows, which shares `errors` and `warning_messages` with this table."""
        columns = {
            name: cells[mask].cat.remove_unused_categories().reset_index(drop=True)
            for name, cells in self.columns.items()
        }
        source_indices, row_labels = self.source_indices[mask], self.row_labels[mask]
        return replace(self, columns=columns, source_indices=source_indices, row_labels=row_labels)

    def format_cell(self, row_index: int, column: str) -> str:
        text = self.columns[column].iloc[row_index]
        return repr(text if len(text) <= 60 else text[:57] + "...") if text else "a blank"

    def format_location(self, row_index: int, column: str) -> str:
        file = self.source_files[self.source_indices[row_index]]
        header = file.headers.get(column, column)
        return f"{file.name}, column `{header}`, {self.format_row(row_index, row_index)}"

    def format_row(self, row_index: int, reference_index: int) -> str:
        """Format a row's label, with its file if that differs from the file of row ``reference_index``."""
        source_index = self.source_indices[row_index]
        file = self.source_files[source_index]
        suffix = "" if source_index == self.source_indices[reference_index] else f" of {file.name}"
        return f"{file.row_label_type} {self.row_labels[row_index]}{suffix}"

    def format_errors(self, is_invalid: Mask, column: str, message: RowMessage, hint: str) -> list[str]:
        """Return one error that covers all the ``is_invalid`` rows, or none if there are no such rows."""
        if not len(rows := np.flatnonzero(is_invalid)):
            return []
        row, sources = int(rows[0]), self.source_indices[rows]
        text = message(row) if callable(message) else message.replace("{}", self.format_cell(row, column), 1)
        is_same_file, locations = sources == sources[0], []
        if len(labels := self.row_labels[rows[is_same_file][1:]]):
            remainder = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
            label_type = self.source_files[sources[0]].row_label_type
            locations.append(f"{label_type} {format_list(labels[:5])}{remainder}")
        if len(other_sources := sources[~is_same_file]):
            names = [self.source_files[index].name for index in np.unique(other_sources)]
            locations.append(f"{format_count(len(other_sources), 'row')} of {format_list(names, 3)}")
        suffix = f" Likewise {', and '.join(locations)}." if locations else ""
        return [f"{self.format_location(row, column)}: {text}.{suffix} {hint}"]

    def add_error(self, is_invalid: Mask, column: str, message: RowMessage, hint: str) -> None:
        self.errors.extend(self.format_errors(is_invalid, column, message, hint))

    def raise_if_invalid(self) -> None:
        if self.errors:
            raise InputError(*dict.fromkeys(self.errors))
