"""The result of ``circuit``: its tables, trained networks and report."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from trialwise.report.formatting import DisplayTable, format_number
from trialwise.report.sections import Block, Paragraph, Plot, Section
from trialwise.spec.circuit_settings import CONTROL, CircuitSettings
from trialwise.workflows.circuit import plots
from trialwise.workflows.circuit.comparisons import compare_conditions, format_comparisons, format_scores
from trialwise.workflows.circuit.sweeps import CapPosterior
from trialwise.workflows.circuit.trained_network import TrainedNetwork
from trialwise.workflows.replicated_result import ReplicatedResult

MAX_TIMEOUT_RATE = 0.1
_SWEEP_MEASURES = {"lateral": "stn_noise", "threshold": "timeout_rate", "cap": "timeout_rate"}


@dataclass(frozen=True, repr=False, eq=False)
class CircuitResult(ReplicatedResult):
    """The tables that docs/circuit.md describes, and ``networks`` by the stems of their files."""

    title = "The basal ganglia network"

    runs: pd.DataFrame
    curves: pd.DataFrame
    networks: Mapping[str, TrainedNetwork]
    sweep: pd.DataFrame | None = None
    cap: CapPosterior | None = None

    def __repr__(self) -> str:
        return f"<Circuit on {', '.join(self.runs['task'].unique())}, from {len(self.replicates)} networks>"

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return compare_conditions(self.runs)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "runs": self.runs,
            "curves": self.curves,
            "comparisons": self.comparisons,
            "sweep": self.sweep,
            "cap_posterior": self.cap.table if self.cap else None,
            **super().build_tables(),
        }
        return {name: table for name, table in tables.items() if table is not None and len(table)}

    def write_artifacts(self, output_directory: Path) -> None:
        for name, network in self.networks.items():
            (output_directory / "networks").mkdir(exist_ok=True)
            network.save(output_directory / "networks" / f"{name}.npz")

    @property
    def method_description(self) -> str:
        settings = self.config.circuit or CircuitSettings()
        signal = "reward alone" if settings.learning == "reward" else "supervised targets"
        phases = "in training and in the test" if settings.cap_in_training else "in the test alone"
        inputs = "images" if settings.inputs == "images" else "one-hot vectors"
        description = (
            f"The networks learned from {signal}, with {inputs} as inputs. Conditions differ only in "
            f"the dopamine cap, which applies {phases}."
        )
        if settings.striatal_gain == 2:
            description += " The striatum's gain is doubled, which the paper's is not."
        return description

    @property
    def caveats(self) -> list[str]:
        messages = []
        timeout_rate = self.runs.groupby(["variant", "condition"])["timeout_rate"].mean().max()
        if timeout_rate >= MAX_TIMEOUT_RATE:
            messages.append(f"Up to {timeout_rate:.0%} of the races timed out, which censors response times.")
        cap_rates = self.runs[self.runs["condition"] != CONTROL].groupby("condition")["cap_binds"].max()
        uncapped_conditions = cap_rates.index[cap_rates == 0]
        return messages + [f"The cap of {name} never bound in the test." for name in uncapped_conditions]

    @property
    def findings(self) -> list[str]:
        messages = []
        for condition, means in self.runs.groupby("condition", sort=False).mean(numeric_only=True).iterrows():
            span_clause = f"the span is {means['span']:.1f}, " if "span" in means else ""
            messages.append(
                f"In {condition}, {span_clause}{means['accuracy']:.1%} of held-out answers are correct, and "
                f"they take {means['response_time']:.2f} steps."
            )
        return messages + self.caveats + ([self.cap.message] if self.cap else [])

    def plot(self) -> Figure:
        """Plot each condition's accuracy and response time, and its span if the task has one."""
        measures = [*self.runs.filter(["span"]), "accuracy", "response_time"]
        return plots.plot_scores(self.status, self.runs, measures)

    def plot_curves(self) -> Figure:
        """Plot each condition's learning curves on held-out sequences, and return the figure."""
        return plots.plot_learning_curves(self.status, self.curves)

    def build_sections(self) -> list[Section]:
        title = "Accuracy and response times"
        score_note = Paragraph(
            "Each answer and its time come from the race in GPi. Cap binds is the proportion of steps at "
            "which the dopamine signal exceeded the cap."
        )
        score_blocks = (score_note, Plot(self.plot, title), format_scores(self.runs))
        curve_note = Paragraph("On held-out sequences: means across networks, within one SD.")
        sections = [
            Section(title, score_blocks, show_in_terminal=True),
            Section("Learning", [curve_note, Plot(self.plot_curves, "Learning")]),
        ]
        if len(self.comparisons):
            note = "Networks differ only by their seeds, so these tests say nothing about how people vary."
            sections.append(Section("Conditions", [Paragraph(note), format_comparisons(self.comparisons)]))
        if self.sweep is not None:
            sections.append(self._build_sweep_section(self.sweep))
        if self.cap:
            sections.append(self._build_cap_section(self.cap))
        return sections

    def _build_sweep_section(self, sweep: pd.DataFrame) -> Section:
        name = sweep["sweep"].iloc[0]
        title = plots.SWEEP_LABELS[name]
        extra_measure = "span" if name == "cap" and "span" in sweep else _SWEEP_MEASURES[name]
        measures = ["accuracy", "response_time", extra_measure]
        means = sweep.groupby(["variant", "value"], sort=False)[measures].mean().map(format_number)
        cells = means.rename(columns=plots.MEASURE_TITLES).reset_index()
        panel_tables = {(name, measure): sweep for measure in measures}
        blocks = (
            Paragraph("Means across networks, within one SD."),
            Plot(partial(plots.plot_sweeps, self.status, panel_tables, "variant"), title),
            DisplayTable(f"The {name} sweep: means", cells, label_column_count=2),
        )
        return Section(title, blocks, show_in_terminal=True)

    def _build_cap_section(self, cap: CapPosterior) -> Section:
        title = "The group's cap"
        blocks: list[Block] = [Paragraph(cap.message)]
        if cap.verdict != "misfit":
            blocks.append(Plot(partial(plots.plot_cap_posterior, self.status, cap.table), title))
        cells = cap.table.drop(columns="plausible").set_index("cap").map(format_number).reset_index()
        note = "z is the observed accuracy minus the networks' accuracy, in standard errors."
        blocks.append(DisplayTable("The cap, given the observed accuracy", cells, note=note))
        return Section(title, blocks, show_in_terminal=True)
