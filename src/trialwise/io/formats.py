"""Readers of delimited text, xlsx workbooks and SPSS files."""

import csv
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from trialwise.base.arrays import Ints
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io import raw_table
from trialwise.io.headers import Row, normalize_row, resembles_data
from trialwise.io.raw_table import MAX_HEADER_ROWS, HeaderSpec, RawTable, find_header, parse_rows
from trialwise.io.text import format_toml, normalize_text, to_cell_text

SEPARATORS = (",", ";", "\t", "|")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_QUOTE_HINT = 'Remove the stray quotation mark ("), or save the file again from a spreadsheet.'

_COLUMN_PATTERN = re.compile(rb""" r=["']([A-Z]+)[0-9]""")
_ROW_NUMBER_PATTERN = re.compile(rb"""row [^>]*?\br=["']([0-9]{1,12})""")
# Cells that are only formatted use no memory, and Excel writes many of them.
_EMPTY_CELL_PATTERN = re.compile(rb"<(?:\w+:)?c [^>]*/>")
_EMPTY_ROW_PATTERN = re.compile(rb"row [^>]*(?:/>|></(?:\w+:)?row>)")
_ERROR_CELL_PATTERN = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"[^>]* t="e"[^>]*>(?:<f[^>]*>(?:[^<]*</f>)?)?<v>([^<]*)'
)
_UNCALCULATED_CELL_PATTERN = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"(?![^>]* t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
_UNCALCULATED_TEXT = b"#FORMULA WITHOUT A RESULT"
_SHARED_STRING_PATTERN = re.compile(rb""" t=["']s["'][^>]*>\s*<(?:\w+:)?v>([0-9]{1,9})""")
# zipfile raises RuntimeError for a password or an unknown compression, and LookupError for an absent part.
_READ_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, UnicodeDecodeError),
    *(ElementTree.ParseError, CalamineError),
)


def read_text(path: Path) -> str:
    data = path.read_bytes()
    if max(data.count(b"\n"), data.count(b"\r")) > raw_table.MAX_ROWS + MAX_HEADER_ROWS:
        raise raw_table.make_row_limit_error(str(path))
    # The first encoding that decodes, since `best()` uses text heuristics and can corrupt short names.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if text is None or str(text).count("\0") > len(data) / 4:
        encodings = "UTF-8, Windows-1252 or UTF-16 with a byte-order mark"
        raise InputError(f"{path} is not text in {encodings}. Save it as CSV UTF-8.")
    return str(text)


def split_rows(name: str, text: str, separator: str) -> Iterator[list[str]]:
    # StringIO would take four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    row_number = last_line = 0
    try:
        for row_number, row in enumerate(reader, 1):
            # Two stray quotes would merge all the rows between them into one cell.
            if reader.line_num > last_line + 1 and any(
                cell.count(separator) >= len(row) - 1 > 0 and len(cell.splitlines()) > 1 for cell in row
            ):
                raise InputError(f"{name}, row {row_number}: a quoted cell spans later rows. {_QUOTE_HINT}")
            last_line = reader.line_num
            yield row
    except csv.Error:
        raise InputError(f"{name}, row {row_number + 1}: a quote is not closed. {_QUOTE_HINT}") from None


def read_delimited(path: Path, header_spec: HeaderSpec) -> RawTable:
    text = read_text(path)

    def score_separator(separator: str) -> tuple[int, int]:
        leading_rows: list[list[str]] = []
        # With the wrong separator, quoted cells are malformed.
        with suppress(InputError):
            leading_rows.extend(islice(split_rows("", text[:200_000], separator), MAX_HEADER_ROWS))
        return find_header(leading_rows, header_spec)[1]

    separator = max(SEPARATORS, key=score_separator)
    table = parse_rows(str(path), split_rows(str(path), text, separator), header_spec)
    return replace(table, uses_semicolons=separator == ";")


def _make_workbook_size_error(path: Path) -> InputError:
    limit = f"{raw_table.MAX_WORKBOOK_BYTES // 10**6} MB"
    return InputError(f"{path} expands to more than {limit}, the size limit. Save the table as CSV.")


