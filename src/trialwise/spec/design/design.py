"""Build the fixed- and random-effects design of a study's units."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.spec.design.cells import DesignCells, build_design_cells
from trialwise.spec.design.coding import DesignCoding, Predictor, build_helmert_basis, read_predictor
from trialwise.spec.design.effects import Effect, build_effects
from trialwise.spec.design.formula import Formula, Term, parse_formula
from trialwise.spec.design.identifiability import check_identifiability, describe_collinearity

MAX_DESIGN_COLUMNS = 60
MAX_RANDOM_EFFECT_COLUMNS = 12


@dataclass(frozen=True)
class Design:
    """The design matrices of a hierarchical model, with the effects and cells that results report."""

    formula: Formula  # With its random terms resolved.
    coding: DesignCoding
    fixed_effects_matrix: Floats  # Shape (n_units, n_coefficients), intercept first.
    column_names: tuple[str, ...]
    random_effects_matrix: Floats  # Shape (n_units, n_random_effects).
    random_term_index: Ints  # Each column's index in `formula.random_terms`. A term's columns share one SD.
    participant_index: Ints  # Each unit's participant, from 0.
    sd_group_index: Ints  # Each participant's row of `sd_contrast_matrix`.
    # Contrasts of the random intercepts' log SD: one row per group, or one empty row for a common SD.
    sd_contrast_matrix: Floats
    effects: tuple[Effect, ...]
    cells: DesignCells
    collinearity_warnings: tuple[str, ...] = ()

    @property
    def random_term_names(self) -> list[str]:
        return [":".join(term) or "intercept" for term in self.formula.random_terms or ()]

    @property
    def references(self) -> dict[str, str]:
        factors = self.coding.factors.values()
        return {factor.name: factor.reference for factor in factors if len(factor.levels) > 1}

    def tabulate_effects(self) -> pd.DataFrame:
        rows = [(effect.name, effect.contrast, effect.held_levels) for effect in self.effects]
        return pd.DataFrame(rows, columns=["effect", "contrast", "at"], dtype="str")


def _find_repeated_measure_groups(units: pd.DataFrame, name: str) -> set[str]:
    is_varying = units.groupby("participant", observed=True)[name].transform("nunique") > 1
    return set(units.loc[is_varying, "group"])


def _build_default_terms(units: pd.DataFrame, sum_to_zero: bool) -> tuple[Term, ...]:
    varying_group_counts = {
        name: int((units.groupby("group", observed=True)[name].nunique() > 1).sum())
        for name in FACTOR_COLUMNS[1:]
        if name in units
    }
    terms: list[Term] = [(), ("group",)] if units["group"].nunique() > 1 else [()]
    # Medication that is constant in each group is aliased with group, so it is omitted.
    # Sessions and blocks that differ only between groups are included, to be rejected as confounded.
    terms += [
        (name,)
        for name, group_count in varying_group_counts.items()
        if group_count or (name != "medication" and units[name].nunique() > 1)
    ]
    moderated_factor = "medication" if varying_group_counts.get("medication") else "session"
    if sum_to_zero and varying_group_counts.get(moderated_factor, 0) > 1:
        terms.append(("group", moderated_factor))
    return tuple(terms)


def _read_predictors(
    units: pd.DataFrame, formula: Formula, reference: Mapping[str, str]
) -> dict[str, Predictor]:
    references = {name.strip().lower(): level for name, level in reference.items()}
    predictors: dict[str, Predictor] = {}
    unknown_names = [name for name in references if name not in units]
    errors = [f"[reference] names `{name}`, which the study does not have." for name in unknown_names]
    for name in dict.fromkeys(("group", *formula.columns)):
        if name not in units:
            errors.append(f"The formula names `{name}`, which the study does not have.")
        elif name in formula.columns and units[name].nunique() < 2:
            errors.append(f"The formula names `{name}`, which does not vary. Remove it from the formula.")
        else:
            try:
                predictors[name] = read_predictor(units, name, references.get(name))
            except InputError as error:
                errors += error.errors
    if errors:
        raise InputError(*errors)
    return predictors


def _check_terms(units: pd.DataFrame, coding: DesignCoding, formula: Formula) -> None:
    errors = []
    term_sets = {frozenset(term) for term in formula.terms}
    for term in formula.terms[1:]:
        label = ":".join(term)
        if any(frozenset(term) - {name} not in term_sets for name in term):
            errors.append(f"The formula has `{label}` without its parts. Write `{' * '.join(term)}`.")
        elif "group" in term and len(coding.find_varying_groups(term)) < 2:
            errors.append(f"`{label}` needs two groups in which its other predictors vary. Remove that term.")
    for term in formula.random_terms or ():
        label = ":".join(term)
        if frozenset(term) not in term_sets:
            errors.append(f"The formula lets `{label}` vary by participant. Add it before the bracket too.")
        elif not all(_find_repeated_measure_groups(units, name) for name in term):
            errors.append(f"`{label}` does not vary within participants. Remove it from the bracket.")
    sizes = {name: len(factor.levels) - 1 for name, factor in coding.factors.items()}
    limits = [(formula.terms, MAX_DESIGN_COLUMNS), (formula.random_terms or (), MAX_RANDOM_EFFECT_COLUMNS)]
    for terms, max_count in limits:
        column_count = sum(np.prod([sizes.get(name, 1) for name in term]) for term in terms)
        if column_count > max_count:
            largest = max(sizes, key=lambda name: sizes[name] * any(name in term for term in terms))
            errors.append(
                f"The design needs {column_count:.0f} columns where the limit is {max_count}: `{largest}` "
                f"has {sizes[largest] + 1} levels. Merge levels, or set a simpler `formula` in the config."
            )
    if errors:
        raise InputError(*errors)


def build_design(
    units: pd.DataFrame,
    formula: str | None = None,
    reference: Mapping[str, str] | None = None,
    sum_to_zero: bool = True,
) -> Design:
    """Build the design of ``Study.units``, or raise InputError with every error found."""
    if "group" not in units:
        units = units.assign(group=pd.Categorical([""] * len(units)))
    parsed = Formula(_build_default_terms(units, sum_to_zero)) if formula is None else parse_formula(formula)
    predictors = _read_predictors(units, parsed, reference or {})
    if formula is None and "medication" in units and units["medication"].notna().any():
        # Validate medication even if the design omits it, since the group contrast names the state.
        read_predictor(units, "medication", None)
    random_terms = parsed.random_terms or tuple(
        term
        for term in parsed.terms
        if len(term) < 2 and all(_find_repeated_measure_groups(units, name) for name in term)
    )
    resolved = Formula(parsed.terms, random_terms)
    coding = DesignCoding(predictors, sum_to_zero)
    _check_terms(units, coding, resolved)

    blocks = [coding.encode_term(units, term) for term in resolved.terms]
    codes_by_term = dict(zip(resolved.terms, blocks, strict=True))
    check_identifiability(units, codes_by_term)
    random_blocks = []
    for term in random_terms:
        # In a group observed at one level only, a random slope is aliased with the random intercept.
        masks = [units["group"].isin(_find_repeated_measure_groups(units, name)).to_numpy() for name in term]
        random_blocks.append(coding.encode_term(units, term) * np.all(masks, axis=0).reshape(-1, 1))

    participant_index = pd.factorize(units["participant"])[0].astype(np.int64)
    groups = pd.Index(units.drop_duplicates("participant")["group"])
    group_index = pd.Index(coding.group.levels).get_indexer(groups)
    random_column_counts = [block.shape[1] for block in random_blocks]
    return Design(
        formula=resolved,
        coding=coding,
        fixed_effects_matrix=np.hstack(blocks),
        column_names=tuple(
            (":".join(term) or "intercept") + (f" {index + 1}" if block.shape[1] > 1 else "")
            for term, block in zip(resolved.terms, blocks, strict=True)
            for index in range(block.shape[1])
        ),
        random_effects_matrix=np.hstack(random_blocks),
        random_term_index=np.repeat(np.arange(len(random_blocks)), random_column_counts),
        participant_index=participant_index,
        sd_group_index=np.where(sum_to_zero, group_index, 0).astype(np.int64),
        sd_contrast_matrix=build_helmert_basis(len(coding.group.levels) if sum_to_zero else 1),
        effects=build_effects(units, coding, resolved.terms),
        cells=build_design_cells(units, coding, resolved),
        collinearity_warnings=describe_collinearity(codes_by_term),
    )
