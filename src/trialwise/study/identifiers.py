"""Columns of the participants table that could identify a participant."""

import re
from collections import Counter

import numpy as np

from trialwise.io.levels import is_calendar_date
from trialwise.io.text import normalize_label, to_column_name
from trialwise.spec.config import Config
from trialwise.spec.design.formula import parse_formula_columns

_MAX_LEVEL_COUNT = 8
_MAX_LABEL_LENGTH = 40
_MAX_LABEL_WORDS = 4
_MAX_SINGLETON_PROPORTION = 0.25
_MIN_IDENTIFIER_VALUE = 10_000
_YEAR_RANGE = (1900, 2100)

# Each pattern matches whole words of a header.
_IDENTIFIER_HEADER = re.compile(
    r"\b(dob|yob|birth ?(date|day|year|month)|(date|day|year|month) ?of ?birth|mrn|nhs|ssn|[gu]?uid|zip"
    r"|(zip|post|postal) ?code|(tele)?phone|mobile|e ?mail|address|passport|accession|identifier"
    r"|(hospital|hosp|patient|pat|record|case|chart|file|insurance|security|clinic|subject|study|scan)"
    r" ?(number|num|no|nr|code|id))\b|\b(id|date|born|birth)$|^date\b"
)
_SERIAL_NUMBER_HEADER = re.compile(r"(number|nummer|num|nr|code|\bno|\bref)$")
_FREE_TEXT_HEADER = re.compile(
    r"\b((first|last|sur|fore|given|family|full|maiden|nick|patient|vor|nach)?names?|nom|initials|notes?"
    r"|comments?|remarks?|description|contact|kin|spouse|street|city|town|employer|examiner"
    r"|experimenter|tester|rater|doctor|physician|clinician|neurologist|gp)\b"
)
_CLASSIFICATION_HEADER = re.compile(
    r"\b(sex|gender|hand|handedness|ethnicity|race|education|diagnosis|subtype|stage|site|side|simulated)\b"
)
_LARGE_MEASURE_HEADER = re.compile(
    r"\b(volume|vol|e?tiv|icv|mm[23]?|area|ms|rt|time|latency|income|salary|steps|count|score|points|mg)\b"
)


def get_configured_columns(config: Config) -> set[str]:
    """Return the columns that `config` names, and so permits in the results."""
    clinical = config.clinical
    settings = (clinical.measures, clinical.split_by, clinical.predictors, clinical.imaging)
    names = [*parse_formula_columns(config.formula), *config.columns, *config.coding.order, clinical.outcome]
    names += [name for setting in settings for name in setting or ()]
    return {to_column_name(name) for name in names if name}


def _split_header(header: str) -> str:
    """Split a header into lower-case words: `patientID` and `Patient_ID` become `patient id`."""
    return to_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)).replace("_", " ")


def classify_identifier(header: str, cells: list[str], numbers: list[float]) -> str | None:
    """Return why a column could identify a participant, or None if it is a measure or a classification.

    ``cells`` are its non-blank cells, one per participant, and ``numbers`` the values of the numeric ones.
    """
    words = _split_header(header)
    if _IDENTIFIER_HEADER.search(words):
        return "identifiers or dates"
    if len(numbers) * 2 > len(cells):
        return _classify_numbers(words, cells, numbers)
    if any(map(is_calendar_date, cells)):
        return "dates"
    if _FREE_TEXT_HEADER.search(words) or not _is_classification(words, cells):
        return "free text"
    return None


def _classify_numbers(words: str, cells: list[str], numbers: list[float]) -> str | None:
    if _LARGE_MEASURE_HEADER.search(words) or any(number % 1 for number in numbers):
        return None
    if np.median(numbers) >= _YEAR_RANGE[0] and max(numbers) <= _YEAR_RANGE[1]:
        return "dates"
    # A column of mostly 99999 has missing-value codes, which are rejected elsewhere.
    large_count = sum(number >= _MIN_IDENTIFIER_VALUE and set(f"{number:.0f}") != {"9"} for number in numbers)
    is_zero_padded = any(re.fullmatch("0[0-9]{3,}", cell) for cell in cells)
    is_serial_number = (
        _SERIAL_NUMBER_HEADER.search(words) and min(numbers) >= 100 and len(set(numbers)) == len(numbers)
    )
    is_identifier = large_count * 2 >= len(numbers) or is_zero_padded or is_serial_number
    return "identifier-like numbers" if is_identifier else None


def _is_classification(words: str, cells: list[str]) -> bool:
    """Return whether the cells are a few short labels that participants share."""
    level_counts = Counter(map(normalize_label, cells))
    is_long = any(len(cell) > _MAX_LABEL_LENGTH or len(cell.split()) > _MAX_LABEL_WORDS for cell in cells)
    if is_long or len(level_counts) > _MAX_LEVEL_COUNT or any(re.search(r"\d{4}", cell) for cell in cells):
        return False
    if _CLASSIFICATION_HEADER.search(words):
        return True
    singletons = [cell for cell in cells if level_counts[normalize_label(cell)] == 1]
    is_personal = any(" " in cell or "@" in cell for cell in singletons)
    return len(singletons) <= _MAX_SINGLETON_PROPORTION * len(cells) and not is_personal
