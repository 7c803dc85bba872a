"""The base class of a paper's analysis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, cast

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io.discovery import StudySource, TableSource
from trialwise.report.result import Result
from trialwise.report.sections import Section
from trialwise.spec.config import Config
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.workflows.context import RunContext
from trialwise.workflows.estimation.api import fit_plan
from trialwise.workflows.inputs import build_plan, read_study
from trialwise.workflows.simulation.api import SimulatedStudy, simulate


@dataclass(frozen=True)
class Paper:
    """The citation of a paper that ``reproduce`` supports.

    Attributes
    ----------
    name : str
        The argument of ``reproduce``, and the stem of the paper's file in configs/.
    short_citation, citation : str
        The in-text citation and the full reference.
    caveat : str
        A limitation that the page, the terminal output and every LaTeX caption state.
    """

    name: str
    short_citation: str
    citation: str
    caveat: str = ""


class Analysis[FitT: Result](ABC):
    """A paper's analysis: by default, a hierarchical fit to the user's study or to a simulated one.

    Attributes
    ----------
    paper : Paper
    simulation_note : str
        Which properties of the simulated study are published, and which are assumed.
    exclusion_reason : str
        The rule that ``select_exclusions`` applies.
    """

    paper: ClassVar[Paper]
    simulation_note: ClassVar[str] = ""
    exclusion_reason: ClassVar[str] = ""

    @abstractmethod
    def build_sections(self, fit: FitT) -> list[Section]:
        """Build a section for each table and figure, with ``build_data_section``."""

    def select_exclusions(self, study: Study) -> list[str]:
        """Return the IDs of the participants whom the paper excludes, beyond the config's rules."""
        return []

    def validate_plan(self, plan: Plan) -> None:
        """Raise ``InputError`` if the paper's tables cannot be built from ``plan``."""
        if not plan.is_hierarchical:
            raise InputError("The paper's analysis is hierarchical. Remove `method` from the config.")

    def fit(self, plan: Plan, context: RunContext) -> FitT:
        """Fit the hierarchical model. A paper with another method overrides this and ``validate_plan``."""
        return cast(FitT, fit_plan(plan, context.checkpoint_directory, context.progress))

    def run(
        self, data: StudySource | None, participants: TableSource | None, config: Config, context: RunContext
    ) -> tuple[FitT, SimulatedStudy | None]:
        """Read ``data``, or simulate a study if it is None. Return the fit and any simulated study."""
        simulation = None
        if data is None:
            simulation = simulate(config, progress=context.progress)
            data, participants = simulation.trials, simulation.participants
        else:
            config = config.model_copy(update={"simulation": None})
        study = read_study(data, config, participants)
        if excluded_ids := self.select_exclusions(study):
            # The IDs are added to the config, so that the saved config.toml repeats the fit.
            update = {"participants": [*config.exclude.participants, *excluded_ids]}
            config = config.model_copy(update={"exclude": config.exclude.model_copy(update=update)})
            study = read_study(data, config, participants)
            id_list = format_list(excluded_ids, len(excluded_ids))
            note = f"As in the paper, {self.exclusion_reason}: {id_list}."
            study = replace(study, notes=(*study.notes, note))
        plan = build_plan(study, config)
        self.validate_plan(plan)
        return self.fit(plan, context), simulation
