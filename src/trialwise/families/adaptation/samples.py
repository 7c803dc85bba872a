"""The reader of raw samples of the hand's position, velocity and force, with a row per sample."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.adaptation.schema import SCHEDULE_COLUMNS, validate_perturbations
from trialwise.families.adaptation.task import AdaptationTask
from trialwise.io import columns as io_columns
from trialwise.io.columns import COLUMN_ALIASES, TRIAL_COLUMN, ColumnMapping, read_column
from trialwise.io.discovery import read_files, read_raw_tables
from trialwise.io.outliers import NINES_CODES, check_gross_errors, find_trial_missing_codes
from trialwise.io.parsers import NumberParser
from trialwise.io.raw_table import HeaderSpec, RawTable
from trialwise.io.schema import Column
from trialwise.io.text import normalize_label, recode_categories
from trialwise.io.trial_table import TrialTable
from trialwise.spec.config import Config
from trialwise.study.indexing import compute_group_index, find_first_rows


def _make_xy_columns(name: str, quantity: str, *aliases: str, required: bool = True) -> Iterator[Column]:
    for axis in "xy":
        headers = tuple(alias.format(axis) for alias in aliases)
        description = f"{quantity} along {axis}"
        yield Column(name.format(axis), description, NumberParser(), headers, required=required)


_SAMPLE_COLUMNS = (
    Column("time", "each sample's time", NumberParser(), ("t", "time_s", "time_ms", "timestamp")),
    *_make_xy_columns("{}", "the hand's position", "hand_{}", "position_{}", "pos_{}", "p{}"),
    *_make_xy_columns("v{}", "the hand's velocity", "velocity_{}", "vel_{}"),
    *_make_xy_columns("f{}", "the force", "force_{}"),
    *_make_xy_columns("start_{}", "the starting point", "home_{}", required=False),
    *_make_xy_columns("target_{}", "the target", required=False),
)
_REACH_ID_COLUMNS = ("participant", "session", "medication", "block", "trial")
_METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
# The plausible length of a reach, in meters.
_MIN_REACH_LENGTH, _MAX_REACH_LENGTH = 0.02, 1.2
_MIN_SAMPLES = 5
# 99 is excluded because it is a plausible resting position in mm.
_MISSING_VALUE_CODES = tuple(code for code in NINES_CODES if abs(code) > 99)


@dataclass(frozen=True)
class ReachSamples:
    """Samples sorted by reach and time. Vectors have x and y on their last axis.

    Attributes
    ----------
    raw_table, schedule : RawTable, DataFrame
        The first row of each reach: its study columns as text, and ``trial`` and the schedule as parsed.
    start, target : ndarray of shape (n_reaches, 2)
    time, position, velocity, force : ndarray
        In s, the file's unit of position, m/s and N. The force is that on the hand.
    """

    raw_table: RawTable
    schedule: pd.DataFrame
    start: Floats
    target: Floats
    reach_index: Ints
    time: Floats
    position: Floats
    velocity: Floats
    force: Floats


def _parse_numeric_column(table: TrialTable, column: Column, config: Config) -> Floats:
    """Convert plain numbers in one vectorized step, and fall back to the general parser otherwise."""
    cells = table.columns[column.name]
    if config.coding.decimal != "," and not any(file.uses_semicolons for file in table.source_files):
        with suppress(ValueError):
            if np.isfinite(distinct := cells.cat.categories.to_numpy().astype(float)).all():
                return np.asarray(distinct[cells.cat.codes.to_numpy()])
    return np.asarray(read_column(table, column, np.ones(len(table), dtype=bool), config.coding), dtype=float)


def _read_sample_table(path: Path, config: Config) -> TrialTable:
    columns = (*SCHEDULE_COLUMNS, *_SAMPLE_COLUMNS)
    aliases = ColumnMapping.from_columns(columns, (), {}).aliases
    configured_headers = io_columns.resolve_configured_headers(config.columns, aliases)
    mapping, sheets = ColumnMapping.from_columns(columns, (), configured_headers), config.coding.sheets
    header_spec = HeaderSpec(mapping.get_header_keys(), min_matches=8, sheet_names=tuple(sheets))
    raw_tables = read_files([path], lambda file: read_raw_tables(file, header_spec))
    table = io_columns.build_trial_table(raw_tables, mapping, errors=[], warning_messages=[])
    table.errors.extend(io_columns.validate_required_columns(table, raw_tables, columns))
    table.errors.extend(io_columns.validate_configured_headers(mapping.configured_headers, raw_tables))
    endpoints = [column.name for column in _SAMPLE_COLUMNS if not column.required]
    if 0 < len(table.columns.keys() & endpoints) < len(endpoints):
        table.errors.append(f"{path} needs all of the columns {format_list(endpoints)}, or none of them.")
    if not len(table) and not table.errors:
        table.errors.append(f"{path} has column names but no samples. Export it again, or omit it.")
    table.raise_if_invalid()
    return table


def _parse_samples(table: TrialTable, config: Config) -> dict[str, Floats]:
    columns = [column for column in _SAMPLE_COLUMNS if column.name in table.columns]
    values = {column.name: _parse_numeric_column(table, column, config) for column in columns}
    message, hint = "{} looks like a missing-value code", "Correct it, or delete the sample's row."
    for name in (name for name in values if name != "time"):
        is_code = find_trial_missing_codes(values[name], _MISSING_VALUE_CODES)
        check_gross_errors(table, name, is_code, config.coding, message, hint)
    table.raise_if_invalid()
    return values


def _compute_reach_index(table: TrialTable) -> Ints:
    names = [name for name in _REACH_ID_COLUMNS if name in table.columns]
    labels = {name: recode_categories(table.columns[name], normalize_label) for name in names}
    # Participant ids are not normalized, since 007 and 7 may be different participants.
    if "participant" in labels:
        labels["participant"] = table.columns["participant"]
    return pd.factorize(compute_group_index(pd.DataFrame(labels), names))[0].astype(np.int64)


def _check_reaches(table: TrialTable, reach: Ints, time: Floats, order: Ints) -> None:
    first_rows = find_first_rows(reach)[reach]
    for name in table.columns.keys() & {"group", *(column.name for column in SCHEDULE_COLUMNS)}:
        codes = recode_categories(table.columns[name], normalize_label).cat.codes.to_numpy()
        is_inconsistent = codes != codes[first_rows]
        table.add_error(is_inconsistent, name, "{} differs from the trial's first row", "Correct it.")
    is_duplicate = np.zeros(len(reach), dtype=bool)
    is_duplicate[order[1:]] = (np.diff(reach[order]) == 0) & (np.diff(time[order]) == 0)
    hint = "Delete the copy, write the times with more digits, or add a `session` or `block` column."
    table.add_error(is_duplicate, "time", "{} occurs twice in one trial", hint)
    is_short = (np.bincount(reach)[reach] < _MIN_SAMPLES) & (first_rows == np.arange(len(reach)))
    hint = "Give a row for each sample of the reach."
    table.add_error(is_short, "trial", f"trial {{}} has fewer than {_MIN_SAMPLES} samples", hint)


def _check_reach_lengths(path: Path, start: Floats, target: Floats, unit: str) -> None:
    length = float(np.median(np.hypot(*(target - start).T)))
    if not _MIN_REACH_LENGTH <= length * _METERS_PER_UNIT[unit] <= _MAX_REACH_LENGTH:
        raise InputError(
            f"{path}: the reaches would be {length:.3g} {unit} long. Give the unit of position under [task] "
            'in the config: `position_unit = "m"`, `"cm"` or `"mm"`.'
        )


def _infer_time_scale(path: Path, samples: ReachSamples, meters_per_unit: float) -> int:
    """Return the time units per second (1 or 1000) for which velocity times time equals displacement."""
    is_same_reach = np.diff(samples.reach_index) == 0
    observed = np.diff(samples.position, axis=0)[is_same_reach] * meters_per_unit
    expected = (samples.velocity[1:] * np.diff(samples.time)[:, None])[is_same_reach]
    ratio = (observed * expected).sum() / max((expected**2).sum(), 1e-300)
    for units_per_second in (1, 1000):
        if 0.7 < ratio * units_per_second < 1.4:
            return units_per_second
    raise InputError(
        f"{path}: the velocities do not match the changes of position. Give them in the unit of position per "
        "second, and the time in s or ms."
    )


def read_samples(path: Path, config: Config) -> ReachSamples:
    task, table = AdaptationTask.parse(config.task, "task"), _read_sample_table(path, config)
    values, reach = _parse_samples(table, config), _compute_reach_index(table)
    order = np.lexsort((values["time"], reach))
    _check_reaches(table, reach, values["time"], order)
    reach_table = table.select_rows(np.arange(len(table)) == find_first_rows(reach)[reach])
    schedule_columns = {
        column.name: read_column(reach_table, column, np.ones(len(reach_table), dtype=bool), config.coding)
        for column in (TRIAL_COLUMN, *SCHEDULE_COLUMNS)
        if column.name in table.columns
    }
    schedule = pd.DataFrame(schedule_columns)
    validate_perturbations(schedule, reach_table, config.coding)
    table.raise_if_invalid()

    def stack_axes(prefix: str) -> Floats:
        return np.column_stack([values[prefix + axis][order] for axis in "xy"])

    first_rows, position = find_first_rows(reach[order]), stack_axes("")
    if "target_x" in values:
        start, target = stack_axes("start_")[first_rows], stack_axes("target_")[first_rows]
    else:
        start, target = position[first_rows], position[np.roll(first_rows, -1) - 1]
    _check_reach_lengths(path, start, target, task.position_unit)
    study_columns = (*COLUMN_ALIASES, *schedule)
    columns = {name: cells for name, cells in reach_table.columns.items() if name in study_columns}
    meters_per_unit = _METERS_PER_UNIT[task.position_unit]
    samples = ReachSamples(
        raw_table=RawTable(table.source_files[0].name, tuple(columns), columns, reach_table.row_labels),
        schedule=schedule,
        start=start,
        target=target,
        reach_index=reach[order],
        time=values["time"][order],
        position=position,
        velocity=stack_axes("v") * meters_per_unit,
        force=stack_axes("f") * (1 if task.force == "on-hand" else -1),
    )
    return replace(samples, time=samples.time / _infer_time_scale(path, samples, meters_per_unit))
