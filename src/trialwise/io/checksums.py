"""SHA-256 checksums that are stored inside a file, so that a copy of the file alone can be verified."""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialwise.io.directories import atomic_write

CHECKSUM_KEY = "checksum"
# HDF5 and ZIP readers ignore bytes that follow the end of their own structure.
_TRAILER_PREFIX = b"\ntrialwise sha256 "
_TRAILER_SIZE = len(_TRAILER_PREFIX) + 2 * hashlib.sha256().digest_size


class ChecksumError(ValueError):
    """The content does not match its checksum, or a required checksum is missing."""


def compute_trailer(payload: bytes | memoryview) -> bytes:
    """Compute the bytes to append to a binary file with the content ``payload``."""
    return _TRAILER_PREFIX + hashlib.sha256(payload).hexdigest().encode()


def verify_trailer(content: bytes) -> bool:
    """Return whether a binary file has a trailer. Raise `ChecksumError` if it has one that does not match."""
    trailer = content[-_TRAILER_SIZE:]
    if not trailer.startswith(_TRAILER_PREFIX):
        return False
    if trailer != compute_trailer(memoryview(content)[:-_TRAILER_SIZE]):
        raise ChecksumError("The content does not match its checksum.")
    return True


def _hash_fields(fields: Mapping[str, Any]) -> str:
    # Values are hashed, not text, so a change of line endings or indentation is not damage.
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def add_checksum_field(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the ``fields`` of a JSON object, followed by their checksum."""
    return {**fields, CHECKSUM_KEY: _hash_fields(fields)}


def verify_checksum_field(fields: Mapping[str, Any], *, required: bool = False) -> dict[str, Any]:
    """Return a JSON object's ``fields`` without their checksum, or raise `ChecksumError` on a mismatch."""
    payload = {name: value for name, value in fields.items() if name != CHECKSUM_KEY}
    if (required or CHECKSUM_KEY in fields) and fields.get(CHECKSUM_KEY) != _hash_fields(payload):
        raise ChecksumError("The content does not match its checksum.")
    return payload


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write ``arrays`` to ``path`` atomically, followed by a checksum."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    payload = buffer.getbuffer()
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines([payload, compute_trailer(payload)])
        file.flush()
        os.fsync(file.fileno())


def read_checkpoint(path: Path) -> dict[str, NDArray[Any]] | None:
    """Read a file of `write_arrays`. Return None if it is missing or damaged, and must be recomputed."""
    try:
        content = path.read_bytes()
        return dict(np.load(io.BytesIO(content), allow_pickle=False)) if verify_trailer(content) else None
    except (OSError, ValueError):
        return None
