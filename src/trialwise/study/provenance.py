"""Record each trial's file and row, so that trial-level results can be joined to the input files."""

from itertools import takewhile
from pathlib import PurePath

import numpy as np
import pandas as pd

from trialwise.base.arrays import Ints
from trialwise.io.levels import is_date
from trialwise.io.text import TextColumn, count_values, map_categories, parse_number, to_text_column
from trialwise.io.trial_table import TrialTable


def build_input_rows(table: TrialTable, factors: pd.DataFrame) -> pd.DataFrame:
    """Build ``Study.inputs`` from a table that still has its excluded rows, with ``place`` set to -1."""
    rows = pd.Series(table.row_labels)
    trial = map_categories(table.columns["trial"], parse_number, float)
    return factors.assign(
        trial=pd.array(np.where((trial % 1 == 0) & (abs(trial) < 2**53), trial, np.nan), dtype="Int64"),
        file=_make_categorical(_get_relative_filenames(table), table.source_indices),
        row=rows if pd.api.types.is_integer_dtype(rows) else rows.astype("str"),
        place=-1,
        **{
            f"{name}_as_written": _mask_dates(cells, factors.get(name))
            for name, cells in table.columns.items()
            if name in ("session", "block")
        },
    )


def _mask_dates(cells: TextColumn, levels: "pd.Series[str] | None") -> pd.Categorical:
    """Return the cells as written, except that dates, which could identify a participant, become `levels`."""
    if levels is not None and any(map(is_date, count_values(cells))):
        cells = to_text_column(levels)
    return _make_categorical(list(cells.cat.categories), np.asarray(cells.cat.codes, np.int64))


def _get_relative_filenames(table: TrialTable) -> list[str]:
    """Strip the common parent directories, which must not be stored with the results."""
    paths = [PurePath(source.name).parts for source in table.source_files]
    directories = zip(*(parts[:-1] for parts in paths), strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, directories)))
    return [PurePath(*parts[common_depth:]).as_posix() for parts in paths]


def _make_categorical(labels: list[str], codes: Ints) -> pd.Categorical:
    return pd.Categorical(pd.Index(labels, dtype="str")).take(codes)


def assign_trial_indices(inputs: pd.DataFrame, input_indices: Ints) -> pd.DataFrame:
    """Set the ``place`` column, given the row of ``inputs`` for each row of ``Study.trials``."""
    trial_indices = np.full(len(inputs), -1)
    trial_indices[input_indices] = np.arange(len(input_indices))
    return inputs.assign(place=trial_indices)


def get_input_indices(inputs: pd.DataFrame) -> Ints:
    """Return the row of ``inputs`` for each row of ``Study.trials``."""
    trial_indices = inputs["place"].to_numpy()
    return np.argsort(trial_indices)[(trial_indices < 0).sum() :]
