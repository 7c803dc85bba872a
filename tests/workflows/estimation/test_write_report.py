import json
import shutil

import pytest
from typer.testing import CliRunner

import trialwise
from trialwise.cli.app import app

pytestmark = pytest.mark.slow


@pytest.fixture
def fit_directory(markup_fit_directory, tmp_path):
    return shutil.copytree(markup_fit_directory, tmp_path / "results")


def test_the_command_writes_the_same_report_and_lists_its_figures(fit_directory):
    original = (fit_directory / "report.html").read_bytes()
    (fit_directory / "report.html").unlink()
    result = CliRunner().invoke(app, ["report", str(fit_directory), "--figures", "pdf"])
    assert result.exit_code == 0, result.output
    assert (fit_directory / "report.html").read_bytes() == original
    for name in trialwise.plots.__all__:
        assert (fit_directory / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    file_names = {
        path.relative_to(fit_directory).as_posix() for path in fit_directory.rglob("*") if path.is_file()
    }
    assert file_names == {
        ".trialwise.json",
        *json.loads((fit_directory / ".trialwise.json").read_text())["files"],
    }


def test_an_unmanaged_file_is_never_replaced(fit_directory):
    (fit_directory / "figures").mkdir()
    (fit_directory / "figures" / "groups.svg").write_text("user content")
    with pytest.raises(trialwise.InputError, match=r"figures/groups\.svg"):
        trialwise.write_report(fit_directory, figures="svg")
    assert [path.read_text() for path in (fit_directory / "figures").iterdir()] == ["user content"]


def test_invalid_arguments_raise(fit_directory, tmp_path):
    with pytest.raises(trialwise.InputError, match="Choose pdf or svg"):
        trialwise.write_report(fit_directory, figures="gif")
    with pytest.raises(trialwise.InputError, match="holds no fit"):
        trialwise.write_report(tmp_path)


def test_an_individual_fit_raises_and_names_its_table(tiny_study, tmp_path):
    config = {"method": "individual", "model": "category-rl", "individual": {"starts": 1}}
    trialwise.estimate(tiny_study, config=config, seed=1, out=tmp_path / "results")
    with pytest.raises(trialwise.InputError, match=r"fits\.csv"):
        trialwise.write_report(tmp_path / "results")
