"""The Stan functions of the adaptation models against the NumPy oracles."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.families.adaptation import oracles
from tests.families.adaptation.harness import ModelHarness, generate_five_groups, generate_study
from trialwise.families.adaptation.models import MODELS

MODEL_NAMES = [model.name for model in MODELS]
UNIT_SCALE_OPTIONS = {"perturbation_size": 1.0, "full_adaptation": 1.0, "sign_width": 0.0}


@pytest.fixture(scope="module")
def dual_rate():
    return ModelHarness(generate_study([9]), "dual-rate")


def assert_matches_oracle(harness: ModelHarness, values):
    log_lik, regressor_table = harness.evaluate_likelihood(values)[0], harness.compute_regressors(values)
    size, full_adaptation = harness.options["perturbation_size"], harness.options["full_adaptation"]
    for session, session_values, session_log_lik in zip(harness.sessions, values, log_lik, strict=True):
        by_name, rows = harness.to_reported_values(session_values), regressor_table.loc[session.index]
        assert session_log_lik == pytest.approx(
            oracles.compute_log_lik(session, harness.model, by_name, harness.options), abs=1e-9
        )
        expected, _ = oracles.compute_states(session, harness.model, by_name, size, **harness.options)
        expected.loc[session["trial_type"] == "channel", ["coupling_fast", "coupling_slow"]] = np.nan
        expected = expected.rename(
            columns={"output": "predicted_adaptation", "fast": "fast_state", "error": "prediction_error"}
        )
        expected["slow_state"] = expected["predicted_adaptation"] - expected["fast_state"]
        for name in expected.columns.intersection(rows.columns):
            scale = {"prediction_error": size}.get(name, 1 if "coupling" in name else full_adaptation)
            assert_allclose(rows[name] / scale, expected[name], rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.slow
def test_every_model_matches_the_oracle_with_the_exact_sign(name):
    options = (
        {"sign_width": 0}
        if "tuning_width" in ModelHarness(generate_study([9]), name).parameters.names
        else {}
    )
    for trials, scales in (
        (generate_study([70, 45, 70, 4]), {}),
        (generate_five_groups(), {"perturbation_size": 1, "full_adaptation": 1}),
    ):
        harness = ModelHarness(trials, name, **options, **scales, noise_df=3)
        assert_matches_oracle(harness, harness.sample_values())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("coupling-m7", {"sign_width": 0.2, "tuning_functions": 7, "tuning_range": 1.8}),
        ("coupling-m8", {"clip_coupling": True, "noise_distribution": "normal"}),
        ("coupling-m9", {"coupled_rate": "slow"}),
        ("coupling-m3", {"coupled_rate": "slow"}),
    ],
)
@pytest.mark.slow
def test_the_options_match_the_oracle(name, options):
    harness = ModelHarness(generate_study([90, 60]), name, **options)
    values = harness.sample_values()
    if options.get("clip_coupling"):
        indices = [harness.parameters.names.index(key) for key in ("coupling_learning", "tuning_width")]
        values[:, indices] = 0.9, 0.4
        assert {0, 1} <= set(harness.compute_regressors(values)["coupling_fast"])
    assert_matches_oracle(harness, values)


@settings(max_examples=8)
@given(
    name=st.sampled_from(["dual-rate", "coupling-m1", "coupling-m4"]),
    lengths=st.lists(st.integers(2, 14), min_size=1, max_size=3),
    seed=st.integers(0, 1000),
)
@pytest.mark.slow
def test_random_short_schedules_match_the_oracle(name, lengths, seed):
    harness = ModelHarness(generate_study(lengths, seed, alternating=name == "coupling-m4"), name)
    assert_matches_oracle(harness, harness.sample_values(seed))


@pytest.mark.parametrize(
    ("dropped_column", "extra_parameters"), [("error", []), ("adaptation", ["error_scale"])]
)
@pytest.mark.slow
def test_single_measure_has_fewer_parameters(dropped_column, extra_parameters):
    harness = ModelHarness(generate_study([40, 30]).drop(columns=dropped_column), "dual-rate")
    rates = ["retention_fast", "retention_slow", "learning_fast", "learning_slow"]
    assert harness.plan.reported_parameters.names == [*rates, "noise", *extra_parameters]
    assert_matches_oracle(harness, harness.sample_values())


@pytest.mark.slow
def test_gradient_matches_finite_differences_of_the_oracle():
    harness = ModelHarness(generate_study([60, 35]), "coupling-m7")
    values = harness.sample_values()
    for session, session_values, gradient in zip(
        harness.sessions, values, harness.evaluate_likelihood(values)[1], strict=True
    ):
        upper, lower = (
            np.array(
                [
                    oracles.compute_log_lik(
                        session,
                        harness.model,
                        harness.to_reported_values(session_values + step),
                        harness.options,
                    )
                    for step in steps
                ]
            )
            for steps in (1e-6 * np.eye(len(session_values)), -1e-6 * np.eye(len(session_values)))
        )
        assert_allclose(gradient, (upper - lower) / 2e-6, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_placeholder_values_give_the_specified_outputs():
    harness = ModelHarness(generate_five_groups(), "coupling-m8", **UNIT_SCALE_OPTIONS)
    outputs = (
        harness.compute_regressors(harness.typical_values)["predicted_adaptation"]
        .to_numpy()
        .reshape(5, 346, 2)
    )
    assert outputs[0, 81:93].mean(axis=0) == pytest.approx([0.732, 0.018], abs=5e-4)
    assert outputs[[0, 4], 223:235, 1].mean(axis=1) == pytest.approx([0.785, 0.729], abs=5e-4)
    assert outputs[:, 327:339, 1].mean(axis=1) == pytest.approx([0.186, 0.055, 0.069, 0.029, 0.092], abs=5e-4)


@pytest.mark.slow
def test_the_opposite_field_gives_the_same_likelihood():
    trials = generate_study([50, 40])
    mirrored = trials.assign(**{name: -trials[name] for name in ("perturbation", "adaptation", "error")})
    first, second = ModelHarness(trials, "coupling-m8"), ModelHarness(mirrored, "coupling-m8")
    assert_allclose(
        first.evaluate_likelihood(first.sample_values())[0],
        second.evaluate_likelihood(first.sample_values())[0],
    )


@given(st.lists(st.floats(-8, 8), min_size=7, max_size=7))
def test_fast_process_never_retains_more_or_learns_less(dual_rate, eta):
    rates = pd.Series(dual_rate.to_reported_values(dual_rate.parameters.to_values(np.array(eta))))
    assert 0 <= rates["retention_fast"] <= rates["retention_slow"] <= 1
    assert 0 <= rates["learning_slow"] <= rates["learning_fast"] <= 1
