"""Fitted decision bounds in the study's units, as the rows of decision_bounds.csv."""

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.families.category import indices, quadratics
from trialwise.families.category.models import unpack_plan
from trialwise.families.category.options import QuadraticOptions, RuleOptions, get_default_orientation
from trialwise.families.category.orientations import ORIENTATIONS
from trialwise.families.category.quadratics import COEFFICIENT_COLUMNS
from trialwise.families.category.stimuli import AXES, StimulusSpace
from trialwise.inference.likelihood.evaluation import expand_to_theta
from trialwise.study.plan import Plan

_TEXT_COLUMNS = ["system", "form", "answer", "answered_if"]
_LINE_COLUMNS = ["criterion_x", "criterion_y", "lowest_gap", "highest_gap", "slope", "intercept"]
_NUMERIC_COLUMNS = [*_LINE_COLUMNS, *COEFFICIENT_COLUMNS, "noise_x", "noise_y"]
_TERM_LABELS = (" x^2", " y^2", " xy", " x", " y", "")

type BoundRow = dict[str, object]


def _unscale_noise(noise: float, space: StimulusSpace) -> BoundRow:
    return {f"noise_{axis}": noise * sd for axis, sd in zip(AXES, space.sd, strict=True)}


def _unscale_coefficients(standardized: Floats, space: StimulusSpace) -> Floats:
    """Return the coefficients of the same function of the unstandardized stimuli."""
    a1, a2, a3, b1, b2, c = standardized / quadratics.expand_terms(space.sd)
    x, y = space.center
    constant = quadratics.expand_terms(-space.center) @ [a1, a2, a3, b1, b2, c]
    return np.array([a1, a2, a3, b1 - 2 * a1 * x - a3 * y, b2 - 2 * a2 * y - a3 * x, constant])


def _describe_procedural_bound(coefficients: Floats, noise: float, space: StimulusSpace) -> BoundRow:
    terms = [f"{value:.6g}{term}" for value, term in zip(coefficients, _TERM_LABELS, strict=True) if value]
    condition = f"0 > {' + '.join(terms).replace('+ -', '- ')}"
    row: BoundRow = {"system": "procedural", "answer": space.labels[0], "answered_if": condition}
    return row | dict(zip(COEFFICIENT_COLUMNS, coefficients, strict=True)) | _unscale_noise(noise, space)


def _describe_quadratic_bound(theta: Floats, basis: Floats, space: StimulusSpace) -> BoundRow:
    coefficients = _unscale_coefficients(quadratics.to_coefficients(theta[indices.DEVIATIONS], basis), space)
    noise = theta[indices.PROCEDURAL_NOISE] * np.sqrt(theta[indices.PERCEPTUAL_PROPORTION])
    return _describe_procedural_bound(coefficients, noise, space)


def _describe_linear_bound(theta: Floats, space: StimulusSpace) -> BoundRow:
    line = quadratics.compute_linear_bound(theta[indices.CRITERION_1], theta[indices.CRITERION_2], space)
    *_, b1, b2, c = coefficients = _unscale_coefficients(line, space)
    row = _describe_procedural_bound(coefficients, theta[indices.RULE_NOISE], space)
    return row | {"slope": -b1 / b2, "intercept": -c / b2} if b2 else row


def _describe_rule_bound(rule: str, name: str, theta: Floats, space: StimulusSpace) -> BoundRow:
    *signs, side = ORIENTATIONS[rule][name]
    row = _unscale_noise(theta[indices.RULE_NOISE], space)
    row |= {"system": "rule", "form": name, "answer": space.labels[side < 0]}
    first, second = theta[indices.CRITERION_1], theta[indices.CRITERION_2]
    if rule == "bilinear":
        lower, upper = -first * space.sd[0], second * space.sd[0]
        condition = f"y - x is from {lower:.6g} to {upper:.6g}"
        return row | {"lowest_gap": lower, "highest_gap": upper, "answered_if": condition}
    criteria = space.center + space.sd * [first, second if rule == "conjunctive" else first]
    conditions = []
    for axis, sign, criterion in zip(AXES, signs, criteria, strict=True):
        if sign:
            row[f"criterion_{axis}"] = criterion
            conditions.append(f"{axis} {'>' if sign > 0 else '<'} {criterion:.6g}")
    return row | {"answered_if": " and ".join(conditions)}


def tabulate_decision_bounds(plan: Plan, estimates: pd.DataFrame) -> pd.DataFrame:
    """Return a row per system and unit, indexed by unit, from a row of ``estimates`` per unit."""
    model, options, space = unpack_plan(plan)
    basis, default_name = quadratics.compute_basis(space), ""
    if model.rule and isinstance(options, RuleOptions):
        default_name = get_default_orientation(model.rule, options, space)
    names = estimates.get("form", [default_name] * len(estimates))
    thetas = expand_to_theta(estimates[plan.parameters.names].to_numpy(dtype=float), plan.parameters)
    rows: list[tuple[int, BoundRow]] = []
    for unit, (theta, name) in enumerate(zip(thetas, names, strict=True)):
        if np.isnan(theta).any():
            continue
        if model.rule:
            rows.append((unit, _describe_rule_bound(model.rule, name, theta, space)))
        if model.kind == "linear":
            rows.append((unit, _describe_linear_bound(theta, space)))
        if isinstance(options, QuadraticOptions):
            rows.append((unit, _describe_quadratic_bound(theta, basis, space)))
    units = pd.Index([unit for unit, _ in rows], dtype="int64")
    table = pd.DataFrame([row for _, row in rows], units, [*_TEXT_COLUMNS, *_NUMERIC_COLUMNS])
    return table.astype(dict.fromkeys(_TEXT_COLUMNS, "str") | dict.fromkeys(_NUMERIC_COLUMNS, "float64"))
