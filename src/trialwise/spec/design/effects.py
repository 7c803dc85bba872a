"""The effects that are reported, each a contrast of cells against the reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.spec.design.coding import Covariate, DesignCoding, Factor
from trialwise.spec.design.formula import Term


def _compute_contrast_signs(step_count: int) -> Floats:
    return np.prod(list(product((1.0, -1.0), repeat=step_count)), axis=1)


@dataclass(frozen=True)
class ContrastStep:
    """A change of one predictor from ``start`` to ``end``."""

    name: str
    end: object
    start: object
    label: str
    description: str


@dataclass(frozen=True)
class Effect:
    """A contrast of design cells."""

    steps: tuple[ContrastStep, ...]
    held_levels: str  # The levels of the other predictors on which the effect depends.
    weights: Floats  # The effect is `weights @ coefficients`.
    cell_codes: Floats  # The codes of the compared cells: `weights` is `signs @ cell_codes`.

    @property
    def signs(self) -> Floats:
        return _compute_contrast_signs(len(self.steps))

    @property
    def name(self) -> str:
        return ":".join(step.name for step in self.steps)

    @property
    def contrast(self) -> str:
        labels = [step.label for step in self.steps]
        return labels[0] if len(labels) == 1 else " x ".join(f"({label})" for label in labels)

    @property
    def label(self) -> str:
        return f"{self.name}: {self.contrast}" + (f" at {self.held_levels}" if self.held_levels else "")

    def describe_direction(self, is_positive: bool) -> str:
        """Describe the effect's sign, as in "higher in PD than in HC"."""
        first, *others = self.steps
        if not others:
            return f"{'higher' if is_positive else 'lower'} {first.description}"
        changes = " x ".join(f"{step.name} {step.label}" for step in others)
        return f"{changes} is more {'positive' if is_positive else 'negative'} {first.description}"


def _build_contrast_steps(coding: DesignCoding, term: Term, name: str) -> list[ContrastStep]:
    predictor = coding.predictors[name]
    if isinstance(predictor, Covariate):
        label = f"per SD ({predictor.sd:.3g})"
        end_value = predictor.mean + predictor.sd
        return [ContrastStep(name, end_value, predictor.mean, label, f"with greater {name}")]
    levels = coding.find_varying_groups(term) if name == "group" else list(predictor.levels)
    start = predictor.reference if predictor.reference in levels else levels[0]
    preposition = {"group": "in", "session": "in session", "block": "in block"}.get(name, f"with {name}")
    return [
        ContrastStep(name, end, start, f"{end} - {start}", f"{preposition} {end} than {preposition} {start}")
        for end in levels
        if end != start
    ]


def _get_medication_states(units: pd.DataFrame, coding: DesignCoding) -> dict[str, str]:
    """Return the state at which each group is compared: the reference, or else its observed state."""
    if "medication" not in units:
        return {}
    medication = coding.factors.get("medication")
    states = {}
    for group, values in units.groupby("group", observed=True)["medication"]:
        observed_states = list(values.dropna().drop_duplicates().sort_values())
        if medication and medication.reference in observed_states:
            states[str(group)] = medication.reference
        elif len(observed_states) == 1 or (observed_states and medication):
            states[str(group)] = observed_states[0]
    return states


def _describe_medication_states(states: Mapping[str, str], step: ContrastStep) -> list[str]:
    compared_states = {group: states[group] for group in (str(step.end), str(step.start)) if group in states}
    if len(compared_states) == 2 and len(set(compared_states.values())) == 1:
        return [f"medication = {compared_states[str(step.end)]}"]
    return [f"medication = {state} in {group}" for group, state in compared_states.items()]


def _build_term_effects(
    coding: DesignCoding, terms: Sequence[Term], term: Term, states: Mapping[str, str]
) -> Iterator[Effect]:
    moderators = [
        coding.predictors[name]
        for name in dict.fromkeys(name for other in terms if set(term) < set(other) for name in other)
        if name not in (*term, "group")
    ]
    references = {factor.name: factor.reference for factor in moderators if isinstance(factor, Factor)}

    def encode_cells(steps: Sequence[ContrastStep], fixed: Mapping[str, object]) -> Floats:
        rows = []
        for ends in product((True, False), repeat=len(steps)):
            cell = {**references, **fixed}
            for step, is_end in zip(steps, ends, strict=True):
                cell[step.name] = step.end if is_end else step.start
            if "medication" not in term and cell["group"] in states:
                cell["medication"] = states[str(cell["group"])]
            rows.append(coding.encode_cell(cell, terms))
        return np.array(rows)

    def compute_weights(codes: Floats) -> Floats:
        return np.asarray(np.sum(_compute_contrast_signs(len(term))[:, None] * codes, axis=0))

    conditions = [
        f"{predictor.name} = {references.get(predictor.name, 'mean')}"
        for predictor in moderators
        if (term, predictor.name) != (("group",), "medication")
    ]
    ordered_names = sorted(term, key=lambda name: name != "group")
    for steps in product(*(_build_contrast_steps(coding, term, name) for name in ordered_names)):
        if "group" in term:
            medication = _describe_medication_states(states, steps[0]) if term == ("group",) else []
            codes = encode_cells(steps, {})
            yield Effect(steps, ", ".join(medication + conditions), compute_weights(codes), codes)
            continue
        # Reporting the effect for each group in which it differs makes it independent of the reference group.
        groups = coding.find_varying_groups(term) or [
            group
            for group in coding.group.levels
            if all(group in coding.predictors[name].groups for name in term)
        ]
        codes_by_group = {group: encode_cells(steps, {"group": group})[None] for group in groups}
        all_codes = np.concatenate(list(codes_by_group.values()))
        if all(np.allclose(compute_weights(codes), compute_weights(all_codes[0])) for codes in all_codes):
            is_all_groups = len(groups) == len(coding.group.levels)
            codes_by_group = {"" if is_all_groups else " or ".join(groups): all_codes}
        for group, codes in codes_by_group.items():
            held_levels = ", ".join([f"group = {group}", *conditions] if group else conditions)
            yield Effect(steps, held_levels, compute_weights(codes[0]), codes.mean(axis=0))


def build_effects(units: pd.DataFrame, coding: DesignCoding, terms: Sequence[Term]) -> tuple[Effect, ...]:
    states = _get_medication_states(units, coding)
    return tuple(effect for term in terms[1:] for effect in _build_term_effects(coding, terms, term, states))
