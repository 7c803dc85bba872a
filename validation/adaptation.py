"""
The slow checks of the adaptation models.

    python validation/adaptation.py [CHECK...] [--out DIR] [--data DIR]

rebound    Both hierarchical models on two real studies. Only dual-rate should rebound.
variants   All ten variants on studies simulated from M8 and from M10, with timings.
bootstrap  The time of 1,000 refits of M8.
coupling   Hierarchical coupling-m8 on the simulated five-group study.

Hierarchical fits are saved in --out and reused. The exit status is 1 if a check fails.
"""

import argparse
import os
import sys
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

from cached_fits import load_or_fit

import trialwise
from trialwise.base.progress import SILENT
from trialwise.bundled import bundled
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS
from trialwise.inference.cmdstan.program import load_program
from trialwise.reproduction.papers.sadeghi2018.design import select_analyzed_trials
from trialwise.reproduction.papers.sadeghi2018.optimization import refit_resamples
from trialwise.reproduction.papers.sadeghi2018.result import fit_group_means

PAPER_CONFIG = tomllib.loads((bundled("configs") / "sadeghi2018.toml").read_text(encoding="utf-8"))
# The paper's threshold for strong evidence.
STRONG_BIC_DIFFERENCE = 4.6


@contextmanager
def measure_time(label):
    start_time, start_cpu_time = time.perf_counter(), sum(os.times()[:4])
    yield
    print(
        f"{label}: {time.perf_counter() - start_time:.0f} s, {sum(os.times()[:4]) - start_cpu_time:.0f} CPU-s"
    )


def simulate_study(model):
    """Simulate with the paper's exact sign function, although every fit smooths it."""
    names = set(trialwise.models().query("model == @model")["parameter"])
    truth = {
        name: values for name, values in PAPER_CONFIG["simulation"]["parameters"].items() if name in names
    }
    config = PAPER_CONFIG | {"model": model, "simulation": PAPER_CONFIG["simulation"] | {"parameters": truth}}
    return trialwise.simulate(config | {"options": {"sign_width": 0} if "tuning_width" in names else {}})


def fit_variants(model, **settings):
    settings = PAPER_CONFIG["group_fit"] | {"resamples": 0, "selection_resamples": 0} | settings
    plan = select_analyzed_trials(
        trialwise.check(simulate_study(model).trials, config=PAPER_CONFIG | {"group_fit": settings}).plan
    )
    load_program(plan.model.stan_file)
    with measure_time(f"Fitting the variants to a study simulated from {model}"):
        return fit_group_means(plan)


def check_rebound(arguments):
    for study in ("heald", "thart"):
        for model in ("dual-rate", "single-rate"):
            path = arguments.data / f"adaptation-{study}" / "study.csv"
            fit = load_or_fit(path, {"model": model}, 1, arguments.out / f"{study}-{model}")
            print(f"\n{study}: {fit!r}\n{fit.predictive.round(3).to_string(index=False)}")
            rows = fit.predictive[fit.predictive["score"] == "rebound"]
            # The other group's recovery is evoked by two field trials, which one rate can reproduce.
            row = (rows[rows["group"] == "spontaneous"] if "group" in rows else rows).iloc[0]
            if model == "dual-rate":
                yield fit.converged and row["lower"] > 0
            else:
                yield row["upper"] < row["observed"] / 4


def check_variants(_):
    for model in ("coupling-m8", "coupling-m10"):
        table = fit_variants(model).comparison.set_index("variant")
        print(table[["bic_difference", "starts_at_minimum"]].round(1).T.to_string())
        adaptive = [name for name, variant in COUPLING_VARIANTS.items() if variant.has_adaptive_coupling]
        bic_advantage = table.drop(adaptive)["bic"].min() - table.loc[adaptive, "bic"].min()
        yield bic_advantage > STRONG_BIC_DIFFERENCE if model == "coupling-m8" else bic_advantage < 0


def check_bootstrap(_):
    fit = fit_variants("coupling-m8", variants=["M10"])
    with measure_time("1,000 refits of M8"):
        refits = refit_resamples(fit.problem, fit.minima, {"M8": 1000}, 1, None, SILENT)["M8"]
    yield len(set(refits["bic"])) == 1000


def check_coupling(arguments):
    study = simulate_study("coupling-m8")
    with measure_time("Hierarchical coupling-m8"):
        fit = load_or_fit(study.trials, {"model": "coupling-m8"}, 1, arguments.out / "simulated-coupling-m8")
    truth = study.truth.melt(["participant"], fit.reported_parameters.names, "parameter", "truth")
    rows = fit.individuals.merge(truth)
    print(*fit.verdict, "The proportion of individual 95% credible intervals that cover the truth:", sep="\n")
    print(rows["truth"].between(rows["lower"], rows["upper"]).groupby(rows["parameter"]).mean().to_string())
    yield fit.converged


CHECKS = {
    "rebound": check_rebound,
    "variants": check_variants,
    "bootstrap": check_bootstrap,
    "coupling": check_coupling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", choices=list(CHECKS), help="The default is all.")
    parser.add_argument("--out", type=Path, default=Path("results-adaptation"))
    parser.add_argument("--data", type=Path, default=os.environ.get("TRIALWISE_CHECK_DATA"))
    arguments = parser.parse_args()
    selected = arguments.checks or list(CHECKS)
    if "rebound" in selected and arguments.data is None:
        parser.error("rebound needs --data: see docs/validation.md")
    failed = [name for name in selected if not all(list(CHECKS[name](arguments)))]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
