from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.special import gammaln
from scipy.stats import invgamma

from trialwise.stats.bayesian_anova import (
    MixedModel,
    NotApplicableError,
    ObservationPattern,
    compute_inclusion_bfs,
    estimate_log_integrals,
)


def simulate_crossed_design(participant_count=12, level_count=3, effect=0.5, slope_sd=0.0):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        product(range(participant_count), range(2), range(level_count)), columns=["participant", "a", "b"]
    )
    random_effects = rng.normal(size=(participant_count, 2))[data["participant"]]
    signal = (
        random_effects[:, 0]
        + (effect + slope_sd * (random_effects[:, 1] - random_effects[:, 1].mean())) * data["a"]
    )
    return data.assign(value=signal + rng.normal(size=len(data)))


@pytest.mark.slow
def test_the_result_is_invariant_to_units_labels_and_row_order():
    data = simulate_crossed_design().drop(index=[3, 10, 11])
    transformed = data.assign(value=7 - 1e-4 * data["value"], b=data["b"].map({0: "z", 1: "x", 2: "y"}))[::-1]
    first, second = (compute_inclusion_bfs(table, "a", "b", True) for table in (data, transformed))
    assert second["bf_inclusion"].to_numpy() == pytest.approx(first["bf_inclusion"].to_numpy(), rel=1e-3)


@pytest.mark.slow
def test_the_table_is_deterministic_and_its_odds_are_consistent():
    table = compute_inclusion_bfs(simulate_crossed_design(), "a", "b", False)
    pd.testing.assert_frame_equal(
        table, compute_inclusion_bfs(simulate_crossed_design(), "a", "b", False), check_exact=True
    )
    assert table["p_inclusion"].tolist() == [0.6, 0.6, 0.2]
    prior, posterior = (table[name] / (1 - table[name]) for name in ("p_inclusion", "p_inclusion_data"))
    assert table["bf_inclusion"].to_numpy() == pytest.approx((posterior / prior).to_numpy())
    assert table["error"].between(0, 0.005, inclusive="neither").all()


@pytest.mark.slow
def test_random_slopes_discount_an_effect_that_varies_between_participants():
    data = simulate_crossed_design(level_count=4, effect=2, slope_sd=4)
    without_slopes, with_slopes = (
        compute_inclusion_bfs(data, "a", "b", slopes)["bf_inclusion"][0] for slopes in (False, True)
    )
    assert without_slopes > 5 * with_slopes


@pytest.mark.slow
def test_random_slopes_do_not_affect_a_between_participant_factor():
    data = simulate_crossed_design().query("b == participant % 3")
    pd.testing.assert_frame_equal(
        compute_inclusion_bfs(data, "a", "b", True), compute_inclusion_bfs(data, "a", "b", False)
    )


@pytest.mark.slow
def test_extreme_evidence_from_500_participants_is_finite():
    table = compute_inclusion_bfs(simulate_crossed_design(participant_count=500, effect=8), "a", "b", True)
    assert table["bf_inclusion"][0] == pytest.approx(1e300)
    assert 300 < table["log10_bf"][0] < np.inf
    assert table["bf_inclusion"][1] < 1
    assert table["error"].max() < 0.01


@pytest.mark.parametrize(
    ("value", "reason"), [("0 * a", "equal"), ("a + participant", "residual variance is zero")]
)
def test_values_without_noise_are_rejected(value, reason):
    with pytest.raises(NotApplicableError, match=reason):
        compute_inclusion_bfs(simulate_crossed_design().eval(f"value = {value}"), "a", "b", True)


@pytest.mark.parametrize("shapes", [[0.5], [1.0, 250.0], [1.0, 1.0, 1.0, 8.0, 25.0, 25.0]])
def test_skewed_correlated_integrals_are_within_their_reported_error(shapes):
    shapes = np.array(shapes)
    # A shear has determinant 1: it correlates the axes and preserves the product of gamma functions.
    shear = np.eye(len(shapes)) + np.tri(len(shapes), k=-1) * 0.3

    def compute_log_density(points):
        x = points @ shear.T
        return (-shapes * x - np.exp(-x)).sum(axis=1)

    estimates = estimate_log_integrals(compute_log_density, len(shapes), limit=40, seed=0)
    error = estimates.std(ddof=1) / np.sqrt(len(estimates))
    assert error < 0.005
    assert estimates.mean() == pytest.approx(gammaln(shapes).sum(), abs=4 * error)


def compute_reference_log_density(patterns, terms, log_g):
    """Compute Rouder et al.'s integrand on the full design matrix."""
    participants = [(pattern, values) for pattern in patterns for values in pattern.values]
    blocks = [np.vstack([pattern.fixed_codes[term] for pattern, _ in participants]) for term in terms]
    blocks += [block_diag(*(pattern.random_codes[i] for pattern, _ in participants)) for i in range(2)]
    x, y = np.hstack(blocks), np.concatenate([values for _, values in participants])
    x, y = x - x.mean(axis=0), y - y.mean()
    g = np.repeat(np.exp(log_g), [block.shape[1] for block in blocks])
    v = x.T @ x + np.diag(1 / g)
    residual = y @ y - y @ x @ np.linalg.solve(v, x.T @ y)
    likelihood = -(np.log(g).sum() + np.linalg.slogdet(v)[1] + (len(y) - 1) * np.log(residual)) / 2
    scales = np.array([0.5] * len(terms) + [1, 1])
    prior = invgamma.logpdf(np.exp(log_g), 0.5, scale=scales**2 / 2) + log_g
    # Centering omits the intercept's factor, which is the same for every model.
    return likelihood + prior.sum() - np.log(len(y)) / 2


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 4)), min_size=2, max_size=4),
    st.sampled_from([(), ("a",), ("a", "b")]),
    st.integers(0, 1000),
)
def test_patterns_give_the_density_of_the_full_design_matrix(sizes, terms, seed):
    rng = np.random.default_rng(seed)
    patterns = [
        ObservationPattern(
            values=rng.normal(size=(participant_count, cell_count)),
            fixed_codes={"a": rng.normal(size=(cell_count, 1)), "b": rng.normal(size=(cell_count, 2))},
            random_codes=[np.ones((cell_count, 1)), rng.normal(size=(cell_count, 2))],
        )
        for participant_count, cell_count in sizes
    ]
    log_g = rng.normal(scale=2, size=(3, len(terms) + 2))
    expected = [compute_reference_log_density(patterns, terms, point) for point in log_g]
    assert MixedModel(patterns, terms).compute_log_density(log_g) == pytest.approx(expected)
