"""
The type I error rate of the likelihood-ratio tests in `trialwise strategies`, at a nominal 5%.

    python validation/nested_tests.py [CASE...] [--blocks N] [--seed N]

Each case simulates blocks from a null model and fits both models by the package's optimizer. A bootstrap
with 19 resamples rejects if none reaches the observed G-squared, so a block stops at the first that does.
The exit status is 1 if the bootstrap rejects significantly more than 5% (one-sided binomial, 0.01).
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binomtest, chi2

import trialwise
from trialwise.families.category.optimization.nested_fits import NestedFitter
from trialwise.families.category.task import CategoryTask
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.optimization.individual import build_fits_table
from trialwise.replicates.runner import derive_seed
from trialwise.workflows.strategies.likelihood_ratio_tests import (
    G_SQUARED_TOLERANCE,
    compute_g_squared,
    simulate_blocks,
)
from trialwise.workflows.strategies.model_set import ModelSet

ALPHA = 0.05
# 19 resamples in total.
BATCH_SIZES = (1, 2, 4, 12)


class Case(NamedTuple):
    null: str
    full: str
    trial_count: int
    true_values: dict


def make_rule_case(trial_count, noise):
    values = {"criterion": 0.0, "rule_noise": noise, "form": "x-low"}
    return Case("unidimensional", "linear", trial_count, values)


def make_optimal_case(trial_count, noise):
    return Case("optimal", "quadratic", trial_count, {"procedural_noise": noise, "perceptual_share": 0.5})


CASES = {
    "rule-very-consistent": make_rule_case(100, 0.05),
    "rule-consistent": make_rule_case(100, 0.1),
    "rule-consistent-short": make_rule_case(50, 0.2),
    "rule-noisy": make_rule_case(100, 0.6),
    "optimal-consistent": make_optimal_case(100, 0.2),
    "optimal-noisy": make_optimal_case(100, 0.6),
    "guessing-short": Case("guessing", "linear", 50, {"rate_a": 0.5}),
    "guessing-biased": Case("guessing", "linear", 50, {"rate_a": 0.93}),
}


def build_model_set(case, block_count, seed):
    trials = CategoryTask(block_trials=case.trial_count).generate_trials(
        block_count, np.random.default_rng(seed)
    )
    config = {"method": "individual", "strategies": {"models": [case.null, case.full]}}
    plan = trialwise.check(trials.rename(columns={"unit": "participant"}), config=config).plan
    return ModelSet.from_study(plan.study, plan.config)


def run_case(case, block_count, seed):
    """Count the blocks that chi-squared rejects, and those that the bootstrap rejects."""
    model_set, units = build_model_set(case, block_count, seed), np.arange(block_count)
    parameters = model_set.plans[case.null].parameters
    truth = parameters.extract_values(pd.DataFrame([case.true_values] * block_count))
    model_set = simulate_blocks(model_set, case.null, units, truth, seed)
    observed = compute_g_squared(model_set, case.null, (case.full,), seed)[:, 0]
    degrees_of_freedom = len(model_set.plans[case.full].parameters.free) - len(parameters.free)
    chi_squared_count = int((chi2.sf(observed, degrees_of_freedom) < ALPHA).sum())
    plan = model_set.plans[case.null]
    fits = build_fits_table(plan, NestedFitter(load_program(plan.model.stan_file), seed).fit_plan(plan))
    estimates = parameters.extract_values(fits)
    for size in BATCH_SIZES:
        repeated, batch_seed = units.repeat(size), derive_seed(seed, size)
        resamples = simulate_blocks(model_set, case.null, repeated, estimates[repeated], batch_seed)
        resampled = compute_g_squared(resamples, case.null, (case.full,), batch_seed)
        units = units[resampled.reshape(-1, size).max(axis=1) <= observed[units] - G_SQUARED_TOLERANCE]
        if not len(units):
            break
    return {"chi-squared": chi_squared_count, "bootstrap": len(units)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="The default is all.")
    parser.add_argument("--blocks", type=int, default=500, help="Simulated blocks per case.")
    parser.add_argument("--seed", type=int, default=1)
    arguments, failed = parser.parse_args(), []
    for name in arguments.cases or CASES:
        rejections = run_case(CASES[name], arguments.blocks, derive_seed(arguments.seed, name))
        rates = ", ".join(f"{key} {count / arguments.blocks:.1%}" for key, count in rejections.items())
        print(f"{name}: {rates} of {arguments.blocks} blocks", flush=True)
        if binomtest(rejections["bootstrap"], arguments.blocks, ALPHA, alternative="greater").pvalue < 0.01:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
