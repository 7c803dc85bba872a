"""Convergence criteria, with the diagnostics of Vehtari et al. (2021, Bayesian Analysis 16)."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from trialwise.base.arrays import Floats
from trialwise.base.text import format_list

MAX_R_HAT = {"group": 1.01, "individual": 1.05}
MIN_ESS = 400
MAX_DIVERGENCE_RATE = 0.001

# The prefix of the posterior variables that hold a model's derived parameters.
DERIVED_PREFIX = "derived_"
_VARIABLES_BY_LEVEL = {
    "group": ("intercept", "effects", "sd", "sd_by_group", "cell_eta"),
    "individual": ("eta",),
}


@dataclass(frozen=True)
class ConvergenceCriteria:
    """Convergence thresholds and cost limits. Only simulated replicates relax `DEFAULT_CRITERIA`.

    `max_gradients` is per chain. If NUTS is forecast to need more, the sampler falls back to Metropolis.
    """

    max_r_hat: Mapping[str, float]
    min_ess: int
    max_divergence_rate: float
    max_gradients: float = np.inf
    max_tree_depth: int = 10


DEFAULT_CRITERIA = ConvergenceCriteria(MAX_R_HAT, MIN_ESS, MAX_DIVERGENCE_RATE)


def compute_diagnostics(draws: Floats) -> dict[str, Floats]:
    """Compute R-hat, bulk ESS and tail ESS of (quantities, chains, draws). All are NaN for a constant."""
    has_variance = np.ptp(draws, axis=(1, 2)) > 0
    with np.errstate(all="ignore"):
        diagnostics = {
            "r_hat": array_stats.rhat(draws),
            "ess_bulk": array_stats.ess(draws, method="bulk"),
            "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        }
    return {name: np.where(has_variance, values, np.nan) for name, values in diagnostics.items()}


def _diagnose_variable(variable: xr.DataArray, level: str) -> pd.DataFrame:
    labels = product(*(variable[dimension].to_numpy() for dimension in variable.dims[2:]))
    draws = np.moveaxis(variable.to_numpy().reshape(*variable.shape[:2], -1), 2, 0)
    names = [f"{variable.name}[{', '.join(label)}]" for label in labels]
    return pd.DataFrame({"quantity": names, "level": level, **compute_diagnostics(draws)})


def diagnose_posterior(posterior: xr.Dataset, level: str) -> pd.DataFrame:
    """Tabulate the diagnostics of each quantity at `level`, which is "group" or "individual"."""
    names = [prefix + name for prefix in ("", DERIVED_PREFIX) for name in _VARIABLES_BY_LEVEL[level]]
    tables = [_diagnose_variable(posterior[name], level) for name in names if name in posterior]
    return pd.concat(tables, ignore_index=True)


def find_violations(
    diagnostics: pd.DataFrame, criteria: ConvergenceCriteria = DEFAULT_CRITERIA
) -> "Mapping[str, pd.Series[bool]]":
    """Map a description of each criterion to a mask of the rows that violate it. NaN is a violation."""
    is_group_level = diagnostics["level"] == "group"
    has_high_r_hat = ~(diagnostics["r_hat"] <= diagnostics["level"].map(criteria.max_r_hat))
    has_low_ess = ~(diagnostics[["ess_bulk", "ess_tail"]] >= criteria.min_ess).all(axis=1)
    return {
        f"R-hat is above {criteria.max_r_hat['group']}": is_group_level & has_high_r_hat,
        f"the effective sample size is below {criteria.min_ess}": is_group_level & has_low_ess,
        f"R-hat is above {criteria.max_r_hat['individual']}": ~is_group_level & has_high_r_hat,
    }


def describe_violations(
    diagnostics: pd.DataFrame, divergence_rate: float, criteria: ConvergenceCriteria = DEFAULT_CRITERIA
) -> list[str]:
    """Return one message per violated criterion, and so none if the fit has converged."""
    messages = [
        f"For {format_list(diagnostics.loc[rows, 'quantity'], 4)}, {violation}."
        for violation, rows in find_violations(diagnostics, criteria).items()
        if rows.any()
    ]
    if divergence_rate > (max_rate := criteria.max_divergence_rate):
        messages.append(f"{divergence_rate:.2%} of the draws diverged; the limit is {max_rate:.1%}.")
    return messages


def estimate_draw_multiplier(
    diagnostics: pd.DataFrame, criteria: ConvergenceCriteria = DEFAULT_CRITERIA
) -> float:
    """Estimate the ratio of required to current draws. ESS and 1 / (R-hat - 1) grow in proportion to them."""
    group_level_ess = diagnostics.loc[diagnostics["level"] == "group", ["ess_bulk", "ess_tail"]].to_numpy()
    r_hat_ratios = (diagnostics["r_hat"] - 1) / (diagnostics["level"].map(criteria.max_r_hat) - 1)
    multiplier = np.max([criteria.min_ess / group_level_ess.min(), r_hat_ratios.to_numpy().max()])
    return float(np.nan_to_num(multiplier, nan=np.inf))
