"""SIGHUP and SIGTERM in a script that calls the Python API, with `sleep` as a substitute for a chain."""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from trialwise.base.termination import unwind_on_termination

SCRIPT = """
import sys
from pathlib import Path
from trialwise.inference.cmdstan.processes import ProcessJob, run_jobs
from trialwise.inference.cmdstan.program import Program

def run_chain(task, seed):
    with Program(Path("unused"), "", "").bind_data({"trials": [1, 2]}) as runner:
        command = f"echo $$ > temporary{task} && mv temporary{task} {task}.pid && exec sleep 600"
        run_jobs([ProcessJob(["sh", "-c", command], Path.cwd())], "Sampling")

if sys.argv[1] == "1":
    run_chain(0, 0)
else:
    from trialwise.replicates.executors import run_locally
    list(run_locally(run_chain, {0: (0, 0), 1: (1, 1)}, 2))
"""


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def start_script(tmp_path):
    processes = []

    def start_process(worker_count, hangup_handler=signal.SIG_DFL):
        (tmp_path / "temporary").mkdir()
        script = psutil.Popen(
            [sys.executable, "-c", SCRIPT, str(worker_count)],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, hangup_handler),
        )
        processes.append(script)
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == worker_count)
        descendants = script.children(recursive=True)
        processes.extend(descendants)
        assert len(list((tmp_path / "temporary").rglob("data.json"))) == worker_count
        return script, descendants

    yield start_process
    for process in filter(is_running, processes):
        process.kill()


@pytest.mark.parametrize(
    ("worker_count", "send_signal", "signal_number"),
    [(1, os.kill, signal.SIGHUP), (2, os.killpg, signal.SIGHUP), (2, os.kill, signal.SIGTERM)],
)
@pytest.mark.slow
def test_termination_leaves_no_process_and_no_data(
    start_script, tmp_path, worker_count, send_signal, signal_number
):
    script, descendants = start_script(worker_count)
    for _ in range(2):
        send_signal(script.pid, signal_number)
    assert script.wait(timeout=60) == -signal_number
    wait_until(lambda: not any(map(is_running, descendants)), timeout=10)
    assert not list((tmp_path / "temporary").rglob("trialwise-*"))


@pytest.mark.slow
def test_run_under_nohup_ignores_sighup(start_script):
    script, descendants = start_script(2, hangup_handler=signal.SIG_IGN)
    os.killpg(script.pid, signal.SIGHUP)
    time.sleep(0.5)
    assert all(map(is_running, [script, *descendants]))


def test_application_handler_is_preserved_and_default_is_restored():
    def ignore_signal(*_):
        pass

    previous = {
        signal.SIGTERM: signal.signal(signal.SIGTERM, ignore_signal),
        signal.SIGHUP: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    }
    try:
        with unwind_on_termination():
            assert signal.getsignal(signal.SIGTERM) is ignore_signal
        assert signal.getsignal(signal.SIGTERM) is ignore_signal
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_DFL
    finally:
        for signal_number, previous_handler in previous.items():
            signal.signal(signal_number, previous_handler)
