"""Run seeded, resumable replicates in parallel: simulated studies, folds, bootstraps, network seeds.

    def resample_mean(values, index, seed):
        return {"mean": np.random.default_rng(seed).choice(values, len(values)).mean()}

    run = run_replicates(
        partial(resample_mean, values),   # called as work(task, seed)
        range(200),                       # one task per replicate: numbers, names, tuples...
        seed=1,
        identity=("bootstrap", values),   # every other input that determines the results
        folder="checkpoints",             # optional; the same call then resumes
        scheduler=None,                   # or a Dask scheduler's address
    )
    run.stack("mean")                     # of the replicates that succeeded, in the order of the tasks
    run.succeeded, run.failed             # Replicates, each with task, seed, values and error
    run.failure_note                      # a message for the user, or None

The function ``work``:

- returns a mapping of names to numbers, text or arrays of either. They are converted to NumPy arrays.
- derives all randomness from its seed, which depends only on the run's seed and the task. A replicate is
  therefore independent of the number of tasks, their order and the machine.
- may run on another machine. It is pickled in memory, closures included, and sent once to each worker.
  It should therefore locate executables and other local files itself, and write to no shared directory.
- fails by raising. A failure is counted and not saved, so a resumed run retries it.

``identity`` and tasks consist of numbers, text, arrays, DataFrames, settings, dataclasses and containers
of those. A saved replicate is reused only if its identity, task, seed and trialwise version match, so
several runs can share a directory.
"""

from trialwise.replicates.executors import Replicate, ReplicateRun, ReplicateValues
from trialwise.replicates.runner import derive_seed, run_replicates

__all__ = ["Replicate", "ReplicateRun", "ReplicateValues", "derive_seed", "run_replicates"]
