"""Prior sensitivity of each effect, by power-scaling (Kallioinen et al. 2024, Stat Comput 34).

Raising the priors to a power reweights the draws, so nothing is refitted. Only the priors that the config
sets are scaled: the normal distribution of the random effects is part of the model.
"""

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import softmax

from trialwise.base.arrays import Floats
from trialwise.base.text import format_list
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.posterior.tables import CONTRAST_COLUMNS, excludes_zero, format_contrast
from trialwise.stats.importance_sampling import ImportanceWeights, compute_psis_weights, compute_relative_ess

SENSITIVITY_THRESHOLD = 0.05
PRIOR_POWERS = {"weaker": 0.8, "stronger": 1.25}
# The finite difference is taken between these powers.
_DERIVATIVE_POWERS = (0.99, 1.01)
_NOISE_SHIFT_FRACTIONS = (0.2, 0.4, 0.6, 0.8)
_LABEL_COLUMNS = ["parameter", *CONTRAST_COLUMNS]
_QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}
_COLUMNS = [
    *_LABEL_COLUMNS,
    *("sensitivity", "noise", "sensitive", "mostly_to", "changes_finding"),
    *(f"{name}_{power}" for power in PRIOR_POWERS for name in (*_QUANTILES, "p_positive", "pareto_k")),
    "evidence_nonzero",
]


def compute_log_priors(posterior: xr.Dataset, hierarchy: Hierarchy) -> Floats:
    """Sum each sampled parameter's log priors, up to a constant: (n_chains, n_draws, n_parameters)."""
    shape = (-1, hierarchy.free_parameter_count)
    mean, sd = (moment.reshape(shape) for moment in hierarchy.coefficient_prior)
    log_density = -np.square((posterior["coefficients"].to_numpy() - mean) / sd).sum(axis=2) / 2
    sds = posterior["sd"].to_numpy()
    squares = np.square(sds / hierarchy.sd_prior_scale.reshape(shape))
    is_cauchy = hierarchy.sd_prior_is_cauchy.reshape(squares.shape[2:])
    log_density -= np.where(is_cauchy, np.log1p(squares), squares / 2).sum(axis=2)
    if "sd_by_group" in posterior:
        log_ratios = np.log(posterior["sd_by_group"].to_numpy() / sds[:, :, :1])
        log_sd_contrasts = np.linalg.pinv(hierarchy.design.sd_contrast_matrix) @ log_ratios
        contrast_sds = hierarchy.parameters.get_prior_values("group_spread_sd")
        log_density -= np.square(log_sd_contrasts / contrast_sds).sum(axis=2) / 2
    return np.asarray(log_density)


def compute_sensitivity(draws: Floats, log_prior: Floats) -> float:
    """Compute the gradient of the cumulative Jensen-Shannon distance with respect to the power."""
    # At powers near 1, the weights are almost equal and need no Pareto smoothing.
    weights = [softmax((power - 1) * log_prior) for power in _DERIVATIVE_POWERS]
    with np.errstate(invalid="ignore"):
        return float(array_stats.power_scale_sense(draws, *weights, *_DERIVATIVE_POWERS))


def _estimate_noise(draws: Floats, log_prior: Floats) -> float:
    """Estimate the sensitivity due to Monte Carlo error alone, by circularly shifting ``log_prior``."""
    shifts = [int(fraction * log_prior.size) for fraction in _NOISE_SHIFT_FRACTIONS]
    squares = [compute_sensitivity(draws, np.roll(log_prior, shift)) ** 2 for shift in shifts]
    return float(np.sqrt(np.mean(squares)))


def _summarize_reweighted_draws(draws: Floats, importance: ImportanceWeights) -> dict[str, float]:
    """Return NaN for all but ``pareto_k`` if the weights are unreliable."""
    weights = importance.weights.ravel()
    quantiles = np.quantile(draws.ravel(), list(_QUANTILES.values()), weights=weights, method="inverted_cdf")
    summary = dict(zip(_QUANTILES, quantiles, strict=True), p_positive=weights @ (draws.ravel() > 0))
    if not importance.is_reliable:
        summary = dict.fromkeys(summary, np.nan)
    return summary | {"pareto_k": importance.pareto_k}


def build_sensitivity_table(
    effects: pd.DataFrame, posterior: xr.Dataset, log_priors: Floats, sampled_names: list[str]
) -> pd.DataFrame:
    """Tabulate the prior sensitivity of each row of ``effects``.

    Parameters
    ----------
    posterior : Dataset
        Has ``effects`` for the reported parameters.
    log_priors : ndarray of shape (n_chains, n_draws, len(sampled_names))
        From ``compute_log_priors``.
    """
    if effects.empty:
        return pd.DataFrame(columns=_COLUMNS).astype({"sensitive": bool, "changes_finding": bool})
    log_prior = log_priors.sum(axis=2)
    weights_by_power = {
        name: compute_psis_weights((power - 1) * log_prior, compute_relative_ess(log_prior))
        for name, power in PRIOR_POWERS.items()
    }
    values = posterior["effects"].transpose("parameter", "effect", "chain", "draw").to_numpy()
    rows = []
    for draws in values.reshape(-1, *log_prior.shape):
        by_parameter = [compute_sensitivity(draws, term) for term in np.moveaxis(log_priors, 2, 0)]
        row = {"sensitivity": compute_sensitivity(draws, log_prior)}
        row["noise"] = _estimate_noise(draws, log_prior)
        for name, weights in weights_by_power.items():
            summary = _summarize_reweighted_draws(draws, weights)
            row |= {f"{column}_{name}": value for column, value in summary.items()}
        rows.append(row | {"mostly_to": sampled_names[int(np.argmax(by_parameter))]})
    table = effects[[*_LABEL_COLUMNS, "evidence_nonzero"]].join(pd.DataFrame(rows))
    is_sensitive = table["sensitivity"] >= SENSITIVITY_THRESHOLD
    changes = [
        (excludes_zero(table, f"_{name}") != excludes_zero(effects)) & weights.is_reliable
        for name, weights in weights_by_power.items()
    ]
    return table.assign(
        sensitive=is_sensitive,
        mostly_to=table["mostly_to"].where(is_sensitive, ""),
        changes_finding=np.any(changes, axis=0),
    )[_COLUMNS]


def describe_sensitivity(effects: pd.DataFrame, sensitivity: pd.DataFrame) -> list[str]:
    """Name the prior-sensitive effects that are findings, or would be under slightly different priors."""

    def format_effects(mask: "pd.Series[bool]") -> str:
        labels = sensitivity.loc[mask, ["parameter", "contrast", "at"]].to_numpy()
        return format_list(
            f"{name} ({format_contrast(contrast, levels)})" for name, contrast, levels in labels
        )

    messages = []
    if (mask := sensitivity["sensitive"] & excludes_zero(effects)).any():
        messages.append(f"Among the findings, the priors influence the size of {format_effects(mask)}.")
    if (mask := sensitivity["changes_finding"]).any():
        messages.append(
            "Whether the credible interval excludes zero changes with slightly different priors for "
            f"{format_effects(mask)}."
        )
    return messages
