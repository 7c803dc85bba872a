"""Testing, saving and loading a trained network. This module does not import JAX."""

import io
from dataclasses import dataclass
from importlib.util import find_spec
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError, SetupError
from trialwise.base.settings import Settings
from trialwise.io.checksums import verify_trailer, write_arrays
from trialwise.replicates.executors import ReplicateValues
from trialwise.spec.circuit_settings import CircuitSettings, parse_condition
from trialwise.workflows.circuit import tasks

CURVE_COLUMNS = ["epoch", "items", "training_accuracy", "training_error", "accuracy", "error"]
_FORMAT_VERSION = 1


def require_jax() -> None:
    """Check the optional dependencies, before importing a module that needs them."""
    if not all(find_spec(name) for name in ("jax", "optax")):
        raise SetupError(
            'The circuit needs JAX and optax. In a clone of trialwise, run `pip install ".[circuit]"`, or '
            "begin the command with `./run --circuit`."
        )


class NetworkRecord(Settings):
    """Stored metadata. ``cap`` applied in training or the staircase, and ``seed`` also fixes the test set."""

    format: Literal[1] = 1
    kind: str
    cap: float | None
    seed: int
    settings: CircuitSettings


@dataclass(frozen=True, repr=False, eq=False)
class TrainedNetwork:
    """``arrays`` holds the weights by their file keys, the learning curve and, for digit span, the span."""

    record: NetworkRecord
    arrays: ReplicateValues

    def __repr__(self) -> str:
        cap = "no cap" if self.record.cap is None else f"a cap of {self.record.cap:g}"
        return f"<TrainedNetwork for {self.record.kind}, trained under {cap}>"

    @property
    def span(self) -> int | None:
        return int(self.arrays["span"]) if "span" in self.arrays else None

    @property
    def task(self) -> tasks.CircuitTask:
        if self.span is None:
            return tasks.TASKS_BY_KIND[self.record.kind]
        return tasks.build_digit_span_task(max(self.span, tasks.MIN_SPAN))

    @property
    def curve(self) -> pd.DataFrame:
        return pd.DataFrame(self.arrays["curve"], columns=CURVE_COLUMNS).astype({"epoch": int, "items": int})

    def test(self, condition: str | None = None, *, noise: bool = False, **overrides: float) -> pd.DataFrame:
        """Score the network on held-out sequences.

        Parameters
        ----------
        condition : str, optional
            The condition whose cap applies. By default, the training cap applies.
        noise : bool
            Add the column ``stn_noise``.
        **overrides : float
            Settings of ``[circuit]`` for this test only, such as ``threshold``.

        Returns
        -------
        DataFrame
            One row per variant of the task.
        """
        require_jax()
        from trialwise.workflows.circuit import evaluation
        from trialwise.workflows.circuit.network import Hyperparameters, restore_network

        settings = CircuitSettings.parse(self.record.settings.model_dump() | overrides, "circuit")
        training_cap = inf if self.record.cap is None else self.record.cap
        cap = settings.cap if "cap" in overrides else training_cap
        if condition is not None:
            cap = settings.get_cap(parse_condition(condition))
        network, sequences = restore_network(self.arrays), self.task.generate_test_set(self.record.seed)
        hyperparameters = Hyperparameters.from_settings(settings, cap, self.task.loop_unit_count)
        outcomes = evaluation.evaluate_network(network, hyperparameters, sequences)
        table = evaluation.score_evaluation(self.task, sequences, outcomes)
        if noise:
            table["stn_noise"] = evaluation.compute_stn_noise(network, hyperparameters, sequences)
        # The staircase is not rerun, so the span is valid only under the training settings.
        has_training_settings = cap == training_cap and overrides.keys() <= {"cap"}
        return table.assign(span=self.span) if has_training_settings and self.span is not None else table

    def save(self, path: str | PathLike[str]) -> None:
        """Write a new .npz file of plain arrays and JSON, so that loading it executes no code."""
        target = Path(path).expanduser()
        if target.exists():
            raise InputError(f"{target} already exists. Name a new file.")
        header: dict[str, Any] = {"format": _FORMAT_VERSION, "record": self.record.model_dump_json()}
        write_arrays(target, header | self.arrays)


def _compute_weight_shapes(task: tasks.CircuitTask, input_count: int) -> dict[str, tuple[int, ...]]:
    gate_count, position_count = 2 * task.unit_count, task.generate_test_set(0).stimuli.shape[2]
    shapes: dict[str, tuple[int, ...]] = {}
    for pool in ("learnt.d1", "fixed.d2"):
        shapes[f"{pool}.cortical"] = (input_count * position_count, gate_count)
        shapes |= {f"{pool}.recurrent": (task.unit_count, gate_count), f"{pool}.bias": (gate_count,)}
    for name, count in {"value": 1, "actions": task.action_count}.items():
        shapes |= {f"learnt.{name}.weights": (task.unit_count, count), f"learnt.{name}.bias": (count,)}
    return shapes | {
        "fixed.patterns": (len(task.symbols), input_count),
        "fixed.loop.from_d2": (task.unit_count, task.loop_unit_count),
        "fixed.loop.to_gpi": (task.loop_unit_count, task.action_count),
    }


def _has_valid_arrays(network: TrainedNetwork) -> bool:
    arrays = network.arrays
    if (network.span or 0) > tasks.MAX_SPAN or arrays["curve"].shape[1:] != (len(CURVE_COLUMNS),):
        return False
    shapes = _compute_weight_shapes(network.task, arrays["fixed.patterns"].shape[-1])
    return all(arrays[name].shape == shapes[name] and np.isfinite(arrays[name]).all() for name in shapes)


def load_network(path: str | PathLike[str]) -> TrainedNetwork:
    """Load a trained network.

    Parameters
    ----------
    path : path
        A file in the ``networks`` directory that ``circuit`` writes, or one from ``TrainedNetwork.save``.

    Returns
    -------
    TrainedNetwork
    """
    try:
        content = Path(path).expanduser().read_bytes()
        # A file without a trailer still has the CRC-32 of each ZIP member.
        verify_trailer(content)
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        if arrays.pop("format") > _FORMAT_VERSION:
            raise InputError(f"{path} is from a later trialwise. Upgrade to open it.")
        network = TrainedNetwork(NetworkRecord.model_validate_json(str(arrays.pop("record"))), arrays)
        if _has_valid_arrays(network):
            return network
    except OSError as error:
        raise InputError(f"Cannot read the network {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, EOFError, RuntimeError, BadZipFile):
        pass
    raise InputError(f"{path} is damaged, or is not a network that trialwise saved.")
