import pandas as pd
import pytest
from typer.testing import CliRunner

from trialwise.bundled import bundled
from trialwise.cli.app import app


@pytest.mark.slow
def test_command_writes_the_study_and_prints_its_seed(tmp_path):
    config, output_path = bundled("configs") / "quickstart.toml", tmp_path / "study.csv"
    arguments = [
        "simulate",
        "--config",
        str(config),
        "--out",
        str(output_path),
        "--model",
        "category-rl",
        "--seed",
        "7",
    ]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    assert "Simulated with category-rl and seed 7: 20 participants" in result.output
    assert str(tmp_path / "study-truth.csv") in result.output
    assert pd.read_csv(output_path)["simulated"].all()
