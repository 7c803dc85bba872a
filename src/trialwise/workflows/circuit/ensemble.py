"""Networks trained from the same seeds under several caps, and their scores as tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError, TrialwiseError
from trialwise.base.text import format_list
from trialwise.replicates.executors import ReplicateValues
from trialwise.replicates.runner import derive_seed
from trialwise.spec.circuit_settings import CONTROL, CircuitSettings
from trialwise.workflows.circuit.tasks import TASKS_BY_KIND, get_task_name
from trialwise.workflows.circuit.trained_network import NetworkRecord, TrainedNetwork, require_jax
from trialwise.workflows.context import RunContext
from trialwise.workflows.replicated_result import STATUS_FAILED

STATUS_TRAINED = "trained"
# Every network is held in memory, at up to 3 MB each with one-hot inputs.
MAX_NETWORKS = 2000

# A job is a network's kind, its training cap and its number.
type TrainingJob = tuple[str, float, int]


def _derive_job_seed(run_seed: int, job: TrainingJob) -> int:
    """Derive a seed that, unlike the replicate's seed, is the same for every cap."""
    return derive_seed(run_seed, (job[0], job[2]))


def _run_training_job(settings: CircuitSettings, run_seed: int, job: TrainingJob, _: int) -> ReplicateValues:
    from trialwise.workflows.circuit.training import train_network

    return train_network(job[0], settings, job[1], _derive_job_seed(run_seed, job))


@dataclass(frozen=True, eq=False)
class NetworkEnsemble:
    settings: CircuitSettings
    networks: Mapping[TrainingJob, TrainedNetwork]
    replicates: pd.DataFrame

    def select_networks(self, kind: str, cap: float) -> Iterator[tuple[int, TrainedNetwork]]:
        """Iterate over the number and network of each one trained for testing under ``cap``."""
        key = (kind, _get_training_cap(self.settings, kind, cap))
        return ((job[2], network) for job, network in self.networks.items() if job[:2] == key)

    def _iterate_conditions(
        self, conditions_by_kind: Mapping[str, Iterable[str]]
    ) -> Iterator[tuple[dict[str, Any], TrainedNetwork]]:
        for kind, conditions in conditions_by_kind.items():
            for condition in conditions:
                for number, network in self.select_networks(kind, self.settings.get_cap(condition)):
                    yield {"task": get_task_name(kind), "condition": condition, "seed": number}, network

    def tabulate_runs(self, conditions_by_kind: Mapping[str, Iterable[str]]) -> pd.DataFrame:
        tables = [
            network.test(labels["condition"]).assign(**labels)
            for labels, network in self._iterate_conditions(conditions_by_kind)
        ]
        table, labels = pd.concat(tables, ignore_index=True), ["task", "variant", "condition", "seed"]
        table = table.iloc[np.argsort(pd.factorize(table["variant"])[0], kind="stable")]
        table = table[[*labels, *table.columns.drop(labels)]].reset_index(drop=True)
        table = table.assign(learning=self.settings.learning)
        return _add_seconds_column(table, self.settings) if self.settings.seconds else table

    def tabulate_curves(self, conditions_by_kind: Mapping[str, Iterable[str]]) -> pd.DataFrame:
        tables = [
            pd.DataFrame([labels | {"network": network.record.kind}]).merge(network.curve, how="cross")
            for labels, network in self._iterate_conditions(conditions_by_kind)
        ]
        return pd.concat(tables, ignore_index=True)


def _get_training_cap(settings: CircuitSettings, kind: str, cap: float) -> float:
    """Return inf if caps apply only in tests, except for digit span, whose staircase tests in training."""
    return cap if settings.cap_in_training or kind == "digit-span" else inf


def check_target_seconds(settings: CircuitSettings, conditions_by_kind: Mapping[str, Iterable[str]]) -> None:
    control_kinds = [kind for kind, conditions in conditions_by_kind.items() if CONTROL in conditions]
    variants = [variant for kind in control_kinds for variant in TASKS_BY_KIND[kind].variants]
    if settings.seconds and not variants:
        raise InputError("`circuit.seconds` is fitted to the control networks. Add that condition.")
    if unknown_names := sorted(settings.seconds.keys() - variants):
        raise InputError(
            f"`circuit.seconds` names {format_list(unknown_names)}. "
            f"The variants are {format_list(variants, 20)}."
        )
    if any(seconds <= settings.motor_seconds for seconds in settings.seconds.values()):
        raise InputError("Each time in `circuit.seconds` must be longer than `motor_seconds`.")


def _add_seconds_column(runs: pd.DataFrame, settings: CircuitSettings) -> pd.DataFrame:
    """Convert steps to seconds by least squares on the controls, with the motor time as intercept."""
    mean_steps = runs[runs["condition"] == CONTROL].groupby("variant")["response_time"].mean()
    steps = mean_steps.reindex(list(settings.seconds))
    decision_seconds = np.array(list(settings.seconds.values())) - settings.motor_seconds
    scaled_times = runs["response_time"] * (steps @ decision_seconds) / (steps @ steps)
    return runs.assign(seconds=settings.motor_seconds + scaled_times)


def train_ensemble(
    context: RunContext, settings: CircuitSettings, requested: Iterable[tuple[str, float]]
) -> NetworkEnsemble:
    """Train the networks needed to test each (network kind, cap) pair in ``requested``."""
    require_jax()
    pairs = dict.fromkeys((kind, _get_training_cap(settings, kind, cap)) for kind, cap in requested)
    jobs = [(*pair, number) for pair in pairs for number in range(1, settings.seeds + 1)]
    if len(jobs) > MAX_NETWORKS:
        raise InputError(
            f"That is {len(jobs):,} networks, and the maximum is {MAX_NETWORKS:,}. Use fewer seeds or caps."
        )
    run_job = partial(_run_training_job, settings.training_settings, context.seed)
    run = context.run_tasks(run_job, jobs, ("circuit", settings.training_settings), "Training the networks")
    if set(pairs) - {replicate.task[:2] for replicate in run.succeeded}:
        raise TrialwiseError(f"Training failed for every network under one of the caps. {run.failure_note}")
    networks = {}
    for replicate in run.succeeded:
        (kind, cap, _), seed = replicate.task, _derive_job_seed(context.seed, replicate.task)
        record = NetworkRecord(kind=kind, cap=None if cap == inf else cap, seed=seed, settings=settings)
        networks[replicate.task] = TrainedNetwork(record, replicate.values)
    rows = [
        (*replicate.task, STATUS_FAILED if replicate.error else STATUS_TRAINED, replicate.error or "")
        for replicate in run.replicates
    ]
    replicates = pd.DataFrame(rows, columns=["network", "cap", "seed", "status", "error"])
    return NetworkEnsemble(settings, networks, replicates)
