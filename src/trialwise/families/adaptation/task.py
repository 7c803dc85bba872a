"""The adaptation task: a sequence of phases, or the five groups' schedules of Sadeghi et al. (2018)."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.families.adaptation.options import NonzeroScale
from trialwise.families.adaptation.trial_arrays import DIRECTIONS, MEASURES, TRIAL_TYPES
from trialwise.io.raw_table import MAX_UNIT_TRIALS
from trialwise.spec.family import TaskSettings

SADEGHI_GROUPS = ("G1", "G2", "G3", "G4", "G5")
# The number of pairs of an Out and a Return trial in each phase.
PHASE_PAIR_COUNTS = {
    "Baseline": 14,
    "Probe 1": 79,
    "Washout 1": 32,
    "Training": 110,
    "Washout 2": 32,
    "Probe 2": 79,
}
SADEGHI_TRIAL_COUNT = 2 * sum(PHASE_PAIR_COUNTS.values())

_TRIAL_CODES = {"N": ("null", 0.0), "F": ("field", 1.0), "R": ("field", -1.0), "C": ("channel", 0.0)}
# The paper shows its pseudorandom channel trials only in a figure, so their positions are inferred.
_PROBE_CODES, _TRAINING_CODES = "FFFFFC" * 13 + "C", "FFFFFC" * 18 + "CC"
_BASELINE_CODES, _WASHOUT_CODES, _CHANNEL_CODES = "N" * 14, "N" * 30 + "CC", "C" * 79
_SECOND_PROBE_CODES = {"G2": "N" * 79, "G3": _CHANNEL_CODES, "G4": _PROBE_CODES.replace("F", "R")}


def build_sadeghi_schedule(group: str) -> pd.DataFrame:
    """Return ``trial_type``, and ``perturbation`` relative to the trained field. Unknown groups get G1's."""
    second_probe = _SECOND_PROBE_CODES.get(group.upper(), _PROBE_CODES)
    training = "C" * len(_TRAINING_CODES) if group.upper() == "G5" else _TRAINING_CODES
    outward = _BASELINE_CODES + _WASHOUT_CODES.join([_PROBE_CODES, training, second_probe])
    inward = _BASELINE_CODES + _WASHOUT_CODES.join([_CHANNEL_CODES, _TRAINING_CODES, _CHANNEL_CODES])
    rows = [_TRIAL_CODES[code] for pair in zip(outward, inward, strict=True) for code in pair]
    return pd.DataFrame(rows, columns=["trial_type", "perturbation"])


class Phase(Settings):
    type: Literal["null", "field", "channel"]
    trials: Annotated[int, Field(ge=1, le=MAX_UNIT_TRIALS)]
    size: Annotated[float, Field(ge=-1, le=1)] = 1.0
    channel_every: Annotated[int, Field(ge=2)] | None = None

    def build_schedule(self) -> pd.DataFrame:
        is_channel = np.arange(1, self.trials + 1) % (self.channel_every or self.trials + 1) == 0
        trial_type = np.where(is_channel, "channel", self.type)
        return pd.DataFrame({"trial_type": trial_type, "perturbation": self.size * (trial_type == "field")})


_REBOUND_PHASES = (
    Phase(type="null", trials=30, channel_every=5),
    Phase(type="field", trials=120, channel_every=5),
    Phase(type="field", trials=14, size=-1),
    Phase(type="channel", trials=36),
)


class AdaptationTask(TaskSettings):
    """The config's ``[task]`` table. docs/adaptation.md describes each setting."""

    schedule: Literal["rebound", "sadeghi2018"] | None = None
    phases: Annotated[list[Phase], Field(min_length=1, max_length=1000)] | None = None
    perturbation: NonzeroScale = 1.0
    counterbalance: bool = False
    reciprocating: bool = True
    adaptation: Literal["all", "channel", "none"] = "all"
    error: bool = False
    position_unit: Literal["m", "cm", "mm"] = "m"
    force: Literal["on-hand", "by-hand"] = "on-hand"

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if self.schedule and self.phases:
            raise ValueError("give either `schedule` or `phases`")
        if self.phases and sum(phase.trials for phase in self.phases) > MAX_UNIT_TRIALS:
            raise ValueError(f"the phases may have up to {MAX_UNIT_TRIALS:,} trials in total")
        if self.adaptation == "none" and not self.error:
            raise ValueError('with `adaptation = "none"`, nothing is measured unless `error = true`')
        return self

    def _generate_session(self, group: str) -> pd.DataFrame:
        """Return one session's trials. A measure is 0 where it is to be simulated, and otherwise NaN."""
        if self.schedule == "sadeghi2018":
            trials = build_sadeghi_schedule(group)
        else:
            trials = pd.concat(map(Phase.build_schedule, self.phases or _REBOUND_PHASES), ignore_index=True)
        trials.insert(0, "trial", trials.index + 1)
        trials["trial_type"] = pd.Categorical(trials["trial_type"], TRIAL_TYPES)
        is_channel = trials["trial_type"] == "channel"
        if self.reciprocating or self.schedule == "sadeghi2018":
            trials["direction"] = pd.Categorical.from_codes(trials.index % 2, pd.Index(DIRECTIONS))
        if self.adaptation != "none":
            trials["adaptation"] = np.where(is_channel | (self.adaptation == "all"), 0, np.nan)
        if self.error:
            trials["error"] = np.where(is_channel, np.nan, 0)
        return trials

    def generate_trials(self, unit_count: int, rng: np.random.Generator) -> pd.DataFrame:
        return self.generate_group_trials([""] * unit_count, rng)

    def generate_group_trials(self, groups: Sequence[str], rng: np.random.Generator) -> pd.DataFrame:
        sessions = {group: self._generate_session(group) for group in set(groups)}
        trials = pd.concat({unit: sessions[group] for unit, group in enumerate(groups)}, names=["unit", None])
        trials = trials.reset_index("unit").reset_index(drop=True)
        sign = 1 - 2 * (trials["unit"] % 2) if self.counterbalance else 1
        # Adding 0 converts -0 to 0.
        return trials.assign(perturbation=trials["perturbation"] * self.perturbation * sign + 0)

    def encode_schedule(self, trials: pd.DataFrame, replay: bool) -> Floats:
        """Return an empty schedule, since the trials already contain the perturbations."""
        return np.zeros(0)

    def decode_trials(self, trials: pd.DataFrame, simulated: Floats) -> pd.DataFrame:
        measures = zip(MEASURES, simulated.T, strict=True)
        return trials.assign(**{name: values for name, values in measures if name in trials})

    def resize(self, trial_count: int) -> dict[str, object]:
        """Scale every phase in proportion to its length."""
        if self.schedule == "sadeghi2018":
            raise InputError(
                "The schedule sadeghi2018 has a fixed length. Define `phases` under [task] instead."
            )
        phases = self.phases or _REBOUND_PHASES
        ends = np.cumsum([0, *(phase.trials for phase in phases)])
        lengths = np.diff(np.round(ends * trial_count / ends[-1])).astype(int).tolist()
        resized = [phase.model_dump() | {"trials": size} for phase, size in zip(phases, lengths, strict=True)]
        return {"schedule": None, "phases": resized}
