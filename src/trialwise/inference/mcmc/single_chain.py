"""The approximate fit: one short NUTS chain, for many simulated studies and never for a real one.

The chain samples the exact posterior, so it differs from a full fit by Monte Carlo error. A Gaussian
likelihood would be faster, but it underestimates the random-effect SDs, and with them the effects' posterior
SDs. validation/approximation.py checks its agreement with full sampling.
"""

from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats

from trialwise.base.progress import SILENT
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.approximation.initialization import fit_gaussian_approximation
from trialwise.inference.cmdstan.processes import ProcessError
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import Likelihood, open_plan_likelihood
from trialwise.inference.mcmc.checkpoints import CheckpointedRunner
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.nuts import Chains
from trialwise.inference.mcmc.reparameterization import (
    build_initial_reparameterization,
    draw_initial_position,
    fit_reparameterization,
)
from trialwise.study.plan import Plan

# Monte Carlo error averages out over studies, so one study needs far fewer draws than a real fit.
MIN_ESS = 50
_MAX_DIVERGENCE_RATE = 0.02
_TUNING_ITERATIONS, _EXPLORATION_ITERATIONS = 15, 50
_DRAWS_PER_SEGMENT, _MAX_SEGMENT_COUNT = 300, 4
_TARGET_ACCEPTANCE, _MAX_TREE_DEPTH = 0.85, 5
_MIN_VARIANCE_RATIO = 2.0
# About the ESS of an effect in a full fit, so that Bayes factors become bounds at similar values.
_SMOOTHED_DRAW_COUNT = 2000
# In posterior SDs.
_KERNEL_BANDWIDTH = 0.5


def sample_single_chain(
    plan: Plan, program: Program, rng: np.random.Generator, effects_only: bool = False
) -> Draws | None:
    """Sample one NUTS chain until every coefficient has a bulk ESS of `MIN_ESS`.

    Parameters
    ----------
    effects_only : bool
        Exempt the intercepts, which mix slowly where parameters trade off.

    Returns
    -------
    Draws or None
        None if the chain fails, diverges too often or reaches its draw limit first.
    """
    with open_plan_likelihood(plan, program) as likelihood:
        try:
            return _run_chain(plan, program, likelihood, rng, effects_only)
        except (ProcessError, np.linalg.LinAlgError, FloatingPointError):
            return None


def _run_chain(
    plan: Plan, program: Program, likelihood: Likelihood, rng: np.random.Generator, effects_only: bool
) -> Draws | None:
    hierarchy = Hierarchy(plan.design, plan.parameters)
    with np.errstate(over="raise"):
        approximation = fit_gaussian_approximation(hierarchy, likelihood, rng, SILENT)
    initial = build_initial_reparameterization(hierarchy, approximation)
    # The metric from few draws is often too small, and the chain would then move too slowly to correct it.
    min_variances = _MIN_VARIANCE_RATIO * initial.inverse_metric
    position = draw_initial_position(initial, approximation, rng)
    chains = Chains(plan, program, [position], rng, CheckpointedRunner(None, SILENT))
    with chains.open_kernel(initial) as kernel:
        kernel.adapt_step_size(_TUNING_ITERATIONS, _TARGET_ACCEPTANCE, _MAX_TREE_DEPTH)
        draws = kernel.adapt_step_size(_EXPLORATION_ITERATIONS, _TARGET_ACCEPTANCE, _MAX_TREE_DEPTH)
    segments: list[Draws] = []
    for segment_index in range(_MAX_SEGMENT_COUNT):
        # Every reparameterization has the same posterior, so the segments can be pooled.
        refitted = fit_reparameterization(initial.augmentation, likelihood, draws, rng, segment_index > 0)
        inverse_metric = np.maximum(refitted.inverse_metric, min_variances)
        with chains.open_kernel(replace(refitted, inverse_metric=inverse_metric)) as kernel:
            kernel.adapt_step_size(_TUNING_ITERATIONS, _TARGET_ACCEPTANCE, _MAX_TREE_DEPTH)
            kernel.adapt_metric()
            kernel.adapt_step_size(_TUNING_ITERATIONS, _TARGET_ACCEPTANCE, _MAX_TREE_DEPTH)
            segments.append(kernel.sample_draws(_DRAWS_PER_SEGMENT, _MAX_TREE_DEPTH))
        draws = Draws.concatenate(segments)
        if _has_converged(draws, start_index=hierarchy.free_parameter_count if effects_only else 0):
            return draws
    return None


def _has_converged(draws: Draws, start_index: int) -> bool:
    ess = array_stats.ess(np.moveaxis(draws.coefficients[..., start_index:], 2, 0), method="bulk")
    return bool(ess.min() >= MIN_ESS and draws.get_statistic("diverging").mean() <= _MAX_DIVERGENCE_RATE)


def smooth_draws(draws: Draws, rng: np.random.Generator) -> Draws:
    """Resample the draws, with the coefficients from a kernel density estimate.

    A few hundred draws can only bound BF10, often below the threshold, which would understate power. The
    kernels are shrunk toward the mean, so every contrast keeps its mean and SD.
    """
    mean = draws.pooled_coefficients.mean(axis=0)
    deviations = draws.pooled_coefficients - mean
    # The transpose of R is a square root of the covariance, even if that is singular.
    covariance_root = np.linalg.qr(deviations / np.sqrt(len(deviations) - 1), mode="r")
    noise = rng.standard_normal((_SMOOTHED_DRAW_COUNT, len(covariance_root))) @ covariance_root
    indices = np.linspace(0, len(deviations), _SMOOTHED_DRAW_COUNT, endpoint=False).astype(int)
    indices = rng.permutation(indices)
    coefficients = mean + np.sqrt(1 - _KERNEL_BANDWIDTH**2) * deviations[indices] + _KERNEL_BANDWIDTH * noise
    rows = np.divmod(indices, len(draws))
    return Draws.from_arrays(coefficients, draws.sds[rows], draws.log_sd_contrasts[rows], draws.eta[rows])
