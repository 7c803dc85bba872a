"""Check that `compare` agrees with refitting, and selects the model that generated the data.

    python validation/comparison.py [refitting] [generating] [--out DIR] [--studies N]

refitting: a small simulated study is refitted without each participant in turn. That participant's
predictive density is averaged over new participants drawn from the refit, with a likelihood in NumPy. Each
difference from `compare` must be within four combined Monte Carlo standard errors.

generating: each of two card-sorting models generates --studies studies, with the seed 1, 2, and so on. Both
are fitted to each, and the generating one must be ranked first.

Fits that are already in --out are reused. The exit status is 1 if a check fails.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cached_fits import load_or_fit
from scipy.special import log_expit, logsumexp, ndtr

import trialwise

NEW_PARTICIPANTS_PER_DRAW, BATCH_COUNT = 150, 20
SELECTION_CONFIG = {
    "model": "q-learning",
    "formula": "~ group + session",
    "task": {"schedule": "standard", "blocks": 1},
    "simulation": {
        "sessions": 2,
        "groups": {"HC": {"participants": 5}, "PD": {"participants": 5}},
        "parameters": {"alpha_gain": {"effects": {"group=PD": -0.5}, "effect_sds": {"session=2": 0.3}}},
    },
}
VARIANTS = {"q-learning": {}, "no learning from loss": {"fixed": {"alpha_loss": 0}}}
CARD_SORTING_CONFIG = {
    "task": {"schedule": "computerised", "max_trials": 80},
    "simulation": {"groups": {"HC": {"participants": 12}}},
}
CANDIDATE_MODELS = ("category-rl", "attention-updating")


def compute_log_likelihood(session, alpha_gain, alpha_loss, beta):
    """Compute the Q-learning log-likelihood, vectorized over parameter values."""
    values, log_lik = dict.fromkeys("ABCDEF", 0.5), 0
    for first, second, response, feedback in session[["option_1", "option_2", "response", "feedback"]].values:
        chosen, other = (first, second) if response == 1 else (second, first)
        log_lik += log_expit(beta * (values[chosen] - values[other]))
        learning_rate = alpha_gain if feedback else alpha_loss
        values[chosen] = values[chosen] + learning_rate * (feedback - values[chosen])
    return log_lik


def estimate_elpd(fit, trials, rng):
    """Return a held-out participant's log predictive density, and its batch-means standard error."""
    draws = fit.idata["posterior"].to_dataset().stack(sample=("chain", "draw")).transpose("parameter", ...)
    group, log_lik = trials["group"].iloc[0], 0
    intercept, session_effect = (
        sd.to_numpy()[..., None] * rng.standard_normal((*sd.shape, NEW_PARTICIPANTS_PER_DRAW))
        for sd in (draws["sd_by_group"].sel(group=group), draws["sd"].sel(term="session"))
    )
    for (session, rows), code in zip(trials.groupby("session"), (-0.5, 0.5), strict=True):
        eta = draws["cell_eta"].sel(cell=f"{group}, session {session}").to_numpy()[..., None]
        values = dict(zip(fit.parameters.names, ndtr(eta + intercept + code * session_effect), strict=True))
        log_lik += compute_log_likelihood(
            rows, **(values | {"beta": 100 * values["beta"]} | fit.config.fixed)
        )
    elpd = logsumexp(log_lik) - np.log(log_lik.size)
    means = [batch.mean() for batch in np.array_split(np.exp(log_lik - elpd), BATCH_COUNT)]
    return elpd, np.std(means, ddof=1) / np.sqrt(BATCH_COUNT)


def check_refitting(arguments):
    trials, rng = trialwise.simulate(SELECTION_CONFIG, seed=1).trials, np.random.default_rng(1)
    configs = {name: SELECTION_CONFIG | settings for name, settings in VARIANTS.items()}
    fits = {name: load_or_fit(trials, config, 1, arguments.out / name) for name, config in configs.items()}
    pointwise, refit_estimates, unconverged_count = trialwise.compare(fits).people, [], 0
    for name, participant in pointwise[["model", "participant"]].to_numpy():
        is_held_out = trials["participant"] == participant
        fit = load_or_fit(
            trials[~is_held_out], configs[name], 1, arguments.out / f"{name} without {participant}"
        )
        unconverged_count += not fit.converged
        refit_estimates.append(estimate_elpd(fit, trials[is_held_out], rng))
    pointwise[["refit_elpd", "refit_mcse"]] = refit_estimates
    difference = pointwise["elpd"] - pointwise["refit_elpd"]
    pointwise["z"] = difference / np.hypot(pointwise["mcse"], pointwise["refit_mcse"])
    columns = ["model", "participant", "method", "pareto_k", "elpd", "mcse", "refit_elpd", "refit_mcse", "z"]
    print(pointwise[columns].round(2).to_string(index=False))
    print(pointwise.groupby("model")[["elpd", "refit_elpd"]].sum().round(2).to_string())
    print(f"Largest difference: {difference.abs().max():.2f}. {unconverged_count} refits did not converge.")
    return (pointwise["z"].abs() < 4).all()


def check_model_recovery(arguments):
    rows = []
    for generating_model in CANDIDATE_MODELS:
        for seed in range(1, arguments.studies + 1):
            trials = trialwise.simulate(CARD_SORTING_CONFIG, model=generating_model, seed=seed).trials
            fits = [
                load_or_fit(
                    trials,
                    CARD_SORTING_CONFIG | {"model": model},
                    1,
                    arguments.out / f"{model} on {generating_model} {seed}",
                )
                for model in CANDIDATE_MODELS
            ]
            comparison = trialwise.compare(fits)
            best, runner_up = comparison.table.to_dict("records")
            rows.append(
                {
                    "generating": generating_model,
                    "seed": seed,
                    "selected": best["model"] if comparison.is_ranked else "not ranked",
                    "elpd_diff": -runner_up["elpd_diff"],
                    "se_diff": runner_up["se_diff"],
                    "participants_correct": (comparison.best["best"] == generating_model).sum(),
                    "refitted": comparison.table["refitted"].sum(),
                    "converged": comparison.converged,
                }
            )
    table = pd.DataFrame(rows)
    print(table.round(1).to_string(index=False))
    return (table["selected"] == table["generating"]).all()


def main():
    checks = {"refitting": check_refitting, "generating": check_model_recovery}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", choices=list(checks), help="All, unless some are named.")
    parser.add_argument("--out", type=Path, default=Path("results-comparison"))
    parser.add_argument("--studies", type=int, default=3)
    arguments = parser.parse_args()
    failed_checks = [name for name in arguments.checks or checks if not checks[name](arguments)]
    sys.exit(f"Failed: {', '.join(failed_checks)}" if failed_checks else 0)


if __name__ == "__main__":
    main()
