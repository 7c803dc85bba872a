"""Check the clock models against a laboratory's fits of 24 participants (clock-hallquist).

    TRIALWISE_CHECK_DATA=DIRECTORY python validation/clock.py [CHECK...]

The exit status is 1 if a check fails.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import pandas as pd

import trialwise
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.trial_values import compute_trial_moments

MODELS = ("clock", "clock-sticky")
MAX_PREDICTION_ERROR, MAX_SECONDS = 0.01, 20
# Relative. Equal sums of squared errors near 1e8 differ in their last digits.
SSE_TOLERANCE = 1e-9


def build_reference_config(model, **options):
    """Use the reference's bounds and, like the reference, treat no trial as a timeout."""
    bounds = {"k": (100, 4000), "alpha_go": (0.01, 5), "alpha_nogo": (0.01, 5)}
    bounds |= {"nu": (0, 100)} if model == "clock" else {"epsilon": (-100_000, 100_000)}
    # The laboratory's sticky fits take each block's first response as a change from 0 ms.
    options = {"first_change": "none" if model == "clock" else "from-zero"} | options
    settings = {"bounds": bounds, "options": options, "task": {"detect_timeouts": False}}
    return {"model": model, "method": "individual", "seed": 1, **settings}


def read_reference_fits(study_directory, model):
    fits = pd.read_csv(study_directory / "reference-fits.csv", dtype={"participant": str})
    return fits[fits["model"] == model].set_index("participant")


def compute_prediction_errors(study_directory, model, **options):
    """Return the predictions at the reference parameters minus the reference predictions."""
    plan = trialwise.check(
        study_directory / "study.csv", config=build_reference_config(model, **options)
    ).plan
    values = read_reference_fits(study_directory, model).assign(noise=1).loc[plan.study.units["participant"]]
    program, value_sets = load_program(plan.model.stan_file), values[plan.parameters.names].to_numpy()[None]
    regressors, _ = compute_trial_moments(
        program, plan.parameters, plan.options, plan.study.trials, value_sets
    )
    stored = pd.read_csv(study_directory / "reference-predictions.csv", dtype={"participant": str})
    reference = plan.study.to_frame()[["participant", "trial"]].astype({"participant": str}).merge(stored)
    return (regressors["predicted_rt"] - reference[model])[plan.encoded_trials.is_scored]


def compute_sse_ratios(study_directory, model, **options):
    """Return the ratio of each participant's minimum sum of squared errors to the reference's."""
    fits = trialwise.estimate(
        study_directory / "study.csv", config=build_reference_config(model, **options)
    ).fits
    return fits.set_index("participant")["sse"] / read_reference_fits(study_directory, model)["sse"]


def check_predictions(study_directory):
    for model in MODELS:
        errors = compute_prediction_errors(study_directory, model).abs()
        print(f"{model}: {len(errors):,} predictions, largest difference {errors.max(skipna=False):.4f} ms")
        yield errors.max(skipna=False) < MAX_PREDICTION_ERROR
    errors = compute_prediction_errors(study_directory, "clock-sticky", first_change="none").abs()
    mismatch_count = (errors > MAX_PREDICTION_ERROR).sum()
    print(f'clock-sticky with first_change = "none": {mismatch_count} differ, by up to {errors.max():.0f} ms')


def check_least_squares(study_directory):
    for model in MODELS:
        start_time = time.perf_counter()
        ratios = compute_sse_ratios(study_directory, model)
        seconds = time.perf_counter() - start_time
        print(
            f"{model}: sse is {ratios.min():.6f} to {ratios.max():.9f} times the reference's, and lower by "
            f"over 0.01% for {(ratios < 0.9999).sum()} of {len(ratios)} participants; {seconds:.1f} s"
        )
        yield (ratios <= 1 + SSE_TOLERANCE).all() and (model != "clock" or seconds < MAX_SECONDS)
    ratios = compute_sse_ratios(study_directory, "clock-sticky", first_change="none")
    print(f'clock-sticky with first_change = "none": sse is {ratios.min():.4f} to {ratios.max():.4f} times')


def check_hierarchical_fits(study_directory):
    """Fit with the defaults, with the timeouts as missed trials."""
    for model in MODELS:
        start_time = time.perf_counter()
        fit = trialwise.estimate(
            study_directory / "study.csv", model=model, seed=1, config={"task": {"clock_ms": 4000}}
        )
        attributes, draw_count = fit.idata.attrs, fit.idata["posterior"].sizes["draw"]
        print(
            f"{model}: {draw_count} draws per chain, {attributes['gradients']:,} gradients, "
            f"{attributes['restarts']} restarts, {time.perf_counter() - start_time:.0f} s. "
            + " ".join(fit.verdict)
        )
        print(fit.groups[["parameter", "median", "lower", "upper"]].round(3).to_string(index=False))
        print(fit.predictive.round(2).to_string(index=False))
        yield fit.converged


def check_prior_sensitivity(study_directory):
    """Show how far the group medians move when every intercept's prior has an SD of 1."""
    config = {"task": {"clock_ms": 4000}, "priors": {"intercept_sd": 1}}
    fit = trialwise.estimate(study_directory / "study.csv", seed=1, config=config)
    print(f"clock with wider priors. {' '.join(fit.verdict)}")
    print(fit.groups[["parameter", "median", "lower", "upper"]].round(3).to_string(index=False))
    yield fit.converged


def main():
    checks = {
        "predictions": check_predictions,
        "least-squares": check_least_squares,
        "hierarchical": check_hierarchical_fits,
        "priors": check_prior_sensitivity,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", choices=list(checks), help="All, unless some are named.")
    selected_checks = parser.parse_args().checks or checks
    if "TRIALWISE_CHECK_DATA" not in os.environ:
        parser.error("set TRIALWISE_CHECK_DATA to the directory that contains clock-hallquist")
    study_directory = Path(os.environ["TRIALWISE_CHECK_DATA"]) / "clock-hallquist"
    # Compiled first, so that no timing includes it.
    load_program(trialwise.check(study_directory / "study.csv").plan.model.stan_file)
    failed_checks = [name for name in selected_checks if not all(list(checks[name](study_directory)))]
    sys.exit(f"Failed: {', '.join(failed_checks)}" if failed_checks else 0)


if __name__ == "__main__":
    main()
