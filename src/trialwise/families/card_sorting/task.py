"""The card-sorting task: its deck and its schedule of rule changes."""

from itertools import permutations, product
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.families.card_sorting.trial_arrays import CATEGORIES, KEY_COLUMNS, KEY_COUNT
from trialwise.spec.family import TaskSettings

Count = Annotated[int, Field(ge=1, le=20_000)]

# Steinke et al.'s computerized test has no trial limit; 1,000 only terminates a simulation without learning.
_SCHEDULE_DEFAULTS = {
    "computerised": {
        "deck": "unambiguous",
        "correct_before_change": 2,
        "change_probability": 0.4,
        "rules": 40,
        "max_trials": 1000,
    },
    "clinical": {
        "deck": "full",
        "correct_before_change": 10,
        "change_probability": 1.0,
        "rules": 6,
        "max_trials": 128,
    },
}


class CardSortingTask(TaskSettings):
    """The config's ``[task]`` table. Unset values take the schedule's defaults.

    "computerised": from the second correct sort under a rule, each correct sort changes the rule at
    random with `change_probability`. "clinical": ten correct sorts in a row advance the rule, from
    color to shape to number. Either ends once `rules` rules are completed, or at `max_trials`.
    """

    schedule: Literal["computerised", "clinical"] | None = None
    deck: Literal["unambiguous", "full"] | None = None
    correct_before_change: Count | None = None
    change_probability: Annotated[float, Field(gt=0, le=1)] | None = None
    rules: Count | None = None
    max_trials: Count | None = None

    def resolve_defaults(self) -> dict[str, float | str]:
        """Return every setting, with the schedule's defaults."""
        if self.schedule is None:
            raise InputError(
                'The task\'s schedule is unknown. Add `schedule = "computerised"` or '
                '`schedule = "clinical"` under [task] in the config, or give the study a `rule` column.'
            )
        return _SCHEDULE_DEFAULTS[self.schedule] | self.model_dump(exclude_none=True)  # type: ignore[return-value]

    def generate_trials(self, unit_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Repeat the deck, reshuffling it on each pass."""
        settings = self.resolve_defaults()
        keys = range(1, KEY_COUNT + 1)
        cards = product(keys, repeat=3) if settings["deck"] == "full" else permutations(keys, 3)
        deck, trial_count = np.array(list(cards)), int(settings["max_trials"])
        pass_count = -(-trial_count // len(deck))
        order = rng.random((unit_count, pass_count, len(deck))).argsort().reshape(unit_count, -1)
        trials = pd.DataFrame(deck[order[:, :trial_count].ravel()], columns=list(KEY_COLUMNS))
        trials.insert(0, "unit", np.repeat(np.arange(unit_count), trial_count))
        trials.insert(1, "trial", np.tile(np.arange(1, trial_count + 1), unit_count))
        # Stan simulates every trial whose response is nonzero.
        return trials.assign(response=1, feedback=0)

    def encode_schedule(self, trials: pd.DataFrame, replay: bool) -> Floats:
        """Encode the schedule for ``advance_rule_rng`` in stan/card_sorting/task.stanfunctions."""
        if self.schedule is None and "rule" in trials and trials["rule"].notna().all():
            return np.zeros(0)
        settings = self.resolve_defaults()
        rule_count = len(trials) if replay else settings["rules"]
        criterion, probability = settings["correct_before_change"], settings["change_probability"]
        return np.array([self.schedule == "clinical", criterion, probability, rule_count], dtype=float)

    def decode_trials(self, trials: pd.DataFrame, simulated: Floats) -> pd.DataFrame:
        response, signed_rule = simulated.astype(np.int64).T
        is_missed, feedback, rule = response == 0, (signed_rule > 0).astype(np.int64), np.abs(signed_rule)
        result: pd.DataFrame = trials.assign(
            response=pd.arrays.IntegerArray(response, is_missed),
            feedback=pd.arrays.IntegerArray(feedback, is_missed),
            rule=pd.Categorical.from_codes(rule - 1, categories=pd.Index(CATEGORIES)),
        )
        # Stan leaves the rule at 0 once a test has ended.
        return result.iloc[np.flatnonzero(rule)].reset_index(drop=True)

    def resize(self, trial_count: int) -> dict[str, int]:
        """Set as many rules as trials, so that no test ends early."""
        return {"max_trials": trial_count, "rules": trial_count}
