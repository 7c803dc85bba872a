"""The result of ``calibrate``: its uniformity tests, verdict and report."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.arrays import Ints
from trialwise.base.text import format_list
from trialwise.report.formatting import DisplayTable, format_p_value
from trialwise.report.sections import Paragraph, Plot, Section, Severity
from trialwise.stats.uniformity import RankTest
from trialwise.workflows.calibration.plots import plot_rank_ecdf, plot_rank_histograms
from trialwise.workflows.calibration.ranks import LOG_LIK_LABEL, RANK_DRAW_COUNT
from trialwise.workflows.experiments.result import SimulationExperimentResult
from trialwise.workflows.replicated_result import STATUS_FAILED, STATUS_UNCONVERGED

# The maximum probability that a correct fit fails on any quantity.
FAMILYWISE_ALPHA = 0.01
# Fewer replicates can detect miscalibration, but cannot rule it out.
MIN_CALIBRATION_REPLICATES = 100
_MAX_DISPLAYED_QUANTITIES = 8
_SEVERITIES: dict[str, Severity] = {"passed": "success", "failed": "error", "inconclusive": "warning"}


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(SimulationExperimentResult):
    """The tables that docs/calibrate.md describes. ``rank_array`` is fitted replicates by ``quantities``."""

    title = "Simulation-based calibration"

    quantities: pd.DataFrame
    rank_array: Ints

    @cached_property
    def _rank_test(self) -> RankTest:
        return RankTest(len(self.rank_array), RANK_DRAW_COUNT + 1)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        ranks = self.rank_array
        p_values = np.array([self._rank_test.compute_p_value(column) for column in ranks.T])
        adjusted_p = np.minimum(p_values * len(p_values), 1)
        # Of 50 equally likely ranks, 40 lie in the central 80%.
        tail_size = (RANK_DRAW_COUNT + 1) // 10
        table = self.quantities.assign(
            n=len(ranks),
            mean_rank=ranks.mean(axis=0) / RANK_DRAW_COUNT,
            coverage_80=((ranks >= tail_size) & (ranks <= RANK_DRAW_COUNT - tail_size)).mean(axis=0),
            p=p_values,
            p_adjusted=adjusted_p,
            passed=adjusted_p >= FAMILYWISE_ALPHA,
            fault=np.where(adjusted_p < FAMILYWISE_ALPHA, _diagnose_ranks(ranks), ""),
        )
        return self.add_simulated_column(table)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        fitted = self.replicates.loc[self.replicates["status"] != STATUS_FAILED, ["replicate"]]
        table = fitted.merge(self.quantities, how="cross").assign(rank=self.rank_array.ravel())
        return self.add_simulated_column(table)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return {"calibration": self.calibration, "ranks": self.ranks} | super().build_tables()

    @property
    def verdict(self) -> str:
        """One of "passed", "failed" and "inconclusive"."""
        if not self.calibration["passed"].all():
            return "failed"
        is_conclusive = len(self.rank_array) >= MIN_CALIBRATION_REPLICATES and self.is_valid
        return "passed" if is_conclusive else "inconclusive"

    @property
    def severity(self) -> Severity:
        return _SEVERITIES[self.verdict]

    @property
    def is_successful(self) -> bool:
        return self.is_valid and self.verdict != "failed"

    @cached_property
    def converged_subset(self) -> "Calibration":
        """The converged replicates. Convergence depends only on the data, so their ranks are uniform too."""
        fitted = self.replicates[self.replicates["status"] != STATUS_FAILED]
        is_converged = (fitted["status"] != STATUS_UNCONVERGED).to_numpy()
        return replace(self, replicates=fitted[is_converged], rank_array=self.rank_array[is_converged])

    @property
    def findings(self) -> list[str]:
        messages, converged_count = self._describe_verdict(), len(self.converged_subset.rank_array)
        if self.verdict != "passed" and 0 < converged_count < len(self.rank_array):
            tests = self.converged_subset.calibration
            names = _format_quantity_names(tests[~tests["passed"]])
            outcome = f"these are not uniform: {format_list(names, 4)}" if names else "all ranks look uniform"
            messages.append(f"In the {converged_count} replicates that converged, {outcome}.")
        return messages

    def _describe_verdict(self) -> list[str]:
        tests, replicate_count = self.calibration, len(self.rank_array)
        if self.verdict == "failed":
            names = _format_quantity_names(tests[~tests["passed"]].sort_values("p", kind="stable"))
            advice = (
                "Either the model's simulation and its likelihood disagree, or the sampler misses part of "
                "the posterior."
            )
            if self.sampling != "full":
                advice += " `--sampling full` can rule out the short chains as the cause."
            summary = f"the ranks of {len(names)} of {len(tests)} quantities are not uniform"
            conclusion = f"Calibration FAILED: {summary}, over {replicate_count} replicates."
            return [conclusion, f"They are {format_list(names, 4)}.", advice]
        summary = f"the ranks of the log-likelihood and {len(tests) - 1} other quantities look uniform"
        if self.verdict == "passed":
            return [f"Calibration passed: over {replicate_count} replicates, {summary}."]
        reason = "Too many replicates failed or did not converge."
        if self.is_valid:
            reason = f"A pass needs at least {MIN_CALIBRATION_REPLICATES} replicates."
        return [f"Calibration is inconclusive, though {summary}.", reason]

    def plot(self) -> Figure:
        """Plot each quantity's rank ECDF minus the uniform CDF, with the test's acceptance band."""
        band = self._rank_test.compute_band(FAMILYWISE_ALPHA / len(self.quantities))
        return plot_rank_ecdf(self.status, self.calibration, self.rank_array, band)

    def build_sections(self) -> list[Section]:
        tests, title = self.calibration, "The least uniform ranks"
        smallest_p = tests.sort_values("p", kind="stable").head(_MAX_DISPLAYED_QUANTITIES)
        log_lik_index = tests.index[tests["quantity"] == LOG_LIK_LABEL]
        plotted = tests.loc[log_lik_index.union(smallest_p.index[: _MAX_DISPLAYED_QUANTITIES - 1])]
        ranks, names = self.rank_array[:, plotted.index], _format_quantity_names(plotted)
        ecdf_note = Paragraph(
            f"Each replicate ranks its true value among {RANK_DRAW_COUNT} of its posterior draws. If the "
            "fits are correct, every rank is equally likely. A line is one quantity: the ECDF of its ranks "
            "minus the uniform CDF. A line that leaves the band fails. A correct fit keeps all of them "
            f"inside at least {1 - FAMILYWISE_ALPHA:.0%} of the time."
        )
        histogram_note = Paragraph(
            "The log-likelihood, and the quantities with the smallest p. Among so many, some look nonuniform "
            "by chance. A slope means that the draws are too high or too low, a U shape that they are too "
            "narrow or misplaced, and a central peak that they are too wide."
        )
        histograms = Plot(partial(plot_rank_histograms, self.status, plotted, ranks, names), title)
        short_table = _build_rank_table(smallest_p, "The quantities with the smallest p")
        scale_note = Paragraph("All but the log-likelihood are on the link scale.")
        return [
            Section("Rank plots", [ecdf_note, Plot(self.plot, "Rank plots")]),
            Section(title, [histogram_note, histograms, short_table], show_in_terminal=True),
            Section("All quantities", [scale_note, _build_rank_table(tests, "Tests of uniform ranks")]),
        ]


def _diagnose_ranks(ranks: Ints) -> list[str]:
    """Describe each quantity by the mean or the variance of its ranks, whichever deviates more."""
    centered = (ranks + 0.5) / (RANK_DRAW_COUNT + 1) - 0.5
    mean_z, variance_z = centered.mean(axis=0) * np.sqrt(12), (centered.var(axis=0) - 1 / 12) * np.sqrt(180)
    location = np.where(mean_z > 0, "draws too low", "draws too high")
    dispersion = np.where(variance_z > 0, "draws too narrow or misplaced", "draws too wide")
    return list(np.where(abs(mean_z) > abs(variance_z), location, dispersion))


def _format_quantity_names(tests: pd.DataFrame) -> list[str]:
    labels = tests[["parameter", "quantity"]].to_numpy()
    return [f"{parameter} ({quantity})" if parameter else quantity for parameter, quantity in labels]


def _build_rank_table(tests: pd.DataFrame, caption: str) -> DisplayTable:
    columns = {
        "mean rank": tests["mean_rank"].map("{:.2f}".format),
        "80% coverage": tests["coverage_80"].map("{:.0%}".format),
        "adjusted p": tests["p_adjusted"].map(format_p_value),
        "result": tests["fault"].replace("", "uniform"),
    }
    note = (
        "A mean rank of 0.5 is expected. The adjusted p corrects for the number of quantities (Bonferroni), "
        f"and fails below {FAMILYWISE_ALPHA}."
    )
    cells = tests[["parameter", "quantity"]].assign(**columns)
    return DisplayTable(caption, cells, 2, note, highlighted_rows=np.flatnonzero(~tests["passed"]).tolist())
