import subprocess
import sys

import pandas as pd
import pytest

from tests.study.samples import (
    assert_is_sample,
    load_study,
    make_sample,
    recode_cells,
    replace_cells,
    save_frame,
)
from trialwise.cli import app


@pytest.fixture
def run_check(monkeypatch, capsys):
    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["trialwise", "check", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            app.main()
        captured = capsys.readouterr()
        return exit_info.value.code, captured.out + captured.err

    return run_main


def test_check_prints_the_study_design_and_priors_and_writes_the_clean_file(run_check, tmp_path):
    study = save_frame(make_sample()[::-1].rename(columns={"response": "Choice"}), tmp_path / "my study.xlsx")
    status, output = run_check(study, "--out", tmp_path / "clean.csv")
    assert status == 0
    for expected in ("4 participants, 8 sessions, 48 trials", "PD - HC", "does not apply to HC", "N(0, 1)"):
        assert expected in output
    assert_is_sample(load_study(tmp_path / "clean.csv"))


def test_check_accepts_a_config_and_a_participants_table(run_check, tmp_path):
    (tmp_path / "config.toml").write_text('[reference]\ngroup = "[red]PD"\n')
    frame = recode_cells(make_sample(), "group", {"PD": "[red]PD"})
    study = save_frame(frame.drop(columns="group"), tmp_path / "study.csv")
    participants_path = save_frame(
        frame[["participant", "group"]].drop_duplicates(), tmp_path / "participants.csv"
    )
    status, output = run_check(
        study, "--config", tmp_path / "config.toml", "--participants", participants_path
    )
    assert status == 0
    assert "HC - [red]PD" in output


PATIENTS = make_sample()[24:]
INVALID_INPUTS = {
    "missing column": (make_sample().drop(columns="feedback"), ["column `feedback`", "header row", "Add it"]),
    "response out of range": (
        replace_cells(make_sample(), 7, response="5"),
        ["column `response`, row 9", "'5' is not a key from 1 to 4", "Correct it"],
    ),
    "repeated trial": (
        pd.concat([make_sample(), make_sample()[7:8]]),
        ["column `trial`, row 50", "repeated from row 9", "delete it"],
    ),
    "participant in two groups": (
        replace_cells(make_sample(), 7, group="PD"),
        ["column `group`, row 9", "007 has 'PD' here, but 'HC' in row 2", "different ids"],
    ),
    "confounded design": (
        PATIENTS.assign(medication=PATIENTS["session"].map({"1": "off", "2": "on"})),
        ["`medication`, `session`", "no row has medication off with session 2", "set a `formula`"],
    ),
    "one participant": (make_sample()[:12], ["one participant", "--method individual"]),
}


@pytest.mark.parametrize("case", INVALID_INPUTS)
def test_invalid_input_exits_2_with_its_location_and_hint(case, run_check, tmp_path):
    frame, expected = INVALID_INPUTS[case]
    status, output = run_check(save_frame(frame, tmp_path / "study.csv"))
    assert status == 2
    assert [phrase for phrase in expected if phrase not in output] == []


@pytest.mark.slow
def test_the_process_exits_2_without_a_traceback_or_slow_imports(tmp_path):
    study = save_frame(replace_cells(make_sample(), 7, response="5"), tmp_path / "study.csv")
    command = [sys.executable, "-X", "importtime", "-m", "trialwise", "check", study]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1].startswith("Error: ")
    for unexpected in ("Traceback", "cmdstanpy", "arviz", "xarray", "matplotlib", "jinja2"):
        assert unexpected not in process.stderr
