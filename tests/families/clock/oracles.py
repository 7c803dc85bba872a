"""The clock models and rewards in plain NumPy, one trial at a time, from the equations in docs/clock.md."""

import numpy as np
import pandas as pd
from scipy.stats import norm


def _compute_beta_moments(wins, losses):
    total = wins + losses
    return wins / total, np.sqrt(wins * losses / (total**2 * (total + 1)))


def compute_regressors(trials, values, average_rt="overall", first_change="none"):
    """Compute one session's regressors. ``values`` may omit ``nu`` and ``decay``."""
    theta = {"nu": 0.0, "decay": 0.0} | dict(values)
    mean_rt = trials["rt"].mean() if trials["rt"].notna().any() else 0.0
    value, rows = 0.0, []
    for _, block in trials.groupby("block", sort=False, observed=True):
        is_missed, rewards = block["rt"].isna().to_numpy(), block["reward"].fillna(0).to_numpy()
        times = block["rt"].ffill().fillna(mean_rt).to_numpy()
        go = nogo = trace = 0.0
        best_rt = running_mean_rt = mean_rt
        counts = {"slow": [1.01, 1.01], "fast": [1.01, 1.01]}
        rows.append((np.nan, value, rewards[0] - value, 0.0))
        for trial in range(1, len(block)):
            previous_rt, reward = times[trial - 1], rewards[trial - 1]
            error = reward - value
            value += 0.1 * error
            go += theta["alpha_go"] * max(error, 0)
            nogo += theta["alpha_nogo"] * max(-error, 0)
            if error > 0 and reward >= rewards[:trial].max() - (
                rewards[:trial].std(ddof=1) if trial > 1 else 0
            ):
                best_rt = previous_rt
            if not is_missed[trial - 1]:
                counts["slow" if previous_rt > running_mean_rt else "fast"][0 if error > 0 else 1] += 1
            (slow_mean, slow_sd), (fast_mean, fast_sd) = (
                _compute_beta_moments(*counts[speed]) for speed in ("slow", "fast")
            )
            exploration = theta["epsilon"] * (slow_sd - fast_sd)
            earlier_rt = (
                times[trial - 2] if trial > 1 else {"none": previous_rt, "from-zero": 0}[first_change]
            )
            if exploration * (previous_rt - earlier_rt) > 0:
                exploration = 0
            running_mean_rt += 0.1 * (previous_rt - running_mean_rt)
            trace = previous_rt + theta["decay"] * trace
            best_rt_offset = best_rt - (running_mean_rt if average_rt == "running" else mean_rt)
            predicted = (
                theta["k"] + theta["autocorrelation"] * trace + theta["nu"] * best_rt_offset - go + nogo
            )
            predicted += theta["rho"] * (slow_mean - fast_mean) + exploration
            rows.append((predicted, value, rewards[trial] - value, slow_sd - fast_sd))
    names = ["predicted_rt", "value", "prediction_error", "relative_uncertainty"]
    table = pd.DataFrame(rows, columns=names, index=trials.index)
    return table.assign(uncertainty_gap=table["relative_uncertainty"].abs())


def compute_residuals(trials, values, **options):
    return (trials["rt"] - compute_regressors(trials, values, **options)["predicted_rt"]).dropna().to_numpy()


def compute_log_likelihood(trials, values, **options):
    return norm.logpdf(compute_residuals(trials, values, **options), scale=values["noise"]).sum()


def compute_reward_function(condition, rt):
    """Return the probability and magnitude of a reward on the 5 s clock."""
    base_probability, modulation, magnitude = (
        1 - (rt + 700) / 7000,
        0.25 * np.sin(np.pi * rt / 5000),
        10 * np.log(rt + 700),
    )
    return {
        "CEV": (base_probability, 37 / base_probability),
        "CEVR": (37 / (200 * base_probability), 200 * base_probability),
        "DEV": (base_probability * (1 - modulation), magnitude),
        "IEV": (base_probability * (1 + modulation), 74 / base_probability - magnitude),
    }[condition]
