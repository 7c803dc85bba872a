"""Cleanup on SIGHUP and SIGTERM, whose default action ends the process without unwinding its stack."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

_SIGNALS = [member for member in signal.Signals if member.name in ("SIGHUP", "SIGTERM")]


@dataclass
class _HandlerState:
    # A count, because blocks in generators and ExitStacks do not always exit in reverse order.
    open_block_count: int = 0
    received_signal: int | None = None


_state = _HandlerState()


def _handle_signal(signal_number: int, _frame: FrameType | None) -> None:
    # A closed terminal sends SIGHUP twice, and the second must not interrupt the cleanup.
    if _state.received_signal is None:
        _state.received_signal = signal_number
        raise SystemExit(128 + signal_number)


@contextmanager
def unwind_on_termination(*, redeliver: bool = True) -> Iterator[None]:
    """Unwind the stack on SIGHUP or SIGTERM, and deliver the signal again when the last such block exits.

    With ``redeliver=False`` the SystemExit propagates instead, so that ``atexit`` callbacks run too.
    A signal that is ignored, as under ``nohup``, or that has the application's own handler is left alone.
    Outside the main thread, where Python cannot install a handler, this has no effect.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _state.open_block_count += 1
    try:
        for signal_number in _SIGNALS:
            if signal.getsignal(signal_number) is signal.SIG_DFL:
                signal.signal(signal_number, _handle_signal)
        yield
    finally:
        _state.open_block_count -= 1
        if _state.open_block_count == 0:
            for signal_number in _SIGNALS:
                if signal.getsignal(signal_number) is _handle_signal:
                    signal.signal(signal_number, signal.SIG_DFL)
            received_signal, _state.received_signal = _state.received_signal, None
            if redeliver and received_signal is not None:
                signal.raise_signal(received_signal)


@contextmanager
def open_temporary_directory() -> Iterator[Path]:
    """Create a private directory that is removed on exit, also after SIGHUP or SIGTERM."""
    with (
        unwind_on_termination(),
        tempfile.TemporaryDirectory(prefix="trialwise-", ignore_cleanup_errors=True) as name,
    ):
        try:
            yield Path(name)
        finally:
            # If the signal interrupts this removal, TemporaryDirectory completes it.
            shutil.rmtree(name, ignore_errors=True)
