"""The base class of results that aggregate simulated replicates."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import ClassVar

import pandas as pd

from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Result
from trialwise.report.sections import Callout, Paragraph, Report, Section, Severity, build_terminal_section
from trialwise.spec.config import Config

STATUS_CONVERGED = "converged"
STATUS_UNCONVERGED = "not converged"
STATUS_APPROXIMATE = "approximate"
STATUS_FAILED = "failed"
# A result is invalid if a greater proportion of its replicates failed or did not converge.
MAX_FAILURE_RATE = 0.1


@dataclass(frozen=True, repr=False, eq=False)
class ReplicatedResult(Result):
    """A result whose report states its findings, its method and the status of its replicates.

    Attributes
    ----------
    config : Config
        The settings, including the seed and the command's config table.
    simulation_description : tuple of str
        Sentences that describe what was simulated.
    replicates : DataFrame
        The ``seed``, ``status`` and ``error`` of each replicate.
    """

    title: ClassVar[str]

    config: Config
    simulation_description: tuple[str, ...]
    replicates: pd.DataFrame

    @property
    @abstractmethod
    def findings(self) -> list[str]:
        """The conclusions, as sentences."""

    @property
    @abstractmethod
    def method_description(self) -> str: ...

    @abstractmethod
    def build_sections(self) -> list[Section]:
        """Build the sections that follow the findings."""

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return {"replicates": self.replicates}

    @property
    def simulated(self) -> bool:
        return True

    @property
    def saved_config(self) -> Config:
        return self.config

    @property
    def is_approximate(self) -> bool:
        return False

    @property
    def is_sampled(self) -> bool:
        """Whether the replicates use MCMC, and so can fail to converge."""
        return False

    @property
    def is_valid(self) -> bool:
        """Whether at most ``MAX_FAILURE_RATE`` of the replicates failed or did not converge."""
        failure_rate = self.replicates["status"].isin((STATUS_FAILED, STATUS_UNCONVERGED)).mean()
        return bool(failure_rate <= MAX_FAILURE_RATE)

    @property
    def converged(self) -> bool:
        return bool((self.replicates["status"] == STATUS_UNCONVERGED).mean() <= MAX_FAILURE_RATE)

    @property
    def is_successful(self) -> bool:
        return self.is_valid

    @property
    def severity(self) -> Severity:
        """The severity of the callout that contains the findings."""
        return "info"

    @property
    def status_summary(self) -> list[str]:
        """The counts of failed and unconverged replicates, as sentences."""
        status = self.replicates["status"]
        errors = self.replicates.loc[status == STATUS_FAILED, "error"]
        unconverged_count = (status == STATUS_UNCONVERGED).sum()
        convergence_clause = f" and {unconverged_count} did not converge" if self.is_sampled else ""
        messages = [f"Of {len(status)} replicates, {len(errors)} failed{convergence_clause}."]
        if unconverged_count:
            messages.append("Those that did not converge are included in all results.")
        if len(errors):
            error = errors.mode().iloc[0].splitlines()[0]
            messages.append(f"Those that failed are excluded. Their most frequent error: {error}")
        if not self.is_valid:
            messages.append(
                f"Over {MAX_FAILURE_RATE:.0%} failed or did not converge, so treat the results with caution."
            )
        return messages

    def build_report(self) -> Report:
        title, sections = self.title, self.build_sections()
        if self.is_approximate:
            title, sections = f"{title}, approximate", list(map(_mark_tables_approximate, sections))
        description, status = " ".join(self.simulation_description), " ".join(self.status_summary)
        method = f"{self.method_description} {status} replicates.csv lists each one."
        needs_warning = self.is_approximate or not self.is_valid
        header_blocks = (
            Paragraph(f"Every number here comes from simulated data. {description}", "lead"),
            Callout(self.findings, self.severity, "verdict"),
            Callout([method], "warning", "replicates") if needs_warning else Paragraph(method),
        )
        terminal_summary = build_terminal_section(
            Paragraph("\n".join(self.findings), "strong"),
            Paragraph(self.method_description),
            Callout([status], "info" if self.is_valid else "error"),
        )
        footer = format_footer("Made", self.config)
        return Report(title, [Section("", header_blocks), *sections, terminal_summary], True, footer)


def format_footer(verb: str, config: Config) -> str:
    source = f"{verb} with trialwise {version('trialwise')}, seed {config.seed}."
    return f"{source} config.toml holds every setting."


def _mark_tables_approximate(section: Section) -> Section:
    suffix = ", approximate fits"
    blocks = [
        replace(block, caption=block.caption + suffix) if isinstance(block, DisplayTable) else block
        for block in section.blocks
    ]
    return replace(section, blocks=blocks)
