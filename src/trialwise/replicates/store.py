"""Checkpoints of completed replicates, and the machine-independent digest that identifies them."""

import hashlib
import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from pydantic import BaseModel

from trialwise.io.checksums import read_checkpoint, write_arrays
from trialwise.io.directories import translate_write_errors
from trialwise.replicates.executors import ReplicateValues

_STORE_FORMAT_VERSION = 1
_VALUE_KEY_PREFIX = "value."


def compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(_to_canonical_json(value)).encode()).hexdigest()


def _to_canonical_json(value: object) -> object:
    match value:
        case np.generic():
            return _to_canonical_json(value.item())
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return {"bytes": hashlib.sha256(value).hexdigest()}
        case PurePath():
            return value.as_posix()
        case np.ndarray() if value.dtype != object:
            return {"array": _to_canonical_json([value.dtype.str, value.shape, value.tobytes()])}
        case np.ndarray():
            return _to_canonical_json(value.tolist())
        case pd.DataFrame() | pd.Series():
            return {"table": _to_canonical_json(value.to_csv().encode())}
        case BaseModel():
            return _to_canonical_json(value.model_dump())
        case Mapping():
            return {"mapping": sorted([compute_digest(part) for part in item] for item in value.items())}
        case Set():
            return {"set": sorted(compute_digest(entry) for entry in value)}
        case Sequence():
            return [_to_canonical_json(entry) for entry in value]
        case _ if is_dataclass(value) and not isinstance(value, type):
            return _to_canonical_json({field.name: getattr(value, field.name) for field in fields(value)})
    raise TypeError(f"A {type(value).__name__} cannot identify a replicate. Use numbers, text or arrays.")


@dataclass(frozen=True)
class ReplicateStore:
    """One checkpoint file per replicate in ``directory``. If that is None, nothing is saved."""

    directory: Path | None

    def __post_init__(self) -> None:
        if self.directory is not None:
            with translate_write_errors(self.directory):
                self.directory.mkdir(parents=True, exist_ok=True)

    def read_values(self, name: str) -> ReplicateValues | None:
        """Return None if the checkpoint is missing or damaged, so that its replicate is rerun."""
        if self.directory is None:
            return None
        arrays = read_checkpoint(self.directory / f"{name}.npz")
        if arrays is None or arrays.pop("format", None) != _STORE_FORMAT_VERSION:
            return None
        return {key.removeprefix(_VALUE_KEY_PREFIX): value for key, value in arrays.items()}

    def write_values(self, name: str, values: ReplicateValues) -> None:
        if self.directory is not None:
            arrays = {_VALUE_KEY_PREFIX + key: value for key, value in values.items()}
            write_arrays(self.directory / f"{name}.npz", {"format": _STORE_FORMAT_VERSION, **arrays})
