"""Subprocesses that are killed on interruption. cmdstanpy's runner leaves its chains running on SIGTERM."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trialwise.base.cores import count_usable_cores
from trialwise.base.errors import SetupError
from trialwise.base.termination import unwind_on_termination

_MAX_OUTPUT_LINES = 30


class ProcessError(SetupError):
    """A subprocess had a nonzero exit status. The message ends with the last lines of its output."""


@dataclass(frozen=True)
class ProcessJob:
    """A command. The callbacks run in a worker thread."""

    command: Sequence[str]
    working_directory: Path
    on_line: Callable[[str], None] | None = None
    on_success: Callable[[], None] | None = None


def run_jobs(jobs: Sequence[ProcessJob], activity: str) -> None:
    """Run the jobs, one per core. A failure or an interruption kills the others."""
    processes: set[subprocess.Popen[str]] = set()
    lock, stop_event = threading.Lock(), threading.Event()
    # CmdStan exits with an error if this variable differs from its num_threads argument.
    environment = {name: value for name, value in os.environ.items() if name != "STAN_NUM_THREADS"}

    def run_job(job: ProcessJob) -> None:
        with lock:
            if stop_event.is_set():
                return
            # A new process group, so that one signal also reaches a compiler's child processes.
            process = subprocess.Popen(
                job.command,
                cwd=job.working_directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                process_group=0,
            )
            processes.add(process)
        last_lines: deque[str] = deque(maxlen=_MAX_OUTPUT_LINES)
        with process:
            for line in process.stdout or ():
                last_lines.append(line[:400].rstrip())
                if job.on_line:
                    job.on_line(line)
        with lock:
            processes.discard(process)
        if process.returncode:
            output = "\n".join(last_lines)
            raise ProcessError(f"{activity} failed with status {process.returncode}:\n{output}")
        if job.on_success:
            job.on_success()

    with unwind_on_termination(), ThreadPoolExecutor(count_usable_cores()) as pool:
        try:
            for future in as_completed([pool.submit(run_job, job) for job in jobs]):
                future.result()
        finally:
            with lock:
                stop_event.set()
                for process in processes:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
