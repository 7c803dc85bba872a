"""The network: striatal pools of flip-flop neurons, gated by dopamine."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trialwise.base.arrays import Floats
from trialwise.replicates.executors import ReplicateValues
from trialwise.spec.circuit_settings import CircuitSettings
from trialwise.workflows.circuit.race import IndirectPathway, RaceOutcome, compute_lateral_weights, run_race
from trialwise.workflows.circuit.tasks import CircuitTask

# Weights act on a state minus this constant, which only shifts the biases and speeds up learning.
RESTING_STATE = 0.5
# The logistic function's slope is 1/4, so at this gain the initial state neither decays nor grows.
_RECURRENT_GAIN = 4.0
# The key of `Network.trainable` in network files.
_STORED_TRAINABLE_KEY = "learnt"


class StriatalPool(NamedTuple):
    """The weights of the J gates and the K gates, concatenated along the last axis."""

    cortical: Array
    recurrent: Array
    bias: Array


class Readout(NamedTuple):
    weights: Array
    bias: Array

    def __call__(self, state: Array) -> Array:
        return (state - RESTING_STATE) @ self.weights + self.bias


def apply_flip_flop(j: Array, k: Array, previous: Array) -> Array:
    """Update the state: (j, k) = (0, 0) holds it, (1, 0) sets it, (0, 1) clears it and (1, 1) toggles it."""
    return j * (1 - previous) + (1 - k) * previous


def update_pool(pool: StriatalPool, cortical_input: Array, state: Array, gain: Array) -> Array:
    """Advance one step. ``cortical_input`` is already weighted, and ``gain`` scales the previous state."""
    gates = jax.nn.sigmoid(cortical_input + (state - RESTING_STATE) @ pool.recurrent + pool.bias)
    j, k = jnp.split(gates, 2, axis=-1)
    return apply_flip_flop(j, k, jnp.minimum(gain[:, None] * state, 1))


def compute_d1_gain(value_change: Array, cap: Array) -> Array:
    """Compute the D1 gain. The D2 gain is its complement."""
    return jax.nn.sigmoid(jnp.minimum(value_change, cap))


class TrainableWeights(NamedTuple):
    """Both readouts depend only on D1, so no other weights have a gradient."""

    d1: StriatalPool
    value: Readout
    actions: Readout


class FixedWeights(NamedTuple):
    """``patterns`` has the cortical input vector of each symbol."""

    patterns: Array
    d2: StriatalPool
    loop: IndirectPathway


class Network(NamedTuple):
    trainable: TrainableWeights
    fixed: FixedWeights


class Hyperparameters(NamedTuple):
    """Settings passed as arrays, so that one compiled function serves every condition."""

    cap: Array
    threshold: Array
    direct_gain: Array
    striatal_gain: Array
    lateral_weights: Array | None

    @classmethod
    def from_settings(cls, settings: CircuitSettings, cap: float, loop_unit_count: int) -> "Hyperparameters":
        lateral = compute_lateral_weights(loop_unit_count, settings.lateral_width)
        scalars = (cap, settings.threshold, settings.direct_gain, settings.striatal_gain)
        cap_array, threshold, direct_gain, striatal_gain = jnp.array(scalars, dtype=float)
        lateral_weights = None if lateral is None else jnp.array(lateral)
        return cls(cap_array, threshold, direct_gain, striatal_gain, lateral_weights)


class StriatalActivity(NamedTuple):
    """Arrays with leading axes (steps, sequences). ``d1_gain`` depends on the same step's value."""

    d1: Array
    value: Array
    d1_gain: Array
    is_capped: Array


def _initialize_pool(rng: np.random.Generator, input_count: int, unit_count: int) -> StriatalPool:
    """Initialize the K weights as the negated J weights, so that each neuron tracks its input."""
    cortical = rng.standard_normal((input_count, unit_count))
    recurrent = _RECURRENT_GAIN * np.linalg.qr(rng.standard_normal((unit_count, unit_count)))[0]
    j_weights = (cortical, recurrent, np.zeros(unit_count))
    return StriatalPool(*(jnp.array(np.hstack([weights, -weights])) for weights in j_weights))


def initialize_network(
    task: CircuitTask, patterns: Floats, position_count: int, rng: np.random.Generator
) -> Network:
    d1, d2 = (_initialize_pool(rng, position_count * patterns.shape[1], task.unit_count) for _ in range(2))
    value, actions = (Readout(jnp.zeros((task.unit_count, n)), jnp.zeros(n)) for n in (1, task.action_count))
    from_d2, to_gpi = (
        jnp.array(rng.normal(0, shape[0] ** -0.5, shape))
        for shape in ((task.unit_count, task.loop_unit_count), (task.loop_unit_count, task.action_count))
    )
    fixed = FixedWeights(jnp.array(patterns), d2, IndirectPathway(from_d2, to_gpi))
    return Network(TrainableWeights(d1, value, actions), fixed)


