"""nilearn reads the events files unchanged, and detects signals simulated from the true parameters."""

import json
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from nilearn.glm.first_level import FirstLevelModel, first_level_from_bids
from numpy.testing import assert_allclose
from scipy import stats

import trialwise
from tests.workflows.regressors.imaging_study import PARAMETERS, compute_oracle_regressors

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "error:Matrix is singular", "error:Duplicated events", "error:.*unexpected columns"
    ),
    pytest.mark.filterwarnings("ignore:.*null duration", "ignore:.*mask was given"),
]

REPETITION_TIME, VOLUME_COUNT, SLICE_WIDTH = 2.0, 200, 4
# The signal in each slice of the image.
ERROR_SLICE, OUTCOME_SLICE, NOISE_SLICE = range(3)


def simulate_bold(onsets, modulations):
    """Convolve one-second events with the canonical double-gamma HRF of area 1, independently of nilearn."""
    lag = REPETITION_TIME * np.arange(VOLUME_COUNT)[:, None] - onsets.to_numpy()
    step_responses = [
        (6 * stats.gamma.cdf(time, 6) - stats.gamma.cdf(time, 16)) / 5 for time in (lag, lag - 1)
    ]
    return (step_responses[0] - step_responses[1]) @ modulations.fillna(0).to_numpy(dtype=float)


def simulate_images(trials, truth, rng):
    """Simulate one participant's runs. Both signals have amplitude 1, which is comparable to the noise."""
    trials = trials.assign(error=compute_oracle_regressors(trials, truth)["prediction_error"]).dropna(
        subset="response"
    )
    images = []
    for _, run in trials.groupby("block"):
        voxels = 100 + rng.normal(0, 0.1, (SLICE_WIDTH, SLICE_WIDTH, 3, VOLUME_COUNT))
        voxels[:, :, ERROR_SLICE] += simulate_bold(run["feedback_onset"], run["error"])
        voxels[:, :, OUTCOME_SLICE] += simulate_bold(run["feedback_onset"], run["feedback"] - 0.5)
        images.append(nibabel.Nifti1Image(voxels, np.eye(4)))
    return images


@pytest.fixture(scope="module")
def scans(simulated_study, timed_trials):
    truth, rng = simulated_study.truth.set_index("participant")[PARAMETERS], np.random.default_rng(0)
    return {
        participant: simulate_images(trials, truth.loc[participant], rng)
        for participant, trials in timed_trials.groupby("participant")
    }


def compute_z_scores(model, name):
    return model.compute_contrast([name, name]).get_fdata()


def compute_amplitudes(model, name):
    """Compute the mean effect size of each slice, whose standard error is about 0.07."""
    return model.compute_contrast([name, name], output_type="effect_size").get_fdata().mean(axis=(0, 1))


def fit_first_level_models(fit, scans, out, step=1):
    trialwise.regressors(fit, out=out, modulators=["prediction_error", "observed_feedback"], duration=1)
    settings = {"t_r": REPETITION_TIME, "hrf_model": "spm", "mask_img": False, "signal_scaling": False}
    return [
        FirstLevelModel(**settings).fit(images, events=sorted(out.rglob(f"sub-{participant}_*.tsv"))[::step])
        for participant, images in scans.items()
    ]


def test_true_parameters_recover_the_simulated_amplitudes(simulated_study, individual_fit, scans, tmp_path):
    true_fit = replace(individual_fit, fits=individual_fit.fits.assign(**simulated_study.truth[PARAMETERS]))
    for model in fit_first_level_models(true_fit, scans, tmp_path / "out"):
        assert_allclose(compute_amplitudes(model, "prediction_error"), [1, 0, 0], atol=0.25)
        # The outcome is closer to collinear, and its standard error is about 0.11.
        assert compute_amplitudes(model, "observed_feedback").argmax() == OUTCOME_SLICE


def test_estimated_parameters_detect_the_prediction_error_in_every_participant(
    individual_fit, scans, tmp_path
):
    models = fit_first_level_models(individual_fit, scans, tmp_path / "out")
    assert all(compute_z_scores(model, "prediction_error")[:, :, ERROR_SLICE].min() > 3.1 for model in models)
    # One participant's amplitude also carries the error of their learning rates.
    mean_amplitudes = np.mean([compute_amplitudes(model, "prediction_error") for model in models], axis=0)
    assert_allclose(mean_amplitudes, [1, 0, 0], atol=0.25)


def test_events_of_the_wrong_runs_detect_nothing(individual_fit, scans, tmp_path):
    (model,) = fit_first_level_models(individual_fit, {"P01": scans["P01"]}, tmp_path / "out", step=-1)
    assert compute_z_scores(model, "prediction_error")[:, :, ERROR_SLICE].max() < 3.1


def test_nilearn_finds_the_default_events_files_in_a_bids_dataset(individual_fit, scans, tmp_path):
    trialwise.regressors(individual_fit, out=tmp_path / "out", task="wcst")
    shutil.copytree(tmp_path / "out" / "bids" / "sub-P01", tmp_path / "raw" / "sub-P01")
    func_directory = tmp_path / "raw" / "derivatives" / "sub-P01" / "ses-1" / "func"
    func_directory.mkdir(parents=True)
    for run, image in enumerate(scans["P01"], 1):
        name = f"sub-P01_ses-1_task-wcst_run-{run}_space-MNI_desc-preproc_bold"
        image.to_filename(func_directory / f"{name}.nii")
        (func_directory / f"{name}.json").write_text(
            json.dumps({"RepetitionTime": REPETITION_TIME, "StartTime": 0})
        )
    (model,), (images,), (events,), _ = first_level_from_bids(
        tmp_path / "raw", "wcst", "MNI", hrf_model="spm", mask_img=False, slice_time_ref=None
    )
    z_scores = compute_z_scores(model.fit(images, events), "prediction_error")
    assert z_scores[:, :, ERROR_SLICE].min() > 3.1
    assert abs(z_scores[:, :, NOISE_SLICE].mean()) < 1.5
