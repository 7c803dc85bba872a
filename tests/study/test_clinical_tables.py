import numpy as np
import pandas as pd
import pytest

import trialwise
from tests.study.unit_study import build_study
from trialwise import InputError
from trialwise.spec.settings import ClinicalSettings
from trialwise.study.clinical import (
    assign_split_levels,
    compute_descriptives,
    describe_skipped_columns,
    get_clinical_measures,
    summarize_splits,
)

VALUES = pd.DataFrame({"x": np.arange(20.0)})


@pytest.fixture
def study():
    return build_study(
        {"participant": np.repeat(list("abcdefghij"), 2), "group": ["HC"] * 8 + ["PD"] * 12},
        age=[50.0, 52, 54, 60, 70, 71, 72, 73, 74, np.nan],
        stage=[np.nan] * 4 + [1, 2, 3, 3, 3, 3],
        smoker=[0.0, 1] * 5,
        sex=["f", "f", "f", "m", "m", "m", "f", "m", None, "m"],
        comment=list("klmnopqrst"),
    )


def test_descriptives_summarize_numbers_and_count_levels(study):
    table = compute_descriptives(study).set_index(["measure", "group"]).sort_index()
    assert table.loc["participants", "n"].tolist() == [4, 6]
    assert table.loc["age", ["n", "missing", "mean", "median", "min", "max"]].to_numpy().tolist() == [
        [4, 0, 54, 53, 50, 60],
        [5, 1, 72, 72, 70, 74],
    ]
    assert table.loc["age", "sd"].tolist() == pytest.approx([(56 / 3) ** 0.5, 2.5**0.5])
    assert table.loc["stage", "n"].tolist() == [0, 6]
    assert table.loc["sex", "percent"].tolist() == [75, 25, 20, 80]


def test_free_text_is_skipped_with_a_warning(study):
    assert "comment" not in set(compute_descriptives(study)["measure"])
    assert "comment" in describe_skipped_columns(study)[0]
    assert set(summarize_splits(study, VALUES, ClinicalSettings())["split"]) == {
        "age",
        "stage",
        "smoker",
        "sex",
    }
    assert len(summarize_splits(study, VALUES, ClinicalSettings(split_by=["comment"]))) == 10


def test_numbers_are_split_at_each_groups_median(study):
    table = summarize_splits(study, VALUES, ClinicalSettings(split_by=["age"]))
    assert table[["group", "level", "n", "mean"]].to_numpy().tolist() == [
        ["HC", "<= 53", 2, 1.5],
        ["HC", "> 53", 2, 5.5],
        ["PD", "<= 72", 3, 10.5],
        ["PD", "> 72", 2, 15.5],
    ]


def test_ties_at_the_maximum_and_binary_numbers_give_two_levels(study):
    assert assign_split_levels(study, "stage").dropna().tolist() == ["< 3"] * 2 + [">= 3"] * 4
    assert assign_split_levels(study, "smoker").tolist() == ["0", "1"] * 5


def test_a_missing_group_or_table_and_an_empty_column_are_accepted():
    units, values = {"participant": list("abcd")}, VALUES[:4]
    assert compute_descriptives(build_study(units))[["group", "n"]].to_numpy().tolist() == [["all", 4]]
    assert summarize_splits(build_study(units), values, ClinicalSettings()).empty
    study = build_study(units, age=[1.0, 2, 3, 4], empty=np.nan)
    assert summarize_splits(study, values, ClinicalSettings(split_by=["age", "empty"]))["mean"].tolist() == [
        0.5,
        2.5,
    ]


def test_invalid_columns_raise_with_a_suggestion(study):
    with pytest.raises(InputError, match=r"clinical.split_by.*agee.*Choose from age"):
        summarize_splits(study, VALUES, ClinicalSettings(split_by=["agee"]))
    with pytest.raises(InputError, match="sex must hold only numbers"):
        get_clinical_measures(study, ClinicalSettings(measures=["age", "sex"]))
    with pytest.raises(InputError, match="--participants"):
        get_clinical_measures(build_study({"participant": ["a"]}), ClinicalSettings(measures=["age"]))


@pytest.mark.slow
def test_the_simulated_column_is_not_a_characteristic(tiny_study):
    participants = tiny_study[["participant", "age", "simulated"]].drop_duplicates()
    analysis = trialwise.behavior(tiny_study, participants=participants)
    assert set(analysis.descriptives["measure"]) == {"participants", "age"}
