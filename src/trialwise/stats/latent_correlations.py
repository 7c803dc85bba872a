"""Correlations of observed measures with parameters that are known only through posterior draws.

The correlation in a draw is a plausible value of the sample correlation (Ly et al. 2017). If the model
omits the measure, a draw's deviation from the posterior mean is independent of the measure, so plausible
values are attenuated: an interval or a Bayes factor pooled over them treats weak data as evidence of no
correlation. The population correlation `rho` is therefore inferred by regression calibration. If the
posterior means correlate with the true values at `accuracy`, they correlate with the measure at
`accuracy * rho`. Each draw gives one `accuracy`, and the likelihood of `rho` is averaged over them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import hyp2f1, logsumexp

from trialwise.base.arrays import ROUNDING_TOLERANCE, Floats, GroupLabels
from trialwise.stats.bayes_factors import classify_evidence, to_bayes_factor

_STATISTICS = ("r", "bf", "log10_bf", "rho", "lower", "upper", "reliability")
_COLUMNS = ["group", "measure", "quantity", "n", *_STATISTICS[:3], "evidence", *_STATISTICS[3:]]
_MIN_SAMPLE_SIZE = 3
_GRID_EDGES = np.linspace(-1, 1, 2001)
_GRID = (_GRID_EDGES[1:] + _GRID_EDGES[:-1]) / 2
# These quantiles approximate the distribution of `accuracy`.
_ACCURACY_LEVELS = (np.arange(40) + 0.5) / 40
# A residual below this fraction of the values' norm is rounding error.
_MIN_RESIDUAL_FRACTION = 1e-9


def _compute_log_likelihood_ratio(rho: Floats, r: float, sample_size: int) -> Floats:
    """Compute the log density of Pearson's `r` at `rho`, relative to `rho` = 0 (Hotelling 1953)."""
    series = hyp2f1(0.5, 0.5, sample_size - 0.5, (1 + rho * r) / 2) / hyp2f1(0.5, 0.5, sample_size - 0.5, 0.5)
    kernel = (sample_size - 1) / 2 * np.log1p(-(rho**2)) - (sample_size - 1.5) * np.log1p(-rho * r)
    return np.asarray(kernel + np.log(series))


def _standardize_residuals(values: Floats, projection: Floats) -> Floats:
    """Scale each row's residuals to unit norm. A row that has none becomes NaN."""
    residuals = values - values @ projection
    norm = np.linalg.norm(residuals, axis=-1, keepdims=True)
    is_defined = norm > _MIN_RESIDUAL_FRACTION * np.linalg.norm(values, axis=-1, keepdims=True)
    return np.asarray(residuals / np.where(is_defined, norm, np.nan))


def estimate_latent_correlation(draws: Floats, measure: Floats, covariates: Floats) -> dict[str, float]:
    """Estimate the partial correlation of a parameter with a measure, under a uniform prior.

    Parameters
    ----------
    draws : ndarray of shape (n_draws, n_participants)
        Posterior draws of the parameter.
    measure : ndarray of shape (n_participants,)
    covariates : ndarray of shape (n_participants, n_covariates)
        Regressed out of both, with an intercept. Columns may be constant or collinear.

    Returns
    -------
    dict
        ``r``, the mean over draws of the sample correlation; ``rho``, ``lower`` and ``upper``, the posterior
        median and 95% credible interval of the population correlation; its BF10 as ``bf`` and ``log10_bf``;
        and the ``reliability`` of the posterior means. All are NaN if the correlation is undefined.
    """
    undefined = dict.fromkeys(_STATISTICS, np.nan)
    design = np.column_stack([np.ones(len(measure)), covariates])
    projection = design @ np.linalg.pinv(design, rcond=_MIN_RESIDUAL_FRACTION)
    sample_size = len(measure) - round(float(np.trace(projection))) + 1
    if sample_size < _MIN_SAMPLE_SIZE:
        return undefined
    draws, measure = (_standardize_residuals(values, projection) for values in (draws, measure))
    estimates = _standardize_residuals(draws.mean(axis=0), projection)
    r, accuracy = float(estimates @ measure), draws @ estimates
    if not abs(r) < 1 - ROUNDING_TOLERANCE:
        return undefined
    attenuated = np.outer(np.quantile(accuracy, _ACCURACY_LEVELS), _GRID)
    log_ratios = np.interp(attenuated, _GRID, _compute_log_likelihood_ratio(_GRID, r, sample_size))
    cumulative = np.exp(log_ratios - log_ratios.max()).sum(axis=0).cumsum()
    rho, lower, upper = np.interp([0.5, 0.025, 0.975], np.r_[0, cumulative / cumulative[-1]], _GRID_EDGES)
    log_bf = float(logsumexp(log_ratios) - np.log(log_ratios.size))
    mean_r, reliability = float((draws @ measure).mean()), float(accuracy.mean() ** 2)
    evidence = {"bf": to_bayes_factor(log_bf), "log10_bf": log_bf / np.log(10)}
    return {"r": mean_r, **evidence, "rho": rho, "lower": lower, "upper": upper, "reliability": reliability}


def tabulate_latent_correlations(
    draws: Floats, names: Sequence[str], measures: pd.DataFrame, groups: GroupLabels, covariates: Floats
) -> pd.DataFrame:
    """Correlate each parameter with each measure within each group, in participants who have the measure.

    Parameters
    ----------
    draws : ndarray of shape (n_draws, n_participants, n_parameters)
    names : sequence of str
        The parameters' names.
    measures : DataFrame
        One column per measure, indexed by participant.
    groups : Series
        Each participant's group, indexed by participant in the order of `draws`.
    covariates : ndarray of shape (n_participants, n_covariates)
    """
    rows = []
    for group, group_indices in groups.groupby(groups, observed=True).indices.items():
        for measure, column in measures.reindex(groups.index).items():
            values = column.to_numpy(dtype=float)
            indices = np.intersect1d(group_indices, np.flatnonzero(np.isfinite(values)))
            for i, name in enumerate(names):
                row = estimate_latent_correlation(draws[:, indices, i], values[indices], covariates[indices])
                labels = {"group": group, "measure": measure, "quantity": name, "n": len(indices)}
                rows.append({**labels, **row, "evidence": classify_evidence(row["bf"])})
    return pd.DataFrame(rows, columns=_COLUMNS)
