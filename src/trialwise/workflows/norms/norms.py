"""Creating, saving and loading the norms of one group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.families.registry import find_configured_model
from trialwise.io.sibling_files import write_files
from trialwise.io.tables import write_csv
from trialwise.report import sections
from trialwise.report.formatting import format_number, truncate_table
from trialwise.report.result import Reportable
from trialwise.report.sections import Block, Paragraph, Report
from trialwise.spec.config import Config
from trialwise.spec.parameters import ParameterSet, resolve_parameters
from trialwise.workflows.estimation.api import load
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.individual_fit import IndividualFit
from trialwise.workflows.norms import file_schema, reference_population
from trialwise.workflows.norms.reference_population import ReferencePopulation, WithinGroupDesign

DIAGNOSIS_CAVEAT = (
    "For research, not for diagnosis. These numbers have not been validated for decisions about care."
)
_PERCENTILE_HEADERS = {"p5": "5th", "p25": "25th", "median": "Median", "p75": "75th", "p95": "95th"}


@dataclass(frozen=True, repr=False, eq=False)
class Norms(Reportable):
    """The population distribution of one group. ``record`` is the whole content of the norms file."""

    record: file_schema.NormsRecord

    def __repr__(self) -> str:
        return f"<Norms of {self.config.model} for {self.record.group}: {self._format_sample_size()}>"

    @property
    def simulated(self) -> bool:
        return self.record.simulated

    @property
    def converged(self) -> bool:
        return self.record.converged

    @cached_property
    def config(self) -> Config:
        stored = Config.parse(self.record.settings, document="The norms file")
        return Config.parse(stored.model_dump(include=file_schema.STORED_CONFIG_FIELDS))

    @cached_property
    def parameters(self) -> ParameterSet:
        return resolve_parameters(find_configured_model(self.config)[1], self.config)

    @cached_property
    def design(self) -> WithinGroupDesign:
        return WithinGroupDesign(self.record.terms, self.record.factors, self.record.covariates)

    @cached_property
    def population(self) -> ReferencePopulation:
        arrays = (self.record.coefficients, self.record.random_effects_matrix, self.record.random_effect_sds)
        return ReferencePopulation(*map(np.array, arrays))

    @property
    def table(self) -> pd.DataFrame:
        """Percentiles of the members' true values, with covariates at their mean."""
        table = pd.DataFrame(row.model_dump() for row in self.record.ranges)
        return table.assign(simulated=True) if self.simulated else table

    def _format_sample_size(self) -> str:
        return f"{self.record.participant_count:,} {'simulated ' if self.simulated else ''}participants"

    @property
    def description(self) -> str:
        record, (family, _) = self.record, find_configured_model(self.config)
        text = (
            f"Norms of {self.config.model} for {record.group}, from {self._format_sample_size()} with about "
            f"{record.mean_trial_count:,} trials in each {family.unit}."
        )
        if predictors := [*record.factors, *record.covariates]:
            text += f" They depend on {', '.join(predictors)}."
        if levels := [f"{name} = {level}" for name, level in record.constant_factors.items()]:
            text += f" All had {', '.join(levels)}."
        return text

    def build_report(self) -> Report:
        record, rows = self.record, self.table
        cells = pd.DataFrame({"Parameter": rows["parameter"], "Cell": rows["cell"]})
        percentiles = rows[[*_PERCENTILE_HEADERS]].map(format_number)
        cells = cells.join(percentiles.rename(columns=_PERCENTILE_HEADERS))
        table = truncate_table("Percentiles of the members' true values", cells, "The CSV file", 2)
        caveats = [DIAGNOSIS_CAVEAT, *(sections.SIMULATED_DATA_CALLOUT.messages if self.simulated else ())]
        covariate_clause = ", and with continuous covariates at their mean" if record.covariates else ""
        blocks: list[Block] = [
            Paragraph(f"{self.description} {self.parameters.model.summary}", "lead"),
            sections.Callout(caveats, "warning"),
            *map(Paragraph, record.warning_messages),
            table,
            Paragraph(
                "These are the values that the model gives the group's members, with the uncertainty of the "
                f"fit included{covariate_clause}. An estimate from one test also has that test's noise, so "
                "do not look it up here. `trialwise score` compares it with members who take the same test."
            ),
            Paragraph(
                "The norms file contains draws of this group's medians, effects and SDs, and the model's "
                "settings. It contains no participant's id, trials or values."
            ),
        ]
        notes = sections.BulletList([f"Note: {message}" for message in record.warning_messages])
        terminal_section = sections.build_terminal_section(Paragraph(self.description), table, notes)
        return Report(
            f"Norms for {record.group}: the {self.config.model} model",
            [terminal_section, sections.Section("", blocks)],
            self.simulated,
            f"Made with trialwise {record.trialwise_version}.",
        )

    def describe_output(self, out: Path) -> str:
        return f"The norms are in {out}, and {_build_output_paths(out)[-1]} describes them."

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the norms file ``out``, and its table and report as sibling files."""
        # Imported here, so that loading norms does not import matplotlib.
        from trialwise.report.html import render_html

        norms_path, table_path, report_path = _build_output_paths(out)
        writers: dict[Path, Callable[[Path], object]] = {
            norms_path: lambda path: path.write_text(self.record.to_json(), encoding="utf-8"),
            table_path: partial(write_csv, self.table),
            report_path: lambda path: path.write_text(render_html(self.report), encoding="utf-8"),
        }
        write_files(writers, overwrite, partial(_check_replaceable, norms_path))


def _build_output_paths(out: str | PathLike[str]) -> tuple[Path, Path, Path]:
    path = Path(out).expanduser()
    return path, path.parent / f"{path.stem}-table.csv", path.parent / f"{path.stem}-report.html"


def _check_replaceable(norms_path: Path, path: Path) -> None:
    """Allow only an earlier norms file and its sibling files to be replaced."""
    try:
        file_schema.read_norms_fields(norms_path)
    except InputError:
        raise InputError(f"{path} is not part of any norms, so it is not replaced. Use a new name.") from None


def norms(
    fit: Fit | IndividualFit | str | PathLike[str],
    group: str | None = None,
    *,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> Norms:
    """Extract one group's population distribution, without any participant's data or id.

    Parameters
    ----------
    fit : Fit or path
        A hierarchical fit, or its directory.
    group : str, optional
        Required if the study has several groups.
    out : path, optional
        The norms file. A table and a report are written to the same directory.
    overwrite : bool
        Replace an earlier norms file of that name.

    Returns
    -------
    Norms
        The norms, for ``score``.
    """
    fit = fit if isinstance(fit, Fit | IndividualFit) else load(fit)
    if not isinstance(fit, Fit):
        raise InputError("Individual fits have no population. Fit the study without `--method individual`.")
    result = Norms(reference_population.extract_norms_record(fit, group))
    if out is not None:
        result.save(out, overwrite)
    return result


def load_norms(file: str | PathLike[str]) -> Norms:
    """Load a file that ``norms`` or ``Norms.save`` wrote. Loading it runs no code.

    Parameters
    ----------
    file : path
        The norms file.

    Returns
    -------
    Norms
        The norms, for ``score``.
    """
    path = Path(file).expanduser()
    result = Norms(file_schema.read_norms_record(path))
    if result.parameters.names != result.record.parameter_names:
        raise InputError(f"{path} has other parameters than its model, {result.config.model}. Recreate it.")
    return result
