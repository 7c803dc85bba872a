"""Scoring new participants against norms."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from os import PathLike

import pandas as pd
from threadpoolctl import threadpool_limits

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_count, format_list
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.cache import is_custom_source
from trialwise.inference.cmdstan.program import load_program
from trialwise.io.discovery import StudySource, TableSource
from trialwise.report.result import Result
from trialwise.report.sections import Report
from trialwise.spec.config import ConfigSource
from trialwise.study.study import Study
from trialwise.workflows.context import RunContext, run_workflow
from trialwise.workflows.norms.new_participants import iterate_new_participants, read_new_participants
from trialwise.workflows.norms.norms import Norms, load_norms
from trialwise.workflows.norms.report import build_score_sections
from trialwise.workflows.norms.scoring import NormativeScore, score_participant

MIN_MEMBERS, MAX_MEMBERS = 40, 20_000


@dataclass(frozen=True, repr=False, eq=False)
class ScoringResult(Result):
    """The scores of the participants in ``study``. docs/norms.md describes each table."""

    norms: Norms
    study: Study
    scores: tuple[NormativeScore, ...]
    seed: int

    def __repr__(self) -> str:
        suffix = ", simulated" if self.simulated else ""
        return f"<Scores of {len(self.scores)} against the norms for {self.norms.record.group}{suffix}>"

    @property
    def simulated(self) -> bool:
        return self.norms.simulated or self.study.simulated

    @property
    def converged(self) -> bool:
        return self.norms.converged

    @property
    def convergence_warning(self) -> str:
        return "" if self.converged else "The fit behind these norms did NOT converge."

    @cached_property
    def table(self) -> pd.DataFrame:
        tables = [score.values for score in self.scores]
        return self.add_simulated_column(pd.concat(tables, ignore_index=True))

    @cached_property
    def changes(self) -> pd.DataFrame:
        tables = [score.changes for score in self.scores]
        return self.add_simulated_column(pd.concat(tables, ignore_index=True))

    @property
    def notes(self) -> list[str]:
        """The warnings that apply to all participants."""
        messages = [*self.norms.record.warning_messages, *self.study.notes]
        if len(exclusions := self.study.exclusions):
            messages.append(
                f"[exclude] removed {format_count(exclusions['trials'].sum(), 'trial')} of "
                f"{format_list(exclusions['participant'].unique())}. exclusions.csv lists the reasons."
            )
        return messages

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"percentiles": self.table, "changes": self.changes, "exclusions": self.study.exclusions}
        return {name: table for name, table in tables.items() if len(table)}

    def build_report(self) -> Report:
        subject = "scores" if len(self.scores) > 1 else f"participant {self.scores[0].participant.name}"
        return Report(
            f"{self.study.family.name.capitalize()}: {subject} against {self.norms.record.group}",
            build_score_sections(self.norms, self.scores, self.notes, self.status),
            self.simulated,
            f"Scored with trialwise {version('trialwise')}, seed {self.seed}.",
        )


def score(
    norms: Norms | str | PathLike[str],
    study: StudySource,
    *,
    config: ConfigSource = None,
    participants: TableSource | None = None,
    members: int = 300,
    seed: int = 1,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> ScoringResult:
    """Estimate new participants' parameters and their percentiles among simulated members of a group.

    This is for research, not for diagnosis.

    Parameters
    ----------
    norms : Norms or path
        The norms of the reference group.
    study : path, sequence of paths or DataFrame
        The trials of one or more participants.
    config : path, mapping or Config, optional
        Only its ``[columns]``, ``[coding]``, ``[exclude]`` and ``[task]`` are used.
    participants : path or DataFrame, optional
        One row per participant, with the covariates that the norms depend on.
    members : int
        Size of the reference sample that is simulated for each participant.
    seed : int
        Seed of the reference sample and the credible intervals.
    out : path, optional
        The output directory.
    overwrite : bool
        Replace the output of an earlier run.
    progress : Progress, optional
        Receives progress updates.

    Returns
    -------
    ScoringResult
        Each participant's estimates and percentiles, and their changes between sessions.
    """
    if not MIN_MEMBERS <= members <= MAX_MEMBERS:
        raise InputError(f"`members` must be from {MIN_MEMBERS} to {MAX_MEMBERS:,}, not {members}.")
    load_config(seed=seed)  # Validates the seed.
    reference = norms if isinstance(norms, Norms) else load_norms(norms)
    plan = read_new_participants(reference, study, config, participants)
    new_participants, stan_file = list(iterate_new_participants(reference, plan)), plan.model.stan_file
    if is_custom_source(stan_file) and not stan_file.exists():
        raise InputError(
            "These norms are of a model with custom Stan code, and trialwise runs no code from norms. "
            "Get its files from their author and, if you trust them, run `trialwise models MODEL.toml` once."
        )

    def compute_scores(_: RunContext) -> ScoringResult:
        program, scores = load_program(stan_file, progress), []
        progress.start("Scoring", len(new_participants))
        with threadpool_limits(1):
            for participant in new_participants:
                scores.append(score_participant(reference, participant, program, members, seed))
                progress.advance()
        return ScoringResult(reference, plan.study, tuple(scores), seed)

    return run_workflow(ScoringResult, compute_scores, out, overwrite, progress)
