"""The result of ``recover``: its tables and findings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd

from trialwise.report.sections import Section
from trialwise.workflows.experiments.result import SimulationExperimentResult
from trialwise.workflows.recovery import metrics, report


@dataclass(frozen=True, repr=False, eq=False)
class Recovery(SimulationExperimentResult):
    """The tables that docs/recover.md describes. A table that does not apply is empty."""

    title = "Recovery"

    participant_counts: Mapping[str, int]
    raw_tables: Mapping[str, pd.DataFrame]

    def _summarize_table(self, name: str, summarize: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        table = self.raw_tables.get(name, pd.DataFrame())
        return self.add_simulated_column(summarize(table)) if len(table) else pd.DataFrame()

    @property
    def estimates(self) -> pd.DataFrame:
        return self.add_simulated_column(self.raw_tables["individuals"])

    @cached_property
    def individuals(self) -> pd.DataFrame:
        return self._summarize_table("individuals", metrics.summarize_individual_recovery)

    @cached_property
    def trade_offs(self) -> pd.DataFrame:
        return self._summarize_table("individuals", metrics.correlate_estimation_errors)

    @cached_property
    def groups(self) -> pd.DataFrame:
        return self._summarize_table("groups", metrics.summarize_group_recovery)

    @cached_property
    def effects(self) -> pd.DataFrame:
        summarize = partial(metrics.summarize_effect_recovery, participant_counts=self.participant_counts)
        return self._summarize_table("effects", summarize)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        return self._summarize_table("choices", metrics.compute_confusion_matrix)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "individuals": self.individuals,
            "trade_offs": self.trade_offs,
            "groups": self.groups,
            "effects": self.effects,
            "confusion": self.confusion,
            "estimates": self.estimates,
            "effect_estimates": self.raw_tables.get("effects", pd.DataFrame()),
            "choices": self.raw_tables.get("choices", pd.DataFrame()),
        }
        return {name: table for name, table in tables.items() if len(table)} | super().build_tables()

    @property
    def models(self) -> list[str]:
        """The models with at least one successful replicate."""
        return list(self.individuals["model"].unique())

    def _select_model_tables(self, model: str) -> dict[str, pd.DataFrame]:
        """Return the rows that ``model`` simulated, for each table that has any."""
        tables = {name: table[table["model"] == model] for name, table in self.tables.items()}
        return {name: rows for name, rows in tables.items() if len(rows)}

    @property
    def findings(self) -> list[str]:
        messages = report.describe_model_selection(self.confusion) if len(self.confusion) else []
        for model in self.models:
            sentences = report.describe_parameter_recovery(self._select_model_tables(model))
            messages += [f"{model}: {' '.join(sentences)}"] if len(self.participant_counts) > 1 else sentences
        return messages

    def build_sections(self) -> list[Section]:
        sections = []
        if len(self.confusion):
            choices = self.raw_tables["choices"]
            sections.append(report.build_model_section(self.confusion, choices, self.status, self.is_sampled))
        for model in self.models:
            suffix = f" of {model}" if len(self.participant_counts) > 1 else ""
            sections += report.build_parameter_sections(self._select_model_tables(model), self.status, suffix)
        return sections
