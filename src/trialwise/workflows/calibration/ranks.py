"""One calibration replicate: the rank of a prior draw among the posterior draws of its simulated study."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.labeling import build_posterior_dataset
from trialwise.inference.posterior.prior_predictive import draw_prior_studies
from trialwise.replicates.runner import derive_seed
from trialwise.spec.settings import SamplingMode
from trialwise.study.plan import Plan
from trialwise.workflows.experiments.generators import DataGenerator, resimulate_study
from trialwise.workflows.experiments.replicate_fit import fit_replicate

# A function that misspecifies the fitted model, to test that calibration can fail.
type PlanTransform = Callable[[Plan], Plan]

# The number of ranked draws, and so the highest rank. At half the minimum ESS, they are nearly independent.
RANK_DRAW_COUNT = 49
LOG_LIK_LABEL = "log-likelihood"

# The label template of each ranked posterior variable.
_RANKED_VARIABLE_LABELS = {
    "intercept": "intercept",
    "effects": "{}",
    "sd": "SD: {}",
    "sd_by_group": "SD in {}",
    "eta": "{}",
}


def _select_ranked_variables(plan: Plan, draws: Draws) -> list[xr.DataArray]:
    """Keep only the first and last unit, since participants are exchangeable under the priors."""
    posterior = build_posterior_dataset(plan, draws).isel(unit=[0, -1])
    unit = plan.study.family.unit
    posterior = posterior.assign_coords(unit=[f"first {unit}'s value", f"last {unit}'s value"])
    return [posterior[name] for name in _RANKED_VARIABLE_LABELS if name in posterior]


def list_ranked_quantities(plan: Plan) -> pd.DataFrame:
    """Tabulate the ``parameter`` and ``quantity`` of each rank of a replicate."""
    prior_draws = draw_prior_studies(Hierarchy(plan.design, plan.parameters), 1, np.random.default_rng(0))
    rows = [
        (parameter, _RANKED_VARIABLE_LABELS[str(variable.name)].format(label))
        for variable in _select_ranked_variables(plan, prior_draws)
        for label in (variable[variable.dims[2]].to_numpy() if variable.ndim == 4 else [""])
        for parameter in plan.parameters.names
    ]
    return pd.DataFrame([*rows, ("", LOG_LIK_LABEL)], columns=["parameter", "quantity"])


def _evaluate_quantities(plan: Plan, draws: Draws) -> Floats:
    """Evaluate the quantities for one chain, with shape (draws, quantities)."""
    program, unit_index = load_program(plan.model.stan_file), plan.study.trials["unit"].to_numpy()
    with open_likelihood(program, plan.parameters, plan.encoded_trials, unit_index) as likelihood:
        log_lik = likelihood.evaluate_eta(draws.eta[0].astype(float))[0].sum(axis=1)
    columns = [array.to_numpy().reshape(len(draws), -1) for array in _select_ranked_variables(plan, draws)]
    return np.column_stack([*columns, np.where(np.isnan(log_lik), -np.inf, log_lik)])


def _thin_for_ranking(draws: Draws) -> Draws:
    draw_count = draws.sds[..., 0].size
    chain, draw = np.divmod(np.arange(RANK_DRAW_COUNT) * draw_count // RANK_DRAW_COUNT, len(draws))
    parts = (draws.coefficients, draws.sds, draws.log_sd_contrasts, draws.eta)
    return Draws.from_arrays(*(part[chain, draw] for part in parts))


def compute_ranks(truth: Floats, draws: Floats, rng: np.random.Generator) -> Ints:
    """Count the draws below ``truth`` along the first axis, breaking ties at random."""
    ranks: Ints = (draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1)
    return ranks


def run_calibration_replicate(
    generator: DataGenerator, plan_transform: PlanTransform | None, sampling: SamplingMode, _: int, seed: int
) -> dict[str, ArrayLike]:
    # The design and stimuli are the same in every replicate, and so cannot depend on its truth.
    plan, rng = generator.build_plan(generator.example_study), np.random.default_rng(seed)
    truth = draw_prior_studies(Hierarchy(plan.design, plan.parameters), 1, rng)
    values = plan.parameters.to_sampled_values(truth.eta[0, 0])
    plan = resimulate_study(plan, values, derive_seed(seed, "play"))
    plan = plan_transform(plan) if plan_transform else plan
    fit = fit_replicate(plan, sampling, derive_seed(seed, "fit"))
    true_values = _evaluate_quantities(plan, truth)
    ranks = compute_ranks(true_values, _evaluate_quantities(plan, _thin_for_ranking(fit.draws)), rng)
    return {"ranks": ranks, "converged": fit.converged}
