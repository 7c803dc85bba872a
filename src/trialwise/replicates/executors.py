"""The results of replicates, and their execution in local processes or on a Dask cluster."""

import secrets
import traceback
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import cloudpickle
import numpy as np
from loky import ProcessPoolExecutor
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from trialwise.base.cores import limit_cores
from trialwise.base.errors import InputError, TrialwiseError
from trialwise.base.progress import Progress
from trialwise.base.termination import open_temporary_directory

type ReplicateValues = dict[str, NDArray[Any]]
type ReplicateFunction[Task] = Callable[[Task, int], Mapping[str, ArrayLike]]
type ReplicateOutcome = ReplicateValues | ReplicateFailure
# The task and seed of each replicate that has yet to run, by its index in the run.
type PendingReplicates[Task] = dict[int, tuple[Task, int]]

_MAX_ATTEMPTS = 3
_WORKER_CRASH_MESSAGE = "Its worker crashed on every attempt. It may have run out of memory."
_ADDRESS_HINT = "An address looks like tcp://HOST:8786."
_CONNECT_TIMEOUT_SECONDS = 10
# A worker whose parent was killed exits after this time without a task.
_IDLE_TIMEOUT_SECONDS = 60
_THREAD_LIMITS = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
_THREAD_LIMITS |= {"VECLIB_MAXIMUM_THREADS": "1", "PJRT_NPROC": "1"}

_worker_state: dict[str, Any] = {}


@dataclass(frozen=True)
class ReplicateFailure:
    message: str
    traceback: str = ""


@dataclass(frozen=True)
class Replicate[Task]:
    """One task's result. A failed replicate has an ``error`` and empty ``values``."""

    task: Task
    seed: int
    values: ReplicateValues
    error: str | None = None


@dataclass(frozen=True)
class ReplicateRun[Task]:
    """One replicate per task, in the order of the tasks."""

    replicates: tuple[Replicate[Task], ...]

    @property
    def succeeded(self) -> list[Replicate[Task]]:
        return [replicate for replicate in self.replicates if replicate.error is None]

    @property
    def failed(self) -> list[Replicate[Task]]:
        return [replicate for replicate in self.replicates if replicate.error is not None]

    def stack(self, name: str) -> NDArray[Any]:
        """Stack the value ``name`` of every successful replicate along a new first axis."""
        return np.stack([replicate.values[name] for replicate in self.succeeded])

    @property
    def failure_note(self) -> str | None:
        if not self.failed:
            return None
        [(error, count)] = Counter(replicate.error for replicate in self.failed).most_common(1)
        return f"{len(self.failed)} of {len(self.replicates)} replicates failed, {count} with: {error}"


def run_replicate[Task](
    function: ReplicateFunction[Task], task: Task, seed: int, max_cores: int
) -> ReplicateOutcome:
    """Call ``function``, which may start ``max_cores`` processes, and capture any exception."""
    try:
        # A single thread also makes the order of floating-point sums reproducible.
        with threadpool_limits(1), limit_cores(max_cores):
            values = {name: np.asarray(value) for name, value in function(task, seed).items()}
        if invalid_names := [name for name, value in values.items() if value.dtype == object]:
            raise TypeError(f"{', '.join(invalid_names)} must be numbers or text")
    except Exception as error:
        message = str(error) if isinstance(error, TrialwiseError) else f"{type(error).__name__}: {error}"
        return ReplicateFailure(message, traceback.format_exc())
    return values


def _initialize_worker(pickled_function: bytes) -> None:
    _worker_state["pickled_function"] = pickled_function


def _call_worker_function(task: Any, seed: int) -> Any:
    # Unpickled here, so that an unpickling error is reported and does not terminate the worker.
    if "function" not in _worker_state:
        _worker_state["function"] = cloudpickle.loads(_worker_state["pickled_function"])
    return _worker_state["function"](task, seed)


