"""Detect confounded and collinear effects."""

from collections.abc import Mapping, Sequence
from itertools import combinations, compress, product

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.spec.design.formula import Term

MAX_VARIANCE_INFLATION = 5
_MIN_PAIRWISE_R_SQUARED = 0.25


def check_identifiability(units: pd.DataFrame, codes: Mapping[Term, Floats]) -> None:
    """Raise InputError if the design matrix, whose columns ``codes`` has by term, is rank deficient."""
    matrix = np.hstack(list(codes.values()))
    column_terms = [term for term, block in codes.items() for _ in block.T]
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    is_aliased = (np.abs(eigenvectors[:, eigenvalues < 1e-10 * eigenvalues[-1]]) > 1e-6).any(axis=1)
    terms = list(dict.fromkeys(term for term in compress(column_terms, is_aliased) if term))
    if not terms:
        return
    predictors = list(dict.fromkeys(name for term in terms for name in term))
    missing_pairs = format_list(_find_missing_level_pairs(units, predictors), 4)
    reason = f"no row has {missing_pairs}" if missing_pairs else "no row of the study separates them"
    names = format_list(f"`{':'.join(term)}`" for term in terms)
    raise InputError(
        f"The design is confounded: the effects of {names} cannot be separated, because {reason}. Check "
        "those columns, or set a `formula` in the config that omits one; the remaining effect then "
        "includes it."
    )


def _find_missing_level_pairs(units: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Find the pairs of levels of two factors that never occur together."""
    factors = [name for name in names if isinstance(units[name].dtype, pd.CategoricalDtype)]
    missing_pairs = []
    for first, second in combinations(factors, 2):
        pairs = units[[first, second]].dropna()
        observed_pairs = set(pairs.itertuples(index=False, name=None))
        levels = [pairs[name].drop_duplicates().sort_values() for name in pairs]
        missing_pairs += [
            f"{first} {first_level} with {second} {second_level}"
            for first_level, second_level in product(*levels)
            if (first_level, second_level) not in observed_pairs
        ]
    return missing_pairs


def describe_collinearity(codes: Mapping[Term, Floats]) -> tuple[str, ...]:
    """Return a warning for each set of collinear main effects. ``codes`` must have full rank."""
    blocks = {term[0]: block - block.mean(axis=0) for term, block in codes.items() if len(term) == 1}
    blocks = {name: block for name, block in blocks.items() if block.size}
    if len(blocks) < 2:
        return ()
    messages = []
    reported_names: set[str] = set()
    # Covariates usually come last in a formula, and are what a user can remove.
    for name, block in reversed(blocks.items()):
        others = {other: columns for other, columns in blocks.items() if other != name}
        r_squared = _compute_r_squared(block, np.hstack(list(others.values())))
        inflation = 1 / max(1 - r_squared, np.finfo(float).eps)
        if name in reported_names or inflation < MAX_VARIANCE_INFLATION:
            continue
        correlated_names = [
            other
            for other, columns in others.items()
            if _compute_r_squared(block, columns) >= _MIN_PAIRWISE_R_SQUARED
        ] or list(others)
        reported_names.update(correlated_names)
        names = format_list(f"`{other}`" for other in correlated_names)
        messages.append(
            f"`{name}` is collinear with {names}: the other predictors explain {r_squared:.1%} of its "
            f"variance (variance inflation factor {inflation:.1f}). Each of these effects is estimated with "
            f"the others held constant, so its credible interval is up to {np.sqrt(inflation):.1f} times as "
            "wide and a true effect can be hidden. This comes from the design, and more trials will not "
            "remove it. Remove one of them from the formula. A covariate that differs by group can instead "
            "be centred within each group."
        )
    return tuple(messages)


def _compute_r_squared(block: Floats, predictors: Floats) -> float:
    """Compute the largest squared canonical correlation, which is R-squared for a single column."""
    cosines = np.linalg.svd(np.linalg.qr(block)[0].T @ np.linalg.qr(predictors)[0], compute_uv=False)
    return float(cosines[0] ** 2)
