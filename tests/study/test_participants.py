import pandas as pd
import pytest

from tests.study.samples import (
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    replace_cells,
    save_frame,
)

PARTICIPANTS = pd.DataFrame(
    {
        "ID": ["P 10", "7", "someone else", "Müller", "007"],
        "Group": ["PD", "HC", "AD", "PD", "HC"],
        "Age (years)": ["66.5", "70", "1", "58", "61"],
        "sex": ["m", "m", "f", "F", "f"],
    }
)
UNGROUPED_TRIALS = make_sample().drop(columns="group")


@pytest.mark.parametrize("name", ["participants.csv", "participants.tsv", "participants.xlsx"])
@pytest.mark.slow
def test_the_table_is_joined_on_id_and_not_on_row_order(name, tmp_path):
    path = save_frame(PARTICIPANTS, tmp_path / name, index=True)
    assert_is_sample(load_study(UNGROUPED_TRIALS, path))
    study = load_study(UNGROUPED_TRIALS, path, formula="~ group + age_years")
    assert study.units["age_years"].tolist() == [61, 61, 70, 70, 58, 58, 66.5, 66.5]
    assert study.participants.columns.tolist() == ["participant", "group", "age_years", "sex"]
    assert study.participants["sex"].str.lower().tolist() == ["f", "m", "f", "m"]


def test_an_id_without_its_leading_zeros_is_rejected():
    assert "'07' is not in the study, but '007' is" in read_error_message(
        UNGROUPED_TRIALS, replace_cells(PARTICIPANTS, 4, ID="07")
    )


def test_a_table_without_ids_is_rejected():
    assert "never matched by row order" in read_error_message(
        UNGROUPED_TRIALS, PARTICIPANTS.drop(columns="ID")
    )
    assert "none of its ids (it is empty)" in read_error_message(UNGROUPED_TRIALS, PARTICIPANTS.assign(ID=""))


def test_a_participant_has_one_row():
    assert_is_sample(load_study(UNGROUPED_TRIALS, pd.concat([PARTICIPANTS, PARTICIPANTS])))
    assert "already has a row" in read_error_message(UNGROUPED_TRIALS, replace_cells(PARTICIPANTS, 2, ID="7"))


def test_the_table_may_not_contradict_the_study():
    assert "7 has 'HC' here, but 'PD' in" in read_error_message(
        make_sample(), replace_cells(PARTICIPANTS, 1, Group="PD")
    )


def test_a_participant_missing_from_the_table_warns():
    study = load_study(make_sample(), PARTICIPANTS[1:])
    assert "has no row for P 10" in " ".join(study.notes)
    assert study.participants["age_years"].isna().tolist() == [False, False, False, True]


def test_an_invalid_column_raises_only_if_the_config_names_it():
    participants = replace_cells(PARTICIPANTS, 0, **{"Age (years)": "66 y"})
    study = load_study(UNGROUPED_TRIALS, participants)
    assert "age_years" not in study.participants
    assert "`age_years`" in " ".join(study.notes)
    assert "66 y" not in " ".join(study.notes)
    assert "'66 y' is not a plain number" in read_error_message(
        UNGROUPED_TRIALS, participants, columns={"age_years": "Age (years)"}
    )
    assert "'66 y' is not a plain number" in read_error_message(
        UNGROUPED_TRIALS, participants, formula="~ age_years"
    )


def test_a_list_of_drugs_does_not_enter_the_design():
    assert_is_sample(load_study(make_sample(), PARTICIPANTS.assign(medication="levodopa, rasagiline")))
