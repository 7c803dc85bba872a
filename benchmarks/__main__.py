"""Measure every figure in docs/performance.md. Run it on an idle Linux machine; it takes about two hours.

Each measurement is saved in --out as it ends, and is not repeated while it is there.
"""

import argparse
import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

import trialwise
from benchmarks import studies, textbook
from benchmarks.families import FAMILY_CASES
from benchmarks.measure import measure_command
from trialwise.bundled import bundled
from trialwise.inference.cmdstan.program import load_program

CLASSIC_CONFIG, DEFAULT_CONFIG = (Path(__file__).with_name(f"{name}.toml") for name in ("classic", "default"))
FULL_STUDY = Path("card-sorting-simulated", "study.csv")
TRIALWISE_COMMAND = (sys.executable, "-m", "trialwise")


def compile_programs(study, config, include_baseline=False):
    """Compile in advance, since compilation occurs once per machine and is excluded from the figures."""
    plan = trialwise.check(study, config=config).plan
    load_program(plan.model.stan_file, thread_count=plan.config.sampler.threads)
    if include_baseline:
        textbook.compile_model(plan)


class BenchmarkRunner:
    def __init__(self, output_directory):
        self.output_directory, self.rows = output_directory, {}

    def measure_once(self, name, run):
        result_path = self.output_directory / f"{name}.json"
        if not result_path.exists():
            print(f"Measuring {name}", file=sys.stderr)
            result_path.write_text(json.dumps(run()))
        self.rows[name] = json.loads(result_path.read_text())
        return self.rows[name]

    def measure_cli(self, name, *arguments):
        return self.measure_once(name, lambda: measure_command([*TRIALWISE_COMMAND, *arguments])[0])

    def measure_job(self, case, method, task, study, config=CLASSIC_CONFIG):
        def run():
            compile_programs(study, config, include_baseline=method == "textbook")
            usage, output = measure_command(
                [sys.executable, "-m", "benchmarks.job", method, task, study, config, 1]
            )
            return usage | json.loads(output.splitlines()[-1])

        return self.measure_once(f"{case} {method} {task}", run)

    def measure_estimate(self, case, study, config, seed=1):
        name = f"{case} estimate {seed}"
        fit_directory = self.output_directory / name

        def run():
            compile_programs(study, config)
            options = ["--config", config, "--seed", seed, "--out", fit_directory, "--overwrite"]
            usage, _ = measure_command([*TRIALWISE_COMMAND, "estimate", study, *options], exit_codes=(0, 3))
            fit = trialwise.load(fit_directory)
            draw_count = fit.idata["posterior"].sizes["draw"]
            return usage | {
                "converged": fit.converged,
                "gradients": int(fit.idata.attrs["gradients"]),
                "draws": draw_count,
            }

        return self.measure_once(name, run)

    def extrapolate_baselines(self, case, study, trialwise_seconds, baseline_gradient_count):
        """Multiply each baseline's gradient time by the gradient count of the non-centered baseline fit."""
        for method in ("textbook", "numpyro_scan"):
            gradient_ms = self.measure_job(case, method, "gradient", study)["gradient_ms"]
            seconds = gradient_ms / 1000 * baseline_gradient_count
            self.rows[f"{case} {method} extrapolated"] = {
                "cpu_s": seconds,
                "cpu_ratio": seconds / trialwise_seconds,
            }


def run_family_case(case, runner, data_directory):
    """Fit with both programs. ``max_mean_difference`` compares their means, in posterior SDs."""
    study, settings = FAMILY_CASES[case](data_directory)
    config = runner.output_directory / f"{case}.toml"
    config.write_text(tomli_w.dumps(settings))
    trialwise_seconds = runner.measure_estimate(case, study, config)["cpu_s"]
    for method in ("product", "textbook"):
        runner.measure_job(case, method, "gradient", study, config)
    row = runner.measure_job(case, "textbook", "fit", study, config)
    fit = trialwise.load(runner.output_directory / f"{case} estimate 1")
    draws = fit.idata["posterior"]["coefficients"].to_numpy()
    differences = (draws.mean(axis=(0, 1)).ravel() - row["means"]) / draws.std(axis=(0, 1)).ravel()
    row |= {"cpu_ratio": row["cpu_s"] / trialwise_seconds, "max_mean_difference": np.abs(differences).max()}


def count_baseline_gradients(runner, data_directory):
    return runner.measure_job("full", "numpyro_scan", "fit", data_directory / FULL_STUDY)["gradients"]


