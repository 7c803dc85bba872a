"""One recovery replicate: simulate a study with one model, and fit it with every candidate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from trialwise.base.arrays import Floats
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.mcmc.labeling import build_posterior_dataset, select_reported_posterior
from trialwise.inference.posterior.group_level import GroupLevelDraws
from trialwise.inference.posterior.tables import summarize_draws
from trialwise.replicates.runner import derive_seed
from trialwise.spec.settings import SamplingMode
from trialwise.study.plan import Plan
from trialwise.workflows.comparison.elpd import CandidateModel
from trialwise.workflows.estimation.individual_fit import fit_individuals
from trialwise.workflows.experiments.generators import DataGenerator, SimulatedDataset
from trialwise.workflows.experiments.replicate_fit import EffectSummarizer, ReplicateFit, fit_replicate

# The last axis of a replicate's "individuals" and "groups", all on the natural scale.
ESTIMATE_COLUMNS = ["truth", "estimate", "lower", "upper"]

type RecoveryValues = dict[str, ArrayLike]


@dataclass(frozen=True)
class RecoveryTask:
    """The replicate function for a (generating model, replicate number) pair.

    With several models, its values include "scores" (higher is better) and "reliable", both of shape
    (models, participants).
    """

    generators: Mapping[str, DataGenerator]
    effect_summarizers: Mapping[str, EffectSummarizer]
    sampling: SamplingMode

    def __call__(self, task: tuple[str, int], seed: int) -> RecoveryValues:
        model = task[0]
        dataset, fit_seed = self.generators[model].simulate_dataset(seed), derive_seed(seed, "fit")
        plans = {
            name: dataset.plan if name == model else generator.build_plan(dataset.plan.study)
            for name, generator in self.generators.items()
        }
        if not dataset.plan.is_hierarchical:
            return _run_mle_replicate(dataset, model, plans, fit_seed)
        fits = {name: fit_replicate(plan, self.sampling, fit_seed) for name, plan in plans.items()}
        values = _summarize_estimates(dataset, fits[model], self.effect_summarizers[model])
        values["converged"] = [fit.converged for fit in fits.values()]
        if len(plans) > 1:
            elpd = np.array([_estimate_elpd(plans[name], fit, fit_seed) for name, fit in fits.items()])
            values |= {"scores": elpd[..., 0], "reliable": elpd[..., 1] == 1}
        return values


def _summarize_estimates(
    dataset: SimulatedDataset, fit: ReplicateFit, summarizer: EffectSummarizer
) -> RecoveryValues:
    assert dataset.coefficients is not None
    plan, reported = dataset.plan, dataset.plan.reported_parameters
    posterior = select_reported_posterior(build_posterior_dataset(plan, fit.draws), reported.names)

    def join_estimates(truth: Floats, variable: str) -> Floats:
        summary = summarize_draws(reported.to_values(posterior[variable].to_numpy().astype(float)))
        return np.column_stack([truth.ravel(), summary["median"], summary["lower"], summary["upper"]])

    cell_values = plan.parameters.to_values(plan.design.cells.codes @ dataset.coefficients)
    return {
        "individuals": join_estimates(reported.compute_values(dataset.values), "eta"),
        "groups": join_estimates(reported.compute_values(cell_values), "cell_eta"),
        "effects": summarizer.summarize_posterior(dataset, posterior),
    }


def _estimate_elpd(plan: Plan, fit: ReplicateFit, seed: int) -> Floats:
    """Return each participant's PSIS estimate of elpd, as in ``compare``, and whether it is reliable."""
    group_draws = GroupLevelDraws.from_posterior(build_posterior_dataset(plan, fit.draws))
    candidate = CandidateModel(plan, load_program(plan.model.stan_file), group_draws, fit.draws.eta)
    indices = range(len(plan.study.participants))
    estimates = [candidate.estimate_by_psis(index, derive_seed(seed, index)) for index in indices]
    return np.array([(estimate.elpd, estimate.reliable) for estimate in estimates])


def _run_mle_replicate(
    dataset: SimulatedDataset, model: str, plans: Mapping[str, Plan], seed: int
) -> RecoveryValues:
    fits = {
        name: fit_individuals(plan, load_program(plan.model.stan_file), seed).fits
        for name, plan in plans.items()
    }
    reported = dataset.plan.reported_parameters
    truth, estimates = reported.compute_values(dataset.values), fits[model][reported.names].to_numpy(float)
    individuals = np.column_stack([truth.ravel(), estimates.ravel(), np.full((truth.size, 2), np.nan)])
    values: RecoveryValues = {"individuals": individuals, "converged": True}
    if len(plans) > 1:
        scores = np.array([-fit["bic"].to_numpy(float) / 2 for fit in fits.values()])
        values |= {"scores": scores, "reliable": np.isfinite(scores)}
    return values
