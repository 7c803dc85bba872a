"""The config's `[circuit]` table. See docs/circuit.md."""

from math import inf
from typing import Annotated, Literal

from pydantic import Field, field_validator

from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.base.text import format_list

CONTROL, PD_OFF, PD_ON = CONDITIONS = ("control", "pd-off", "pd-on")
BATCH_SIZE = 32

Proportion = Annotated[float, Field(ge=0, le=1)]
DopamineCap = Annotated[float, Field(ge=-10, le=1000)]
RaceThreshold = Annotated[float, Field(gt=0, le=100)]
LateralWidth = Annotated[float, Field(ge=0.01, le=4)]


class ObservedAccuracy(Settings):
    """A group's mean accuracy, with the SD between its participants if that is known."""

    accuracy: Proportion
    participants: Annotated[int, Field(ge=1)]
    sd: Annotated[float, Field(gt=0, le=0.5)] | None = None
    variant: str | None = None


class SweepGrids(Settings):
    lateral: Annotated[tuple[LateralWidth, ...], Field(max_length=30)] = (0.05, 0.5, 0.75, 1, 1.5, 2, 3)
    threshold: Annotated[tuple[RaceThreshold, ...], Field(max_length=30)] = (0.15, 0.45, 1, 1.5, 2, 2.5, 3)
    cap: Annotated[tuple[DopamineCap, ...], Field(max_length=30)] = (-0.6, -0.3, 0, 0.36, 0.66, 1.2)

    @field_validator("*")
    @classmethod
    def _sort_values(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        if len(set(values)) < 2:
            raise ValueError("Give at least two different values")
        return tuple(sorted(set(values)))


class CircuitSettings(Settings):
    """Where ``epochs``, ``sequences``, ``fresh`` or ``learning_rate`` is None, the task's default applies."""

    seeds: Annotated[int, Field(ge=1, le=100)] = 10
    learning: Literal["reward", "supervised"] = "reward"
    inputs: Literal["one-hot", "images"] = "one-hot"
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    sequences: Annotated[int, Field(ge=BATCH_SIZE, le=20_000)] | None = None
    fresh: bool | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    exploration: tuple[Proportion, Proportion] = (0.5, 0.05)
    cap: DopamineCap = 0.36
    levodopa: Annotated[float, Field(ge=0, le=1000)] = 0.3
    cap_in_training: bool = True
    threshold: RaceThreshold = 0.45
    direct_gain: Annotated[float, Field(gt=0, le=100)] = 6.0
    striatal_gain: Literal[1, 2] = 1
    lateral_width: LateralWidth = 0.05
    seconds: dict[str, Annotated[float, Field(gt=0, le=3600)]] = Field(default_factory=dict)
    motor_seconds: Annotated[float, Field(ge=0, le=3600)] = 0.0
    sweeps: SweepGrids = SweepGrids()
    observed: ObservedAccuracy | None = None

    def get_cap(self, condition: str) -> float:
        # Rounded, so that the sum equals the same cap in a sweep exactly.
        return {CONTROL: inf, PD_OFF: self.cap, PD_ON: round(self.cap + self.levodopa, 9)}[condition]

    @property
    def training_settings(self) -> "CircuitSettings":
        """A copy with only the settings that determine a network's weights at a given cap."""
        evaluation_keys = {"seeds", "cap", "levodopa", "seconds", "motor_seconds", "sweeps", "observed"}
        return CircuitSettings(**self.model_dump(exclude=evaluation_keys))


def parse_condition(name: str) -> str:
    key = name.strip().lower().replace("_", "-").replace(" ", "-")
    if key not in CONDITIONS:
        raise InputError(f"There is no condition {name!r}. Choose from {format_list(CONDITIONS)}.")
    return key
