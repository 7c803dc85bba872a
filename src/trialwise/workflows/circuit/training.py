"""Training one network by backpropagation through time, on one length or on the digit-span staircase."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from trialwise.replicates.executors import ReplicateValues
from trialwise.spec.circuit_settings import BATCH_SIZE, CircuitSettings
from trialwise.workflows.circuit import tasks
from trialwise.workflows.circuit.evaluation import Evaluation, evaluate_network
from trialwise.workflows.circuit.network import (
    Hyperparameters,
    Network,
    TrainableWeights,
    compute_activity,
    flatten_weights,
    initialize_network,
    select_actions,
)

# The learning rate decays linearly to zero over this final fraction of the updates.
_DECAY_FRACTION = 1 / 3
_STAIRCASE_TRIAL_COUNT, _STAIRCASE_MIN_CORRECT = 6, 2
_MAX_GRADIENT_NORM = 1.0
_OPTIMIZER = optax.chain(optax.clip_by_global_norm(_MAX_GRADIENT_NORM), optax.scale_by_adam())

type _TrainState = tuple[TrainableWeights, optax.OptState]


class _Batch(NamedTuple):
    """``forced_actions`` has the exploratory actions, and is negative where the race selects the action."""

    stimuli: Array
    targets: Array
    forced_actions: Array
    learning_rate: Array


@partial(jax.jit, static_argnames="supervised")
def _train_epoch(
    network: Network,
    optimizer_state: optax.OptState,
    hyperparameters: Hyperparameters,
    batches: _Batch,
    response_steps: Array,
    supervised: bool,
) -> tuple[Network, optax.OptState]:
    def compute_loss(weights: TrainableWeights, batch: _Batch) -> Array:
        """Sum the squared errors of state and action values. A step without a response has no reward."""
        current_network = network._replace(trainable=weights)
        activity = compute_activity(current_network, hyperparameters, batch.stimuli)
        race_inputs = (current_network, hyperparameters, batch.stimuli, activity, response_steps)
        race_actions = select_actions(*jax.lax.stop_gradient(race_inputs)).action
        actions = jnp.where(batch.forced_actions.T >= 0, batch.forced_actions.T, race_actions)
        targets, values = batch.targets.T[response_steps], weights.actions(activity.d1[response_steps])
        reward = (actions == targets).astype(float)
        if supervised:
            action_loss = jnp.square(jax.nn.one_hot(targets, values.shape[2]) - values)
        else:
            action_loss = jax.nn.one_hot(actions, values.shape[2]) * jnp.square(reward[..., None] - values)
        value_targets = jnp.zeros_like(activity.value).at[response_steps].set(reward)
        return jnp.square(value_targets - activity.value).mean() + action_loss.sum(axis=2).mean()

    def run_step(state: _TrainState, batch: _Batch) -> tuple[_TrainState, None]:
        weights, moments = state
        updates, moments = _OPTIMIZER.update(jax.grad(compute_loss)(weights, batch), moments)
        weights = jax.tree.map(lambda weight, update: weight - batch.learning_rate * update, weights, updates)
        return (weights, moments), None

    (weights, optimizer_state), _ = jax.lax.scan(run_step, (network.trainable, optimizer_state), batches)
    return network._replace(trainable=weights), optimizer_state


class _Trainer:
    """Each evaluation appends a row of ``CURVE_COLUMNS`` to ``curve``."""

    def __init__(self, task: tasks.CircuitTask, settings: CircuitSettings, cap: float, seed: int) -> None:
        self.settings, self.seed, self.rng = settings, seed, np.random.default_rng(seed)
        schedule_keys = {"epochs", "sequences", "fresh", "learning_rate"}
        overrides = settings.model_dump(include=schedule_keys, exclude_none=True)
        self.schedule = replace(task.schedule, **overrides)
        training_cap = cap if settings.cap_in_training else np.inf
        self.test_hyperparameters = Hyperparameters.from_settings(settings, cap, task.loop_unit_count)
        self.hyperparameters = Hyperparameters.from_settings(settings, training_cap, task.loop_unit_count)
        patterns = tasks.encode_symbols(task.symbols, settings.inputs)
        position_count = task.generate_test_set(seed).stimuli.shape[2]
        self.network = initialize_network(task, patterns, position_count, self.rng)
        self.optimizer_state: optax.OptState = _OPTIMIZER.init(self.network.trainable)
        self.curve: list[tuple[float, ...]] = []
        self.epoch_count = 0

    def _run_epoch(self, task: tasks.CircuitTask, sequences: tasks.Sequences, epoch: int) -> None:
        rng, steps, supervised = self.rng, sequences.response_steps, self.settings.learning == "supervised"
        batch_count = len(sequences.stimuli) // BATCH_SIZE
        indices = rng.permutation(len(sequences.stimuli))[: batch_count * BATCH_SIZE]
        stimuli, targets, _ = sequences.select_rows(indices.reshape(batch_count, BATCH_SIZE))
        progress = (epoch + np.arange(batch_count) / batch_count) / self.schedule.epochs
        epsilon = np.interp(progress, (0, 1), (0, 0) if supervised else self.settings.exploration)
        shape = (batch_count, BATCH_SIZE, len(steps))
        is_exploring = rng.random(shape) < epsilon[:, None, None]
        forced_actions = np.where(is_exploring, rng.integers(task.action_count, size=shape), -1)
        learning_rate = self.schedule.learning_rate * np.minimum(1, (1 - progress) / _DECAY_FRACTION)
        batches = _Batch(stimuli, targets, forced_actions, learning_rate)  # type: ignore[arg-type]
        self.network, self.optimizer_state = _train_epoch(
            self.network, self.optimizer_state, self.hyperparameters, batches, steps, supervised
        )
        self.epoch_count += 1

    def train_task(self, task: tasks.CircuitTask) -> Evaluation:
        """Train for the whole schedule, and return the final evaluation on the test set."""
        schedule, test_set = self.schedule, task.generate_test_set(self.seed)
        evaluation_epochs = np.ceil(np.linspace(0, schedule.epochs, schedule.evaluation_count + 1)[1:])
        for epoch in range(schedule.epochs):
            if schedule.fresh or epoch == 0:
                training_set = task.generator(self.rng, schedule.sequences, False)
            self._run_epoch(task, training_set, epoch)
            if epoch + 1 in evaluation_epochs:
                # The subset has the test set's size, so that one compiled function serves both.
                indices = np.arange(len(test_set.stimuli)) % len(training_set.stimuli)
                subset = training_set.select_rows(indices)
                training = evaluate_network(self.network, self.test_hyperparameters, subset)
                test = evaluate_network(self.network, self.test_hyperparameters, test_set)
                arrays = (training.correct, training.squared_error, test.correct, test.squared_error)
                self.curve.append((self.epoch_count, len(test_set.response_steps), *map(np.mean, arrays)))
        return test

    def run_staircase(self) -> tuple[Network, int]:
        """Return the network at its span, and the span: the last length passed, or 0."""
        best_network, span = None, 0
        for length in range(tasks.MIN_SPAN, tasks.MAX_SPAN + 1):
            correct = self.train_task(tasks.build_digit_span_task(length)).correct
            if correct[:_STAIRCASE_TRIAL_COUNT].min(axis=1).sum() < _STAIRCASE_MIN_CORRECT:
                break
            best_network, span = self.network, length
        return best_network or self.network, span


def train_network(kind: str, settings: CircuitSettings, cap: float, seed: int) -> ReplicateValues:
    """Train one network. Initial weights, sequences and exploration depend on ``seed``, not on ``cap``."""
    trainer = _Trainer(tasks.TASKS_BY_KIND[kind], settings, cap, seed)
    if kind == "digit-span":
        network, span = trainer.run_staircase()
        return flatten_weights(network) | {"span": np.array(span), "curve": np.array(trainer.curve)}
    trainer.train_task(tasks.TASKS_BY_KIND[kind])
    return flatten_weights(trainer.network) | {"curve": np.array(trainer.curve)}
