"""The category task: two stimulus distributions and a block length."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from trialwise.base.arrays import Floats
from trialwise.families.category.stimuli import AXES, BivariateNormal, Categories, Stimuli, StimulusSpace
from trialwise.io.levels import sort_levels
from trialwise.io.raw_table import MAX_UNIT_TRIALS
from trialwise.spec.family import TaskSettings

# Synthetic values that resemble Maddox et al.'s two tasks, whose distributions are unavailable.
_PLACEHOLDER_CATEGORIES = {
    "length-orientation": {
        "A": BivariateNormal(mean=(100, 100), variance=(100, 100)),
        "B": BivariateNormal(mean=(145, 122.5), variance=(900, 900), covariance=-300),
    },
    "two-lines": {
        "A": BivariateNormal(mean=(150, 150), variance=(900, 900), covariance=897),
        "B": BivariateNormal(mean=(150, 150), variance=(1600, 1600)),
    },
}


class CategoryTask(TaskSettings):
    """The config's ``[task]`` table. docs/category.md describes each setting."""

    categories: Categories | None = None
    shared_units: bool = False
    stand_in: Literal["length-orientation", "two-lines"] = "length-orientation"
    block_trials: Annotated[int, Field(ge=2, le=MAX_UNIT_TRIALS)] = 100

    @property
    def simulated_stimuli(self) -> Stimuli:
        """The distributions to simulate, ordered as the reader orders a study file's labels."""
        categories = self.categories or _PLACEHOLDER_CATEGORIES[self.stand_in]
        ordered = {label: categories[label] for label in sort_levels(categories)}
        return Stimuli(categories=ordered, shared_units=self.shared_units)

    def generate_trials(self, unit_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw new stimuli for each block, half from each category, in random order."""
        space, length = StimulusSpace(self.simulated_stimuli), self.block_trials
        codes = rng.permuted(np.tile(np.arange(length) % 2, (unit_count, 1)), axis=1).ravel()
        normals = rng.standard_normal((len(codes), 2))
        points = space.center + space.sd * space.transform_normals(codes, normals)
        trials = pd.DataFrame({"unit": np.arange(unit_count).repeat(length)})
        trials["trial"] = np.tile(np.arange(1, length + 1), unit_count)
        for axis, values, sd in zip(AXES, points.T, space.sd, strict=True):
            trials[axis] = values.round(3 - int(np.floor(np.log10(sd))))
        labels = pd.Categorical.from_codes(codes, pd.Index(space.labels, dtype="str"))
        # Stan simulates only the trials that have a response, so the category serves as a placeholder.
        return trials.assign(category=labels, response=labels)

    def encode_schedule(self, trials: pd.DataFrame, replay: bool) -> Floats:
        """Return an empty schedule, since the trials already contain the stimuli."""
        return np.zeros(0)

    def decode_trials(self, trials: pd.DataFrame, simulated: Floats) -> pd.DataFrame:
        labels = pd.Categorical(trials["category"]).categories
        return trials.assign(response=pd.Categorical.from_codes(simulated[:, 0].astype(np.int64) - 1, labels))

    def resize(self, trial_count: int) -> dict[str, int]:
        return {"block_trials": trial_count}
