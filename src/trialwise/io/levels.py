"""Factor levels: their canonical spelling and their order, including sessions that are given as dates."""

import math
import re
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.base.arrays import Floats, Mask
from trialwise.base.text import format_count, format_list
from trialwise.io import text
from trialwise.io.settings import CodingSettings
from trialwise.io.text import TextColumn, count_values, map_categories, normalize_label, parse_number
from trialwise.io.trial_table import TrialTable

# Each sequence lists time points in order, and each time point its synonyms. `#` matches any numbered labels.
_CHRONOLOGICAL_SEQUENCES = (
    "screening, baseline bl pre pretest pretreatment preop before, mid during, "
    "post posttest posttreatment postop after, followup fu",
    "screening, baseline bl, #",
    "practice training, test main experiment experimental, retest",
    "practice training, #",
    "first one i, second two ii, third three iii, fourth four iv, fifth five v, sixth six vi",
    "a, b, c, d, e, f, g, h",
    "morning am, afternoon pm, evening",
)

_NUMBERED_LABEL_PATTERN = re.compile(r"(\D*)([0-9]+(?:[.,][0-9]+)?)(\D*)")
_MONTH_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME_PATTERN = r"([ T,]+[0-9]{1,2}:[0-9]{2}.*)?"
_NUMERIC_DATE_PATTERN = re.compile(
    rf"([0-9]{{1,4}})[-/.] ?([0-9]{{1,2}})[-/.] ?([0-9]{{1,4}}){_TIME_PATTERN}", re.IGNORECASE
)
_TEXT_DATE_PATTERN = re.compile(
    rf"([0-9]{{1,2}}\.?[- ]?{_MONTH_PATTERN}|{_MONTH_PATTERN} [0-9]{{1,2}},?)[- ]?[0-9]{{2,4}}"
    rf"{_TIME_PATTERN}|(19|20)[0-9]{{6}}",
    re.IGNORECASE,
)
# The field indices of the year, the month and the day.
_DATE_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")
# Spreadsheet serial dates from 1954 to 2091, which are implausible as session numbers.
_SERIAL_DATE_RANGE = (20_000, 70_000)


def find_blank_cells(cells: TextColumn, coding: CodingSettings) -> Mask:
    codes = set(map(normalize_label, coding.missing))
    is_code = map_categories(cells, lambda value: normalize_label(value) in codes)
    return text.find_missing_cells(cells) | is_code


def read_levels(table: TrialTable, name: str, coding: CodingSettings) -> pd.Categorical:
    """Read an ordered categorical, NaN where blank. Each level takes its most frequent spelling."""
    cells = table.columns[name]
    is_blank = find_blank_cells(cells, coding)
    counts = count_values(cells[~is_blank])
    spellings: dict[str, str] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        key = normalize_label(value)
        spellings.setdefault(key, value if math.isnan(parse_number(value)) else key)
    levels = sort_levels(spellings.values())
    if name in coding.order:
        order = list(dict.fromkeys(map(normalize_label, coding.order[name])))
        is_unlisted = ~is_blank & map_categories(cells, lambda value: normalize_label(value) not in order)
        hint = "Correct it, or add it to that list under [coding]."
        table.add_error(is_unlisted, name, f"{{}} is not in the config's `order.{name}`", hint)
        levels.sort(key=lambda level: [*order, normalize_label(level)].index(normalize_label(level)))
    elif name in ("session", "block"):
        levels = infer_time_order(levels) or levels
    positions = {normalize_label(level): position for position, level in enumerate(levels)}
    codes = map_categories(cells, lambda value: positions.get(normalize_label(value), -1), np.int32)
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype="str"), ordered=True)


def sort_levels(levels: Collection[str]) -> list[str]:
    if any(math.isnan(parse_number(level)) for level in levels):
        return sorted(levels, key=text.make_natural_sort_key)
    return sorted(levels, key=parse_number)


def _sort_numbered_labels(levels: Collection[str]) -> list[str] | None:
    """Sort labels that differ only in a number, such as `week 2` and `week 10`. Return None for others."""
    if not any(math.isnan(parse_number(level)) for level in levels):
        return sort_levels(levels)
    matches = [match for level in levels if (match := _NUMBERED_LABEL_PATTERN.fullmatch(level))]
    by_number = {parse_number(match[2]): match.string for match in matches}
    # A hyphen is significant, since `day -1` precedes `day 0`.
    prefixes = {normalize_label(match[1]) for match in matches}
    suffixes = {re.sub("^(st|nd|rd|th)", "", normalize_label(match[3])) for match in matches}
    if len(by_number) < len(levels) or len(prefixes) > 1 or len(suffixes) > 1:
        return None
    return [by_number[number] for number in sorted(by_number)]


def infer_time_order(levels: Collection[str]) -> list[str] | None:
    """Sort session or block labels chronologically. Return None if the labels do not determine the order."""
    if len(levels) < 2:
        return list(levels)
    if order := _sort_numbered_labels(levels):
        return order
    keys = {level: text.normalize_header(level) for level in levels}
    for sequence in _CHRONOLOGICAL_SEQUENCES:
        time_points = [labels.split() for labels in sequence.split(", ")]
        matches = [[level for level in levels if keys[level] in labels] for labels in time_points]
        order = [level for labels in matches for level in labels]
        unmatched = [level for level in levels if level not in order]
        if time_points[-1] == ["#"]:
            order += _sort_numbered_labels(unmatched) or []
        if len(order) == len(levels) and all(len(labels) < 2 for labels in matches):
            return order
    return None


