"""The design's cells: each combination of group, medication, session and block."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.spec.design.coding import DesignCoding
from trialwise.spec.design.formula import Formula

type CellSelection = Mapping[str, object]

_STATE_FACTORS = ("group", "medication")


@dataclass(frozen=True)
class DesignCells:
    """Every observed state (group and medication), crossed with every session and block.

    The crossing makes averages over sessions use the same weights for all states.
    """

    levels: pd.DataFrame  # One row per cell, with "" where a factor does not apply.
    codes: Floats  # Shape (n_cells, n_design_columns).
    participant_counts: Ints  # 0 for an unobserved cell.

    @property
    def records(self) -> list[dict[str, object]]:
        return _to_records(self.levels)

    def find_indices(self, selection: CellSelection) -> Ints:
        """Return the indices of the cells that have the levels in ``selection``, ignoring case."""
        is_selected = np.ones(len(self.levels), dtype=bool)
        for name, level in selection.items():
            if name not in self.levels:
                factors = format_list(self.levels) or "none"
                raise InputError(f"The design has no factor {name!r}. It has {factors}.")
            is_selected &= (self.levels[name].str.casefold() == str(level).casefold()).to_numpy()
        if not is_selected.any():
            raise InputError(f"No cell of the design has {dict(selection)}. `fit.groups` lists the cells.")
        return np.flatnonzero(is_selected)

    def iterate_default_pairs(self) -> Iterator[tuple[CellSelection, CellSelection]]:
        """Yield the pairs of states, overall and at each time, and the pairs of times within a state."""
        state_factors = [name for name in self.levels if name in _STATE_FACTORS]
        time_factors = [name for name in self.levels if name not in _STATE_FACTORS]
        if state_factors and time_factors:
            for first, second in combinations(_to_records(self.levels[state_factors].drop_duplicates()), 2):
                yield second, first
        for first, second in combinations(_to_records(self.levels[self.participant_counts > 0]), 2):
            differing = {name for name in first if first[name] != second[name]}
            if differing <= set(state_factors) or (differing <= set(time_factors) and len(differing) == 1):
                yield second, first


def _to_records(frame: pd.DataFrame) -> list[dict[str, object]]:
    return [dict(zip(frame.columns, row, strict=True)) for row in frame.to_numpy()]


def format_cell_label(selection: CellSelection) -> str:
    """Format a cell's levels, as in "PD on, session 2"."""
    state = " ".join(str(selection[name]) for name in _STATE_FACTORS if selection.get(name))
    times = [f"{name} {level}" for name, level in selection.items() if name not in _STATE_FACTORS and level]
    return ", ".join(filter(None, [state, *times])) or "everyone"


def build_design_cells(units: pd.DataFrame, coding: DesignCoding, formula: Formula) -> DesignCells:
    predictor_names = {name for term in formula.terms for name in term}
    names = [name for name in FACTOR_COLUMNS if name in predictor_names]
    # Cells must be split by group if a predictor applies to some groups only.
    is_group_specific = any(coding.predictors[name].groups != coding.group.levels for name in predictor_names)
    if "group" not in names and is_group_specific:
        names.insert(0, "group")
    levels = pd.DataFrame(index=[0])
    if not names:
        codes = coding.encode_cell({}, formula.terms)[None]
        return DesignCells(levels, codes, np.array([units["participant"].nunique()]))
    observed = units.sort_values(names)[["participant", *names]].astype(object).fillna("").astype("str")
    if state_factors := [name for name in names if name in _STATE_FACTORS]:
        levels = observed[state_factors].drop_duplicates()
    for name in names[len(state_factors) :]:
        levels = levels.merge(pd.DataFrame({name: coding.factors[name].levels}), how="cross")
    counts = observed.groupby(names)["participant"].nunique().reset_index()
    participant_counts = levels.merge(counts, how="left")["participant"].fillna(0).to_numpy(dtype=np.int64)
    codes = np.array([coding.encode_cell(cell, formula.terms) for cell in _to_records(levels)])
    return DesignCells(levels.reset_index(drop=True), codes, participant_counts)
