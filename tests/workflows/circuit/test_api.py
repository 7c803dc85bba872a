import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import trialwise
from trialwise.cli.app import app

SHORT_TRAINING = {"epochs": 3, "seeds": 1}


def run_short_circuit(**arguments):
    settings = SHORT_TRAINING | arguments.pop("circuit", {})
    return trialwise.circuit("1ax2by", config={"circuit": settings}, seed=1, cores=1, **arguments)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("circuit") / "out"
    arguments = ["circuit", "1AX2BY", "--condition", "Control,PD_off", "--seeds", "2", "--seed", "1"]
    result = CliRunner().invoke(app, [*arguments, "--cores", "1", "--out", str(output_directory)])
    assert result.exit_code == 0, result.output
    return output_directory


@pytest.mark.slow
def test_reward_learning_solves_1ax2by(output_directory):
    runs = pd.read_csv(output_directory / "runs.csv")
    assert list(runs)[:7] == [
        "task",
        "variant",
        "condition",
        "seed",
        "accuracy",
        "response_time",
        "timeout_rate",
    ]
    control = runs[runs["condition"] == "control"]
    assert (control["accuracy"] >= 0.99).all()
    assert (control["target_accuracy"] >= 0.95).all()
    assert (runs["timeout_rate"] < 0.1).all()
    assert ((runs["cap_binds"] > 0) == (runs["condition"] == "pd-off")).all()
    assert pd.read_csv(output_directory / "curves.csv").query("epoch == 1")["accuracy"].max() < 0.99
    assert "(simulated data)" in (output_directory / "report.html").read_text()


@pytest.mark.slow
def test_saved_network_reproduces_its_scores(output_directory):
    network = trialwise.load_network(output_directory / "networks" / "1ax2by-pd-off-2.npz")
    row, scores = pd.read_csv(output_directory / "runs.csv").iloc[-1], network.test().iloc[0]
    assert (row["condition"], row["seed"]) == ("pd-off", 2)
    assert scores[1:].tolist() == pytest.approx(row[scores.index[1:]].tolist())
    assert network.test("control")["cap_binds"][0] == 0
    assert network.test(threshold=1)["response_time"][0] > 2 * scores["response_time"]
    with pytest.raises(trialwise.InputError, match="already exists"):
        network.save(output_directory / "runs.csv")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 2}, "later trialwise"),
        ({"record": np.array([{}])}, "damaged"),
        ({"learnt.d1.bias": np.zeros(3)}, "damaged"),
        ({"record": '{"kind": "chess"}'}, "damaged"),
    ],
)
@pytest.mark.slow
def test_invalid_network_file_is_rejected(output_directory, tmp_path, overrides, message):
    with np.load(output_directory / "networks" / "1ax2by-control-1.npz") as saved:
        np.savez(tmp_path / "bad.npz", **(dict(saved) | overrides))
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.load_network(tmp_path / "bad.npz")
    with pytest.raises(trialwise.InputError, match="damaged"):
        trialwise.load_network(output_directory / "runs.csv")


@pytest.mark.slow
def test_nonbinding_cap_equals_the_control():
    result = run_short_circuit(circuit={"cap": 0.1, "levodopa": 100})
    control, off, on = (network.arrays for network in result.networks.values())
    assert all(np.array_equal(control[name], on[name]) for name in control)
    assert not np.array_equal(control["learnt.d1.recurrent"], off["learnt.d1.recurrent"])
    scores = result.runs.set_index("condition")
    assert scores.loc["control"].equals(scores.loc["pd-on"])
    assert any("pd-on never bound" in finding for finding in result.findings)


@pytest.mark.slow
def test_cap_outside_training_uses_the_control_network():
    result = run_short_circuit(
        circuit={"cap": -1, "cap_in_training": False, "seconds": {"all": 0.9}, "motor_seconds": 0.3}
    )
    assert len(result.replicates) == 1
    steps, seconds = (result.runs.set_index("condition")[name] for name in ("response_time", "seconds"))
    assert steps["pd-off"] > steps["pd-on"] > steps["control"]
    assert seconds.tolist() == pytest.approx(0.3 + 0.6 * steps / steps["control"])


@pytest.mark.slow
def test_cap_sweep_resumes_from_its_saved_config(tmp_path, monkeypatch):
    settings, observed = {"sweeps": {"cap": [0.36, -0.5]}}, {"accuracy": 0.95, "participants": 12}
    first = run_short_circuit(
        circuit=settings, sweep="cap", observed=observed, keep=tmp_path / "checkpoints", out=tmp_path / "out"
    )
    assert first.sweep["value"].tolist() == [-0.5, 0.36]
    assert "do not constrain the cap" in (tmp_path / "out" / "report.html").read_text()
    monkeypatch.delattr("trialwise.workflows.circuit.training.train_network")
    resumed = trialwise.circuit(
        "1ax2by", config=tmp_path / "out" / "config.toml", sweep="cap", keep=tmp_path / "checkpoints", cores=1
    )
    assert_frame_equal(resumed.sweep, first.sweep)
    assert_frame_equal(resumed.cap.table, first.cap.table)


@pytest.mark.slow
def test_supervised_learning_works_with_image_inputs():
    result = run_short_circuit(
        condition="control", circuit={"learning": "supervised", "inputs": "images", "epochs": 15}
    )
    assert result.runs["target_accuracy"][0] > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "n-back"}, "no task 'n-back'"),
        ({"condition": "pd"}, "no condition 'pd'"),
        ({"sweep": "noise"}, "no sweep"),
        ({"seeds": 0}, "circuit.seeds"),
        ({"seeds": 99, "sweep": "cap", "config": {"circuit": {"sweeps": {"cap": [*range(30)]}}}}, "2,000"),
        ({"observed": {"accuracy": 0.8, "participants": 9}}, "--sweep cap"),
        ({"sweep": "cap", "observed": {"accuracy": 80, "participants": 9}}, "observed.accuracy"),
        ({"sweep": "cap", "observed": {"accuracy": 0.8, "participants": 9}}, "same, ends, middle"),
        ({"config": {"circuit": {"sweeps": {"cap": [1, 1]}}}}, "two different values"),
        ({"config": {"circuit": {"seconds": {"sam": 2}}}}, "names sam"),
        ({"condition": "pd-on", "config": {"circuit": {"seconds": {"same": 2}}}}, "control networks"),
    ],
)
def test_invalid_arguments_raise_before_training(tmp_path, arguments, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.circuit(**({"task": "consonants", "out": tmp_path / "out"} | arguments))
    assert not list(tmp_path.iterdir())


def test_reproduction_rejects_unsupported_data_and_quick_options():
    with pytest.raises(trialwise.InputError, match="reads no study"):
        trialwise.reproduce("vigneswaran2024", data="study.csv")
    with pytest.raises(trialwise.InputError, match="no quick preset"):
        trialwise.reproduce("mccoy2019", quick=True)


@pytest.mark.slow
def test_missing_jax_error_names_the_extra(tmp_path):
    code = (
        "import sys; sys.modules.update(jax=None, optax=None); from trialwise import *; "
        "from trialwise.cli.app import main; main()"
    )
    arguments = [sys.executable, "-c", code, "circuit", "1ax2by", "--out", "out"]
    result = subprocess.run(arguments, cwd=tmp_path, check=False, capture_output=True, text=True)
    assert result.stderr.startswith("Error: The circuit needs JAX")
    assert '".[circuit]"' in result.stderr
    assert not list(tmp_path.iterdir())
