"""The base class of the results of ``recover``, ``calibrate`` and ``power``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

from trialwise.base.text import format_count
from trialwise.replicates.executors import Replicate, ReplicateRun
from trialwise.report.result import RunStatus
from trialwise.spec.settings import SamplingMode
from trialwise.workflows import replicated_result
from trialwise.workflows.experiments.generators import DataGenerator
from trialwise.workflows.experiments.replicate_fit import SAMPLING_DESCRIPTIONS


def tabulate_replicates[Task](
    run: ReplicateRun[Task], sampling: SamplingMode, get_labels: Callable[[Task], Mapping[str, object]]
) -> pd.DataFrame:
    """Tabulate the labels, seed, status and error of every replicate, including those that failed."""

    def get_status(replicate: Replicate[Task]) -> str:
        if replicate.error is not None:
            return replicated_result.STATUS_FAILED
        if not replicate.values["converged"].all():
            return replicated_result.STATUS_UNCONVERGED
        if sampling == "approximate":
            return replicated_result.STATUS_APPROXIMATE
        return replicated_result.STATUS_CONVERGED

    return pd.DataFrame([dict(get_labels(replicate.task)) for replicate in run.replicates]).assign(
        seed=[replicate.seed for replicate in run.replicates],
        status=[get_status(replicate) for replicate in run.replicates],
        error=[replicate.error or "" for replicate in run.replicates],
    )


def describe_generator(generator: DataGenerator) -> str:
    study = generator.example_study
    plan, trials_per_unit = generator.build_plan(study), len(study.trials) / len(study.units)
    description = (
        f"{plan.model.name}, for {format_count(len(study.participants), 'participant')} and "
        f"{format_count(len(study.units), study.family.unit)} of about {trials_per_unit:.0f} trials"
    )
    return f"{description}, with the design {plan.design.formula}" if plan.is_hierarchical else description


@dataclass(frozen=True)
class ExperimentStatus(RunStatus):
    is_approximate: bool = False

    def format_axis_label(self, label: str) -> str:
        """Mark approximate fits in the figure itself, since it may be copied without its report."""
        return f"{label} (approximate fits)" if self.is_approximate else label


@dataclass(frozen=True, repr=False, eq=False)
class SimulationExperimentResult(replicated_result.ReplicatedResult):
    sampling: SamplingMode

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {len(self.replicates)} simulated studies. {self.findings[0]}>"

    @property
    def is_approximate(self) -> bool:
        return self.sampling == "approximate"

    @property
    def is_sampled(self) -> bool:
        return self.config.method == "hierarchical"

    @property
    def status(self) -> ExperimentStatus:
        return ExperimentStatus(self.simulated, self.converged, self.is_approximate)

    @property
    def method_description(self) -> str:
        if not self.is_sampled:
            return "Each participant was fitted separately, as by `--method individual`."
        return SAMPLING_DESCRIPTIONS[self.sampling]

    def add_simulated_column(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(sampling=self.sampling if self.is_sampled else "none", simulated=True)
