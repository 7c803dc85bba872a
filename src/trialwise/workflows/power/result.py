"""The result of ``power``: its tables, findings and report."""

from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd

from trialwise.report.formatting import DisplayTable
from trialwise.report.sections import Block, Paragraph, Plot, Section
from trialwise.stats.proportions import format_percent_interval
from trialwise.workflows.experiments.replicate_fit import EFFECT_LABEL_COLUMNS, format_effect_names
from trialwise.workflows.experiments.result import SimulationExperimentResult
from trialwise.workflows.power import detection_rates
from trialwise.workflows.power.detection_rates import DETECTION_CRITERIA, TARGET_POWER
from trialwise.workflows.power.plots import plot_power_curves


@dataclass(frozen=True, repr=False, eq=False)
class Power(SimulationExperimentResult):
    """The tables that docs/power.md describes."""

    title = "Power"

    threshold: float
    raw_estimates: pd.DataFrame

    @cached_property
    def _classifications(self) -> pd.DataFrame:
        return detection_rates.classify_effects(self.raw_estimates, self.threshold)

    @cached_property
    def power(self) -> pd.DataFrame:
        rates = detection_rates.compute_power_rates(self._classifications)
        return self.add_simulated_column(rates.assign(threshold=self.threshold))

    @cached_property
    def null(self) -> pd.DataFrame:
        rates = detection_rates.compute_null_rates(self._classifications)
        return self.add_simulated_column(rates.assign(threshold=self.threshold))

    @property
    def estimates(self) -> pd.DataFrame:
        return self.add_simulated_column(self.raw_estimates)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return {"power": self.power, "null": self.null, "estimates": self.estimates} | super().build_tables()

    @property
    def power_by_effect(self) -> dict[str, pd.DataFrame]:
        """The rows of ``power`` for each nonzero effect, by the effect's name."""
        effects = self.power[self.power["n"] > 0].groupby(EFFECT_LABEL_COLUMNS, sort=False)
        return {
            f"{format_effect_names(rows)[0]} (true effect {rows['truth'].mean():.2g})": rows
            for _, rows in effects
        }

    @property
    def findings(self) -> list[str]:
        messages = [self._describe_effect(name, rows) for name, rows in self.power_by_effect.items()]
        if len(self.null):
            rates = self.null.groupby("criterion")["rate"].mean()
            messages.append(
                f"With no true effect, the directional Bayes factor reaches {self.threshold:g} in either "
                f"direction for {rates['bf_direction']:.0%} of the effects: it tests the sign of an effect, "
                f"not its existence. BF10 does for {rates['bf_nonzero']:.1%}, and the 95% credible interval "
                f"excludes zero for {rates['interval']:.1%}."
            )
        return messages

    def _describe_effect(self, name: str, rows: pd.DataFrame) -> str:
        rows = rows[rows["criterion"] == "bf_nonzero"].sort_values(["total_participants", "trials"])
        if len(powered_rows := rows[rows["right"] >= TARGET_POWER]):
            row, conclusion = powered_rows.iloc[0], "the smallest size tried that reaches"
        else:
            row, conclusion = rows.iloc[int(rows["right"].to_numpy().argmax())], "and no size tried reaches"
        return (
            f"{name}: BF10 reaches {self.threshold:g}, with the correct sign, in {row['right']:.0%} of "
            f"studies ({row['right_lower']:.0%} to {row['right_upper']:.0%}) with "
            f"{row['total_participants']} participants ({row['groups']}) and {row['trials']} trials, "
            f"{conclusion} {TARGET_POWER:.0%}."
        )

    def build_sections(self) -> list[Section]:
        sections = [self._build_effect_section(name, rows) for name, rows in self.power_by_effect.items()]
        if len(self.null):
            text = (
                "How often a criterion is met in studies without any effect: for the design's "
                f"{self.null['effects'].iloc[0]} effects taken together, and for at least one of them in a "
                "study. power.csv gives the rate of each effect."
            )
            columns = {
                "of all effects": ["rate", "lower", "upper"],
                "studies with any": ["any", "any_lower", "any_upper"],
            }
            table = self._format_rates("Evidence with no true effect", self.null, columns)
            sections.append(Section("With no true effect", [Paragraph(text), table], show_in_terminal=True))
        return sections

    def _build_effect_section(self, title: str, rows: pd.DataFrame) -> Section:
        text = (
            "Right and wrong: the criterion was met with the true sign, or with the opposite sign. No "
            "effect: it was met with either sign in studies simulated without any effect."
        )
        blocks: list[Block] = [Paragraph(text)]
        if len(rows) > len(DETECTION_CRITERIA):
            has_trial_grid = bool(self.config.power and self.config.power.trials)
            blocks.append(Plot(partial(plot_power_curves, self.status, rows, has_trial_grid), title))
        labels = {"right": "right", "wrong": "wrong", "null": "no effect"}
        columns = {label: [name, f"{name}_lower", f"{name}_upper"] for name, label in labels.items()}
        return Section(title, [*blocks, self._format_rates(title, rows, columns)], show_in_terminal=True)

    def _format_rates(self, caption: str, rows: pd.DataFrame, columns: dict[str, list[str]]) -> DisplayTable:
        """``columns`` maps each heading to the columns of a rate and of its lower and upper limits."""
        evidence = rows["criterion"].map(DETECTION_CRITERIA)
        cells = pd.DataFrame({"evidence": evidence, "participants": rows["groups"], "trials": rows["trials"]})
        for heading, names in columns.items():
            cells[heading] = [format_percent_interval(*row) for row in rows[names].to_numpy()]
        note = (
            f"The criteria are that the directional Bayes factor reaches {self.threshold:g} or its inverse, "
            f"that BF10 (against zero) reaches {self.threshold:g}, and that the 95% credible interval "
            "excludes zero. Under each rate is its 95% Monte Carlo interval."
        )
        return DisplayTable(caption, cells, label_column_count=3, note=note)
