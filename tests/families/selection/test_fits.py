"""Individual fits of the selection family."""

import pandas as pd
import pytest
from scipy.optimize import minimize

import trialwise
from tests.families.selection import oracles
from tests.families.selection.harness import to_sessions
from trialwise.bundled import bundled


@pytest.mark.slow
def test_individual_fits_reach_the_oracle_maximum():
    trials = pd.read_csv(bundled("data") / "selection.csv").query("participant == 'P11' and block == 1")
    fit = trialwise.estimate(trials, method="individual", seed=1)

    def compute_loss(values, session):
        return -oracles.compute_log_likelihood(session, values)

    for session, (_, row) in zip(to_sessions(fit.study.trials), fit.fits.iterrows(), strict=True):
        values = row[["alpha_gain", "alpha_loss", "beta"]].to_numpy(dtype=float)
        assert row["log_lik"] == pytest.approx(-compute_loss(values, session))
        for start in ([0.2, 0.2, 5], [0.02, 0.02, 50]):
            optimum = minimize(compute_loss, start, args=(session,), bounds=[(0, 1), (0, 1), (0, 100)])
            assert row["log_lik"] > -optimum.fun - 1e-3
