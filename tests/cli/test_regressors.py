import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import trialwise
from trialwise.cli.app import app
from trialwise.inference.posterior.storage import write_tree


@pytest.fixture(scope="module")
def fit(tiny_study):
    config = {"method": "individual", "model": "category-rl", "individual": {"starts": 1}}
    return trialwise.estimate(tiny_study[:60].assign(onset=5 * tiny_study["trial"]), config=config)


@pytest.fixture
def fit_directory(fit, tmp_path):
    fit.save(tmp_path / "my fit")
    return tmp_path / "my fit"


def run_regressors(*arguments):
    return CliRunner().invoke(app, ["regressors", *map(str, arguments)])


@pytest.mark.slow
def test_default_output_is_inside_the_fit_directory_and_is_deleted_with_the_fit(fit, fit_directory):
    result = run_regressors(
        fit_directory, "--task", "wcst", "--modulator", "color_value", "--duration", 1, "--uncentred"
    )
    assert result.exit_code == 0, result.output
    assert "60 trials: 60 scored" in result.output
    assert "2 events files, with color_value" in result.output
    assert "simulated data" in result.output
    table = pd.read_csv(fit_directory / "regressors" / "regressors.csv")
    events = pd.read_csv(min(fit_directory.rglob("*_task-wcst_events.tsv")), sep="\t").query(
        "trial_type != 'stimulus'"
    )
    assert events["modulation"].tolist() == table["color_value"][:30].tolist()
    assert (events["duration"] == 1).all()
    record = json.loads((fit_directory / "regressors" / "regressors.json").read_text())
    assert (record["format"], record["draws"], record["simulated"]) == (1, None, True)
    fit.save(fit_directory, overwrite=True)
    assert not (fit_directory / "regressors").exists()


@pytest.mark.slow
def test_second_run_needs_overwrite_and_leaves_no_stale_file(fit_directory):
    assert run_regressors(fit_directory, "--task", "old").exit_code == 0
    assert "add --overwrite" in str(run_regressors(fit_directory).exception)
    assert run_regressors(fit_directory, "--overwrite").exit_code == 0
    assert not list(fit_directory.rglob("*task-old*"))
    (fit_directory / "regressors" / "user.txt").write_text("user data")
    assert "user.txt" in str(run_regressors(fit_directory, "--overwrite").exception)


@pytest.mark.slow
def test_regressors_never_replace_a_fit(fit_directory):
    command = [
        sys.executable,
        "-m",
        "trialwise",
        "regressors",
        fit_directory,
        "--out",
        fit_directory,
        "--overwrite",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "contains a saved fit" in result.stderr
    assert len(trialwise.load(fit_directory).fits) == 2


def test_directory_without_a_fit_is_rejected_and_not_created(tmp_path):
    assert "no fit" in str(run_regressors(tmp_path / "nothing").exception)
    assert not list(tmp_path.iterdir())


def test_unconverged_fit_writes_regressors_and_exits_with_status_3(tiny_fit, tmp_path):
    write_tree(tiny_fit.idata, tmp_path)
    result = run_regressors(tmp_path, "--draws", 10)
    assert result.exit_code == 3
    assert "means over 10 posterior draws" in result.output
    assert "did NOT converge" in result.output
    assert json.loads((tmp_path / "regressors" / "regressors.json").read_text())["converged"] is False
