"""The fallback from NUTS to Metropolis-within-Gibbs, and how a fit reports it."""

import warnings
from dataclasses import replace

import pytest

import trialwise
from tests.stan.test_hierarchy import CONFIGS
from tests.study.samples import make_sample
from trialwise.base.progress import SILENT
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.mcmc import metropolis, restarts
from trialwise.inference.mcmc.restarts import Restart, RestartReason
from trialwise.inference.mcmc.sampling import sample_posterior
from trialwise.inference.mcmc.stan_data import build_metropolis_data
from trialwise.workflows.estimation.methods import build_methods_section, format_short_citation
from trialwise.workflows.experiments.replicate_fit import REPLICATE_CRITERIA

pytestmark = pytest.mark.slow

NOISELESS_CONFIG = {
    "seed": 1,
    "task": {"schedule": "computerised", "max_trials": 60},
    "simulation": {"groups": {"HC": {"participants": 4}}, "parameters": {"tau": {"median": 1e-4}}},
    "sampler": {"chains": 2, "max_draws": 400},
}


def run_sampler(criteria, max_draws=1000):
    config = CONFIGS["centred"] | {"sampler": {"chains": 2, "max_draws": max_draws}}
    plan = trialwise.check(make_sample(), config=config).plan
    program = load_program(plan.model.stan_file)
    return sample_posterior(plan, program, program, 1, None, SILENT, criteria)


def test_deterministic_choices_are_sampled_by_metropolis(tmp_path, tiny_fit):
    study = trialwise.simulate(NOISELESS_CONFIG)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*did NOT converge")
        trialwise.estimate(study.trials, config=NOISELESS_CONFIG).save(tmp_path / "results")
    fit = trialwise.load(tmp_path / "results")
    assert (fit.by_metropolis, tiny_fit.by_metropolis) == (True, False)
    assert fit.diagnostics["r_hat"].max() < 1.2
    noiseless_tau = fit.individuals.query("parameter == 'tau'")["median"]
    assert noiseless_tau.max() < tiny_fit.individuals.query("parameter == 'tau'")["median"].min()
    paragraphs, references = build_methods_section(fit)
    text = " ".join(paragraphs)
    assert "Metropolis-within-Gibbs" in text
    assert "No-U-Turn" not in text
    assert "diverged" not in text
    assert all(format_short_citation(reference) in text for reference in references)


@pytest.mark.parametrize(("max_draws", "is_metropolis", "draw_count"), [(250, 1, 150), (150, 0, 100)])
def test_exhausted_gradient_budget_causes_fallback_if_draws_remain(max_draws, is_metropolis, draw_count):
    unattainable_r_hat = {"group": 1 + 1e-9, "individual": 1.1}
    criteria = replace(REPLICATE_CRITERIA, max_gradients=1, max_tree_depth=2, max_r_hat=unattainable_r_hat)
    result = run_sampler(criteria, max_draws)
    assert (result.sampler_statistics["metropolis"], len(result.draws)) == (is_metropolis, draw_count)
    assert (result.draws.get_statistic("n_steps").max() == 3) != is_metropolis
    assert set(result.diagnostics["level"]) == {"group", "individual"}


@pytest.mark.parametrize(("fallback_step_size", "is_metropolis", "restart_count"), [(10, 1, 1), (0, 0, 2)])
def test_repeated_divergences_cause_fallback_only_at_small_step_size(
    monkeypatch, fallback_step_size, is_metropolis, restart_count
):
    def raise_target_twice(state, _reparameterization, draws, _required_draw_count):
        restart = Restart(draws, RestartReason.DIVERGENCES, (), state.target_acceptance + 0.01)
        return restart if state.restart_count < 2 else None

    monkeypatch.setattr(restarts, "plan_restart", raise_target_twice)
    monkeypatch.setattr(restarts, "FALLBACK_STEP_SIZE", fallback_step_size)
    statistics = run_sampler(
        replace(REPLICATE_CRITERIA, min_ess=50, max_divergence_rate=-1), 200
    ).sampler_statistics
    assert (statistics["metropolis"], statistics["restarts"]) == (is_metropolis, restart_count)


def test_stan_error_during_metropolis_returns_to_nuts(monkeypatch):
    def build_invalid_data(*arguments):
        data = build_metropolis_data(*arguments)
        return data | {"coefficient_prior_sd": -data["coefficient_prior_sd"]}

    monkeypatch.setattr(restarts, "is_step_size_collapsed", lambda *_: True)
    monkeypatch.setattr(metropolis, "build_metropolis_data", build_invalid_data)
    result = run_sampler(REPLICATE_CRITERIA)
    assert (result.sampler_statistics["metropolis"], result.sampler_statistics["restarts"]) == (0, 1)
    assert result.diagnostics["r_hat"].max() < 1.1
