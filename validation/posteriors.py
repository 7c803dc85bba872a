"""Check full fits of the check studies for convergence and against reference posteriors.

    python validation/posteriors.py [CHECK...] [--out DIR]

TRIALWISE_CHECK_DATA names the studies' directory. A fit that is already in --out is reused.
"""

import argparse
import logging
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import trialwise
from trialwise.bundled import bundled
from trialwise.families.registry import load_config

MODELS = ("parallel-rl", "category-rl", "weighted-parallel-rl", "attention-updating")
STUDIES = {
    "simulated": ("card-sorting-simulated", {"schedule": "computerised"}),
    "bishara": ("card-sorting-bishara", {}),
    "mccoy": ("selection-mccoy", {"schedule": "standard"}),
}


def get_study_directory(study):
    return Path(os.environ["TRIALWISE_CHECK_DATA"]) / STUDIES[study][0]


def load_or_fit(output_directory, study, config):
    if output_directory.exists():
        return trialwise.load(output_directory)
    config = {"seed": 1, "task": STUDIES[study][1]} | config
    return trialwise.estimate(get_study_directory(study) / "study.csv", config=config, out=output_directory)


def describe_convergence(fit):
    diagnostics, attributes = fit.diagnostics.query("level == 'group'"), fit.idata.attrs
    return (
        f"{'converged' if fit.converged else 'NOT converged'}, {fit.idata['posterior'].sizes['draw']} "
        f"draws per chain, {attributes['gradients']:,} gradients, {attributes['split_participants']} split, "
        f"R-hat {diagnostics['r_hat'].max():.4f}, "
        f"ESS {diagnostics[['ess_bulk', 'ess_tail']].min(axis=None):.0f}, "
        f"{fit.divergence_rate:.2%} divergent"
    )


def check_convergence(study, model, output_directory):
    fit = load_or_fit(output_directory, study, {"model": model})
    return fit.converged, describe_convergence(fit)


def check_reference_posterior(study, mean_count, output_directory):
    fit = load_or_fit(output_directory, study, {"hierarchy": "classic", "reference": {"group": "PD"}})
    posterior, z_scores = fit.idata["posterior"], []
    for row in pd.read_csv(get_study_directory(study) / "reference-posterior.csv").itertuples():
        if row.kind == "effect":
            prefix = f"{row.effect}: {row.contrast}"
            (label,) = (effect for effect in posterior["effect"].values if effect.startswith(prefix))
            draws = posterior["effects"].sel(effect=label)
        else:
            draws = posterior["sd"].sel(term=row.effect) if row.kind == "sd" else posterior["intercept"]
        draws = draws.sel(parameter=row.parameter).to_numpy()
        z_scores.append(
            abs(draws.mean() - row.mean) / np.hypot(row.mcse, array_stats.mcse(draws, method="mean"))
        )
    passed = fit.converged and len(z_scores) == mean_count and max(z_scores) < 4
    detail = f"{len(z_scores)} means, at most {max(z_scores):.2f} combined MCSEs apart"
    return passed, f"{describe_convergence(fit)}; {detail}"


def check_reference_level(output_directory):
    """Check that the reference group only flips signs. A short run suffices: the fits share every draw."""
    short_config = {"sampler": {"chains": 2, "max_draws": 50}}
    configs = {level: short_config | {"reference": {"group": level}} for level in ("HC", "PD")}
    first, second = (
        load_or_fit(output_directory / level, "simulated", config).effects
        for level, config in configs.items()
    )
    sign = np.where(first["effect"].str.contains("group"), -1, 1)
    max_difference = np.abs(first["mean"] - sign * second["mean"]).max()
    detail = f"{len(first)} effects differ by at most {max_difference:.1g} once signs are flipped"
    return max_difference < 1e-9, detail


def check_punishment_effect(output_directory):
    config = load_config(bundled("configs") / "bishara2010.toml", method="hierarchical")
    fit = load_or_fit(output_directory, "bishara", config.model_dump(exclude_none=True))
    row = fit.effects.query("parameter == 'p'").iloc[0]
    interval = f"{row['median']:.2f} ({row['lower']:.2f} to {row['upper']:.2f})"
    passed = fit.converged and row["upper"] < 0
    return passed, f"{describe_convergence(fit)}; p, {row['contrast']}: {interval}"


CHECKS = {
    "reference": partial(check_reference_posterior, "simulated", 49),
    "flip": check_reference_level,
    "punishment": check_punishment_effect,
    **{
        f"{study}-{model}": partial(check_convergence, study, model)
        for study in ("simulated", "bishara")
        for model in MODELS
    },
    "mccoy-reference": partial(check_reference_posterior, "mccoy", 15),
    "mccoy-q-learning": partial(check_convergence, "mccoy", "q-learning"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--out", type=Path, default=Path("results-validation"))
    arguments, outcomes = parser.parse_args(), []
    if "TRIALWISE_CHECK_DATA" not in os.environ:
        parser.error("set TRIALWISE_CHECK_DATA to the directory that contains the check studies")
    logging.basicConfig(format="      %(message)s")
    logging.getLogger("trialwise").setLevel(logging.INFO)
    logging.getLogger("cmdstanpy").disabled = True
    for name in arguments.checks or CHECKS:
        passed, detail = CHECKS[name](arguments.out / name)
        print(f"{'pass' if passed else 'FAIL'}  {name}: {detail}", flush=True)
        outcomes.append(passed)
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
