"""The schedules of the adaptation task, and simulations of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import trialwise
from tests.families.adaptation import oracles
from tests.families.adaptation.harness import generate_five_groups
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.families.adaptation.task import SADEGHI_GROUPS, AdaptationTask


def simulate_study(model, groups=("HC",), participant_count=20, **config):
    design = {"groups": {name: {"participants": participant_count} for name in groups}}
    return trialwise.simulate({"model": model, "seed": 1, "simulation": design} | config)


def summarize_score(study, name):
    return trialwise.behavior(study.trials).scores.groupby("group")[name].agg(["mean", "sem"])


@pytest.mark.slow
def test_two_rates_recover_spontaneously_and_one_does_not():
    dual, single = (
        summarize_score(simulate_study(model), "rebound").iloc[0] for model in ("dual-rate", "single-rate")
    )
    assert dual["mean"] > 5 * dual["sem"]
    assert single["mean"] < -5 * single["sem"]


@pytest.mark.slow
def test_transfer_persists_through_probe_2_only_in_g1():
    summary = summarize_score(trialwise.simulate(bundled("configs") / "sadeghi2018.toml"), "late_rebound")
    first, others = summary.loc["G1"], summary.drop("G1")
    assert (first["mean"] - others["mean"] > 3 * np.hypot(first["sem"], others["sem"])).all()
    assert first["mean"] > 0.15 > 0.1 > others["mean"].max()


def test_the_schedules_have_the_papers_counts():
    trials = generate_five_groups()
    phase = np.tile(np.repeat(range(6), [28, 158, 64, 220, 64, 158]), 5)
    trial_type = trials["trial_type"].astype("str").mask(trials["perturbation"] < 0, "reversed")
    counts = pd.crosstab([trials["participant"], phase, trials["direction"]], trial_type)

    def get_counts(*row):
        return counts.loc[row][lambda count: count > 0].to_dict()

    probe, training = {"field": 65, "channel": 14}, {"field": 90, "channel": 20}
    for group, second_probe in zip(
        SADEGHI_GROUPS,
        (probe, {"null": 79}, {"channel": 79}, {"reversed": 65, "channel": 14}, probe),
        strict=True,
    ):
        outward = [
            {"null": 14},
            probe,
            {"null": 30, "channel": 2},
            training,
            {"null": 30, "channel": 2},
            second_probe,
        ]
        inward = [outward[0], {"channel": 79}, *outward[2:5], {"channel": 79}]
        outward[3] = {"channel": 110} if group == "G5" else training
        assert [
            [get_counts(group, phase_index, direction) for phase_index in range(6)]
            for direction in ("out", "return")
        ] == [outward, inward]


def test_a_longer_session_keeps_the_phases_in_proportion():
    task = AdaptationTask.parse(AdaptationTask().resize(301))
    assert [phase.trials for phase in task.phases] == [45, 181, 21, 54]


@pytest.mark.parametrize("noise", ["student", "normal"])
@pytest.mark.slow
def test_simulated_measures_are_the_oracle_prediction_plus_the_configured_noise(noise):
    task = {"perturbation": 15, "counterbalance": True, "adaptation": "channel", "error": True}
    options = {"noise_distribution": noise, "full_adaptation": 100, "full_error": -3}
    study = simulate_study("coupling-m8", participant_count=12, task=task, options=options)
    residuals = []
    for (_, session), truth in zip(
        study.trials.groupby("participant"), study.truth.to_dict("records"), strict=True
    ):
        expected, _ = oracles.compute_states(session, "coupling-m8", truth, 15)
        assert (session["adaptation"].notna() == session["error"].isna()).all()
        error = (session["error"] / -3 - truth["error_scale"] * expected["error"]) / truth["error_noise"]
        residuals += list(error.fillna((session["adaptation"] / 100 - expected["output"]) / truth["noise"]))
    assert set(study.trials.loc[study.trials["trial"] == 31, "perturbation"]) == {15, -15}
    tests = {"student": stats.kstest(residuals, stats.t(4).cdf), "normal": stats.kstest(residuals, "norm")}
    assert [name for name, test in tests.items() if test.pvalue > 0.001] == [noise]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"schedule": "rebound", "phases": [{"type": "null", "trials": 3}]}, "either `schedule` or `phases`"),
        ({"adaptation": "none"}, "nothing is measured"),
        ({"phases": [{"type": "field", "trials": 20_000}] * 2}, "up to 20,000 trials"),
        ({"perturbation": 0}, "task.perturbation"),
    ],
)
def test_invalid_task_settings_are_rejected(task, message):
    with pytest.raises(InputError, match=message):
        simulate_study("dual-rate", task=task)
