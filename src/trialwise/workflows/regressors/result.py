"""The trial-wise regressors of a fit, and their output directory."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import pandas as pd

from trialwise.base.text import format_count
from trialwise.io import directories
from trialwise.io.directories import Workspace, open_output_directory, read_manifest
from trialwise.report.result import Result
from trialwise.report.sections import BulletList, Report, build_terminal_section
from trialwise.study.plan import Plan
from trialwise.workflows.regressors.events import EventSettings, Scan, build_sidecar

# The command's default output directory, inside that of the fit.
DIRECTORY_NAME = "regressors"
FORMAT_VERSION = 1
_BIDS_DIRECTORY_NAME, _BIDS_VERSION = "bids", "1.11.2"


@dataclass(frozen=True, repr=False, eq=False)
class Regressors(Result):
    """Trial-wise regressors and BIDS events. docs/regressors.md describes each table.

    Attributes
    ----------
    table : DataFrame
        One row per trial of the input files.
    draw_count : int or None
        Number of posterior draws that were averaged. None for an individual fit.
    notes : tuple of str
        Warnings for the user.
    """

    report_filename = None

    table: pd.DataFrame
    plan: Plan
    draw_count: int | None
    scans: tuple[Scan, ...]
    settings: EventSettings
    notes: tuple[str, ...]
    is_fit_converged: bool

    def __repr__(self) -> str:
        source = " of simulated data" if self.simulated else ""
        return f"<Regressors{source}: {len(self.table)} trials, {len(self.scans)} events files>"

    @property
    def simulated(self) -> bool:
        return self.plan.study.simulated

    @property
    def converged(self) -> bool:
        return self.is_fit_converged

    @property
    def convergence_warning(self) -> str:
        return "" if self.converged else self.notes[0]

    @property
    def events(self) -> dict[str, pd.DataFrame]:
        """The events of each scan in nilearn's format, by path relative to the output directory."""
        return {f"{_BIDS_DIRECTORY_NAME}/{scan.relative_path}": scan.events for scan in self.scans}

    @property
    def files(self) -> pd.DataFrame:
        """The participant, session and block of each events file."""
        labels = pd.DataFrame([scan.labels for scan in self.scans])
        return self.add_simulated_column(labels.assign(file=list(self.events)))

    @property
    def source_description(self) -> str:
        model = self.plan.model.name + (", fitted to simulated data" if self.simulated else "")
        if self.draw_count is None:
            return f"Regressors are at each {self.plan.study.family.unit}'s individual estimates of {model}."
        return f"Regressors are means over {self.draw_count:,} posterior draws of {model}."

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return {"regressors": self.table} | ({"events": self.files} if self.scans else {})

    def build_report(self) -> Report:
        lines = BulletList([self.source_description, *(f"Note: {note}" for note in self.notes)])
        title = f"Regressors of {self.plan.model.name}"
        return Report(title, [build_terminal_section(lines)], self.simulated)

    def describe_output(self, out: Path) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.table["status"].value_counts().items())
        text = f"{out / 'regressors.csv'} has {format_count(len(self.table), 'trial')}: {counts}."
        if not self.scans:
            return text
        file_count = format_count(len(self.scans), "events file")
        modulators = ", ".join(self.settings.modulators)
        return f"{text}\n{out / 'events.csv'} lists {file_count}, with {modulators or 'no modulator'}."

    @classmethod
    @contextmanager
    def open_directory(cls, out: str | PathLike[str], overwrite: bool) -> Iterator[Workspace]:
        """Lock ``out``. Default output joins the fit's manifest, so that replacing the fit deletes it."""
        path = Path(out).expanduser()
        with open_output_directory(path, overwrite, suggested_subdirectory=DIRECTORY_NAME) as workspace:
            yield workspace
        if (
            path.name == DIRECTORY_NAME
            and directories.contains_fit(path.parent)
            and read_manifest(path.parent)
        ):
            filenames = {f"{DIRECTORY_NAME}/{name}" for name in read_manifest(path) or ()}
            directories.write_manifest(path.parent, filenames)

    def write_artifacts(self, output_directory: Path) -> None:
        model, source = self.plan.model, self.source_description
        record = {
            "format": FORMAT_VERSION,
            "trialwise_version": version("trialwise"),
            "model": model.name,
            "method": self.plan.config.method,
            "seed": self.plan.config.seed,
            "simulated": self.simulated,
            "draws": self.draw_count,
            "converged": self.converged,
            "regressors": {regressor.name: regressor.meaning for regressor in model.regressors if regressor},
            "notes": self.notes,
        }
        _write_json(record, output_directory / "regressors.json")
        if not self.scans:
            return
        bids_root = output_directory / _BIDS_DIRECTORY_NAME
        for scan in self.scans:
            path = bids_root / scan.relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            scan.events.to_csv(path, sep="\t", index=False, float_format="%.12g", lineterminator="\n")
            sidecar = build_sidecar(scan, self.plan.study, self.settings, source)
            _write_json(sidecar, path.with_suffix(".json"))
        description = {
            "Name": f"Regressors of {model.name}" + (" (simulated data)" if self.simulated else ""),
            "BIDSVersion": _BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "trialwise", "Version": version("trialwise"), "Description": source}],
        }
        _write_json(description, bids_root / "dataset_description.json")


def _write_json(content: Mapping[str, object], path: Path) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
