"""Measurements of trialwise that its command line does not report."""

import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.progress import SILENT
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.approximation.initialization import create_prior_approximation
from trialwise.inference.cmdstan.program import NutsRunSpec, load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.mcmc.convergence import diagnose_posterior
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.labeling import build_posterior_dataset
from trialwise.inference.mcmc.reparameterization import build_initial_reparameterization
from trialwise.inference.mcmc.sampling import SamplingResult
from trialwise.inference.mcmc.stan_data import build_sampling_data, pack_sampling_trials
from trialwise.workflows.estimation.api import build_fit

_EMPTY_STATISTICS = dict.fromkeys(("gradients", "restarts", "target_acceptance", "split_participants"), 0)


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_gradient(plan, _seed):
    """Time one trajectory whose steps are too small for a U-turn, minus the time to load the data."""
    hierarchy, thread_count = Hierarchy(plan.design, plan.parameters), plan.config.sampler.threads
    reparameterization = build_initial_reparameterization(hierarchy, create_prior_approximation(hierarchy))
    packed_trials = pack_sampling_trials(
        plan.study.trials["unit"].to_numpy(), reparameterization.augmentation, thread_count
    )
    initial_values = {
        "raw_coefficients": np.zeros(len(reparameterization.model.coefficients)),
        "raw_sds": np.full(len(hierarchy.sd_prior_scale), 0.3),
        "spreads": np.zeros(len(hierarchy.sd_contrast_prior_sd)),
        "raw_own": np.zeros(hierarchy.has_effect.sum()),
    }
    seconds, outputs, inverse_metric = [], {}, np.ones(sum(map(len, initial_values.values())))
    with load_program(plan.model.stan_file, thread_count=thread_count).bind_data(
        build_sampling_data(plan.encoded_trials, packed_trials, reparameterization)
    ) as runner:
        for depth in (1, 9):
            start_time = time.perf_counter()
            runner.run_chains(
                {0: NutsRunSpec(initial_values, 1, 1, 1e-7, inverse_metric, max_depth=depth)},
                outputs.__setitem__,
                SILENT,
            )
            seconds.append(time.perf_counter() - start_time)
    return {"gradient_ms": 1000 * (seconds[1] - seconds[0]) / (outputs[0]["n_leapfrog__"].item() - 1)}


def time_batch(plan, _seed, set_count=200):
    """Time every unit's log-likelihood and gradient at ``set_count`` sets of values, in one call."""
    program, units = load_program(plan.model.stan_file), plan.study.trials["unit"].to_numpy()
    with open_likelihood(program, plan.parameters, plan.encoded_trials, units) as likelihood:
        start_time = time.process_time() + _get_child_cpu_seconds()
        likelihood.evaluate_values(
            np.full((set_count, len(plan.study.units), len(plan.parameters.free)), 0.3)
        )
        return {
            "ms_per_set": 1000 * (time.process_time() + _get_child_cpu_seconds() - start_time) / set_count
        }


def run_postprocessing(plan, seed, draw_count=1000):
    """Run every step after sampling on four chains of random draws, to measure a large study's memory."""
    hierarchy, rng = Hierarchy(plan.design, plan.parameters), np.random.default_rng(seed)
    sizes = map(
        len, (hierarchy.coefficient_prior[0], hierarchy.sd_prior_scale, hierarchy.sd_contrast_prior_sd)
    )
    eta = rng.standard_normal(
        (4, draw_count, len(plan.study.units), hierarchy.free_parameter_count), np.float32
    )
    synthetic_draws = Draws(
        *(rng.random((4, draw_count, size)) for size in sizes), eta, np.zeros((4, draw_count, 7))
    )
    posterior = build_posterior_dataset(plan, synthetic_draws)
    diagnostics = pd.concat(
        [diagnose_posterior(posterior, level) for level in ("group", "individual")], ignore_index=True
    )
    plan = replace(plan, config=plan.config.model_copy(update={"seed": seed}))
    fit = build_fit(
        plan,
        load_program(plan.model.stan_file),
        SamplingResult(synthetic_draws, diagnostics, _EMPTY_STATISTICS),
        seed,
    )
    with tempfile.TemporaryDirectory() as output_directory:
        fit.write_files(Path(output_directory))
    return {}


TASKS = {"gradient": time_gradient, "batch": time_batch, "after_sampling": run_postprocessing}
