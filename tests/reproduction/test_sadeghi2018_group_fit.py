import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import trialwise
from tests.families.adaptation import oracles
from tests.families.adaptation.harness import ModelHarness, generate_study
from trialwise.base.errors import InputError
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS
from trialwise.families.adaptation.plots import iterate_coupling_matrices
from trialwise.families.adaptation.trial_arrays import TrialArrays
from trialwise.reproduction.papers.sadeghi2018.group_means import GroupMeans
from trialwise.reproduction.papers.sadeghi2018.objective import (
    GroupFitProblem,
    GroupMeanObjective,
    convert_to_start,
    order_rates,
    scale_starts,
    swap_rates,
)

pytestmark = pytest.mark.slow

SINGLE_SET = np.zeros(1, dtype=np.int64)


@pytest.fixture(scope="module")
def trials():
    task = {"perturbation": 15, "counterbalance": True, "adaptation": "channel", "error": True}
    groups = {"A": {"participants": 3}, "B": {"participants": 2}}
    config = {"model": "coupling-m8", "seed": 1, "task": task, "options": {"full_error": 3}}
    trials = trialwise.simulate(config | {"simulation": {"groups": groups}}).trials
    return trials.assign(error=trials["error"].mask(trials.index % 7 == 0))


@pytest.fixture(scope="module")
def problem(trials):
    plan = trialwise.check(trials, model="coupling-m8").plan
    return GroupFitProblem(plan, GroupMeans.from_study(plan.study))


def test_group_means_undo_the_counterbalancing_and_skip_missing_values(trials, problem):
    sign = np.where(trials["participant"].isin(["P02", "P04"]), -1, 1)
    expected = (
        trials[["adaptation", "error"]]
        .mul(sign, axis="index")
        .groupby([trials["group"], trials["trial"]])
        .mean()
    )
    assert_allclose(problem.means.compute_means(), expected)
    assert problem.means.schedules["perturbation"].iloc[[30, 230]].tolist() == [15, 15]


def test_resamples_are_drawn_within_group_with_replacement(problem):
    """Use the first channel trial, which is the first to measure adaptation."""
    values, rng = problem.means.measures[3:, 4, 0], np.random.default_rng(0)
    means = pd.Series([problem.means.resample_means(rng)[204, 0] for _ in range(400)]).round(9)
    frequencies = means.value_counts(normalize=True).sort_index()
    assert_allclose(frequencies.index, [values.min(), values.mean(), values.max()])
    assert_allclose(frequencies, [0.25, 0.5, 0.25], atol=0.08)


def test_participants_of_one_group_must_have_one_schedule(trials):
    mismatched = trials.assign(trial_type=trials["trial_type"].mask(trials.index == 202, "channel"))
    with pytest.raises(InputError, match="P02 and P01 differ on trial 3"):
        GroupMeans.from_study(trialwise.check(mismatched).study)


def test_minimum_matches_the_oracle_with_the_affine_map_fitted_by_regression(problem):
    means = problem.means.compute_means()
    with GroupMeanObjective(problem, "M2", means[None]) as objective:
        start = scale_starts(objective.parameters, np.array([[0.2, 0.9, 0.8, 0.2, 0.5, 0, 0, 0, 0]]))
        (values,), (objective_value,) = objective.refine_starts(
            SINGLE_SET, objective.screen_starts(SINGLE_SET, start, 30)[0]
        )
    by_name = dict(zip(objective.parameters.names, values, strict=True))
    schedules = problem.means.schedules.groupby("unit")
    predictions = pd.concat(
        oracles.compute_states(rows, "coupling-m2", by_name, 15)[0] for _, rows in schedules
    )
    sse, count = 0, 0
    for observed, predicted in zip(means.T, (predictions["output"], predictions["error"]), strict=True):
        is_observed = ~np.isnan(observed)
        sse += np.polyfit(
            predicted[is_observed], observed[is_observed] / observed[is_observed].std(), 1, full=True
        )[1].item()
        count += is_observed.sum()
    assert objective_value == pytest.approx(-count / 2 * np.log(sse / count), abs=0.01)


@pytest.mark.parametrize(
    ("nested", "full"), [("M10", "M3"), ("M2", "M8"), ("M5", "M4"), ("M6", "M7"), ("M3", "M1")]
)
def test_nested_variant_values_give_the_same_objective_in_the_full_variant(problem, nested, full):
    parameters = problem.build_parameters(nested)
    values = scale_starts(parameters, np.random.default_rng(0).random((1, len(parameters.free))))
    start = convert_to_start(
        dict(zip(parameters.names, values[0], strict=True)), nested, problem.build_parameters(full)
    )
    with (
        GroupMeanObjective(problem, nested, problem.means.compute_means()[None]) as first,
        GroupMeanObjective(problem, full, problem.means.compute_means()[None]) as second,
    ):
        assert_allclose(
            first.evaluate(SINGLE_SET, values)[0], second.evaluate(SINGLE_SET, start[None])[0], rtol=1e-10
        )


def test_variants_have_the_published_parameter_counts(problem):
    counts = [len(problem.build_parameters(variant).free) - 4 for variant in COUPLING_VARIANTS]
    assert counts == [6, 5, 5, 9, 7, 7, 11, 8, 8, 4]


@given(st.lists(st.floats(0, 1), min_size=15, max_size=15, unique=True))
def test_rate_labels_are_invariant_to_the_input_order(problem, values):
    by_name = dict(zip(problem.build_parameters("M7").names, values, strict=True))
    (first, rate), (second, other_rate) = order_rates(by_name), order_rates(swap_rates(by_name))
    assert first == second
    assert {rate, other_rate} == {"fast", "slow"}
    assert first["retention_fast"] < first["retention_slow"]


def test_plotted_matrices_match_the_oracle():
    harness = ModelHarness(generate_study([60, 60]), "coupling-m4")
    values = harness.sample_values()
    errors = harness.compute_regressors(values)["prediction_error"].to_numpy().reshape(2, -1) / 15
    directions = TrialArrays.from_trials(harness.trials).direction.reshape(2, -1)
    by_name = harness.plan.reported_parameters.tabulate_values(values)
    actual = np.array(
        list(iterate_coupling_matrices(errors, directions, by_name, "_slow", harness.plan.options))
    )
    for unit, session in enumerate(harness.sessions):
        expected = oracles.compute_states(session, "coupling-m4", by_name.iloc[unit].to_dict(), 15)[1][:, 1]
        assert np.abs(expected).max() > 0.1
        assert_allclose(actual[:, unit], expected, atol=1e-7)
