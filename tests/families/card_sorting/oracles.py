"""The card-sorting models in plain NumPy, one trial at a time, from their equations in docs/card-sorting.md.

A session is rows of (color key, shape key, number key, response, feedback), with response 0 if missed.
"""

import numpy as np

KEYS = np.arange(1, 5)
CATEGORIES = ("color", "shape", "number")


def _build_match_matrix(card):
    """Return shape (keys, categories), with 1 where the key matches the card."""
    return (KEYS[:, None] == np.array(card)).astype(float)


def _run_learning_model(session, theta, drop_odd):
    category_weight, key_weight = (theta["w"], 1 - theta["w"]) if "w" in theta else (1, 1)
    category_values, key_values = np.zeros(3), np.zeros(4)
    for *card, response, feedback in session:
        is_match = _build_match_matrix(card)
        action_values = (
            np.where(is_match.any(axis=1), category_weight * is_match @ category_values, -1)
            + key_weight * key_values
        )
        logits = (action_values - action_values.max()) / theta["tau"]
        state = {}
        yield logits - np.log(np.exp(logits).sum()), state
        if drop_odd and response and response not in card:
            continue
        state |= {f"{name}_value": value for name, value in zip(CATEGORIES, category_values, strict=True)}
        state |= {f"key_{key}_value": value for key, value in zip(KEYS, key_values, strict=True)}
        category_values, key_values = theta["gamma_c"] * category_values, theta.get("gamma_s", 0) * key_values
        if response:
            outcome, sign = (1, "pos") if feedback else (-1, "neg")
            state["chosen_value"] = action_values[response - 1]
            state["key_prediction_error"] = outcome - key_values[response - 1]
            if response in card:
                state["prediction_error"] = (outcome - category_values)[is_match[response - 1] == 1].mean()
            category_values += is_match[response - 1] * theta[f"alpha_c_{sign}"] * (outcome - category_values)
            key_values[response - 1] += theta.get(f"alpha_s_{sign}", 0) * (outcome - key_values[response - 1])


def _normalize_logs(log_weights):
    return log_weights - np.logaddexp.reduce(log_weights)


def _run_attention_model(session, theta, drop_odd, uses_bishara_conventions):
    """Work in log space, since the attention to an unused category can underflow."""
    log_attention = np.log(np.full(3, 1 / 3))
    for *card, response, feedback in session:
        is_match, attention, weights = (
            _build_match_matrix(card),
            np.exp(log_attention),
            np.exp(theta["d"] * log_attention),
        )
        probabilities = (1 - theta["lapse"]) * is_match @ weights / weights.sum() + theta["lapse"] / 4
        with np.errstate(divide="ignore"):
            log_probabilities = np.log(
                0.9998 * probabilities + 0.0001 if uses_bishara_conventions else probabilities
            )
        state = {}
        yield log_probabilities, state
        if drop_odd and response and response not in card:
            continue
        state |= {f"{name}_attention": value for name, value in zip(CATEGORIES, attention, strict=True)}
        if not response:
            continue
        chosen_attention = is_match[response - 1] @ attention
        state |= {
            "chosen_attention": chosen_attention,
            "prediction_error": feedback - chosen_attention,
            "attention_shift": 0.0,
        }
        is_target = is_match[response - 1] if feedback else 1 - is_match[response - 1]
        if is_target.any():
            log_source = np.log(0.9999997 * attention + 1e-7) if uses_bishara_conventions else log_attention
            log_signal = _normalize_logs(np.where(is_target, theta["f"] * log_source, -np.inf))
            rate = theta["r"] if feedback else theta["p"]
            state["attention_shift"] = rate * np.maximum(np.exp(log_signal) - attention, 0).sum()
            if rate > 0:
                log_attention = np.logaddexp(
                    log_attention + (np.log1p(-rate) if rate < 1 else -1e5), np.log(rate) + log_signal
                )


def _run_model(session, theta, odd_responses, conventions):
    """Return each trial's log probabilities and state. The keys of ``theta`` select the model."""
    if "r" in theta:
        return list(_run_attention_model(session, theta, odd_responses == "drop", conventions == "bishara"))
    return list(_run_learning_model(session, theta, odd_responses == "drop"))


def _list_scored_trials(session, odd_responses, conventions):
    """Return the index and response of each trial that enters the likelihood."""
    return [
        (trial, response)
        for trial, (*card, response, _) in enumerate(session)
        if response
        and (odd_responses == "score" or response in card)
        and (conventions == "standard" or trial > 0)
    ]


def compute_log_probabilities(session, theta, odd_responses="score", conventions="standard"):
    """Return shape (trials, keys)."""
    return np.array([row for row, _ in _run_model(session, theta, odd_responses, conventions)])


def compute_regressors(session, theta, odd_responses="score", conventions="standard"):
    """Return a dict of the applicable regressors for each trial."""
    log_probabilities, state = zip(*_run_model(session, theta, odd_responses, conventions), strict=True)
    for trial, response in _list_scored_trials(session, odd_responses, conventions):
        state[trial]["choice_probability"] = np.exp(log_probabilities[trial][response - 1])
    return state


def compute_log_likelihood(session, theta, odd_responses="score", conventions="standard"):
    log_probabilities = compute_log_probabilities(session, theta, odd_responses, conventions)
    return sum(
        log_probabilities[trial, response - 1]
        for trial, response in _list_scored_trials(session, odd_responses, conventions)
    )


def compute_gradient(session, theta, step=1e-4, **options):
    """Compute fourth-order central differences, in the order of ``theta``."""

    def evaluate_at_offset(name, offset):
        return compute_log_likelihood(session, theta | {name: theta[name] + offset * step}, **options)

    def differentiate(name):
        near, far = (
            evaluate_at_offset(name, offset) - evaluate_at_offset(name, -offset) for offset in (1, 2)
        )
        return (8 * near - far) / (12 * step)

    return [differentiate(name) for name in theta]
