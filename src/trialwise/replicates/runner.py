"""Seeding and resuming of replicates. The package docstring has an example."""

from collections.abc import Iterable
from contextlib import closing
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from trialwise.base.cores import count_usable_cores
from trialwise.base.errors import InputError, TrialwiseError
from trialwise.base.progress import SILENT, Progress
from trialwise.replicates import executors
from trialwise.replicates.executors import Replicate, ReplicateFailure, ReplicateOutcome, ReplicateRun
from trialwise.replicates.store import ReplicateStore, compute_digest


def derive_seed(seed: int, task: object) -> int:
    """Derive a seed below 2**31 for one task, or for one stage within a replicate."""
    return int(compute_digest((seed, task)), 16) % 2**31


def run_replicates[Task](
    work: executors.ReplicateFunction[Task],
    tasks: Iterable[Task],
    *,
    seed: int,
    identity: object,
    folder: str | PathLike[str] | None = None,
    scheduler: Any = None,
    cores: int | None = None,
    progress: Progress = SILENT,
    activity: str = "Running the replicates",
) -> ReplicateRun[Task]:
    """Call ``work(task, seed)`` for each of ``tasks``, with a seed derived from ``seed`` and the task.

    Parameters
    ----------
    work : callable
        Returns a mapping of names to numbers, text or arrays. See ``help(trialwise.replicates)``.
    tasks : iterable
        One distinct value per replicate.
    seed : int
    identity : object
        Every input that determines the results, other than the task and the seed.
    folder : path, optional
        The directory in which completed replicates are saved, and from which a repeated call resumes.
    scheduler : str, Dask cluster or Client, optional
        Without it, all replicates run on this computer, regardless of Dask's own config.
    cores : int, optional
        The number of local cores to use. By default, all that are available to this process.
    progress : Progress, optional
    activity : str, optional
        The label of the progress bar.

    Returns
    -------
    ReplicateRun
        One replicate per task, including the failed ones.

    Raises
    ------
    TrialwiseError
        If every replicate failed.
    """
    if cores is not None and cores < 1:
        raise InputError(f"The number of cores must be 1 or more, not {cores}.")
    calls = [(task, derive_seed(seed, task)) for task in tasks]
    run_digest = compute_digest((version("trialwise"), identity))
    keys = [compute_digest((run_digest, call))[:32] for call in calls]
    if len(set(keys)) < len(keys):
        raise ValueError("`tasks` contains duplicates, which would get equal seeds. Add an index to each.")
    store = ReplicateStore(None if folder is None else Path(folder))
    checkpoints = enumerate(map(store.read_values, keys))
    outcomes: dict[int, ReplicateOutcome] = {i: values for i, values in checkpoints if values is not None}
    if outcomes:
        progress.log_message(f"Resuming: {len(outcomes)} of {len(calls)} replicates were already done.")
    if pending := {index: call for index, call in enumerate(calls) if index not in outcomes}:
        progress.start(activity, len(pending))
        if scheduler is None:
            usable_cores = count_usable_cores()
            completed = executors.run_locally(work, pending, min(cores or usable_cores, usable_cores))
        else:
            completed = executors.run_on_cluster(work, pending, scheduler, progress)
        with closing(completed):
            for index, outcome in completed:
                if not isinstance(outcome, ReplicateFailure):
                    store.write_values(keys[index], outcome)
                outcomes[index] = outcome
                progress.advance()
    run = ReplicateRun(tuple(_build_replicate(*call, outcomes[index]) for index, call in enumerate(calls)))
    if not run.succeeded and isinstance(failure := outcomes.get(0), ReplicateFailure):
        # Python prints the cause, which contains the worker's traceback. The command line omits it.
        raise TrialwiseError(run.failure_note) from RuntimeError(failure.traceback)
    return run


def _build_replicate[Task](task: Task, seed: int, outcome: ReplicateOutcome) -> Replicate[Task]:
    if isinstance(outcome, ReplicateFailure):
        return Replicate(task, seed, {}, outcome.message)
    return Replicate(task, seed, outcome)