def run_full_case(runner, data_directory):
    study = data_directory / FULL_STUDY
    seconds = [runner.measure_estimate("full", study, CLASSIC_CONFIG, seed)["cpu_s"] for seed in (1, 2, 3)]
    runner.measure_estimate("full default", study, DEFAULT_CONFIG)
    runner.measure_job("full", "product", "gradient", study)
    gradient_count = count_baseline_gradients(runner, data_directory)
    runner.extrapolate_baselines("full", study, np.median(seconds), gradient_count)


def run_other_case(runner, data_directory):
    """Fit other true effects in the same design, reusing the baseline's gradient count."""
    study = bundled("data") / "paper-size.csv"
    gradient_count = count_baseline_gradients(runner, data_directory)
    trialwise_seconds = runner.measure_estimate("other", study, CLASSIC_CONFIG)["cpu_s"]
    runner.extrapolate_baselines("other", study, trialwise_seconds, gradient_count)


def run_small_case(runner, _data_directory):
    study = studies.write_small_study(runner.output_directory)
    trialwise_seconds = runner.measure_estimate("small", study, CLASSIC_CONFIG)["cpu_s"]
    for method in ("textbook", "numpyro_scan"):
        row = runner.measure_job("small", method, "fit", study)
        row["cpu_ratio"] = row["cpu_s"] / trialwise_seconds


def run_difficult_case(case, study_name, runner, data_directory):
    """Fit with the defaults. Time only the gradient of textbook Stan, whose fit would take too long."""
    study, empty_config = data_directory / study_name / "study.csv", runner.output_directory / "empty.toml"
    empty_config.touch()
    runner.measure_estimate(case, study, empty_config)
    for method in ("product", "textbook"):
        runner.measure_job(case, method, "gradient", study, empty_config)


def run_scale_case(runner, data_directory):
    study = data_directory / FULL_STUDY
    tenfold_study = studies.write_repeated_study(study, 10, runner.output_directory)
    threads_config = runner.output_directory / "threads.toml"
    threads_config.write_text(CLASSIC_CONFIG.read_text() + "[sampler]\nthreads = 2\n")
    runner.measure_job("full", "product", "gradient", study)
    runner.measure_job("full on two threads", "product", "gradient", study, threads_config)
    runner.measure_job("tenfold", "product", "gradient", tenfold_study)
    runner.measure_job("tenfold", "product", "after_sampling", tenfold_study)


def run_commands_case(runner, data_directory):
    study, directory = data_directory / FULL_STUDY, runner.output_directory
    runner.measure_cli("help", "--help")
    runner.measure_cli("check", "check", study)
    runner.measure_cli("check a million rows", "check", studies.write_repeated_study(study, 43, directory))
    runner.measure_cli("behavior", "behavior", study, "--out", directory / "behavior", "--overwrite")
    runner.measure_estimate("full", study, CLASSIC_CONFIG)
    fit_directory = directory / "full estimate 1"
    runner.measure_cli("report", "report", fit_directory)
    options = ["--out", directory / "regressors", "--overwrite"]
    runner.measure_cli("regressors", "regressors", fit_directory, *options)
    runner.measure_job("full", "product", "batch", study)
    real_study = data_directory / "card-sorting-bishara" / "study.csv"
    config = bundled("configs") / "bishara2010.toml"
    compile_programs(real_study, config)
    options = ["--config", config, "--method", "individual", "--out", directory / "individual", "--overwrite"]
    runner.measure_cli("individual", "estimate", real_study, *options)


CASES = {
    "full": run_full_case,
    "other": run_other_case,
    "small": run_small_case,
    "scale": run_scale_case,
    "commands": run_commands_case,
    "real": partial(run_difficult_case, "real", "card-sorting-bishara"),
    "category": partial(run_difficult_case, "category", "category-crossley"),
    **{name: partial(run_family_case, name) for name in FAMILY_CASES},
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("results-benchmark"))
    parser.add_argument("--data", type=Path, default=os.environ.get("TRIALWISE_CHECK_DATA"))
    arguments = parser.parse_args()
    if unknown_cases := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown_cases)}")
    selected_cases = arguments.cases or list(CASES)
    if arguments.data is None and any(
        name != "small" and not name.endswith("-example") for name in selected_cases
    ):
        parser.error("all cases but `small` and the examples need --data: see docs/validation.md")
    arguments.out.mkdir(parents=True, exist_ok=True)
    runner = BenchmarkRunner(arguments.out)
    for name in selected_cases:
        CASES[name](runner, arguments.data)
    table = pd.DataFrame.from_dict(runner.rows, orient="index").drop(columns="means", errors="ignore")
    print(table.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
