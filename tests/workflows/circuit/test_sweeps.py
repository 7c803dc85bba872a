import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from trialwise.spec.circuit_settings import ObservedAccuracy
from trialwise.workflows.circuit.sweeps import compute_cap_posterior

CAPS = [0, 0.2, 0.4, 0.6, 1.2]
INCREASING_ACCURACIES = [0.5, 0.6, 0.7, 0.8, 0.9]


def compute_posterior(accuracies, **observed):
    return compute_cap_posterior(
        pd.DataFrame({"value": CAPS, "accuracy": accuracies}), ObservedAccuracy(**observed)
    )


def test_posterior_is_proportional_to_likelihood_times_grid_cell_width():
    posterior = compute_posterior(INCREASING_ACCURACIES, accuracy=0.72, participants=16, sd=0.2)
    weights = norm.pdf(0.72, INCREASING_ACCURACIES, 0.05) * np.array([0.1, 0.2, 0.2, 0.4, 0.3])
    assert posterior.table["posterior"].to_numpy() == pytest.approx(weights / weights.sum())


@pytest.mark.parametrize(
    ("accuracies", "observed", "verdict"),
    [
        (INCREASING_ACCURACIES, {"accuracy": 0.7, "participants": 30, "sd": 0.1}, "constrained"),
        (INCREASING_ACCURACIES, {"accuracy": 0.7, "participants": 5}, "unconstrained"),
        (INCREASING_ACCURACIES, {"accuracy": 0.9, "participants": 30, "sd": 0.1}, "lower limit"),
        (INCREASING_ACCURACIES, {"accuracy": 0.5, "participants": 30, "sd": 0.1}, "upper limit"),
        ([0.99] * 5, {"accuracy": 0.99, "participants": 1000, "sd": 0.01}, "unconstrained"),
        ([1.0] * 5, {"accuracy": 1, "participants": 30}, "unconstrained"),
        ([0.99] * 5, {"accuracy": 0.7, "participants": 30}, "misfit"),
    ],
)
def test_verdict_reflects_how_the_data_constrain_the_cap(accuracies, observed, verdict):
    posterior = compute_posterior(accuracies, **observed)
    assert posterior.verdict == verdict
    assert ("do not constrain" in posterior.message) == (verdict in ("unconstrained", "misfit"))
    assert posterior.table["posterior"].isna().all() == (verdict == "misfit")
