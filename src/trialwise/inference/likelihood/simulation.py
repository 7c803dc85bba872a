"""Closed-loop simulation: a model responds, and learns from the outcomes of its simulated responses."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import expand_to_theta
from trialwise.inference.likelihood.packing import ProgramMode, build_trial_data, pack_trials
from trialwise.spec.family import AnyFamily, TaskSettings
from trialwise.spec.parameters import ParameterSet
from trialwise.study.plan import Plan

# Limits the output of one call, on disk and in memory, to tens of megabytes.
_MAX_TRIALS_PER_CALL = 1_000_000


def simulate_responses(
    program: Program,
    parameters: ParameterSet,
    options: Settings,
    family: AnyFamily,
    task: TaskSettings,
    trials: pd.DataFrame,
    values: Floats,
    seed: int,
    *,
    fixed_length: bool,
) -> Iterator[pd.DataFrame]:
    """Yield `trials` with simulated responses and outcomes, once for each set of `values`.

    Parameters
    ----------
    task : TaskSettings
        Decodes the output of `play_rng`: one number per trial for each response and outcome column.
    trials : DataFrame
        `Study.trials`, or the result of `task.generate_trials`.
    values : ndarray of shape (n_sets, n_units, n_free_parameters)
        Parameter values on the natural scale.
    fixed_length : bool
        Simulate every trial, even if the schedule would end a unit early.

    Raises
    ------
    InputError
        If the task's schedule is unknown, or the model does not support simulation.
    """
    model = parameters.model
    if not model.supports_simulation:
        raise InputError(f"{model.name} cannot be simulated, because it does not implement `play_rng`.")
    schedule = task.encode_schedule(trials, fixed_length)
    packed_trials = pack_trials(trials["unit"].to_numpy())
    if values.shape[1:] != (expected_shape := (len(packed_trials.unit_order), len(parameters.free))):
        raise ValueError(f"values.shape[1:] is {values.shape[1:]}, but must be {expected_shape}.")
    outcome_count = sum(column.role != "stimulus" for column in family.schema.columns)
    encoded = model.encode_trials(trials, options)
    data = build_trial_data(ProgramMode.SIMULATE, encoded, packed_trials, len(model.theta_names))
    data |= {"n_schedule": len(schedule), "schedule": schedule, "n_outcomes": outcome_count}
    packed_indices, rng = np.argsort(packed_trials.trial_rows), np.random.default_rng(seed)
    batch_size = max(1, _MAX_TRIALS_PER_CALL // len(trials))
    with program.bind_data(data) as runner:
        for start in range(0, len(values), batch_size):
            theta = expand_to_theta(values[start : start + batch_size, packed_trials.unit_order], parameters)
            for outcomes in runner.generate_quantities(theta, int(rng.integers(2**31)))["played"]:
                yield task.decode_trials(trials, outcomes.reshape(outcome_count, -1).T[packed_indices])


def simulate_predictive_scores(plan: Plan, program: Program, values: Floats, seed: int) -> xr.DataArray:
    """Compute the family's predictive scores on simulations with the study's stimuli and trial counts.

    `values` and the errors raised are as in `simulate_responses`.

    Returns
    -------
    DataArray with dimensions (replicate, unit, score)
        NaN where a simulation has no trial on which the score is defined.
    """
    study, family = plan.study, plan.study.family
    names, units = [score.name for score in family.predictive_scores], np.arange(len(study.units))
    arguments = (program, plan.parameters, plan.options, family, study.task, study.trials, values, seed)
    scores = np.empty((len(values), len(units), len(names)))
    for index, trials in enumerate(simulate_responses(*arguments, fixed_length=True)):
        scores[index] = family.compute_scores(trials, study.task).reindex(units)[names]
    return xr.DataArray(scores, coords={"replicate": np.arange(len(values)), "unit": units, "score": names})
