import pandas as pd
import pytest

from tests.study.family_samples import STUDIES
from tests.study.samples import load_study, make_sample, replace_cells
from trialwise.study.quality_checks import find_trial_gaps


def test_a_valid_study_has_no_warning():
    assert load_study(make_sample()).notes == ()


def test_gaps_in_trial_numbers_are_reported():
    study = load_study(make_sample().drop([0, 14, 15]))
    assert find_trial_gaps(study)[["participant", "first", "last"]].to_numpy().tolist() == [
        ["007", 1, 1],
        ["7", 3, 4],
    ]
    assert "2 gaps: 007 (session 1) lacks 1; 7 (session 1) lacks 3 to 4" in study.notes[0]


def test_numbering_that_spans_sessions_has_no_gap():
    assert find_trial_gaps(load_study(make_sample().assign(trial=make_sample().index % 12 + 1))).empty


def test_identical_sessions_only_warn():
    study = load_study(pd.concat([make_sample(), make_sample()[:6].assign(participant="copy")]))
    assert len(study.units) == 9
    assert "identical on every trial: 007 (session 1), copy (session 1)" in study.notes[0]


def test_a_session_without_any_response_is_excluded_and_listed():
    study = load_study(replace_cells(make_sample(), range(6), response="", feedback=""))
    assert len(study.units) == 7
    assert study.exclusions[["participant", "session", "trials"]].to_numpy().tolist() == [["007", "1", 6]]


@pytest.mark.parametrize("family", STUDIES)
def test_a_participant_without_any_response_is_excluded_in_every_family(family):
    frame = STUDIES[family]()
    names = frame.columns.intersection(["response", "feedback", "rt", "reward", "adaptation"])
    frame.loc[frame["participant"] == "P1", names] = None
    study = load_study(frame)
    assert list(study.participants["participant"]) == ["P0", "P2"]
    assert list(study.exclusions["participant"]) == ["P1"]
    assert "P1" in " ".join(study.notes)


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("card sorting", "response", 1),
        ("selection", "response", 2),
        ("category", "response", "A"),
        ("clock", "rt", 17),
        ("adaptation", "adaptation", 0),
    ],
)
@pytest.mark.slow
def test_a_constant_responder_is_flagged_and_retained(family, name, value):
    frame = STUDIES[family]()
    assert load_study(frame).notes == ()
    is_constant = frame["participant"] == "P1"
    frame.loc[is_constant, name] = value
    if family == "card sorting":
        frame.loc[is_constant, "feedback"] = (frame["color_key"] == value).astype(int)
    study = load_study(frame)
    assert len(study.participants) == 3
    assert any("P1" in note and "P0" not in note for note in study.notes)


def test_an_accurate_participant_is_not_flagged_where_the_better_option_is_written_first():
    frame = STUDIES["selection"]()
    error_intervals = frame["participant"].map({"P0": 4, "P1": 50, "P2": 5})
    assert load_study(frame.assign(response=1 + (frame["trial"] % error_intervals == 0))).notes == ()
