"""The clock task: its length, its blocks and its rewards."""

from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.families.clock.trial_arrays import CONDITIONS
from trialwise.spec.family import TaskSettings

DEFAULT_CLOCK_MS, MAX_CLOCK_MS = 5000, 60_000

Milliseconds = Annotated[int, Field(ge=500, le=MAX_CLOCK_MS)]
Condition = Annotated[Literal["DEV", "IEV", "CEV", "CEVR"], BeforeValidator(lambda name: str(name).upper())]


class ClockTask(TaskSettings):
    """The config's ``[task]`` table. docs/clock.md describes each setting."""

    clock_ms: Milliseconds | None = None
    detect_timeouts: bool = True
    reward_ms: Milliseconds | None = None
    blocks: Annotated[list[Condition], Field(min_length=1, max_length=100)] = Field(
        default=["DEV", "DEV", "IEV", "IEV", "CEV", "CEVR"]
    )
    block_trials: Annotated[int, Field(ge=2, le=200)] = 40
    jitter: Annotated[float, Field(ge=0, le=15)] = 0.0
    whole_points: bool = True

    @model_validator(mode="after")
    def _validate_reward_ms(self) -> Self:
        if self.reward_ms is not None and self.reward_ms < (self.clock_ms or DEFAULT_CLOCK_MS):
            raise ValueError("`reward_ms` must be at least `clock_ms`, since later rewards are undefined")
        return self

    def generate_trials(self, unit_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Shuffle the blocks. The model simulates every response time except a block's first."""
        block_count, block_length = len(self.blocks), self.block_trials
        codes = [CONDITIONS.index(name) for name in self.blocks]
        conditions = rng.permuted(np.tile(codes, (unit_count, 1)), axis=1)
        first_rts = (self.clock_ms or DEFAULT_CLOCK_MS) * rng.uniform(0.3, 0.5, conditions.size)
        return pd.DataFrame(
            {
                "unit": np.arange(unit_count).repeat(block_count * block_length),
                "block": np.tile(np.arange(1, block_count + 1).repeat(block_length), unit_count),
                "trial": np.tile(np.arange(1, block_count * block_length + 1), unit_count),
                "condition": pd.Categorical.from_codes(conditions.repeat(block_length), pd.Index(CONDITIONS)),
                "rt": first_rts.round().repeat(block_length),
                "reward": 0.0,
            }
        )

    def encode_schedule(self, trials: pd.DataFrame, replay: bool) -> Floats:
        """Encode the schedule for ``play_rng`` in stan/clock/play.stanfunctions."""
        if replay and self.clock_ms is None:
            raise InputError(
                "The clock's length is unknown. Add your task's under [task] in the config, such as "
                "`clock_ms = 5000` for 5 s."
            )
        clock_ms = self.clock_ms or DEFAULT_CLOCK_MS
        reward_ms = self.reward_ms or max(clock_ms, DEFAULT_CLOCK_MS)
        return np.array([clock_ms, reward_ms, self.jitter, self.whole_points, replay], float)

    def decode_trials(self, trials: pd.DataFrame, simulated: Floats) -> pd.DataFrame:
        rt, reward = np.where(simulated[:, 0] > 0, simulated.T, np.nan)
        return trials.assign(rt=rt, reward=reward)

    def resize(self, trial_count: int) -> dict[str, int]:
        block_count = len(self.blocks)
        block_trials, remainder = divmod(trial_count, block_count)
        if remainder:
            raise InputError(f"The trials must divide evenly among the clock task's {block_count} blocks.")
        return {"block_trials": block_trials}
