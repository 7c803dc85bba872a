import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialwise.workflows.comparison.tables import build_best_model_table, build_comparison_table


def build_pointwise(elpd):
    rows = [(f"P{9 - index}", model, value) for model in elpd for index, value in enumerate(elpd[model])]
    table = pd.DataFrame(rows, columns=["participant", "model", "elpd"])
    return table.assign(mcse=0.1, pareto_k=0.2, reliable=True, method="weights")


def test_differences_are_paired_and_each_participant_has_a_best_model():
    pointwise = build_pointwise({"b": [-11.0, -23, -29.5], "a": [-10.0, -20, -30]})
    table, best = build_comparison_table(pointwise), build_best_model_table(pointwise)
    assert list(table.columns[:5]) == ["model", "elpd", "se", "elpd_diff", "se_diff"]
    assert table[["model", "elpd", "elpd_diff", "best_for"]].to_numpy().tolist() == [
        ["a", -60, 0, 2],
        ["b", -63.5, -3.5, 1],
    ]
    assert table["se"][0] == pytest.approx(10 * np.sqrt(3))
    assert list(table["se_diff"]) == pytest.approx([0, np.sqrt(9.25)])
    assert best[["participant", "best", "margin", "clear"]].to_numpy().tolist() == [
        ["P9", "a", 1, False],
        ["P8", "a", 3, True],
        ["P7", "b", 0.5, False],
    ]
    assert best["probability"][0] == pytest.approx(np.e / (1 + np.e))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(0, 11))
def test_one_unreliable_value_suppresses_all_ranks(seed, row_index):
    pointwise = build_pointwise(
        dict(zip("abc", np.random.default_rng(seed).normal(size=(3, 4)), strict=True))
    )
    assert build_comparison_table(pointwise)["elpd"].is_monotonic_decreasing
    pointwise.loc[row_index, "reliable"] = False
    table = build_comparison_table(pointwise)
    assert list(table["model"]) == list("abc")
    assert table[["elpd_diff", "se_diff", "best_for"]].isna().all(axis=None)
    assert list(table["elpd"].isna()) == [model == row_index // 4 for model in range(3)]
    assert list(build_best_model_table(pointwise)["best"].isna()) == [
        index == row_index % 4 for index in range(4)
    ]
