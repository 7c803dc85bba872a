"""The orientations of each rule. An orientation's name describes the region in which A is the response."""

from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from trialwise.base.arrays import Floats, Ints
from trialwise.families.category.stimuli import StimulusSpace

type RuleKind = Literal["unidimensional", "conjunctive", "bilinear"]

_QMC_POINT_COUNT, _CRITERION_COUNT, _MAX_RESPONSES = 512, 25, 100_000
_SIGN_LABELS = {1: "high", -1: "low"}


class RuleOrientation(NamedTuple):
    """``x`` and ``y`` are 1 if high values satisfy the rule, -1 if low ones do. ``side`` is 1 if A does."""

    x: int
    y: int
    side: int


ORIENTATIONS: dict[str, dict[str, RuleOrientation]] = {
    "unidimensional": {
        f"{axis}-{_SIGN_LABELS[side]}": RuleOrientation(int(axis == "x"), int(axis == "y"), side)
        for axis, side in product("xy", _SIGN_LABELS)
    },
    "conjunctive": {
        f"{'not-' if side < 0 else ''}x-{_SIGN_LABELS[x]}-y-{_SIGN_LABELS[y]}": RuleOrientation(x, y, side)
        for x, y, side in product(_SIGN_LABELS, repeat=3)
    },
    "bilinear": {"equal": RuleOrientation(0, 0, 1), "not-equal": RuleOrientation(0, 0, -1)},
}


def get_orientation_name(rule: str, orientation: RuleOrientation) -> str:
    return next(name for name, candidate in ORIENTATIONS[rule].items() if candidate == orientation)


def invert_orientation(rule: str, name: str) -> str:
    orientation = ORIENTATIONS[rule][name]
    return get_orientation_name(rule, orientation._replace(side=-orientation.side))


def find_optimal_orientation(rule: str, space: StimulusSpace) -> str:
    """Return the name of the orientation that can classify the stimuli most accurately."""
    normals = np.tile(ndtri(qmc.Halton(2, rng=0).random(_QMC_POINT_COUNT)), (2, 1))
    is_b = np.repeat([0, 1], _QMC_POINT_COUNT)
    return _match_orientation(rule, space.transform_normals(is_b, normals), is_b, space.axis_offset)


def find_modal_orientation(rule: str, space: StimulusSpace, trials: pd.DataFrame) -> str:
    """Return the name of the orientation that can match the most responses, pooled over participants."""
    answered = trials.dropna(subset="response")
    sample = answered.iloc[:: 1 + len(answered) // _MAX_RESPONSES]
    if sample.empty:
        return find_optimal_orientation(rule, space)
    is_b = space.encode_labels(sample["response"]) - 1
    return _match_orientation(rule, space.extract_points(sample), is_b, space.axis_offset)


def _apply_criteria(values: Floats) -> Floats:
    """Return an indicator matrix, criteria by points, of the values that reach each criterion."""
    criteria = np.quantile(values, np.linspace(0, 1, _CRITERION_COUNT))
    return (values >= criteria[:, None]).astype(float)


def _match_orientation(rule: str, points: Floats, is_b: Ints, axis_offset: float) -> str:
    x, y = points.T
    margins: dict[RuleOrientation, float] = {}
    for orientation in ORIENTATIONS[rule].values():
        if orientation.side < 0:
            continue
        if rule == "bilinear":
            first = second = _apply_criteria(-np.abs(y - x + axis_offset))
        elif rule == "conjunctive":
            first, second = _apply_criteria(orientation.x * x), _apply_criteria(orientation.y * y)
        else:
            first = second = _apply_criteria(orientation.x * x + orientation.y * y)
        # The count of A minus the count of B, among the points that satisfy both criteria.
        margin = (first * (1 - 2 * is_b)) @ second.T
        margins |= {orientation: margin.max(), orientation._replace(side=-1): -margin.min()}
    return get_orientation_name(rule, max(margins, key=margins.__getitem__))
