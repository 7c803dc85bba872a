import numpy as np
import pandas as pd
from typer.testing import CliRunner

from trialwise.cli.app import app


def test_the_command_prints_its_tables_and_notes_and_writes_the_output_directory(tmp_path):
    rng = np.random.default_rng(0)
    cards = rng.random((240, 4)).argsort()[:, :3] + 1
    category = rng.integers(0, 3, 240)
    pd.DataFrame(cards, columns=["color_key", "shape_key", "number_key"]).assign(
        participant=np.repeat(list("abcdef"), 40),
        group=np.repeat(["HC", "[red]PD"], 120),
        trial=np.tile(np.arange(1, 41), 6),
        response=cards[np.arange(240), category],
        feedback=(category == 0).astype(int),
        simulated=True,
    ).to_csv(tmp_path / "study.csv", index=False)
    result = CliRunner().invoke(
        app, ["behavior", str(tmp_path / "study.csv"), "--out", str(tmp_path / "out")]
    )
    assert result.exit_code == 0, result.output
    assert "Bayesian ANOVA by group: all, 6 participants (simulated data)" in result.output
    assert "[red]PD" in result.output
    assert "The session ANOVA is skipped" in result.output
    assert len(pd.read_csv(tmp_path / "out" / "anova.csv")) == 3
