from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import trialwise
from trialwise.inference.posterior.tables import build_predictive_table
from trialwise.study.summary import compute_unit_scores


def build_replicates(values):
    return xr.DataArray(
        np.array(values)[..., None], dims=["replicate", "unit", "score"], coords={"score": ["accuracy"]}
    )


def test_observed_scores_match_the_model_free_analysis(tiny_fit, tiny_study, tiny_config):
    means = trialwise.behavior(tiny_study, config=tiny_config).summaries.query("by == 'group'")
    merged = tiny_fit.predictive.merge(means, left_on=["group", "score"], right_on=["group", "quantity"])
    assert len(merged) == 10
    assert {"perseveration_same_key", "perseveration_other_key"} < set(merged["score"])
    assert merged["observed"].to_numpy() == pytest.approx(merged["mean"].to_numpy())
    assert list(merged["n_x"]) == list(merged["n_y"])


def test_interval_matches_quantiles_of_replicated_group_means(tiny_fit):
    is_patient = (tiny_fit.study.units["group"] == "PD").to_numpy()
    means = np.nanmean(tiny_fit.idata["replicates"]["scores"].sel(score="set_loss")[:, is_patient], axis=1)
    row = tiny_fit.predictive.query("group == 'PD' and score == 'set_loss'").iloc[0]
    assert [row["lower"], row["median"], row["upper"]] == pytest.approx(
        np.quantile(means, [0.025, 0.5, 0.975])
    )


def test_a_score_outside_the_interval_is_flagged_and_ties_count_half(tiny_fit):
    study = tiny_fit.study
    shift = 0.1 * (study.units["group"] == "PD")
    table = build_predictive_table(
        study, build_replicates([compute_unit_scores(study)["accuracy"] + shift] * 3)
    )
    assert table[["group", "p_greater", "outside"]].to_numpy().tolist() == [
        ["HC", 0.5, False],
        ["PD", 1.0, True],
    ]


def test_each_participant_counts_once_in_each_medication_state(tiny_fit):
    units = pd.DataFrame(
        {
            "participant": list("aaabccdd"),
            "group": ["HC"] * 4 + ["PD"] * 4,
            "medication": [None] * 4 + ["off", "on"] * 2,
        }
    ).astype("category")
    values = [0, 0, 0, 1, 0.2, 0.6, 0.4, np.nan]
    table = build_predictive_table(replace(tiny_fit.study, units=units), build_replicates([values]))
    assert list(table["medication"].fillna("")) == ["", "off", "on"]
    assert list(table["median"]) == pytest.approx([0.5, 0.3, 0.6])
    assert list(table["n"]) == [2, 2, 2]
