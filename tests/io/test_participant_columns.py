import pytest

from tests.study.samples import (
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    recode_cells,
    replace_cells,
    save_frame,
)


@pytest.mark.parametrize("name", ["study.csv", "study.xlsx"])
def test_ids_are_text(name, tmp_path):
    frame = recode_cells(make_sample(), "participant", {"Müller": "NA", "P 10": "1e3"})
    study = load_study(save_frame(frame, tmp_path / name))
    assert set(study.participants["participant"]) == {"007", "7", "NA", "1e3"}
    assert "look like missing values" in " ".join(study.notes)


def test_a_decimal_suffix_is_stripped_unless_other_ids_have_decimals():
    assert_is_sample(load_study(recode_cells(make_sample(), "participant", {"7": "7.0"})))
    ids = {"007": "1.0", "7": "1.1", "Müller": "1.10", "P 10": "1"}
    assert set(load_study(recode_cells(make_sample(), "participant", ids)).units["participant"]) == set(
        ids.values()
    )


def test_ids_that_differ_in_case_or_spaces_need_the_config():
    frame = replace_cells(make_sample(), 47, participant="p10")
    assert "'p10' and 'P 10' could be one participant" in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"similar_ids": "same"}))
    assert len(load_study(frame, coding={"similar_ids": "different"}).participants) == 5


def test_a_blank_id_is_rejected():
    assert "index 3: the id is blank" in read_error_message(replace_cells(make_sample(), 3, participant=""))
