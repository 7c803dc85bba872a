"""Evaluating a network on sequences, with actions selected by the race and no exploration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from trialwise.base.arrays import Floats
from trialwise.workflows.circuit.network import (
    Hyperparameters,
    Network,
    compute_activity,
    compute_d2_states,
    select_actions,
)
from trialwise.workflows.circuit.race import simulate_stn_output
from trialwise.workflows.circuit.tasks import CircuitTask, Sequences


class Evaluation(NamedTuple):
    """Arrays of shape (sequences, response steps), except that ``is_capped`` covers all steps."""

    correct: Floats
    step_counts: Floats
    timed_out: Floats
    squared_error: Floats
    is_capped: Floats


@jax.jit
def _evaluate_batch(
    network: Network, hyperparameters: Hyperparameters, sequences: Sequences, response_steps: Array
) -> tuple[Array, ...]:
    stimuli, targets = jnp.asarray(sequences.stimuli), jnp.asarray(sequences.targets).T[response_steps]
    activity = compute_activity(network, hyperparameters, stimuli)
    outcome = select_actions(network, hyperparameters, stimuli, activity, response_steps)
    values = network.trainable.actions(activity.d1[response_steps])
    error = jnp.square(values - jax.nn.one_hot(targets, values.shape[2])).mean(axis=2)
    return outcome.action == targets, outcome.step_count, outcome.timed_out, error, activity.is_capped


def evaluate_network(network: Network, hyperparameters: Hyperparameters, sequences: Sequences) -> Evaluation:
    arrays = _evaluate_batch(network, hyperparameters, sequences, sequences.response_steps)
    evaluation = Evaluation(*(np.asarray(array, dtype=float).T for array in arrays))
    if not (np.isfinite(evaluation.squared_error).all() and np.isfinite(evaluation.step_counts).all()):
        raise FloatingPointError("The network's values are not finite.")
    return evaluation


def score_evaluation(task: CircuitTask, sequences: Sequences, evaluation: Evaluation) -> pd.DataFrame:
    """Average the scores, with one row per variant."""
    by_sequence = {
        "accuracy": evaluation.correct.mean(axis=1),
        "response_time": evaluation.step_counts.mean(axis=1),
        "timeout_rate": evaluation.timed_out.mean(axis=1),
        "cap_binds": evaluation.is_capped.mean(axis=1),
        "whole_accuracy": evaluation.correct.min(axis=1),
    }
    table = pd.DataFrame(by_sequence).groupby(sequences.variants).mean()
    if task.rare_action is not None:
        is_rare = sequences.targets[:, sequences.response_steps] == task.rare_action
        table["target_accuracy"] = evaluation.correct[is_rare].mean()
    return table.set_axis(pd.Index(task.variants, name="variant")).reset_index()


@jax.jit
def _compute_stn_sd(network: Network, hyperparameters: Hyperparameters, stimuli: Array) -> Array:
    gains = compute_activity(network, hyperparameters, stimuli).d1_gain
    d2 = compute_d2_states(network.fixed, hyperparameters, stimuli, gains)[-1]
    output = simulate_stn_output(network.fixed.loop, hyperparameters.lateral_weights, d2, gains[-1])
    return output.std(axis=0).mean()


def compute_stn_noise(network: Network, hyperparameters: Hyperparameters, sequences: Sequences) -> float:
    """Compute the SD of an STN unit's output over the longest race, at the last step of a sequence."""
    return float(_compute_stn_sd(network, hyperparameters, sequences.stimuli))
