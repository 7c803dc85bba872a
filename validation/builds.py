"""Checks of the Stan programs that take minutes to compile.

pytest validation/builds.py
"""

import subprocess

import numpy as np
import pytest

from tests.stan.test_hierarchy import DensityHarness
from trialwise.base.progress import SILENT
from trialwise.families.registry import FAMILIES
from trialwise.inference.cmdstan.build import assemble_program_source
from trialwise.inference.cmdstan.installation import find_or_install_cmdstan


@pytest.mark.parametrize("split_participants", [(), (3,)])
def test_threaded_density_matches_serial(split_participants):
    serial = DensityHarness("centred", split_participants)
    threaded = DensityHarness("centred", split_participants, thread_count=3)
    points = serial.draw_points(3)
    for actual, expected in zip(
        threaded.compute_stan_gradients(points), serial.compute_stan_gradients(points), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    "functions_path",
    sorted({model.stan_file for family in FAMILIES for model in family.models}),
    ids=lambda path: path.stem,
)
def test_stanc_uses_struct_of_arrays_for_all_variables(functions_path, tmp_path):
    """One array-of-structs variable demotes those that depend on it, which slows every gradient."""
    (tmp_path / "model.stan").write_text(assemble_program_source(functions_path))
    stanc = find_or_install_cmdstan(SILENT).directory / "bin" / "stanc"
    memory_patterns = subprocess.check_output(
        [stanc, "--O1", "--debug-mem-patterns", "model.stan"], cwd=tmp_path, text=True
    )
    assert "SoA" in memory_patterns
    assert "AoS" not in memory_patterns
