"""No command deletes or replaces a saved fit, except `estimate`, and `reproduce` its own output."""

import shutil
from pathlib import Path

import pytest
import tomli_w
from typer.testing import CliRunner

import trialwise
from tests.workflows.experiments.configs import SELECTION
from tests.workflows.norms.synthetic_fit import TASK, build_synthetic_fit
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.cli.app import app
from trialwise.inference.posterior.storage import write_tree
from trialwise.io.directories import open_output_directory, write_manifest
from trialwise.reproduction.result import Reproduction
from trialwise.workflows.behavior import BehaviorAnalysis
from trialwise.workflows.comparison.result import Comparison
from trialwise.workflows.norms.api import ScoringResult
from trialwise.workflows.regressors.result import Regressors
from trialwise.workflows.replicated_result import ReplicatedResult
from trialwise.workflows.strategies.result import StrategyResult

pytestmark = pytest.mark.slow

STORED_FITS = Path(__file__).parents[1] / "workflows" / "estimation" / "stored_fits"
FIT_FILENAMES = ["posterior.nc", "individual-fit.json"]
DIRECTORY_COMMANDS = [
    "behavior {inputs}/study.csv",
    "strategies {data}/category.csv",
    "reproduce steinke2020",
    "compare {inputs}/first {inputs}/second",
    "regressors {inputs}/first",
    "recover {inputs}/design.toml",
    "calibrate {inputs}/design.toml",
    "power {inputs}/design.toml",
    "score {inputs}/norms.json {inputs}/study.csv",
    "circuit consonants",
]
FILE_COMMANDS = [
    "check {inputs}/study.csv --out",
    "check {inputs}/study.csv --prior-plot",
    "simulate --config {inputs}/design.toml --out",
    "norms {inputs}/first --group HC --out",
]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    fit = build_synthetic_fit()
    for name, saved_fit in {"first": fit, "second": build_synthetic_fit(formula="~ group")}.items():
        (directory / name).mkdir()
        write_tree(saved_fit.idata, directory / name)
    fit.study.to_frame().to_csv(directory / "study.csv", index=False)
    (directory / "norms.json").write_text(trialwise.norms(fit, "HC").record.to_json())
    (directory / "design.toml").write_text(tomli_w.dumps(SELECTION | {"task": TASK}))
    return directory


def create_results(directory, *filenames):
    for filename in filenames:
        (directory / filename).parent.mkdir(parents=True, exist_ok=True)
        (directory / filename).write_text("saved")
    write_manifest(directory, set(filenames))
    return directory / filenames[0]


def run_command(command, input_directory, *arguments):
    tokens = [token.format(inputs=input_directory, data=bundled("data")) for token in command.split()]
    return CliRunner().invoke(app, [*tokens, *map(str, arguments), "--overwrite"]).exception


@pytest.mark.parametrize("command", DIRECTORY_COMMANDS)
def test_no_command_replaces_a_directory_with_a_fit(command, input_directory, tmp_path):
    fit_path = create_results(tmp_path, "posterior.nc")
    error = run_command(command, input_directory, "--out", tmp_path)
    assert isinstance(error, InputError)
    assert "contains a saved fit" in str(error)
    assert fit_path.read_text() == "saved"


@pytest.mark.parametrize("filename", FIT_FILENAMES)
@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_no_command_writes_a_file_over_a_fit(command, filename, input_directory, tmp_path):
    fit_path = create_results(tmp_path, filename)
    error = run_command(command, input_directory, fit_path)
    assert isinstance(error, InputError)
    assert str(fit_path) in str(error)
    assert fit_path.read_text() == "saved"


def test_no_other_output_can_shadow_a_fit(input_directory, tmp_path):
    create_results(tmp_path, "individual-fit.json")
    error = run_command(FILE_COMMANDS[-1], input_directory, tmp_path / "posterior.nc")
    assert "reserved for a saved fit" in str(error)
    assert not list(tmp_path.glob("posterior*"))


@pytest.mark.parametrize("filename", [*FIT_FILENAMES, "nested/posterior.nc"])
@pytest.mark.parametrize(
    "result_class",
    [BehaviorAnalysis, Comparison, Regressors, ReplicatedResult, Reproduction, ScoringResult, StrategyResult],
)
def test_no_save_method_replaces_a_fit(result_class, filename, tmp_path):
    fit_path = create_results(tmp_path, filename)
    with pytest.raises(InputError, match="contains a saved fit"):
        # The guard precedes any use of instance attributes, so the class can substitute for an instance.
        result_class.save(result_class, tmp_path, overwrite=True)
    assert fit_path.read_text() == "saved"


@pytest.mark.parametrize("filename", FIT_FILENAMES)
def test_estimate_replaces_a_fit_but_not_a_nested_one(filename, input_directory, tmp_path, monkeypatch):
    individual_fit = trialwise.load(STORED_FITS / "individual")
    monkeypatch.setattr("trialwise.workflows.estimation.api.fit_plan", lambda *_: individual_fit)
    create_results(tmp_path / "out", filename)
    trialwise.estimate(input_directory / "study.csv", out=tmp_path / "out", overwrite=True)
    assert len(trialwise.load(tmp_path / "out").fits) == 4
    nested_path = create_results(tmp_path / "out", f"regressors/{filename}")
    with pytest.raises(InputError, match="contains a saved fit"):
        trialwise.estimate(input_directory / "study.csv", out=tmp_path / "out", overwrite=True)
    assert nested_path.read_text() == "saved"


def test_a_reproduction_replaces_an_earlier_reproduction(tmp_path):
    fit_path = create_results(tmp_path / "out", "posterior.nc", "reproduction.html")
    with Reproduction.open_directory(tmp_path / "out", overwrite=True) as workspace:
        (workspace.staging_directory / "posterior.nc").write_text("new")
    assert fit_path.read_text() == "new"


def test_a_fit_that_appears_during_the_run_is_not_replaced(tmp_path):
    create_results(tmp_path / "out", "scores.csv")
    with (
        pytest.raises(InputError, match="contains a saved fit"),
        open_output_directory(tmp_path / "out", overwrite=True),
    ):
        fit_path = create_results(tmp_path / "out", "posterior.nc")
    assert fit_path.read_text() == "saved"


def test_another_command_preserves_a_fit_whose_report_failed(input_directory, tmp_path):
    checkpoint_directory = tmp_path / ".out.trialwise" / "kept"
    shutil.copytree(input_directory / "first", checkpoint_directory)
    with open_output_directory(tmp_path / "out") as workspace:
        (workspace.staging_directory / "scores.csv").write_text("scores")
    assert trialwise.load(checkpoint_directory).config.model == "q-learning"
