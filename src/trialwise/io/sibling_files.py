"""Atomic output of files that belong together but have no output directory of their own."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from trialwise.base.errors import InputError
from trialwise.io.directories import atomic_write, translate_write_errors

# Raises InputError for an existing file that even `overwrite` must not replace.
type PathCheck = Callable[[Path], None]


def prepare_output_paths(paths: Iterable[Path], overwrite: bool, check_replaceable: PathCheck) -> None:
    """Check that ``paths`` may be written, and create their parent directories."""
    for path in paths:
        with translate_write_errors(path):
            if path.is_dir():
                raise InputError(f"{path} is a directory. Specify a new file name.")
            if path.exists():
                if not overwrite:
                    raise InputError(f"{path} already exists. Specify a new file name, or add --overwrite.")
                check_replaceable(path)
            path.parent.mkdir(parents=True, exist_ok=True)


def write_files(
    writers: Mapping[Path, Callable[[Path], object]], overwrite: bool, check_replaceable: PathCheck
) -> None:
    """Call each writer with a temporary path, and rename the files only after all writers succeed.

    The keys of ``writers`` are the final paths, which must pass ``prepare_output_paths``.
    """
    prepare_output_paths(writers, overwrite, check_replaceable)
    with ExitStack() as stack:
        for path, write in writers.items():
            write(stack.enter_context(atomic_write(path)))
