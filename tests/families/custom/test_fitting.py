"""The model of docs/own-model.md, from a temporary directory. It is compiled once."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import trialwise
from tests.families.selection.harness import (
    REWARD_PROBABILITIES,
    ModelHarness,
    generate_sessions,
    sample_interior_values,
    to_trials,
)
from trialwise.base.errors import InputError, TrialwiseError
from trialwise.bundled import bundled
from trialwise.cli.app import app
from trialwise.inference.cmdstan import program

pytestmark = pytest.mark.slow

SHORT_CONFIG = {"seed": 1, "task": {"schedule": "standard"}, "sampler": {"chains": 2, "max_draws": 50}}


@pytest.fixture(scope="module")
def study():
    trials = pd.read_csv(bundled("data") / "selection.csv").query("trial <= 20 and session == 1")
    return trials[trials["participant"].isin(["P01", "P02", "P03", "P11", "P13", "P15"])]


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_example_matches_the_built_in_model(declaration_path):
    rng, custom, built_in = np.random.default_rng(0), ModelHarness(declaration_path), ModelHarness()
    trials, values = to_trials(generate_sessions(rng, [30, 1, 55, 30, 8])), sample_interior_values(rng, 2, 5)
    with_probabilities = trials.assign(
        **{
            f"probability_{position}": trials[f"option_{position}"].map(REWARD_PROBABILITIES)
            for position in "12"
        }
    )
    for frame in (trials, with_probabilities):
        for actual, expected in zip(
            custom.evaluate(frame, values), built_in.evaluate(frame, values), strict=True
        ):
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, equal_nan=False)
    for actual, expected in zip(
        custom.compute_moments(trials, values), built_in.compute_moments(trials, values), strict=True
    ):
        assert_allclose(actual, expected[["chosen_value", "prediction_error"]], atol=1e-9)
    assert custom.simulate(with_probabilities, values[0]).equals(
        built_in.simulate(with_probabilities, values[0])
    )


def test_index_out_of_range_is_reported_with_its_line(declaration_path, edit_model):
    declaration_path.write_text(
        declaration_path.read_text().replace('[[parameters]]\nname = "beta"', "[[regressors]]\nname = 'x'")
    )
    edit_model("bounds = [0, 100]\ntypical = 6", "")
    with pytest.raises(TrialwiseError, match=r"(?s)out of range.*model.stanfunctions', line 10"):
        ModelHarness(declaration_path).evaluate(to_trials([[("A", "B", 1, 1)]]), [[[0.5, 0.5]]])


def test_results_remain_usable_after_the_model_files_are_deleted(
    declaration_path, edit_model, study, tmp_path
):
    edit_model("inverse temperature", "<script>alert(1)</script>")
    study.to_csv(tmp_path / "study.csv", index=False)
    (tmp_path / "short.toml").write_text(trialwise.Config.parse(SHORT_CONFIG).to_toml())
    output_directory = tmp_path / "results"
    options = ["--config", tmp_path / "short.toml", "--model", declaration_path, "--out", output_directory]
    result = invoke_cli("estimate", tmp_path / "study.csv", *options)
    assert result.exit_code == 3, result.output
    shutil.rmtree(declaration_path.parent)

    fit, html = (
        trialwise.load(output_directory),
        (output_directory / "report.html").read_text(encoding="utf-8"),
    )
    assert list(fit.effects["parameter"]) == ["alpha_gain", "alpha_loss", "beta"]
    assert len(fit.predictive)
    assert re.search(r"my-q-learning model \(.*Stan code\)", html)
    assert ("&lt;script&gt;" in html, "<script>" in html) == (True, False)
    assert invoke_cli("regressors", output_directory).exit_code == 3
    assert pd.read_csv(output_directory / "regressors" / "regressors.csv")["prediction_error"].count() == len(
        study
    )
    with pytest.warns(UserWarning, match="did NOT converge"):
        refit = trialwise.estimate(study, config=output_directory / "config.toml")
    pd.testing.assert_frame_equal(refit.effects, fit.effects)


@pytest.mark.filterwarnings("ignore:.*did NOT converge")
@pytest.mark.parametrize("method", ["hierarchical", "individual"])
def test_results_from_another_machine_run_no_code_until_approved(
    method, declaration_path, study, tmp_path, monkeypatch
):
    output_directory = tmp_path / "results"
    trialwise.estimate(
        study, model=declaration_path, config=SHORT_CONFIG, method=method, out=output_directory
    )
    with monkeypatch.context() as other_machine:
        other_machine.setenv("TRIALWISE_CACHE", str(tmp_path / "cache"))
        other_machine.setattr(program, "build_executable", lambda *_: pytest.fail("reached the compiler"))
        trialwise.load(output_directory).save(tmp_path / "copy")
        with pytest.raises(InputError, match="runs no code from results"):
            trialwise.regressors(output_directory)
        assert not (tmp_path / "cache").exists()

        assert invoke_cli("models", output_directory / "config.toml").exit_code == 0
        with pytest.raises(pytest.fail.Exception, match="reached the compiler"):
            trialwise.regressors(output_directory)
