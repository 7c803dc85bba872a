"""
The category models against a laboratory's reference fits (category-crossley), and against simulated truth.

    TRIALWISE_CHECK_DATA=DIRECTORY python validation/category.py [CHECK...]

It prints its results, and exits with status 1 if a check fails. `seeds`, `weights` and `dynamic` only
report measurements. `validation/recovery.py rule-weight` checks the recovery of a group difference.
"""

import argparse
import os
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise
from trialwise.bundled import bundled
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.program import load_program

KEY_COLUMNS = ["participant", "block", "model"]
MAX_SECONDS, MAX_LOG_LIK_DEFICIT, ROUNDING_TOLERANCE = 300, 0.05, 1e-6
# Guessing is the limit of a line or a rule with infinite noise, which exceeds the noise's upper bound.
GUESSING_TOLERANCE = 0.02
COOPERATION = {"model": "scovis-cooperation", "seed": 1}


@cache
def load_crossley(name="study"):
    directory = Path(os.environ["TRIALWISE_CHECK_DATA"]) / "category-crossley"
    return pd.read_csv(directory / f"{name}.csv", dtype={"participant": str, "block": str})


@cache
def fit_all_models():
    start_time, start_cpu_time = time.perf_counter(), sum(os.times()[:4])
    result = trialwise.strategies(load_crossley(), config={"task": {"shared_units": True}})
    seconds = time.perf_counter() - start_time
    print(f"All models: {seconds:.0f} s, and {sum(os.times()[:4]) - start_cpu_time:.0f} s of CPU")
    return result, seconds


def subtract_log_lik(first, second):
    return first.set_index(KEY_COLUMNS)["log_lik"].sub(second.set_index(KEY_COLUMNS)["log_lik"]).dropna()


def check_speed():
    yield fit_all_models()[1] < MAX_SECONDS


def check_nesting():
    fits, tests = (fit_all_models()[0].tables[name] for name in ("fits", "tests"))
    log_lik = fits.pivot(index=KEY_COLUMNS[:2], columns="model", values="log_lik")
    for null, full in tests[["null", "full"]].drop_duplicates().to_numpy():
        min_difference = (log_lik[full] - log_lik[null]).min()
        print(f"{full} minus {null}: at least {min_difference:.2g}")
        yield min_difference > -(GUESSING_TOLERANCE if null == "guessing" else ROUNDING_TOLERANCE)


def check_reference():
    """Compare with the authors' fits, whose rescaling of each block changes a conjunctive rule's noise ratio.

    The tests in tests/workflows/strategies show that their clipping of z explains the remaining deficits.
    """
    study = load_crossley()
    axes = study.groupby(KEY_COLUMNS[:2])[["x", "y"]]
    rescaled = (study[["x", "y"]] - axes.transform("min")) / (axes.transform("max") - axes.transform("min"))
    config = {"strategies": {"models": ["unidimensional", "linear", "conjunctive"]}}
    cases = {"standardized axes": (study, False), "the authors' axes": (study.assign(**rescaled), True)}
    for name, (trials, shared_units) in cases.items():
        result = trialwise.strategies(
            trials, config=config | {"task": {"shared_units": shared_units}}, blocks=[1, 3]
        )
        differences = subtract_log_lik(result.tables["fits"], load_crossley("reference-fits"))
        by_model = differences.groupby("model").agg(
            ["size", "min", "max", lambda values: (values < -MAX_LOG_LIK_DEFICIT).sum()]
        )
        print(
            "Log-likelihood minus the reference, on "
            f"{name}:\n{by_model.set_axis(['n', 'min', 'max', 'deficits'], axis=1).round(3)}"
        )
        yield differences.drop("conjunctive", level="model").min() > -MAX_LOG_LIK_DEFICIT


def check_invariance():
    study, swapped_labels = load_crossley(), {"A": "B", "B": "A"}
    transformed = study.assign(x=study["x"] * 37.8 + 100, y=np.radians(study["y"]))
    transformed = transformed.assign(
        category=study["category"].map(swapped_labels), response=study["response"].map(swapped_labels)
    )
    first, second = (
        trialwise.strategies(trials, blocks=[3]).tables["fits"] for trials in (study, transformed)
    )
    print(
        "Other units and swapped labels change a log-likelihood by at most "
        f"{subtract_log_lik(first, second).abs().max():.2g}"
    )
    yield subtract_log_lik(first, second).abs().max() < ROUNDING_TOLERANCE


def measure_seed_agreement():
    first, second = (
        trialwise.strategies(load_crossley(), blocks=[3], seed=seed).tables["fits"] for seed in (0, 1)
    )
    by_model = subtract_log_lik(first, second).abs().groupby("model")
    print(
        by_model.agg(["size", "mean", "max"])
        .assign(agree=by_model.agg(lambda values: (values < 0.05).sum()))
        .round(3)
    )
    return ()


def check_hierarchical():
    for model in ("linear", "scovis-cooperation"):
        fit = trialwise.estimate(load_crossley(), model=model, seed=1)
        print(f"{model}: {fit.idata.attrs['gradients']:,} gradients.", *fit.verdict)
        yield fit.converged


def measure_weight_recovery():
    """Measure recovery by individual fits. `validation/recovery.py rule-weight` covers hierarchical ones."""
    config = load_config(Path(__file__).with_name("recovery") / "rule-weight.toml", method="individual")
    result = trialwise.recover(config, replicates=4, seed=1)
    print(result.individuals.query("parameter == 'rule_weight'").round(3).T)
    return ()


def measure_dynamic_covis():
    config = bundled("configs") / "dynamic-covis.toml"
    study = trialwise.simulate(config, model="dynamic-covis")
    fit = trialwise.estimate(study.trials, config=config, method="individual", **COOPERATION)
    accuracy = trialwise.behavior(study.trials, config=config).scores["accuracy"]
    rows = study.truth.assign(rule_weight=fit.fits["rule_weight"], accuracy=accuracy)
    means = rows.groupby(["group", "block"])[
        ["accuracy", "procedural_accuracy", "rule_share", "rule_weight"]
    ].mean()
    print(means.round(2))
    for name, table in (("blocks", rows), ("means", means)):
        print(
            f"Correlation of rule_weight and rule_share over {len(table)} {name}: "
            f"{table['rule_weight'].corr(table['rule_share']):.2f}"
        )
    return ()


CHECKS = {
    "speed": check_speed,
    "nesting": check_nesting,
    "reference": check_reference,
    "invariance": check_invariance,
    "seeds": measure_seed_agreement,
    "hierarchical": check_hierarchical,
    "weights": measure_weight_recovery,
    "dynamic": measure_dynamic_covis,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", choices=list(CHECKS), help="The default is all.")
    selected = parser.parse_args().checks or CHECKS
    if "TRIALWISE_CHECK_DATA" not in os.environ:
        parser.error("set TRIALWISE_CHECK_DATA to the directory that contains category-crossley")
    # Compiled first, so that no timing includes it.
    load_program(trialwise.check(load_crossley()).plan.model.stan_file)
    failed = [name for name in selected if not all(list(CHECKS[name]()))]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
