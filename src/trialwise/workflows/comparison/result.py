"""The result of a model comparison."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from trialwise.base.text import format_count, format_list
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Result
from trialwise.report.sections import Report
from trialwise.workflows.comparison import tables
from trialwise.workflows.comparison.report import build_comparison_report, format_ranking_table
from trialwise.workflows.estimation.fit import Fit

# Message templates, keyed by the `method` of the unreliable rows.
_UNRELIABLE_MESSAGES = {
    "weights": "the importance weights are unreliable for {}. Omit `refit` to allow refitting.",
    "refit": "even after a refit, too few draws can predict {}. Raise `folds` until each is held out alone, "
    "or exclude the participants whom the model cannot describe and fit every model again.",
    "failed refit": "the refit without {} failed.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """Models compared on held-out participants. docs/compare.md describes each table.

    Attributes
    ----------
    pointwise : DataFrame
        One row per model and participant, including unreliable values.
    refit_errors : tuple of str
        The error message of each failed refit.
    """

    fits: Mapping[str, Fit]
    pointwise: pd.DataFrame
    seed: int
    refit_errors: tuple[str, ...] = ()

    def __repr__(self) -> str:
        outcome = f"{self.table['model'][0]} predicts best" if self.is_ranked else "NOT ranked"
        source = " on simulated data" if self.simulated else ""
        return f"<Comparison of {len(self.fits)} models{source}: {outcome}>"

    @property
    def simulated(self) -> bool:
        return any(fit.simulated for fit in self.fits.values())

    @property
    def converged(self) -> bool:
        """Whether every fit and refit converged."""
        return bool(self.table["converged"].all())

    @property
    def is_ranked(self) -> bool:
        return bool(self.pointwise["reliable"].all())

    @property
    def is_successful(self) -> bool:
        return not self.problems

    @property
    def convergence_warning(self) -> str:
        return " ".join(self.problems)

    @cached_property
    def table(self) -> pd.DataFrame:
        table = tables.build_comparison_table(self.pointwise)
        unconverged_models = set(self._unconverged_refits["model"])
        converged = [self.fits[name].converged and name not in unconverged_models for name in table["model"]]
        return self.add_simulated_column(table.assign(converged=converged))

    @cached_property
    def people(self) -> pd.DataFrame:
        """One row per model and participant. An unreliable elpd is NaN."""
        rows = self.pointwise
        return self.add_simulated_column(rows.assign(elpd=rows["elpd"].where(rows["reliable"])))

    @cached_property
    def best(self) -> pd.DataFrame:
        return self.add_simulated_column(tables.build_best_model_table(self.pointwise))

    @property
    def _unconverged_refits(self) -> pd.DataFrame:
        return self.pointwise[self.pointwise["refit_converged"].eq(False)]

    @property
    def problems(self) -> list[str]:
        """The reasons, if any, not to report this comparison."""
        unreliable = self.pointwise[~self.pointwise["reliable"]].groupby(["model", "method"], sort=False)
        messages = [] if self.is_ranked else ["The models are NOT ranked."]
        messages += [
            f"Under {name}, " + _UNRELIABLE_MESSAGES[str(method)].format(format_list(rows["participant"]))
            for (name, method), rows in unreliable
        ]
        messages += self.refit_errors
        if names := [name for name, fit in self.fits.items() if not fit.converged]:
            messages.append(f"The fit of {format_list(names)} did NOT converge, so do not report this yet.")
        return messages + [
            f"The refits of {name} did NOT converge for {format_count(len(rows), 'participant')}, whose "
            "values are used regardless. Fit the model with a larger `max_draws`, which its refits inherit."
            for name, rows in self._unconverged_refits.groupby("model", sort=False)
        ]

    @property
    def findings(self) -> list[str]:
        return tables.describe_ranking(self.table) if self.is_ranked else []

    def build_tables(self) -> dict[str, pd.DataFrame]:
        return {"comparison": self.table, "people": self.people, "best": self.best}

    def build_latex_tables(self) -> dict[str, DisplayTable]:
        return {"comparison": format_ranking_table(self.table)}

    def build_report(self) -> Report:
        return build_comparison_report(
            self.fits, self.table, self.pointwise, self.best, self.problems, self.status, self.seed
        )
