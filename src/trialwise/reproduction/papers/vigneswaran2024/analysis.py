"""The simulations and figures of Vigneswaran et al. (2024)."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.io.discovery import StudySource, TableSource
from trialwise.report.formatting import DisplayTable
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.papers.vigneswaran2024.claims import DISEASE_CONTRAST, evaluate_claims
from trialwise.spec.circuit_settings import CONDITIONS, CONTROL, PD_ON, CircuitSettings
from trialwise.spec.config import Config
from trialwise.workflows.circuit import plots
from trialwise.workflows.circuit.comparisons import format_comparisons
from trialwise.workflows.circuit.ensemble import check_target_seconds, train_ensemble
from trialwise.workflows.circuit.result import CircuitResult
from trialwise.workflows.circuit.sweeps import get_sweep_grid, run_sweep
from trialwise.workflows.circuit.tasks import TASKS_BY_KIND
from trialwise.workflows.context import RunContext

_CONDITIONS_BY_KIND: dict[str, tuple[str, ...]] = dict.fromkeys(TASKS_BY_KIND, CONDITIONS[:2])
_CONDITIONS_BY_KIND |= {"1ax2by": (CONTROL,), "consonants": CONDITIONS}
_SWEPT_KINDS = ("consonants",)
# The measure that Figure 3 plots for each sweep.
_SWEEP_MEASURES = {"lateral": "stn_noise", "threshold": "response_time", "cap": "accuracy"}
_PUBLISHED_LATERAL_WIDTH = 0.05


class _FigureSpec(NamedTuple):
    title: str
    tasks: list[str]
    measures: list[str]
    note: str
    has_levodopa: bool = False


# The specifications of Figures 5 to 10, in order.
_SCORE_FIGURES = (
    _FigureSpec(
        "Digit span", ["digit-span"], ["span"], "Patients' span was normal in Gilbert et al. (2005)."
    ),
    _FigureSpec(
        "Direct and alphabetical recall",
        ["alphabetical"],
        ["accuracy"],
        "The proportion of letters in the correct position. Gilbert et al. found patients impaired at "
        "reordering.",
    ),
    _FigureSpec(
        "Updating",
        ["updating"],
        ["accuracy"],
        "The paper's model has a deficit here, which Gilbert et al. did not find in patients.",
    ),
    _FigureSpec(
        "Four consonants",
        ["consonants"],
        ["accuracy", "response_time"],
        "Lewis et al. (2003) found a deficit only in patients who planned poorly, and only in manipulation.",
    ),
    _FigureSpec(
        "Response times in the recall tasks",
        ["digit-span", "alphabetical", "updating"],
        ["response_time"],
        "These are predictions, with no human times behind them.",
    ),
    _FigureSpec("Levodopa", ["consonants"], ["accuracy", "response_time"], "On the four consonants.", True),
)


@dataclass(frozen=True, repr=False, eq=False)
class VigneswaranResult(CircuitResult):
    """The networks' results on all five tasks. ``sweep`` contains all three sweeps."""

    # The reproduction's page shows the same sections.
    report_filename = None
    study = None

    @property
    def converged(self) -> bool:
        return self.is_valid

    @property
    def findings(self) -> list[str]:
        return [*self.simulation_description, *self.caveats]

    @property
    def verdict(self) -> list[str]:
        return [*self.findings, self.method_description, *self.status_summary]

    def build_sections(self) -> list[Section]:
        assert self.sweep is not None
        variants = self.sweep["sweep"].map({"cap": "middle"}).fillna("same")
        sweep = self.sweep[self.sweep["variant"] == variants]
        sections = [_build_claims_section(self, sweep), _build_figure_3(self, sweep), _build_figure_4(self)]
        return sections + [_build_score_figure(self, *entry) for entry in enumerate(_SCORE_FIGURES, 5)]


