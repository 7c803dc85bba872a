"""Messages, progress and results on the terminal."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from inspect import signature
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text
from typer import Exit

from trialwise.base.progress import Progress
from trialwise.base.text import replace_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress as ProgressDisplay

    from trialwise.report.result import Reportable

_UNRELIABLE_RESULT_STATUS = 3
_LOG_INTERVAL_SECONDS = 30

console = Console(markup=False, highlight=False, emoji=False)
error_console = Console(markup=False, highlight=False, emoji=False, stderr=True)


def sanitize_text(text: object, style: str = "") -> Text:
    return Text(replace_control_characters(text), style=style)


def print_message(text: object, style: str = "") -> None:
    console.print(sanitize_text(text, style), soft_wrap=True)


class _LogProgress(Progress):
    """Logs progress line by line, for output that is not a terminal."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total_steps: int | None = None
        self._completed_steps, self._last_log_time = 0, time.monotonic()

    def log_message(self, message: str) -> None:
        print_message(message)

    def start(self, activity: str, total: int | None = None) -> None:
        self._total_steps, self._completed_steps = total, 0
        self._start_time = self._last_log_time = time.monotonic()
        print_message(f"{activity}...")

    def advance(self, steps: int = 1) -> None:
        with self._lock:
            self._completed_steps += steps
            now = time.monotonic()
            is_due = now - self._last_log_time > _LOG_INTERVAL_SECONDS
            if is_due and self._total_steps and self._completed_steps:
                self._last_log_time, fraction = now, min(self._completed_steps / self._total_steps, 1)
                remaining = timedelta(seconds=round((now - self._start_time) * (1 - fraction) / fraction))
                print_message(f"  {fraction:.0%}, {remaining} remaining")


class _BarProgress(Progress):
    def __init__(self, display: "ProgressDisplay") -> None:
        self._display = display
        self._task_id = display.add_task("", total=None, visible=False)

    def log_message(self, message: str) -> None:
        print_message(message)

    def start(self, activity: str, total: int | None = None) -> None:
        self._display.remove_task(self._task_id)
        self._task_id = self._display.add_task(activity, total=total, suffix="remaining" if total else "")

    def advance(self, steps: int = 1) -> None:
        self._display.advance(self._task_id, steps)


@contextmanager
def open_terminal_progress() -> Iterator[Progress]:
    if not console.is_terminal:
        yield _LogProgress()
        return
    # Imported here, so that --help does not load it.
    from rich import progress as rich_progress

    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
        rich_progress.TextColumn("{task.fields[suffix]}"),
    )
    with rich_progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, speed_estimate_period=120
    ) as display:
        yield _BarProgress(display)


def run_command[T: "Reportable"](function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call an API function with progress on the terminal, print its report and set the exit status.

    Options that are None are omitted, so that the function's defaults apply.
    """
    from trialwise.report.result import Result
    from trialwise.report.terminal import print_report

    keywords = {name: value for name, value in options.items() if value is not None}
    with open_terminal_progress() as progress:
        if "progress" in signature(function).parameters:
            keywords["progress"] = progress
        result = function(*args, **keywords)
    print_report(result.report, console)
    if "out" in keywords:
        print_message("\n" + result.describe_output(keywords["out"]))
    elif isinstance(result, Result):
        print_message("\nAdd --out DIR to save the tables and the report.")
    if not result.is_successful:
        raise Exit(_UNRELIABLE_RESULT_STATUS)
    return result
