from statistics import mean, stdev

import numpy as np
import pandas as pd
import pytest

from tests.study.unit_study import build_study
from trialwise import InputError
from trialwise.study.clinical import compute_participant_means, compute_summaries

UNITS = {
    "participant": ["a", "a", "b", "c", "c", "d", "d"],
    "group": ["HC"] * 3 + ["PD"] * 4,
    "medication": [None, None, None, "off", "on", "on", "off"],
    "session": ["1", "2", "1", "1", "2", "1", "2"],
}
VALUES = pd.DataFrame({"x": [1, 3, 8, 4, np.nan, 5, 9]})


def test_a_participant_counts_once_in_a_cell():
    table = compute_summaries(build_study(UNITS), VALUES)
    controls = table.query("by == 'group' and group == 'HC'").iloc[0]
    # With one degree of freedom, t is a Cauchy distribution.
    half_width = np.tan(0.475 * np.pi) * stdev([2, 8]) / 2**0.5
    assert controls[["n", "mean", "lower", "upper"]].tolist() == pytest.approx(
        [2, 5, 5 - half_width, 5 + half_width]
    )
    assert table.query("by == 'session'")["mean"].tolist() == [mean([1, 8, 4, 5]), mean([3, 9])]


def test_controls_keep_a_cell_without_a_medication_state():
    cells = compute_summaries(build_study(UNITS), VALUES).query("by == 'group, medication'")
    assert cells[["group", "n", "mean"]].to_numpy().tolist() == [["HC", 2, 5], ["PD", 2, 6.5], ["PD", 1, 5]]
    assert cells["lower"].isna().tolist() == [False, False, True]


def test_a_study_without_factors_is_one_cell():
    table = compute_summaries(build_study({"participant": list("abcdefg")}), VALUES)
    assert table[["by", "quantity", "n", "mean"]].to_numpy().tolist() == [["all", "x", 6, 5]]


def test_values_must_have_a_row_per_unit():
    with pytest.raises(InputError, match="3 rows"):
        compute_participant_means(build_study(UNITS), VALUES[:3])