def flatten_weights(network: Network) -> ReplicateValues:
    """Return the weights by their keys in a network file."""
    leaves = jax.tree.leaves_with_path({_STORED_TRAINABLE_KEY: network.trainable})
    leaves += jax.tree.leaves_with_path({"fixed": network.fixed})
    return {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in leaves}


def restore_network(weights: ReplicateValues) -> Network:
    def read_arrays(prefix: str, fields: tuple[str, ...]) -> list[Array]:
        return [jnp.array(weights[f"{prefix}.{field}"]) for field in fields]

    d1 = StriatalPool(*read_arrays(f"{_STORED_TRAINABLE_KEY}.d1", StriatalPool._fields))
    value = Readout(*read_arrays(f"{_STORED_TRAINABLE_KEY}.value", Readout._fields))
    actions = Readout(*read_arrays(f"{_STORED_TRAINABLE_KEY}.actions", Readout._fields))
    d2 = StriatalPool(*read_arrays("fixed.d2", StriatalPool._fields))
    loop = IndirectPathway(*read_arrays("fixed.loop", IndirectPathway._fields))
    fixed = FixedWeights(jnp.array(weights["fixed.patterns"]), d2, loop)
    return Network(TrainableWeights(d1, value, actions), fixed)


def _compute_cortical_input(pool: StriatalPool, patterns: Array, stimuli: Array) -> Array:
    """Return shape (steps, sequences, gates), multiplying each symbol's pattern by the weights only once."""
    by_symbol = patterns @ pool.cortical.reshape(stimuli.shape[2], patterns.shape[1], -1)
    return jnp.einsum("btps,psg->tbg", jax.nn.one_hot(stimuli, len(patterns)), by_symbol)


def compute_activity(network: Network, hyperparameters: Hyperparameters, stimuli: Array) -> StriatalActivity:
    """Run the D1 pool. Each step uses the previous step's gain, since its gain depends on its new state."""
    weights, cap = network.trainable, hyperparameters.cap

    def run_step(previous: StriatalActivity, step_input: Array) -> tuple[StriatalActivity, StriatalActivity]:
        gain = hyperparameters.striatal_gain * previous.d1_gain
        d1 = update_pool(weights.d1, step_input, previous.d1, gain)
        value = weights.value(d1)[:, 0]
        value_change = value - previous.value
        current = StriatalActivity(d1, value, compute_d1_gain(value_change, cap), value_change > cap)
        return current, current

    zeros, d1 = jnp.zeros(len(stimuli)), jnp.zeros((len(stimuli), len(weights.d1.recurrent)))
    inputs = _compute_cortical_input(weights.d1, network.fixed.patterns, stimuli)
    return jax.lax.scan(run_step, StriatalActivity(d1, zeros, zeros + 0.5, zeros > 0), inputs)[1]


def compute_d2_states(
    fixed: FixedWeights, hyperparameters: Hyperparameters, stimuli: Array, d1_gains: Array
) -> Array:
    def run_step(state: Array, step_inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        cortical_input, d1_gain = step_inputs
        state = update_pool(fixed.d2, cortical_input, state, hyperparameters.striatal_gain * (1 - d1_gain))
        return state, state

    previous_gains = jnp.concatenate([jnp.full_like(d1_gains[:1], 0.5), d1_gains[:-1]])
    inputs = (_compute_cortical_input(fixed.d2, fixed.patterns, stimuli), previous_gains)
    return jax.lax.scan(run_step, jnp.zeros((len(stimuli), len(fixed.d2.recurrent))), inputs)[1]


def select_actions(
    network: Network,
    hyperparameters: Hyperparameters,
    stimuli: Array,
    activity: StriatalActivity,
    response_steps: Array,
) -> RaceOutcome:
    """Run the races at ``response_steps``. The outcome's arrays have shape (response steps, sequences)."""
    d2 = compute_d2_states(network.fixed, hyperparameters, stimuli, activity.d1_gain)[response_steps]
    direct_input = hyperparameters.direct_gain * network.trainable.actions(activity.d1[response_steps])
    gain = activity.d1_gain[response_steps]
    direct_input, d2, gain = (jax.lax.collapse(array, 0, 2) for array in (direct_input, d2, gain))
    lateral, threshold = hyperparameters.lateral_weights, hyperparameters.threshold
    outcome = run_race(network.fixed.loop, lateral, direct_input, d2, gain, threshold)
    return RaceOutcome(*(array.reshape(len(response_steps), -1) for array in outcome))
