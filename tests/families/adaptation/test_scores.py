"""The model-free scores of the adaptation family."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.adaptation.harness import generate_five_groups, generate_study
from trialwise.families.adaptation.family import ADAPTATION


def build_indexed_session(codes, sign=1):
    """Build a session whose measures equal the trial index, so that a score identifies its trials."""
    trial_types = [{"N": "null", "C": "channel"}.get(code, "field") for code in codes]
    sizes = [sign * {"F": 1, "R": -1}.get(code, 0) for code in codes]
    indices = sign * np.arange(len(codes), dtype=float)
    return pd.DataFrame(
        {"unit": 0, "trial_type": trial_types, "perturbation": sizes, "adaptation": indices, "error": indices}
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_each_score_averages_the_expected_trials(sign):
    trials = build_indexed_session("NNNC" + "FCFFFFFCF" + "C" + "N" * 7 + "RR" + "C" * 12, sign)
    scores = ADAPTATION.compute_scores(trials, None).iloc[0]
    assert scores.to_dict() == {
        "baseline": 1.5,
        "early_adaptation": 5,
        "late_adaptation": 11,
        "early_error": 5,
        "late_error": 11,
        "aftereffect": 16,
        "aftereffect_error": 16,
        "rebound": 31,
        "rebound_rise": 7.5,
        "late_rebound": 32.5,
        "n_trials": 35,
        "n_measured": 35,
    }


def test_score_without_matching_trials_is_nan():
    scores = ADAPTATION.compute_scores(build_indexed_session("C" * 12 + "FFF" + "C" * 9), None)
    assert [score.name for score in ADAPTATION.select_predictive_scores(scores)] == [
        "early_adaptation",
        "late_adaptation",
        "early_error",
        "late_error",
    ]
    assert (
        ADAPTATION.compute_scores(build_indexed_session("NNNN"), None)[ADAPTATION.score_names[1:]]
        .isna()
        .all(axis=None)
    )


def test_scores_select_the_exposed_direction_and_rebound_the_clamped_one():
    trials = generate_five_groups()
    trials = trials.assign(
        unit=pd.factorize(trials["participant"])[0], adaptation=trials["direction"] == "return"
    )
    scores = ADAPTATION.compute_scores(trials, None)
    assert (scores["late_adaptation"] == 0).all()
    # G3 ends with channel trials in both directions.
    assert scores["rebound"].tolist() == [1, 1, 0.5, 1, 1]
    assert (
        ADAPTATION.compute_breakdowns(trials, None)["bins"].loc[0, "return"]["adaptation"].tolist()
        == [1] * 35
    )


@settings(max_examples=20)
@given(lengths=st.lists(st.integers(1, 60), min_size=2, max_size=4), seed=st.integers(0, 1000))
def test_scores_are_invariant_to_other_sessions_and_to_mirroring(lengths, seed):
    trials = generate_study(lengths, seed)
    trials["unit"] = pd.factorize(trials["participant"])[0]
    last_session = trials[trials["unit"] == len(lengths) - 1].assign(unit=0)
    if last_session["perturbation"].any():
        last_session[["perturbation", "adaptation", "error"]] *= -1
    np.testing.assert_allclose(
        ADAPTATION.compute_scores(last_session, None).iloc[0],
        ADAPTATION.compute_scores(trials, None).iloc[-1],
    )
