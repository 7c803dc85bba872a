"""Predictors: the groups to which each applies, its reference level and its contrast coding."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io.text import normalize_label, to_cell_text
from trialwise.spec.design.formula import Term

_DEFAULT_REFERENCE_PATTERNS = {
    "group": r"(healthy|normal|matched)?[ _-]?(hcs?|controls?|ctrl|ctl)([ _-]?group)?|healthy|con|nc",
    "medication": r"(off|placebo|pbo|pla|none|no|unmedicated|sham)([ _-]?(med|meds|medication|drug))?",
}
# Larger than any measurement, and small enough to square without overflow.
_MAX_ABS_COVARIATE = 1e100


@dataclass(frozen=True)
class Factor:
    """A categorical predictor. Its codes are 0 outside ``groups``. It varies within ``varying_groups``."""

    name: str
    levels: tuple[str, ...]
    reference: str
    groups: tuple[str, ...]
    varying_groups: tuple[str, ...]

    def encode_values(
        self, values: "pd.Series[str]", sum_to_zero: bool, included_levels: Sequence[str] | None = None
    ) -> Floats:
        """Return a row of codes for each value. It is 0 unless the value is in ``included_levels``."""
        levels = list(self.levels if included_levels is None else included_levels)
        if sum_to_zero:
            basis = build_helmert_basis(len(levels))
        else:
            omitted_index = levels.index(self.reference) if self.reference in levels else 0
            basis = np.delete(np.eye(len(levels)), omitted_index, axis=1)
        padded = np.vstack([basis, np.zeros(basis.shape[1])])
        return padded[pd.Index(levels).get_indexer(pd.Index(values))]


@dataclass(frozen=True)
class Covariate:
    name: str
    mean: float
    sd: float
    groups: tuple[str, ...]
    varying_groups: tuple[str, ...]

    def encode_values(self, values: "pd.Series[float]") -> Floats:
        return np.nan_to_num((values.to_numpy(dtype=float)[:, None] - self.mean) / self.sd)


type Predictor = Factor | Covariate


def build_helmert_basis(level_count: int) -> Floats:
    """Build Helmert codes, scaled so that unit priors give every difference of two levels an SD of 1.

    That prior is exchangeable, so the reference level cannot affect the fit. Two levels get -1/2 and +1/2.
    """
    step = np.arange(1, level_count)
    level = np.arange(level_count)[:, None]
    basis: Floats = np.where(level < step, -1.0, (level == step) * step) / np.sqrt(2 * step * (step + 1))
    return basis


def is_conventional_reference(name: str, level: str) -> bool:
    """Return whether `level` names the control group, or the unmedicated state, of the factor `name`."""
    pattern = _DEFAULT_REFERENCE_PATTERNS.get(name)
    return pattern is not None and re.fullmatch(pattern, level.lower()) is not None


def _resolve_reference_level(name: str, levels: Sequence[str], requested: str | None) -> str:
    if requested is None:
        return next((level for level in levels if is_conventional_reference(name, level)), levels[0])
    for level in levels:
        if normalize_label(level) == normalize_label(to_cell_text(requested)):
            return level
    raise InputError(f"[reference] sets {name} to {requested!r}, but its levels are {format_list(levels)}.")


def read_predictor(units: pd.DataFrame, name: str, reference: str | None) -> Predictor:
    """Build the predictor for the column ``name``. ``units`` must have ``group``, even with one level."""
    values, group = units[name], units["group"]
    level_counts = values.groupby(group, observed=True).nunique()
    groups = tuple(level_counts.index[level_counts > 0])
    incomplete_ids = units.loc[values.isna() & group.isin(groups), "participant"].unique()
    if len(incomplete_ids):
        raise InputError(
            f"Column `{name}` is blank for participant {format_list(incomplete_ids)}, but not for the rest "
            "of their group. Fill it in, or add those ids to `participants` under [exclude] in the config."
        )
    varying_groups = tuple(level_counts.index[level_counts > 1])
    if not isinstance(values.dtype, pd.CategoricalDtype):
        if reference is not None:
            raise InputError(f"[reference] names `{name}`, which is numeric and has no levels.")
        if values.abs().max() > _MAX_ABS_COVARIATE:
            label = units["participant"].iloc[values.abs().argmax()]
            raise InputError(f"Column `{name}` holds a value out of range for {label}. Correct it.")
        # A participant's repeated value counts once.
        sample = units.drop_duplicates(["participant", name])[name]
        return Covariate(name, float(sample.mean()), float(sample.std()), groups, varying_groups)
    if name == "medication" and varying_groups:
        # A state that only an untreated group has, such as "none", is aliased with that group.
        compared_states = values[group.isin(varying_groups)].unique()
        groups = tuple(label for label in groups if values[group == label].isin(compared_states).all())
    levels = tuple(values[group.isin(groups)].cat.remove_unused_categories().cat.categories)
    return Factor(name, levels, _resolve_reference_level(name, levels, reference), groups, varying_groups)


@dataclass(frozen=True)
class DesignCoding:
    """The coding of all predictors. ``predictors`` always has ``group``, even with one level."""

    predictors: Mapping[str, Predictor]
    is_sum_to_zero: bool

    @property
    def group(self) -> Factor:
        return self.factors["group"]

    @property
    def factors(self) -> dict[str, Factor]:
        return {name: value for name, value in self.predictors.items() if isinstance(value, Factor)}

    def find_varying_groups(self, term: Term) -> list[str]:
        """Find the groups that identify the effect of ``term``: those in which its other predictors vary."""
        group_sets = [self.predictors[name].varying_groups for name in term if name != "group"]
        return [label for label in self.group.levels if all(label in groups for groups in group_sets)]

    def encode_term(self, rows: pd.DataFrame, term: Term) -> Floats:
        product = np.ones((len(rows), 1))
        for name in term:
            predictor = self.predictors[name]
            if isinstance(predictor, Covariate):
                codes = predictor.encode_values(rows[name])
            else:
                levels = self.find_varying_groups(term) if name == "group" else None
                codes = predictor.encode_values(rows[name], self.is_sum_to_zero, levels)
            codes = codes * rows["group"].isin(predictor.groups).to_numpy()[:, None]
            product = (product[:, :, None] * codes[:, None, :]).reshape(len(rows), -1)
        return product

    def build_matrix(self, rows: pd.DataFrame, terms: Sequence[Term]) -> Floats:
        return np.hstack([self.encode_term(rows, term) for term in terms])

    def encode_cell(self, levels: Mapping[str, object], terms: Sequence[Term]) -> Floats:
        """Encode one cell. Factors absent from ``levels`` are averaged, and covariates are at their mean."""
        grid_values: Mapping[str, Sequence[object]] = {
            name: list(predictor.levels) if isinstance(predictor, Factor) else [predictor.mean]
            for name, predictor in self.predictors.items()
        } | {name: [level] for name, level in levels.items()}
        parts = []
        for term in terms:
            names = list(dict.fromkeys(("group", *term)))
            grid = pd.MultiIndex.from_product([grid_values[name] for name in names], names=names)
            parts.append(self.encode_term(grid.to_frame(index=False), term).mean(axis=0))
        return np.concatenate(parts)
