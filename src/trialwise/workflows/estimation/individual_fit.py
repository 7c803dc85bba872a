"""The result of `--method individual`, and its file format."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pandas.api.types import is_numeric_dtype

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.families.registry import find_configured_model
from trialwise.inference.cmdstan.program import Program, load_program
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.inference.optimization import individual
from trialwise.inference.posterior.decision_bounds import compute_decision_bounds, has_decision_bounds
from trialwise.io.checksums import add_checksum_field, verify_checksum_field
from trialwise.io.directories import INDIVIDUAL_FIT_FILENAME
from trialwise.io.tables import write_csv
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Result
from trialwise.report.sections import BulletList, Report, build_terminal_section
from trialwise.spec.config import Config
from trialwise.study.clinical import get_characteristics, summarize_splits
from trialwise.study.plan import Plan
from trialwise.study.statistics import correlate_clinical_measures
from trialwise.study.storage import get_study_tables, restore_study
from trialwise.study.study import Study
from trialwise.workflows.inputs import build_plan

_FORMAT_VERSION = 1
# A fit that was stored with one of these versions must still load, so it warns instead of raising.
_FAULTY_CMDSTAN_VERSIONS = ("2.37", "2.38")
_CAPTIONS = {
    "fits": "Maximum-likelihood estimates",
    "exclusions": "Exclusions",
    "splits": "Estimates split by the participants' characteristics",
    "correlations": "Pearson correlations of estimates with clinical measures, with Bayes factors",
}


def _normalize_dtypes(table: pd.DataFrame) -> pd.DataFrame:
    """Convert non-numeric columns to text, so that a new fit equals a loaded one."""
    text_dtypes = {name: "str" for name in table if not is_numeric_dtype(table[name])}
    return table.astype(text_dtypes).reset_index(drop=True)


def _serialize_column(column: pd.Series) -> dict[str, Any]:
    record = {"type": str(column.dtype), "values": column.astype(object).where(column.notna(), None).tolist()}
    if isinstance(column.dtype, pd.CategoricalDtype):
        return record | {"levels": list(column.cat.categories), "ordered": column.cat.ordered}
    return record


def _deserialize_column(record: Mapping[str, Any]) -> pd.Series:
    dtype = record["type"]
    if "levels" in record:
        dtype = pd.CategoricalDtype(pd.Index(record["levels"], dtype="str"), record["ordered"])
    column: pd.Series = pd.Series(record["values"], dtype=dtype)
    return column


def _serialize_tables(tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    return {
        name: {str(header): _serialize_column(column) for header, column in table.items()}
        for name, table in tables.items()
    }


def _deserialize_tables(records: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    return {
        name: pd.DataFrame({header: _deserialize_column(record) for header, record in columns.items()})
        for name, columns in records.items()
    }


@dataclass(frozen=True, repr=False, eq=False)
class IndividualFit(Result):
    """Separate maximum-likelihood fits of each unit. docs/individual-fits.md describes the tables.

    Attributes
    ----------
    config : Config
        The resolved settings, including the seed.
    notes : tuple of str
        Warnings for the user.
    versions : mapping
        The versions of trialwise and CmdStan that made the fit.
    splits, correlations : DataFrame or None
        None without a participants table.
    study : Study or None
        The trials as read. Its units are the rows of ``fits``.
    """

    can_replace_fit = True
    report_filename = None

    fits: pd.DataFrame
    exclusions: pd.DataFrame
    config: Config
    notes: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    splits: pd.DataFrame | None = None
    correlations: pd.DataFrame | None = None
    study: Study | None = None

    @property
    def simulated(self) -> bool:
        return self.config.simulated

    @property
    def saved_config(self) -> Config:
        return self.config

    @cached_property
    def plan(self) -> Plan:
        if self.study is None:
            raise InputError("This fit was saved without its trials. Fit the study again.")
        return build_plan(self.study, self.config)

    @property
    def unit_estimates(self) -> pd.DataFrame:
        """The free parameters' estimates, with the rows of ``study.units``."""
        return self.fits[self.plan.parameters.names]

    @cached_property
    def trial_means(self) -> pd.DataFrame:
        """Each trial's regressors at its unit's estimates."""
        plan, values = self.plan, self.unit_estimates.to_numpy(dtype=float)[None]
        program = load_program(plan.model.stan_file)
        return compute_trial_moments(program, plan.parameters, plan.options, plan.study.trials, values)[0]

    @cached_property
    def decision_bounds(self) -> pd.DataFrame:
        """The fitted bounds, in the study's units."""
        return self.add_simulated_column(compute_decision_bounds(self.plan, self.fits))

    def __repr__(self) -> str:
        source = " to simulated data" if self.simulated else ""
        return f"<IndividualFit: {len(self.fits)} fits of {self.config.model}{source}>"

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = (self.fits, self.exclusions, self.splits, self.correlations)
        return {name: table for name, table in zip(_CAPTIONS, tables, strict=True) if table is not None}

    def build_latex_tables(self) -> dict[str, DisplayTable]:
        return {
            f"tables/{name}": DisplayTable(
                f"{_CAPTIONS[name]}: {self.config.model}", table.drop(columns="model", errors="ignore")
            )
            for name, table in self.tables.items()
            if len(table)
        }

    def build_report(self) -> Report:
        fits = self.fits if "group" in self.fits else self.fits.assign(group="all")
        means = fits.groupby("group")[list(fits.loc[:, "model":"bic"].select_dtypes("number"))].mean()
        section = build_terminal_section(
            DisplayTable(f"Means of {len(fits)} fits", means.T.rename_axis("quantity").reset_index()),
            BulletList([f"Note: {note}" for note in self.notes]),
        )
        return Report(f"Individual fits of {self.config.model}", [section], self.simulated)

    def write_artifacts(self, output_directory: Path) -> None:
        # The fit is loaded from this file, because users may edit the CSV files in a spreadsheet.
        record = {
            "format": _FORMAT_VERSION,
            "versions": dict(self.versions),
            "config": self.config.model_dump(exclude_none=True, mode="json"),
            "notes": self.notes,
            "tables": _serialize_tables(self.tables),
        }
        if self.study is not None:
            record["study"] = _serialize_tables(get_study_tables(self.study))
        text = json.dumps(add_checksum_field(record))
        (output_directory / INDIVIDUAL_FIT_FILENAME).write_text(text, encoding="utf-8")
        if self.study is not None and has_decision_bounds(self.plan):
            # Imported here, so that loading a fit does not import matplotlib.
            from trialwise.plots.model_specific import plot_bound_pages
            from trialwise.report.figures import render_pdf_pages

            write_csv(self.decision_bounds, output_directory / "decision_bounds.csv")
            (output_directory / "decision_bounds.pdf").write_bytes(render_pdf_pages(plot_bound_pages(self)))

    @classmethod
    def from_directory(cls, directory: str | PathLike[str]) -> Self:
        """Load the fit that ``save`` wrote to ``directory``."""
        path = Path(directory).expanduser() / INDIVIDUAL_FIT_FILENAME
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            if record["format"] > _FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {record['format']}, and this trialwise reads up to format "
                    f"{_FORMAT_VERSION}. Update trialwise."
                )
            record = verify_checksum_field(record)
            if (cmdstan_version := record["versions"].get("cmdstan")) in _FAULTY_CMDSTAN_VERSIONS:
                warnings.warn(
                    f"{path} was fitted with CmdStan {cmdstan_version}, which evaluated batches of points "
                    "in the wrong order. Its estimates are unreliable: fit the study again.",
                    stacklevel=2,
                )
            config, notes, study = Config.parse(record["config"]), tuple(record["notes"]), None
            if study_tables := _deserialize_tables(record.get("study", {})):
                family, _ = find_configured_model(config)
                study = restore_study(study_tables, family, config, notes)
            tables = _deserialize_tables(record["tables"])
            return cls(config=config, notes=notes, versions=record["versions"], study=study, **tables)
        except OSError as error:
            hint = "Specify the output directory of an individual fit."
            raise InputError(f"Cannot read {path}: {error.strerror}. {hint}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged. Restore it from a copy, or fit the study again.") from None


def fit_individuals(plan: Plan, program: Program, seed: int, progress: Progress = SILENT) -> IndividualFit:
    """Fit every unit of the study, from initial values drawn with ``seed``. The result has no ``study``."""
    study = plan.study
    fits = individual.build_fits_table(plan, individual.estimate_units(plan, program, seed, progress))
    tables = {"fits": fits, "exclusions": study.exclusions}
    if len(get_characteristics(study).columns):
        estimates = fits[plan.reported_parameters.names]
        tables["splits"] = summarize_splits(study, estimates, plan.config.clinical)
        tables["correlations"] = correlate_clinical_measures(study, estimates, plan.config.clinical)
    config = plan.resolve_config().model_copy(update={"seed": seed, "method": "individual"})
    simulated_column = {"simulated": True} if config.simulated else {}
    return IndividualFit(
        config=config,
        notes=(*study.notes, *plan.caveats, *individual.build_estimate_warnings(plan, fits)),
        versions={"trialwise": version("trialwise"), "cmdstan": program.cmdstan_version},
        study=None,
        **{name: _normalize_dtypes(table).assign(**simulated_column) for name, table in tables.items()},
    )
