import json
import subprocess
import sys

import numpy as np
import psutil
import pytest

# The script has no main guard, and starts two workers regardless of the core count.
SCRIPT = """
import json, os, subprocess, sys, time
from pathlib import Path
import numpy as np
from trialwise.base.cores import count_usable_cores
from trialwise.replicates.executors import run_locally

def run_task(task, seed):
    if task == "crashes once" and not Path("crashed").exists():
        Path("crashed").touch()
        os._exit(1)
    if task == "blocks":
        child = subprocess.Popen(["sleep", "600"], process_group=0)
        Path("child.tmp").write_text(str(child.pid))
        Path("child.tmp").rename("child")
        child.wait()
    return {"value": np.random.default_rng(seed).normal(), "cores": count_usable_cores(), "pid": os.getpid()}

completed = run_locally(run_task, dict(enumerate(zip(["blocks", "crashes once", "a", "b"], range(4)))), 2)
outcomes = dict(next(completed) for _ in range(3))
while not Path("child").exists():
    time.sleep(0.05)
completed.close()
print(json.dumps(outcomes, default=np.ndarray.item))
"""


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_workers_retry_after_a_crash_divide_the_cores_and_exit_with_the_run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert process.returncode == 0, process.stderr
    outcomes = json.loads(process.stdout)
    assert (tmp_path / "crashed").exists()
    assert {int(index): values["value"] for index, values in outcomes.items()} == {
        seed: np.random.default_rng(seed).normal() for seed in (1, 2, 3)
    }
    assert {values["cores"] for values in outcomes.values()} == {1}
    assert not any(
        map(
            is_running,
            [int((tmp_path / "child").read_text()), *(values["pid"] for values in outcomes.values())],
        )
    )
