"""Synthetic category studies, and helpers that run the Stan functions and the oracles on them."""

from functools import cache

import numpy as np
import pandas as pd

from tests.families.category import oracles
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.inference.posterior.decision_bounds import compute_decision_bounds
from trialwise.workflows.inputs import build_plan, read_study

load_cached_program = cache(load_program)


def generate_study(seed=0, lengths=(30, 12, 30), missed_rate=0.1):
    """Generate a block for each of ``lengths``, with unequal variances and 80% correct responses."""
    rng, trial_count = np.random.default_rng(seed), sum(lengths)
    is_b = np.arange(trial_count) % 2
    x = 100 + 25 * is_b + rng.normal(0, 10 + 10 * is_b)
    y = 0.5 * x + 70 - 25 * is_b + rng.normal(0, 9, trial_count)
    responds_b = np.where(rng.random(trial_count) < 0.8, is_b, 1 - is_b)
    labels = np.array(["A", "B"], dtype=object)
    return pd.DataFrame(
        {
            "participant": np.repeat([f"P{index}" for index in range(len(lengths))], lengths),
            "trial": np.concatenate([np.arange(1, length + 1) for length in lengths]),
            "x": x,
            "y": y,
            "category": labels[is_b],
            "response": np.where(rng.random(trial_count) < missed_rate, None, labels[responds_b]),
        }
    )


def plan_study(trials, model, shared_units=False, **config):
    config = load_config(
        {"model": model, "method": "individual", "task": {"shared_units": shared_units}} | config
    )
    return build_plan(read_study(trials, config), config)


def sample_fits(plan, rng):
    """Draw each block's parameters, with enough noise for the oracles to keep their precision."""
    ranges = {"weight": (0.1, 0.9), "share": (0.05, 0.95), "rate": (0.1, 0.9), "angle": (-179, 179)}
    ranges |= {"noise": (0.8, 2), "width": (0.3, 1.5)}
    columns = []
    for name in plan.parameters.names:
        lower, upper = next((bounds for keyword, bounds in ranges.items() if keyword in name), (-1, 1))
        columns.append(rng.uniform(lower, upper, len(plan.study.units)))
    return plan.reported_parameters.tabulate_values(np.column_stack(columns))


def evaluate_likelihood(plan, fits):
    """Return each block's log-likelihood and gradient at ``fits``, which has the columns of fits.csv."""
    parameters, units = plan.parameters, plan.study.trials["unit"].to_numpy()
    program = load_cached_program(plan.model.stan_file)
    with open_likelihood(program, parameters.extended_parameters, plan.encoded_trials, units) as likelihood:
        log_lik, gradient = likelihood.evaluate_values(parameters.extract_values(fits)[None])
    return log_lik[0], gradient[0, :, : len(parameters.free)]


def compute_regressors(plan, fits):
    program, parameters = load_cached_program(plan.model.stan_file), plan.parameters
    arguments = (program, parameters.extended_parameters, plan.options, plan.study.trials)
    return compute_trial_moments(*arguments, parameters.extract_values(fits)[None])[0]


def compute_oracle_probabilities(plan, fits):
    """Return every trial's probability of the response A."""
    bounds = compute_decision_bounds(plan, fits)
    options = plan.options.model_dump(include={"competition", "sharpness"})
    probabilities = []
    for unit, trials in plan.study.trials.groupby("unit"):
        points, unit_bounds = trials[["x", "y"]].to_numpy(), bounds[bounds.index == unit].to_dict("records")
        probabilities.append(oracles.compute_probability_a(points, unit_bounds, fits.iloc[unit], **options))
    return np.concatenate(probabilities)


def compute_oracle_log_lik(plan, fits):
    trials, probability_a = plan.study.trials, compute_oracle_probabilities(plan, fits)
    responds_a = trials["response"] == trials["category"].cat.categories[0]
    probabilities = np.where(responds_a, probability_a, 1 - probability_a)
    return np.bincount(trials["unit"], np.log(np.where(trials["response"].isna(), 1, probabilities)))
