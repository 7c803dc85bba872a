"""Timeouts that a task program logged as response times, and the clock length that they imply."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from trialwise.base.arrays import Floats, Mask
from trialwise.base.text import format_count
from trialwise.families.clock.task import DEFAULT_CLOCK_MS, MAX_CLOCK_MS, ClockTask
from trialwise.io.text import map_categories, parse_number
from trialwise.io.trial_table import TrialTable

# A task program can detect a timeout a frame or two late, and still reward the response.
GRACE_MS = 50
# Every reward function pays at least 18% of responses, at any response time.
_MIN_REWARD_RATE = 0.15
MAX_TIMEOUT_REWARD_RATE = 0.05
# Only a multiple of this is inferred as `clock_ms`.
_CLOCK_STEP_MS = 500
# A cluster is compared with this interval before it. Its width allows for times rounded to 100 ms.
_REFERENCE_MS, _CLUSTER_MS = 1000, 100
_CONCLUSIVE_P, _AMBIGUOUS_P = 1e-6, 2e-3


@dataclass(frozen=True)
class _Cluster:
    """Unrewarded response times from `start_ms` on. `p_value` is under the null of no timeouts."""

    start_ms: float
    p_value: float


def find_rewarded_trials(table: TrialTable) -> Mask:
    return map_categories(table.columns["reward"], parse_number, float) > 0


def _find_clusters(rt: Floats, rewarded: Mask, max_p_value: float) -> list[_Cluster]:
    """Find the dense, unrewarded clusters in the upper tail of `rt`, in ascending order."""
    times, rewarded_times = np.sort(rt), np.sort(rt[rewarded])
    if not len(rewarded_times):
        return []
    starts, tie_counts = np.unique(times[times >= rewarded_times[-1] - GRACE_MS], return_counts=True)
    start_index = np.searchsorted(times, starts)
    size = np.searchsorted(times, starts + GRACE_MS, side="right") - start_index
    reference_size = start_index - np.searchsorted(times, starts - _REFERENCE_MS)
    rewarded_count = len(rewarded_times) - np.searchsorted(rewarded_times, starts)
    p_density = bdtrc(size - 1, size + reference_size, _CLUSTER_MS / (_CLUSTER_MS + _REFERENCE_MS))
    p_unrewarded = bdtr(rewarded_count, size, _MIN_REWARD_RATE)
    # A response rarely falls on a round clock length, unless the times themselves are rounded.
    resolution, offset = max(np.gcd.reduce(times.round().astype(np.int64)), 1), starts % _CLOCK_STEP_MS
    p_round = np.minimum((offset + resolution) / _CLOCK_STEP_MS, 1) ** np.where(offset == 0, tie_counts, 1)
    p_values = p_density * p_unrewarded * p_round
    is_cluster = (p_values < max_p_value) & (rewarded_count <= MAX_TIMEOUT_REWARD_RATE * size)
    is_cluster &= starts >= _CLOCK_STEP_MS
    return list(map(_Cluster, starts[is_cluster].tolist(), p_values[is_cluster].tolist()))


def _find_responses(rt: Floats, table: TrialTable, task: ClockTask) -> Mask:
    is_response = (rt > 0) & (rt < (task.clock_ms or np.inf))
    if table.is_simulated:
        # Simulated responses cluster just before the clock's end, to which slow ones are clipped. The
        # rewarded ones stay, as evidence that earlier times are responses.
        end_ms = task.clock_ms or DEFAULT_CLOCK_MS
        is_near_end = ((rt >= end_ms - GRACE_MS) & (rt < end_ms)) | ((rt + 1) % _CLOCK_STEP_MS == 0)
        is_response &= ~is_near_end | find_rewarded_trials(table)
    return is_response


def infer_clock_length(rt: Floats, table: TrialTable, task: ClockTask) -> ClockTask:
    """Set `clock_ms` where timeouts cluster at a round length that no rewarded response exceeds."""
    if task.clock_ms is not None or not task.detect_timeouts or "reward" not in table.columns:
        return task
    is_response, rewarded = _find_responses(rt, table, task), find_rewarded_trials(table)
    for cluster in _find_clusters(rt[is_response], rewarded[is_response], _CONCLUSIVE_P):
        clock_ms = int(cluster.start_ms // _CLOCK_STEP_MS * _CLOCK_STEP_MS)
        # Far beyond every response, the cluster could be a code for a missed trial.
        longest_response = rt[rt < clock_ms].max(initial=0)
        if (
            cluster.start_ms - clock_ms < GRACE_MS
            and rt[is_response & rewarded].max() <= clock_ms + GRACE_MS
            and clock_ms < min(2 * longest_response, (task.reward_ms or MAX_CLOCK_MS) + 1)
        ):
            table.warning_messages.append(
                f"The clock's length was inferred as {clock_ms:,} ms, where unrewarded response times "
                f"cluster. The {format_count(int((rt >= clock_ms).sum()), 'trial')} at or beyond it count as "
                "missed. `clock_ms` under [task] in the config sets the length explicitly."
            )
            return task.model_copy(update={"clock_ms": clock_ms})
    return task


def check_unexplained_timeouts(rt: Floats, table: TrialTable, task: ClockTask) -> None:
    """Report a cluster of likely timeouts that `task.clock_ms` would score as responses."""
    if not task.detect_timeouts:
        return
    is_response, rewarded = _find_responses(rt, table, task), find_rewarded_trials(table)
    # Weak evidence counts only where timeouts are plausible: with a known length, a frame before its end.
    plausible_ms = np.inf if table.is_simulated else (task.clock_ms or 0) - GRACE_MS
    subsets = [(is_response, plausible_ms)]
    # Sessions with a longer clock, or one mistyped time, would hide the cluster of the other sessions.
    session_keys = [table.columns[name] for name in ("participant", "session") if name in table.columns]
    rewarded_rt = pd.Series(np.where(is_response & rewarded, rt, 0))
    by_session = rewarded_rt.groupby(session_keys or table.source_indices, observed=True)
    longest_rewarded = by_session.transform("max").to_numpy()
    step_count = np.ceil((longest_rewarded - GRACE_MS) / _CLOCK_STEP_MS)
    subsets += [(is_response & (step_count <= count), np.inf) for count in np.unique(step_count)[:-1]]
    for subset, from_ms in subsets:
        if clusters := [
            cluster
            for cluster in _find_clusters(rt[subset], rewarded[subset], _AMBIGUOUS_P)
            if cluster.p_value < _CONCLUSIVE_P or cluster.start_ms >= from_ms
        ]:
            start_ms = min(clusters, key=lambda cluster: cluster.p_value).start_ms
            _report_cluster(rt, subset, start_ms, table, task)
            return


def _report_cluster(rt: Floats, subset: Mask, start_ms: float, table: TrialTable, task: ClockTask) -> None:
    in_cluster = subset & (rt >= start_ms) & (rt <= start_ms + GRACE_MS)
    later_rows = np.flatnonzero(find_rewarded_trials(table) & (rt > start_ms + GRACE_MS))
    if len(later_rows):
        later_row = int(later_rows[rt[later_rows].argmax()])
        suggestion = (
            f"Yet {table.format_row(later_row, int(in_cluster.argmax()))} earned points at "
            f"{rt[later_row]:,.0f} ms. Correct that if it is mistyped. If the sessions had different clocks, "
            "leave `rt` blank on their timeouts."
        )
    else:
        current = f", which is now {task.clock_ms:,}," if task.clock_ms else ""
        suggestion = (
            f"If these are timeouts, set `clock_ms` under [task] in the config{current} to the time from "
            f"which they are logged, at most {int(start_ms)}. If the value is a code for a missed trial, "
            "list it in `missed` under [coding]."
        )
    message = (
        f"{{}} looks like a timeout: the longest response times cluster at {start_ms:,.0f} ms, unrewarded"
    )
    hint = f"{suggestion} If they are answers, add `detect_timeouts = false` under [task]."
    table.add_error(in_cluster, "rt", message, hint)