def read_workbook(path: Path, header_spec: HeaderSpec) -> list[RawTable]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > raw_table.MAX_WORKBOOK_BYTES:
                raise _make_workbook_size_error(path)
            parts, string_lengths = _find_sheet_parts(archive), _read_shared_string_lengths(archive)
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                names, sheets = _resolve_sheet_names(path, book, header_spec), {}
                unread_names = [name for name in book.sheet_names if name not in names]
                for name in names:
                    chunks = _iterate_xml_chunks(archive, parts[name])
                    sheets[name] = _read_sheet_rows(path, book, name, chunks, string_lengths)
    except _READ_ERRORS:
        causes = "empty, damaged, protected by a password or not an xlsx workbook"
        raise InputError(f"{path} is {causes}. Save it again, as xlsx or CSV.") from None
    selected_names = names if header_spec.sheet_names else [_select_data_sheet(path, sheets, header_spec)]
    tables = [
        parse_rows(f"{path}, sheet {name!r}" if len(parts) > 1 else str(path), sheets[name], header_spec)
        for name in selected_names
    ]
    if unread_names and not header_spec.sheet_names:
        warning = f"{path}: the hidden sheets {format_list(unread_names)} were not read. "
        tables[0] = replace(tables[0], warning_messages=(f"{warning}If they contain data, unhide them.",))
    return tables


def _resolve_sheet_names(path: Path, book: CalamineWorkbook, header_spec: HeaderSpec) -> list[str]:
    """Return the sheets that the config selects, or else all visible sheets."""
    if not header_spec.sheet_names:
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        return visible or book.sheet_names
    by_key = {normalize_text(name): name for name in book.sheet_names}
    if missing_names := [name for name in header_spec.sheet_names if normalize_text(name) not in by_key]:
        options = format_list(book.sheet_names)
        raise InputError(f"{path} has no sheet {missing_names[0]!r}. Under [coding], name one of {options}.")
    return [by_key[normalize_text(name)] for name in header_spec.sheet_names]


def _select_data_sheet(path: Path, sheets: dict[str, list[Row]], spec: HeaderSpec) -> str:
    header_indices, scores, candidates = {}, {}, []
    for name, rows in sheets.items():
        header_indices[name], scores[name] = find_header(rows[:MAX_HEADER_ROWS], spec)
        keys = normalize_row(rows[header_indices[name]]) if rows else []
        if scores[name][0] >= spec.min_matches and spec.disqualifying_keys.isdisjoint(keys):
            candidates.append(name)
    if not candidates:
        return max(sheets, key=scores.__getitem__)
    if len(candidates) > 1:
        # A participants table is one sheet, whereas trials may span several.
        value = '"its name"' if spec.keep_all_columns else format_toml(candidates)[1:-1]
        hint = "" if spec.keep_all_columns else ", without any sheet that is a copy or contains no trials"
        raise InputError(
            f"{path} has several sheets that could be the table: {format_list(candidates)}. Choose under "
            f"[coding] in the config: `{spec.setting_template.format(value)}`{hint}."
        )
    [selected] = candidates
    data_rows = sheets[selected][header_indices[selected] + 1 : header_indices[selected] + 11]
    for name, rows in sheets.items():
        first_row = next((row for row in rows if any(map(to_cell_text, row))), ())
        if scores[name][0] < min(spec.min_matches, 2) and resembles_data(first_row, data_rows):
            setting = spec.setting_template.format(format_toml(selected))
            raise InputError(
                f"{path}, sheet {name!r} looks like more rows of sheet {selected!r}, but has no column "
                f"names. Add them, or if it is not data, add `{setting}` under [coding] in the config."
            )
    return selected


def _find_sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map each sheet's name to the archive member that contains it."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.get("Id"): PurePosixPath("/xl", item.get("Target", "")) for item in relationships}
    return {
        sheet.attrib["name"]: str(targets[value]).lstrip("/")
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }


def _read_shared_string_lengths(archive: zipfile.ZipFile) -> Ints:
    """Return the byte length of each shared string, followed by 0 for out-of-range indices."""
    parts = [part for part in archive.namelist() if part.lower() == "xl/sharedstrings.xml"]
    xml = b"".join(map(archive.read, parts))
    starts = [match.start() for match in re.finditer(rb"<(?:\w+:)?si[ />]", xml)]
    return np.diff([*starts, len(xml), len(xml)])


