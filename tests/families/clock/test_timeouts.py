import numpy as np
import pytest

import trialwise
from tests.study.family_samples import make_clock_study
from tests.study.samples import load_study, read_error_message, replace_cells

TIMEOUT_ROWS = list(range(7, 300, 25))


def add_timeouts(times, rows=TIMEOUT_ROWS):
    return replace_cells(make_clock_study(), rows, rt=np.resize(times, len(rows)), reward=0)


@pytest.mark.parametrize(
    ("times", "clock_ms"), [([4000], 4000), ([5000], 5000), ([4017], 4000), ([4001, 4016] * 5 + [4130], 4000)]
)
@pytest.mark.parametrize("ms_per_unit", [1, 1000])
def test_the_inferred_length_equals_the_configured_one(times, clock_ms, ms_per_unit):
    frame = add_timeouts(times)
    frame["rt"] /= ms_per_unit
    inferred = trialwise.check(frame).plan
    configured = trialwise.check(frame, config={"task": {"clock_ms": clock_ms}}).plan
    assert np.flatnonzero(inferred.study.is_missed).tolist() == TIMEOUT_ROWS
    assert inferred.study.trials.equals(configured.study.trials)
    assert inferred.resolve_config() == configured.resolve_config()
    assert f"inferred as {clock_ms:,} ms" in " ".join(inferred.study.notes)


@pytest.mark.parametrize(
    ("times", "rows", "task"),
    [
        ([4230], TIMEOUT_ROWS, {}),
        ([3984, 4000], TIMEOUT_ROWS, {}),
        ([4000], [7], {}),
        ([4000], TIMEOUT_ROWS, {"clock_ms": 5000}),
    ],
    ids=["no round length", "before the round length", "one trial", "wrong clock_ms"],
)
def test_ambiguous_timeouts_are_rejected(times, rows, task):
    frame = add_timeouts(times, rows)
    assert "index 7: " in read_error_message(frame, task=task)
    assert load_study(frame, task={"clock_ms": times[0]}).is_missed.sum() == len(rows)
    assert not load_study(frame, task=task | {"detect_timeouts": False}).is_missed.any()


def test_a_longer_clock_in_one_session_does_not_hide_the_timeouts_of_others():
    frame = replace_cells(add_timeouts([4000], TIMEOUT_ROWS[:8]), [250, 260], rt=[4400, 4720], reward=70)
    assert "index 260 earned points at 4,720 ms" in read_error_message(frame)


def test_rewarded_responses_at_the_longest_time_are_not_timeouts():
    frame = replace_cells(add_timeouts([4000]), TIMEOUT_ROWS[::4], reward=70)
    assert not load_study(frame).is_missed.any()


def test_simulated_responses_clipped_to_the_clock_are_not_timeouts():
    assert not load_study(add_timeouts([4999]).assign(simulated=True)).is_missed.any()
    near_end = replace_cells(add_timeouts([4990, 4994]), [1, 2], rt=4999, reward=70)
    assert not load_study(near_end.assign(simulated=True)).is_missed.any()


@pytest.mark.parametrize("seed", range(5))
def test_no_length_is_inferred_without_timeouts(seed):
    assert load_study(make_clock_study(seed)).task.clock_ms is None
