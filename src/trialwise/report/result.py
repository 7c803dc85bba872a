"""The base class of every workflow's result. Only it writes tables and reports to an output directory."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import ClassVar

import pandas as pd

from trialwise.io.directories import Workspace, open_output_directory
from trialwise.io.tables import write_csv
from trialwise.report.formatting import DisplayTable
from trialwise.report.latex import format_latex_table
from trialwise.report.sections import Report, format_caption
from trialwise.spec.config import Config

REPORT_FILENAME = "report.html"


@dataclass(frozen=True)
class RunStatus:
    """The flags that a figure displays, so that plot functions need not import a result."""

    simulated: bool
    converged: bool = True


class Reportable(ABC):
    """A command's return value. The command line prints its report and derives the exit status."""

    @property
    @abstractmethod
    def simulated(self) -> bool: ...

    @property
    def converged(self) -> bool:
        return True

    @property
    def is_successful(self) -> bool:
        """Whether the command exits with status 0."""
        return self.converged

    @abstractmethod
    def build_report(self) -> Report:
        """Build the report. Its plots are lazy, so that printing it draws nothing."""

    @cached_property
    def report(self) -> Report:
        return self.build_report()

    def describe_output(self, out: Path) -> str:
        """Return the message that names the output path."""
        return f"Results are in {out}."


class Result(Reportable):
    """Tables, a report and other artifacts, saved together in one output directory."""

    can_replace_fit: ClassVar[bool] = False  # Whether `overwrite` may replace a saved fit.
    report_filename: ClassVar[str | None] = REPORT_FILENAME  # None if the result has no HTML page.

    @property
    def status(self) -> RunStatus:
        return RunStatus(self.simulated, self.converged)

    @property
    def saved_config(self) -> Config | None:
        """The settings to write to config.toml."""
        return None

    @property
    def convergence_warning(self) -> str:
        """The Python warning for a result that must not be trusted, or an empty string."""
        return ""

    @abstractmethod
    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the CSV tables by relative path, without the suffix."""

    def build_latex_tables(self) -> Mapping[str, DisplayTable]:
        """Return the LaTeX tables by relative path, without the suffix."""
        return {}

    def write_artifacts(self, output_directory: Path) -> None:
        """Write the files that are neither tables nor the report, such as draws. This runs first."""

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The CSV tables by the stems of their files."""
        tables = self.build_tables()
        return {Path(path).name: self.add_simulated_column(table) for path, table in tables.items()}

    def add_simulated_column(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(simulated=True) if self.simulated else table

    def render_report_files(self) -> dict[str, bytes]:
        """Render the HTML page and the LaTeX tables, by relative path."""
        files = {}
        for path, table in self.build_latex_tables().items():
            caption = format_caption(table.caption, self.simulated, self.converged)
            cells = table.cells.drop(columns="simulated", errors="ignore")
            text = format_latex_table(cells, f"{caption}. {table.note}" if table.note else caption)
            files[f"{path}.tex"] = text.encode()
        if self.report_filename:
            # Imported here, so that loading a result does not import matplotlib.
            from trialwise.report.html import render_html

            files[self.report_filename] = render_html(self.report).encode()
        return files

    def write_files(self, output_directory: Path) -> None:
        """Write every file to a directory that the caller has opened with ``open_directory``."""

        def prepare_path(relative_path: str) -> Path:
            (output_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            return output_directory / relative_path

        self.write_artifacts(output_directory)
        if self.saved_config:
            prepare_path("config.toml").write_text(self.saved_config.to_toml(), encoding="utf-8")
        for path, table in self.build_tables().items():
            write_csv(self.add_simulated_column(table), prepare_path(f"{path}.csv"))
        for path, content in self.render_report_files().items():
            prepare_path(path).write_bytes(content)

    @classmethod
    def open_directory(cls, out: str | PathLike[str], overwrite: bool) -> AbstractContextManager[Workspace]:
        """Lock ``out`` for a result of this class."""
        return open_output_directory(out, overwrite, can_replace_fit=cls.can_replace_fit)

    def preserve_on_error(self, checkpoint_directory: Path) -> AbstractContextManager[None]:
        """Return a context that saves the expensive results if its body raises."""
        return nullcontext()

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the output directory atomically.

        Parameters
        ----------
        out : path
            The directory to create.
        overwrite : bool
            Replace the output of an earlier run. Only a fit can replace a fit.
        """
        with self.open_directory(out, overwrite) as workspace:
            self.write_files(workspace.staging_directory)
