"""Q-learning and its scores, from their definitions. A trial is (first, second, response, feedback)."""

from collections import defaultdict

import numpy as np
from scipy.special import log_expit


def compute_states(session, alpha_gain, alpha_loss, beta):
    """Return each trial's chosen value, other value, log probability and prediction error; NaN if missed."""
    values, rows = defaultdict(lambda: 0.5), []
    for first, second, response, feedback in session:
        if response == 0:
            rows.append([np.nan] * 4)
            continue
        chosen, other = (first, second) if response == 1 else (second, first)
        error = feedback - values[chosen]
        rows.append(
            [values[chosen], values[other], log_expit(beta * (values[chosen] - values[other])), error]
        )
        values[chosen] += (alpha_gain if feedback else alpha_loss) * error
    return np.array(rows)


def compute_log_likelihood(session, values):
    return np.nansum(compute_states(session, *values)[:, 2])


def compute_gradient(session, values, step=1e-6):
    return [
        (compute_log_likelihood(session, values + offset) - compute_log_likelihood(session, values - offset))
        / (2 * step)
        for offset in step * np.eye(3)
    ]


def compute_scores(session, probabilities):
    previous_by_pair, stays, shifts, correct_choices = {}, [], [], []
    for first, second, response, feedback in session:
        if response == 0:
            continue
        chosen, other = (first, second) if response == 1 else (second, first)
        if probabilities[chosen] != probabilities[other]:
            correct_choices.append(probabilities[chosen] > probabilities[other])
        pair = frozenset((first, second))
        if pair in previous_by_pair:
            previous_choice, was_rewarded = previous_by_pair[pair]
            if was_rewarded:
                stays.append(chosen == previous_choice)
            else:
                shifts.append(chosen != previous_choice)
        previous_by_pair[pair] = chosen, feedback
    events_by_score = {"accuracy": correct_choices, "win_stay": stays, "lose_shift": shifts}
    return {name: np.mean(events) if events else np.nan for name, events in events_by_score.items()}
