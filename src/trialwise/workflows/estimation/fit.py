"""The result of a hierarchical fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import xarray as xr

from trialwise.base.errors import TrialwiseError
from trialwise.families.registry import find_configured_model
from trialwise.inference.posterior.decision_bounds import has_decision_bounds
from trialwise.inference.posterior.storage import read_stored_config, write_tree
from trialwise.inference.posterior.summary import PosteriorSummary
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Result
from trialwise.report.sections import Report
from trialwise.spec.config import Config


class Fit(PosteriorSummary, Result):
    """A hierarchical fit. docs/results.md describes its tables and the groups of ``idata``."""

    can_replace_fit = True

    def __init__(self, idata: xr.DataTree) -> None:
        config = read_stored_config(idata)
        super().__init__(idata, *find_configured_model(config), config)

    def __repr__(self) -> str:
        source = " to simulated data" if self.simulated else ""
        state = "converged" if self.converged else "NOT converged"
        return f"<Fit of {self.config.model}{source}: {len(self.study.participants)} participants, {state}>"

    @property
    def saved_config(self) -> Config:
        return self.config

    @property
    def convergence_warning(self) -> str:
        return "" if self.converged else " ".join(self.verdict)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "effects": self.effects,
            "sensitivity": self.sensitivity,
            "contrasts": self.contrasts,
            "groups": self.groups,
            "individuals": self.individuals,
            "sds": self.sds,
            "diagnostics": self.diagnostics,
            "exclusions": self.exclusions,
        }
        if "replicates" in self.idata:
            tables["predictive"] = self.predictive
        if self.has_characteristics:
            tables.update(descriptives=self.descriptives, splits=self.splits, correlations=self.correlations)
        if self.config.thresholds:
            tables["thresholds"] = self.thresholds
        if has_decision_bounds(self.plan):
            tables["decision_bounds"] = self.decision_bounds
        return tables

    def build_latex_tables(self) -> dict[str, DisplayTable]:
        # Imported here and below, so that loading a fit does not import matplotlib.
        from trialwise.workflows.estimation.latex_tables import format_latex_tables

        return format_latex_tables(self.tables, self.scale_name)

    def build_report(self) -> Report:
        from trialwise.workflows.estimation.report import build_fit_report

        return build_fit_report(self)

    def write_artifacts(self, output_directory: Path) -> None:
        write_tree(self.idata, output_directory)

    @contextmanager
    def preserve_on_error(self, checkpoint_directory: Path) -> Iterator[None]:
        """Save the draws to ``checkpoint_directory`` if building the tables or the report fails."""
        try:
            yield
        except OSError:
            raise
        except Exception as error:
            # The failure may recur on every run, so the fit must be loadable without its tables.
            write_tree(self.idata, checkpoint_directory)
            raise TrialwiseError(
                f"Building the tables or the report failed: {error!r}. The draws are saved. The same command "
                f"resumes from them, and trialwise.load({str(checkpoint_directory)!r}) opens them."
            ) from error
