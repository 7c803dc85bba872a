"""Run one measurement in a separate process: `python -m benchmarks.job METHOD TASK STUDY CONFIG SEED`."""

import json
import logging
import os
import sys

from trialwise import check


def load_tasks(method):
    """Import only the module of ``method``, so that the others add nothing to its time or memory."""
    match method:
        case "numpyro_scan":
            # XLA's idle threads spin. Pinning it to one core more than halves its CPU time.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            from benchmarks.numpyro_scan import TASKS
        case "product":
            from benchmarks.product import TASKS
        case "textbook":
            from benchmarks.textbook import TASKS
        case _:
            sys.exit(f"METHOD must be numpyro_scan, product or textbook, not {method!r}")
    return TASKS


def main():
    method, task, study_path, config_path, seed = sys.argv[1:]
    logging.getLogger("cmdstanpy").disabled = True
    run_task = load_tasks(method)[task]
    print(json.dumps(run_task(check(study_path, config=config_path).plan, int(seed))))


if __name__ == "__main__":
    main()
