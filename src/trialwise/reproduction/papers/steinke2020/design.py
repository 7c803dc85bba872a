"""The paper's design cells and its published values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints
from trialwise.reproduction.papers.common import read_published
from trialwise.study.plan import Plan
from trialwise.workflows.estimation.fit import Fit

CLINICAL_STATES = ("controls", "patients off", "patients on")
DESIGN_FACTORS = ("group", "medication", "session")


def load_published_table(stem: str, *key_columns: str) -> pd.DataFrame:
    """Read a table of data/steinke2020, adding the prefix ``published_`` to all but ``key_columns``."""
    table = read_published("steinke2020", stem)
    return table.rename(columns=lambda column: column if column in key_columns else f"published_{column}")


def format_interval_columns(table: pd.DataFrame, *columns: str) -> dict[str, list[str]]:
    """Format three columns and their published versions as "center (lower, upper)", to three decimals."""
    formatted = {}
    for header, prefix in (("Ours", ""), ("Published", "published_")):
        cells = table[[prefix + column for column in columns]].map(
            lambda value: value if isinstance(value, str) else f"{value:z.3f}", na_action="ignore"
        )
        formatted[header] = [
            "" if pd.isna(center) else center if pd.isna(lower) else f"{center} ({lower}, {upper})"
            for center, lower, upper in cells.to_numpy()
        ]
    return formatted


@dataclass(frozen=True)
class FactorLevels:
    """The study's labels. Patients off medication in the first session are the reference."""

    patients: str
    controls: str
    off: str
    on: str
    first_session: str
    second_session: str

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        levels: list[str] = []
        for factor in (plan.design.coding.factors[name] for name in DESIGN_FACTORS):
            levels += [factor.reference, *(level for level in factor.levels if level != factor.reference)]
        return cls(*levels)

    @property
    def state_labels(self) -> list[str]:
        return [self.controls, f"{self.patients} {self.off}", f"{self.patients} {self.on}"]

    def get_state_indices(self, table: pd.DataFrame) -> Ints:
        """Return each row's index in ``CLINICAL_STATES``."""
        return np.where(table["group"] == self.controls, 0, np.where(table["medication"] == self.on, 2, 1))


def compute_state_draws(fit: Fit) -> Floats:
    """Evaluate equation A14 on the natural scale: shape (n_states, n_sessions, n_draws, n_parameters)."""
    levels, cells = FactorLevels.from_plan(fit.plan), fit.cells.levels
    values = fit.natural("cell_eta").to_numpy().reshape(-1, len(cells), len(fit.parameters.names))
    states, sessions = levels.get_state_indices(cells), (levels.first_session, levels.second_session)
    draws = [
        [values[:, (states == state) & (cells["session"] == name)].mean(axis=1) for name in sessions]
        for state in range(len(CLINICAL_STATES))
    ]
    return np.array(draws)
