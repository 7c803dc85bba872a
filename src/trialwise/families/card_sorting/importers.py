"""Importers for the exports of card-sorting programs. docs/import.md describes each format."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.card_sorting.trial_arrays import CATEGORIES
from trialwise.io import text as cell_text
from trialwise.io.discovery import check_input_file, read_raw_tables
from trialwise.io.formats import SEPARATORS, read_text, split_rows
from trialwise.io.raw_table import HeaderSpec, RawTable, parse_rows
from trialwise.io.schema import Importer
from trialwise.io.settings import CodingSettings, FeedbackCoding
from trialwise.io.text import map_categories, normalize_header, normalize_label, recode_categories

_PSYTOOLKIT_COLUMNS = (
    *("card", "correct key", "previous key", "trial in block", "rule", "shape", "number", "color"),
    *("rt", "status", "clicked key", "error", "perseverative error", "other error"),
)
_DECK_ROW_ALIASES = {"colour": "color", "form": "shape"} | {category: category for category in CATEGORIES}
# Columns that a researcher may have added to an export.
_OPTIONAL_COLUMNS = ("group", "medication", "session", "block")


def _read_export(
    path: Path, program: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> RawTable:
    """Read an export, normalizing its headers to the program's spelling."""
    names = {normalize_header(name): name for name in (*required, *optional, *_OPTIONAL_COLUMNS)}
    table = read_raw_tables(path, HeaderSpec(frozenset(names), min_matches=len(required)))[0]
    columns = {names[normalize_header(header)]: cells for header, cells in table.columns.items()}
    if len(columns) < len(table.columns):
        headers = format_list(table.columns, 20)
        raise InputError(f"{table.name} has one column twice, in two spellings: {headers}. Delete one.")
    if missing_columns := [name for name in required if name not in columns]:
        raise InputError(
            f"{table.name} lacks the columns {format_list(missing_columns, 12)} of a {program} export. It "
            f"has {format_list(table.headers, 20)}. Check the format's name, and use the file as the program "
            "wrote it."
        )
    return replace(table, columns=columns)


def _read_headerless_rows(path: Path) -> list[list[str]]:
    """Split a file without a header at spaces or at a spreadsheet's separator."""
    with check_input_file(path):
        text = read_text(path)
    separator = max(SEPARATORS, key=text.count)
    if separator not in text:
        return [line.split() for line in text.splitlines()]
    rows = [[cell_text.to_cell_text(cell) for cell in row] for row in split_rows(str(path), text, separator)]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return rows


def _read_psytoolkit(path: Path, _: Path | None) -> RawTable:
    rows = _read_headerless_rows(path)
    column_count = len(_PSYTOOLKIT_COLUMNS)
    if ragged_rows := [number for number, row in enumerate(rows, 1) if len(row) not in (0, column_count)]:
        raise InputError(
            f"{path}, row {format_list(ragged_rows, 5)}: a PsyToolkit export has {column_count} values in "
            f"each row, but row {ragged_rows[0]} has {len(rows[ragged_rows[0] - 1])}. Use the file as the "
            "program wrote it."
        )
    if not any(rows):
        raise InputError(f"{path} is empty. Export it again, or leave it out.")
    headers = frozenset(map(normalize_header, ("rule", "shape", "number", "color", "status", "clicked key")))
    table = parse_rows(str(path), [_PSYTOOLKIT_COLUMNS, *rows], HeaderSpec(headers))
    # Status 3 is a timeout, whose row usually still contains a key.
    is_timeout = map_categories(table.columns["status"], lambda status: normalize_label(status) == "3")
    blanks = cell_text.make_constant_column("", len(is_timeout))
    response = cell_text.select_where(is_timeout, blanks, table.columns["clicked key"])
    # The file's trial counter restarts with every rule.
    trial = cell_text.to_text_column(np.arange(1, len(is_timeout) + 1))
    table = replace(table, columns=table.columns | {"clicked key": response, "trial": trial})
    return replace(table, row_labels=table.row_labels - 1, filename_values={"participant": path.stem})


def _read_pebl(path: Path, _: Path | None) -> RawTable:
    required = ("subnum", "trial", "rule", "color", "shape", "number", "resp", "corr")
    table = _read_export(path, "PEBL", required)
    rules = {str(number): category for number, category in enumerate(CATEGORIES, 1)}
    rule = recode_categories(table.columns["rule"], lambda code: rules.get(normalize_label(code), code))
    return replace(table, columns=table.columns | {"rule": rule})


