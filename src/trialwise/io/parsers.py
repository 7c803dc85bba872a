"""Parsers that convert a column of text to numbers, response keys, labels or feedback."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from trialwise.base.arrays import Floats, Mask
from trialwise.base.text import format_list
from trialwise.io import text
from trialwise.io.settings import CodingSettings
from trialwise.io.text import count_values, format_toml, map_categories, normalize_label, parse_number
from trialwise.io.trial_table import TrialTable

# For each decimal mark, the pattern of a number that uses it.
_DECIMAL_MARK_PATTERNS = {
    mark: re.compile(
        rf"[+-]?([0-9]*|[1-9][0-9]{{0,2}}([{other} '\u2019])[0-9]{{3}}(\2[0-9]{{3}})*)"
        rf"(\{mark}[0-9]*)?(e[+-]?[0-9]+)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}

_MAX_CODE_COUNT = 3
_POSITIVE_LABELS = ("1", "+", "true", "t", "wahr", "vrai", "yes", "y", "correct", "right", "positive", "win")
_NEGATIVE_LABELS = (
    *("0", "-1", "-", "false", "f", "falsch", "faux", "no", "n"),
    *("incorrect", "wrong", "error", "negative", "loss"),
)


def _parse_number_candidates(cell: str) -> dict[str, float]:
    """Parse ``cell`` with each decimal mark that it allows. `1,234` has two results."""
    cell = cell.replace("\u2212", "-")
    numbers = {
        mark: parse_number(re.sub(rf"[^0-9eE+\-{mark}]", "", cell))
        for mark, pattern in _DECIMAL_MARK_PATTERNS.items()
        if pattern.fullmatch(cell)
    }
    return {mark: number for mark, number in numbers.items() if not np.isnan(number)}


def read_numbers(table: TrialTable, name: str, coding: CodingSettings) -> Floats:
    """Parse the column ``name``, with NaN for non-numbers. Report a `1,234` or `1.234` that is ambiguous."""
    cells = table.columns[name]
    numeric_cells = frozenset().union(*(file.numeric_cells for file in table.source_files))
    candidates = {cell: _parse_number_candidates(cell) for cell in count_values(cells).keys() - numeric_cells}
    observed_marks = {mark for numbers in candidates.values() if len(numbers) == 1 for mark in numbers}
    mark: str | None = coding.decimal or (min(observed_marks) if len(observed_marks) == 1 else None)
    # A point is a decimal point unless there is evidence of a locale with decimal commas.
    is_comma_locale = "," in observed_marks or any(file.uses_semicolons for file in table.source_files)

    def is_ambiguous(value: str) -> bool:
        if coding.decimal or len(set(candidates.get(value, {}).values())) < 2:
            return False
        # Other cells can confirm a decimal mark, but a thousands separator requires the config.
        return mark not in set(value) and ("," in value or is_comma_locale)

    def parse_cell(value: str) -> float:
        if value not in candidates:
            return parse_number(value)
        numbers = candidates[value]
        return numbers[mark] if mark in numbers else next(iter(numbers.values()), np.nan)

    message = "{} could have a decimal mark or a thousands separator"
    hint = 'Specify the decimal mark under [coding] in the config: `decimal = "."` or `decimal = ","`.'
    table.add_error(map_categories(cells, is_ambiguous), name, message, hint)
    return map_categories(cells, parse_cell, float)


@dataclass(frozen=True)
class RawColumn:
    """The column ``name`` of ``table``, as input to a parser."""

    table: TrialTable
    name: str
    is_present: Mask  # The rows to parse. All others become NA.
    coding: CodingSettings
    is_response: bool = False  # Whether an invalid value could be the file's code for a missed trial.
    is_optional: bool = False

    @property
    def values(self) -> text.TextColumn:
        return self.table.columns[self.name]

    def get_unique_values(self) -> list[str]:
        return sorted(count_values(self.values[self.is_present]), key=text.make_natural_sort_key)

    def map_labels(self, codes: Mapping[str, int]) -> Floats:
        by_key = {normalize_label(label): code for label, code in codes.items()}
        return map_categories(self.values, lambda value: by_key.get(normalize_label(value), np.nan), float)

    def add_error(
        self, is_invalid: Mask, expected: str, hint: str = "Correct it.", may_be_missed: bool = True
    ) -> None:
        """Report invalid cells. Unset ``may_be_missed`` if a `missed` setting would discard responses."""
        is_invalid = is_invalid & self.is_present
        # A code for a missed trial has few spellings, and occurs in a minority of the rows.
        is_code = 0 < len(count_values(self.values[is_invalid])) <= _MAX_CODE_COUNT
        if self.is_response and may_be_missed and is_code and is_invalid.sum() < self.is_present.sum() / 2:
            codes = format_toml([*self.coding.missed, self.values.iloc[is_invalid.argmax()]])
            hint += f" If it marks a missed trial, add `missed = {codes}` under [coding] in the config."
        self.table.add_error(is_invalid, self.name, f"{{}} is not {expected}", hint)

    def to_integer_array(self, values: Floats) -> ExtensionArray:
        is_na = np.isnan(values) | ~self.is_present
        return pd.arrays.IntegerArray(np.where(is_na, 0, values).astype(np.int64), is_na)


class ColumnParser(Protocol):
    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        """Parse ``cells``. Invalid values become NA, and are reported to the table."""


@dataclass(frozen=True)
class IntegerParser:
    min_value: int
    max_value: int

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        values = map_categories(cells.values, parse_number, float)
        is_valid = (values >= self.min_value) & (values <= self.max_value) & (values == np.floor(values))
        expected = f"an integer from {self.min_value:,} to {self.max_value:,}"
        cells.add_error(~is_valid, expected, "Correct it, or delete the row if it is not a trial.")
        return cells.to_integer_array(np.where(is_valid, values, np.nan))


@dataclass(frozen=True)
class NumberParser:
    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        values = read_numbers(cells.table, cells.name, cells.coding)
        cells.add_error(np.isnan(values), "a number", "Write the number alone.")
        return pd.Series(np.where(cells.is_present, values, np.nan)).array


@dataclass(frozen=True)
class ResponseKeyParser:
    """Parses one of ``key_count`` keys, and numbers them from 1."""

    key_count: int
    # Key numbers by name. A column that has names describes the stimulus, so `first_key` does not apply.
    names: Mapping[str, int] = field(default_factory=dict)

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        if (keys := cells.coding.keys.get(cells.name)) is not None:
            if len(keys) != self.key_count or len(set(map(normalize_label, keys))) != self.key_count:
                hint = f"list {self.key_count} different values, one per key"
                cells.table.errors.append(f"Config setting `coding.keys.{cells.name}`: {hint}.")
            values = cells.map_labels({label: number for number, label in enumerate(keys, 1)})
            expected = f"one of the keys {format_list(keys)}"
            cells.add_error(np.isnan(values), expected, "Correct it, or the list.")
            return cells.to_integer_array(values)
        observed_keys = set(map(normalize_label, cells.get_unique_values()))
        first_key: int | None = None if self.names else cells.coding.first_key
        if first_key is None:
            first_key = 0 if self.is_zero_based(observed_keys) else 1
            if first_key == 0:
                warning = f"`{cells.name}` numbers the keys from 0, so 1 was added to each."
                cells.table.warning_messages.append(warning)
        codes = {str(first_key + index): index + 1 for index in range(self.key_count)}
        values = cells.map_labels(codes | dict(self.names))
        if (np.isnan(values) & cells.is_present).any():
            expected = f"a key from {first_key} to {first_key + self.key_count - 1}"
            # With two values for two keys, neither can be a code for missed trials.
            may_be_missed = len(observed_keys) != self.key_count or self.key_count > 2
            cells.add_error(np.isnan(values), expected, self._format_hint(cells, first_key), may_be_missed)
        return cells.to_integer_array(values)

    def is_zero_based(self, observed_keys: set[str]) -> bool:
        """Return whether every key from 0 occurs. Otherwise 0 could be a code for a missed trial."""
        return observed_keys == set(map(str, range(self.key_count)))

    def _format_hint(self, cells: RawColumn, first_key: int) -> str:
        values = cells.get_unique_values()
        numbers = [parse_number(value) for value in values]
        if first_key and 0 in numbers and self.key_count not in numbers and not self.names:
            return "If the keys are numbered from 0, add `first_key = 0` under [coding] in the config."
        if not self.names and not np.isnan(numbers).all() and len(values) != self.key_count:
            return "Correct it."
        return (
            f"The column contains {format_list(values)}. Correct it, or list the values in the task's order, "
            f"from the first key to the last, under [coding] in the config: `keys.{cells.name} = "
            '["the first key", ...]`.'
        )


@dataclass(frozen=True)
class LabelParser:
    """Parses one of ``levels``. ``aliases`` maps alternative labels to levels."""

    levels: tuple[str, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        labels = {level: level for level in self.levels} | dict(self.aliases)
        codes = cells.map_labels({label: self.levels.index(level) for label, level in labels.items()})
        hint = "Correct it"
        if cells.is_optional:
            hint += f', or ignore the column with `{cells.name} = ""` under [columns] in the config'
        cells.add_error(np.isnan(codes), f"one of {format_list(self.levels)}", f"{hint}.")
        level_codes = np.where(np.isnan(codes) | ~cells.is_present, -1, codes).astype(np.int64)
        return pd.Categorical.from_codes(level_codes, pd.Index(self.levels))


@dataclass(frozen=True)
class FeedbackParser:
    """Parses positive feedback as 1 and negative feedback as 0."""

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        setting = cells.coding.feedback
        positive = setting.positive if setting else _POSITIVE_LABELS
        negative = setting.negative if setting else _NEGATIVE_LABELS
        if set(map(normalize_label, positive)) & set(map(normalize_label, negative)):
            error = "Config setting `coding.feedback`: a value is both positive and negative. List it once."
            cells.table.errors.append(error)
        values = cells.map_labels(dict.fromkeys(positive, 1) | dict.fromkeys(negative, 0))
        observed = list(dict.fromkeys(map(normalize_label, cells.get_unique_values())))
        if not setting and {"0", "-1"} <= set(observed):
            # With three codes, one has another meaning, such as a missed trial or no feedback.
            cells.table.add_error(
                (cells.map_labels({"-1": 1}) == 1) & cells.is_present,
                cells.name,
                "feedback is coded both 0 and -1, so it is unclear which is negative",
                "If -1 marks a missed trial, leave that response blank. If the task has gain and loss pairs, "
                "in which 0 is the worse and the better outcome, write 1 for each pair's better outcome and "
                "0 for its worse. If each code has one meaning throughout, list the codes under [coding] in "
                "the config: `feedback = { positive = [...], negative = [...] }`.",
            )
        if (np.isnan(values) & cells.is_present).any():
            expected = "known as positive or negative feedback"
            cells.add_error(np.isnan(values), expected, _format_feedback_hint(observed))
        return cells.to_integer_array(values)


def _format_feedback_hint(codes: list[str]) -> str:
    """Suggest one coding only for amounts won or lost. Codes such as 1 and 2 are used in either order."""

    def format_setting(positive: str, negative: str) -> str:
        return f"`feedback = {{ positive = {format_toml(positive)}, negative = {format_toml(negative)} }}`"

    hint = f"The column contains {format_list(codes)}. "
    hint += "Correct it, or give the meaning under [coding] in the config"
    if len(codes) != 2:
        return f"{hint}: `feedback = {{ positive = [...], negative = [...] }}`."
    lower, higher = sorted(codes, key=parse_number)
    if parse_number(lower) <= 0 <= parse_number(higher):
        return f"{hint}. If these are amounts won or lost, that is {format_setting(higher, lower)}."
    return (
        f"{hint}: {format_setting(lower, higher)} if {lower} is positive feedback, or "
        f"{format_setting(higher, lower)} if {higher} is."
    )