class VigneswaranAnalysis(Analysis[VigneswaranResult]):
    paper = Paper(
        "vigneswaran2024",
        "Vigneswaran et al. (2024)",
        "Vigneswaran, Nair & Chakravarthy (2024). A Basal Ganglia model for understanding working memory "
        "functions in healthy and Parkinson's conditions. Cognitive Neurodynamics. "
        "doi:10.1007/s11571-023-10056-y",
        caveat="The printed equations do not define a working model, and the paper's numbers are in figures "
        "that we do not have. This is a reconstruction, so only patterns can be compared.",
    )

    def run(
        self, data: StudySource | None, participants: TableSource | None, config: Config, context: RunContext
    ) -> tuple[VigneswaranResult, None]:
        if data is not None:
            name = self.paper.short_citation
            raise InputError(f"{name} trains a network, and reads no study. Leave out --data.")
        settings = config.circuit or CircuitSettings()
        if settings.seeds < 2:
            raise InputError("The paper's tests need at least 2 for `circuit.seeds`.")
        check_target_seconds(settings, _CONDITIONS_BY_KIND)
        kinds_and_caps = [
            (kind, settings.get_cap(condition))
            for kind, conditions in _CONDITIONS_BY_KIND.items()
            for condition in conditions
        ]
        kinds_and_caps += [(kind, cap) for kind in _SWEPT_KINDS for cap in get_sweep_grid(settings, "cap")]
        ensemble = train_ensemble(context, settings, kinds_and_caps)
        context.progress.start("Testing the networks")
        run_named_sweep = partial(run_sweep, ensemble, _SWEPT_KINDS)
        sweeps = [run_named_sweep(name, inf).assign(in_training=False) for name in _SWEEP_MEASURES]
        if settings.cap_in_training:
            sweeps.append(run_named_sweep("cap", None).assign(in_training=True))
        note = f"Each task and condition has {settings.seeds} networks. The paper names both 10 and 30."
        result = VigneswaranResult(
            config=config.model_copy(update={"seed": context.seed, "circuit": settings}),
            simulation_description=(note,),
            replicates=ensemble.replicates,
            runs=ensemble.tabulate_runs(_CONDITIONS_BY_KIND),
            curves=ensemble.tabulate_curves(_CONDITIONS_BY_KIND),
            networks={},
            sweep=pd.concat(sweeps, ignore_index=True),
        )
        return result, None

    def build_sections(self, fit: VigneswaranResult) -> list[Section]:
        return fit.build_sections()


def _build_claims_section(fit: CircuitResult, sweep: pd.DataFrame) -> Section:
    claims = evaluate_claims(fit.runs, fit.comparisons, sweep, _PUBLISHED_LATERAL_WIDTH)
    cells = claims.assign(appears=claims["appears"].map({True: "yes", False: "no"}))
    note = (
        f"{claims['appears'].sum()} of the {len(claims)} patterns appear. Differences are pd-off minus "
        "control, or pd-on minus pd-off. The tests are the paper's: t tests at 0.05, which must pass in "
        "every variant, and one-way ANOVAs at 0.01. A claim of no difference appears wherever its test finds "
        "none, which few networks or a ceiling make easy."
    )
    title, table = "What the paper says, and what we find", DisplayTable("The paper's claims", cells, 4)
    return build_data_section("Claims", title, note, claims, table, show_in_terminal=True)


def _build_figure_3(fit: CircuitResult, sweep: pd.DataFrame) -> Section:
    rows = sweep.assign(line=sweep["in_training"].map({False: "in the test alone", True: "in training too"}))
    panels = {(name, measure): rows[rows["sweep"] == name] for name, measure in _SWEEP_MEASURES.items()}
    note = (
        'On the four consonants: "same" for the first two panels, and "middle" for the cap. Means across '
        "networks, within one SD. The paper tuned the threshold and the cap to human means that we lack."
    )
    plot = partial(plots.plot_sweeps, fit.status, panels, "line")
    return build_data_section("Figure 3", "The three sweeps", note, sweep, plot=plot)


def _build_figure_4(fit: CircuitResult) -> Section:
    curves, note = fit.curves[fit.curves["task"] == "1ax2by"], "Means of control networks, within one SD."
    plot = partial(plots.plot_generalization, fit.status, curves)
    return build_data_section("Figure 4", "Learning 1AX2BY", note, curves, plot=plot)


def _build_score_figure(fit: CircuitResult, number: int, spec: _FigureSpec) -> Section:
    runs, tests = (table[table["task"].isin(spec.tasks)] for table in (fit.runs, fit.comparisons))
    if not spec.has_levodopa:
        runs, tests = runs[runs["condition"] != PD_ON], tests[tests["contrast"] == DISEASE_CONTRAST]
    runs = runs.dropna(axis=1, how="all")
    table = format_comparisons(tests[tests["measure"].isin(spec.measures)])
    plot = partial(plots.plot_scores, fit.status, runs, spec.measures)
    return build_data_section(f"Figure {number}", spec.title, spec.note, runs, table, plot)
