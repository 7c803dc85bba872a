"""Resource usage of a command, including its child processes."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil


def _sum_resident_memory(process):
    total_bytes = 0
    with suppress(psutil.Error):
        for tree_process in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total_bytes += tree_process.memory_info().rss
    return total_bytes


def measure_command(command, exit_codes=(0,), **options):
    """Return the CPU time, wall time and peak memory of the process tree, and its standard output."""
    with tempfile.TemporaryFile("w+") as output:
        start_time, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen([str(argument) for argument in command], stdout=output, **options)
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_bytes = max(peak_bytes, _sum_resident_memory(process))
            time.sleep(min(0.2, (time.perf_counter() - start_time) / 50))
        wall_seconds, (_, status, usage) = time.perf_counter() - start_time, wait_result
        if os.waitstatus_to_exitcode(status) not in exit_codes:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        output.seek(0)
        return {
            "cpu_s": usage.ru_utime + usage.ru_stime,
            "wall_s": wall_seconds,
            "peak_mb": peak_bytes / 1e6,
        }, output.read()
