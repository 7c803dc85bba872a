"""Discovery of a study's files, their BIDS entities, and the choice of a reader for each."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePath

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io import raw_table
from trialwise.io.directories import MANIFEST_FILENAME
from trialwise.io.formats import read_delimited, read_spss, read_workbook
from trialwise.io.raw_table import HeaderSpec, RawTable
from trialwise.io.text import format_toml, make_natural_sort_key

type Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
type StudySource = Paths | pd.DataFrame
type TableSource = str | PathLike[str] | pd.DataFrame

_WORKBOOK_SUFFIXES, _SPSS_SUFFIXES = (".xlsx", ".xlsm"), (".sav", ".zsav")
_UNSUPPORTED_SHEET_SUFFIXES = (".xls", ".xlsb", ".ods")
_UNSUPPORTED_SUFFIXES = (".numbers", ".mat", ".rds", ".rdata", ".json", ".zip", ".gz", ".pdf")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOK_SUFFIXES, *_SPSS_SUFFIXES, *_UNSUPPORTED_SHEET_SUFFIXES)
_BIDS_COLUMNS = {"sub": "participant", "ses": "session", "run": "block"}
_BIDS_IGNORED_DIRECTORIES = {"derivatives", "sourcedata", "code"}


def to_paths(source: Paths) -> list[Path]:
    return [Path(item).expanduser() for item in ([source] if isinstance(source, str | PathLike) else source)]


def find_study_files(
    source: Paths, bids_task: str | None, other_inputs: Sequence[object]
) -> tuple[list[Path], Path | None]:
    """Return the trial files other than ``other_inputs``, and any participants table found with them."""
    by_target: dict[Path, Path] = {}
    for path in to_paths(source):
        with _translate_read_errors(path):
            for file in _scan_directory(path, bids_task) if path.is_dir() else [path]:
                by_target.setdefault(file.resolve(), file)
    files = sorted(by_target.values(), key=lambda file: make_natural_sort_key(str(file)))
    other_paths = to_paths([item for item in other_inputs if isinstance(item, str | PathLike)])
    excluded = {path.resolve() for path in other_paths}
    # One workbook may contain both the trials and the participants.
    files = [file for file in files if file.resolve() not in excluded] or files
    # `find_sessions_files` finds these again. Without BIDS names, `sessions.csv` may contain trials.
    if any(parse_bids_entities(file) and not _is_sessions_file(file) for file in files):
        files = [file for file in files if not _is_sessions_file(file)]
    tables = [file for file in files if _is_participants_file(file)] if len(files) > 1 else []
    if len(tables) > 1:
        raise InputError(f"There are several participants tables: {format_list(tables)}. Keep one of them.")
    if not files:
        raise InputError("No study file was specified. Specify a file or a directory.")
    return [file for file in files if file not in tables], next(iter(tables), None)


def _is_participants_file(file: Path) -> bool:
    return file.stem.lower() == "participants"


def _is_sessions_file(file: Path) -> bool:
    return re.fullmatch(r"(sub-[^_]+_)?sessions\.[ct]sv", file.name) is not None


def find_sessions_files(trial_files: Sequence[Path]) -> dict[Path, str | None]:
    """Map the BIDS sessions files of `trial_files` to their subject, or to None for a dataset-level file."""
    candidates: dict[Path, str | None] = {}
    for file in trial_files:
        subject = parse_bids_entities(file).get("sub")
        if subject is None:
            continue
        # The deepest layout is sub-01/ses-1/beh/FILE.
        parents = file.absolute().parents[:3]
        directory = next((parent for parent in parents if parent.name == f"sub-{subject}"), None)
        for suffix in (".tsv", ".csv"):
            candidates[(directory or parents[0]) / f"sub-{subject}_sessions{suffix}"] = subject
            candidates[(directory.parent if directory else parents[0]) / f"sessions{suffix}"] = None
    return {path: subject for path, subject in candidates.items() if path.is_file()}


def _scan_directory(directory: Path, bids_task: str | None) -> list[Path]:
    # The events files that `trialwise regressors` writes are named like those of trials.
    datasets = (path.parent for path in directory.rglob("dataset_description.json"))
    derived_datasets = [dataset for dataset in datasets if (dataset.parent / MANIFEST_FILENAME).is_file()]
    files = [
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in _TABLE_SUFFIXES
        and not file.stem.lower().startswith("readme")
        and not any(
            part.startswith((".", "~$")) or part in _BIDS_IGNORED_DIRECTORIES
            for part in file.relative_to(directory).parts
        )
        and not any(map(file.is_relative_to, derived_datasets))
        and not file.is_dir()
    ]
    trial_files = [file for file in files if not _is_participants_file(file)]
    bids_files = [file for file in trial_files if re.fullmatch(r"sub-.*_(events|beh)", file.stem)]
    trial_files = bids_files or trial_files
    tasks = sorted({parse_bids_entities(file).get("task", "") for file in trial_files} - {""})
    if tasks and (bids_task not in tasks if bids_task else len(tasks) > 1):
        raise InputError(
            f"{directory} contains files of the tasks {format_list(tasks)}. Select one under [coding] in "
            f"the config: {' or '.join(f'`bids_task = {format_toml(task)}`' for task in tasks)}."
        )
    if tasks and bids_task:
        trial_files = [file for file in trial_files if parse_bids_entities(file).get("task") == bids_task]
    if not trial_files:
        raise InputError(f"{directory} contains no CSV, TSV, xlsx or sav file of trials. Check the path.")
    return trial_files + [file for file in files if _is_participants_file(file)]


def parse_bids_entities(file: PurePath) -> dict[str, str]:
    """Parse the `key-value` entities of a BIDS file name. A name without `sub` has none."""
    parts = re.findall(r"(?:^|_)([a-z]+)-([^_]+)", file.stem, re.IGNORECASE)
    entities = {key.lower(): value for key, value in parts}
    return entities if "sub" in entities else {}


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None


@contextmanager
def check_input_file(path: Path) -> Iterator[None]:
    """Raise `InputError` if ``path`` is missing, unreadable or too large."""
    with _translate_read_errors(path):
        if path.stat().st_size > raw_table.MAX_FILE_BYTES:
            limit = f"{raw_table.MAX_FILE_BYTES // 10**9} GB"
            raise InputError(f"{path} is larger than {limit}, the size limit. Remove the unused columns.")
        yield


def read_raw_tables(
    source: TableSource, header_spec: HeaderSpec, frame_name: str = "The DataFrame"
) -> list[RawTable]:
    if isinstance(source, pd.DataFrame):
        return [raw_table.parse_frame(frame_name, source, header_spec)]
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    with check_input_file(path):
        if suffix in (*_UNSUPPORTED_SHEET_SUFFIXES, *_UNSUPPORTED_SUFFIXES):
            raise InputError(f"{path}: {suffix} files cannot be read. Save the table as CSV or xlsx.")
        if suffix in _WORKBOOK_SUFFIXES:
            return read_workbook(path, header_spec)
        read_table = read_spss if suffix in _SPSS_SUFFIXES else read_delimited
        return [read_table(path, header_spec)]


def read_files(files: Sequence[Path], read_file: Callable[[Path], list[RawTable]]) -> list[RawTable]:
    """Read the tables of all ``files`` and attach their BIDS entities, or raise the errors of all files."""
    tables: list[RawTable] = []
    errors: list[str] = []
    row_count = 0
    for file in files:
        entities = parse_bids_entities(file)
        values = {_BIDS_COLUMNS[key]: value for key, value in entities.items() if key in _BIDS_COLUMNS}
        try:
            file_tables = read_file(file)
        except InputError as error:
            errors += error.errors
            continue
        tables += [replace(table, filename_values=table.filename_values | values) for table in file_tables]
        row_count += sum(len(table.row_labels) for table in file_tables)
        if row_count > raw_table.MAX_ROWS:
            raise raw_table.make_row_limit_error("The study")
    if errors:
        raise InputError(*dict.fromkeys(errors))
    return tables
