import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialwise import InputError, TrialwiseError
from trialwise.base.cores import count_usable_cores
from trialwise.replicates.runner import run_replicates
from trialwise.replicates.store import compute_digest
from trialwise.spec.config import Config


def draw_values(task, seed):
    return {"value": np.random.default_rng(seed).normal(size=2), "file": f"task {task}"}


def run_tasks(function, tasks, **settings):
    return run_replicates(function, tasks, **{"seed": 1, "identity": "test", "cores": 1} | settings)


class RecordingFunction:
    def __init__(self, failing_tasks=(), error=ValueError):
        self.tasks, self.failing_tasks, self.error = [], failing_tasks, error

    def __call__(self, task, seed):
        if task in self.failing_tasks:
            raise self.error("task failed")
        self.tasks.append(task)
        return draw_values(task, seed)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=4, unique=True))
@pytest.mark.slow
def test_a_replicate_does_not_depend_on_the_others(tasks):
    all_values = run_tasks(draw_values, range(10)).stack("value")
    assert np.array_equal(run_tasks(draw_values, tasks).stack("value"), all_values[tasks])
    assert len(np.unique(all_values)) == 20


def test_an_interrupted_run_resumes_to_the_same_results(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_tasks(RecordingFunction([3], KeyboardInterrupt), range(5), folder=tmp_path)
    function = RecordingFunction()
    resumed, uninterrupted = run_tasks(function, range(5), folder=tmp_path), run_tasks(draw_values, range(5))
    assert function.tasks == [3, 4]
    for name in ("value", "file"):
        assert np.array_equal(resumed.stack(name), uninterrupted.stack(name))


@pytest.mark.parametrize("change", [{"seed": 2}, {"identity": "other"}])
def test_another_seed_or_identity_reuses_no_checkpoint(tmp_path, change):
    run_tasks(draw_values, range(2), folder=tmp_path)
    function = RecordingFunction()
    run_tasks(function, range(2), folder=tmp_path, **change)
    assert function.tasks == [0, 1]


def test_damaged_and_pickled_files_are_recomputed(tmp_path):
    run_tasks(draw_values, range(4), folder=tmp_path)
    truncated, empty, pickled, _ = sorted(tmp_path.iterdir())
    truncated.write_bytes(truncated.read_bytes()[:100])
    empty.write_bytes(b"")
    np.savez(pickled, format=1, **{"value.value": np.array([{}])})
    function = RecordingFunction()
    assert np.array_equal(
        run_tasks(function, range(4), folder=tmp_path).stack("value"),
        run_tasks(draw_values, range(4)).stack("value"),
    )
    assert len(function.tasks) == 3


def test_failures_are_counted_and_retried(tmp_path):
    run = run_tasks(RecordingFunction([1, 2]), range(4), folder=tmp_path)
    assert [replicate.task for replicate in run.failed] == [1, 2]
    assert [replicate.task for replicate in run.replicates] == [0, 1, 2, 3]
    assert run.failure_note == "2 of 4 replicates failed, 2 with: ValueError: task failed"
    function = RecordingFunction()
    assert run_tasks(function, range(4), folder=tmp_path).failure_note is None
    assert function.tasks == [1, 2]


def test_a_run_without_a_successful_replicate_raises():
    with pytest.raises(TrialwiseError, match=r"2 of 2 replicates failed.*value must be numbers or text"):
        run_tasks(lambda task, seed: {"value": None}, range(2))


def test_invalid_arguments_are_rejected(tmp_path):
    with pytest.raises(InputError, match="1 or more"):
        run_tasks(draw_values, range(2), cores=0)
    with pytest.raises(ValueError, match="contains duplicates"):
        run_tasks(draw_values, [1, 1])
    (tmp_path / "file").touch()
    with pytest.raises(TrialwiseError, match="Cannot write"):
        run_tasks(draw_values, range(2), folder=tmp_path / "file")


def test_the_core_limit_applies_only_within_a_replicate():
    core_count = count_usable_cores()
    assert run_tasks(lambda task, seed: {"cores": count_usable_cores()}, range(2)).stack(
        "cores"
    ).tolist() == [1, 1]
    assert count_usable_cores() == core_count


def test_the_digest_distinguishes_values_and_ignores_key_order():
    table = pd.DataFrame({"x": [0.1, 0.2]})
    values = [1, "1", 1.5, None, (1, 2), (2, 1), ((1,), 2), {"a": 1}, {"a": 2}]
    values += [np.zeros(4), np.zeros((2, 2)), table, table + 1e-15, Config(), Config(seed=1)]
    assert len({compute_digest(value) for value in values}) == len(values)
    assert compute_digest({"a": 1, "b": np.int64(2)}) == compute_digest({"b": 2, "a": 1})
    with pytest.raises(TypeError, match="cannot identify"):
        compute_digest(draw_values)
