import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import trialwise
from tests.families.selection import oracles
from tests.families.selection.harness import REWARD_PROBABILITIES, STUDIES, to_trials
from trialwise.bundled import bundled
from trialwise.families.selection.scores import compute_scores, describe_scores
from trialwise.families.selection.task import SelectionTask

TASK = SelectionTask(reward=REWARD_PROBABILITIES)


@settings(max_examples=40)
@given(sessions=STUDIES)
def test_any_study_matches_the_oracle(sessions):
    expected = pd.DataFrame(oracles.compute_scores(session, REWARD_PROBABILITIES) for session in sessions)
    np.testing.assert_allclose(compute_scores(to_trials(sessions), TASK)[expected.columns], expected)


def test_accuracy_by_difficulty_and_half():
    session = [
        ("A", "B", 2, 0),
        ("C", "D", 2, 0),
        ("C", "E", 1, 1),
        ("B", "A", 2, 1),
        ("A", "B", 1, 1),
        ("D", "C", 1, 0),
    ]
    row = compute_scores(to_trials([session]), TASK).iloc[0]
    assert row[
        ["accuracy", "accuracy_easiest", "accuracy_hardest", "accuracy_gain"]
    ].tolist() == pytest.approx([2 / 5, 2 / 3, 0, 2 / 3])


def test_unknown_probabilities_give_nan_accuracy_and_a_caveat():
    trials = to_trials([[("A", "B", 1, 1), ("A", "B", 1, 0)]])
    row = compute_scores(trials, SelectionTask()).iloc[0]
    assert (np.isnan(row["accuracy"]), row["win_stay"]) == (True, 1)
    assert "Accuracy is not scored" in describe_scores(trials, SelectionTask())[0]


def test_probabilities_that_contradict_the_rewards_are_reported():
    trials = to_trials([[("A", "B", 1, int(trial % 5 > 0)) for trial in range(100)]])
    assert describe_scores(trials, TASK) == ()
    assert (
        "A on 80% of 100 choices, not 20%"
        in describe_scores(trials, SelectionTask(reward={"A": 0.2, "B": 0.8}))[0]
    )


def test_the_real_studys_rewards_match_the_standard_schedule(check_data):
    study = trialwise.check(check_data / "selection-mccoy" / "study.csv").study
    assert describe_scores(study.trials, SelectionTask(schedule="standard")) == ()


@pytest.mark.slow
def test_behavior_gives_accuracy_by_pair_and_block(tmp_path):
    path, output_directory = bundled("data") / "selection.csv", tmp_path / "out"
    trialwise.behavior(path, config=bundled("configs") / "selection.toml", out=output_directory)
    keys, trials = ["participant", "session", "pair", "block"], pd.read_csv(path)
    trials["pair"] = trials["option_1"] + " vs " + trials["option_2"]
    # The better option is always shown first in this study.
    expected = (trials["response"] == 1).groupby([trials[key] for key in keys]).mean()
    table = pd.read_csv(output_directory / "accuracy.csv")
    assert table.set_index(keys)["accuracy"].to_dict() == pytest.approx(expected.to_dict())
    assert (table["n"] == 20).all()
    assert table["simulated"].all()
