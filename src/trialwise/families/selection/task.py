"""The selection task: its pairs and reward probabilities."""

from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.selection.option_codes import OPTION_COLUMNS, PROBABILITY_COLUMNS, ChoiceOptions
from trialwise.io.raw_table import MAX_UNIT_TRIALS
from trialwise.io.text import is_missing, normalize_label, to_cell_text
from trialwise.spec.family import TaskSettings

Count = Annotated[int, Field(ge=1, le=MAX_UNIT_TRIALS)]

_STANDARD_REWARD = {"A": 0.8, "B": 0.2, "C": 0.7, "D": 0.3, "E": 0.6, "F": 0.4}
_STANDARD_PAIRS = [("A", "B"), ("C", "D"), ("E", "F")]
_DEFAULT_BLOCK_LENGTH = 60


def _normalize_option(label: str) -> str:
    return normalize_label(to_cell_text(label))


class SelectionTask(TaskSettings):
    """The config's ``[task]`` table.

    Attributes
    ----------
    schedule : "standard", optional
        Sets ``reward`` and ``pairs`` for options A to F.
    reward : dict
        Each option's reward probability.
    pairs : list
        The pairs that a simulation shows, equally often in each of its ``blocks``.
    block_trials : int
        A simulated block's length. It also divides a study that has no ``block`` column.
    """

    schedule: Literal["standard"] | None = None
    reward: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = None
    pairs: Annotated[list[tuple[str, str]], Field(min_length=1)] | None = None
    blocks: Count = 5
    block_trials: Count | None = None

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        labels = list(self.reward or ())
        if len(set(map(_normalize_option, labels))) < len(labels):
            raise ValueError("`reward` has two spellings of one option. List it once")
        if missing_labels := [repr(label) for label in labels if is_missing(label)]:
            raise ValueError(
                f"the option {missing_labels[0]} in `reward` is parsed as a missing value. Rename it"
            )
        if any(_normalize_option(first) == _normalize_option(second) for first, second in self.pairs or ()):
            raise ValueError("each of `pairs` needs two different options")
        return self

    def get_probabilities(self, labels: list[str]) -> Floats:
        """Return each option's reward probability, or raise InputError if one is unknown."""
        if self.reward is None and self.schedule is None:
            raise InputError(
                "The options' reward probabilities are unknown. Under [task] in the config, add "
                '`schedule = "standard"` (A to F at 0.8, 0.2, 0.7, 0.3, 0.6 and 0.4) or a list such as '
                "`reward = { A = 0.8, B = 0.2 }`. Or give the study the columns `probability_1` and "
                "`probability_2`."
            )
        configured = (_STANDARD_REWARD if self.schedule else {}) | (self.reward or {})
        by_label = {_normalize_option(label): probability for label, probability in configured.items()}
        if unknown_labels := [label for label in labels if _normalize_option(label) not in by_label]:
            raise InputError(
                f"[task] gives no reward probability for {format_list(unknown_labels)}. List every option "
                "in its `reward`, as in `reward = { A = 0.8, B = 0.2 }`."
            )
        return np.array([by_label[_normalize_option(label)] for label in labels])

    def generate_trials(self, unit_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Show the pairs equally often in each block, as far as its length allows, in random order."""
        if self.pairs is None and self.schedule is None:
            raise InputError(
                'The pairs to show are unknown. Under [task] in the config, add `schedule = "standard"`, or '
                '`pairs = [["A", "B"]]` and `reward = { A = 0.8, B = 0.2 }` for options of your own.'
            )
        pairs = pd.DataFrame(self.pairs or _STANDARD_PAIRS, columns=list(OPTION_COLUMNS)).astype("category")
        pairs[list(PROBABILITY_COLUMNS)] = get_reward_probabilities(pairs, self)
        block_trials = self.block_trials or _DEFAULT_BLOCK_LENGTH
        trial_count = self.blocks * block_trials
        if trial_count > MAX_UNIT_TRIALS:
            raise InputError(
                f"[task] specifies {trial_count:,} trials in a session, and the limit is "
                f"{MAX_UNIT_TRIALS:,}. Lower `blocks` or `block_trials`."
            )
        pair_indices = np.tile(np.arange(trial_count) % len(pairs), unit_count).reshape(-1, block_trials)
        trials = pairs.iloc[rng.permuted(pair_indices, axis=1).ravel()].reset_index(drop=True)
        trials.insert(0, "unit", np.repeat(np.arange(unit_count), trial_count))
        trials.insert(1, "block", np.tile(np.arange(trial_count) // block_trials + 1, unit_count))
        trials.insert(2, "trial", np.tile(np.arange(1, trial_count + 1), unit_count))
        # Stan simulates every trial whose response is nonzero.
        trials.insert(5, "response", 1)
        trials.insert(6, "feedback", 0)
        return trials

    def encode_schedule(self, trials: pd.DataFrame, replay: bool) -> Floats:
        """Encode the schedule for ``play_rng`` in stan/selection/task.stanfunctions."""
        if PROBABILITY_COLUMNS[0] in trials:
            return np.zeros(0)
        return self.get_probabilities(ChoiceOptions.from_trials(trials).labels)

    def decode_trials(self, trials: pd.DataFrame, simulated: Floats) -> pd.DataFrame:
        response, feedback = simulated.astype(np.int64).T
        return trials.assign(
            response=pd.arrays.IntegerArray(response, response == 0),
            feedback=pd.arrays.IntegerArray(feedback, response == 0),
        )

    def resize(self, trial_count: int) -> dict[str, int]:
        block_count, remainder = divmod(trial_count, self.block_trials or _DEFAULT_BLOCK_LENGTH)
        return {"blocks": 1, "block_trials": trial_count} if remainder else {"blocks": block_count}


def get_reward_probabilities(trials: pd.DataFrame, task: SelectionTask) -> Floats:
    """Return both options' probabilities, of shape (n_trials, 2), from ``trials`` or else from ``task``."""
    if PROBABILITY_COLUMNS[0] in trials:
        return trials[list(PROBABILITY_COLUMNS)].to_numpy(dtype=float)
    options = ChoiceOptions.from_trials(trials)
    return task.get_probabilities(options.labels)[options.indices]
