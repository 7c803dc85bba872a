"""Code shared by both baselines: trialwise's design, priors and convergence criteria."""

import sys

import numpy as np
import xarray as xr

from benchmarks.families import MODULES
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.mcmc.convergence import (
    describe_violations,
    diagnose_posterior,
    estimate_draw_multiplier,
)
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.labeling import build_posterior_dataset

CHAIN_COUNT = 4
# Half of Stan's default, which is enough here and so favors the baselines.
WARMUP_DRAW_COUNT = 500
MAX_DRAW_COUNT = 10_000


def build_stan_data(plan):
    """Build a baseline's data, with 1-based indices and a column of priors per parameter."""
    design, trials = plan.design, plan.study.trials
    last_trials, hierarchy = np.cumsum(np.bincount(trials["unit"])), Hierarchy(design, plan.parameters)
    means, sds = (
        values.reshape(-1, hierarchy.free_parameter_count) for values in hierarchy.coefficient_prior
    )
    return {
        "n_people": design.participant_index.max() + 1,
        "n_sessions": len(last_trials),
        "n_trials": len(trials),
        "n_columns": design.fixed_effects_matrix.shape[1],
        "n_own": design.random_effects_matrix.shape[1],
        "person": design.participant_index + 1,
        "first": np.append(0, last_trials[:-1]) + 1,
        "last": last_trials,
        "design": design.fixed_effects_matrix,
        "own_design": design.random_effects_matrix,
        "coefficient_mean": means,
        "coefficient_sd": sds,
        # With over two levels, trialwise shares an SD among a factor's columns: compare only gradient times.
        "sd_scale": hierarchy.sd_prior_scale[hierarchy.effect_sd_indices].reshape(
            -1, hierarchy.free_parameter_count
        ),
        "lower_bound": plan.parameters.offset,
        "span": plan.parameters.span,
    } | MODULES[plan.study.family.name].build_trial_data(plan)


def build_posterior(plan, coefficients, sds, eta) -> xr.Dataset:
    """Label arrays of shape (chains, draws, rows, parameters)."""
    chain_count, draw_count = sds.shape[:2]
    flattened = [values.reshape(chain_count, draw_count, -1) for values in (coefficients, sds)]
    empty = np.zeros((chain_count, draw_count, 0))
    return build_posterior_dataset(plan, Draws(*flattened, empty, eta, empty))


def sample_until_converged(extend_chains):
    """Call ``extend_chains(draw_count)``, which returns the posterior so far, until R-hat and ESS pass.

    A baseline is exempt from the divergence criterion, which would cost it a second run.
    """
    additional_draw_count = 250
    while True:
        posterior = extend_chains(additional_draw_count)
        draw_count, diagnostics = posterior.sizes["draw"], diagnose_posterior(posterior, "group")
        required_ratio = estimate_draw_multiplier(diagnostics)
        print(
            f"{draw_count} draws per chain: convergence needs {required_ratio:.2f} times that",
            file=sys.stderr,
        )
        if not describe_violations(diagnostics, 0):
            diagnostics = diagnose_posterior(posterior, "individual")
        if not describe_violations(diagnostics, 0) or draw_count >= MAX_DRAW_COUNT:
            means = posterior["coefficients"].mean(("chain", "draw")).to_numpy().ravel().tolist()
            return {"converged": not describe_violations(diagnostics, 0), "draws": draw_count, "means": means}
        multiplier = estimate_draw_multiplier(diagnostics) if (diagnostics["level"] == "group").any() else 1
        additional_draw_count = int(np.clip(draw_count * (multiplier - 1) / 2, draw_count / 8, draw_count))
