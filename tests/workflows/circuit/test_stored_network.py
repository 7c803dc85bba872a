"""format-1.npz is a network that version 0.1.0 trained for two epochs and saved."""

from pathlib import Path

import pytest

import trialwise


@pytest.mark.slow
def test_format_1_network_reproduces_its_recorded_scores():
    scores = trialwise.load_network(Path(__file__).with_name("format-1.npz")).test("control").iloc[0]
    assert scores["accuracy"] == pytest.approx(0.9208, abs=1e-3)
    assert scores["whole_accuracy"] == pytest.approx(0.1738, abs=1e-2)
