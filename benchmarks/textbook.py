"""The textbook Stan baseline, through cmdstanpy with CmdStan's default flags and adaptation."""

import shutil
import subprocess
import tempfile
import time

import cmdstanpy
import numpy as np

from benchmarks.baseline import (
    CHAIN_COUNT,
    WARMUP_DRAW_COUNT,
    build_posterior,
    build_stan_data,
    sample_until_converged,
)
from benchmarks.families import get_program_path
from trialwise.base.progress import SILENT
from trialwise.inference.cmdstan.cache import get_cache_directory
from trialwise.inference.cmdstan.installation import find_or_install_cmdstan

_PARAMETERS = ("coefficients", "sds", "z")


def compile_model(plan):
    source_path = get_program_path(plan)
    installation = find_or_install_cmdstan(SILENT)
    cmdstanpy.set_cmdstan_path(str(installation.directory))
    cached_path = get_cache_directory() / "benchmarks" / source_path.name
    executable = cached_path.with_suffix("")
    if not executable.exists() or cached_path.read_text() != source_path.read_text():
        cached_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, cached_path)
        command = installation.build_command("make", "-s", "PRECOMPILED_HEADERS=false", str(executable))
        subprocess.run(command, cwd=installation.directory, check=True, capture_output=True)
    return cmdstanpy.CmdStanModel(exe_file=executable)


def time_gradient(plan, _seed):
    """Time one trajectory whose steps are too small for a U-turn, minus the time to load the data."""
    model = compile_model(plan)
    settings = {"chains": 1, "iter_warmup": 0, "iter_sampling": 1, "adapt_engaged": False, "step_size": 1e-7}
    seconds = []
    for depth in (1, 8):
        start_time = time.perf_counter()
        fit = model.sample(
            build_stan_data(plan), inits=0.1, max_treedepth=depth, show_progress=False, **settings
        )
        seconds.append(time.perf_counter() - start_time)
    step_count = fit.method_variables()["n_leapfrog__"].sum() - 1
    return {"gradient_ms": 1000 * (seconds[1] - seconds[0]) / step_count}


def fit_model(plan, seed):
    """Extend the chains, each with its adapted step size and metric, until they converge."""
    model, data, runs = compile_model(plan), build_stan_data(plan), []
    common_settings = {"chains": CHAIN_COUNT, "show_progress": False}

    def get_chain_draws(run, name):
        values = run.stan_variable(name)
        return values.reshape(CHAIN_COUNT, -1, *values.shape[1:])

    def extend_chains(draw_count):
        if runs:
            inits = [
                {name: get_chain_draws(runs[-1], name)[chain, -1] for name in _PARAMETERS}
                for chain in range(CHAIN_COUNT)
            ]
            settings = {"iter_warmup": 0, "adapt_engaged": False, "inits": inits}
            settings |= {"step_size": list(runs[0].step_size), "inv_metric": list(runs[0].inv_metric)}
        else:
            settings = {"iter_warmup": WARMUP_DRAW_COUNT, "save_warmup": True}
        output_directory = tempfile.mkdtemp(dir=temporary_directory)
        runs.append(
            model.sample(
                data,
                iter_sampling=draw_count,
                seed=seed * 1000 + len(runs),
                output_dir=output_directory,
                **common_settings,
                **settings,
            )
        )
        concatenated = [
            np.concatenate([get_chain_draws(run, name) for run in runs], axis=1)
            for name in ("coefficients", "sds", "eta")
        ]
        return build_posterior(plan, *concatenated)

    with tempfile.TemporaryDirectory() as temporary_directory:
        result = sample_until_converged(extend_chains)
        step_column = runs[0].column_names.index("n_leapfrog__")
        gradient_count = sum(run.draws(inc_warmup=run is runs[0])[..., step_column].sum() for run in runs)
    return result | {"gradients": int(gradient_count)}


TASKS = {"gradient": time_gradient, "fit": fit_model}
