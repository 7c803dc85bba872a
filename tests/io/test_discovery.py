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


@pytest.fixture
def bids_directory(tmp_path):
    for (participant, session), rows in make_sample().groupby(["participant", "session"]):
        name = f"sub-{participant}/ses-{session}/beh/sub-{participant}_ses-{session}_task-wcst_events.tsv"
        save_frame(rows.drop(columns=["participant", "group", "session"]).replace("", "n/a"), tmp_path / name)
    participants = make_sample().drop_duplicates("participant")[::-1]
    table = pd.DataFrame(
        {"participant_id": "sub-" + participants["participant"], "group": participants["group"]}
    )
    save_frame(table, tmp_path / "participants.tsv")
    (tmp_path / "README.txt").write_text("About this study")
    (tmp_path / "sub-7" / "sub-7_sessions.tsv").write_text("session_id\nses-1\n")
    return tmp_path


def test_a_bids_directory_provides_participant_session_and_group(bids_directory):
    assert_is_sample(load_study(bids_directory))


def test_a_directory_of_several_tasks_needs_the_config(bids_directory):
    save_frame(pd.DataFrame({"onset": [0]}), bids_directory / "sub-7" / "sub-7_task-rest_events.tsv")
    assert "bids_task" in read_error_message(bids_directory)
    assert_is_sample(load_study(bids_directory, coding={"bids_task": "wcst"}))


def test_a_file_name_that_contradicts_its_column_is_rejected(tmp_path):
    path = save_frame(make_sample()[:12], tmp_path / "sub-12_events.tsv")
    assert "'007', but the file name has '12'" in read_error_message(path)
    assert set(load_study(path, columns={"participant": ""}).units["participant"]) == {"12"}
    assert set(load_study(path, columns={"participant": "participant"}).units["participant"]) == {"007"}


@pytest.mark.slow
def test_several_files_may_differ_in_format_and_headers(tmp_path):
    controls = make_sample()[:24].drop(columns="medication").rename(columns={"participant": "Subject"})
    files = [
        save_frame(controls, tmp_path / "controls.xlsx"),
        save_frame(make_sample()[24:], tmp_path / "patients.TSV"),
    ]
    (tmp_path / "~$controls.xlsx").write_text("Excel's lock file")
    assert_is_sample(load_study(files))
    assert_is_sample(load_study(tmp_path))
    assert_is_sample(load_study([*files, files[0]]))


def test_a_copied_file_is_rejected_naming_both(tmp_path):
    for name in ("study.csv", "study copy.csv"):
        save_frame(make_sample(), tmp_path / name)
    message = read_error_message(tmp_path)
    assert "row 2 of" in message
    assert "study.csv" in message
    assert "study copy.csv" in message


def test_the_errors_of_all_files_are_reported_together(tmp_path):
    save_frame(replace_cells(make_sample()[:24], 0, response="9"), tmp_path / "a.csv")
    save_frame(make_sample()[24:].drop(columns="feedback"), tmp_path / "b.csv")
    message = read_error_message(tmp_path)
    assert "a.csv, column `response`, row 2" in message
    assert "b.csv: the column `feedback`" in message


def test_an_unreadable_path_is_rejected_with_its_cause(tmp_path):
    assert "contains no CSV" in read_error_message(tmp_path)
    assert "No such file" in read_error_message(tmp_path / "absent.csv")
    (tmp_path / "old.xls").write_text("")
    assert "Save the table as CSV or xlsx" in read_error_message(tmp_path / "old.xls")


def test_a_dataframe_may_have_numeric_columns_and_an_index():
    frame = make_sample()
    frame = frame.assign(**{name: pd.to_numeric(frame[name]) for name in frame.columns[3:]})
    assert_is_sample(load_study(frame))
    assert_is_sample(load_study(frame.convert_dtypes().set_index(["participant", "session", "trial"])))
    assert "column `response`, index 5: '9'" in read_error_message(replace_cells(frame, 5, response=9))
