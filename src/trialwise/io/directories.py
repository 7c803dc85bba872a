"""Atomic output directories, with the one guard that protects saved fits and the user's own files."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path, PurePath

from filelock import FileLock, Timeout

from trialwise.base.errors import InputError, TrialwiseError
from trialwise.base.termination import unwind_on_termination
from trialwise.base.text import format_list

MANIFEST_FILENAME = ".trialwise.json"
POSTERIOR_FILENAME = "posterior.nc"
INDIVIDUAL_FIT_FILENAME = "individual-fit.json"
_FIT_FILENAMES = (POSTERIOR_FILENAME, INDIVIDUAL_FIT_FILENAME)
# File managers and office programs create these in any directory that they display.
_IGNORED_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")
_DIRECTORY_HINT = "Specify another output directory"


def _list_files(directory: Path) -> set[str]:
    return {
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*")
        if not path.is_dir() and path.name not in (*_IGNORED_FILES, MANIFEST_FILENAME)
    }


def read_manifest(directory: Path) -> set[str] | None:
    try:
        return set(json.loads((directory / MANIFEST_FILENAME).read_text(encoding="utf-8"))["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def write_manifest(directory: Path, files: set[str]) -> None:
    """Add ``files`` to the manifest of the files that trialwise wrote in ``directory``."""
    text = json.dumps({"format": 1, "files": sorted(files | (read_manifest(directory) or set()))}, indent=1)
    with atomic_write(directory / MANIFEST_FILENAME) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def contains_fit(directory: Path) -> bool:
    """Return whether a saved fit is directly in ``directory``."""
    return any((directory / filename).is_file() for filename in _FIT_FILENAMES)


def _check_replaceable(path: Path, overwrite: bool, can_replace_fit: bool, subdirectory: str | None) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file. {_DIRECTORY_HINT}.")
    if path == Path.cwd():
        raise InputError(f"{path} is the current working directory. {_DIRECTORY_HINT}.")
    managed_files = read_manifest(path)
    if managed_files is None:
        if any(entry.name not in _IGNORED_FILES for entry in path.iterdir()):
            raise InputError(f"{path} is neither empty nor an output of trialwise. {_DIRECTORY_HINT}.")
        return
    files = _list_files(path)
    fit_files = {name for name in files if PurePath(name).name in _FIT_FILENAMES}
    if can_replace_fit:
        # A fit in a subdirectory is never replaced.
        fit_files -= set(_FIT_FILENAMES)
    if fit_files:
        example = f", such as {path / subdirectory}" if subdirectory else ""
        raise InputError(
            f"{path} contains a saved fit ({format_list(sorted(fit_files))}), which this command does not "
            f"replace. {_DIRECTORY_HINT}{example}."
        )
    if not overwrite:
        raise InputError(f"{path} already contains results. {_DIRECTORY_HINT}, or add --overwrite.")
    if unmanaged_files := files - managed_files:
        raise InputError(
            f"{path} contains files that trialwise did not write: {format_list(sorted(unmanaged_files))}. "
            f"{_DIRECTORY_HINT}, or move them."
        )


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Translate an OSError, such as a full disk or a missing permission, into a `TrialwiseError`."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise TrialwiseError(f"Cannot write {error.filename or path}: {reason}.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` if the block succeeds."""
    # Casefolded for case-insensitive file systems. A new file with such a name would be loaded as a fit.
    if path.name.casefold() in _FIT_FILENAMES:
        raise InputError(f"The file name of {path} is reserved for a saved fit. Specify another name.")
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        with translate_write_errors(path):
            yield temporary_path
            temporary_path.replace(path)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


class Workspace:
    """The hidden directories that a run writes to."""

    def __init__(self, root: Path) -> None:
        self.staging_directory = root / "draft"  # Initially empty. It becomes the output directory.
        self.checkpoint_directory = root / "kept"  # It persists after a failure, so that the run can resume.


@contextmanager
def open_output_directory(
    out: str | PathLike[str],
    overwrite: bool = False,
    *,
    can_replace_fit: bool = False,
    suggested_subdirectory: str | None = None,
) -> Iterator[Workspace]:
    """Lock the directory ``out`` for the block, and move the staging directory there if the block succeeds.

    Parameters
    ----------
    overwrite : bool
        Replace the output of an earlier run, unless it contains a saved fit.
    can_replace_fit : bool
        With ``overwrite``, also replace a fit that is directly in ``out``.
    suggested_subdirectory : str, optional
        A subdirectory of ``out`` for the error message to suggest if ``out`` contains a fit.

    Raises
    ------
    InputError
        If ``out`` may not be replaced, or is locked by another run.
    """
    target = Path(out).expanduser().resolve()
    root = target.parent / f".{target.name}.trialwise"
    workspace, backup = Workspace(root), root / "replaced"
    staging_directory, checkpoint_directory = workspace.staging_directory, workspace.checkpoint_directory
    lock = FileLock(root / "lock", blocking=False)
    check_target = partial(_check_replaceable, target, overwrite, can_replace_fit, suggested_subdirectory)
    try:
        check_target()
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {target}. {_DIRECTORY_HINT}, or wait.") from None
    except OSError as error:
        raise InputError(f"Cannot write results to {target}: {error.strerror}.") from None
    with unwind_on_termination():
        try:
            with translate_write_errors(target):
                if backup.exists() and not target.exists():
                    # A run was killed between its two renames.
                    backup.rename(target)
                    check_target()
                for stale_directory in (staging_directory, backup):
                    shutil.rmtree(stale_directory, ignore_errors=True)
                staging_directory.mkdir()
                checkpoint_directory.mkdir(exist_ok=True)
                yield workspace
                write_manifest(staging_directory, _list_files(staging_directory))
                check_target()
                if target.exists():
                    target.rename(backup)
                staging_directory.rename(target)
                # A fit whose report failed is saved among the checkpoints. Only another fit supersedes it.
                if contains_fit(target) or not contains_fit(checkpoint_directory):
                    shutil.rmtree(checkpoint_directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
            has_checkpoints = checkpoint_directory.is_dir() and any(checkpoint_directory.iterdir())
            lock.release()
            if not has_checkpoints and (target.exists() or not backup.exists()):
                shutil.rmtree(root, ignore_errors=True)
