"""Validating a study and its design without fitting."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from trialwise.base.progress import SILENT, Progress
from trialwise.families.registry import load_config
from trialwise.io.discovery import StudySource, TableSource, to_paths
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Reportable
from trialwise.report.sections import BulletList, Paragraph, Report, build_terminal_section
from trialwise.report.terminal import render_text
from trialwise.spec.config import ConfigSource
from trialwise.study.plan import Plan
from trialwise.study.quality_checks import find_trial_gaps
from trialwise.study.storage import save_study
from trialwise.study.study import Study
from trialwise.study.summary import summarize_by_cell, summarize_by_group, summarize_study
from trialwise.workflows.inputs import build_plan, read_study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class CheckResult(Reportable):
    """The study as read, and the plan of its fit.

    Attributes
    ----------
    groups : DataFrame
        Participants, trials, missed trials and exclusions by group.
    cells : DataFrame
        Participants in each combination of group, medication and session.
    gaps : DataFrame
        Each range of skipped trial numbers.
    """

    study: Study
    plan: Plan
    groups: pd.DataFrame
    cells: pd.DataFrame
    gaps: pd.DataFrame

    @property
    def simulated(self) -> bool:
        return self.study.simulated

    def build_report(self) -> Report:
        study, plan = self.study, self.plan
        section = build_terminal_section(
            Paragraph(summarize_study(study)),
            DisplayTable("Trials", self.groups.rename(columns=lambda name: name.replace("_", " "))),
            DisplayTable("Cells of the design", self.cells),
            DisplayTable("Excluded", study.exclusions.dropna(axis="columns", how="all")),
            BulletList(plan.format_summary()),
            DisplayTable("Effects", plan.design.tabulate_effects()),
            DisplayTable("Priors" if plan.is_hierarchical else "Parameters", plan.tabulate_priors()),
            BulletList([f"Warning: {note}" for note in study.notes]),
        )
        return Report("Check", [section], self.simulated)

    def describe_output(self, out: Path) -> str:
        return f"Wrote {out}"

    def plot_priors(self, progress: Progress = SILENT) -> "Figure":
        """Plot the prior predictive distributions. This compiles the model, and needs the task's schedule.

        Parameters
        ----------
        progress : Progress, optional
            Receives status messages. The default is silent.

        Returns
        -------
        matplotlib.figure.Figure
        """
        # Imported here, so that a check without the plot imports neither matplotlib nor cmdstanpy.
        from trialwise.inference.posterior.prior_predictive import simulate_prior_predictive
        from trialwise.plots.priors import plot_prior_predictive

        return plot_prior_predictive(simulate_prior_predictive(self.plan, progress))

    def __repr__(self) -> str:
        return render_text(self.report)


def check(
    study: StudySource,
    *,
    model: str | PathLike[str] | None = None,
    config: ConfigSource = None,
    participants: TableSource | None = None,
    method: str | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> CheckResult:
    """Read a study and plan its fit, as ``estimate`` would. Print the result to see both.

    Parameters
    ----------
    study, model, config, participants, method
        As for ``estimate``.
    out : path, optional
        A CSV file for the study as read. It is written even if the design is then rejected.
    overwrite : bool
        Replace ``out`` if it exists.

    Returns
    -------
    CheckResult

    Raises
    ------
    InputError
        With every error in the files, or else those of the design.
    """
    settings = load_config(config, model=model, method=method)
    loaded_study = read_study(study, settings, participants)
    if out is not None:
        input_paths = [] if isinstance(study, pd.DataFrame) else to_paths(study)
        save_study(loaded_study, out, [*input_paths, participants, config], overwrite)
    plan = build_plan(loaded_study, settings)
    groups, cells = summarize_by_group(loaded_study), summarize_by_cell(loaded_study)
    return CheckResult(plan.study, plan, groups, cells, find_trial_gaps(loaded_study))
