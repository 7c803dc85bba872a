"""Participant ids and covariates. Ids are text: `007` and `7` are different ids, and `NA` is a valid one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from trialwise.base.arrays import Floats
from trialwise.base.text import format_list
from trialwise.io import text
from trialwise.io.levels import find_blank_cells, read_levels
from trialwise.io.outliers import find_gross_errors, find_missing_codes, is_long_code
from trialwise.io.parsers import read_numbers
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.io.settings import CodingSettings
from trialwise.io.text import count_values, map_categories, normalize_label, parse_number, to_cell_text
from trialwise.io.trial_table import TrialTable

_EXPONENT_PATTERN = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+")

# A number with a unit or a qualifier (`61 y`, `<5`, `1,234.5`), or the result of a failed calculation.
_MALFORMED_NUMBER_PATTERN = re.compile(
    r"[<>~$€£]? ?[+-]?[0-9][0-9., ]*[^\W\d]{0,8}[%.]?|#.*[!?]|#FORMULA.*|[+-]?inf(inity)?", re.IGNORECASE
)


def strip_decimal_suffix(cells: text.TextColumn) -> text.TextColumn:
    """Remove the `.0` that programs append to integer ids, unless some id has a nonzero decimal part."""
    if any(re.fullmatch(r"[0-9]+[.,][0-9]*[1-9][0-9]*", value) for value in count_values(cells)):
        return cells
    return text.recode_categories(cells, lambda value: re.sub(r"^([0-9]+)[.,]0+$", r"\1", value))


def read_ids(table: TrialTable, coding: CodingSettings) -> pd.Categorical:
    cells = strip_decimal_suffix(table.columns["participant"])
    hint = "Write the id on every row, or delete the row if it is not a trial."
    table.add_error(map_categories(cells, "".__eq__), "participant", "the id is blank", hint)
    counts = count_values(cells)
    ids = sorted(counts, key=lambda value: (-counts[value], value))
    suspicious_ids = [value for value in ids if text.is_missing(value) or _EXPONENT_PATTERN.fullmatch(value)]
    if any(suspicious_ids):
        table.warning_messages.append(
            "Some ids look like missing values or like numbers that a spreadsheet has rounded: "
            f"{format_list(sorted(filter(None, suspicious_ids)))}. Each was read as one participant."
        )
    by_key: dict[str, str] = {}
    canonical = {value: by_key.setdefault(text.normalize_text(value), value) for value in ids}
    if coding.similar_ids == "same":
        cells = text.recode_categories(cells, lambda value: canonical.get(value, value))
    elif coding.similar_ids is None:
        table.add_error(
            map_categories(cells, lambda value: canonical.get(value, value) != value),
            "participant",
            lambda i: f"{cells.iat[i]!r} and {canonical[cells.iat[i]]!r} could be one participant or two",
            'Spell the id one way, or add `similar_ids = "same"` or `similar_ids = "different"` under '
            "[coding] in the config.",
        )
    levels = sorted(set(count_values(cells)) - {""}, key=text.make_natural_sort_key)
    return pd.Categorical(cells.cat.set_categories(levels))


def _strip_bids_prefix(label: str) -> str:
    return re.sub(r"^(sub|ses)-", "", text.normalize_text(label))


def normalize_id(label: str) -> str:
    """Return one key for `sub-007`, `007` and `7`. It only detects likely typos, and never merges ids."""
    return re.sub(r"(?<![0-9])0+(?=[0-9])|[\W_]", "", re.sub(r"[.,]0+$", "", _strip_bids_prefix(label)))


def match_ids(names: Iterable[str], ids: Iterable[str]) -> dict[str, str]:
    """Map each of ``names`` to its id: itself, or the only one that differs only in case or `sub-`."""
    names, ids = set(names), set(ids)
    ids_by_key = defaultdict(list)
    for value in ids - names:
        ids_by_key[_strip_bids_prefix(value)].append(value)
    matches = {name: [name] if name in ids else ids_by_key[_strip_bids_prefix(name)] for name in names}
    return {name: candidates[0] for name, candidates in matches.items() if len(candidates) == 1}


def read_covariate(table: TrialTable, name: str, coding: CodingSettings) -> ExtensionArray:
    """Read the column ``name`` as floats or as a categorical, NaN where blank.

    A mixture of numbers and text is an error, since one typo would otherwise turn each number into a level.
    """
    if name in coding.order:
        return read_levels(table, name, coding)
    cells = table.columns[name]
    is_blank = find_blank_cells(cells, coding)
    numbers = np.where(is_blank, np.nan, read_numbers(table, name, coding))
    is_text = np.isnan(numbers) & ~is_blank
    if not is_text.any():
        return pd.Series(numbers).array
    is_malformed = map_categories(cells, _MALFORMED_NUMBER_PATTERN.fullmatch)
    if not np.isnan(numbers).all() or is_malformed[is_text].all():
        # `61 y` and `<5` are measurements, which a missing-value setting would discard.
        codes = [value for value in count_values(cells[is_text]) if not re.search("[0-9]", value)]
        codes = [*coding.missing_in.get(name, ()), *codes[:8]] if codes else []
        missing_hint = f" Add `missing_in.{name} = {text.format_toml(codes)}` if that marks missing values."
        table.add_error(
            is_text,
            name,
            "{} is not a plain number, in a column that appears to be numeric",
            f"Write the number alone, or use [coding] in the config.{missing_hint if codes else ''} If the "
            f"column contains labels, list them all in their order as `order.{name} = [...]`.",
        )
    return read_levels(table, name, coding)


def check_covariate_values(
    table: TrialTable, name: str, numbers: Floats, coding: CodingSettings, all_tables: Sequence[TrialTable]
) -> None:
    """Report missing-value codes and gross errors, unless `coding.valid_values` lists them.

    ``numbers`` is the parsed column ``name`` of ``table``, NaN where blank. ``all_tables`` contain the
    covariates and factors to which a `missing` setting would also apply.
    """
    pairs = pd.DataFrame({"participant": table.columns["participant"], "value": numbers})
    values = pairs.dropna().drop_duplicates()["value"].to_numpy()
    if not len(values):
        return
    valid_values = coding.valid_values.get(name, [])
    valid_numbers = [parse_number(value) for value in valid_values]
    codes = [code for code in find_missing_codes(name, values) if code not in valid_numbers]
    if codes:
        if _is_unique_code(codes, name, all_tables):
            setting = f"missing = {_format_values(coding.missing, codes)}"
        else:
            setting = f"missing_in.{name} = {_format_values(coding.missing_in.get(name, []), codes)}"
        hint = f"Under [coding] in the config, add `{setting}` if it is one, or "
        hint += f"`valid_values.{name} = {_format_values(valid_values, codes)}` if the value is real."
        table.add_error(np.isin(numbers, codes), name, "{} looks like a missing-value code", hint)
    values = values[~np.isin(values, codes)]
    if not len(values):
        return
    is_error = find_gross_errors(name, values) & ~np.isin(values, valid_numbers)
    outliers, others = np.unique(values[is_error]).tolist(), values[~is_error]
    other_range = f" (the others range from {others.min():g} to {others.max():g})" if len(others) else ""
    table.add_error(
        np.isin(numbers, outliers),
        name,
        f"{{}} is implausible for this column{other_range}",
        f"Correct it. Or, under [coding] in the config, add `missing_in.{name} = "
        f"{_format_values(coding.missing_in.get(name, []), outliers)}` if the true value is unknown, or "
        f"`valid_values.{name} = {_format_values(valid_values, [*codes, *outliers])}` if the value is real.",
    )


def _is_unique_code(codes: list[float], name: str, tables: Sequence[TrialTable]) -> bool:
    """Return whether a study-wide `missing` setting would leave every real value of other columns intact."""
    for table in tables:
        for other_name, cells in table.columns.items():
            shared = set(codes) & set(map(parse_number, count_values(cells)))
            if other_name in (name, "participant") or not shared:
                continue
            numbers = map_categories(cells, parse_number, float)
            if other_name in FACTOR_COLUMNS or not all(is_long_code(to_cell_text(code)) for code in shared):
                return False
            if not shared <= set(find_missing_codes(other_name, numbers[~np.isnan(numbers)])):
                return False
    return True


def _format_values(configured: list[str], numbers: list[float]) -> str:
    """Format a TOML array that extends the `configured` values, so that pasting it loses none."""
    items = [
        text.format_toml(value) if np.isnan(parse_number(value)) else normalize_label(value)
        for value in configured
    ]
    return f"[{', '.join([*items, *map(to_cell_text, numbers)])}]"


def recode_column(cells: text.TextColumn, name: str, coding: CodingSettings) -> text.TextColumn:
    """Replace the values that `coding` lists for the column `name`."""
    replacements = dict.fromkeys(coding.missing_in.get(name, ()), "") | coding.recode.get(name, {})
    if not replacements:
        return cells
    by_key = {normalize_label(to_cell_text(old)): to_cell_text(new) for old, new in replacements.items()}
    return text.recode_categories(cells, lambda value: by_key.get(normalize_label(value), value))


def recode_table(table: TrialTable, coding: CodingSettings) -> TrialTable:
    """Apply `recode_column` to every column."""
    columns = {name: recode_column(cells, name, coding) for name, cells in table.columns.items()}
    return replace(table, columns=columns)
