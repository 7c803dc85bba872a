import subprocess
import sys

import pytest

WORKER_MODULES = ["recovery.replicate", "calibration.ranks", "power.replicate", "circuit.ensemble"]


@pytest.mark.slow
def test_worker_modules_do_not_import_matplotlib():
    imports = ", ".join(f"trialwise.workflows.{name}" for name in WORKER_MODULES)
    code = f"import sys; sys.modules['matplotlib'] = None; import {imports}"
    result = subprocess.run([sys.executable, "-c", code], check=False, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
