"""The base classes that a task family implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.settings import Settings
from trialwise.io.schema import Importer, TrialSchema
from trialwise.spec.model import Model


@dataclass(frozen=True)
class Score:
    """A model-free score of a unit."""

    name: str
    label: str  # For an axis or a table.
    description: str
    is_predictive: bool = False  # Used in posterior predictive checks.
    is_optional: bool = False  # Omitted from those checks if it is undefined for every unit.


@dataclass(frozen=True)
class ScoreFactor:
    """Scores on one scale that an ANOVA takes as the levels of a within-participant factor."""

    name: str
    levels: tuple[str, ...]


class TaskSettings(Settings, ABC):
    """The config's ``[task]`` table, with the methods that simulate the task."""

    @abstractmethod
    def generate_trials(self, unit_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Generate the trials of ``unit_count`` units, without responses."""

    def generate_group_trials(self, groups: Sequence[str], rng: np.random.Generator) -> pd.DataFrame:
        """Generate one unit for each of ``groups``. Override it if schedules differ by group."""
        return self.generate_trials(len(groups), rng)

    @abstractmethod
    def encode_schedule(self, trials: pd.DataFrame, replay: bool) -> Floats:
        """Return the Stan ``schedule`` array, or raise InputError if the schedule is unknown.

        With ``replay``, ``trials`` come from an observed study and are simulated at their full length.
        """

    @abstractmethod
    def decode_trials(self, trials: pd.DataFrame, simulated: Floats) -> pd.DataFrame:
        """Fill in the responses and outcomes of ``trials`` from Stan's output."""

    @abstractmethod
    def resize(self, trial_count: int) -> Mapping[str, object]:
        """Return the settings that give a unit ``trial_count`` trials."""


class Simulator[TaskT: TaskSettings, SettingsT: Settings](ABC):
    """A model without a likelihood, for ``simulate`` only. ``settings`` validates a group's settings."""

    name: ClassVar[str]
    summary: ClassVar[str]
    citation: ClassVar[str]
    caveat: ClassVar[str]
    settings: type[SettingsT]

    @abstractmethod
    def simulate_responses(
        self, task: TaskT, sessions: Sequence[SettingsT], block_count: int, rng: np.random.Generator
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the simulated trials, and a row of true values for each unit."""


class Family[TaskT: TaskSettings](ABC):
    """A task with its columns, model-free scores and models.

    Attributes
    ----------
    unit : {"session", "block"}
        The span of trials that has one value of each parameter.
    models : tuple of Model
        The first is the default.
    scores : tuple of Score
        The analyzed columns of ``compute_scores``. Its other columns are trial counts.
    score_factor : ScoreFactor
        The within-participant factor of the ANOVAs.
    """

    name: ClassVar[str]
    unit: ClassVar[Literal["session", "block"]] = "session"
    task_class: type[TaskT]
    schema: TrialSchema[TaskT]
    importers: ClassVar[tuple[Importer, ...]] = ()
    models: ClassVar[tuple[Model, ...]]
    simulators: ClassVar[tuple[Simulator[Any, Any], ...]] = ()
    scores: ClassVar[tuple[Score, ...]]
    score_factor: ClassVar[ScoreFactor]

    @abstractmethod
    def compute_scores(self, trials: pd.DataFrame, task: TaskT) -> pd.DataFrame:
        """Return a row per unit, indexed by ``unit``. An undefined score is NaN."""

    @abstractmethod
    def describe_scores(self, trials: pd.DataFrame, task: TaskT) -> tuple[str, ...]:
        """Return the caveats that apply to the scores of ``trials``."""

    def compute_breakdowns(self, trials: pd.DataFrame, task: TaskT) -> dict[str, pd.DataFrame]:
        """Return further tables by name, each indexed by ``unit`` and a subdivision of it."""
        return {}

    @property
    def score_names(self) -> list[str]:
        return [score.name for score in self.scores]

    def select_predictive_scores(self, observed: pd.DataFrame) -> tuple[Score, ...]:
        """Return the scores for posterior predictive checks, given the result of ``compute_scores``."""
        scores = self.predictive_scores
        return tuple(score for score in scores if not score.is_optional or observed[score.name].notna().any())

    @property
    def predictive_scores(self) -> tuple[Score, ...]:
        return tuple(score for score in self.scores if score.is_predictive)


type AnyFamily = Family[Any]
