"""The adaptation models transcribed from their equations: one session, trial by trial, with full matrices."""

import numpy as np
import pandas as pd
from scipy import stats

# The numbers of the variants with each kind of coupling.
FIXED, ADAPTIVE = {1, 2, 3, 7, 8, 9}, {4, 5, 6, 7, 8, 9}
SEPARATE, ONE_RATE = {1, 4, 7}, {3, 6, 9}
RATES = ("fast", "slow")


def compute_states(trials, model, values, size=1.0, **options):
    """Return each trial's output, fast state, error and couplings, and the coupling matrices after it."""
    variant = int(model.removeprefix("coupling-m")) if "coupling" in model else 0

    def get_coupling_values(name, variants):
        """Return the value of a coupling parameter for the fast and the slow rate."""
        if variant not in variants:
            return np.zeros(2)
        if variant in SEPARATE:
            return np.array([values[f"{name}_{rate}"] for rate in RATES])
        if variant in ONE_RATE:
            return np.where(np.array(RATES) == options.get("coupled_rate", "fast"), values[name], 0)
        return np.full(2, values[name])

    if model == "single-rate":
        retention, learning = np.array([0, values["retention"]]), np.array([0, values["learning"]])
    else:
        retention = np.array([values[f"retention_{rate}"] for rate in RATES])
        learning = np.array([values[f"learning_{rate}"] for rate in RATES])
    fixed_coupling = get_coupling_values("fixed_coupling", FIXED)
    matrix_retention = get_coupling_values("coupling_retention", ADAPTIVE)[:, None, None]
    matrix_learning = get_coupling_values("coupling_learning", ADAPTIVE)[:, None, None]
    center_count, tuning_range = options.get("tuning_functions", 10), options.get("tuning_range", 1)
    sign_width, tuning_width = options.get("sign_width", 0.02), values.get("tuning_width", 1)
    centers = np.linspace(-tuning_range, tuning_range, center_count)
    # States are directions by rates, and there is one matrix per rate.
    states, matrices = np.zeros((2, 2)), np.zeros((2, center_count, center_count))
    previous_error, previous_tuning, rows, matrix_history = 0.0, np.zeros(center_count), [], []
    for trial in trials.to_dict("records"):
        direction = int(variant > 0 and trial["direction"] == "return")
        output = states[direction].sum()
        perturbation = trial["perturbation"] / size if trial["trial_type"] == "field" else 0
        error = 0.0 if trial["trial_type"] == "channel" else perturbation - output
        tuning = np.exp(-((error - centers) ** 2) / (2 * tuning_width**2))
        adaptive_coupling = [(tuning @ (matrix.T if direction else matrix)).mean() for matrix in matrices]
        coupling = fixed_coupling + adaptive_coupling
        if options.get("clip_coupling"):
            coupling = coupling.clip(0, 1)
        rows.append((output, states[direction, 0], error, *coupling))
        states[direction] = retention * states[direction] + learning * error
        states[1 - direction] = retention * states[1 - direction] + coupling * learning * error
        if sign_width:
            sign = (
                error * previous_error / (np.hypot(error, sign_width) * np.hypot(previous_error, sign_width))
            )
        else:
            sign = np.sign(error * previous_error)
        product = np.outer(previous_tuning, tuning) if direction else np.outer(tuning, previous_tuning)
        matrices = matrix_retention * matrices + matrix_learning * sign * product
        previous_error, previous_tuning = error, tuning
        matrix_history.append(matrices)
    columns = ["output", "fast", "error", "coupling_fast", "coupling_slow"]
    return pd.DataFrame(rows, columns=columns, index=trials.index), np.array(matrix_history)


def compute_log_lik(trials, model, values, options):
    """Return a session's log-likelihood, given the resolved ``options`` as a mapping."""
    states, _ = compute_states(trials, model, values, options["perturbation_size"], **options)
    noise = stats.norm() if options["noise_distribution"] == "normal" else stats.t(options["noise_df"])
    total = 0.0
    for name, predicted, scale in (
        ("adaptation", states["output"], values["noise"]),
        ("error", states["error"] * values.get("error_scale", 1), values.get("error_noise", values["noise"])),
    ):
        if name in trials:
            full_scale = options[f"full_{name}"]
            is_scored = trials[name].notna() & ((trials["trial_type"] != "channel") | (name == "adaptation"))
            residuals = (trials[name] - full_scale * predicted)[is_scored] / abs(full_scale * scale)
            total += (noise.logpdf(residuals) - np.log(abs(full_scale * scale))).sum()
    return total
