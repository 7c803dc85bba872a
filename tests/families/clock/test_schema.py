import numpy as np
import pandas as pd
import pytest

import trialwise
from tests.families.clock.harness import generate_study


@pytest.fixture
def trials():
    return generate_study([[15, 15], [15, 15]], miss_rate=0)


def load_study(frame, **task):
    return trialwise.check(frame, config={"task": task}).study


def replace_cells(trials, row, **cells):
    modified = trials.astype(dict.fromkeys(cells, object))
    modified.loc[row, list(cells)] = list(cells.values())
    return modified


def test_family_is_detected_from_column_aliases(trials):
    names = {"condition": "rewFunc", "rt": "Response Time", "reward": "Score"}
    study = load_study(trials.replace({"condition": {"DEV": "dev", "CEVR": "CEV-r"}}).rename(columns=names))
    assert study.family.name == "clock"
    pd.testing.assert_frame_equal(study.trials, load_study(trials).trials)


def test_seconds_are_converted_with_a_warning(trials, tmp_path):
    trials.assign(rt=trials["rt"] / 1000).to_csv(tmp_path / "study.csv", sep=";", decimal=",", index=False)
    study = load_study(tmp_path / "study.csv", clock_ms=5000)
    assert list(study.trials["rt"]) == list(trials["rt"])
    assert any("in seconds" in note for note in study.notes)


def test_time_unit_is_inferred_per_file(trials, tmp_path):
    trials[:30].to_csv(tmp_path / "a.csv", index=False)
    trials[30:].assign(rt=trials["rt"] / 1000).to_csv(tmp_path / "b.csv", index=False)
    assert list(load_study(tmp_path).trials["rt"]) == list(trials["rt"])


@pytest.mark.parametrize("rt", ["", "n/a", "None", 0, 4500, 4512])
@pytest.mark.parametrize("reward", ["", 0])
def test_missed_trials_are_retained_but_not_scored(trials, rt, reward):
    plan = trialwise.check(
        replace_cells(trials, 3, rt=rt, reward=reward), config={"task": {"clock_ms": 4500}}
    ).plan
    assert np.flatnonzero(plan.study.is_missed).tolist() == [3]
    assert np.flatnonzero(~plan.encoded_trials.is_scored).tolist() == [0, 3, 15, 30, 45]


def test_reward_at_the_timeout_is_dropped_with_a_warning(trials):
    study = load_study(replace_cells(trials, 3, rt=4510, reward=80), clock_ms=4500)
    assert study.trials.loc[3, ["rt", "reward"]].isna().all()
    assert any("just as the clock ran out" in note for note in study.notes)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"rt": 0, "reward": 60}, "marks a missed trial, but the trial earned points"),
        ({"rt": 5200, "reward": 60}, "past the end of a clock of 5,000 ms"),
        ({"rt": -1, "reward": 0}, "a time from 0 to 60,000 ms"),
        ({"rt": "slow"}, "slow"),
        ({"reward": -5}, "only pays points"),
        ({"reward": ""}, "the value is missing"),
        ({"condition": "CEV"}, "the same block has DEV"),
        ({"condition": "XYZ"}, r"'XYZ' is not one of DEV, IEV, CEV, CEVR\. Correct it\."),
    ],
    ids=str,
)
def test_invalid_cell_is_rejected(trials, cells, message):
    with pytest.raises(trialwise.InputError, match=message):
        load_study(replace_cells(trials, 3, **cells), clock_ms=5000)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.assign(reward=frame["reward"].cumsum()), "running total"),
        (lambda frame: frame.assign(reward=(frame["reward"] > 0).astype(int)), "all 0 or 1"),
        (lambda frame: frame.assign(trial=range(len(frame))).drop(columns="block"), "`block` is missing"),
        (
            lambda frame: frame.assign(rt=frame["rt"].where(frame.index >= 15, frame["rt"] / 1000)),
            "look like seconds",
        ),
    ],
)
def test_invalid_column_is_rejected(trials, transform, message):
    with pytest.raises(trialwise.InputError, match=message):
        load_study(transform(trials))


def test_study_round_trips_through_a_frame(trials):
    study = load_study(replace_cells(trials, 3, rt=0, reward=0))
    pd.testing.assert_frame_equal(load_study(study.to_frame()).trials, study.trials)


def test_period_as_thousands_separator_requires_the_decimal_setting(trials):
    grouped = trials.assign(rt=trials["rt"].map(lambda rt: f"{rt:,.0f}".replace(",", ".")))
    with pytest.raises(trialwise.InputError, match='decimal = ","') as error_info:
        load_study(grouped)
    assert "missed = " not in str(error_info.value)
    study = trialwise.check(grouped, config={"coding": {"decimal": ","}}).study
    assert list(study.trials["rt"]) == list(trials["rt"])
