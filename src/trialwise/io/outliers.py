"""Detection of missing-value codes and gross errors in numeric covariates and trial columns."""

import re

import numpy as np

from trialwise.base.arrays import Floats, Mask
from trialwise.io.settings import CodingSettings
from trialwise.io.text import format_toml, map_categories, normalize_label, to_cell_text
from trialwise.io.trial_table import TrialTable

# Codes that are seldom a measurement, and codes that often are.
_LONG_CODE_PATTERN = re.compile(r"-?(9{2,}[5-9]|9{3,}\.9+|8{3,}|7{3,})|-(99|98|97|88|77|66|99\.9+)")
_SHORT_CODE_PATTERN = re.compile(r"-[1789]|9|77|88|97|98|99|99\.9+|555|666")
_AGE_PATTERN = r"age(_?(years?|yrs?|y)|_in_years|_at_[a-z]+)?"
_VALID_RANGES = {
    _AGE_PATTERN: (0.01, 120),
    r"(moca|mmse)(_total|_score)?": (0, 30),
    r"hoehn_?(and_)?yahr(_stage)?|h_?y(_stage)?": (0, 5),
    r"(years_(of_)?)?education(_years)?": (0, 40),
    r"bdi(_?ii|_?2)?(_total|_score)?": (0, 63),
    r"(mds_)?updrs(_?iii|_?3|_motor|_total)?": (0, 260),
    r"(fs|v|p)?iq": (20, 200),
}
_SIGNED_NAME_PATTERN = re.compile(r"change|diff|delta|decline|(^|_)z(_|$|score)")
_MIN_DISTINCT_COUNT = 5
_MAX_OUTLIER_PROPORTION = 0.2

NINES_CODES = tuple(sign * (10**digits - 1) for digits in range(2, 7) for sign in (1, -1))
MISSING_CODES = (*NINES_CODES, -9, -1)
_MIN_DISTINCT_TRIAL_VALUES = 10
_NEIGHBOR_COUNT = 50
_MIN_TIE_COUNT = 3
_MAX_TRIAL_OUTLIER_PROPORTION = 0.1


def is_long_code(text: str) -> bool:
    """Return whether `text` is a conventional missing-value code such as 999 or -99."""
    return _LONG_CODE_PATTERN.fullmatch(text) is not None


def find_missing_codes(name: str, values: Floats) -> list[float]:
    """Return the conventional missing-value codes in `values` that do not fit the column's other values."""
    texts = {float(value): to_cell_text(value) for value in np.unique(values)}
    codes = [x for x, text in texts.items() if is_long_code(text) or _SHORT_CODE_PATTERN.fullmatch(text)]
    is_invalid = _is_out_of_range(name, values)
    missing_codes = []
    for code in codes:
        # 998 is no evidence that 999 is a measurement, but 97 and 98 are such evidence for 99.
        related = [other for other in codes if is_long_code(texts[other]) or max(other, code) < 0]
        others = values[~np.isin(values, [code, *related])]
        count = int((values == code).sum())
        if is_invalid[values == code].any() or _is_missing_code(name, code, count, others):
            missing_codes.append(code)
    return missing_codes


def _is_missing_code(name: str, code: float, count: int, others: Floats) -> bool:
    is_long = is_long_code(to_cell_text(code))
    if not len(others):
        return is_long
    lower, upper = others.min(), others.max()
    distinct_count = len(np.unique(others))
    gap = max(lower - code, code - upper)
    if is_long:
        is_repeated = count > 1 and count > 0.05 * len(others)
        is_off_grid = distinct_count >= _MIN_DISTINCT_COUNT and not (others % 5).any() and code % 5 != 0
        is_all_nines = set(to_cell_text(abs(code))) == {"9"}
        is_distant = code < 0 <= lower or gap > (upper - lower) / 2
        return bool(is_distant or (is_all_nines and (is_repeated or is_off_grid)))
    if code < 0:
        if lower < 0 or distinct_count < 2 or _SIGNED_NAME_PATTERN.search(name):
            return False
        # A short scale may include -1, but a rare -1 among 0 and 1 is not a level.
        is_rare_in_binary = set(others) == {0, 1} and count < 0.2 * len(others)
        return bool(gap >= 2 or upper >= 10 or is_rare_in_binary)
    if code == 9:
        return set(others) == {1, 2}
    if distinct_count < _MIN_DISTINCT_COUNT:
        return bool(code > 4 * upper)
    return bool(code - upper > (upper - lower) * (0.5 if 99 <= code < 100 else 2))


