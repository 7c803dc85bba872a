import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import trialwise
from tests.families.clock import oracles
from tests.families.clock.harness import generate_study
from trialwise.bundled import bundled
from trialwise.inference.optimization.least_squares import solve_bounded_least_squares
from validation import clock as references

BOUNDS = {
    "k": (0, 5000),
    "autocorrelation": (0, 1),
    "nu": (0, 5),
    "alpha_go": (0, 5),
    "alpha_nogo": (0, 5),
    "rho": (0, 1e4),
    "epsilon": (0, 1e5),
}


@pytest.fixture(scope="module")
def trials():
    study = pd.read_csv(bundled("data") / "clock.csv")
    study = study[study["participant"].isin(["P01", "P13", "P14"]) & (study["block"] <= 2)]
    study.loc[study["trial"] % 17 == 0, ["rt", "reward"]] = np.nan
    return study


def fit_trials(trials, model="clock", **config):
    return trialwise.estimate(trials, model=model, method="individual", seed=1, config=config).fits


def solve_with_scipy(rows, bounds, **fixed_values):
    """Solve with SciPy, on a design matrix that the oracle provides one column at a time."""
    fixed_values = dict.fromkeys(BOUNDS, 0.0) | fixed_values
    target = oracles.compute_residuals(rows, fixed_values)
    signs = {name: 1 if upper > 0 else -1 for name, (_, upper) in bounds.items()}
    design = [
        (target - oracles.compute_residuals(rows, fixed_values | {name: sign})) * sign
        for name, sign in signs.items()
    ]
    result = lsq_linear(np.transpose(design), target, np.transpose(list(bounds.values())), method="bvls")
    return result.x, 2 * result.cost, len(target)


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.integers(1, 6))
def test_normal_equations_give_bounded_solution_at_any_scale(seed, size):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(1, 1, (20, size)), rng.normal(size=20)
    scale = 10.0 ** rng.integers(-4, 5, size)
    bounds = np.sort(rng.normal(0, 0.4, (2, size)), axis=0)
    scaled = design * scale
    weights, undetermined = solve_bounded_least_squares(scaled.T @ scaled, scaled.T @ target, bounds / scale)
    assert weights * scale == pytest.approx(lsq_linear(design, target, bounds, method="bvls").x, abs=1e-8)
    assert not undetermined.any()


@pytest.mark.slow
def test_linear_model_is_solved_exactly(trials):
    fits = fit_trials(trials)
    for (_, rows), (_, fit) in zip(trials.groupby("participant"), fits.iterrows(), strict=True):
        weights, sse, trial_count = solve_with_scipy(rows, BOUNDS)
        assert fit[list(BOUNDS)].to_numpy(dtype=float) == pytest.approx(weights, rel=1e-6, abs=1e-9)
        assert (fit["sse"], fit["n"], fit["noise"]) == pytest.approx(
            (sse, trial_count, np.sqrt(sse / trial_count))
        )
        assert fit["aic"] == pytest.approx(trial_count * (np.log(2 * np.pi * sse / trial_count) + 1) + 2 * 8)
        assert set(fit["on_bound"].split()) >= {name for name in BOUNDS if fit[name] == 0}
    assert (fits[list(BOUNDS)] == 0).any(axis=None)


@pytest.mark.slow
def test_fixed_values_and_bounds_are_respected(trials):
    rows = trials[trials["participant"] == "P01"]
    fit = fit_trials(rows, fixed={"nu": 0.4, "noise": 500}, bounds={"k": (1800, 3000)}).iloc[0]
    bounds = {name: interval for name, interval in BOUNDS.items() if name != "nu"} | {"k": (1800, 3000)}
    weights, sse, _ = solve_with_scipy(rows, bounds, nu=0.4)
    assert (fit["k"], fit["sse"]) == (1800, pytest.approx(sse))
    assert fit["log_lik"] == pytest.approx(
        oracles.compute_log_likelihood(
            rows, dict(zip(bounds, weights, strict=True)) | {"nu": 0.4, "noise": 500}
        )
    )


@pytest.mark.slow
def test_sticky_model_matches_grid_search_over_both_signs(trials):
    fits = fit_trials(trials, "clock-sticky", individual={"starts": 4})
    linear = {name: interval for name, interval in BOUNDS.items() if name != "nu"}
    for (_, rows), (_, fit) in zip(trials.groupby("participant"), fits.iterrows(), strict=True):
        assert fit["sse"] == pytest.approx((oracles.compute_residuals(rows, fit) ** 2).sum())
        grid = [
            solve_with_scipy(rows, linear | {"epsilon": interval}, decay=decay)[1]
            for interval in ((0, np.inf), (-np.inf, 0))
            for decay in (0, 0.3, 0.6, 0.9, fit["decay"])
        ]
        assert fit["sse"] == pytest.approx(min(grid))


@pytest.mark.slow
def test_unidentified_parameters_are_flagged():
    trials = generate_study([[30], [30], [30]], miss_rate=0)
    trials.loc[trials["participant"] == "P1", "reward"] = 0
    trials.loc[trials["participant"] == "P2", ["rt", "reward"]] = np.nan
    fits = fit_trials(trials)
    assert fits["undetermined"][0] == ""
    assert {"nu", "alpha_go", "alpha_nogo"} <= set(fits["undetermined"][1].split())
    # A session without any response is excluded before fitting.
    assert fits["participant"].tolist() == ["P0", "P1"]


@pytest.mark.slow
def test_sse_does_not_exceed_hallquist_reference(check_data):
    ratios = references.compute_sse_ratios(check_data / "clock-hallquist", "clock")
    assert len(ratios) == 24
    assert ratios.between(0.999, 1 + references.SSE_TOLERANCE).all()
