"""Running a compiled Stan program for gradients, draws and generated quantities."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import stanio
from numpy.typing import ArrayLike

from trialwise.base.arrays import Floats
from trialwise.base.cores import count_usable_cores
from trialwise.base.errors import SetupError, TrialwiseError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.termination import open_temporary_directory
from trialwise.inference.cmdstan.build import assemble_program_source, build_executable
from trialwise.inference.cmdstan.installation import TESTED_VERSION
from trialwise.inference.cmdstan.processes import ProcessJob, run_jobs
from trialwise.io.directories import translate_write_errors

type StanArrays = dict[str, Floats]
type StanData = dict[str, ArrayLike]

_REFRESH_INTERVAL = 5
_ITERATION_PATTERN = re.compile(r"Iteration:\s+(\d+)")
# Executables that passed the batch check in this process, since a shared cache may be read-only.
_verified_executables: set[Path] = set()


@dataclass(frozen=True)
class RunSpec:
    """One run of the generated quantities, with the parameters fixed at `initial_values`."""

    initial_values: Mapping[str, Floats]
    seed: int


@dataclass(frozen=True)
class NutsRunSpec(RunSpec):
    """A NUTS segment with a fixed diagonal metric. With `target_acceptance`, it adapts the step size."""

    draw_count: int
    step_size: float
    inverse_metric: Floats
    target_acceptance: float | None = None
    max_depth: int = 10

    def build_arguments(self) -> str:
        phase, step_size = f"num_warmup=0 num_samples={self.draw_count} adapt engaged=0", self.step_size
        if self.target_acceptance is not None:
            # window=0 keeps the metric fixed. A large gamma damps the oscillation of a short adaptation.
            phase = (
                f"num_warmup={self.draw_count} num_samples=0 save_warmup=1 adapt "
                f"delta={self.target_acceptance} gamma=0.2 init_buffer=0 window=0 "
                f"term_buffer={self.draw_count}"
            )
            # Stan's dual averaging shrinks toward ten times the initial step size.
            step_size /= 10
        return f"{phase} algorithm=hmc engine=nuts max_depth={self.max_depth} stepsize={step_size}"


def _write_stan_json(path: Path, data: Mapping[str, ArrayLike]) -> None:
    # `write_stan_json` would use the pure-Python encoder, and tuples would become Stan tuples.
    with translate_write_errors(path):
        path.write_text(stanio.dump_stan_json({name: np.asarray(value) for name, value in data.items()}))


def _read_stan_csv(path: Path, expected_row_count: int) -> StanArrays:
    """Read each variable as (rows, column-major entries), and delete the file."""
    # CmdStan ignores failed writes, and `stanio.read_csv` would accept a truncated last number.
    with path.open() as file:
        lines = (line for line in file if line.endswith("\n") and not line.startswith("#"))
        names = [column.partition(".")[0] for column in next(lines, "").strip().split(",")]
        values = np.loadtxt(lines, delimiter=",", ndmin=2)
    if len(values) != expected_row_count:
        free_megabytes = shutil.disk_usage(path.parent).free / 1e6
        raise TrialwiseError(
            f"Stan's output in {path.parent} is truncated, and that disk has {free_megabytes:.0f} MB free. "
            "Free some space, or set TMPDIR to a directory on another disk."
        )
    path.unlink()
    variables, starts, sizes = np.unique(names, return_index=True, return_counts=True)
    return {str(variables[i]): values[:, starts[i] : starts[i] + sizes[i]] for i in np.argsort(starts)}


@dataclass(frozen=True)
class ProgramRunner:
    """A program bound to its data. Arguments use relative paths, so any `working_directory` is safe."""

    executable: Path
    working_directory: Path
    thread_count: int

    @cached_property
    def digest(self) -> str:
        """A digest of the program and data. The executable's name and directory are build digests."""
        data = (self.working_directory / "data.json").read_bytes()
        return hashlib.sha256(repr(self.executable.parts[-2:]).encode() + data).hexdigest()

    def _create_job(self, name: str, arguments: str, digit_count: int) -> ProcessJob:
        output = f"output file={name}.csv sig_figs={digit_count} refresh={_REFRESH_INTERVAL}"
        command = [str(self.executable), *f"{arguments} data file=data.json {output}".split()]
        return ProcessJob(command, self.working_directory)

    def _read_output(self, name: str, row_count: int) -> StanArrays:
        return _read_stan_csv(self.working_directory / f"{name}.csv", row_count)

    def compute_gradients(self, points: Floats, parallel: bool = False) -> tuple[Floats, Floats]:
        """Compute the log density and its gradient at each row of `points`."""
        self._verify_batch_order(points)
        return self._evaluate_batch(points, parallel)

    def _verify_batch_order(self, points: Floats) -> None:
        """Check, once per executable, that a batch of two of `points` equals two single calls."""
        marker_path = self.executable.with_suffix(".verified")
        if self.executable in _verified_executables or marker_path.exists():
            return
        distinct_indices = np.flatnonzero((points != points[0]).any(axis=1))
        if not distinct_indices.size:
            return
        pair = points[[0, int(distinct_indices[0])]]
        expected = np.vstack([np.column_stack(self._evaluate_batch(point[None])) for point in pair])
        actual = np.column_stack(self._evaluate_batch(pair))
        if not np.allclose(actual, expected, equal_nan=True):
            raise SetupError(
                "This CmdStan evaluates a batch of points differently from the same points one at a time, "
                "so results would be wrong. Unset CMDSTAN or set it to an unmodified CmdStan "
                f"{TESTED_VERSION}, and delete {self.executable.parent}."
            )
        # Undefined or equal outputs would agree in any order, so the next batch is checked too.
        if np.isfinite(expected[:, 0]).all() and not np.allclose(expected[0], expected[1], equal_nan=True):
            _verified_executables.add(self.executable)
            with suppress(OSError):
                marker_path.touch()

    def _evaluate_batch(self, points: Floats, parallel: bool = False) -> tuple[Floats, Floats]:
        jobs, chunks = [], np.array_split(points, min(len(points), count_usable_cores()) if parallel else 1)
        for index, chunk in enumerate(chunks):
            _write_stan_json(self.working_directory / f"points{index}.json", {"params_r": chunk})
            arguments = f"log_prob unconstrained_params=points{index}.json"
            jobs.append(self._create_job(f"gradients{index}", arguments, digit_count=17))
        run_jobs(jobs, "Evaluating the model")
        outputs = [self._read_output(f"gradients{index}", len(chunk)) for index, chunk in enumerate(chunks)]
        table = np.vstack([np.hstack(list(output.values())) for output in outputs])
        return table[:, 0], table[:, 1:]

    def generate_quantities(self, theta: Floats, seed: int) -> StanArrays:
        """Run the generated quantities with each matrix in `theta` as the Stan parameter `given`."""
        set_count, row_count, column_count = theta.shape
        indices = np.ndindex(column_count, row_count)
        header = ",".join(f"given.{row + 1}.{column + 1}" for column, row in indices)
        table = theta.transpose(0, 2, 1).reshape(set_count, -1)
        with translate_write_errors(self.working_directory):
            np.savetxt(self.working_directory / "given.csv", table, delimiter=",", header=header, comments="")
        arguments = f"generate_quantities fitted_params=given.csv random seed={seed}"
        run_jobs([self._create_job("generated", arguments, digit_count=10)], "Simulating")
        return self._read_output("generated", set_count)

    def run_chains(
        self, specs: Mapping[int, RunSpec], on_success: Callable[[int, StanArrays], None], progress: Progress
    ) -> None:
        """Run the chains, and call ``on_success(chain, output)`` as soon as each one finishes."""

        def report_progress(line: str) -> None:
            if (match := _ITERATION_PATTERN.search(line)) and int(match[1]) % _REFRESH_INTERVAL == 0:
                progress.advance(_REFRESH_INTERVAL)

        def collect_output(chain: int, row_count: int) -> None:
            on_success(chain, self._read_output(f"chain{chain}", row_count))

        jobs = []
        for chain, spec in specs.items():
            _write_stan_json(self.working_directory / f"start{chain}.json", spec.initial_values)
            method, row_count = "num_warmup=0 num_samples=1 algorithm=fixed_param", 1
            if isinstance(spec, NutsRunSpec):
                metric_file = f"metric{chain}.json"
                _write_stan_json(self.working_directory / metric_file, {"inv_metric": spec.inverse_metric})
                method, row_count = f"{spec.build_arguments()} metric_file={metric_file}", spec.draw_count
            options = f"init=start{chain}.json random seed={spec.seed} num_threads={self.thread_count}"
            job = self._create_job(f"chain{chain}", f"sample {method} {options}", digit_count=9)
            callback = partial(collect_output, chain, row_count)
            jobs.append(replace(job, on_line=report_progress, on_success=callback))
        run_jobs(jobs, "Sampling")


@dataclass(frozen=True)
class Program:
    executable: Path
    source: str
    cmdstan_version: str
    thread_count: int = 1

    @contextmanager
    def bind_data(self, data: Mapping[str, ArrayLike]) -> Iterator[ProgramRunner]:
        with open_temporary_directory() as directory:
            _write_stan_json(directory / "data.json", data)
            yield ProgramRunner(self.executable, directory, self.thread_count)


def load_program(functions_path: Path, progress: Progress = SILENT, thread_count: int = 1) -> Program:
    """Load the program for a model's Stan functions, installing CmdStan and compiling if necessary."""
    source = assemble_program_source(functions_path, thread_count > 1)
    executable, installation = build_executable(functions_path, source, thread_count > 1, progress)
    return Program(executable, source, installation.version, thread_count)
