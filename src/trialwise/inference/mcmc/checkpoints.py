"""Checkpoints of chain segments.

Each is named by a digest of all of its inputs. A repeated run makes the same decisions and so finds its
finished segments, but can never load draws from other data or settings.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np

from trialwise.base.progress import Progress
from trialwise.inference.cmdstan.program import ProgramRunner, RunSpec, StanArrays
from trialwise.io.checksums import read_checkpoint, write_arrays


def split_iterations(iteration_count: int, max_length: int) -> list[int]:
    """Return the lengths of the fewest near-equal segments that are no longer than `max_length`."""
    segment_count = -(-iteration_count // max_length)
    return [len(segment) for segment in np.array_split(np.arange(iteration_count), segment_count)]


@dataclass
class CheckpointedRunner:
    checkpoint_directory: Path | None
    progress: Progress
    resumed_iteration_count: int = field(default=0, init=False)

    def run_segments(
        self,
        runner: ProgramRunner,
        run_specs: Sequence[RunSpec],
        iteration_count: int,
        extract_draws: Callable[[StanArrays, int], StanArrays],
    ) -> list[StanArrays]:
        """Run or load one segment per chain, and return ``extract_draws(stan_output, seed)`` of each."""
        outputs: dict[int, StanArrays] = {}
        paths = [self._get_checkpoint_path(runner, run_spec) for run_spec in run_specs]
        for chain, path in enumerate(paths):
            if path and (checkpoint := read_checkpoint(path)) is not None:
                outputs[chain] = checkpoint
                self.resumed_iteration_count += iteration_count
                self.progress.advance(iteration_count)

        def save_output(chain: int, output: StanArrays) -> None:
            outputs[chain] = extract_draws(output, run_specs[chain].seed)
            if path := paths[chain]:
                write_arrays(path, outputs[chain])

        pending_specs = {chain: run_spec for chain, run_spec in enumerate(run_specs) if chain not in outputs}
        runner.run_chains(pending_specs, save_output, self.progress)
        return [outputs[chain] for chain in range(len(run_specs))]

    def _get_checkpoint_path(self, runner: ProgramRunner, run_spec: RunSpec) -> Path | None:
        if self.checkpoint_directory is None:
            return None
        key = json.dumps([version("trialwise"), runner.digest, asdict(run_spec)], default=np.ndarray.tolist)
        return self.checkpoint_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
