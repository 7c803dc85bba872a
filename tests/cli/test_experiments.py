"""`recover`, `calibrate` and `power`, from the command line to their output directories."""

import pandas as pd
import pytest
import tomli_w
from typer.testing import CliRunner

from tests.workflows.experiments.configs import SELECTION, override_simulation
from trialwise import InputError
from trialwise.cli.app import app
from trialwise.workflows.experiments import replicate_fit

MARKUP_LABEL = "=<b>$x$"


def run_cli(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--cores", "1"])


def write_config(config, path):
    path.write_text(tomli_w.dumps(config))
    return path


@pytest.mark.slow
def test_power_detects_a_large_effect_and_resumes_from_its_saved_config(tmp_path):
    config = override_simulation(
        groups={"HC": {"participants": 2}, MARKUP_LABEL: {"participants": 2}},
        parameters={"beta": {"median": 10, "sd": 0.1, "effects": {f"group={MARKUP_LABEL}": -1.5}}},
    )
    del config["seed"]
    first_directory, second_directory, checkpoint_directory = (
        tmp_path / "first",
        tmp_path / "second",
        tmp_path / "keep",
    )
    # Emulate the seed file of an interrupted run.
    checkpoint_directory.mkdir()
    (checkpoint_directory / "seed").write_text("1899625866")
    arguments = [
        "--participants",
        "8",
        "--trials",
        "60,90",
        "--replicates",
        "2",
        "--keep",
        checkpoint_directory,
    ]
    result = run_cli(
        "power", write_config(config, tmp_path / "config.toml"), "--out", first_directory, *arguments
    )
    assert result.exit_code == 0, result.output
    assert "These results are approximate" in result.output
    assert "approximate fits (simulated data)" in result.output
    table = pd.read_csv(first_directory / "power.csv")
    nonzero_effects = table[table["truth"] != 0]
    assert (
        set(nonzero_effects["parameter"]),
        set(nonzero_effects["trials"]),
        set(nonzero_effects["contrast"]),
    ) == (
        {"beta"},
        {60, 90},
        {f"'{MARKUP_LABEL} - HC"},
    )
    assert (nonzero_effects["right"] == 1).all()
    assert (nonzero_effects.loc[nonzero_effects["criterion"] == "bf_nonzero", "null"] == 0).all()
    assert (set(table["sampling"]), set(table["simulated"])) == ({"approximate"}, {True})
    html = (first_directory / "report.html").read_text()
    assert "0.1 for beta" in html
    assert "&lt;b&gt;" in html
    assert "<b>" not in html

    (checkpoint_directory / "seed").unlink()
    result = run_cli(
        "power",
        "--config",
        first_directory / "config.toml",
        "--out",
        second_directory,
        "--keep",
        checkpoint_directory,
    )
    assert "8 of 8 replicates were already done" in result.output
    assert (second_directory / "report.html").read_text() == html


@pytest.mark.slow
def test_recover_counts_failed_and_unconverged_replicates(tmp_path, monkeypatch):
    sample_posterior, calls = replicate_fit.sample_posterior, []

    def fail_second_call(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise MemoryError("<out of memory>")
        return sample_posterior(*arguments)

    monkeypatch.setattr(replicate_fit, "sample_posterior", fail_second_call)
    output_directory = tmp_path / "out"
    result = run_cli(
        "recover",
        write_config(SELECTION, tmp_path / "config.toml"),
        "--out",
        output_directory,
        "--replicates",
        "3",
    )
    assert result.exit_code == 3, result.output
    assert "1 failed and 2 did not converge" in result.output
    assert pd.read_csv(output_directory / "replicates.csv")["status"].tolist() == [
        "not converged",
        "failed",
        "not converged",
    ]
    assert set(pd.read_csv(output_directory / "estimates.csv")["replicate"]) == {1, 3}
    effects, groups = (pd.read_csv(output_directory / f"{name}.csv") for name in ("effects", "groups"))
    assert effects["truth"].tolist() == [0, 0, -1]
    assert groups.set_index(["parameter", "cell"])["truth"]["beta", "HC"] == pytest.approx(8)
    assert "MemoryError: &lt;out of memory&gt;" in (output_directory / "report.html").read_text()


@pytest.mark.slow
def test_calibrate_writes_one_rank_per_quantity_and_replicate(tmp_path):
    config, output_directory = write_config(SELECTION, tmp_path / "config.toml"), tmp_path / "out"
    result = run_cli(
        "calibrate", config, "--out", output_directory, "--replicates", "2", "--sampling", "approximate"
    )
    assert result.exit_code == 0, result.output
    ranks = pd.read_csv(output_directory / "ranks.csv")
    assert ranks.loc[(ranks["replicate"] == 2) & (ranks["parameter"] == "beta"), "quantity"].tolist() == [
        "intercept", "group: PD - HC", "SD: intercept", "SD in HC", "SD in PD", "first session's value",
        "last session's value",
    ]  # fmt: skip
    assert (ranks["quantity"] == "log-likelihood").sum() == 2
    assert "Calibration is inconclusive" in (output_directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recover"], "Specify a source"),
        (["recover", "config.toml", "--config", "config.toml"], "either"),
        (["calibrate", "config.toml", "config.toml"], "one source"),
        (["calibrate", "missing.toml"], "Cannot read"),
        (["calibrate", "."], "no fit"),
        (["power", "config.toml", "--participants", "participants.csv"], "integers"),
        (["power", "config.toml", "--keep", "out/checkpoints"], "is inside out"),
    ],
)
def test_invalid_input_raises_a_specific_error(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_config(SELECTION, tmp_path / "config.toml")
    error = run_cli(*arguments, "--out", "out").exception
    assert isinstance(error, InputError)
    assert message in str(error)
