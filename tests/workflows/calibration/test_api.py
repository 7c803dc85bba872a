from functools import partial

import numpy as np
import pandas as pd
import pytest

import trialwise
from tests.workflows.experiments.configs import SELECTION
from trialwise.base.progress import SILENT
from trialwise.spec.settings import CalibrationSettings
from trialwise.workflows.calibration.api import run_calibration
from trialwise.workflows.calibration.ranks import LOG_LIK_LABEL, RANK_DRAW_COUNT, compute_ranks
from trialwise.workflows.calibration.result import Calibration
from trialwise.workflows.context import RunContext
from trialwise.workflows.experiments.sources import load_experiment_source
from validation.calibration import swap_parameters


def build_normal_calibration(replicate_count=200, shift=0.0, width=1.0, unconverged_count=0):
    """Rank ten standard normal quantities. The first one's draws are shifted and scaled."""
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((RANK_DRAW_COUNT, replicate_count, 10))
    draws[..., 0] = shift + width * draws[..., 0]
    status = ["not converged"] * unconverged_count + ["converged"] * (replicate_count - unconverged_count)
    return Calibration(
        config=trialwise.Config(seed=0),
        sampling="short",
        simulation_description=(),
        replicates=pd.DataFrame({"replicate": range(replicate_count), "status": status, "error": ""}),
        quantities=pd.DataFrame({"parameter": list("abcdefghij"), "quantity": "intercept"}),
        rank_array=compute_ranks(rng.standard_normal((replicate_count, 10)), draws, rng),
    )


def test_correct_posteriors_pass():
    result = build_normal_calibration()
    assert (result.verdict, result.is_successful) == ("passed", True)
    assert result.calibration["coverage_80"].mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("distortion", "diagnosis"),
    [
        ({"shift": 0.5}, "too high"),
        ({"shift": -9}, "too low"),
        ({"width": 0.6}, "too narrow"),
        ({"width": 2}, "too wide"),
    ],
)
def test_distorted_posteriors_fail_with_a_diagnosis(distortion, diagnosis):
    result = build_normal_calibration(**distortion)
    assert (result.verdict, result.is_successful) == ("failed", False)
    assert result.calibration["passed"].tolist() == [False] + [True] * 9
    assert diagnosis in result.calibration["fault"][0]
    assert "a (intercept)" in result.findings[1]


def test_few_or_unconverged_replicates_are_inconclusive():
    assert build_normal_calibration(replicate_count=99).verdict == "inconclusive"
    result = build_normal_calibration(unconverged_count=21)
    assert (result.verdict, result.is_successful) == ("inconclusive", False)
    assert "21 did not converge" in result.status_summary[0]
    assert (result.calibration["n"] == 200).all()


def test_failure_reports_the_converged_subset():
    result = build_normal_calibration(unconverged_count=60)
    result.rank_array[:60, 0] = 0
    assert result.verdict == "failed"
    assert "140 replicates that converged, all ranks look uniform" in result.findings[-1]
    biased = build_normal_calibration(shift=1, unconverged_count=60)
    assert biased.findings[-1].endswith("converged, these are not uniform: a (intercept).")
    assert "converged" not in " ".join(build_normal_calibration(unconverged_count=200).findings)


@pytest.mark.slow
def test_swapped_learning_rates_fail_on_the_log_likelihood():
    """The priors set the rates far apart, so that four replicates are enough."""
    means = {"alpha_gain": 0, "alpha_loss": -2, "beta": -1.3}
    priors = {"intercept_sd": 0.1, "effect_sd": 0.1, "participant_scale": 0.5}
    priors["parameters"] = {name: {"intercept_mean": mean} for name, mean in means.items()}
    config = SELECTION | {"priors": priors, "task": {"schedule": "standard"}}
    source = load_experiment_source(config, None, None)
    settings = CalibrationSettings(replicates=4, sampling="approximate")
    context = RunContext(
        configured_seed=1, checkpoint_directory=None, scheduler=None, cores=1, progress=SILENT
    )
    results = [
        run_calibration(source, settings, plan_transform, context)
        for plan_transform in (None, partial(swap_parameters, "alpha_gain", "alpha_loss"))
    ]
    assert [result.verdict for result in results] == ["inconclusive", "failed"]
    assert not results[1].calibration.set_index("quantity")["passed"][LOG_LIK_LABEL]


def test_individual_fits_are_rejected():
    with pytest.raises(trialwise.InputError, match="no posterior"):
        trialwise.calibrate(SELECTION | {"method": "individual"})
