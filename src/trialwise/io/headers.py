"""Detection of header rows, including those that recur where files were concatenated."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialwise.io.text import normalize_header, parse_number, to_cell_text

type Row = Sequence[Any]

_SEPARATOR_PATTERN = re.compile(r"[,;\t|]")
# A row with this many expected column names is a header in any spelling.
_CONCLUSIVE_NAME_COUNT = 4


@dataclass(frozen=True)
class HeaderMatcher:
    """Recognizes variants of the header ``reference``, with more, fewer or reordered columns."""

    reference: Row
    expected_keys: frozenset[str]  # The normalized headers that the reader expects.

    @cached_property
    def _reference_keys(self) -> set[str]:
        return set(normalize_row(self.reference))

    @cached_property
    def spellings(self) -> frozenset[str]:
        """Cells that a later header is likely to share with the reference: a fast filter for `is_header`."""
        names = [str(cell) for cell in self.reference if self.expected_keys & set(normalize_row([cell]))]
        return frozenset(case(name) for name in names for case in (str, str.lower, str.upper, str.title))

    @cached_property
    def min_shared_count(self) -> int:
        """The minimum number of `spellings` in a later header. A data cell, such as a rule, may equal one."""
        return min(2, len(self.expected_keys & self._reference_keys))

    def is_header(self, row: Row) -> bool:
        keys = normalize_row(row)
        expected_count = len(self.expected_keys.intersection(keys))
        if expected_count < 0.6 * len(self.expected_keys & self._reference_keys) or not expected_count:
            return False
        shared_count = len(self._reference_keys.intersection(keys))
        if shared_count == len(self._reference_keys) > 1:
            return True
        # A line of metadata such as `subject,12,session,1` has expected names too.
        has_numbers = any(key.isdecimal() for key in set(keys) - self._reference_keys)
        is_similar = shared_count > max(len(keys) / 2, 1) or expected_count >= _CONCLUSIVE_NAME_COUNT
        return is_similar and not has_numbers and len(keys) > 1


def normalize_row(row: Row) -> list[str]:
    """Return the header key of each cell that has one."""
    return [key for cell in row if (key := normalize_header(to_cell_text(cell)))]


def _is_number(text: str) -> bool:
    return not math.isnan(parse_number(text))


def resembles_data(row: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether ``row``, which has no header above it, resembles ``data_rows`` rather than a title."""
    cells = [to_cell_text(cell) for cell in row]
    if sum(map(bool, cells)) == 1:
        # A part of the file may have another separator.
        cells = _SEPARATOR_PATTERN.split(str(next(filter(to_cell_text, row))))
    filled_count, number_count = sum(map(bool, cells)), sum(map(_is_number, cells))
    for data_row in data_rows:
        data_cells = [to_cell_text(cell) for cell in data_row]
        if filled_count < 2 or 2 * filled_count <= sum(map(bool, data_cells)) or not any(data_cells):
            continue
        pairs = list(filter(all, zip(cells, data_cells, strict=False)))
        has_same_types = len(pairs) > 1 and all(_is_number(a) == _is_number(b) for a, b in pairs)
        # `P01` and `P02` have the same pattern.
        patterns = [[re.sub(r"\d+", "0", cell) for cell in pair] for pair in pairs if not _is_number(pair[0])]
        is_similar = has_same_types and (number_count > 1 or any(a == b for a, b in patterns))
        if is_similar or number_count > max(2, filled_count / 2):
            return True
    return False
