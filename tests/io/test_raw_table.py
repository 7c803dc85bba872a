import numpy as np
import pytest

from tests.study.samples import assert_is_sample, load_study, make_sample, read_error_message, save_frame
from trialwise.io import raw_table


@pytest.mark.slow
def test_a_file_of_more_than_five_million_rows_is_rejected(tmp_path):
    (tmp_path / "study.csv").write_bytes(b"participant,trial\n" + b"a,1\n" * 5_000_200)
    assert "more than 5,000,000 rows" in read_error_message(tmp_path / "study.csv")


@pytest.mark.parametrize("source_type", ["files", "frame"])
def test_the_row_limit_is_exact_and_applies_to_the_total(source_type, tmp_path, monkeypatch):
    files = [
        save_frame(make_sample()[:24], tmp_path / "a.csv"),
        save_frame(make_sample()[24:], tmp_path / "b.csv"),
    ]
    source = files if source_type == "files" else make_sample()
    monkeypatch.setattr(raw_table, "MAX_ROWS", 48)
    assert_is_sample(load_study(source))
    monkeypatch.setattr(raw_table, "MAX_ROWS", 47)
    assert "more than 47 rows" in read_error_message(source)


@pytest.mark.slow
def test_a_session_may_have_20000_trials_and_no_more():
    frame = make_sample().iloc[np.zeros(20_001, dtype=int)].assign(trial=np.arange(1, 20_002))
    assert len(load_study(frame[:-1]).trials) == 20_000
    assert "007 (session 1) has more than 20,000 trials" in read_error_message(frame)


def test_an_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "study.csv").open("wb") as file:
        file.truncate(raw_table.MAX_FILE_BYTES + 1)
    assert "larger than 1 GB" in read_error_message(tmp_path / "study.csv")
