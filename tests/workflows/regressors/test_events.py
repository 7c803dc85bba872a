import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import trialwise
from tests.study.samples import load_study, save_frame, to_csv_text
from tests.workflows.regressors.imaging_study import INDIVIDUAL_CONFIG

FIRST_EVENTS_PATH = "bids/sub-P01/ses-1/func/sub-P01_ses-1_task-cardsorting_run-1_events.tsv"

pytestmark = pytest.mark.slow


def group_by_trial_type(events):
    return dict(iter(events.groupby("trial_type")))


def test_each_block_has_a_file_of_unmodulated_events_and_centered_modulators(individual_fit, tmp_path):
    result = trialwise.regressors(individual_fit, out=tmp_path / "out")
    assert len(list(tmp_path.rglob("*_events.tsv"))) == 6
    events = pd.read_csv(tmp_path / "out" / FIRST_EVENTS_PATH, sep="\t")
    pd.testing.assert_frame_equal(events, result.events[FIRST_EVENTS_PATH], check_dtype=False)
    assert list(events) == ["onset", "duration", "trial_type", "modulation"]
    assert events["onset"].is_monotonic_increasing
    assert events.notna().all(axis=None)
    by_type, answered = group_by_trial_type(events), result.table[:60].drop(index=4)
    assert set(by_type) == {"stimulus", "feedback", "missed", "chosen_value", "prediction_error"}
    assert by_type["missed"]["onset"].tolist() == [result.table["onset"][4]]
    for name, onset in (("stimulus", "onset"), ("feedback", "feedback_onset")):
        assert_allclose(by_type[name]["onset"], answered[onset])
        assert (by_type[name]["modulation"] == 1).all()
    sidecar = json.loads((tmp_path / "out" / FIRST_EVENTS_PATH).with_suffix(".json").read_text())
    assert set(sidecar["trial_type"]["Levels"]) == set(by_type)
    assert "simulated data" in sidecar["modulation"]["Description"]
    for name, onset in (("chosen_value", "onset"), ("prediction_error", "feedback_onset")):
        rows = answered[answered[name].notna()]
        assert_allclose(by_type[name]["onset"], rows[onset])
        assert_allclose(by_type[name]["modulation"], rows[name] - rows[name].mean(), atol=1e-10)
        assert sidecar["modulation"]["MeansBeforeCentring"][name] == pytest.approx(rows[name].mean())
    assert all("on a bound" in note for note in result.notes)


def test_modulators_duration_and_centering_are_configurable(individual_fit):
    names = ["shape_value", "observed_feedback"]
    result = trialwise.regressors(individual_fit, modulators=names, duration=0.5, centre=False)
    by_type, answered = group_by_trial_type(result.events[FIRST_EVENTS_PATH]), result.table[:60].drop(index=4)
    assert set(by_type) == {"stimulus", "feedback", "missed", *names}
    assert (result.events[FIRST_EVENTS_PATH]["duration"] == 0.5).all()
    assert_allclose(by_type["shape_value"][["onset", "modulation"]], answered[["onset", "shape_value"]])
    expected = answered[["feedback_onset", "feedback"]].astype(float)
    assert_allclose(by_type["observed_feedback"][["onset", "modulation"]], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modulators": ["key_1_value"]}, "no modulator 'key_1_value'. Choose from color_value"),
        ({"duration": -1}, "0 seconds or more"),
        ({"duration": np.nan}, "0 seconds or more"),
        ({"draws": 1}, "at least 2"),
    ],
)
def test_invalid_options_are_rejected(individual_fit, options, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.regressors(individual_fit, **options)


def compute_regressors(trials, config=None, **options):
    fit = trialwise.estimate(trials[:120], config=INDIVIDUAL_CONFIG | (config or {}))
    return trialwise.regressors(fit, **options)


@pytest.mark.parametrize(
    ("dropped_column", "unmodulated_event"), [("feedback_onset", "stimulus"), ("onset", "feedback")]
)
def test_single_onset_column_times_all_events(timed_trials, dropped_column, unmodulated_event):
    result = compute_regressors(timed_trials.drop(columns=dropped_column))
    by_type = group_by_trial_type(result.events[FIRST_EVENTS_PATH])
    assert set(by_type) - {"missed"} == {unmodulated_event, "chosen_value", "prediction_error"}
    assert set(by_type["prediction_error"]["onset"]) <= set(by_type["chosen_value"]["onset"])
    assert f"no `{dropped_column}`" in result.notes[-1]


def test_constant_modulator_and_block_without_onsets_are_omitted(timed_trials):
    trials = timed_trials.copy()
    trials.loc[60:, ["onset", "feedback_onset"]] = None
    result = compute_regressors(
        trials, {"fixed": {"alpha_c_pos": 0, "alpha_c_neg": 0}}, modulators="color_value"
    )
    assert list(result.events) == [FIRST_EVENTS_PATH]
    assert set(result.events[FIRST_EVENTS_PATH]["trial_type"]) == {"stimulus", "feedback", "missed"}
    assert "60 of them" in result.notes[1]
    assert "`color_value` is blank or constant for P01 (session 1, block 1)" in result.notes[2]
    assert "In 1 of 1 fits an estimate is on a bound or undetermined" in result.notes[0]


def test_cumulative_delayed_or_invalid_onsets_give_warnings(timed_trials):
    offset = 500 * timed_trials["block"]
    cumulative = timed_trials.assign(
        onset=timed_trials["onset"] + offset, feedback_onset=timed_trials["feedback_onset"] + offset
    )
    assert "never restart" in compute_regressors(cumulative).notes[-1]
    delayed = timed_trials.assign(
        onset=timed_trials["onset"] + 900, feedback_onset=timed_trials["feedback_onset"] + 900
    )
    assert "far from time 0 for P01 (session 1, block 1)" in compute_regressors(delayed).notes[-1]
    result = compute_regressors(timed_trials.assign(onset="left"))
    assert not result.events
    assert "'left' is not a number" in result.notes[-1]


def test_feedback_at_the_stimulus_onset_is_not_a_separate_event(timed_trials):
    result = compute_regressors(timed_trials.assign(feedback_onset=timed_trials["onset"]))
    assert set(result.events[FIRST_EVENTS_PATH]["trial_type"]) == {
        "stimulus",
        "missed",
        "chosen_value",
        "prediction_error",
    }


def test_events_files_inside_a_bids_study_are_not_read_as_trials(timed_trials, tmp_path):
    for block, run in timed_trials[:120].groupby("block"):
        name = f"sub-01/func/sub-01_task-wcst_run-0{block}_events.tsv"
        save_frame(run.drop(columns=["participant", "session", "block"]), tmp_path / name)
    fit = trialwise.estimate(tmp_path, config=INDIVIDUAL_CONFIG, out=tmp_path / "fit")
    result = trialwise.regressors(fit, out=tmp_path / "fit" / "regressors")
    assert list(result.events) == [
        f"bids/sub-01/func/sub-01_task-wcst_run-0{run}_events.tsv" for run in (1, 2)
    ]
    assert result.table["file"].iloc[-1] == "sub-01_task-wcst_run-02_events.tsv"
    assert to_csv_text(load_study(tmp_path)) == to_csv_text(fit.study)
