"""Conversion of cells to text, and normalization of labels and headers.

A column is a categorical of text, so that each distinct value is processed once regardless of the row count.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from pandas.api.types import union_categoricals

from trialwise.base.arrays import Mask

type TextColumn = pd.Series[Any]

_INVISIBLE_PATTERN = re.compile(r"\x1b\[[0-9;]*m|[\ufeff\u200b\u200e\u200f\u2060\xad]")
_WHITESPACE_PATTERN = re.compile(r"[\s\x00-\x1f\x7f]+")
# East Asian keyboards produce these for ASCII. Other variants, such as superscripts, are preserved.
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
# "none" and "null" are absent, since they name a medication state and a trial type.
_MISSING_LABELS = {"", "na", "n/a", "n.a", "nan", "#n/a", "<na>", "#null!", "-", "\u2013", "\u2014"}


def to_cell_text(value: Any) -> str:
    """Convert a cell of any file format to normalized text. A blank becomes the empty string."""
    if not isinstance(value, str):
        if isinstance(value, bool | np.bool_):
            return str(value).lower()
        if pd.isna(value) is True:
            return ""
        if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 1e16:
            return str(int(value))
        value = str(value)
    if value.isascii() and value.isalnum():
        return str(value)
    visible_text = _INVISIBLE_PATTERN.sub("", value).translate(_FULL_WIDTH_TO_ASCII)
    return _WHITESPACE_PATTERN.sub(" ", unicodedata.normalize("NFC", visible_text)).strip()


def make_text_column(codes: NDArray[Any], values: Iterable[str]) -> TextColumn:
    """Build the column ``values[codes]``. ``values`` may contain duplicates."""
    indices: dict[str, int] = {}
    new_codes = np.array([indices.setdefault(value, len(indices)) for value in values], dtype=np.int32)
    return pd.Series(pd.Categorical.from_codes(new_codes[codes], pd.Index(list(indices), dtype=object)))


def to_text_column(values: Any) -> TextColumn:
    codes, unique_values = pd.factorize(pd.Series(values), use_na_sentinel=False)
    return make_text_column(codes, map(to_cell_text, unique_values))


def make_constant_column(text: str, length: int) -> TextColumn:
    return make_text_column(np.zeros(length, dtype=np.int8), [text])


def concatenate_column(
    parts: Sequence[Mapping[str, TextColumn]], name: str, lengths: Sequence[int]
) -> TextColumn:
    """Concatenate the column ``name`` of each part. It is blank in the parts that lack it."""
    pairs = zip(parts, lengths, strict=True)
    columns = [part[name] if name in part else make_constant_column("", length) for part, length in pairs]
    return pd.Series(union_categoricals(columns)).cat.remove_unused_categories()


def map_categories(column: TextColumn, mapper: Callable[[str], Any], dtype: DTypeLike = bool) -> NDArray[Any]:
    """Apply ``mapper`` to every cell, with one call per distinct value."""
    converted = np.array([mapper(value) for value in column.cat.categories], dtype=dtype)
    return converted[column.cat.codes.to_numpy()]


def recode_categories(column: TextColumn, mapper: Callable[[str], str]) -> TextColumn:
    return make_text_column(column.cat.codes.to_numpy(), map(mapper, column.cat.categories))


def select_where(condition: Mask, if_true: TextColumn, if_false: TextColumn) -> TextColumn:
    offset = len(if_true.cat.categories)
    codes = np.where(condition, if_true.cat.codes, if_false.cat.codes.to_numpy(dtype=np.int64) + offset)
    return make_text_column(codes, [*if_true.cat.categories, *if_false.cat.categories])


def count_values(column: TextColumn) -> dict[str, int]:
    """Count the occurrences of each value that occurs."""
    counts = np.bincount(column.cat.codes.to_numpy(), minlength=len(column.cat.categories))
    return {value: int(count) for value, count in zip(column.cat.categories, counts, strict=True) if count}


def parse_number(text: str) -> float:
    """Parse a finite number with a decimal point or comma. Return NaN for any other ``text``."""
    text = text.replace("\u2212", "-")
    number = float(text.replace(",", ".")) if _NUMBER_PATTERN.fullmatch(text) else math.nan
    return number if math.isfinite(number) else math.nan


def normalize_text(text: str) -> str:
    """Casefold ``text``, and remove its whitespace and trailing periods."""
    return "".join(text.casefold().split()).rstrip(".")


def normalize_label(text: str) -> str:
    """Return one key for all spellings of a label: `PD` and `pd`, or `1`, `01` and `1.0`."""
    number = parse_number(text)
    return normalize_text(text) if math.isnan(number) else to_cell_text(number)


def is_missing(text: str) -> bool:
    return normalize_text(text) in _MISSING_LABELS


def find_missing_cells(column: TextColumn) -> Mask:
    """Flag the missing values. A dash is not one in a column that also contains a plus."""
    has_plus = "+" in count_values(column)
    return map_categories(column, lambda value: is_missing(value) and not (has_plus and value == "-"))


def is_spreadsheet_error(text: str) -> bool:
    return re.fullmatch(r"#([A-Z/0 ]+[!?]|FORMULA .*)", text) is not None and not is_missing(text)


def to_column_name(header: str) -> str:
    """Convert ``header`` to its name in formulas: `Age (years)` becomes `age_years`."""
    return re.sub(r"\W+", "_", header.lower()).strip("_")


def normalize_header(header: str) -> str:
    """Return one key for all spellings of a header: `color_key`, `Color Key` and `colorKey`."""
    return to_column_name(header).replace("_", "")


def make_natural_sort_key(text: str) -> tuple[list[Any], str]:
    """Return a key that sorts `P2` before `P10`. ``text`` itself breaks ties such as `007` and `7`."""
    parts = re.split(r"([0-9]+)", text.casefold())
    digits = [part.lstrip("0") for part in parts]
    return [(len(digits[i]), digits[i]) if i % 2 else part for i, part in enumerate(parts)], text


def format_toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
