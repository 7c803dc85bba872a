"""The number of CPU cores that the current context may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CORE_LIMIT: ContextVar[int | None] = ContextVar("core_limit", default=None)


@contextmanager
def limit_cores(max_cores: int) -> Iterator[None]:
    """Limit this thread's jobs to ``max_cores``, since other replicates use the remaining cores."""
    token = _CORE_LIMIT.set(max_cores)
    try:
        yield
    finally:
        _CORE_LIMIT.reset(token)


def count_usable_cores() -> int:
    if core_limit := _CORE_LIMIT.get():
        return core_limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
