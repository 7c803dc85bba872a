"""A family's declaration of its trial columns and of the export formats that it can import."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Mask
from trialwise.base.settings import Settings
from trialwise.io.parsers import ColumnParser
from trialwise.io.raw_table import RawTable
from trialwise.io.settings import CodingSettings
from trialwise.io.trial_table import TrialTable

FACTOR_COLUMNS = ("group", "medication", "session", "block")


@dataclass(frozen=True)
class Column:
    """A standard column of a study file."""

    name: str
    description: str  # Completes "the column that gives ...".
    parser: ColumnParser
    aliases: tuple[str, ...] = ()  # Alternative headers.
    # A "stimulus" is required on every trial. A blank "response" marks a missed trial.
    # An "outcome" is required on answered trials, and is NA on missed ones.
    role: Literal["stimulus", "response", "outcome"] = "stimulus"
    required: bool = True
    substitutes_for: str | None = None  # The column that this one replaces if the file lacks it.
    allows_blanks: bool = False  # A blank is valid on any trial, and does not mark a missed one.


@dataclass(frozen=True)
class Importer:
    """A task program's export format, with the `[columns]` and `[coding]` settings that it requires."""

    name: str
    # Reads the trials of one export, given the paths of the export and of the stimulus table.
    read_export: Callable[[Path, Path | None], RawTable] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    coding: CodingSettings = field(default_factory=CodingSettings)
    stimuli_description: str | None = None  # The content of the stimulus table, if one is required.
    # Replaces `read_export` if a trial has many rows. It takes the config, applies its `[columns]` itself,
    # and returns one row per trial under the standard names.
    summarize_export: Callable[[Path, Any], RawTable] | None = None


class TrialSchema[TaskT: Settings](ABC):
    """A family's trial columns and their validation."""

    # At most one has the role "response". Without one, no trial is missed.
    columns: ClassVar[tuple[Column, ...]]
    # Whether responses are numeric and may encode a timeout. Enables `infer_task`, `find_missed_responses`.
    has_timeouts: ClassVar[bool] = False

    @abstractmethod
    def validate_trials(
        self, values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: TaskT
    ) -> None:
        """Report to ``table`` the ``values`` that the task cannot produce. Every cell has been parsed."""

    def infer_task(self, responses: Floats, table: TrialTable, task: TaskT) -> TaskT:
        """Complete ``task`` with the settings that ``responses`` determine."""
        return task

    def find_missed_responses(self, responses: Floats, table: TrialTable, task: TaskT) -> Mask:
        """Return the rows whose response encodes a timeout."""
        return np.zeros(len(responses), dtype=bool)

    @property
    def response_column(self) -> str:
        return next((column.name for column in self.columns if column.role == "response"), "")

    @property
    def recorded_columns(self) -> list[str]:
        """The names of the behavioral columns: the response, or the outcomes if there is none."""
        outcomes = [column.name for column in self.columns if column.role == "outcome"]
        return [self.response_column] if self.response_column else outcomes

    def find_missed_trials(self, values: pd.DataFrame) -> Mask:
        if not self.response_column:
            return np.zeros(len(values), dtype=bool)
        return values[self.response_column].isna().to_numpy()
