"""Dynamic COVIS (Ashby et al., 1998), which learns trial by trial. It has no likelihood, and only simulates.

docs/dynamic-covis.md gives the equations and the source of each constant.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from trialwise.base.arrays import Floats, Ints
from trialwise.base.settings import Settings
from trialwise.families.category.stimuli import StimulusSpace
from trialwise.families.category.task import CategoryTask
from trialwise.spec.family import Simulator

_PRESET_FIELDS = ("baseline", "slope", "ceiling", "perseveration", "selection")
_DOPAMINE_PRESETS = {
    "control": (0.20, 0.80, 1.00, 1.0, 5.0),
    "older": (0.15, 0.50, 0.60, 2.0, 3.0),
    "parkinsons": (0.10, 0.20, 0.35, 5.0, 1.0),
}
_INITIAL_SALIENCE, _SALIENCE_GAIN, _SALIENCE_LOSS = 0.25, 0.0025, 0.02
_INITIAL_WEIGHT_RANGE, _LTP_RATE, _LTD_RATE, _WEIGHT_DECAY_RATE = (0.001, 0.0035), 0.65, 0.19, 0.02
_NMDA_THRESHOLD, _AMPA_THRESHOLD, _ACTIVATION_NOISE_SD, _PREDICTION_RATE = 0.0022, 0.01, 0.0125, 0.025
_INITIAL_TRUST, _TRUST_GAIN, _TRUST_LOSS = 0.99, 0.01, 0.04
# The half-width of the unit square, in stimulus SDs.
_STIMULUS_HALF_WIDTH = 3.0
_SENSORS_PER_AXIS, _SESSIONS_PER_BATCH = 15, 2000
_HISTORY_COLUMNS = ("responds_b", "rule_share", "rule_trust", "rule_accuracy", "procedural_accuracy")

Proportion = Annotated[float, Field(ge=0, le=1)]
NonNegativeValue = Annotated[float, Field(ge=0, le=1000)]


class DopamineSettings(Settings):
    """A group's ``settings``: a preset, and overrides of its values."""

    dopamine: Literal["control", "older", "parkinsons"] = "control"
    baseline: Proportion | None = None
    slope: NonNegativeValue | None = None
    ceiling: Proportion | None = None
    perseveration: NonNegativeValue | None = None
    selection: NonNegativeValue | None = None
    sensor_width: Annotated[float, Field(ge=1e-4, le=1)] = 0.002

    @property
    def values(self) -> dict[str, float]:
        preset = dict(zip(_PRESET_FIELDS, _DOPAMINE_PRESETS[self.dopamine], strict=True))
        return preset | self.model_dump(exclude_none=True, exclude={"dopamine"})


class RuleSystem:
    """The explicit system, with a row of state per session. A positive discriminant selects B."""

    def __init__(self, settings: pd.DataFrame, directions: Floats, rng: np.random.Generator) -> None:
        self._perseveration, self._selection = settings[["perseveration", "selection"]].to_numpy().T
        self._directions, self._rng, self._rows = directions, rng, np.arange(len(settings))
        self.salience = np.full((len(settings), 2), _INITIAL_SALIENCE)
        self.active_rule = rng.integers(2, size=len(settings))

    def compute_discriminant(self, stimulus: Floats) -> Floats:
        return np.asarray(self._directions[self.active_rule] * (stimulus[self._rows, self.active_rule] - 0.5))

    def update_state(self, is_correct: Floats) -> None:
        rows, rng = self._rows, self._rng
        change = np.where(is_correct, _SALIENCE_GAIN, -_SALIENCE_LOSS)
        self.salience[rows, self.active_rule] = (self.salience[rows, self.active_rule] + change).clip(0)
        weights = self.salience + 1e-12
        weights[rows, self.active_rule] += self._perseveration
        weights[rows, rng.integers(2, size=len(rows))] += rng.poisson(self._selection)
        sampled_rule = rng.random(len(rows)) * weights.sum(axis=1) > weights[:, 0]
        self.active_rule = np.where(is_correct, self.active_rule, sampled_rule)


