"""Dynamic COVIS, in single updates and in whole simulations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import trialwise
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.families.category.dynamic_covis import (
    DopamineSettings,
    ProceduralSystem,
    RuleSystem,
    simulate_learning,
)

CONFIG = bundled("configs") / "dynamic-covis.toml"


def make_settings(count, **settings):
    return pd.DataFrame([DopamineSettings(**settings).values] * count)


@pytest.mark.parametrize(("preset", "burst", "dip"), [("control", 0.8, 0.2), ("parkinsons", 0.2, 0.1)])
def test_procedural_update_matches_the_closed_form(preset, burst, dip):
    system = ProceduralSystem(make_settings(2, dopamine=preset), np.random.default_rng(0))
    system.weights, system.sensor_activity = np.full((2, 2, 1), 0.4), np.full((2, 1), 0.5)
    system.activity = np.array([[0.1022, -0.0178]] * 2)
    system.update_state(np.array([True, False]))
    decay = -0.02 * 0.01 * 0.4
    changes = [[0.65 * 0.1 * burst * 0.6, decay], [-0.19 * 0.1 * dip * 0.4, decay]]
    assert_allclose(system.weights[..., 0], 0.4 + 0.5 * np.array(changes))
    assert_allclose(system.prediction, [0.025, -0.025])


def test_correct_rule_is_kept_and_incorrect_rule_is_resampled_by_weight():
    count = 20_000
    system = RuleSystem(make_settings(count, selection=0), np.ones(2), np.random.default_rng(0))
    system.active_rule[:] = 0
    is_correct = np.arange(count) % 2 == 0
    system.update_state(is_correct)
    assert not system.active_rule[is_correct].any()
    assert_allclose(system.salience[:2], [[0.2525, 0.25], [0.23, 0.25]])
    probability = 0.25 / (0.25 + 0.23 + 1)
    assert abs(system.active_rule[~is_correct].mean() - probability) < 4 * np.sqrt(
        probability * (1 - probability) / (count / 2)
    )


def test_trust_tracks_rule_accuracy_and_selects_the_responding_system():
    stimuli, is_b = np.full((1, 120, 2), 0.9), np.array([[1] + [0] * 119])
    history = simulate_learning(stimuli, is_b, make_settings(1), np.ones(2), np.random.default_rng(0))
    assert_allclose(history["rule_trust"][0, :3], [0.99, 0.9901, 0.9901 * 0.96])
    assert history["rule_share"][0, :5].all()
    assert history["responds_b"][0, :5].all()
    assert not history["rule_share"][0, -10:].any()


@pytest.mark.slow
def test_procedural_control_increases_and_learning_is_slower_in_parkinsons():
    study = trialwise.simulate(CONFIG, model="dynamic-covis")
    scores = trialwise.behavior(study.trials, config=CONFIG).scores
    means = (
        study.truth.assign(accuracy=scores["accuracy"]).groupby(["group", "block"]).mean(numeric_only=True)
    )
    assert study.trials["simulated"].all()
    assert means.loc[("HC", "6"), "rule_share"] < means.loc[("HC", "1"), "rule_share"] - 0.1
    assert means.loc[("HC", "6"), "accuracy"] > max(means.loc[("HC", "1"), "accuracy"], 0.8)
    assert (means.loc["HC", "procedural_accuracy"] > means.loc["PD", "procedural_accuracy"]).all()


@pytest.mark.parametrize(
    ("model", "simulation", "message"),
    [
        (
            "linear",
            {"groups": {"PD": {"participants": 1, "settings": {"dopamine": "older"}}}},
            "does not take",
        ),
        (
            "dynamic-covis",
            {"groups": {"PD": {"participants": 1, "settings": {"dopamine": "low"}}}},
            "'parkinsons'",
        ),
        ("dynamic-covis", {"parameters": {"noise": {"median": 1}}}, r"takes no \[simulation.parameters\]"),
        ("clock", {"blocks": 2}, "`simulation.blocks`: clock"),
    ],
)
def test_settings_of_another_model_are_rejected(model, simulation, message):
    with pytest.raises(InputError, match=message):
        trialwise.simulate({"simulation": {"groups": {"HC": {"participants": 1}}} | simulation}, model=model)
