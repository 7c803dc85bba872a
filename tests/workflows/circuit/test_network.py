"""The network and the race, against closed forms and a NumPy reference implementation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from trialwise.spec.circuit_settings import CircuitSettings
from trialwise.workflows.circuit.network import (
    Hyperparameters,
    apply_flip_flop,
    compute_activity,
    flatten_weights,
    initialize_network,
    restore_network,
    select_actions,
)
from trialwise.workflows.circuit.race import IndirectPathway, compute_lateral_weights, run_race
from trialwise.workflows.circuit.tasks import TASKS_BY_KIND

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("j", "k", "expected"), [(0, 0, [0, 0.3, 1]), (1, 0, [1, 1, 1]), (0, 1, [0, 0, 0]), (1, 1, [1, 0.7, 0])]
)
def test_flip_flop_holds_sets_clears_and_toggles(j, k, expected):
    assert_allclose(apply_flip_flop(j, k, np.array([0, 0.3, 1])), expected)


def test_race_matches_its_closed_form_or_times_out():
    max_input = np.array([1.0, 1.3, 2, 6, 0.89, -1])
    direct_input = jnp.column_stack([max_input - 0.05, max_input])
    disconnected_loop = IndirectPathway(jnp.ones((3, 2)), jnp.zeros((2, 2)))
    outcome = run_race(disconnected_loop, None, direct_input, jnp.ones((6, 3)), jnp.full(6, 0.5), 0.45)
    exact = -np.log(1 - 0.45 / (0.5 * max_input[:4]))
    # An Euler step of 0.1 shrinks the gap to 0.9, where the exact solution has exp(-0.1).
    assert_allclose(outcome.step_count[:4], exact / -np.log(0.9), atol=0.02)
    assert_allclose(0.1 * outcome.step_count[:4], exact, rtol=0.06)
    assert outcome.step_count[4:].tolist() == [50, 50]
    assert outcome.timed_out.tolist() == [False] * 4 + [True] * 2
    assert outcome.action.tolist() == [1] * 6


def test_lateral_weights_decay_with_grid_distance():
    assert compute_lateral_weights(20, 0.05) is None
    assert_allclose(
        compute_lateral_weights(20, 2)[0, [0, 1, 10, 11, 9]], np.exp(-np.array([0, 1, 1, 2, 81]) / 4)
    )


def run_reference_race(weights, lateral, q_values, d2, gain, threshold):
    gpe, stn, gpi = np.zeros(20), np.zeros(20), np.zeros(2)
    for step in range(50):
        output = np.tanh((1 - gain) * stn)
        previous = -gpi
        gpe, stn, gpi = (
            gpe + 0.1 * (-gpe + lateral @ gpe + 3 * output - d2 @ weights["fixed.loop.from_d2"]) / 6,
            stn + 0.1 * (-stn + lateral @ output - 3 * gpe) / 2,
            gpi + 0.1 * (-gpi - gain * q_values + (1 - gain) * output @ weights["fixed.loop.to_gpi"]),
        )
        winner = np.argmax(-gpi)
        if -gpi[winner] >= threshold:
            return winner, step + (threshold - previous[winner]) / (-gpi[winner] - previous[winner])
    return winner, 50


def run_reference_circuit(weights, symbols, settings, cap):
    states, gain, value = {"learnt.d1": np.zeros(20), "fixed.d2": np.zeros(20)}, 0.5, 0
    lateral = compute_lateral_weights(20, settings.lateral_width)
    for symbol in symbols:
        for (name, state), pool_gain in zip(states.items(), (gain, 1 - gain), strict=True):
            gate_input = weights[f"{name}.cortical"][symbol] + (state - 0.5) @ weights[f"{name}.recurrent"]
            j, k = np.split(expit(gate_input + weights[f"{name}.bias"]), 2)
            scaled_state = np.minimum(settings.striatal_gain * pool_gain * state, 1)
            states[name] = j * (1 - scaled_state) + (1 - k) * scaled_state
        (new_value,), q_values = (
            (states["learnt.d1"] - 0.5) @ weights[f"learnt.{name}.weights"] + weights[f"learnt.{name}.bias"]
            for name in ("value", "actions")
        )
        gain, value = expit(min(new_value - value, cap)), new_value
        inputs = (settings.direct_gain * q_values, states["fixed.d2"], gain, settings.threshold)
        yield gain, *run_reference_race(weights, np.eye(20) if lateral is None else lateral, *inputs)


@pytest.mark.parametrize(
    ("cap", "overrides"),
    [(np.inf, {}), (0.1, {"striatal_gain": 2, "lateral_width": 1.5, "direct_gain": 1.2})],
)
def test_network_matches_the_reference_implementation(cap, overrides):
    task, settings, rng = TASKS_BY_KIND["1ax2by"], CircuitSettings(**overrides), np.random.default_rng(0)
    weights = flatten_weights(initialize_network(task, np.eye(9), 1, rng))
    weights = {
        name: array + rng.normal(0, 0.2, array.shape) * (name != "fixed.patterns")
        for name, array in weights.items()
    }
    weights["learnt.actions.bias"] += 0.4
    stimuli, network = task.generate_test_set(0).stimuli[:3], restore_network(weights)
    hyperparameters = Hyperparameters.from_settings(settings, cap, 20)
    activity = jax.jit(compute_activity)(network, hyperparameters, stimuli)
    outcome = jax.jit(select_actions)(network, hyperparameters, stimuli, activity, np.arange(20))
    gain, action, steps = np.transpose(
        [list(run_reference_circuit(weights, row[:, 0], settings, cap)) for row in stimuli]
    )
    assert_allclose(activity.d1_gain, gain, atol=1e-4)
    assert (outcome.action == action).all()
    assert_allclose(outcome.step_count, steps, atol=0.02)
    # Only slow races exercise the indirect pathway.
    assert (steps.max() > 20) == ("direct_gain" in overrides)
    assert activity.is_capped.any() == (cap < np.inf)
