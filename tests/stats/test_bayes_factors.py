import numpy as np
import pytest
from scipy import stats

from trialwise.stats.bayes_factors import (
    classify_evidence,
    compute_directional_bf,
    compute_savage_dickey_bf,
    describe_direction,
)

DRAW_COUNT = 20_000


def draw_normal(mean, sd, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, (4, DRAW_COUNT // 4))


@pytest.mark.parametrize("mean", [-1.5, 0, 0.7, 2])
def test_the_directional_bayes_factor_matches_the_odds_within_its_mcse(mean):
    bf = compute_directional_bf(draw_normal(mean, 1), DRAW_COUNT)
    assert abs(bf.value - stats.norm.cdf(mean) / stats.norm.sf(mean)) < 4 * bf.mcse
    assert bf.bound == ""


def test_the_mcse_scales_with_the_effective_sample_size():
    independent = draw_normal(1, 1)
    repeated = np.repeat(independent[:, ::25], 25, axis=1)
    repeated_mcse = compute_directional_bf(repeated, DRAW_COUNT / 25).mcse
    assert repeated_mcse / compute_directional_bf(independent, DRAW_COUNT).mcse == pytest.approx(5, rel=0.35)


@pytest.mark.parametrize(("mean", "bound"), [(8, ">"), (-8, "<")])
def test_an_unresolved_tail_gives_a_finite_directional_bound(mean, bound):
    bf = compute_directional_bf(draw_normal(mean, 1), 600)
    assert bf.bound == bound
    assert max(bf.value, 1 / bf.value) == pytest.approx(199)


@pytest.mark.parametrize("mean", [0, 0.2, -0.45])
@pytest.mark.parametrize("prior_scale", [0.5, 1, 2])
def test_savage_dickey_matches_the_conjugate_solution(mean, prior_scale):
    standard_error = 0.2
    variance = 1 / (1 + standard_error**-2)
    draws = draw_normal(mean * variance / standard_error**2, np.sqrt(variance))
    expected = stats.norm.pdf(mean, 0, np.hypot(standard_error, prior_scale)) / stats.norm.pdf(
        mean, 0, standard_error
    )
    assert compute_savage_dickey_bf(draws, DRAW_COUNT, 1.0, prior_scale).value == pytest.approx(
        expected, rel=0.08
    )


def test_savage_dickey_is_accurate_for_a_skewed_posterior():
    posterior = stats.skewnorm(4, loc=-0.1, scale=0.6)
    draws = posterior.rvs((4, DRAW_COUNT // 4), random_state=0)
    assert compute_savage_dickey_bf(draws, DRAW_COUNT, 1.0).value == pytest.approx(
        stats.norm.pdf(0) / posterior.pdf(0), rel=0.1
    )


@pytest.mark.parametrize("distance", [4, 6, -12])
def test_an_unresolved_tail_gives_a_valid_savage_dickey_bound(distance):
    bf = compute_savage_dickey_bf(draw_normal(distance * 0.1, 0.1), 2000, 1.0)
    assert bf.bound == ">"
    assert 10 < bf.value < stats.norm.pdf(0) / stats.norm.pdf(0, distance * 0.1, 0.1)


def test_labels_name_a_direction_only():
    labels = [describe_direction(bf) for bf in (0.005, 0.09, 1, 2.9, 3, 10, 100)]
    assert labels[:4] == ["extreme negative", "strong negative", "inconclusive", "inconclusive"]
    assert labels[4:] == ["substantial positive", "strong positive", "extreme positive"]


@pytest.mark.parametrize(
    ("bf", "label"),
    [
        (2.9, "inconclusive"),
        (0.34, "inconclusive"),
        (3, "substantial for"),
        (10, "strong for"),
        (100, "extreme for"),
        (0.25, "substantial against"),
        (1e-300, "extreme against"),
    ],
)
def test_evidence_labels_change_at_the_thresholds(bf, label):
    assert classify_evidence(bf) == label
