"""Derived parameters, with a synthetic derivation and synthetic draws whose expected summaries are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

import trialwise
from tests.workflows.estimation.test_fit import build_synthetic_fit
from trialwise.base.errors import InputError
from trialwise.families import registry
from trialwise.inference.posterior.derived_priors import get_effect_priors, simulate_derived_priors
from trialwise.spec.model import Derivation, Parameter
from trialwise.stats.bayes_factors import compute_directional_bf, compute_savage_dickey_bf
from trialwise.workflows.inputs import build_plan

pytestmark = pytest.mark.slow

REPORTED_NAMES = ["product", "alpha_c_pos", "summed", "tau"]


def derive_values(values, trials, options):
    first, second = values["alpha_c_pos"], values["alpha_c_neg"]
    # On the probit scale `summed` is linear, so its priors are normals. It also depends on the study.
    return {"product": first * second, "summed": (ndtri(first) + ndtri(values["gamma_c"])) * len(trials)}


@pytest.fixture(scope="module", autouse=True)
def patch_derivation():
    family, model = registry.find_model("category-rl")
    derived = (Parameter("product", "a product", 0.2), Parameter("summed", "a sum", 0, bounds=None))
    derivation = Derivation(derived, derive_values, tuple(REPORTED_NAMES))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(family), "models", (replace(model, derivation=derivation),))
        yield


@pytest.fixture(scope="module")
def fit():
    return build_synthetic_fit({"thresholds": {"product": 0.2}})[0]


def test_sds_list_sampled_parameters_and_other_tables_list_reported_parameters(fit):
    for table in (fit.effects, fit.contrasts, fit.groups, fit.individuals):
        assert list(table["parameter"].unique()) == REPORTED_NAMES
    assert list(fit.sds["parameter"].unique()) == fit.parameters.names
    assert set(fit.thresholds["parameter"]) == {"product"}
    assert "derived_effects[session: 2 - 1, product]" in set(fit.diagnostics["quantity"])
    assert fit.uninformed == ["tau"]


def test_values_and_effects_are_derived_draw_by_draw():
    fit, _ = build_synthetic_fit({"formula": "~ group"})
    cells = ndtr(fit.idata["posterior"]["cell_eta"].to_numpy())
    product = cells[..., 0] * cells[..., 1]
    groups, effects = (table[table["parameter"] == "product"] for table in (fit.groups, fit.effects))
    assert groups["median"].to_numpy() == pytest.approx(np.median(product, axis=(0, 1)))
    assert effects["mean"].item() == pytest.approx(np.mean(ndtri(product[..., 1]) - ndtri(product[..., 0])))
    unit_values = ndtr(fit.idata["posterior"]["eta"].to_numpy().astype(float))
    assert fit.natural().sel(parameter="product").to_numpy() == pytest.approx(
        unit_values[..., 0] * unit_values[..., 1], 1e-5
    )


def test_a_linear_derivation_has_the_bayes_factors_of_its_normal_prior(fit):
    prior_sd = np.sqrt(2) * len(fit.study.trials)
    row = fit.effects.set_index(["parameter", "effect"]).loc["summed", "session"]
    draws = fit.reported_draws["effects"].sel(parameter="summed", effect="session: 2 - 1").to_numpy()
    for column, prior_scale in {
        "bf_nonzero": 1,
        "bf_nonzero_half_prior": 0.5,
        "bf_nonzero_double_prior": 2,
    }.items():
        assert row[column] == pytest.approx(
            compute_savage_dickey_bf(draws, row["ess_bulk"], prior_sd, prior_scale).value, rel=0.04
        )
    assert row["bf_direction"] == pytest.approx(
        compute_directional_bf(draws, row["ess_bulk"]).value, rel=0.02
    )


def test_draws_from_an_asymmetric_prior_give_a_bayes_factor_of_one():
    config = {"formula": "~ group + medication + session", "hierarchy": "classic"}
    plan = build_synthetic_fit(config | {"priors": {"parameters": {"alpha_c_pos": {"intercept_mean": 1}}}})[1]
    rng, effect = np.random.default_rng(1), plan.design.effects[-1]
    coefficients = rng.normal(size=(4, 20_000, plan.design.fixed_effects_matrix.shape[1], 4))
    coefficients[:, :, 0, 0] += 1
    draws = plan.reported_parameters.compute_effect(effect, coefficients)[..., 0]
    prior = get_effect_priors(simulate_derived_priors(plan), "product")[-1]
    assert (draws > 0).mean() < 0.48
    assert compute_directional_bf(draws, draws.size, prior.odds_positive).value == pytest.approx(1, abs=0.03)
    density = (np.abs(draws) < 0.05).mean() / 0.1
    assert np.exp(prior.compute_log_density(np.zeros(1))) == pytest.approx(density, rel=0.05)


def test_saved_fit_round_trips_and_its_report_lists_derived_parameters(fit, tmp_path):
    fit.idata.attrs["target_acceptance"] = 0.9
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(trialwise.load(tmp_path / "fit").effects, fit.effects)
    assert "We derived product, summed" in (tmp_path / "fit" / "report.html").read_text(encoding="utf-8")


def test_a_parameter_derived_from_fixed_ones_is_omitted(fit):
    config = {"model": "category-rl", "fixed": {"alpha_c_pos": 0.5, "alpha_c_neg": 0.5}}
    plan = build_plan(fit.study, registry.load_config(config))
    table = plan.reported_parameters.tabulate_values(np.array([[0.5, 0.1]]))
    assert table.to_dict("records") == [{"summed": 0, "tau": 0.1, "gamma_c": 0.5}]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"fixed": {"product": 0.1}}, "which category-rl derives"),
        ({"thresholds": {"gamma_c": 0.1}}, "results do not report"),
        ({"thresholds": {"product": 2}}, "strictly between 0 and 1"),
    ],
)
def test_invalid_settings_for_derived_parameters_raise(config, message):
    with pytest.raises(InputError, match=message):
        build_synthetic_fit(config)
