"""
Simulation-based calibration passes for the models as they are, and fails when two learning rates are swapped.

    python validation/calibration.py [CASE...] [--out DIR] [--replicates N] [--scheduler ADDRESS]

A case is a config in validation/calibration/, or its name with "-swapped". Replicates are saved in --out, so
a run resumes. The exit status is 1 unless every case has its expected verdict.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from trialwise.cli.terminal import open_terminal_progress
from trialwise.spec.settings import CalibrationSettings
from trialwise.workflows.calibration.api import run_calibration
from trialwise.workflows.calibration.result import Calibration
from trialwise.workflows.context import run_workflow
from trialwise.workflows.experiments.sources import load_experiment_source

LEARNING_RATES = {"q-learning": ("alpha_gain", "alpha_loss"), "parallel-rl": ("alpha_c_pos", "alpha_c_neg")}
CASES = [name + suffix for name in LEARNING_RATES for suffix in ("", "-swapped")]
# A misspecification this large is detected with few replicates.
REPLICATE_COUNT, SWAPPED_REPLICATE_COUNT = 200, 30


def swap_parameters(first, second, plan):
    """Return the plan with two parameters exchanged in its likelihood."""
    replacements = {first: second, second: first}
    theta_names = tuple(replacements.get(name, name) for name in plan.model.theta_names)
    return replace(
        plan, parameters=replace(plan.parameters, model=replace(plan.model, theta_names=theta_names))
    )


def check_case(case, arguments, progress):
    name, is_swapped = case.removesuffix("-swapped"), case.endswith("-swapped")
    source = load_experiment_source(Path(__file__).with_suffix("") / f"{name}.toml", None, None)
    replicate_count = arguments.replicates or (SWAPPED_REPLICATE_COUNT if is_swapped else REPLICATE_COUNT)
    plan_transform = partial(swap_parameters, *LEARNING_RATES[name]) if is_swapped else None
    result = run_workflow(
        Calibration,
        partial(run_calibration, source, CalibrationSettings(replicates=replicate_count), plan_transform),
        arguments.out / case,
        overwrite=True,
        progress=progress,
        seed=source.config.seed,
        keep=arguments.out / "replicates",
        scheduler=arguments.scheduler,
    )
    print(f"\n{case}:", *result.findings, *result.status_summary, sep="\n")
    table = result.calibration.sort_values("p")
    print(table[(table["p"].rank() <= 5) | (table["parameter"] == "")].round(4).to_string(index=False))
    return result.verdict == ("failed" if is_swapped else "passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=CASES, help="All, unless some are named.")
    parser.add_argument("--out", type=Path, default=Path("results-calibration"))
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--scheduler")
    arguments = parser.parse_args()
    with open_terminal_progress() as progress:
        failures = [case for case in arguments.cases or CASES if not check_case(case, arguments, progress)]
    sys.exit(f"Unexpected verdicts: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
