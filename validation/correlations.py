"""Check the clinical correlations of a hierarchical fit against simulated truth.

    python validation/correlations.py [--replicates N] [--seed N]

Each replicate draws true values and a measure with correlation `rho`, and observes the values with normal
noise whose SD differs between participants. The hierarchical posterior (intercept, optional covariate,
random-effect SD) is sampled exactly, so Stan is not needed. The exit status is 1 if null correlations exceed
BF10 of 3 more than 5% of the time, if a reliable `rho` of 0.5 exceeds it in under 80% of the replicates with
60 participants, or if 95% credible intervals cover the truth in under 90%.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from trialwise.replicates.runner import derive_seed
from trialwise.stats.correlations import compute_correlation_log_bf
from trialwise.stats.latent_correlations import estimate_latent_correlation

DRAW_COUNT = 400
SD_GRID = np.linspace(0.01, 3, 150)


class Case(NamedTuple):
    """`confounded`: the formula has a covariate without a true effect, and the measure correlates with it."""

    participant_count: int
    reliability: float
    rho: float
    confounded: bool = False
    skewed: bool = False


CASES = [
    *(
        Case(participant_count, reliability, 0)
        for participant_count in (16, 60)
        for reliability in (0.05, 0.5, 0.9)
    ),
    Case(30, 0.2, 0, confounded=True),
    Case(30, 0.5, 0, skewed=True),
    Case(30, 0.9, 0.5),
    *(Case(60, reliability, 0.5) for reliability in (0.05, 0.5, 0.9)),
]


def sample_posterior(observed, noise_sd, design, rng):
    """Sample participants' values, with a flat prior on the coefficients and half-N(0, 1) on the SD."""
    weights = 1 / (SD_GRID[:, None] ** 2 + noise_sd**2)
    covariance = np.linalg.inv(np.einsum("gi,ij,ik->gjk", weights, design, design))
    coefficients = np.einsum("gjk,gk->gj", covariance, (weights * observed) @ design)
    squares = weights * (observed - coefficients @ design.T) ** 2
    log_density = (np.log(weights) - squares).sum(axis=1) + np.linalg.slogdet(covariance)[1] - SD_GRID**2
    indices = rng.choice(len(SD_GRID), DRAW_COUNT, p=softmax(log_density / 2))
    errors = np.linalg.cholesky(covariance)[indices] @ rng.standard_normal((DRAW_COUNT, design.shape[1], 1))
    predicted = (coefficients[indices] + errors[..., 0]) @ design.T
    gain = SD_GRID[indices, None] ** 2 * weights[indices]
    return rng.normal(predicted + gain * (observed - predicted), np.sqrt(gain) * noise_sd)


def run_replicate(case, rng):
    participant_count = case.participant_count
    truth, residual, covariate = rng.standard_normal((3, participant_count))
    measure = case.rho * truth + np.sqrt(1 - case.rho**2) * residual
    covariates = np.empty((participant_count, 0))
    if case.confounded:
        measure, covariates = measure + covariate, covariate[:, None]
    noise_sd = np.sqrt(1 / case.reliability - 1) * rng.uniform(0.6, 1.4, participant_count)
    design = np.column_stack([np.ones(participant_count), covariates])
    draws = sample_posterior(rng.normal(truth, noise_sd), noise_sd, design, rng)
    if case.skewed:
        draws, measure = ndtr(draws - 1.5), np.exp(measure / 2)
    result = estimate_latent_correlation(draws, measure, covariates)
    point_bf = np.exp(
        compute_correlation_log_bf(np.corrcoef(np.median(draws, axis=0), measure)[0, 1], participant_count)
    )
    return {
        "bf>3": result["bf"] > 3,
        "bf<1/3": result["bf"] < 1 / 3,
        "coverage": result["lower"] < case.rho < result["upper"],
        "mean_rho": result["rho"],
        "mean_r": result["r"],
        "medians_bf>3": point_bf > 3,
        "medians_bf<1/3": point_bf < 1 / 3,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments, rows = parser.parse_args(), []
    for index, case in enumerate(CASES):
        rng = np.random.default_rng(derive_seed(arguments.seed, index))
        results = pd.DataFrame(run_replicate(case, rng) for _ in range(arguments.replicates))
        rows.append(case._asdict() | results.mean().to_dict())
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False))
    print("The `medians_` columns treat posterior medians as exact, for comparison.")
    checks = {
        "null rate": table.query("rho == 0")["bf>3"] <= 0.05,
        "power": table.query("rho > 0 and reliability == 0.9 and participant_count == 60")["bf>3"] >= 0.8,
        "coverage": table["coverage"] >= 0.9,
    }
    failed_checks = [name for name, passed in checks.items() if not passed.all()]
    sys.exit(f"Failed: {', '.join(failed_checks)}" if failed_checks else 0)


if __name__ == "__main__":
    main()
