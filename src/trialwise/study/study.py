"""The validated study that all later stages use."""

from dataclasses import dataclass

import pandas as pd

from trialwise.base.arrays import Mask
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.spec.family import AnyFamily, TaskSettings


@dataclass(frozen=True)
class Study:
    """A validated study, sorted and in the standard columns.

    Attributes
    ----------
    units : DataFrame
        One row per unit (a session, or a block if the family says so), sorted by participant and session:
        ``participant``, the study's factors as categoricals of text in their true order, and the formula's
        covariates as floats or categoricals. A missing value is NaN.
    trials : DataFrame
        Sorted by ``unit`` (a row index of ``units``), then chronologically: ``unit``, any ``block``,
        ``trial``, the family's columns and any onsets in seconds. A missed trial's response is NA.
    participants : DataFrame
        One row per participant in ``units``: ``participant``, any ``group``, and the participants table's
        columns. Those that could identify a participant are absent unless the config names them.
    exclusions : DataFrame
        ``participant, group, session, block, trials, reason``, missing where a column does not apply.
    task : TaskSettings
        The config's ``[task]`` table.
    notes : tuple of str
        Warning messages.
    inputs : DataFrame or None
        Every row of the input files in order, including excluded ones: its factors, ``trial``, ``file``,
        ``row``, ``place`` (its index in ``trials``, or -1), ``session_as_written`` and ``block_as_written``.
    """

    family: AnyFamily
    units: pd.DataFrame
    trials: pd.DataFrame
    participants: pd.DataFrame
    exclusions: pd.DataFrame
    task: TaskSettings
    notes: tuple[str, ...] = ()
    simulated: bool = False
    inputs: pd.DataFrame | None = None

    @property
    def unit_labels(self) -> pd.DataFrame:
        """The columns that identify each unit."""
        return self.units[[name for name in ("participant", *FACTOR_COLUMNS) if name in self.units]]

    @property
    def is_missed(self) -> Mask:
        """Whether each trial lacks a response."""
        return self.family.schema.find_missed_trials(self.trials)

    def to_frame(self) -> pd.DataFrame:
        """Return one table in the standard columns, which reads back as the same study."""
        rows = self.units.iloc[self.trials["unit"]].reset_index(drop=True)
        trials = self.trials.drop(columns=["unit", *self.trials.columns.intersection(rows.columns)])
        label_columns = self.unit_labels.columns
        table = pd.concat([rows[label_columns], trials, rows.drop(columns=label_columns)], axis=1)
        return table.assign(simulated=True) if self.simulated else table
