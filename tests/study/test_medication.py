import pandas as pd
import pytest

from tests.study.cohort import IDS, make_participants, make_trials
from tests.study.samples import load_study, read_error_message, save_frame

FIRST_STATES, SECOND_STATES = ["on", "off"] * 6, ["off", "on"] * 6
EXPECTED_STATES = [state for pair in zip(FIRST_STATES, SECOND_STATES, strict=True) for state in pair]
TRIALS = make_trials(sessions=("1", "2"))


def write_dataset(directory, header="medication", trials=TRIALS):
    for index, participant in enumerate(IDS[:4]):
        subject = f"sub-{participant}"
        for session, rows in trials[trials["participant"] == participant].groupby("session"):
            path = (
                directory / subject / f"ses-0{session}" / "beh" / f"{subject}_ses-0{session}_task-a_beh.tsv"
            )
            save_frame(rows.drop(columns=["participant", "session"]), path)
        sessions = pd.DataFrame(
            {"session_id": ["ses-02", "ses-01"], header: [SECOND_STATES[index], FIRST_STATES[index]]}
        )
        save_frame(sessions, directory / subject / f"{subject}_sessions.tsv")
    return directory


@pytest.mark.slow
def test_sessions_files_are_joined_for_a_directory_or_a_list_of_files(tmp_path):
    write_dataset(tmp_path)
    for source in (tmp_path, list(tmp_path.rglob("*_beh.tsv")), list(tmp_path.rglob("*.tsv"))):
        assert load_study(source).units["medication"].tolist() == EXPECTED_STATES[:8]
    assert "medication" not in load_study(tmp_path, columns={"medication": ""}).units


def test_states_under_an_unknown_header_are_rejected_until_it_is_named(tmp_path):
    write_dataset(tmp_path, header="ldopa")
    assert '`medication = "ldopa"`' in read_error_message(tmp_path)
    assert (
        load_study(tmp_path, columns={"medication": "ldopa"}).units["medication"].tolist()
        == EXPECTED_STATES[:8]
    )


def test_a_sessions_file_may_not_contradict_the_trials(tmp_path):
    assert "has 'on', but 'off' in" in read_error_message(
        write_dataset(tmp_path, trials=TRIALS.assign(medication="on"))
    )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("ses-01\ton\n", "has no row for session"), ("ses-01\ton\nses-01\toff\nses-02\ton\n", "same trials")],
)
def test_a_missing_or_conflicting_row_is_rejected(rows, expected, tmp_path):
    path = write_dataset(tmp_path) / "sub-P00" / "sub-P00_sessions.tsv"
    path.write_text(f"session_id\tmedication\n{rows}")
    assert expected in read_error_message(tmp_path)


@pytest.mark.parametrize(
    "template", ["medication_{}", "ses-{}_medication", "Med{}", "Drug (visit {})", "T{} medication state"]
)
def test_per_session_columns_are_joined(template):
    participants = make_participants(**{template.format(2): SECOND_STATES, template.format(1): FIRST_STATES})
    assert load_study(TRIALS, participants[::-1]).units["medication"].tolist() == EXPECTED_STATES


def test_per_session_columns_match_named_sessions():
    participants = make_participants(medication_post=SECOND_STATES, medication_pre=FIRST_STATES)
    assert (
        load_study(make_trials(sessions=("pre", "post")), participants).units["medication"].tolist()
        == EXPECTED_STATES
    )


@pytest.mark.parametrize(
    ("sessions", "headers"),
    [
        (("0", "1"), ("med_1", "med_2")),
        (("pre", "post"), ("med_1", "med_2")),
        (("1", "2"), ("dbs_1", "dbs_2")),
    ],
)
def test_ambiguous_columns_are_rejected_until_mapped(sessions, headers):
    trials = make_trials(sessions=sessions)
    participants = make_participants(**{headers[0]: FIRST_STATES, headers[1]: SECOND_STATES})
    assert "session_medication" in read_error_message(trials, participants)
    coding = {"session_medication": dict(zip(sessions, headers, strict=True))}
    assert load_study(trials, participants, coding=coding).units["medication"].tolist() == EXPECTED_STATES


@pytest.mark.parametrize(
    "columns",
    [{"medication_1": "levodopa", "medication_2": "rasagiline"}, {"drug_order": ["on-off", "off-on"] * 6}],
)
def test_drug_lists_and_orders_are_not_read_as_states(columns):
    participants = make_participants(**columns)
    assert "may hold medication states" in read_error_message(TRIALS, participants)
    assert "medication" not in load_study(TRIALS, participants, coding={"session_medication": {}}).units


def test_per_session_columns_may_not_contradict_the_trials():
    participants = make_participants(medication_1=FIRST_STATES, medication_2=SECOND_STATES)
    assert "has 'on', but 'off' in" in read_error_message(TRIALS.assign(medication="on"), participants)


@pytest.mark.parametrize("sessions", [("1",), ("1", "2")])
def test_one_state_per_participant_is_joined(sessions):
    trials = make_trials(sessions=sessions)
    study = load_study(
        trials if len(sessions) > 1 else trials.drop(columns="session"),
        make_participants(Medication=FIRST_STATES),
    )
    assert study.units["medication"].tolist()[:: len(sessions)] == FIRST_STATES
