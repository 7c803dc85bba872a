import pandas as pd
import pytest

from tests.study.samples import (
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    replace_cells,
    to_csv_text,
)


def test_an_excluded_participant_is_dropped_without_validation():
    study = load_study(replace_cells(make_sample(), 0, response="9"), exclude={"participants": ["007"]})
    assert to_csv_text(study) == to_csv_text(load_study(make_sample()[12:]))
    assert study.exclusions[["participant", "group", "trials"]].to_numpy().tolist() == [["007", "HC", 12]]


def test_an_unknown_id_warns_unless_it_resembles_another():
    assert "'P 99', who is not in the study" in " ".join(
        load_study(make_sample(), exclude={"participants": "P 99"}).notes
    )
    assert "no id '7', but it has '007'" in read_error_message(
        make_sample()[:12], exclude={"participants": [7]}
    )


def test_a_practice_block_is_dropped_and_listed():
    frame = pd.concat([make_sample()[:2].assign(block="Practice"), make_sample().assign(block="main")])
    assert "The block `practice` is analysed" in " ".join(load_study(frame).notes)
    study = load_study(frame, exclude={"blocks": ["practice"]})
    assert_is_sample(load_study(study.to_frame().drop(columns="block")))
    assert study.exclusions[["participant", "block", "trials"]].to_numpy().tolist() == [
        ["007", "Practice", 2]
    ]


@pytest.mark.parametrize(
    ("frame", "exclude", "reason"),
    [
        (make_sample().drop(0), {"min_trials": 6}, "5 trials, fewer than 6"),
        (
            replace_cells(make_sample(), 0, response="", feedback=""),
            {"max_missed": 0.2},
            "2 of 6 trials missed, a share above 0.2",
        ),
    ],
)
def test_a_session_failing_a_criterion_is_dropped_with_its_reason(frame, exclude, reason):
    study = load_study(frame, exclude=exclude)
    assert to_csv_text(study) == to_csv_text(load_study(make_sample()[6:]))
    assert study.exclusions[["participant", "session", "reason"]].to_numpy().tolist() == [
        ["007", "1", reason]
    ]


def test_sessions_with_too_few_rule_changes_are_excluded():
    assert "cannot be known" in read_error_message(make_sample(), exclude={"min_rule_changes": 1})
    frame = replace_cells(make_sample().assign(rule="color"), 3, rule="shape")
    study = load_study(frame, exclude={"min_rule_changes": 2})
    assert study.unit_labels[["participant", "session"]].to_numpy().tolist() == [["007", "1"]]
    assert set(study.exclusions["reason"]) == {"0 rule changes, fewer than 2"}


@pytest.mark.parametrize("exclude", [{"min_trials": 7}, {"participants": ["007", "7", "Müller", "P 10"]}])
def test_excluding_everything_is_rejected(exclude):
    assert "leaves nothing to analyse" in read_error_message(make_sample(), exclude=exclude)
