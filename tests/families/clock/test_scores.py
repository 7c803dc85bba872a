import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trialwise
from tests.families.clock.harness import generate_study
from trialwise.bundled import bundled
from trialwise.study.summary import compute_unit_scores


def load_study(trials):
    return trialwise.check(trials, method="individual").study


def compute_oracle_scores(rows):
    """Compute one participant's scores, block by block."""
    scores = {"mean_rt": rows["rt"].mean(), "points": rows["reward"].sum()}
    for condition, name, sign in (("DEV", "dev_speeding", 1), ("IEV", "iev_slowing", -1)):
        condition_rows = rows[rows["condition"] == condition]
        times = [block["rt"] for _, block in condition_rows.groupby("block")]
        windows = [(rt.head(min(10, len(rt) // 2)), rt.tail(min(10, len(rt) // 2))) for rt in times]
        scores[name] = (
            sign * pd.Series([first.mean() - last.mean() for first, last in windows], dtype=float).mean()
        )
        change, is_after_win = (
            condition_rows.groupby("block")["rt"].diff(),
            condition_rows.groupby("block")["reward"].shift() > 0,
        )
        for outcome, mask in (("win", is_after_win), ("nonwin", ~is_after_win)):
            scores[f"{condition.lower()}_swing_{outcome}"] = change[mask].abs().mean()
            scores[f"{condition.lower()}_shift_{outcome}"] = change[mask].mean()
    return scores | {"speeding_minus_slowing": scores["dev_speeding"] - scores["iev_slowing"]}


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.lists(st.lists(st.integers(4, 30), min_size=1, max_size=6), min_size=1, max_size=3), st.integers(0, 99)
)
def test_scores_match_the_oracle(sessions, seed):
    trials = generate_study(sessions, seed)
    expected = pd.DataFrame(compute_oracle_scores(rows) for _, rows in trials.groupby("participant"))
    pd.testing.assert_frame_equal(
        compute_unit_scores(load_study(trials))[expected.columns], expected, check_names=False
    )


def test_speeding_and_slowing_are_positive_when_participants_learn():
    trials = generate_study([[40, 40]], miss_rate=0)
    trials["rt"] = np.r_[3000 - 10 * np.arange(40), 1000 + 20 * np.arange(40)]
    study = load_study(trials)
    scores = compute_unit_scores(study).iloc[0]
    assert list(scores[["dev_speeding", "iev_slowing", "speeding_minus_slowing"]]) == [300, 600, -300]
    assert scores["dev_points"] == trials["reward"][:40].sum()
    assert np.isnan(scores["cev_speeding"])
    bins = trialwise.behavior(trials).tables["bins"]
    assert list(bins["mean_rt"]) == [2955, 2855, 2755, 2655, 1090, 1290, 1490, 1690]
    assert list(bins.loc[5, ["participant", "condition", "bin"]]) == ["P0", "IEV", 2]


def test_behavior_compares_the_groups_of_the_example():
    result = trialwise.behavior(bundled("data") / "clock.csv")
    assert list(result.anova["effect"]) == ["learning", "group", "learning:group"]
    assert result.scores["iev_minus_dev"].mean() > 200
    assert result.notes["note"].str.contains("give that as `clock_ms`").any()
