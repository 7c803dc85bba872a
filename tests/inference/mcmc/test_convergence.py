import numpy as np
import pandas as pd
import pytest

from trialwise.inference.mcmc.convergence import compute_diagnostics, describe_violations


def build_diagnostics(level="group", **overrides):
    return pd.DataFrame(
        [{"quantity": "q", "level": level, "r_hat": 1.01, "ess_bulk": 400, "ess_tail": 400} | overrides]
    )


def test_values_at_the_thresholds_pass():
    tables = [build_diagnostics(), build_diagnostics("individual", r_hat=1.05, ess_bulk=9)]
    assert describe_violations(pd.concat(tables, ignore_index=True), 0.001) == []


@pytest.mark.parametrize(
    ("diagnostics", "divergence_rate", "expected_phrase"),
    [
        (build_diagnostics(r_hat=1.0101), 0, "R-hat is above 1.01"),
        (build_diagnostics(r_hat=np.nan), 0, "R-hat is above 1.01"),
        (build_diagnostics(ess_bulk=399), 0, "effective sample size"),
        (build_diagnostics(ess_tail=np.nan), 0, "effective sample size"),
        (build_diagnostics("individual", r_hat=1.051), 0, "R-hat is above 1.05"),
        (build_diagnostics(), 0.0011, "diverged"),
    ],
)
def test_each_violation_is_described(diagnostics, divergence_rate, expected_phrase):
    (message,) = describe_violations(diagnostics, divergence_rate)
    assert expected_phrase in message


def test_constant_chains_have_undefined_diagnostics():
    assert np.isnan(list(compute_diagnostics(np.ones((1, 4, 500))).values())).all()