def find_gross_errors(name: str, values: Floats) -> Mask:
    """Flag values outside a known scale's range, or about an order of magnitude from all the others.

    Distances are compared on the log scale, so that the tail of a skewed measure is not flagged.
    """
    is_error = _is_out_of_range(name, values)
    magnitudes = np.sort(np.abs(values))
    max_outlier_count = int(_MAX_OUTLIER_PROPORTION * len(values))
    for count in range(1, max_outlier_count + 1):
        if _is_far_above(magnitudes[-count], magnitudes[:-count]):
            is_error |= np.abs(values) >= magnitudes[-count]
    # Zero is a valid dose or count, however far it lies from the other values.
    nonzero = np.sort(values[values != 0])
    min_ratio = 4 if re.fullmatch(_AGE_PATTERN, name) else 8
    for count in range(1, min(max_outlier_count + 1, len(nonzero))):
        others = nonzero[count:]
        has_gap = others[0] > 0 and nonzero[count - 1] * min_ratio <= others[0]
        if has_gap and others[0] >= 0.6 * np.median(others) and len(np.unique(others)) >= _MIN_DISTINCT_COUNT:
            is_error |= (values != 0) & (values < others[0])
    return is_error


def _is_far_above(value: float, others: Floats) -> bool:
    """Return whether `value` is a gross outlier above the sorted, non-negative `others`."""
    if others[-1] == 0 or value / 4 < others[-1]:
        return False
    unique_values = np.unique(others[others > 0])
    log_gap = np.log(value) - np.log(unique_values[-1])
    if len(unique_values) < _MIN_DISTINCT_COUNT:
        # Counts that are mostly zero have long tails.
        return bool(log_gap >= np.log(50 if others[0] == 0 else 8))
    return bool(log_gap > min(np.log(100), 2.5 * np.log(unique_values[-1] / np.median(unique_values))))


def _is_out_of_range(name: str, values: Floats) -> Mask:
    for pattern, (lower, upper) in _VALID_RANGES.items():
        if re.fullmatch(pattern, name):
            is_outside = (values < lower) | (values > upper)
            # Many distinct values outside the range indicate another unit, such as months or z-scores.
            outside_count = len(np.unique(values[is_outside]))
            if outside_count <= max(1, _MAX_OUTLIER_PROPORTION * len(np.unique(values))) and (
                upper <= 5 or np.ptp(values) == 0 or np.median(np.abs(values)) > 3
            ):
                return is_outside
    return np.zeros(len(values), dtype=bool)


def find_outliers(magnitudes: Floats, min_ratio: float, min_magnitude: float = 0) -> Mask:
    """Flag the values above a gap in the upper tail. Unlike a z score, a gap allows skewed distributions.

    ``magnitudes`` are non-negative or NaN. A gap is a ratio of at least ``min_ratio`` between consecutive
    sorted values. No value up to ``min_magnitude`` is an outlier.
    """
    sorted_values = np.sort(magnitudes[magnitudes > 0])
    tail = sorted_values[len(sorted_values) - int(_MAX_TRIAL_OUTLIER_PROPORTION * len(sorted_values)) - 1 :]
    above_gap = tail[1:][(tail[1:] >= min_ratio * tail[:-1]) & (tail[1:] > min_magnitude)]
    return magnitudes >= above_gap.min(initial=np.inf)


def find_trial_missing_codes(values: Floats, codes: tuple[int, ...] = MISSING_CODES) -> Mask:
    """Find the `codes` that lie clearly outside the other values, or recur far more than their neighbors."""
    is_missing, is_any_code = np.zeros(len(values), dtype=bool), np.isin(values, codes)
    if not is_any_code.any():
        return is_missing
    unique_values, tie_counts = np.unique(values[~np.isnan(values) & ~is_any_code], return_counts=True)
    if len(unique_values) < _MIN_DISTINCT_TRIAL_VALUES:
        return is_missing
    margin = 0.1 * (unique_values[-1] - unique_values[0])
    for code in codes:
        is_code = values == code
        index = int(np.searchsorted(unique_values, code))
        neighbors = tie_counts[max(index - _NEIGHBOR_COUNT // 2, 0) : index + _NEIGHBOR_COUNT // 2]
        is_frequent = is_code.sum() >= max(_MIN_TIE_COUNT, 2 * int(neighbors.max()) + 1)
        if is_frequent or not unique_values[0] - margin <= code <= unique_values[-1] + margin:
            is_missing |= is_code
    return is_missing


def check_gross_errors(
    table: TrialTable, name: str, is_suspicious: Mask, coding: CodingSettings, message: str, hint: str
) -> None:
    """Report the ``is_suspicious`` rows of column ``name``, except the values in `coding.valid_values`.

    ``message`` has `{}` for the first such cell, and ``hint`` for `coding.missed` extended by all of them.
    """
    if not is_suspicious.any():
        return
    cells, valid_labels = table.columns[name], set(map(normalize_label, coding.valid_values.get(name, ())))
    is_invalid = is_suspicious & ~map_categories(cells, lambda value: normalize_label(value) in valid_labels)
    values = list(dict.fromkeys(cells[is_invalid]))
    hint = hint.replace("{}", format_toml([*coding.missed, *values]))
    setting = f"valid_values.{name} = {format_toml([*coding.valid_values.get(name, ()), *values])}"
    hint += f" If the value is real, add `{setting}` under [coding] in the config."
    table.add_error(is_invalid, name, message, hint)