def check_time_order(table: TrialTable, name: str, levels: list[str], coding: CodingSettings) -> None:
    if name not in coding.order and infer_time_order(levels) is None:
        table.errors.append(
            f"{table.format_location(0, name)} and below: the names {format_list(levels)} do not determine "
            f"which {name} came first. Correct any typo, or list them in chronological order under [coding] "
            f'in the config: `order.{name} = ["the first", "the second", ...]`.'
        )


def is_calendar_date(cell: str) -> bool:
    """Return whether ``cell`` is a formatted date, as opposed to a spreadsheet's serial number for one."""
    return bool(_NUMERIC_DATE_PATTERN.fullmatch(cell) or _TEXT_DATE_PATTERN.fullmatch(cell))


def is_date(cell: str) -> bool:
    return is_calendar_date(cell) or _SERIAL_DATE_RANGE[0] < parse_number(cell) < _SERIAL_DATE_RANGE[1]


def _parse_serial_date(order: str, cell: str) -> float:
    """Convert ``cell`` to a spreadsheet serial date, or to NaN if it is not a date in that ``order``."""
    if _SERIAL_DATE_RANGE[0] < parse_number(cell) < _SERIAL_DATE_RANGE[1]:
        return parse_number(cell)
    if parts := _NUMERIC_DATE_PATTERN.fullmatch(cell):
        year, month, day = (parts[i + 1] for i in _DATE_ORDERS["year-first" if len(parts[1]) == 4 else order])
        if len(year) not in (2, 4) or len(day) > 2 or not 1 <= int(month) <= 12:
            return np.nan
        century = "" if len(year) == 4 else "19" if year >= "70" else "20"
        cell = f"{century}{year}-{month:0>2}-{day:0>2}{parts[4] or ''}"
    elif not _TEXT_DATE_PATTERN.fullmatch(cell):
        return np.nan
    try:
        return (pd.Timestamp(cell).tz_localize(None) - _SPREADSHEET_EPOCH) / pd.Timedelta(days=1)
    except (ValueError, OverflowError):
        return np.nan


def rank_session_dates(
    table: TrialTable, is_blank: Mask, ids: pd.Categorical, coding: CodingSettings
) -> pd.Categorical:
    """Number each participant's sessions from 1, in the order of the dates in the `session` column."""
    cells = table.columns["session"]
    dates: dict[str, Floats] = {
        order: np.where(is_blank, np.nan, map_categories(cells, partial(_parse_serial_date, order), float))
        for order in ([coding.date_order] if coding.date_order else _DATE_ORDERS)
    }
    is_invalid = {order: np.isnan(values) & ~is_blank for order, values in dates.items()}
    best_order = min(is_invalid, key=lambda order: int(is_invalid[order].sum()))
    if coding.date_order:
        message = f"{{}} is not a {best_order} date, though the column contains dates"
    else:
        example = next(filter(is_date, count_values(cells)))
        message = f"{{}} is not a date in the format of the others, such as {example!r}"
    hint = "Write every session as a date such as 2024-01-31, or every one as a number."
    table.add_error(is_invalid[best_order], "session", message, hint)
    ranks: dict[str, NDArray[Any]] = {
        order: pd.Series(values).groupby(ids.codes).rank(method="dense").fillna(0).to_numpy(dtype=np.int64)
        for order, values in dates.items()
        if order == best_order or not is_invalid[order].any()
    }
    settings = " or ".join(f'`date_order = "{order}"`' for order in ranks)
    is_ambiguous = np.any([numbers != ranks[best_order] for numbers in ranks.values()], axis=0)
    message = "day and month in {} can be read in more than one order, which changes the session order"
    table.add_error(is_ambiguous, "session", message, f"Add {settings} under [coding] in the config.")
    if coding.missing_sessions is None and not is_invalid[best_order].any():
        _check_session_counts(table, ranks[best_order], ids)
    warning = "The sessions are dates, so each participant's were numbered from 1 in date order."
    table.warning_messages.append(warning)
    levels = pd.Index([str(number + 1) for number in range(ranks[best_order].max())], dtype="str")
    return pd.Categorical.from_codes(ranks[best_order] - 1, levels, ordered=True)


def _check_session_counts(table: TrialTable, ranks: NDArray[Any], ids: pd.Categorical) -> None:
    """Report a participant with fewer dates than their group, since dates do not show which is missing."""
    session_counts = pd.Series(ranks).groupby(ids.codes).transform("max")
    groups = pd.Series(0, index=session_counts.index)
    if "group" in table.columns:
        # A participant's group may be written on only one of their rows.
        keys = map_categories(table.columns["group"], lambda value: normalize_label(value) or None, object)
        groups = pd.Series(pd.factorize(keys)[0]).groupby(ids.codes).transform("max")
    expected_counts = session_counts.groupby(groups).transform("max")
    table.add_error(
        ((session_counts < expected_counts) & (session_counts > 0)).to_numpy() & (ids.codes >= 0),
        "session",
        lambda row: (
            f"participant {ids[row]} has {format_count(int(session_counts[row]), 'date')} where others have "
            f"{expected_counts[row]}, and dates do not show which session is missing"
        ),
        "Number the sessions in the file. Or, if only final sessions are ever missing, add "
        '`missing_sessions = "last"` under [coding] in the config.',
    )
