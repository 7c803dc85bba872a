"""Running a workflow with its output directory, checkpoints, seed and workers."""

import secrets
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.io.directories import atomic_write, translate_write_errors
from trialwise.replicates.executors import ReplicateFunction, ReplicateRun
from trialwise.replicates.runner import run_replicates
from trialwise.report.result import Result

type OptionalDirectory = str | PathLike[str] | None


def load_or_create_seed(checkpoint_directory: Path | None) -> int:
    """Return the seed that an interrupted run saved in ``checkpoint_directory``, or a new one."""
    seed = secrets.randbelow(2**31)
    if checkpoint_directory is None:
        return seed
    seed_path = checkpoint_directory / "seed"
    with suppress(FileNotFoundError, ValueError):
        if 0 <= (saved_seed := int(seed_path.read_text(encoding="utf-8"))) < 2**31:
            return saved_seed
    with atomic_write(seed_path) as temporary_path:
        temporary_path.write_text(str(seed), encoding="utf-8")
    return seed


@dataclass(frozen=True)
class RunContext:
    """The execution settings that ``run_workflow`` passes to a computation."""

    configured_seed: int | None
    checkpoint_directory: Path | None
    scheduler: Any = None
    cores: int | None = None
    progress: Progress = SILENT

    @cached_property
    def seed(self) -> int:
        if self.configured_seed is not None:
            return self.configured_seed
        if self.checkpoint_directory:
            with translate_write_errors(self.checkpoint_directory):
                self.checkpoint_directory.mkdir(parents=True, exist_ok=True)
        return load_or_create_seed(self.checkpoint_directory)

    def run_tasks[Task](
        self,
        function: ReplicateFunction[Task],
        tasks: Iterable[Task],
        identity: object,
        activity: str = "Simulating and fitting",
    ) -> ReplicateRun[Task]:
        return run_replicates(
            function,
            tasks,
            seed=self.seed,
            identity=identity,
            folder=self.checkpoint_directory,
            scheduler=self.scheduler,
            cores=self.cores,
            progress=self.progress,
            activity=activity,
        )


def run_workflow[ResultT: Result](
    result_class: type[ResultT],
    compute: Callable[[RunContext], ResultT],
    out: OptionalDirectory,
    overwrite: bool,
    progress: Progress = SILENT,
    *,
    seed: int | None = None,
    keep: OptionalDirectory = None,
    scheduler: Any = None,
    cores: int | None = None,
) -> ResultT:
    """Lock ``out``, compute a result and save it there.

    Parameters
    ----------
    result_class : type
        Its ``open_directory`` decides what ``overwrite`` may replace.
    out : path or None
        With None, nothing is written, and only ``keep`` holds checkpoints.
    keep : path, optional
        A checkpoint directory that outlives the run. By default, checkpoints are deleted on success.
    """
    checkpoint_directory = None if keep is None else Path(keep).expanduser().resolve()
    context = RunContext(seed, checkpoint_directory, scheduler, cores, progress)
    if out is None:
        result = compute(context)
    elif checkpoint_directory and checkpoint_directory.is_relative_to(Path(out).expanduser().resolve()):
        raise InputError(f"keep={keep} is inside out={out}, which is replaced whole. Keep them apart.")
    else:
        with result_class.open_directory(out, overwrite) as workspace:
            checkpoint_directory = checkpoint_directory or workspace.checkpoint_directory
            result = compute(replace(context, checkpoint_directory=checkpoint_directory))
            progress.start("Writing the results")
            with result.preserve_on_error(checkpoint_directory):
                result.write_files(workspace.staging_directory)
    # The command line needs no warning, since it prints the report, which includes the same text.
    if progress is SILENT and result.convergence_warning:
        warnings.warn(result.convergence_warning, stacklevel=3)
    return result
