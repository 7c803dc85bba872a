"""Studies that the benchmarks generate."""

import pandas as pd

import trialwise

SMALL_CONFIG = {
    "seed": 12,
    "task": {"schedule": "computerised", "max_trials": 48},
    "simulation": {
        "groups": {"HC": {"participants": 6}, "PD": {"participants": 6}},
        "parameters": {"gamma_c": {"effects": {"group=PD": 0.5}}},
    },
}


def write_small_study(output_directory):
    """Simulate 12 participants with 48 trials each."""
    path = output_directory / "small.csv"
    if not path.exists():
        trialwise.simulate(SMALL_CONFIG, out=path)
    return path


def write_repeated_study(study_path, copy_count, output_directory):
    """Write a study with ``copy_count`` copies of each participant."""
    path = output_directory / f"times-{copy_count}.csv"
    if not path.exists():
        trials = pd.read_csv(study_path, dtype=str)
        copies = [
            trials.assign(participant=trials["participant"] + f"-{copy_index}")
            for copy_index in range(copy_count)
        ]
        pd.concat(copies).to_csv(path, index=False)
    return path
