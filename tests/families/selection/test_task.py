import numpy as np
import pandas as pd
import pytest

import trialwise
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.families.selection.task import SelectionTask


def generate_trials(**task):
    return SelectionTask.parse(task, "task").generate_trials(2, np.random.default_rng(0))


def test_the_standard_task_shows_each_pair_equally_often_in_each_block():
    trials = generate_trials(schedule="standard")
    counts = trials.groupby(
        ["unit", "block", "option_1", "option_2", "probability_1", "probability_2"]
    ).size()
    assert counts.tolist() == [20] * 30
    assert {key[2:] for key in counts.index} == {
        ("A", "B", 0.8, 0.2),
        ("C", "D", 0.7, 0.3),
        ("E", "F", 0.6, 0.4),
    }
    first, second = (session["option_1"].tolist() for _, session in trials.groupby("unit"))
    assert first != second


def test_an_option_may_occur_in_several_pairs():
    trials = generate_trials(
        pairs=[[1, 2], [2, 10]], reward={"1": 1, "2": 0.5, "10": 0}, blocks=1, block_trials=4
    )
    rows = trials[["option_1", "option_2", "probability_1", "probability_2"]].value_counts()
    assert rows[rows > 0].to_dict() == {("1", "2", 1, 0.5): 4, ("2", "10", 0.5, 0): 4}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({}, "pairs to show are unknown"),
        ({"pairs": [["A", "B"]]}, "reward probabilities are unknown"),
        ({"schedule": "standard", "pairs": [["A", "G"]]}, "no reward probability for G"),
        ({"schedule": "standard", "pairs": [["A", "a"]]}, "two different options"),
        ({"reward": {"A": 80}}, "task.reward.A"),
        ({"reward": {"A": 0.8, "a": 0.2}}, "two spellings"),
        ({"schedule": "standard", "blocks": 1000, "block_trials": 1000}, "Lower `blocks`"),
    ],
)
def test_invalid_task_is_rejected(task, message):
    with pytest.raises(InputError, match=message):
        generate_trials(**task)


@pytest.mark.slow
def test_bundled_config_reproduces_the_example_study():
    study = trialwise.simulate(bundled("configs") / "selection.toml")
    trials, truth = (pd.read_csv(bundled("data") / f"selection{suffix}.csv") for suffix in ("", "-truth"))
    np.testing.assert_allclose(study.truth["beta"], truth["beta"], rtol=1e-5)
    # Another CmdStan may draw other responses.
    assert study.trials["option_1"].tolist() == trials["option_1"].tolist()
