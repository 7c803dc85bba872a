"""The Stan functions against the NumPy oracles and the specification's numbers."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

from tests.families.category import oracles
from tests.families.category.harness import (
    compute_oracle_log_lik,
    compute_oracle_probabilities,
    compute_regressors,
    evaluate_likelihood,
    generate_study,
    load_cached_program,
    plan_study,
    sample_fits,
)
from trialwise.families.category import quadratics
from trialwise.families.category.models import MODELS_BY_NAME, CategoryModel
from trialwise.families.category.orientations import ORIENTATIONS
from trialwise.families.category.stimuli import StimulusSpace
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.inference.posterior.decision_bounds import compute_decision_bounds
from trialwise.spec.config import Config
from trialwise.spec.model import EncodedTrials
from trialwise.spec.parameters import resolve_parameters

SINGLE_SYSTEM_MODELS = (
    "guessing",
    "unidimensional",
    "conjunctive",
    "bilinear",
    "linear",
    "optimal",
    "quadratic",
)
VARIANTS = [
    *((name, {}) for name in SINGLE_SYSTEM_MODELS),
    *(("scovis-cooperation", {"rule": rule}) for rule in ORIENTATIONS),
    ("scovis-competition", {}),
    ("scovis-competition", {"competition": "literal", "rule": "conjunctive"}),
    ("scovis-competition", {"competition": "literal-b", "rule": "bilinear"}),
    ("scovis-competition", {"sharpness": 8}),
    ("scovis-competition", {"competition": "literal", "sharpness": 3}),
]
STUDY = generate_study(lengths=(30, 1, 12, 30, 5, 9, 9, 20))
OPTIMAL_PLAN = plan_study(STUDY, "optimal")


def plan_variant(model, options, study=STUDY):
    return plan_study(study, model, "bilinear" in (model, options.get("rule")), options=options)


@pytest.mark.parametrize(("model", "options"), VARIANTS, ids=str)
@pytest.mark.slow
def test_likelihood_and_gradient_match_the_oracle_in_every_orientation(model, options):
    plan, rng = plan_variant(model, options), np.random.default_rng(1)
    fits, names = sample_fits(plan, rng), plan.parameters.names
    orientations = (
        {"form": np.resize(list(plan.model.orientations), len(fits))} if plan.model.orientations else {}
    )
    log_lik, gradient = evaluate_likelihood(plan, fits.assign(**orientations))
    assert_allclose(log_lik, compute_oracle_log_lik(plan, fits.assign(**orientations)), atol=1e-4)
    step = 1e-5 * rng.standard_normal((len(fits), len(names)))
    shifted_fits = [
        plan.reported_parameters.tabulate_values(fits[names].to_numpy() + sign * step).assign(**orientations)
        for sign in (1, -1)
    ]
    change = (
        compute_oracle_log_lik(plan, shifted_fits[0]) - compute_oracle_log_lik(plan, shifted_fits[1])
    ) / 2
    assert_allclose((gradient * step).sum(axis=1), change, rtol=1e-4, atol=1e-9)


@settings(max_examples=12)
@given(st.sampled_from(VARIANTS), st.lists(st.integers(4, 15), min_size=2, max_size=4), st.integers(0, 2**32))
@pytest.mark.slow
def test_random_study_matches_the_oracle_in_the_default_orientation(variant, lengths, seed):
    plan = plan_variant(*variant, generate_study(seed, lengths, missed_rate=0.3))
    fits = sample_fits(plan, np.random.default_rng(seed))
    assert_allclose(evaluate_likelihood(plan, fits)[0], compute_oracle_log_lik(plan, fits), atol=1e-4)


def compute_stan_moments(coefficients, point, noise, variance="exact"):
    """Return Stan's mean and variance with ``coefficients`` as the optimal bound, and no criterial noise."""
    plan = plan_study(STUDY, "optimal", options={"variance": variance})
    constants = plan.encoded_trials.model_constants.copy()
    constants[10:16] = coefficients
    encoded = EncodedTrials(np.array([[1, 1]]), np.array([point]), np.array([True]), constants)
    plan = replace(plan, study=replace(plan.study, trials=plan.study.trials[:1]))
    with patch.object(CategoryModel, "encode_trials", return_value=encoded):
        values = compute_regressors(
            plan, pd.DataFrame({"procedural_noise": [noise], "perceptual_share": 1})
        ).iloc[0]
    return values["decision_mean"], values["decision_sd"] ** 2


@pytest.mark.slow
def test_quadratic_moments_match_the_published_formula_and_simulated_percepts():
    coefficients = (1, 0.5, -1.6, 0.3, -0.2, 0.1)
    mean, variance = compute_stan_moments(coefficients, (1.0, 2.0), 0.5)
    assert (mean, variance) == pytest.approx((0.175, 0.52875), abs=1e-8)
    assert compute_stan_moments(coefficients, (1.0, 2.0), 0.5, "grt") == pytest.approx(
        (0.175, 0.49375), abs=1e-8
    )
    x, y = np.random.default_rng(0).normal((1, 2), 0.5, (1_000_000, 2)).T
    decision_values = x**2 + 0.5 * y**2 - 1.6 * x * y + 0.3 * x - 0.2 * y + 0.1
    for moment, draws in (
        (mean, decision_values),
        (variance, (decision_values - decision_values.mean()) ** 2),
    ):
        assert abs(moment - draws.mean()) < 4 * draws.std() / 1000


