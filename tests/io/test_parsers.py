import numpy as np
import pandas as pd
import pytest

from tests.study.samples import (
    CARD_KEY_COLUMNS,
    SAMPLE_GROUPS,
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    recode_cells,
    replace_cells,
    save_frame,
)
from trialwise.io.columns import ColumnMapping, build_trial_table, read_column
from trialwise.io.parsers import LabelParser
from trialwise.io.raw_table import HeaderSpec, parse_rows
from trialwise.io.schema import Column
from trialwise.io.settings import CodingSettings

ZERO_BASED_KEYS = {"1": "0", "2": "1", "3": "2", "4": "3"}


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("1", "-1"), ("TRUE", "false"), ("Correct", "incorrect"), ("+", "-"), ("1.0", "\u22121")],
)
def test_common_feedback_labels_are_recognized(positive, negative):
    assert_is_sample(load_study(recode_cells(make_sample(), "feedback", {"1": positive, "0": negative})))


def test_feedback_coded_1_and_2_needs_the_config():
    frame = recode_cells(make_sample(), "feedback", {"0": "2"})
    assert '`feedback = { positive = "1", negative = "2" }`' in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"feedback": {"positive": 1, "negative": 2}}))


def test_feedback_with_two_negative_codes_needs_the_config():
    frame = replace_cells(make_sample(), 1, feedback="-1")
    assert "coded both 0 and -1" in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"feedback": {"positive": 1, "negative": [0, -1]}}))


@pytest.mark.parametrize("names", [["response"], [*CARD_KEY_COLUMNS, "response"]])
def test_zero_based_keys_are_read_with_a_warning_if_all_occur(names):
    study = load_study(recode_cells(make_sample(), names, ZERO_BASED_KEYS))
    assert_is_sample(study)
    assert "1 was added to each" in " ".join(study.notes)


def test_zero_based_keys_with_one_unused_need_the_config():
    subset = make_sample()[~make_sample()[[*CARD_KEY_COLUMNS, "response"]].eq("4").any(axis=1)]
    frame = recode_cells(subset, [*CARD_KEY_COLUMNS, "response"], ZERO_BASED_KEYS)
    assert "`first_key = 0`" in read_error_message(frame)
    assert load_study(frame, coding={"first_key": 0}).trials.equals(load_study(subset).trials)


def test_first_key_is_not_suggested_if_already_configured():
    frame = replace_cells(
        recode_cells(make_sample(), [*CARD_KEY_COLUMNS, "response"], ZERO_BASED_KEYS), 0, response="x"
    )
    message = read_error_message(frame, coding={"first_key": 0})
    assert "'x' is not a key from 0 to 3" in message
    assert "first_key" not in message


def test_keyboard_letters_need_the_config():
    frame = recode_cells(make_sample(), "response", dict(zip("1234", "fdjk", strict=True)))
    assert "`keys.response = [" in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"keys": {"response": list("FDJK")}}))


@pytest.mark.parametrize("code", ["NA", "n/a", "NaN", "None", "null", "[]", "."])
def test_common_missed_trial_codes_are_recognized(code):
    assert_is_sample(
        load_study(recode_cells(recode_cells(make_sample(), "response", {"": code}), "feedback", {"": "0"}))
    )


@pytest.mark.parametrize("code", ["0", "-99", "timeout"])
def test_other_missed_trial_codes_need_the_config(code):
    frame = recode_cells(make_sample(), "response", {"": code})
    assert f'`missed = ["{code}"]`' in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"missed": code}))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"response": "2.5"}, "'2.5' is not a key from 1 to 4"),
        ({"response": ""}, "marks a missed trial, but the feedback is positive"),
        ({"feedback": ""}, "column `feedback`, index 0: the value is missing"),
        ({"shape_key": ""}, "column `shape_key`, index 0: the value is missing"),
        ({"trial": "1.5"}, "is not an integer"),
        ({"trial": "inf"}, "is not an integer"),
    ],
)
def test_an_invalid_cell_is_rejected(cells, cause):
    assert cause in read_error_message(replace_cells(make_sample(), 0, **cells))


