"""The result of ``strategies``: every model's fit to every block, and the tables derived from them."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from trialwise.plots.model_specific import plot_bound_pages
from trialwise.report.figures import render_pdf_pages
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Result
from trialwise.report.sections import Paragraph, Report
from trialwise.spec.config import Config
from trialwise.study.study import Study
from trialwise.workflows.replicated_result import format_footer
from trialwise.workflows.strategies.report import StrategyTables, build_sections, describe_fit_quality


@dataclass(frozen=True, repr=False, eq=False)
class StrategyResult(Result):
    """A strategy analysis. docs/strategies.md describes each table.

    Attributes
    ----------
    config : Config
        Every setting as resolved, with the seed.
    raw_tables : mapping
        The tables by name, without the ``simulated`` column.
    """

    report_filename = "strategies.html"

    study: Study
    config: Config
    raw_tables: StrategyTables
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        title = "Strategies of simulated data" if self.simulated else "Strategies"
        return f"<{title}: {len(self.study.units)} {self.study.family.unit}s; {', '.join(self.raw_tables)}>"

    @property
    def simulated(self) -> bool:
        return self.study.simulated

    @property
    def saved_config(self) -> Config:
        return self.config

    @property
    def verdict(self) -> list[str]:
        """Sentences on the reliability of the maxima and the tests."""
        return describe_fit_quality(self.raw_tables)

    @property
    def decision_bounds(self) -> pd.DataFrame:
        """The bounds of each block's best model."""
        bounds = self.raw_tables["decision_bounds"]
        return self.add_simulated_column(bounds[bounds["best"]])

    def build_tables(self) -> StrategyTables:
        return self.raw_tables

    def build_latex_tables(self) -> dict[str, DisplayTable]:
        return {
            f"tables/{section.stem}": replace(
                table, caption=section.title, note=section.get_blocks(Paragraph)[0].text
            )
            for section in self.report.sections
            for table in section.get_blocks(DisplayTable)
        }

    def write_artifacts(self, output_directory: Path) -> None:
        (output_directory / "decision_bounds.pdf").write_bytes(render_pdf_pages(plot_bound_pages(self)))

    def build_report(self) -> Report:
        title = f"{self.study.family.name.capitalize()}: which strategy did each participant use?"
        sections = build_sections(self.study, self.raw_tables, self.notes)
        return Report(title, sections, self.simulated, format_footer("Fitted", self.config))

    def describe_output(self, out: Path) -> str:
        return f"Results are in {out}. Begin with {self.report_filename}."
