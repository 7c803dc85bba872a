"""Converting task programs' exports to a study, with the importers that the families declare."""

from os import PathLike
from pathlib import Path

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.registry import FAMILIES, load_config
from trialwise.io.discovery import Paths, TableSource, find_study_files, read_files, to_paths
from trialwise.io.raw_table import RawTable
from trialwise.io.schema import Importer
from trialwise.spec.config import ConfigSource
from trialwise.spec.family import AnyFamily
from trialwise.study.reader import build_imported_study
from trialwise.study.storage import save_study
from trialwise.study.study import Study


def import_study(
    format: str,
    files: Paths,
    out: str | PathLike[str] | None = None,
    *,
    stimuli: str | PathLike[str] | None = None,
    participants: TableSource | None = None,
    config: ConfigSource = None,
    overwrite: bool = False,
) -> Study:
    """Read a task program's exports, and validate them as a study file.

    Parameters
    ----------
    format : str
        The program, as docs/import.md names it.
    files : path or sequence of paths
        The exports, or a directory of them.
    out : path, optional
        The CSV file to write.
    stimuli : path, optional
        The table of stimuli, for a format whose exports lack them.
    participants : path or DataFrame, optional
        One row per participant, joined on the id. It supplies the groups.
    config : path, mapping or Config, optional
        Its ``[coding]`` and ``[columns]`` take precedence over the format's defaults.
    overwrite : bool
        Replace ``out`` if it exists.

    Returns
    -------
    Study
        The validated study. Its ``to_frame`` method returns the table that is written to ``out``.
    """
    family, importer = _find_importer(format)
    if importer.stimuli_description and stimuli is None:
        raise InputError(
            f"{importer.name} exports need `--stimuli FILE`, a table of {importer.stimuli_description}."
        )
    if stimuli is not None and not importer.stimuli_description:
        raise InputError(f"{importer.name} exports contain their stimuli. Leave out `--stimuli`.")
    settings = load_config(config)
    stimuli_path = None if stimuli is None else Path(stimuli).expanduser()
    paths, sidecar = find_study_files(files, settings.coding.bids_task, other_inputs=[stimuli, participants])

    def read_export(path: Path) -> list[RawTable]:
        if importer.read_export:
            return [importer.read_export(path, stimuli_path)]
        return [importer.summarize_export(path, settings)] if importer.summarize_export else []

    participants_source = sidecar if participants is None else participants
    raw_tables = read_files(paths, read_export)
    study = build_imported_study(family, importer, raw_tables, settings, participants_source)
    if out is not None:
        save_study(study, out, [*to_paths(files), stimuli, participants, config], overwrite)
    return study


def _find_importer(name: str) -> tuple[AnyFamily, Importer]:
    by_name = {importer.name: (family, importer) for family in FAMILIES for importer in family.importers}
    if match := by_name.get(name.strip().lower()):
        return match
    raise InputError(f"There is no format {name!r}. Choose from {format_list(by_name, len(by_name))}.")
