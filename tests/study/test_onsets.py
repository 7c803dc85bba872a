import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.study.samples import (
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    replace_cells,
    save_frame,
    to_csv_text,
)
from trialwise.study.onsets import INVALID_ONSETS_MESSAGE


def make_onset_sample(scale=1):
    frame = make_sample()
    onset = frame["trial"].astype(int) * 4.125 - 6
    return frame.assign(onset=onset * scale, feedback_onset=(onset + 1.5) * scale).astype(str)


def assert_onsets(study):
    onset = study.trials["trial"] * 4.125 - 6
    assert_allclose(study.trials["onset"], onset)
    assert_allclose(study.trials["feedback_onset"], (onset + 1.5).mask(study.is_missed))
    assert not study.notes


def test_onsets_are_sorted_with_their_trials_and_round_trip(tmp_path):
    study = load_study(make_onset_sample().sample(frac=1, random_state=0))
    assert_onsets(study)
    assert to_csv_text(load_study(save_frame(study.to_frame(), tmp_path / "clean.csv"))) == to_csv_text(study)


def test_other_headers_decimal_commas_and_milliseconds_are_read(tmp_path):
    frame = make_onset_sample().astype({"onset": float, "feedback_onset": float})
    frame = frame.rename(columns={"onset": "Stim Onset", "feedback_onset": "fb"})
    path = save_frame(frame, tmp_path / "study.csv", sep=";", decimal=",")
    assert_onsets(load_study(path, columns={"feedback_onset": "fb"}))
    assert_onsets(load_study(make_onset_sample(1000), coding={"onset_unit": "ms"}))


def test_a_blank_onset_and_a_missed_trials_feedback_onset_are_valid():
    study = load_study(
        replace_cells(replace_cells(make_onset_sample(), 1, onset="n/a"), 3, feedback_onset="None")
    )
    assert np.flatnonzero(study.trials["onset"].isna()).tolist() == [1]
    assert not study.notes


INVALID_TABLES = {
    "column `onset`, index 2: '12:01' is not a number": replace_cells(make_onset_sample(), 2, onset="12:01"),
    "column `onset`, index 2: '1' is no later than": replace_cells(make_onset_sample(), 2, onset="1"),
    "index 2: '6' comes before the trial's onset": replace_cells(make_onset_sample(), 2, feedback_onset="6"),
    "4125 seconds apart": make_onset_sample(1000),
}


@pytest.mark.parametrize("message", INVALID_TABLES)
@pytest.mark.slow
def test_invalid_onsets_are_discarded_and_raise_only_if_configured(message):
    study = load_study(INVALID_TABLES[message])
    assert_is_sample(study)
    assert study.notes[0].startswith(INVALID_ONSETS_MESSAGE)
    assert message in study.notes[0]
    assert message in read_error_message(INVALID_TABLES[message], columns={"onset": "onset"})
    assert not load_study(INVALID_TABLES[message], columns={"onset": "", "feedback_onset": ""}).notes


def test_milliseconds_read_as_seconds_suggest_the_unit_setting():
    assert '`onset_unit = "ms"`' in load_study(make_onset_sample(1000)).notes[0]


def test_seconds_declared_as_milliseconds_are_rejected():
    assert "0.004125 seconds apart" in read_error_message(make_onset_sample(), coding={"onset_unit": "ms"})


def test_onsets_may_restart_with_a_block():
    frame = make_sample()
    trial = frame["trial"].astype(int) - 1
    assert (
        load_study(frame.assign(block=trial // 3, onset=trial % 3)).trials["onset"].tolist() == [0, 1, 2] * 16
    )
    assert "add a `block` column" in load_study(frame.assign(onset=trial % 3)).notes[0]


def test_a_formulas_onset_is_a_covariate():
    frame = make_sample().assign(onset=np.repeat([50, 61, 47, 70], 12))
    study = load_study(frame, formula="~ onset")
    assert study.units["onset"].tolist() == [50, 50, 61, 61, 47, 47, 70, 70]
    assert "onset" not in study.trials
    assert not study.notes


def test_a_duplicate_session_is_detected_despite_different_onsets():
    first = make_onset_sample().head(6)
    duplicate = first.assign(participant="copy", onset=range(6))
    assert "identical on every trial" in load_study(pd.concat([first, duplicate])).notes[-1]