def run_locally[Task](
    function: ReplicateFunction[Task], pending: PendingReplicates[Task], max_cores: int
) -> Generator[tuple[int, ReplicateOutcome]]:
    """Yield each replicate's index and outcome on completion. Closing the generator kills the workers."""
    worker_count = min(max_cores, len(pending))
    if worker_count == 1:
        for index, (task, seed) in pending.items():
            yield index, run_replicate(function, task, seed, max_cores)
        return
    pickled_function, queue, attempt_counts = cloudpickle.dumps(function), deque(pending), Counter[int]()
    # A pool per worker: a crash breaks its pool, and must not count against the other replicates.
    pools: list[ProcessPoolExecutor] = []
    running: dict[Future[ReplicateOutcome], tuple[int, ProcessPoolExecutor]] = {}
    # Killed workers cannot remove their temporary files, so this process owns their TMPDIR.
    with open_temporary_directory() as temporary_directory:
        environment = _THREAD_LIMITS | {"TMPDIR": str(temporary_directory)}
        options = {"initializer": _initialize_worker, "initargs": (pickled_function,), "env": environment}

        def create_pool() -> ProcessPoolExecutor:
            pools.append(ProcessPoolExecutor(1, timeout=_IDLE_TIMEOUT_SECONDS, **options))
            return pools[-1]

        def submit_next(pool: ProcessPoolExecutor) -> None:
            index = queue.popleft()
            arguments = (run_replicate, _call_worker_function, *pending[index], max_cores // worker_count)
            try:
                future = pool.submit(*arguments)
            except BrokenExecutor:
                pool = create_pool()
                future = pool.submit(*arguments)
            running[future] = index, pool

        try:
            for _ in range(worker_count):
                submit_next(create_pool())
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index, pool = running.pop(future)
                    attempt_counts[index] += 1
                    if not isinstance(future.exception(), BrokenExecutor):
                        yield index, future.result()
                    elif attempt_counts[index] < _MAX_ATTEMPTS:
                        queue.appendleft(index)
                    else:
                        yield index, ReplicateFailure(_WORKER_CRASH_MESSAGE)
                    if queue:
                        submit_next(pool)
        finally:
            for pool in pools:
                pool.shutdown(kill_workers=True)


@contextmanager
def _connect_client(scheduler: Any) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it with: pip install distributed") from None
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    # Without an address, Dask would read one from its own config, and send the data there.
    if isinstance(scheduler, str) and not scheduler.strip():
        raise InputError(f"The scheduler's address is empty. {_ADDRESS_HINT}")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}. {_ADDRESS_HINT}") from None
    with closing(client):
        yield client


def _run_remote_task(pickled_function: bytes, run_version: str, task: Any, seed: int) -> ReplicateOutcome:
    if (worker_version := version("trialwise")) != run_version:
        return ReplicateFailure(f"A worker has trialwise {worker_version}, and this run needs {run_version}.")
    return run_replicate(lambda *args: cloudpickle.loads(pickled_function)(*args), task, seed, max_cores=1)


def _get_future_outcome(future: Any) -> ReplicateOutcome:
    from distributed import KilledWorker

    try:
        outcome: ReplicateOutcome = future.result()
    except KilledWorker:
        return ReplicateFailure(_WORKER_CRASH_MESSAGE)
    except (CancelledError, OSError):
        hint = "If the run has an output directory, the same command resumes it."
        raise TrialwiseError(f"The connection to the Dask scheduler was lost. {hint}") from None
    except Exception as error:
        message = f"A worker could not start it: {error!r}. Install the same trialwise on every worker."
        return ReplicateFailure(message)
    return outcome


def run_on_cluster[Task](
    function: ReplicateFunction[Task], pending: PendingReplicates[Task], scheduler: Any, progress: Progress
) -> Generator[tuple[int, ReplicateOutcome]]:
    """Yield each replicate's index and outcome on completion. Dask retries those of a crashed worker."""
    with _connect_client(scheduler) as client:
        from distributed import as_completed

        if not client.nthreads():
            progress.log_message("The scheduler has no workers yet. The run starts when one joins.")
        run_id, run_version = secrets.token_hex(4), version("trialwise")
        # A task, since scattered data would be lost with the workers that store it.
        function_future = client.submit(bytes, cloudpickle.dumps(function), key=f"function-{run_id}")
        submit = partial(client.submit, _run_remote_task, function_future, run_version)
        indices = {submit(*call, key=f"replicate-{run_id}-{index}"): index for index, call in pending.items()}
        try:
            for future in as_completed(indices, loop=client.loop):
                yield indices[future], _get_future_outcome(future)
                future.release()
        finally:
            # On a client that the caller owns, unfinished replicates would otherwise keep running.
            for future in (*indices, function_future):
                future.release()