def test_null_is_a_label_and_not_a_missing_value():
    column = Column("trial_type", "the kind of trial", LabelParser(("null", "field")))
    mapping = ColumnMapping.from_columns([column], [], {})
    raw_table = parse_rows(
        "study.csv", [["trial_type"], ["NULL"], ["field"]], HeaderSpec(mapping.get_header_keys())
    )
    table = build_trial_table([raw_table], mapping, errors=[], warning_messages=[])
    assert list(read_column(table, column, np.ones(2, dtype=bool), CodingSettings())) == ["null", "field"]
    assert not table.errors


def make_dose_sample(*cells):
    return make_sample().assign(
        dose=make_sample()["participant"].map(dict(zip(SAMPLE_GROUPS, cells, strict=True)))
    )


def read_doses(source, participants=None, **coding):
    units = load_study(source, participants, formula="~ dose", coding=coding).units
    return units.groupby("participant")["dose"].first()[list(SAMPLE_GROUPS)].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("1250.5", "400", "0.125", "-3"),
        ("1250,5", "400,0", "0,125", "\u22123"),
        ("1,250.5", "400", ".125", "-3"),
        ("1.250,5", "400", ",125", "-3"),
        ("1 250,5", "400", "0,125", "-3"),
        ("1'250.5", "+400", "0.125", "-3"),
        ("1.2505E+03", "4e2", "1.25e-1", "-3.0"),
    ],
)
def test_number_formats_are_parsed(cells):
    assert read_doses(make_dose_sample(*cells)) == [1250.5, 400, 0.125, -3]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(("1,250", "2"), ","), (("1,250", "2.5"), ","), (("1.250", "2"), ";"), (("1.250", "2,5"), ",")],
)
@pytest.mark.slow
def test_a_mark_that_could_group_thousands_needs_the_config(cells, separator, tmp_path):
    path = save_frame(make_dose_sample(*cells, "3", "4"), tmp_path / "study.csv", sep=separator)
    assert '`decimal = "."` or `decimal = ","`' in read_error_message(path, formula="~ dose")
    for decimal_mark in ".,":
        assert read_doses(path, decimal=decimal_mark)[0] == (1.25 if decimal_mark in cells[0] else 1250)


@pytest.mark.parametrize("cells", [("1,250", "2,5"), ("1.250", "2.5"), ("1.250", "2")])
def test_an_unambiguous_decimal_mark_is_inferred(cells):
    assert read_doses(make_dose_sample(*cells, "3", "4"))[0] == 1.25


@pytest.mark.parametrize("coding", [{}, {"decimal": ","}])
def test_numeric_cells_are_unaffected_by_another_files_decimal_commas(coding, tmp_path):
    study = save_frame(make_sample(), tmp_path / "study.csv", sep=";")
    participants = pd.DataFrame({"participant": list(SAMPLE_GROUPS), "dose": [1.234, 2, 3, 4]})
    assert read_doses(study, participants, **coding)[0] == 1.234
    assert read_doses(study, save_frame(participants, tmp_path / "doses.xlsx"), **coding)[0] == 1.234


@pytest.mark.parametrize("cell", ["61 mg", "<5", "inf", "#DIV/0!", "about 3", "1,2,3"])
def test_one_typo_does_not_turn_numbers_into_labels(cell):
    assert f"{cell!r} is not a plain number" in read_error_message(
        make_dose_sample(cell, "2", "3", "4"), formula="~ dose"
    )


def test_the_config_declares_missing_codes_and_numeric_labels():
    assert pd.isna(read_doses(make_dose_sample("-99", "2", "3", "4"), missing=-99)[0])
    assert read_doses(make_dose_sample("1", "2", "2", "3"), order={"dose": [3, 2, 1]}) == ["1", "2", "2", "3"]
