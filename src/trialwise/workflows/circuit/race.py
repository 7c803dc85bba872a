"""The STN-GPe loop, and the race in GPi that determines the action and the response time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trialwise.base.arrays import Floats

TIME_STEP, MAX_RACE_STEPS = 0.1, 50
_TAU_GPE, _TAU_STN, _STN_GPE_COUPLING = 6.0, 2.0, 3.0


class IndirectPathway(NamedTuple):
    """The indirect pathway's fixed weights."""

    from_d2: Array
    to_gpi: Array


class RaceOutcome(NamedTuple):
    """``step_count`` is interpolated within the step that crosses the threshold."""

    action: Array
    step_count: Array
    timed_out: Array


def compute_lateral_weights(unit_count: int, width: float) -> Floats | None:
    """Compute Gaussian weights on a unit grid with 10 columns, or None if they equal the identity."""
    positions = np.column_stack(np.divmod(np.arange(unit_count), 10))
    weights: Floats = np.exp(-np.square(positions[:, None] - positions).sum(axis=2) / width**2)
    return weights if (weights - np.eye(unit_count)).max() > 1e-12 else None


def _advance_loop(
    lateral: Array | None, gpe: Array, stn: Array, d2_input: Array, d2_gain: Array
) -> tuple[Array, Array]:
    output = jnp.tanh(d2_gain * stn)
    gpe_input, stn_input = (gpe, output) if lateral is None else (gpe @ lateral, output @ lateral)
    return (
        gpe + TIME_STEP / _TAU_GPE * (gpe_input - gpe + _STN_GPE_COUPLING * output - d2_input),
        stn + TIME_STEP / _TAU_STN * (stn_input - stn - _STN_GPE_COUPLING * gpe),
    )


def simulate_stn_output(
    loop: IndirectPathway, lateral: Array | None, d2_state: Array, d1_gain: Array
) -> Array:
    """Simulate the STN output over the longest race, with shape (steps, rows, units)."""
    d2_gain, d2_input = 1 - d1_gain[:, None], d2_state @ loop.from_d2

    def run_step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        state = _advance_loop(lateral, *state, d2_input, d2_gain)
        return state, jnp.tanh(d2_gain * state[1])

    return jax.lax.scan(run_step, (jnp.zeros_like(d2_input),) * 2, length=MAX_RACE_STEPS)[1]


def run_race(
    loop: IndirectPathway,
    lateral: Array | None,
    direct_input: Array,
    d2_state: Array,
    d1_gain: Array,
    threshold: Array,
) -> RaceOutcome:
    """Run one race per row of ``direct_input``, the input from D1, of shape (rows, actions).

    The GPi state is negated here, so that it rises to ``threshold``.
    """
    d1_gain, d2_input = d1_gain[:, None], d2_state @ loop.from_d2
    d2_gain = 1 - d1_gain

    type State = tuple[Array, Array, Array, Array, Array]

    def is_running(state: State) -> Array:
        step, _, _, gpi, _ = state
        return (step < MAX_RACE_STEPS) & (gpi.max(axis=1) < threshold).any()

    def run_step(state: State) -> State:
        step, gpe, stn, gpi, steps = state
        indirect = jnp.tanh(d2_gain * stn) @ loop.to_gpi
        next_gpi = gpi + TIME_STEP * (d1_gain * direct_input - d2_gain * indirect - gpi)
        max_index = next_gpi.argmax(axis=1, keepdims=True)
        start, end = (jnp.take_along_axis(array, max_index, axis=1)[:, 0] for array in (gpi, next_gpi))
        is_active = gpi.max(axis=1) < threshold
        steps += is_active * jnp.where(end >= threshold, (threshold - start) / (end - start), 1).clip(0, 1)
        gpi = jnp.where(is_active[:, None], next_gpi, gpi)
        return step + 1, *_advance_loop(lateral, gpe, stn, d2_input, d2_gain), gpi, steps

    zeros = jnp.zeros_like(d2_input)
    initial = (jnp.array(0), zeros, zeros, jnp.zeros_like(direct_input), jnp.zeros(len(direct_input)))
    *_, gpi, steps = jax.lax.while_loop(is_running, run_step, initial)
    return RaceOutcome(gpi.argmax(axis=1), steps, gpi.max(axis=1) < threshold)
