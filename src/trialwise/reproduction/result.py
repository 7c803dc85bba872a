"""The result of ``reproduce``: a fit, and the paper's tables and figures built from it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from trialwise.io.directories import Workspace, open_output_directory, read_manifest, translate_write_errors
from trialwise.report.figures import FIGURE_FORMATS, render_figure
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import REPORT_FILENAME, Result
from trialwise.report.sections import Block, BulletList, Callout, Paragraph, Plot, Report, Section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.registry import PaperFit
from trialwise.study.summary import summarize_study
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.report_tables import format_diagnostic_tables
from trialwise.workflows.simulation.api import SimulatedStudy

REPRODUCTION_FILENAME = "reproduction.html"
_SUBDIRECTORY = "paper"
_SIMULATION_CAVEAT = "The data are simulated, so these results neither confirm nor contradict the paper."


@dataclass(frozen=True, repr=False, eq=False)
class Reproduction(Result):
    """A paper's analysis, rerun. The keys of ``tables`` and ``figures`` are file stems such as "table-a3".

    Attributes
    ----------
    config_changes : tuple of str
        The settings that differ from the paper's config.
    simulation : SimulatedStudy or None
        The simulated study, if the caller gave no data.
    """

    report_filename = REPRODUCTION_FILENAME

    analysis: Analysis[PaperFit]
    fit: PaperFit
    simulation: SimulatedStudy | None
    config_changes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Reproduction of {self.paper.name} from {self.fit!r}>"

    @property
    def paper(self) -> Paper:
        return self.analysis.paper

    @property
    def simulated(self) -> bool:
        return self.fit.simulated

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @property
    def convergence_warning(self) -> str:
        return "" if self.converged else " ".join(self.fit.verdict)

    @cached_property
    def sections(self) -> list[Section]:
        """The paper's tables and figures. Lazy, so that ``preserve_on_error`` covers a failure in them."""
        return self.analysis.build_sections(self.fit)

    @property
    def figures(self) -> dict[str, Figure]:
        return {plot.name: plot.figure for section in self.sections for plot in section.get_blocks(Plot)}

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {f"{_SUBDIRECTORY}/{section.stem}": section.data for section in self.sections}
        return {path: table for path, table in tables.items() if table is not None}

    def build_latex_tables(self) -> dict[str, DisplayTable]:
        return {
            f"{_SUBDIRECTORY}/{section.stem}": replace(
                table,
                caption=f"{section.title}: {section.label} of {self.paper.short_citation} beside ours",
                note=f"{self.paper.caveat} {section.get_blocks(Paragraph)[0].text}".strip(),
            )
            for section in self.sections
            for table in section.get_blocks(DisplayTable)
        }

    def write_artifacts(self, output_directory: Path) -> None:
        self.fit.write_files(output_directory)
        if self.simulation:
            self.simulation.save(output_directory / "simulated-study.csv")
        paper_directory = output_directory / _SUBDIRECTORY
        paper_directory.mkdir()
        for name, figure in self.figures.items():
            for file_format in FIGURE_FORMATS:
                (paper_directory / f"{name}.{file_format}").write_bytes(render_figure(figure, file_format))

    def build_report(self) -> Report:
        fit, study = self.fit, self.fit.study
        summary = summarize_study(study) if study else ""
        caveats = [self.paper.caveat] if self.paper.caveat else []
        if self.simulated and study:
            note = self.analysis.simulation_note if self.simulation else ""
            caveats.append(f"{_SIMULATION_CAVEAT} {note}".strip())
        sections = [
            replace(section, title=f"{section.label}. {section.title}", show_in_terminal=False)
            for section in self.sections
        ]
        verdict = Callout(fit.verdict, "warning" if self.converged else "error", "verdict")
        lead = Paragraph(summary, "lead")
        if isinstance(fit, Fit):
            lead = Paragraph(f"{summary} The full report of this fit is", "lead", linked_page=REPORT_FILENAME)
            verdict = replace(verdict, severity="success") if self.converged else verdict
            diagnostics = format_diagnostic_tables(fit)
            sections.append(Section("Diagnostics of our fit", diagnostics, label="Diagnostics"))
        header: list[Block] = [lead, Callout(caveats, "warning"), verdict]
        header.append(Paragraph(f'Everything marked "published" is copied from: {self.paper.citation}'))
        if changes := "; ".join(self.config_changes):
            header.append(Paragraph(f"These settings differ from the paper's config: {changes}."))
        header.append(BulletList(study.notes if study else ()))
        terminal_blocks: list[Block] = [
            replace(table, caption=section.title)
            for section in self.sections
            for table in section.get_blocks(DisplayTable)
            if section.show_in_terminal
        ]
        simulation_caveat = _SIMULATION_CAVEAT if self.simulated and study else ""
        terminal_blocks += [verdict, Paragraph(self.paper.caveat), Paragraph(simulation_caveat)]
        terminal = Section("", terminal_blocks, show_in_terminal=True, show_in_html=False)
        title = f"{self.paper.short_citation}: ours beside the published results"
        return Report(title, [Section("", header), *sections, terminal], self.simulated, fit.report.footer)

    def describe_output(self, out: Path) -> str:
        page_path = out / REPRODUCTION_FILENAME
        return f"The tables and figures are in {page_path}, and as files in {out / _SUBDIRECTORY}."

    def preserve_on_error(self, checkpoint_directory: Path) -> AbstractContextManager[None]:
        return self.fit.preserve_on_error(checkpoint_directory)

    @classmethod
    def open_directory(cls, out: str | PathLike[str], overwrite: bool) -> AbstractContextManager[Workspace]:
        """Lock ``out``, in which only the fit of an earlier reproduction may be replaced."""
        directory = Path(out).expanduser()
        with translate_write_errors(directory):
            is_reproduction = directory.is_dir() and REPRODUCTION_FILENAME in (read_manifest(directory) or ())
        return open_output_directory(directory, overwrite, can_replace_fit=is_reproduction)
