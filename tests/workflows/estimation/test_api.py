from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import logsumexp, ndtr

import trialwise
from trialwise.base.progress import Progress
from trialwise.inference.approximation.gaussian_posterior import GaussianSites
from trialwise.inference.approximation.initialization import create_prior_approximation
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.mcmc import sampling
from trialwise.inference.mcmc.multimodality import ModePartition

pytestmark = pytest.mark.filterwarnings("ignore:The fit did NOT converge")

TEMPERATURE_ONLY_CONFIG = {
    "model": "category-rl",
    "fixed": {"alpha_c_pos": 0.6, "alpha_c_neg": 0.3, "gamma_c": 0.3},
    "formula": "~ 1",
    "seed": 1,
}


def get_posterior(fit):
    return fit.idata["posterior"].to_dataset()


def test_the_resolved_config_reproduces_the_draws_from_shuffled_rows(tiny_fit, tiny_study):
    refit = trialwise.estimate(tiny_study.sample(frac=1, random_state=0), config=tiny_fit.config)
    xr.testing.assert_identical(get_posterior(refit), get_posterior(tiny_fit))


def test_changing_the_reference_preserves_the_draws_and_changing_the_seed_does_not(
    tiny_fit, tiny_study, tiny_config
):
    flipped = trialwise.estimate(tiny_study, config=tiny_config | {"reference": {"group": "PD"}})
    np.testing.assert_allclose(get_posterior(flipped)["effects"], -get_posterior(tiny_fit)["effects"])
    assert not get_posterior(trialwise.estimate(tiny_study, config=tiny_config, seed=2)).equals(
        get_posterior(tiny_fit)
    )


def test_an_exhausted_budget_reports_the_violations_and_a_setting(tiny_fit):
    assert not tiny_fit.converged
    assert get_posterior(tiny_fit).sizes["draw"] == 60
    assert "effective sample size is below 400" in " ".join(tiny_fit.verdict)
    assert "max_draws" in " ".join(tiny_fit.verdict)


def compute_exact_means(study):
    """Compute the posterior means of the intercept and the SD by quadrature over each participant's eta."""
    plan, grid = trialwise.check(study, config=TEMPERATURE_ONLY_CONFIG).plan, np.linspace(-4, 8, 1201)
    program, units = load_program(plan.model.stan_file), plan.study.trials["unit"].to_numpy()
    with open_likelihood(program, plan.parameters, plan.encoded_trials, units) as likelihood:
        log_lik = likelihood.evaluate_values(np.tile(ndtr(grid)[:, None, None], (1, 8, 1)))[0]
    mean, sd = np.meshgrid(np.linspace(-3, 2, 81), np.arange(0.01, 3, 0.02))
    weights = -0.5 * ((grid - mean[..., None]) / sd[..., None]) ** 2
    weights = np.exp(weights - logsumexp(weights, axis=2, keepdims=True))
    posterior = np.prod(weights @ np.exp(log_lik - log_lik.max(axis=0)), axis=2) * np.exp(
        -(mean**2 + sd**2) / 2
    )
    return {"intercept": np.average(mean, weights=posterior), "sd": np.average(sd, weights=posterior)}


def raise_linear_algebra_error(*_):
    raise np.linalg.LinAlgError


def make_approximator(eta, precision):
    def fit_approximation(hierarchy, *_):
        sites = GaussianSites(np.full((8, 1, 1), precision), np.full((8, 1), precision * eta))
        return replace(create_prior_approximation(hierarchy), sites=sites)

    return fit_approximation


def partition_participants(hierarchy, *_):
    return tuple(ModePartition(participant_index, np.array([[4.0]]), 4.0) for participant_index in range(4))


class RecordingProgress(Progress):
    output = ""

    def log_message(self, text, *_):
        self.output += text

    start = log_message


@pytest.mark.parametrize(
    ("patch", "expected_message"),
    [
        (None, "Sampling"),
        (("fit_gaussian_approximation", raise_linear_algebra_error), "approximation failed"),
        (("fit_gaussian_approximation", make_approximator(1e200, 1.0)), "approximation failed"),
        (("fit_gaussian_approximation", make_approximator(1.0, 100.0)), "Warming up again"),
        (("find_partitions", partition_participants), "Sampling"),
    ],
    ids=["default", "no approximation", "invalid initial values", "biased approximation", "two modes"],
)
@pytest.mark.slow
def test_the_fit_converges_on_the_exact_posterior(tiny_study, monkeypatch, patch, expected_message):
    if patch:
        monkeypatch.setattr(sampling, *patch)
    fit = trialwise.estimate(
        tiny_study, config=TEMPERATURE_ONLY_CONFIG, progress=(progress := RecordingProgress())
    )
    assert fit.converged
    assert expected_message in progress.output
    ess = fit.diagnostics.set_index("quantity")["ess_bulk"]
    for (name, exact), quantity in zip(
        compute_exact_means(tiny_study).items(), ("intercept[tau]", "sd[intercept, tau]"), strict=True
    ):
        assert abs(get_posterior(fit)[name].mean() - exact) < 4 * get_posterior(fit)[name].std() / np.sqrt(
            ess[quantity]
        )


@pytest.mark.parametrize("model", ["parallel-rl", "attention-updating"])
@pytest.mark.slow
def test_extreme_participants_and_session_lengths_fit_together(model, tiny_config):
    rng, sessions = np.random.default_rng(0), []
    for participant, length in {"one key": 64, "error-free": 64, "a": 1, "b": 39, "c": 129}.items():
        keys = rng.integers(1, 5, (length, 3))
        response = {"one key": np.ones(length, int), "error-free": keys[:, 0]}.get(
            participant, keys[np.arange(length), rng.choice(3, length, p=[0.7, 0.2, 0.1])]
        )
        trials = pd.DataFrame(keys, columns=["color_key", "shape_key", "number_key"])
        sessions.append(
            trials.assign(
                participant=participant,
                trial=range(1, length + 1),
                response=response,
                feedback=(response == keys[:, 0]).astype(int),
            )
        )
    fit = trialwise.estimate(pd.concat(sessions), model=model, config=tiny_config)
    assert fit.individuals["participant"].nunique() == 5
    assert (fit.individuals["lower"] < fit.individuals["upper"]).all()
    noise = fit.individuals.set_index(["parameter", "participant"])["median"][
        "tau" if "rl" in model else "lapse"
    ]
    assert noise["error-free"] < noise["one key"]


def test_a_failure_in_the_tables_leaves_a_loadable_fit(
    tiny_study, tiny_config, tiny_fit, tmp_path, monkeypatch
):
    monkeypatch.setattr(trialwise.Fit, "build_tables", lambda *_: 1 / 0)
    with pytest.raises(trialwise.TrialwiseError, match="The draws are saved"):
        trialwise.estimate(tiny_study, config=tiny_config, out=tmp_path / "out")
    xr.testing.assert_identical(
        get_posterior(trialwise.load(tmp_path / ".out.trialwise" / "kept")), get_posterior(tiny_fit)
    )


def test_a_single_participant_raises_and_suggests_individual_fits(tiny_study):
    with pytest.raises(trialwise.InputError, match="--method individual"):
        trialwise.estimate(tiny_study[tiny_study["participant"] == tiny_study["participant"][0]])
