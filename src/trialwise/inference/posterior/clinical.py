"""Splits and correlations of a hierarchical fit's parameters, computed draw by draw."""

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.base.arrays import Floats
from trialwise.spec.parameters import LinkedParameters
from trialwise.spec.settings import ClinicalSettings
from trialwise.stats.latent_correlations import tabulate_latent_correlations
from trialwise.study import clinical
from trialwise.study.study import Study

_MAX_CORRELATION_DRAWS = 2000
_MAX_SPLIT_DRAWS = 400


def _select_unit_draws(eta: xr.DataArray, parameters: LinkedParameters, max_draws: int) -> pd.DataFrame:
    """Select evenly spaced draws on the natural scale: units by (draws x parameters, varying fastest)."""
    flat = eta.to_numpy().reshape(-1, *eta.shape[2:])
    indices = np.linspace(0, len(flat) - 1, min(len(flat), max_draws)).round().astype(int)
    values = parameters.to_values(flat[indices].astype(float))
    return pd.DataFrame(values.swapaxes(0, 1).reshape(values.shape[1], -1))


def correlate_draws(
    study: Study,
    eta: xr.DataArray,
    parameters: LinkedParameters,
    design_matrix: Floats,
    settings: ClinicalSettings,
) -> pd.DataFrame:
    """Correlate participants' parameters with the clinical measures, within each group.

    Parameters
    ----------
    eta : DataArray of shape (n_chains, n_draws, n_units, n_parameters)
    design_matrix : ndarray of shape (n_units, n_coefficients)
        The fit's fixed effects. Estimates are shrunk toward their predictions, so a measure that is related
        to a predictor would inherit a correlation. Each participant's mean row is therefore regressed out.
    """
    unit_draws = _select_unit_draws(eta, parameters, _MAX_CORRELATION_DRAWS)
    means = clinical.compute_participant_means(study, unit_draws)
    draws = means.to_numpy().reshape(len(means), -1, len(parameters.names)).swapaxes(0, 1)
    covariates = clinical.compute_participant_means(study, pd.DataFrame(design_matrix)).to_numpy()
    groups = clinical.get_participant_groups(study).reindex(means.index)
    measures = clinical.get_clinical_measures(study, settings)
    return tabulate_latent_correlations(draws, parameters.names, measures, groups, covariates)


def summarize_split_draws(
    study: Study, eta: xr.DataArray, parameters: LinkedParameters, settings: ClinicalSettings
) -> pd.DataFrame:
    """Describe the parameters in each split draw by draw, and pool the draws by Rubin's rules."""
    values = _select_unit_draws(eta, parameters, _MAX_SPLIT_DRAWS)
    table = clinical.summarize_splits(study, values, settings)
    if table.empty:
        return table
    cell_indices, column_indices = np.divmod(np.arange(len(table)), values.shape[1])
    keys = [cell_indices, column_indices % len(parameters.names)]
    by_cell = table.assign(variance=table["sd"] ** 2).groupby(keys)
    pooled = by_cell.head(1).reset_index(drop=True)
    mean, median, variance = by_cell[["mean", "median", "variance"]].mean().to_numpy().T
    se = np.sqrt(variance / pooled["n"] + by_cell["mean"].var().to_numpy())
    margin = clinical.compute_t_margin(se, pooled["n"])
    names = parameters.names * (len(pooled) // len(parameters.names))
    pooled = pooled.assign(quantity=names, mean=mean, sd=np.sqrt(variance), se=se, median=median)
    return pooled.assign(lower=mean - margin, upper=mean + margin).drop(columns="variance")
