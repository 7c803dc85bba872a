"""The model-free analysis of a study."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike

import pandas as pd

from trialwise.families.registry import load_config
from trialwise.io.discovery import StudySource, TableSource
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Result
from trialwise.report.sections import BulletList, Report, build_terminal_section
from trialwise.spec.config import Config, ConfigSource
from trialwise.study import clinical
from trialwise.study.statistics import correlate_clinical_measures, run_score_anovas
from trialwise.study.study import Study
from trialwise.study.summary import compute_unit_scores
from trialwise.workflows.context import run_workflow
from trialwise.workflows.inputs import read_study

_CAPTIONS = {
    "scores": "Individual scores",
    "summaries": "Mean scores, with 95% t intervals",
    "anova": "Bayesian repeated-measures ANOVAs: inclusion Bayes factors",
    "descriptives": "The participants",
    "splits": "Scores split by the participants' characteristics",
    "correlations": "Pearson correlations of scores with clinical measures, with Bayes factors",
    "exclusions": "Exclusions",
}
_TERMINAL_COLUMNS = ["group", "medication", "session", "block", "quantity", "n", "mean", "lower", "upper"]


@dataclass(frozen=True, repr=False)
class BehaviorAnalysis(Result):
    """The tables that docs/behavior.md describes. A table that does not apply has no rows."""

    report_filename = None

    scores: pd.DataFrame
    summaries: pd.DataFrame
    anova: pd.DataFrame
    descriptives: pd.DataFrame
    splits: pd.DataFrame
    correlations: pd.DataFrame
    exclusions: pd.DataFrame
    notes: pd.DataFrame
    config: Config
    breakdowns: Mapping[str, pd.DataFrame]

    @property
    def simulated(self) -> bool:
        return self.config.simulated

    @property
    def saved_config(self) -> Config:
        return self.config

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(table)} rows" for name, table in self.tables.items())
        return f"<BehaviorAnalysis{' of simulated data' if self.simulated else ''}; {sizes}>"

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {field.name: vars(self)[field.name] for field in fields(self) if field.type is pd.DataFrame}
        return tables | dict(self.breakdowns)

    def build_latex_tables(self) -> dict[str, DisplayTable]:
        return {
            f"tables/{name}": DisplayTable(caption, self.tables[name])
            for name, caption in _CAPTIONS.items()
            if len(self.tables[name])
        }

    def build_report(self) -> Report:
        first_grouping = self.summaries[self.summaries["by"] == self.summaries["by"].iloc[0]]
        means = first_grouping.filter(_TERMINAL_COLUMNS).dropna(axis="columns", how="all")
        tables = [DisplayTable(_CAPTIONS["summaries"], means)]
        for (name, sample, count), rows in self.anova.groupby(["analysis", "sample", "n"], sort=False):
            cells = rows[["effect", "bf_inclusion", "error", "evidence"]]
            cells = cells.assign(error=cells["error"].map("{:.2%}".format))
            tables.append(DisplayTable(f"Bayesian ANOVA by {name}: {sample}, {count} participants", cells))
        messages = [f"Note: {note}" for note in self.notes["note"]]
        if len(self.exclusions):
            messages.append(f"Exclusions: {len(self.exclusions)}, each with its reason in exclusions.csv.")
        return Report("Behaviour", [build_terminal_section(*tables, BulletList(messages))], self.simulated)


def behavior(
    study: StudySource,
    *,
    config: ConfigSource = None,
    participants: TableSource | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> BehaviorAnalysis:
    """Score a study without a model, and compare its groups, medication states and sessions.

    Parameters
    ----------
    study : path, sequence of paths or DataFrame
        The trials.
    config : path, mapping or Config, optional
        The settings.
    participants : path or DataFrame, optional
        One row per participant, for descriptives, splits and correlations.
    out : path, optional
        The output directory.
    overwrite : bool
        Replace the output of an earlier run in ``out``.

    Returns
    -------
    BehaviorAnalysis
        The tables that docs/behavior.md describes.
    """
    settings = load_config(config)
    loaded_study = read_study(study, settings, participants)
    return run_workflow(BehaviorAnalysis, lambda _: analyze_behavior(loaded_study, settings), out, overwrite)


def analyze_behavior(study: Study, config: Config) -> BehaviorAnalysis:
    """Run the analysis of ``behavior`` on a study that has been read."""
    family, scores = study.family, compute_unit_scores(study)
    values = scores[family.score_names].dropna(axis="columns", how="all")
    # Splits and correlations precede the slower ANOVAs, because they reject a misspelled column.
    splits = clinical.summarize_splits(study, values, config.clinical)
    correlations = correlate_clinical_measures(study, values, config.clinical)
    anova, anova_notes = run_score_anovas(study, scores, config.anova)
    notes_by_topic = {
        "study": study.notes,
        "scores": [*family.describe_scores(study.trials, study.task), *_describe_nan_scores(study, values)],
        "anova": anova_notes,
        "participants": [*clinical.describe_skipped_columns(study), _describe_correlations(correlations)],
    }
    note_rows = [(topic, note) for topic, notes in notes_by_topic.items() for note in notes]
    tables = {
        "scores": study.unit_labels.reset_index(drop=True).join(scores),
        "summaries": clinical.compute_summaries(study, values),
        "anova": anova,
        "descriptives": clinical.compute_descriptives(study),
        "splits": splits,
        "correlations": correlations,
        "exclusions": study.exclusions,
        "notes": pd.DataFrame(note_rows, columns=["topic", "note"]),
    }
    simulated_column = {"simulated": True} if study.simulated else {}
    return BehaviorAnalysis(
        **{name: table.assign(**simulated_column) for name, table in tables.items()},
        config=config.model_copy(update={"simulated": study.simulated}),
        breakdowns={
            name: _join_unit_labels(study, table).assign(**simulated_column)
            for name, table in family.compute_breakdowns(study.trials, study.task).items()
        },
    )


def _join_unit_labels(study: Study, breakdown: pd.DataFrame) -> pd.DataFrame:
    rows = breakdown.reset_index()
    return study.unit_labels.iloc[rows.pop("unit")].reset_index(drop=True).join(rows)


def _describe_nan_scores(study: Study, scores: pd.DataFrame) -> list[str]:
    counts = ", ".join(f"`{name}` in {count}" for name, count in scores.isna().sum().items() if count)
    if not counts:
        return []
    return [
        f"A score is blank, and omitted from means, where no trial defines it: {counts} of "
        f"{len(scores)} {study.family.unit}s."
    ]


def _describe_correlations(correlations: pd.DataFrame) -> str:
    if correlations.empty:
        return "Correlations are skipped, because no numeric measure from a participants table was given."
    return (
        f"{correlations['bf'].count()} correlations were examined. Their Bayes factors are not adjusted for "
        "that number, so some may favour a correlation by chance."
    )