def _iterate_xml_chunks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Yield a sheet's XML in chunks that end at row boundaries."""
    with archive.open(part) as stream:
        remainder = b""
        while block := stream.read(1 << 24):
            complete_rows, end, remainder = (remainder + block).rpartition(b"row>")
            yield complete_rows + end


def _read_sheet_rows(
    path: Path, book: CalamineWorkbook, name: str, chunks: Iterator[bytes], string_lengths: Ints
) -> list[Row]:
    """Read a sheet's cells from A1, after scanning its XML.

    Calamine allocates the bounding rectangle of the used cells, however large, and copies a shared string
    into every cell that references it. It also returns errors and uncalculated formulas as blanks, which
    would be read as missed trials.
    """
    row_count = column_count = text_bytes = 0
    error_cells: list[tuple[bytes, ...]] = []
    for chunk in chunks:
        xml = _EMPTY_ROW_PATTERN.sub(b"", _EMPTY_CELL_PATTERN.sub(b"", chunk) if b"/>" in chunk else chunk)
        row_count = max([row_count, *map(int, _ROW_NUMBER_PATTERN.findall(xml))])
        column_count = max([column_count, *map(_parse_column_letters, set(_COLUMN_PATTERN.findall(xml)))])
        if row_count * column_count > raw_table.MAX_SHEET_CELLS:
            raise InputError(
                f"{path}, sheet {name!r} spans {row_count:,} rows and {column_count:,} columns, more than "
                f"the {raw_table.MAX_SHEET_CELLS:,} cells that can be read. Delete any stray cell far from "
                "the table, or save the table as CSV."
            )
        string_indices = list(map(int, _SHARED_STRING_PATTERN.findall(xml)))
        text_bytes += int(string_lengths.take(string_indices, mode="clip").sum())
        if text_bytes > raw_table.MAX_WORKBOOK_BYTES:
            raise _make_workbook_size_error(path)
        if b't="e"' in xml:
            error_cells += _ERROR_CELL_PATTERN.findall(xml)
        if b"</f>" in xml:
            error_cells += [(*cell, _UNCALCULATED_TEXT) for cell in _UNCALCULATED_CELL_PATTERN.findall(xml)]
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    for letters, row_number, text in error_cells:
        row, column = int(row_number) - 1, _parse_column_letters(letters) - 1
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = text.decode(errors="replace")
    return list(rows)


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**exponent for exponent, letter in enumerate(reversed(letters)))


@dataclass(frozen=True)
class SpssTable(RawTable):
    # By header: "nominal", "ordinal", "scale" or "unknown".
    measurement_levels: dict[str, str] = field(default_factory=dict)
    # By column name: the value labels that become levels, in the order of their codes.
    level_order: dict[str, list[str]] = field(default_factory=dict)


def read_spss(path: Path, header_spec: HeaderSpec) -> RawTable:
    """Read an SPSS file. Values that it declares missing become blank."""
    import pyreadstat  # Slow to load, and seldom needed.

    try:
        _, metadata = pyreadstat.read_sav(str(path), metadataonly=True)
        if (metadata.number_rows or 0) > raw_table.MAX_ROWS:
            raise raw_table.make_row_limit_error(str(path))
        names = list(filter(header_spec.is_selected, metadata.column_names)) or metadata.column_names[:1]
        frame, _ = pyreadstat.read_sav(str(path), usecols=names, row_limit=raw_table.MAX_ROWS + 1)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeDecodeError) as error:
        message = f"{path} cannot be read as SPSS data ({error}). Save it again, as sav or CSV."
        raise InputError(message) from None
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    labels = {
        to_cell_text(name): {to_cell_text(code): to_cell_text(label) for code, label in by_code.items()}
        for name, by_code in metadata.variable_value_labels.items()
    }
    table = raw_table.parse_frame(str(path), frame, header_spec)
    table = replace(table, headers=tuple(metadata.column_names), row_label_type="row", value_labels=labels)
    measurement_levels = {to_cell_text(name): level for name, level in metadata.variable_measure.items()}
    return SpssTable(**vars(table), measurement_levels=measurement_levels)
