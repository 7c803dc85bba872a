import pytest

from tests.study.cohort import make_trials
from tests.study.samples import (
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    recode_cells,
    replace_cells,
)


def test_a_label_takes_its_most_frequent_spelling():
    assert_is_sample(
        load_study(replace_cells(make_sample(), 30, group=" pd ", medication="OFF", session="02"))
    )


@pytest.mark.parametrize(
    "order",
    [
        ("2", "10"),
        ("pre", "post"),
        ("Baseline", "follow-up"),
        ("week 2", "week 10"),
        ("BL", "V1"),
        ("T9", "T10"),
    ],
)
def test_sessions_are_sorted_chronologically(order):
    study = load_study(recode_cells(make_sample()[::-1], "session", dict(zip("12", order, strict=True))))
    assert tuple(study.units["session"].cat.categories) == order
    assert study.trials.equals(load_study(make_sample()).trials)


def test_session_labels_without_an_implied_order_need_the_config():
    frame = recode_cells(make_sample(), "session", {"1": "lab", "2": "home"})
    message = read_error_message(frame)
    assert "`order.session = [" in message
    assert '"home"' not in message
    study = load_study(frame, coding={"order": {"session": ["lab", "home"]}})
    assert list(study.units["session"].cat.categories) == ["lab", "home"]
    assert "'home' is not in the config's" in read_error_message(
        frame, coding={"order": {"session": ["lab"]}}
    )


def test_none_is_a_medication_state_and_n_a_is_blank():
    states = load_study(recode_cells(make_sample(), "medication", {"": "n/a", "off": "none"})).units[
        "medication"
    ]
    assert states.value_counts().to_dict() == {"none": 2, "on": 2}


def make_dated_sample(first, second):
    return recode_cells(make_sample(), "session", {"1": first, "2": second})


@pytest.mark.parametrize(
    "dates",
    [
        ("2023-12-30", "2024-01-02"),
        ("30.12.2023", "2.1.2024"),
        ("1/30/2024", "2/1/2024"),
        ("9 Mar 2024", "1 April 2024"),
        ("Mar 9, 2024", "Apr 1, 2024"),
        ("20231230", "20240102"),
        ("45290", "45300"),
        ("2024-01-02 9:30", "2024-01-02 14:00"),
        ("01/02/2024", "03/04/2024"),
    ],
)
def test_dates_are_numbered_in_order(dates):
    assert_is_sample(load_study(make_dated_sample(*dates)))


def test_dates_are_ranked_within_participant():
    frame = make_dated_sample("2024-01-10", "2024-02-10")
    frame[24:] = make_dated_sample("2024-03-10", "2024-04-10")[24:]
    assert_is_sample(load_study(frame))


@pytest.mark.slow
def test_day_and_month_that_change_the_order_need_the_config():
    frame = make_dated_sample("05/01/2024", "02/03/2024")
    assert '`date_order = "day-first"` or `date_order = "month-first"`' in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"date_order": "day-first"}))
    assert_is_sample(
        load_study(make_dated_sample("02/03/2024", "05/01/2024"), coding={"date_order": "month-first"})
    )


@pytest.mark.parametrize("cell", ["2024-02-30", "2", "soon"])
def test_a_cell_that_is_not_a_date_is_rejected(cell):
    frame = replace_cells(make_dated_sample("2024-01-10", "2024-02-10"), 7, session=cell)
    assert f"index 7: {cell!r} is not a date" in read_error_message(frame)


def test_a_missing_date_is_rejected_unless_declared_the_last():
    trials = make_trials(sessions=("2024-01-31", "2024-03-05"))
    is_first = trials["session"] == "2024-01-31"
    assert len(load_study(trials[is_first | (trials["group"] == "PD")]).units) == 18
    incomplete = trials[is_first | (trials["participant"] != "P00")]
    assert "P00 has 1 date where others have 2" in read_error_message(incomplete)
    assert len(load_study(incomplete, coding={"missing_sessions": "last"}).units) == 23
