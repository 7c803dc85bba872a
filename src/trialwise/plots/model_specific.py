"""Plots that only some models have: decision bounds and time courses."""

from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import Protocol, runtime_checkable

import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.inference.posterior.decision_bounds import get_bounds_family
from trialwise.io.text import to_cell_text
from trialwise.report.figures import SupportsFitStatus
from trialwise.report.result import RunStatus
from trialwise.report.sections import Plot, Section
from trialwise.study.plan import Plan
from trialwise.study.study import Study

MAX_BOUND_PANELS, _PANELS_PER_PAGE, _MAX_BOUND_PAGES = 60, 36, 30


class DecisionBoundResult(Protocol):
    @property
    def study(self) -> Study | None: ...

    @property
    def decision_bounds(self) -> pd.DataFrame: ...


def _require_study(fit: DecisionBoundResult) -> Study:
    if fit.study is None:
        raise InputError("This fit was saved without its trials. Fit the study again.")
    return fit.study


def decision_bounds(fit: DecisionBoundResult, participants: Sequence[object] | str | None = None) -> Figure:
    """Plot responses with their fitted decision bounds, in up to 60 panels.

    Parameters
    ----------
    fit : Fit, IndividualFit or strategy analysis
        A result whose model has decision bounds.
    participants : str or sequence, optional
        Plot every block of these participants. By default, plot the last block of each session.

    Returns
    -------
    matplotlib.figure.Figure
    """
    study = _require_study(fit)
    labels = study.unit_labels
    if participants is None:
        is_selected = ~labels.drop(columns="block", errors="ignore").duplicated(keep="last")
    else:
        ids = [participants] if isinstance(participants, str) else list(map(to_cell_text, participants))
        if (unknown_ids := set(ids) - set(labels["participant"])) or not ids:
            raise InputError(
                f"The study has no participant {format_list(sorted(unknown_ids))}. "
                f"Choose from {format_list(labels['participant'].unique())}."
            )
        is_selected = labels["participant"].isin(ids)
    units = list(labels.index[is_selected][:MAX_BOUND_PANELS])
    return get_bounds_family(study).plot_decision_bounds(study, fit.decision_bounds, units)


def plot_bound_pages(fit: DecisionBoundResult) -> Iterator[Figure]:
    """Plot every unit's bounds, with a figure per page, up to ``_MAX_BOUND_PAGES``."""
    study, bounds = _require_study(fit), fit.decision_bounds
    for units in islice(batched(range(len(study.units)), _PANELS_PER_PAGE), _MAX_BOUND_PAGES):
        yield get_bounds_family(study).plot_decision_bounds(study, bounds, list(units))


@runtime_checkable
class SupportsTimeCourses(Protocol):
    """A family that plots what its built-in models do trial by trial."""

    def plot_time_courses(
        self, plan: Plan, means: pd.DataFrame, estimates: pd.DataFrame, status: RunStatus
    ) -> list[Section]:
        """Return a section per plot, from each trial's regressors and each unit's estimates."""


class TimeCourseResult(SupportsFitStatus, Protocol):
    @property
    def plan(self) -> Plan: ...

    @property
    def trial_means(self) -> pd.DataFrame | None: ...

    @property
    def unit_estimates(self) -> pd.DataFrame: ...


def build_time_course_sections(fit: TimeCourseResult) -> list[Section]:
    """Build a section per time-course plot. Most models have none."""
    family = fit.plan.study.family
    if not (isinstance(family, SupportsTimeCourses) and fit.plan.model.has_time_courses):
        return []
    means, status = fit.trial_means, RunStatus(fit.simulated, fit.converged)
    return [] if means is None else family.plot_time_courses(fit.plan, means, fit.unit_estimates, status)


def courses(fit: TimeCourseResult) -> dict[str, Figure]:
    """Plot the model's time courses, such as the data against the fit.

    Parameters
    ----------
    fit : Fit or IndividualFit

    Returns
    -------
    dict of matplotlib.figure.Figure
        The plots by name. It is empty for a model without time courses.
    """
    sections = build_time_course_sections(fit)
    return {plot.name: plot.figure for section in sections for plot in section.get_blocks(Plot)}
