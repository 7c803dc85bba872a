"""Test the lowest version of each dependency that pyproject.toml declares, in a temporary environment.

    python validation/lowest_versions.py [PYTEST_ARGUMENT ...]

It needs uv on the path. Arguments replace the default selection of tests.
The Stan programs are compiled again, because the cache key depends on the CPU features that NumPy reports.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXTRAS = ("circuit", "dask")
TEST_TOOLS = ("hypothesis", "openpyxl", "pytest", "pytest-xdist")
# Together these call every dependency but py-rattler, which only installs CmdStan.
DEFAULT_TESTS = (
    "tests/spec/test_config.py",
    "tests/spec/design/test_formula.py",
    "tests/io",
    "tests/stats/test_regression.py",
    "tests/report",
    "tests/workflows/estimation/test_stored_fits.py",
    "tests/workflows/estimation/test_individual_fit.py",
    "tests/cli/test_behavior.py",
    "tests/cli/test_estimate.py::test_an_unseeded_fit_killed_while_writing_resumes_without_sampling",
    "tests/replicates/test_local.py",
    "tests/replicates/test_cluster.py",
    "tests/workflows/circuit/test_api.py::test_saved_network_reproduces_its_scores",
)


def read_lowest_pins() -> list[str]:
    """Pin each requirement to its lower bound, so that a bound which cannot be installed fails too."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    optional = [requirement for extra in EXTRAS for requirement in project["optional-dependencies"][extra]]
    return [
        re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in project["dependencies"] + optional
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as environment:
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, environment], check=True)
        install_command = ["uv", "pip", "install", "--quiet", "--python", environment]
        pins = read_lowest_pins()
        subprocess.run(
            [*install_command, "--resolution", "lowest-direct", "--editable", ROOT, *pins], check=True
        )
        subprocess.run([*install_command, *TEST_TOOLS, *pins], check=True)
        print("Installed", *pins, flush=True)
        pytest_command = [Path(environment) / "bin" / "pytest", "-n", "0", "-q", "--disable-warnings"]
        return subprocess.run([*pytest_command, *(sys.argv[1:] or DEFAULT_TESTS)], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
