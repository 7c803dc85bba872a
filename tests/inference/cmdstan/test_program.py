"""Batched gradients, with a fake executable that imitates CmdStan's `log_prob` in either reading order."""

import sys

import numpy as np
import pytest

from trialwise.base.errors import SetupError, TrialwiseError
from trialwise.inference.cmdstan.program import Program

FAKE_CMDSTAN = """#!{python} -S
import json, sys
arguments = dict(argument.split("=") for argument in sys.argv if "=" in argument)
points = json.load(open(arguments["unconstrained_params"]))["params_r"]
if {is_transposed}:
    values = iter([value for column in zip(*points) for value in column])
    points = [[next(values) for _ in point] for point in points]
with open(arguments["file"], "w") as output, open(sys.argv[0] + ".log", "a") as log:
    print(len(points), file=log)
    print("lp__,g_x.1,g_x.2", file=output)
    for x, y in points:
        print(x * y, y, x, sep=",", file=output)
"""
POINTS = np.array([[1.0, 2.0], [1.0, 2.0], [3.0, 5.0]])


def create_program(directory, is_transposed):
    executable = directory / "model"
    executable.write_text(FAKE_CMDSTAN.format(python=sys.executable, is_transposed=is_transposed))
    executable.chmod(0o755)
    return Program(executable, "", "2.39")


def test_transposed_batch_order_is_rejected_on_every_call(tmp_path):
    with create_program(tmp_path, is_transposed=True).bind_data({}) as runner:
        assert runner.compute_gradients(POINTS[:1])[0].tolist() == [2]
        for _ in range(2):
            with pytest.raises(SetupError, match="batch of points"):
                runner.compute_gradients(POINTS)


def test_correct_batch_order_is_verified_once(tmp_path):
    program = create_program(tmp_path, is_transposed=False)
    for _ in range(2):
        with program.bind_data({}) as runner:
            log_density, gradient = runner.compute_gradients(POINTS)
        assert log_density.tolist() == [2, 2, 15]
        assert gradient.tolist() == POINTS[:, ::-1].tolist()
    assert (tmp_path / "model.log").read_text().split() == ["1", "1", "2", "3", "3"]


def test_output_truncated_within_last_number_is_an_error(tmp_path):
    executable = tmp_path / "model"
    executable.write_text("#!/bin/sh\nprintf 'played.1\\n0.25\\n0.7' > generated.csv\n")
    executable.chmod(0o755)
    with (
        Program(executable, "", "2.39").bind_data({}) as runner,
        pytest.raises(TrialwiseError, match="truncated"),
    ):
        runner.generate_quantities(np.zeros((2, 1, 1)), seed=0)
