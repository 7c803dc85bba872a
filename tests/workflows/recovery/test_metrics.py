import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import pearsonr, spearmanr

from trialwise.workflows.recovery.metrics import (
    compute_confusion_matrix,
    correlate_estimation_errors,
    select_model,
    summarize_effect_recovery,
    summarize_individual_recovery,
)


def build_estimates(truth, estimate, half_width=1.0):
    """Tabulate arrays of shape (replicates, participants, parameters)."""
    index = pd.MultiIndex.from_product(
        [range(truth.shape[0]), range(truth.shape[1]), list("abc")],
        names=["replicate", "participant", "parameter"],
    )
    rows = pd.DataFrame({"truth": truth.ravel(), "estimate": estimate.ravel()}, index).reset_index()
    return rows.assign(model="m", lower=rows["estimate"] - half_width, upper=rows["estimate"] + half_width)


def test_individual_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    truth, error = rng.standard_normal((2, 6, 40, 3))
    truth[..., 2] = 0.3
    estimate = truth + error * [0.3, 4, 1] + [0.5, 0, 0]
    table = summarize_individual_recovery(build_estimates(truth, estimate))
    pairs, errors = list(zip(truth[..., 0], estimate[..., 0], strict=True)), (estimate - truth)[..., 0]
    expected = {
        "correlation": np.mean([pearsonr(*pair)[0] for pair in pairs]),
        "rank_correlation": np.mean([spearmanr(*pair)[0] for pair in pairs]),
        "bias": errors.mean(),
        "bias_se": errors.mean(axis=1).std(ddof=1) / np.sqrt(6),
        "rmse": np.sqrt(np.mean(errors**2)),
        "coverage": np.mean(np.abs(errors) <= 1),
    }
    assert table.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert table["quality"].tolist() == ["good", "poor", "does not vary"]


def test_trade_offs_correlate_errors_not_true_values():
    rng = np.random.default_rng(0)
    truth, error = rng.standard_normal((2, 10, 50, 3))
    truth[..., 1], error[..., 2] = truth[..., 0], -error[..., 0]
    table = correlate_estimation_errors(build_estimates(truth, truth + error))
    assert table.loc[0, ["first", "second", "correlation"]].tolist() == ["a", "c", pytest.approx(-1)]
    assert (table["correlation"][1:].abs() < 0.15).all()


@pytest.mark.parametrize(
    ("replicate_count", "participant_count", "miss_count", "half_width", "verdict"),
    [
        (20, 16, 3, 1.3, "recovered"),
        (20, 16, 4, 1.3, "coverage too low"),
        (20, 16, 0, 1.4, "intervals too wide"),
        (19, 16, 0, 0.5, "too few to say"),
        (20, 15, 0, 0.5, "too few to say"),
    ],
)
def test_effect_verdict_changes_at_each_threshold(
    replicate_count, participant_count, miss_count, half_width, verdict
):
    mean = 0.5 + 2.0 * (np.arange(replicate_count) < miss_count)
    rows = pd.DataFrame({"mean": mean, "lower": mean - half_width, "upper": mean + half_width})
    rows = rows.assign(
        model="m", parameter="a", effect="group", contrast="PD - HC", at="", truth=0.5, prior_sd=1
    )
    (summary,) = summarize_effect_recovery(rows, {"m": participant_count}).to_dict("records")
    assert (summary["verdict"], summary["bias"]) == (verdict, pytest.approx(2 * miss_count / replicate_count))


def test_model_selection_is_undecided_if_it_depends_on_unreliable_weights():
    scores, is_reliable = np.array([[-5.0, -5, -20], [-6, -6, -3]]), np.ones((2, 3), dtype=bool)
    assert select_model(["a", "b"], scores, is_reliable)["chosen"].tolist() == [False, True]
    is_reliable[0, 0] = False
    assert select_model(["a", "b"], scores, is_reliable)["chosen"].tolist() == [False, True]
    is_reliable[1, 2] = False
    assert select_model(["a", "b"], scores, is_reliable)["chosen"].tolist() == [False, False]


@settings(max_examples=10)
@given(arrays(float, (2, 3, 2, 2), elements=st.integers(-3, 0)), arrays(bool, (2, 3, 2, 2)))
def test_confusion_matrix_counts_every_study_once(scores, is_reliable):
    choices = pd.concat(
        select_model(["a", "b"], scores[index, number], is_reliable[index, number]).assign(
            model=model, replicate=number
        )
        for index, model in enumerate("ab")
        for number in range(3)
    )
    table = compute_confusion_matrix(choices)
    assert table["chosen"].tolist() == ["a", "b", "undecided"] * 2
    assert (table["count"] >= 0).all()
    assert table.groupby("model")["count"].sum().tolist() == [3, 3]
    assert table.dropna(subset="inverse").groupby("chosen")["inverse"].sum().to_numpy() == pytest.approx(1)
