import re

import pandas as pd
import pytest
from bidsschematools import validator
from hypothesis import given
from hypothesis import strategies as st

import trialwise
from tests.study.samples import load_study, make_sample, save_frame
from tests.workflows.regressors.imaging_study import INDIVIDUAL_CONFIG
from trialwise.workflows.regressors.events import assign_bids_labels, build_event_paths, resolve_task_label

TEXT = st.text(max_size=60) | st.text("aAx1_-/.é", max_size=4)


@given(st.sets(TEXT, max_size=30))
def test_any_ids_get_valid_labels_that_are_unique_regardless_of_case(ids):
    labels = assign_bids_labels(ids, "sub")
    assert set(labels) == ids
    assert all(re.fullmatch("[0-9A-Za-z]{1,52}", label) for label in labels.values())
    assert len({label.lower() for label in labels.values()}) == len(ids)


def test_id_that_is_a_valid_label_is_retained():
    labels = {"007": "007", "7": "7", "sub-12": "12", "Zoë": "Zoe", "P01": "P01", "P01x1": "P01x1"}
    labels |= {"P-01": "P01x2", "../..": "x1", "AB": "ABx1", "ab": "abx2"}
    assert assign_bids_labels(labels, "sub") == labels


def build_event_stems(study):
    trials = study.to_frame()
    keys = trials.columns.intersection(["participant", "medication", "session", "block"])
    paths = build_event_paths(study, trials.drop_duplicates(keys), "t")
    return [path.rpartition("/")[2].removesuffix("_events.tsv") for path in paths]


def test_sessions_and_runs_retain_leading_zeros():
    frame = make_sample()[:12].assign(
        session=["01"] * 6 + ["02"] * 6, block=["01", "01", "01", "3", "3", "3"] * 2
    )
    assert build_event_stems(load_study(frame)) == [
        f"sub-007_ses-{session}_task-t_run-{run}" for session in ("01", "02") for run in ("01", 3)
    ]


def test_medication_labels_the_session_and_named_blocks_are_numbered_in_order():
    frame = (
        make_sample()[6:36]
        .drop(index=range(12, 24), columns="session")
        .assign(block=(["z"] * 3 + ["a"] * 3) * 3)
    )
    prefixes = ("sub-007", "sub-Muller_ses-off", "sub-Muller_ses-on")
    assert build_event_stems(load_study(frame)) == [
        f"{prefix}_task-t_run-{run}" for prefix in prefixes for run in (1, 2)
    ]


def test_label_of_an_excluded_participant_is_reserved():
    frame = make_sample()[6:18].replace({"participant": {"007": "P_1", "7": "P1"}}).drop(columns="session")
    assert build_event_stems(load_study(frame, exclude={"participants": ["P1"]})) == ["sub-P1x1_task-t"]


def test_task_label_comes_from_the_argument_the_files_or_the_family(tmp_path):
    frame = make_sample()[:6].drop(columns="participant")
    study = load_study(save_frame(frame, tmp_path / "sub-01_task-wcst_events.tsv"))
    assert (resolve_task_label(study, "custom"), resolve_task_label(study, None)) == ("custom", "wcst")
    assert resolve_task_label(load_study(make_sample()), None) == "cardsorting"
    with pytest.raises(trialwise.InputError, match="not a BIDS label"):
        resolve_task_label(study, "../x")


@pytest.mark.slow
def test_dataset_has_valid_names_for_any_ids(tmp_path):
    ids = {"007": "../../up", "7": "=1+1", "Müller": "患者", "P 10": "x" * 300}
    frame = (
        make_sample().replace({"participant": ids}).assign(onset=lambda frame: frame["trial"], block="A b")
    )
    output_directory = tmp_path / "deep" / "down" / "out"
    trialwise.regressors(trialwise.estimate(frame, config=INDIVIDUAL_CONFIG), out=output_directory)
    assert all(path.is_relative_to(output_directory) for path in tmp_path.rglob("*") if path.is_file())
    validation = validator.validate_bids(str(output_directory / "bids"), suppress_errors=True)
    assert len(validation["path_listing"]) == 1 + 2 * 8
    assert not validation["path_tracking"]
    index_table = pd.read_csv(output_directory / "events.csv")
    assert set(index_table["participant"]) == {*ids.values(), "'=1+1"} - {"=1+1"}
    assert all((output_directory / file).is_file() for file in index_table["file"])
