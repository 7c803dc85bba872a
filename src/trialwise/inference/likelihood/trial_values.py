"""Trial-level latent variables (values, prediction errors), averaged over sets of parameter values."""

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.progress import SILENT, Progress
from trialwise.base.settings import Settings
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import expand_to_theta
from trialwise.inference.likelihood.packing import ProgramMode, build_trial_data, pack_trials
from trialwise.spec.parameters import ParameterSet

# CmdStan stores a name for every number that it reads or writes, which takes far more memory than the number.
_MAX_MOMENT_VALUES_PER_CALL = 300_000


def compute_trial_moments(
    program: Program,
    parameters: ParameterSet,
    options: Settings,
    trials: pd.DataFrame,
    values: Floats,
    progress: Progress = SILENT,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Compute the mean and SD of each of the model's regressors over the sets of `values`.

    Parameters
    ----------
    values : ndarray of shape (n_sets, n_units, n_free_parameters)
        Parameter values on the natural scale.

    Returns
    -------
    means, sds : DataFrame
        Indexed like `trials`. NaN where a regressor does not apply, and for units with NaN in `values`.
    """
    model, unit_indices = parameters.model, trials["unit"].to_numpy()
    regressor_count, theta_size = len(model.regressors), len(model.theta_names)
    trial_counts = np.bincount(unit_indices)
    if values.shape[1:] != (expected_shape := (len(trial_counts), len(parameters.free))):
        raise ValueError(f"values.shape[1:] is {values.shape[1:]}, but must be {expected_shape}.")
    encoded = model.encode_trials(trials, options)
    valid_units = np.flatnonzero(~np.isnan(values).any(axis=(0, 2)))
    value_counts = 2 * regressor_count * trial_counts[valid_units] + len(values) * theta_size
    batch_indices = (np.cumsum(value_counts) - value_counts) // _MAX_MOMENT_VALUES_PER_CALL
    moments = np.full((2, regressor_count, len(trials)), np.nan)
    progress.start("Computing trial-level regressors", len(valid_units))
    for batch_index in np.unique(batch_indices):
        units = valid_units[batch_indices == batch_index]
        packed_trials = pack_trials(unit_indices, units)
        data = build_trial_data(ProgramMode.AVERAGE, encoded, packed_trials, theta_size)
        theta = expand_to_theta(values[:, units[packed_trials.unit_order]], parameters)
        with program.bind_data(data | {"n_sets": len(values), "n_values": regressor_count}) as runner:
            output = runner.generate_quantities(theta.reshape(1, -1, theta_size), seed=0)
        moments[..., packed_trials.trial_rows] = output["moments"].reshape(2, regressor_count, -1)
        progress.advance(len(units))
    indices = {regressor.name: index for index, regressor in enumerate(model.regressors) if regressor}
    means, sds = (
        pd.DataFrame({name: moment[index] for name, index in indices.items()}, index=trials.index)
        for moment in moments
    )
    return means, sds