def _read_jspsych(path: Path, _: Path | None) -> RawTable:
    required = ("is_trial", "subject", "correct", "color_rule", "shape_rule", "number_rule")
    table = _read_export(path, "jsPsych", required, ("button_pressed", "button_press", "trial_index"))
    flags = table.columns["is_trial"]
    is_trial = map_categories(flags, lambda flag: normalize_label(flag) in ("true", "1"))
    is_other = map_categories(
        flags, lambda flag: cell_text.is_missing(flag) or normalize_label(flag) in ("false", "0", "null")
    )
    if (is_invalid := ~is_trial & ~is_other).any():
        raise InputError(
            f"{table.name}, column `is_trial`, row {table.row_labels[is_invalid.argmax()]}: "
            f"{flags.iloc[is_invalid.argmax()]!r} is neither true nor false. Correct it, or delete the row."
        )
    table = table.select_rows(is_trial)
    columns = dict(table.columns)
    if "button_press" in columns:
        columns.setdefault("button_pressed", columns.pop("button_press"))
    # `trial_index` also counts instructions and feedback screens, so only its order is used.
    index = columns.pop("trial_index", None)
    position = table.row_labels if index is None else map_categories(index, cell_text.parse_number, float)
    names = [name for name in ("subject", "medication", "session") if name in columns]
    session_keys = [map_categories(columns[name], normalize_label, object) for name in names]
    ranks = pd.Series(position).groupby(session_keys).rank(method="dense")
    columns["trial"] = cell_text.to_text_column(ranks)
    return replace(table, columns=columns, headers=(*table.headers, "button_pressed"))


def _read_deck(path: Path) -> dict[str, dict[str, str]]:
    """Return each category's matching key by trial number."""
    rows = [(number, row) for number, row in enumerate(_read_headerless_rows(path), 1) if row]
    category_rows = [
        (number, _DECK_ROW_ALIASES[normalize_header(row[0])], row[1:])
        for number, row in rows
        if normalize_header(row[0]) in _DECK_ROW_ALIASES and row[1:]
    ]
    if sorted(category for _, category, _ in category_rows) != sorted(CATEGORIES):
        raise InputError(
            f"{path} is not a table of cards. Give it one row each that starts with Color, Form and Number, "
            "and then has the matching key for every trial."
        )
    first_row, trial_count = category_rows[0][0], len(category_rows[0][2])
    header_rows = [(number, row) for number, row in rows if number < first_row and len(row) >= trial_count]
    trials = [str(number + 1) for number in range(trial_count)]
    if header_rows:
        header_number, headers = header_rows[-1]
        trials = [normalize_label(re.sub(r"^\D+", "", header)) for header in headers[-trial_count:]]
        if len(set(trials)) < trial_count or not all(trial.isdecimal() for trial in trials):
            raise InputError(f"{path}, row {header_number}: give each column its own trial number.")
    for number, _, keys in category_rows:
        if len(keys) != trial_count:
            raise InputError(
                f"{path}, row {number}: it has {len(keys)} keys, not {trial_count}. Give one per trial."
            )
        for trial, key in zip(trials, keys, strict=True):
            if normalize_label(key) not in ("1", "2", "3", "4"):
                raise InputError(
                    f"{path}, row {number}, trial {trial}: {key!r} is not a key from 1 to 4. Correct it."
                )
    return {category: dict(zip(trials, keys, strict=True)) for _, category, keys in category_rows}


def _read_hbayesdm(path: Path, deck_path: Path | None) -> RawTable:
    assert deck_path is not None
    table = _read_export(path, "hBayesDM", ("subjID", "trial", "choice", "outcome"))
    deck = _read_deck(deck_path)
    trial = recode_categories(table.columns["trial"], normalize_label)
    if (is_missing_card := ~map_categories(trial, deck["color"].__contains__)).any():
        raise InputError(
            f"{table.name}, column `trial`, row {format_list(table.row_labels[is_missing_card], 5)}: "
            f"{deck_path} has no card for trial {trial.iloc[is_missing_card.argmax()]!r}. Correct the "
            "number, or add the card."
        )
    keys = {
        f"{category}_key": recode_categories(trial, lambda number, keys=keys: keys.get(number, ""))  # type: ignore[misc]
        for category, keys in deck.items()
    }
    return replace(table, columns=table.columns | keys)


IMPORTERS = (
    Importer(
        "psytoolkit",
        _read_psytoolkit,
        columns={"response": "clicked key", "feedback": "status"},
        coding=CodingSettings(
            feedback=FeedbackCoding(positive=["1"], negative=["2"]),
            missed=["0"],
            first_key=1,
            keys={
                "color": ["red", "green", "blue", "yellow"],
                "shape": ["circle", "triangle", "cross", "star"],
            },
        ),
    ),
    Importer("pebl", _read_pebl, coding=CodingSettings(first_key=1)),
    Importer(
        "jspsych",
        _read_jspsych,
        columns={"response": "button_pressed"} | {f"{name}_key": f"{name}_rule" for name in CATEGORIES},
        coding=CodingSettings(first_key=0),
    ),
    Importer(
        "hbayesdm",
        _read_hbayesdm,
        coding=CodingSettings(first_key=1),
        stimuli_description="the cards: rows Color, Form and Number, with the matching key for each trial",
    ),
)
