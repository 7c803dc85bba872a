"""A real Dask scheduler and real workers, which these tests start on loopback."""

import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest

import trialwise
from tests.workflows.experiments.configs import SELECTION
from trialwise.base.progress import Progress
from trialwise.replicates.runner import run_replicates

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster():
    with distributed.LocalCluster(
        n_workers=0,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    ) as local_cluster:
        yield local_cluster


@contextmanager
def start_worker(cluster, name, directory):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--name", name]
    command += ["--nthreads=1", "--no-nanny", "--no-dashboard"]
    command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    with subprocess.Popen([*command, "--local-directory", directory], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


class CallbackProgress(Progress):
    """Calls ``callback`` after each replicate, until it returns a true value."""

    def __init__(self, callback):
        self.callback, self.result = callback, None

    def advance(self, steps=1):
        self.result = self.result or self.callback()


@pytest.mark.slow
def test_killing_one_of_two_workers_midway_changes_no_result(cluster, tmp_path):
    settings = {"replicates": 5, "sampling": "approximate"}
    with (
        start_worker(cluster, "first", tmp_path) as first,
        start_worker(cluster, "second", tmp_path) as second,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        processes = {"first": first, "second": second}

        def kill_busy_worker():
            workers = client.scheduler_info()["workers"]
            for address, keys in client.processing().items():
                if keys:
                    processes[workers[address]["name"]].kill()
                    return keys
            return None

        progress = CallbackProgress(kill_busy_worker)
        remote = trialwise.recover(
            SELECTION, scheduler=cluster.scheduler_address, progress=progress, **settings
        )
        assert all(key.startswith("replicate") for key in progress.result)
        assert sorted(process.poll() is None for process in processes.values()) == [False, True]
    local = trialwise.recover(SELECTION, cores=1, **settings)
    assert remote.replicates["error"].eq("").all()
    for name, table in local.tables.items():
        pd.testing.assert_frame_equal(remote.tables[name], table, check_exact=True)


@pytest.mark.slow
def test_a_lost_scheduler_is_reported_and_the_run_resumes(cluster, tmp_path):
    def return_seed(task, seed):
        return {"seed": seed}

    cluster.scale(1)
    settings = {"seed": 1, "identity": "test", "folder": tmp_path}
    progress = CallbackProgress(lambda: cluster.close() or True)
    with pytest.raises(trialwise.TrialwiseError, match="connection to the Dask scheduler was lost"):
        run_replicates(
            return_seed, range(30), scheduler=cluster.scheduler_address, progress=progress, **settings
        )
    assert 0 < len(list(tmp_path.iterdir())) < 30
    resumed = run_replicates(return_seed, range(30), cores=1, **settings)
    assert resumed.stack("seed").tolist() == [replicate.seed for replicate in resumed.replicates]


def test_only_an_explicit_scheduler_receives_tasks(cluster):
    with distributed.Client(cluster), pytest.raises(trialwise.InputError, match="address is empty"):
        run_replicates(lambda task, seed: {}, [1], seed=1, identity="test", scheduler=" ")
    # This cluster has no workers, so a task sent to it would never complete.
    with distributed.Client(cluster):
        assert run_replicates(lambda task, seed: {"x": task}, [7], seed=1, identity="test").stack("x") == [7]
