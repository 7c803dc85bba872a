"""The estimate command as a subprocess: its output, and its recovery from signals and write errors."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import tomli_w
import xarray as xr

import trialwise
from trialwise.families.registry import find_model
from trialwise.inference.cmdstan.cache import get_cache_directory
from trialwise.inference.cmdstan.program import load_program

pytestmark = pytest.mark.usefixtures("tiny_fit")


@pytest.fixture
def study_directory(tmp_path, tiny_study, tiny_config):
    directory = tmp_path / "my study"
    directory.mkdir()
    tiny_study.to_csv(directory / "the trials.csv", index=False)
    (directory / "config.toml").write_text(tomli_w.dumps(tiny_config))
    return directory


def start_estimate(study_directory, *arguments, out="the results", program=("-m", "trialwise"), **options):
    command = [
        sys.executable,
        *program,
        "estimate",
        "the trials.csv",
        "--config",
        "config.toml",
        "--out",
        out,
    ]
    return subprocess.Popen(
        [*command, *arguments],
        cwd=study_directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def wait_for_exit(process):
    output = process.communicate()[0]
    assert "Traceback" not in output
    return process.returncode, output


def wait_until(condition, process):
    while not (value := condition()):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)
    return value


def restore_default_handlers():
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)


def find_descendants(process, keyword):
    """Return all descendants if any has ``keyword`` in its command line, and otherwise none."""
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
        if any(keyword in " ".join(child.cmdline()) for child in children):
            return children
    return []


def assert_all_exit(children):
    def is_running(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 3
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, children))


def assert_same_fit(study_directory, fit, out="the results"):
    xr.testing.assert_identical(
        trialwise.load(study_directory / out).idata["posterior"].to_dataset(),
        fit.idata["posterior"].to_dataset(),
    )


def test_results_are_written_and_not_overwritten(study_directory, tiny_fit):
    status, output = wait_for_exit(start_estimate(study_directory))
    assert status == 3
    assert "did NOT converge" in output
    assert "group: PD - HC" in output
    assert tiny_fit.findings[0] in output
    expected_files = [
        f"{name}.csv" for name in ("effects", "contrasts", "groups", "individuals", "diagnostics")
    ]
    expected_files += ["posterior.nc", "config.toml", "report.html"]
    assert {path.name for path in (study_directory / "the results").iterdir()} >= set(expected_files)
    assert_same_fit(study_directory, tiny_fit)
    assert {path.name for path in study_directory.iterdir()} == {
        "the trials.csv",
        "config.toml",
        "the results",
    }
    status, output = wait_for_exit(start_estimate(study_directory))
    assert (status, "--overwrite" in output, "Warming" in output) == (2, True, False)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_fit_interrupted_while_sampling_resumes(study_directory, tiny_fit, signal_number, tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("temporary")
    # A shell's background job ignores SIGINT, and so would its children.
    process = start_estimate(
        study_directory,
        preexec_fn=restore_default_handlers,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
    )
    checkpoint_directory = study_directory / ".the results.trialwise" / "kept"
    children = wait_until(
        lambda: (
            len(list(checkpoint_directory.glob("[!.]*.npz"))) >= 3 and find_descendants(process, "num_warmup")
        ),
        process,
    )
    process.send_signal(signal_number)
    assert wait_for_exit(process)[0] not in (0, 3)
    assert_all_exit(children)
    assert signal_number == signal.SIGKILL or not any(temporary_directory.iterdir())
    assert not (study_directory / "the results").exists()
    truncated_checkpoint = min(checkpoint_directory.glob("[!.]*.npz"))
    truncated_checkpoint.write_bytes(truncated_checkpoint.read_bytes()[:200])
    status, output = wait_for_exit(start_estimate(study_directory))
    assert (status, "Resumed" in output) == (3, True)
    assert_same_fit(study_directory, tiny_fit)


def test_an_unseeded_fit_killed_while_writing_resumes_without_sampling(study_directory):
    (study_directory / "config.toml").write_text("[sampler]\nchains = 2\nmax_draws = 60\n")
    process = start_estimate(study_directory)
    wait_until((study_directory / ".the results.trialwise" / "draft" / "posterior.nc").exists, process)
    process.kill()
    wait_for_exit(process)
    assert not (study_directory / "the results").exists()
    script = (
        "from trialwise.inference.cmdstan.program import ProgramRunner\n"
        "from trialwise.cli.app import main\n"
        "def run_chains(self, chains, *_): assert not chains\n"
        "ProgramRunner.run_chains = run_chains; main()"
    )
    assert wait_for_exit(start_estimate(study_directory, program=("-c", script)))[0] == 3
    assert (study_directory / "the results" / "report.html").exists()


def test_a_first_compile_tolerates_termination_and_a_concurrent_run(study_directory, tiny_fit, tmp_path):
    cache, executable = tmp_path / "cache", load_program(find_model("parallel-rl")[1].stan_file).executable
    # The toolchain and CmdStan's main.o are shared, so that only the model is compiled anew.
    (cache / "models" / executable.parent.name).mkdir(parents=True)
    (cache / "models" / executable.parent.name / "main.o").symlink_to(executable.parent / "main.o")
    for installed in get_cache_directory().glob("cmdstan-*"):
        (cache / installed.name).symlink_to(installed)
    environment = os.environ | {"TRIALWISE_CACHE": str(cache)}
    process = start_estimate(study_directory, env=environment)
    children = wait_until(lambda: find_descendants(process, "model.hpp"), process)
    process.terminate()
    wait_for_exit(process)
    assert_all_exit(children)
    # A whole compile takes minutes, so a slow copy replaces it from here on.
    script = (
        "import shutil, time; from trialwise.cli.app import main\n"
        "from trialwise.inference.cmdstan import build\n"
        f"def copy_program(*arguments): time.sleep(5); shutil.copy({str(executable)!r}, arguments[-1])\n"
        "build._compile_program = copy_program; main()"
    )
    runs = [
        start_estimate(study_directory, out=output_directory, env=environment, program=("-c", script))
        for output_directory in "ab"
    ]
    results = [wait_for_exit(run) for run in runs]
    assert [status for status, _ in results] == [3, 3]
    assert sum("Compiling" in output for _, output in results) == 1
    for output_directory in "ab":
        assert_same_fit(study_directory, tiny_fit, output_directory)


def test_an_unwritable_output_fails_before_sampling(study_directory):
    status, output = wait_for_exit(start_estimate(study_directory, out="the trials.csv/results"))
    assert (status, "Cannot write results" in output, "Warming" in output) == (2, True, False)


def test_a_write_error_is_reported_and_loses_no_draws(study_directory, tiny_fit):
    """A file size limit simulates a full disk: the refit midway through warm-up exceeds it."""
    limit = 400_000
    status, output = wait_for_exit(
        start_estimate(
            study_directory, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        )
    )
    assert (status, "Cannot write" in output, "File too large" in output) == (1, True, True)
    assert "Resumed" in wait_for_exit(start_estimate(study_directory))[1]
    assert_same_fit(study_directory, tiny_fit)


def test_the_command_runs_individual_fits(study_directory):
    status, output = wait_for_exit(
        start_estimate(study_directory, "--method", "individual", "--model", "attention-updating")
    )
    assert (status, "Means of 8 fits" in output) == (0, True)
    assert len(trialwise.load(study_directory / "the results").fits) == 8
