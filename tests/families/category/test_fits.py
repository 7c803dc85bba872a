"""Individual and hierarchical fits of the category family."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import trialwise
from tests.families.category.harness import generate_study
from tests.workflows.strategies.sample_study import load_sample_trials

pytestmark = pytest.mark.slow


def test_individual_fit_keeps_each_blocks_orientation_and_the_configured_bounds(tmp_path):
    trials, output_directory = generate_study(lengths=(60, 60), missed_rate=0), tmp_path / "out"
    is_a = np.where(trials["participant"] == "P0", trials["x"] > 110, trials["y"] < 115)
    trials["response"] = np.where(is_a ^ (trials.index % 15 == 0), "A", "B")
    config = {"model": "unidimensional", "bounds": {"rule_noise": [1, 5]}}
    trialwise.estimate(trials, method="individual", config=config, out=output_directory)
    fit = trialwise.load(output_directory)
    assert fit.fits["form"].tolist() == ["x-high", "y-low"]
    assert fit.fits["on_bound"].tolist() == ["rule_noise"] * 2
    assert pd.read_csv(output_directory / "decision_bounds.csv")["answered_if"].str[0].tolist() == ["x", "y"]
    probabilities = trialwise.regressors(fit).table.groupby("participant")["choice_probability"]
    assert_allclose(probabilities.agg(lambda values: np.log(values).sum()), fit.fits["log_lik"], atol=1e-6)


def test_hierarchical_fit_has_effects_checks_bounds_and_an_accurate_methods_section(tmp_path):
    config = {"formula": "~ group + block + (1 || participant)", "sampler": {"chains": 2, "max_draws": 50}}
    config["fixed"] = {f"shape_{number}": 0 for number in (1, 2, 3, 4)}
    trials, output_directory = load_sample_trials().query("trial <= 12"), tmp_path / "out"
    with pytest.warns(UserWarning, match="did NOT converge"):
        trialwise.estimate(trials, model="scovis-competition", config=config, seed=1, out=output_directory)
    fit, page = (
        trialwise.load(output_directory),
        (output_directory / "report.html").read_text(encoding="utf-8"),
    )
    expected_parameters = {"rule_weight", "rule_noise", "perceptual_noise", "criterial_noise"}
    assert expected_parameters <= set(fit.effects["parameter"])
    assert set(fit.effects["effect"]) == {"group", "block"}
    assert fit.predictive["median"].notna().all()
    assert "sharpness 8" in page.partition('id="methods"')[2]
    assert "Responses and fitted bounds" in page
    assert fit.decision_bounds["system"].tolist() == ["rule", "procedural"] * 7
    assert len(trialwise.plots.decision_bounds(fit, ["P11"]).axes) == 2
