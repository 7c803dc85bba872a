import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from trialwise.workflows.power.detection_rates import (
    classify_effects,
    compute_null_rates,
    compute_power_rates,
)

STANDARD_ERROR = 0.2
Z_SCORES = norm.ppf((np.arange(1000) + 0.5) / 1000)


def build_effects(truth, z, has_true_effects, parameter="a"):
    """Normal posteriors, with a standard normal prior's density at zero."""
    mean = truth + STANDARD_ERROR * np.asarray(z)
    return pd.DataFrame(
        {
            "replicate": np.arange(len(mean)),
            "median": mean,
            "lower": mean - 1.96 * STANDARD_ERROR,
            "upper": mean + 1.96 * STANDARD_ERROR,
            "bf_direction": norm.cdf(mean / STANDARD_ERROR) / norm.sf(mean / STANDARD_ERROR),
            "bf_nonzero": norm.pdf(0) / norm.pdf(0, mean, STANDARD_ERROR),
        }
    ).assign(
        truth=truth,
        planted=has_true_effects,
        parameter=parameter,
        effect="group",
        contrast="PD - HC",
        at="",
        groups="HC 9, PD 9",
        total_participants=18,
        trials=60,
    )


@settings(max_examples=8)
@given(st.sampled_from([-0.5, -0.1, 0.1, 0.3]), st.sampled_from([3.0, 10.0]))
def test_rates_match_normal_theory(truth, threshold):
    rows = pd.concat([build_effects(truth, Z_SCORES, True), build_effects(0.0, Z_SCORES, False)])
    table = compute_power_rates(classify_effects(rows, threshold))
    critical = np.array(
        [norm.ppf(threshold / (1 + threshold)), np.sqrt(2 * np.log(threshold / STANDARD_ERROR)), 1.96]
    )
    assert table["criterion"].tolist() == ["bf_direction", "bf_nonzero", "interval"]
    assert table["truth"].to_numpy() == pytest.approx(truth)
    assert table["right"].to_numpy() == pytest.approx(
        norm.sf(critical - abs(truth) / STANDARD_ERROR), abs=0.001
    )
    assert table["wrong"].to_numpy() == pytest.approx(
        norm.sf(critical + abs(truth) / STANDARD_ERROR), abs=0.001
    )
    assert table["null"].to_numpy() == pytest.approx(2 * norm.sf(critical), abs=0.001)


def test_null_effect_has_no_right_or_wrong_rate():
    table = compute_power_rates(
        classify_effects(
            pd.concat([build_effects(0.0, Z_SCORES, True), build_effects(0.0, Z_SCORES, False)]), 3
        )
    )
    assert table[["right", "wrong"]].isna().all(axis=None)
    assert table["null"][0] == 0.5


def test_correlated_effects_do_not_narrow_the_interval():
    def compute_width(other_scores):
        rows = pd.concat(
            build_effects(0.0, z, False, str(index)) for index, z in enumerate([Z_SCORES, *other_scores])
        )
        return compute_null_rates(classify_effects(rows, 3)).eval("upper - lower")[0]

    rng = np.random.default_rng(0)
    assert compute_width([Z_SCORES] * 3) == pytest.approx(compute_width([]))
    assert compute_width([rng.permutation(Z_SCORES) for _ in range(3)]) == pytest.approx(
        compute_width([]) / 2, rel=0.1
    )
