"""Likelihood-ratio tests of nested models, with a parametric bootstrap where chi-squared is not valid."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2

from trialwise.base.arrays import Floats, Ints
from trialwise.families.category.models import COMPETITION, COOPERATION
from trialwise.families.category.optimization.nested_fits import NestedFitter
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.replicates.runner import derive_seed
from trialwise.workflows.context import RunContext
from trialwise.workflows.strategies.model_set import FAIR_GUESSING, ModelSet

# Besag and Clifford's (1991) stopping rule: p is large once this many resamples reach the observed value.
_MAX_EXCEEDANCES = 10
_RESAMPLE_BATCH_SIZE = 50
# The precision with which the optimizers resolve G-squared.
G_SQUARED_TOLERANCE = 1e-3

type FitsByModel = Mapping[str, pd.DataFrame]
# A unit index, a null model, and the full models that it is tested against.
type BootstrapJob = tuple[int, str, tuple[str, ...]]


def compute_chance_log_lik(trial_counts: "pd.Series[int]") -> "pd.Series[float]":
    return trial_counts.where(trial_counts > 0) * float(np.log(0.5))


def _list_nested_pairs(model_set: ModelSet) -> list[tuple[str, str]]:
    """Return the names of the null and the full model of each test."""
    options = model_set.options
    pairs = [
        (FAIR_GUESSING, "guessing"),
        ("guessing", "unidimensional"),
        ("guessing", "linear"),
        ("unidimensional", "conjunctive"),
        ("unidimensional", "linear"),
        ("linear", "quadratic"),
        ("optimal", "quadratic"),
        *((null, full) for null in (options.rule, "quadratic") for full in (COOPERATION, COMPETITION)),
    ]
    if options.form and options.rule == "conjunctive":
        pairs.remove(("unidimensional", "conjunctive"))
    return [pair for pair in pairs if set(pair) <= {FAIR_GUESSING, *model_set.plans}]


def run_nested_tests(model_set: ModelSet, fits: FitsByModel) -> pd.DataFrame:
    """Return a row per block and pair, indexed by unit. ``p`` is NaN where only a bootstrap can give it."""
    log_lik = {name: table["log_lik"] for name, table in fits.items()}
    log_lik[FAIR_GUESSING] = compute_chance_log_lik(fits["guessing"]["n"])
    free_counts = {name: len(plan.parameters.free) for name, plan in model_set.plans.items()}
    free_counts[FAIR_GUESSING] = 0
    tables = []
    for null, full in _list_nested_pairs(model_set):
        # Under any other null, a parameter vanishes or lies on a bound, or consistent or one-sided responses
        # are almost separable, so that few trials inform the extra parameters.
        is_chi_squared_valid = null == FAIR_GUESSING
        g_squared = (2 * (log_lik[full] - log_lik[null])).clip(lower=0)
        df = free_counts[full] - free_counts[null]
        p = chi2.sf(g_squared, df)
        table = model_set.base_plan.study.unit_labels.assign(null=null, full=full, g_squared=g_squared, df=df)
        table = table.assign(p_chi_squared=p, chi_squared_valid=is_chi_squared_valid, resamples=0)
        tables.append(table.assign(p=p if is_chi_squared_valid else np.nan))
    return pd.concat(tables).sort_index(kind="stable")


def simulate_blocks(model_set: ModelSet, model: str, units: Ints, values: Floats, seed: int) -> ModelSet:
    """Simulate new responses to the stimuli of ``units``, and return the model set of that simulated study.

    Parameters
    ----------
    model : str
        The model that generates the responses.
    units : ndarray of shape (n_blocks,)
        Indices of the study's blocks. They may repeat.
    values : ndarray of shape (n_blocks, n_parameters)
        The values of the model's ``extended_parameters`` in each simulated block.
    """
    study, plan = model_set.base_plan.study, model_set.plans[model]
    row_indices = study.trials.groupby("unit").indices
    rows = [row_indices[unit] for unit in units]
    source_trials = study.trials.iloc[np.concatenate(rows)].reset_index(drop=True)
    source_trials["unit"] = np.arange(len(units)).repeat([len(indices) for indices in rows])
    program = load_program(plan.model.stan_file)
    arguments = (program, plan.parameters.extended_parameters, plan.options, study.family, study.task)
    (trials,) = simulate_responses(*arguments, source_trials, values[None], seed, fixed_length=True)
    simulated_study = replace(study, trials=trials, units=study.units.iloc[units].reset_index(drop=True))
    return model_set.replace_study(simulated_study)


def compute_g_squared(model_set: ModelSet, null: str, full_models: tuple[str, ...], seed: int) -> Floats:
    """Fit every block, and return G-squared against ``null``, with shape (n_blocks, n_full_models)."""
    fitter = NestedFitter(load_program(model_set.base_plan.model.stan_file), seed)
    null_log_lik, *log_liks = (
        fitter.fit_plan(model_set.plans[name]).log_lik for name in (null, *full_models)
    )
    return 2 * (np.column_stack(log_liks) - null_log_lik[:, None])


def _run_bootstrap_job(
    model_set: ModelSet, fits: FitsByModel, job: BootstrapJob, seed: int
) -> dict[str, Any]:
    unit, null, full_models = job
    log_liks = np.array([fits[name]["log_lik"][unit] for name in full_models])
    observed = 2 * (log_liks - fits[null]["log_lik"][unit])
    estimates = model_set.plans[null].parameters.extract_values(fits[null].iloc[[unit]])
    exceedances, resample_count = np.zeros(len(full_models), dtype=np.int64), 0
    while resample_count < model_set.settings.bootstrap and exceedances.min() < _MAX_EXCEEDANCES:
        batch_size = min(_RESAMPLE_BATCH_SIZE, model_set.settings.bootstrap - resample_count)
        batch_seed, values = derive_seed(seed, resample_count), estimates.repeat(batch_size, axis=0)
        resamples = simulate_blocks(model_set, null, np.full(batch_size, unit), values, batch_seed)
        g_squared = compute_g_squared(resamples, null, full_models, batch_seed)
        exceedances += (g_squared > observed - G_SQUARED_TOLERANCE).sum(axis=0)
        resample_count += batch_size
    return {"p": (exceedances + 1) / (resample_count + 1), "resamples": resample_count}


def bootstrap_tests(
    tests: pd.DataFrame, model_set: ModelSet, fits: FitsByModel, context: RunContext
) -> tuple[pd.DataFrame, list[str]]:
    """Fill in the missing values of ``p``. Also return a message if any job failed."""
    rows = tests.reset_index(names="unit")
    pending = rows[~rows["chi_squared_valid"] & rows["g_squared"].notna()]
    indices_by_job = {
        (int(subset["unit"].iloc[0]), str(subset["null"].iloc[0]), tuple(subset["full"])): subset.index
        for _, subset in pending.groupby(["unit", "null"], sort=False)
    }
    if not indices_by_job:
        return tests, []
    plan, run_job = model_set.base_plan, partial(_run_bootstrap_job, model_set, fits)
    identity = ("bootstrap", plan.study.trials, plan.options, plan.config.individual, model_set.settings)
    run = context.run_tasks(run_job, indices_by_job, identity, "Bootstrapping the tests")
    for replicate in run.succeeded:
        rows.loc[indices_by_job[replicate.task], "p"] = replicate.values["p"]
        rows.loc[indices_by_job[replicate.task], "resamples"] = int(replicate.values["resamples"])
    return rows.set_index("unit").rename_axis(None), [run.failure_note] if run.failure_note else []