@pytest.mark.parametrize("shared_units", [False, True])
def test_the_optimal_bound_is_the_log_ratio_of_the_densities(shared_units):
    plan = plan_study(STUDY, "optimal", shared_units)
    bound = compute_decision_bounds(plan, sample_fits(plan, np.random.default_rng(0))).iloc[0]
    points = STUDY[["x", "y"]].to_numpy()
    log_density_a, log_density_b = (
        multivariate_normal(stimuli.mean(), stimuli.cov(ddof=0)).logpdf(points)
        for _, stimuli in STUDY.groupby("category")[["x", "y"]]
    )
    log_ratio = log_density_b - log_density_a
    bound_values, _ = oracles.compute_quadratic_moments(points, {**bound, "noise_x": 0, "noise_y": 0})
    assert bound_values @ log_ratio > 0
    assert_allclose(bound_values / bound_values.std(), log_ratio / log_ratio.std(), atol=1e-4)


@given(st.lists(st.floats(-20, 20), min_size=5, max_size=5))
@settings(max_examples=30)
def test_deviations_round_trip_through_a_bound_of_unit_norm(deviations):
    basis = quadratics.compute_basis(StimulusSpace(OPTIMAL_PLAN.options.stimuli))
    recovered, bound_norm = quadratics.to_deviations(
        3 * quadratics.to_coefficients(np.array(deviations), basis), basis
    )
    assert_allclose([*recovered, bound_norm], [*deviations, 3], atol=1e-8)


@pytest.mark.slow
def test_improbable_responses_keep_their_precision():
    """The first response is 20 noise SDs on the wrong side, where 1 - p would underflow to zero."""
    study = pd.DataFrame({"x": [3, -3], "y": [-3, 3], "category": ["A", "B"], "response": ["A", None]})
    study = study.assign(participant="P", trial=[1, 2])
    cases = {
        "unidimensional": ({"criterion": 0, "form": "x-low"}, norm.logcdf(-20)),
        "conjunctive": (
            {"criterion_x": 0, "criterion_y": 0, "form": "not-x-high-y-low"},
            np.log(2 * norm.cdf(-20)),
        ),
        "bilinear": ({"width_below": 2 - np.sqrt(2), "width_above": 1, "form": "equal"}, norm.logcdf(-20)),
    }
    for model, (values, expected) in cases.items():
        log_lik, _ = evaluate_likelihood(
            plan_study(study, model, True), pd.DataFrame([values | {"rule_noise": 0.05}])
        )
        assert log_lik.item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"competition": "literal"}, {"sharpness": 8}], ids=str)
@pytest.mark.slow
def test_weight_of_one_or_zero_reduces_to_one_system_even_where_both_are_certain(options):
    plan = plan_variant("scovis-competition", options)
    fits = sample_fits(plan, np.random.default_rng(2)).assign(
        rule_noise=0.15, procedural_noise=0.4, form="x-low"
    )
    for weight, single_model in ((1, "unidimensional"), (0, "quadratic")):
        expected, _ = evaluate_likelihood(plan_study(STUDY, single_model), fits)
        assert_allclose(evaluate_likelihood(plan, fits.assign(rule_weight=weight))[0], expected, rtol=1e-12)


@pytest.mark.slow
def test_regressors_match_the_oracle():
    plan = plan_variant("scovis-competition", {"sharpness": 4})
    fits = sample_fits(plan, np.random.default_rng(3))
    trials, values = plan.study.trials, compute_regressors(plan, fits)
    probability_a = compute_oracle_probabilities(plan, fits)
    rule_probability, procedural_probability = (
        compute_oracle_probabilities(plan, fits.assign(rule_weight=weight)) for weight in (1 - 1e-9, 1e-9)
    )
    weights = fits["rule_weight"].to_numpy()[trials["unit"]]
    expected = pd.DataFrame(
        {
            "probability_a": probability_a,
            "choice_probability": np.where(trials["response"] == "A", probability_a, 1 - probability_a),
            "uncertainty": 2 * np.minimum(probability_a, 1 - probability_a),
            "rule_probability": rule_probability,
            "procedural_probability": procedural_probability,
            "conflict": np.abs(rule_probability - procedural_probability),
            "rule_share": oracles.compute_rule_weight(
                rule_probability, procedural_probability, weights, "symmetric", 4
            ),
        }
    ).mask(trials["response"].isna())
    assert_allclose(values[expected.columns], expected, atol=1e-5)


@pytest.mark.slow
def test_simulated_responses_follow_the_likelihood():
    plan = plan_variant(
        "scovis-cooperation", {"rule": "conjunctive"}, generate_study(lengths=(900, 300, 1200))
    )
    fits, study = sample_fits(plan, np.random.default_rng(4)), plan.study
    arguments = (
        load_cached_program(plan.model.stan_file),
        plan.parameters,
        plan.options,
        study.family,
        study.task,
    )
    (simulated,) = simulate_responses(
        *arguments, study.trials, fits[plan.parameters.names].to_numpy()[None], 1, fixed_length=True
    )
    assert simulated["response"].isna().tolist() == study.is_missed.tolist()
    probability_a = compute_oracle_probabilities(plan, fits)[~study.is_missed]
    residuals = (simulated["response"].dropna() == "A") - probability_a
    for weights in (np.ones(len(probability_a)), probability_a - probability_a.mean()):
        assert abs(weights @ residuals) < 4 * np.sqrt(weights**2 @ (probability_a * (1 - probability_a)))


@pytest.mark.parametrize(
    ("config", "lower_bound"),
    [
        ({}, 0.02),
        ({"method": "individual"}, 0.001),
        ({"method": "individual", "bounds": {"procedural_noise": [0.1, 5]}}, 0.1),
        ({"bounds": {"procedural_noise": [0.001, 5]}}, 0.001),
    ],
)
def test_only_sampling_bounds_procedural_noise_above_the_stimulus_spacing(config, lower_bound):
    parameters = resolve_parameters(MODELS_BY_NAME["quadratic"], Config.parse(config))
    assert parameters.offset[parameters.names.index("procedural_noise")] == lower_bound
