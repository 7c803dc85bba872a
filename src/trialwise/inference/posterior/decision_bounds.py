"""Fitted decision bounds in the study's units, for the models that have them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.study.plan import Plan
from trialwise.study.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@runtime_checkable
class SupportsDecisionBounds(Protocol):
    """A family whose built-in models have decision bounds."""

    def compute_decision_bounds(self, plan: Plan, estimates: pd.DataFrame) -> pd.DataFrame:
        """Return a row per bound, indexed by unit, from each unit's free parameters and ``form``."""

    def plot_decision_bounds(self, study: Study, bounds: pd.DataFrame, units: Sequence[int]) -> "Figure":
        """Plot a panel for each of ``units``, with its responses and its rows of ``bounds``."""


def has_decision_bounds(plan: Plan) -> bool:
    return isinstance(plan.study.family, SupportsDecisionBounds) and not plan.model.is_custom


def get_bounds_family(study: Study) -> SupportsDecisionBounds:
    if not isinstance(study.family, SupportsDecisionBounds):
        raise InputError(f"The {study.family.name} models have no decision bounds.")
    return study.family


def compute_decision_bounds(plan: Plan, estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the family's table of bounds, with each unit's labels and the model's name."""
    if not has_decision_bounds(plan):
        raise InputError(f"The model {plan.model.name} has no decision bounds.")
    table = get_bounds_family(plan.study).compute_decision_bounds(plan, estimates)
    labels = plan.study.unit_labels.iloc[table.index].astype("str").assign(model=plan.model.name)
    return pd.concat([labels.set_axis(table.index), table], axis="columns")
