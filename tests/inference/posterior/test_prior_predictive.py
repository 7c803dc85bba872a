import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import trialwise
from tests.families.clock.harness import generate_study
from trialwise.cli.app import app
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.posterior.prior_predictive import draw_prior_eta, simulate_prior_predictive

CLOCK_CONFIG = {"seed": 1, "task": {"clock_ms": 5000}}


@pytest.fixture(scope="module")
def trials():
    """Two groups of two participants, in two sessions."""
    session_trials = generate_study([[20, 20]] * 4)
    session_trials["group"] = np.where(session_trials["participant"] < "P2", "HC", "SZ")
    return pd.concat([session_trials.assign(session=1), session_trials.assign(session=2)])


def test_each_prior_contributes_its_variance(trials):
    priors = {"intercept_mean": 1, "intercept_sd": 0.3, "effect_sd": 0.4, "participant_scale": 0.5}
    priors |= {"participant_effect_scale": 0.6, "group_spread_sd": 0.7}
    config = {"formula": "~ group + session", "priors": {"parameters": {"nu": priors}}}
    plan = trialwise.check(trials, config=config).plan
    intercepts, eta = draw_prior_eta(
        Hierarchy(plan.design, plan.parameters), 40_000, np.random.default_rng(0)
    )
    intercepts, eta = intercepts[:, 2], eta[..., 2].reshape(-1, 4, 2)
    assert (intercepts.mean(), intercepts.std()) == pytest.approx((1, 0.3), rel=0.02)
    assert (eta[:, 0, 1] - eta[:, 0, 0]).var() == pytest.approx(0.4**2 + 0.6**2, rel=0.05)
    means, participant_variance = eta.mean(axis=2), 0.5**2 * np.exp(0.7**2 / 2)
    assert (means[:, 1] - means[:, 0]).var() == pytest.approx(2 * participant_variance, rel=0.06)
    assert (means[:, 2] - means[:, 0]).var() == pytest.approx(2 * participant_variance + 0.4**2, rel=0.06)


@pytest.mark.slow
def test_clock_priors_predict_response_times_within_the_trial(trials):
    prior = simulate_prior_predictive(trialwise.check(trials, config=CLOCK_CONFIG).plan)
    lower, median, upper = prior.scores.sel(score="mean_rt").quantile([0.25, 0.5, 0.75])
    assert 500 < lower < median < upper < 4500


@pytest.mark.slow
def test_command_saves_the_prior_plot_and_validates_its_arguments(trials, tmp_path):
    trials.to_csv(tmp_path / "study.csv", index=False)
    (tmp_path / "config.toml").write_text("[task]\nclock_ms = 5000\n")
    command = ["check", str(tmp_path / "study.csv"), "--prior-plot"]
    arguments = [*command, str(tmp_path / "priors.svg"), "--config", str(tmp_path / "config.toml")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    text = (tmp_path / "priors.svg").read_text(encoding="utf-8")
    assert all(title in text for title in ("alpha_nogo", "IEV slowing", "observed mean score"))
    for invalid_arguments, message in (
        (arguments, "already exists"),
        ([*command, str(tmp_path / "study.csv"), "--overwrite"], "ends in .pdf"),
        ([*command, str(tmp_path / "other.pdf")], "clock's length is unknown"),
        ([*command, str(tmp_path / "other.pdf"), "--method", "individual"], "no priors"),
    ):
        assert message in str(CliRunner().invoke(app, invalid_arguments).exception)
