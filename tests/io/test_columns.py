import pytest

from tests.study.samples import assert_is_sample, load_study, make_sample, read_error_message, save_frame


@pytest.mark.parametrize(
    ("name", "header"),
    [
        *(("participant", header) for header in ("subject", "subjID", "id", "Participant ID")),
        ("response", "choice"),
        ("feedback", "outcome"),
        ("color_key", "colour_key"),
        ("color_key", "colour"),
        ("session", "visit"),
        ("trial", "Trial No."),
    ],
)
def test_header_aliases_are_recognized(name, header):
    assert_is_sample(load_study(make_sample().rename(columns={name: header})))


def test_any_header_can_be_named_in_the_config():
    frame = make_sample().rename(columns={"response": "Taste (1-4)"})
    assert '`response = "its header"`' in read_error_message(frame)
    assert_is_sample(load_study(frame, columns={"response": "Taste (1-4)"}))
    assert_is_sample(load_study(frame, columns={"Taste (1-4)": "response"}))


def test_two_columns_that_could_be_the_response_need_the_config():
    frame = make_sample().assign(choice="1")
    assert '`response = "response"` or `response = "choice"`' in read_error_message(frame)
    assert_is_sample(load_study(frame, columns={"response": "response"}))


def test_a_duplicate_column_is_not_ambiguous():
    assert_is_sample(load_study(make_sample().assign(choice=make_sample()["response"])))


def test_two_different_columns_of_one_name_are_rejected(tmp_path):
    frame = make_sample().assign(extra="1").rename(columns={"extra": "response"})
    assert "two different columns named `response`" in read_error_message(
        save_frame(frame, tmp_path / "study.csv")
    )


def test_a_column_can_be_ignored():
    assert "group" not in load_study(make_sample(), columns={"group": ""}).units


def test_a_typo_in_the_configured_columns_is_rejected():
    assert "has no such column" in read_error_message(make_sample(), columns={"group": "diagnosis"})
    assert "`columns.grupo`" in read_error_message(make_sample().assign(x="1"), columns={"grupo": "x"})
