import numpy as np
import pandas as pd
import pytest

import trialwise
from tests.families.clock import oracles
from tests.families.clock.harness import ModelHarness, generate_study
from trialwise.bundled import bundled

MINIMAL_NOISE = {"noise": 1}


def simulate_study(participant_count, model="clock", task=None, **config):
    design = {"groups": {"all": {"participants": participant_count}}}
    return trialwise.simulate({"model": model, "seed": 1, "task": task or {}, "simulation": design} | config)


def compute_reward_functions(trials, scale=1.0):
    pairs = zip(trials["condition"], trials["rt"] * scale, strict=True)
    return np.array([oracles.compute_reward_function(*pair) for pair in pairs]).T


def test_oracle_reward_functions_match_franks_values():
    expected = {"DEV": [59.0, 32.9, 16.1], "IEV": [15.0, 37.7, 57.9], "CEV": [37] * 3, "CEVR": [37] * 3}
    for condition, values in expected.items():
        assert [
            np.prod(oracles.compute_reward_function(condition, rt)) for rt in (0, 2500, 5000)
        ] == pytest.approx(values, abs=0.06)
    assert [oracles.compute_reward_function("DEV", rt)[0] for rt in (934, 3001)] == pytest.approx(
        [0.660, 0.359], abs=6e-4
    )


def test_real_four_second_clock_truncates_the_reward_functions(check_data):
    rewarded = pd.read_csv(check_data / "clock-hallquist" / "study.csv").query("reward > 0")
    assert (rewarded["reward"] - compute_reward_functions(rewarded)[1]).abs().max() <= 5.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "scale"),
    [
        ({}, 1),
        ({"clock_ms": 4000}, 1),
        ({"clock_ms": 4000, "reward_ms": 4000}, 1.25),
        ({"clock_ms": 8000}, 0.625),
    ],
    ids=str,
)
def test_rewards_follow_the_conditions(task, scale):
    trials = simulate_study(25, task=task | {"whole_points": False}).trials
    probability, magnitude = compute_reward_functions(trials, scale)
    rewarded = (trials["reward"] > 0).to_numpy()
    assert trials["reward"][rewarded].to_numpy() == pytest.approx(magnitude[rewarded], rel=1e-6)
    for rows in trials.groupby(["condition", probability > 0.5]).indices.values():
        assert (
            abs((rewarded - probability)[rows].sum())
            < 4 * np.sqrt((probability * (1 - probability))[rows].sum()) + 1
        )
    assert trials["rt"].between(1, task.get("clock_ms", 5000) - 1).all()


@pytest.mark.slow
def test_blocks_are_shuffled_and_rewards_are_jittered_integers():
    trials = simulate_study(
        8, task={"jitter": 5, "blocks": ["dev", "IEV", "CEVr"], "block_trials": 30}
    ).trials
    orders = trials.drop_duplicates(["participant", "block"]).groupby("participant")["condition"].agg(tuple)
    assert orders.nunique() > 1
    assert all(sorted(order) == ["CEVR", "DEV", "IEV"] for order in orders)
    rewarded = trials[trials["reward"] > 0]
    jitter = rewarded["reward"] - compute_reward_functions(rewarded)[1]
    assert (rewarded["reward"] % 1 == 0).all()
    assert -5.5 <= jitter.min() < -4 < 4 < jitter.max() <= 5.5


@pytest.mark.slow
@pytest.mark.parametrize("model", ["clock", "clock-sticky"])
def test_simulated_responses_match_the_oracle_predictions(model):
    """This holds only if the mean response time that the simulation assumed is the one that it produced."""
    study = simulate_study(10, model, fixed=MINIMAL_NOISE)
    for (_, rows), (_, truth) in zip(
        study.trials.groupby("participant"), study.truth.iterrows(), strict=True
    ):
        predicted = oracles.compute_regressors(rows, truth)["predicted_rt"].clip(1, 4999)
        assert (rows["rt"] - predicted).abs().quantile(0.9) < 3


@pytest.mark.slow
def test_residual_sd_equals_the_noise_parameter():
    study = simulate_study(6, fixed={"noise": 300}, bounds={"k": (1400, 1600), "autocorrelation": (0.1, 0.3)})
    sessions = zip(study.trials.groupby("participant"), study.truth.iterrows(), strict=True)
    errors = np.concatenate([oracles.compute_residuals(rows, truth) for (_, rows), (_, truth) in sessions])
    assert errors.std() == pytest.approx(300, rel=0.08)
    assert abs(errors.mean()) < 4 * 300 / np.sqrt(len(errors))


@pytest.mark.slow
def test_resimulation_retains_missed_trials_and_first_responses():
    harness = ModelHarness(generate_study([[12, 9], [20]], miss_rate=0.2), task={"clock_ms": 5000})
    simulated, trials = harness.simulate(harness.sample_values(), fixed_length=True), harness.trials
    assert simulated["rt"].isna().equals(trials["rt"].isna())
    assert simulated["reward"].isna().equals(trials["rt"].isna())
    is_first = trials["trial"] == 1
    assert simulated["rt"][is_first].equals(trials["rt"][is_first])
    assert (simulated["rt"] != trials["rt"])[~is_first].all()


@pytest.mark.slow
def test_resimulation_requires_the_clock_length():
    harness = ModelHarness(generate_study([[12]]))
    with pytest.raises(trialwise.InputError, match="clock's length is unknown"):
        harness.simulate(harness.sample_values(), fixed_length=True)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"clock_ms": 5}, r"task\.clock_ms"),
        ({"blocks": ["DEV", "XEV"]}, "'DEV', 'IEV', 'CEV' or 'CEVR'"),
        ({"clock_ms": 6000, "reward_ms": 5000}, "at least `clock_ms`"),
    ],
)
def test_invalid_task_is_rejected(task, message):
    with pytest.raises(trialwise.InputError, match=message):
        simulate_study(2, task=task)


@pytest.mark.slow
def test_bundled_config_reproduces_the_example_study():
    study = trialwise.simulate(bundled("configs") / "clock.toml")
    truth = pd.read_csv(bundled("data") / "clock-truth.csv")
    assert study.truth["epsilon"].to_numpy() == pytest.approx(truth["epsilon"].to_numpy())
    assert list(study.trials["condition"]) == list(pd.read_csv(bundled("data") / "clock.csv")["condition"])
