"""Write a study as CSV, and convert it to and from stored tables."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.io.directories import atomic_write, translate_write_errors
from trialwise.io.tables import write_csv
from trialwise.spec.config import Config
from trialwise.spec.family import AnyFamily
from trialwise.study.study import Study

# The field of Study for each stored table. `observed_data` is ArviZ's name.
STUDY_FIELDS_BY_TABLE = {
    "observed_data": "trials",
    "units": "units",
    "participants": "participants",
    "exclusions": "exclusions",
    "inputs": "inputs",
}


def save_study(study: Study, out: str | PathLike[str], inputs: Iterable[object], overwrite: bool) -> None:
    """Write the study as CSV, but never to a file or directory that is in ``inputs``."""
    path = Path(out).expanduser()
    with translate_write_errors(path):
        for input_path in (Path(item).expanduser() for item in inputs if isinstance(item, str | PathLike)):
            if path.exists() and input_path.exists() and path.samefile(input_path):
                raise InputError(f"{path} is one of the inputs, so it is not replaced. Name a new file.")
            if input_path.is_dir() and path.resolve().is_relative_to(input_path.resolve()):
                raise InputError(f"{path} would be read as part of {input_path}. Name a file outside it.")
        if path.suffix.lower() != ".csv" or path.is_dir():
            raise InputError(f"{path} is not a CSV file. Name a file that ends in .csv.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists. Name a new file, or add --overwrite.")
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary_path:
        write_csv(study.to_frame(), temporary_path)


def get_study_tables(study: Study) -> dict[str, pd.DataFrame]:
    tables = {name: getattr(study, field) for name, field in STUDY_FIELDS_BY_TABLE.items()}
    return {name: table for name, table in tables.items() if table is not None}


def restore_study(
    tables: Mapping[str, pd.DataFrame], family: AnyFamily, config: Config, warning_messages: tuple[str, ...]
) -> Study:
    return Study(
        family=family,
        task=family.task_class.parse(config.task, "task"),
        notes=warning_messages,
        simulated=config.simulated,
        **{STUDY_FIELDS_BY_TABLE[name]: table for name, table in tables.items()},
    )