class ProceduralSystem:
    """The striatal system, with the same conventions as ``RuleSystem``."""

    def __init__(self, settings: pd.DataFrame, rng: np.random.Generator) -> None:
        self._baseline, self._slope, self._ceiling = settings[["baseline", "slope", "ceiling"]].to_numpy().T
        ticks = np.linspace(0, 1, _SENSORS_PER_AXIS)
        self._sensor_positions = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
        self._sensor_width = settings[["sensor_width"]].to_numpy()
        self._rng, self.prediction = rng, np.zeros(len(settings))
        self.weights = rng.uniform(*_INITIAL_WEIGHT_RANGE, (len(settings), 2, _SENSORS_PER_AXIS**2))

    def compute_discriminant(self, stimulus: Floats) -> Floats:
        squared_distance = ((stimulus[:, None] - self._sensor_positions) ** 2).sum(axis=-1)
        self.sensor_activity = np.exp(-squared_distance / self._sensor_width)
        net_input = np.einsum("sjk,sk->sj", self.weights, self.sensor_activity)
        self.activity = net_input + self._rng.normal(0, _ACTIVATION_NOISE_SD, net_input.shape)
        return np.asarray(self.activity[:, 1] - self.activity[:, 0])

    def update_state(self, is_correct: Floats) -> None:
        error = np.where(is_correct, 1, -1) - self.prediction
        self.prediction = self.prediction + _PREDICTION_RATE * error
        dopamine = (self._baseline + self._slope * error).clip(0, self._ceiling)
        phasic = (dopamine - self._baseline)[:, None]
        nmda_activity = (self.activity - _NMDA_THRESHOLD).clip(0)
        gain = _LTP_RATE * nmda_activity * phasic.clip(0)
        loss = _LTD_RATE * nmda_activity * (-phasic).clip(0)
        loss += _WEIGHT_DECAY_RATE * ((_NMDA_THRESHOLD - self.activity).clip(0) - _AMPA_THRESHOLD).clip(0)
        change = gain[..., None] * (1 - self.weights) - loss[..., None] * self.weights
        self.weights = (self.weights + self.sensor_activity[:, None] * change).clip(0, 1)


def simulate_learning(
    stimuli: Floats, is_b: Ints, settings: pd.DataFrame, directions: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Simulate both systems, and return each of ``_HISTORY_COLUMNS`` as sessions by trials.

    Parameters
    ----------
    stimuli : ndarray of shape (n_sessions, n_trials, 2)
        Points in the unit square, whose categories are ``is_b``.
    settings : DataFrame
        A row of ``DopamineSettings.values`` per session.
    directions : ndarray of shape (2,)
        For each axis, 1 if its rule responds B to high values, and otherwise -1.
    """
    rule_system, procedural_system = RuleSystem(settings, directions, rng), ProceduralSystem(settings, rng)
    trust, max_output, history = np.full(len(settings), _INITIAL_TRUST), np.full(len(settings), 1e-12), []
    for stimulus, category in zip(stimuli.swapaxes(0, 1), is_b.T, strict=True):
        rule_output = rule_system.compute_discriminant(stimulus)
        procedural_output = procedural_system.compute_discriminant(stimulus)
        max_output = np.maximum(max_output, np.abs(procedural_output))
        uses_rule = trust * np.abs(rule_output) / 0.5 > (1 - trust) * np.abs(procedural_output) / max_output
        is_correct = [(output >= 0) == category for output in (rule_output, procedural_output)]
        responds_b = np.where(uses_rule, rule_output, procedural_output) >= 0
        history.append((responds_b, uses_rule, trust, *is_correct))
        rule_system.update_state(is_correct[0])
        procedural_system.update_state(is_correct[1])
        trust = np.where(is_correct[0], trust + _TRUST_GAIN * (1 - trust), (1 - _TRUST_LOSS) * trust)
    return dict(zip(_HISTORY_COLUMNS, np.array(history, dtype=float).transpose(1, 2, 0), strict=True))


class DynamicCovis(Simulator[CategoryTask, DopamineSettings]):
    name = "dynamic-covis"
    summary = "A rule system and a procedural one learn trial by trial, and the more trusted one responds."
    citation = (
        "Ashby, F. G., Alfonso-Reese, L. A., Turken, A. U., & Waldron, E. M. (1998). A neuropsychological "
        "theory of multiple systems in category learning. Psychological Review, 105, 442-481."
    )
    caveat = (
        "Its settings for older adults and Parkinson's disease are unverified: see docs/dynamic-covis.md."
    )
    settings = DopamineSettings

    def simulate_responses(
        self,
        task: CategoryTask,
        sessions: Sequence[DopamineSettings],
        block_count: int,
        rng: np.random.Generator,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        space, session_count = StimulusSpace(task.simulated_stimuli), len(sessions)
        settings = pd.DataFrame([session.values for session in sessions])
        trials = task.generate_trials(session_count * block_count, rng)
        points = (0.5 + space.extract_points(trials) / (2 * _STIMULUS_HALF_WIDTH)).clip(0, 1)
        stimuli = points.reshape(session_count, -1, 2)
        is_b = (space.encode_labels(trials["category"]) - 1).reshape(session_count, -1)
        directions = np.where(space.means[1] >= space.means[0], 1.0, -1.0)
        batches = np.array_split(np.arange(session_count), math.ceil(session_count / _SESSIONS_PER_BATCH))
        histories = [
            simulate_learning(stimuli[rows], is_b[rows], settings.iloc[rows], directions, rng)
            for rows in batches
        ]
        columns = {name: np.vstack([batch[name] for batch in histories]).ravel() for name in _HISTORY_COLUMNS}
        simulated_trials = task.decode_trials(trials, 1 + columns.pop("responds_b")[:, None])
        settings.insert(0, "dopamine", [session.dopamine for session in sessions])
        block_settings = settings.loc[settings.index.repeat(block_count)].reset_index(drop=True)
        return simulated_trials, block_settings.join(pd.DataFrame(columns).groupby(trials["unit"]).mean())
