"""The user's cache of CmdStan, compiled models and approved custom Stan code.

Only custom code that the user has named is approved, and only approved code is compiled. Results can
therefore contain their model's code, and opening them never runs it.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from trialwise.base.errors import InputError, SetupError
from trialwise.base.progress import SILENT, Progress
from trialwise.io.directories import atomic_write

INCLUDE_PATTERN = re.compile(r"^[ \t]*#include\s+(\S+)[ \t]*$", re.MULTILINE)


def get_cache_directory() -> Path:
    return Path(os.environ.get("TRIALWISE_CACHE") or platformdirs.user_cache_dir("trialwise")).resolve()


@contextmanager
def lock_cache(directory: Path, progress: Progress, lock_name: str = "lock") -> Iterator[None]:
    """Create a cache `directory`, and hold the file lock `lock_name` in it."""
    lock = FileLock(directory / lock_name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress.start("Waiting for another run that is setting up Stan")
            lock.acquire()
        yield
    except OSError as error:
        message = f"Cannot write to the cache {directory}: {error.strerror}."
        raise SetupError(f"{message} Set TRIALWISE_CACHE to another directory.") from None
    finally:
        lock.release()


def _get_approved_source_directory() -> Path:
    return get_cache_directory() / "own-models"


def get_cache_path(source: str) -> Path:
    return _get_approved_source_directory() / f"{hashlib.sha256(source.encode()).hexdigest()}.stanfunctions"


def approve_source(source: str) -> None:
    if not (path := get_cache_path(source)).exists():
        with lock_cache(path.parent, SILENT), atomic_write(path) as temporary_path:
            temporary_path.write_text(source, encoding="utf-8")


def is_custom_source(functions_path: Path) -> bool:
    return functions_path.parent == _get_approved_source_directory()


def check_source_approved(functions_path: Path) -> None:
    if is_custom_source(functions_path) and not functions_path.exists():
        raise InputError(
            "These results are from a model with custom Stan code, and trialwise runs no code from results. "
            "Review the code under [own_model] in their config.toml. If you trust it, approve it once with "
            "`trialwise models RESULTS/config.toml`."
        )
