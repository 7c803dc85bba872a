import pytest

import trialwise
from tests.study.cohort import AGES, IDS, make_participants, make_trials
from tests.study.samples import load_study
from trialwise.study.storage import get_study_tables

IDENTIFIERS = {
    "Surname": ["Zedwick", "Quillon"] * 6,
    "who": [f"Ann Zedwick{letter}" for letter in "abcdefghijkl"],
    "geb": [f"{day}.03.1951" for day in range(10, 22)],
    "onset_year": list(range(2001, 2013)),
    "ref": list(range(88123401, 88123413)),
    "Hospital No": list(range(7301, 7313)),
    "misc": [""] * 11 + ["Zedwick"],
    "status": ["fine"] * 11 + ["with Zedwick"],
    "moca": [*range(19, 30), "Zedwick refused"],
}
MEASURES = {
    "age": AGES,
    "sex": ["f", "m"] * 5 + ["f", "non binary"],
    "smoker": ["yes", "no"] * 6,
    "ledd": [0] * 6 + [300, 450, 1250, 800, 2400, 600],
    "letter_number": list(range(8, 20)),
    "boston_naming": list(range(48, 60)),
    "icv": list(range(1_400_000, 1_520_000, 10_000)),
}
PARTICIPANTS = make_participants(**IDENTIFIERS, **MEASURES)


def test_only_measures_and_classifications_are_stored():
    study = load_study(make_trials(nurse="Zedwick"), PARTICIPANTS)
    assert set(study.participants) == {"participant", "group", *MEASURES}
    stored = " ".join([*study.notes, *(table.to_csv() for table in get_study_tables(study).values())])
    assert "Zedwick" not in stored
    assert "`hospital_no`" in stored


def test_no_output_file_contains_an_identifier(tmp_path):
    trialwise.behavior(
        make_trials(), participants=PARTICIPANTS[["participant", "misc", "ref", "age"]], out=tmp_path / "out"
    )
    text = " ".join(path.read_text(errors="ignore") for path in (tmp_path / "out").rglob("*.*"))
    assert "Zedwick" not in text
    assert "88123401" not in text
    assert "PD,age" in text


@pytest.mark.parametrize(
    "config",
    [
        {"formula": "~ group + onset_year"},
        {"clinical": {"measures": ["Onset year"]}},
        {"columns": {"onset_year": "onset_year"}},
    ],
)
def test_a_column_that_the_config_names_is_used(config):
    study = load_study(make_trials(), PARTICIPANTS, **config)
    assert study.participants["onset_year"].tolist() == IDENTIFIERS["onset_year"]
    assert "ref" not in study.participants


def test_a_single_participant_retains_measures_but_not_identifiers():
    study = load_study(make_trials().query(f"participant == '{IDS[0]}'"), PARTICIPANTS)
    assert {"age", "sex"} <= set(study.participants)
    assert not {"surname", "who", "geb", "ref"} & set(study.participants)


def test_session_dates_are_not_stored():
    study = load_study(make_trials(sessions=("2024-01-31", "2024-03-05")))
    assert "2024" not in " ".join(table.to_csv() for table in get_study_tables(study).values())
