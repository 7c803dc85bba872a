import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import trialwise
from trialwise.bundled import bundled

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use `tiny_fit` as slow, and schedule the longest test first."""
    for item in items:
        if "tiny_fit" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


@pytest.fixture(scope="session")
def check_data():
    """The directory of external studies and their reference results."""
    directory = os.environ.get("TRIALWISE_CHECK_DATA")
    if not directory:
        pytest.skip("TRIALWISE_CHECK_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def tiny_study():
    """The first 30 trials of four controls and four patients in the simulated quick start."""
    trials = pd.read_csv(bundled("data") / "quickstart.csv", dtype={"participant": str})
    participants = trials.drop_duplicates("participant").groupby("group").head(4)["participant"]
    return trials[trials["participant"].isin(participants) & (trials["trial"] <= 30)].reset_index(drop=True)


@pytest.fixture(scope="session")
def tiny_config():
    """A config whose `max_draws` is too low to converge, for speed."""
    return {"seed": 1, "task": {"schedule": "computerised"}, "sampler": {"chains": 2, "max_draws": 60}}


@pytest.fixture(scope="session")
def tiny_fit(tiny_study, tiny_config):
    with pytest.warns(UserWarning, match="did NOT converge"):
        return trialwise.estimate(tiny_study, config=tiny_config)
