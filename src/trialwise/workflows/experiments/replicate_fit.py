"""Fitting one simulated study and summarizing its effects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.base.arrays import Floats
from trialwise.base.progress import SILENT
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.mcmc.convergence import DEFAULT_CRITERIA, ConvergenceCriteria, describe_violations
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.sampling import sample_posterior
from trialwise.inference.mcmc.single_chain import sample_single_chain, smooth_draws
from trialwise.inference.posterior.derived_priors import simulate_derived_priors
from trialwise.inference.posterior.storage import build_effect_metadata
from trialwise.inference.posterior.tables import build_effects_table
from trialwise.spec.settings import SamplingMode
from trialwise.study.plan import Plan
from trialwise.workflows.experiments.generators import SimulatedDataset

# A replicate's Monte Carlo error averages out over the others, so it needs fewer draws than a real study.
# The priors also generate studies that NUTS cannot fit, and those must not dominate the run time.
REPLICATE_CRITERIA = ConvergenceCriteria(
    {"group": 1.05, "individual": 1.1},
    min_ess=100,
    max_divergence_rate=0.01,
    max_gradients=50_000,
    max_tree_depth=8,
)
MAX_SHORT_DRAWS = 1000

EFFECT_LABEL_COLUMNS = ["parameter", "effect", "contrast", "at"]
_SUMMARY_COLUMNS = ["mean", "sd", "median", "lower", "upper"]
EFFECT_VALUE_COLUMNS = ["truth", *_SUMMARY_COLUMNS, "p_positive", "bf_direction", "bf_nonzero"]

SAMPLING_DESCRIPTIONS: dict[SamplingMode, str] = {
    "full": "Each study was sampled as `estimate` would sample it.",
    "short": (
        "Each study was sampled with short chains: the sampler of `estimate`, stopped at an effective sample "
        f"size of {REPLICATE_CRITERIA.min_ess} and an R-hat of {REPLICATE_CRITERIA.max_r_hat['group']}."
    ),
    "approximate": (
        "These results are approximate: each study was sampled with one short NUTS chain, or with several "
        "where that mixed poorly. The posterior is that of `estimate`, with more Monte Carlo error in "
        "each study."
    ),
}


@dataclass(frozen=True)
class ReplicateFit:
    """``converged`` is judged by the criteria of the sampling mode."""

    draws: Draws
    converged: bool


def fit_replicate(plan: Plan, sampling: SamplingMode, seed: int, effects_only: bool = False) -> ReplicateFit:
    """Fit one study. With ``effects_only``, an approximate fit checks only the effects for convergence."""
    program = load_program(plan.model.stan_file)
    if sampling == "approximate":
        rng = np.random.default_rng(seed)
        draws = sample_single_chain(plan, program, rng, effects_only)
        fit = fit_replicate(plan, "short", seed) if draws is None else ReplicateFit(draws, converged=True)
        return replace(fit, draws=smooth_draws(fit.draws, rng))
    criteria = DEFAULT_CRITERIA
    if sampling == "short":
        criteria, max_draws = REPLICATE_CRITERIA, min(plan.config.sampler.max_draws, MAX_SHORT_DRAWS)
        sampler = plan.config.sampler.model_copy(update={"max_draws": max_draws})
        plan = replace(plan, config=plan.config.model_copy(update={"sampler": sampler}))
    sample = sample_posterior(plan, program, program, seed, None, SILENT, criteria)
    divergence_rate = float(sample.draws.get_statistic("diverging").mean())
    return ReplicateFit(sample.draws, not describe_violations(sample.diagnostics, divergence_rate, criteria))


@dataclass(frozen=True)
class EffectSummarizer:
    """The labels and priors of a design's effects, which are the same in every replicate."""

    metadata: pd.DataFrame
    simulated_priors: xr.Dataset | None

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        priors = simulate_derived_priors(plan) if plan.reported_parameters.derived_names else None
        metadata = build_effect_metadata(plan, priors or xr.Dataset())
        # A covariate's SD differs from one simulated study to the next.
        contrast = metadata["contrast"].str.replace(r"per SD \([^)]*\)", "per SD", regex=True)
        return cls(metadata.assign(contrast=contrast), priors)

    def summarize_posterior(self, dataset: SimulatedDataset, posterior: xr.Dataset) -> Floats:
        """Summarize the reported parameters' posterior, with shape (effects, ``EFFECT_VALUE_COLUMNS``)."""
        table = build_effects_table(posterior, self.metadata, self.simulated_priors)
        return table.assign(truth=compute_true_effects(dataset))[EFFECT_VALUE_COLUMNS].to_numpy(dtype=float)

    def tabulate_replicates(self, values: Floats, replicates: list[int]) -> pd.DataFrame:
        """Tabulate ``values``, of shape (replicates, effects, ``EFFECT_VALUE_COLUMNS``), in long format."""
        labels = self.metadata[[*EFFECT_LABEL_COLUMNS, "prior_sd"]]
        table = pd.DataFrame(values.reshape(-1, len(EFFECT_VALUE_COLUMNS)), columns=EFFECT_VALUE_COLUMNS)
        return pd.DataFrame({"replicate": replicates}).merge(labels, how="cross").join(table)


def compute_true_effects(dataset: SimulatedDataset) -> Floats:
    """Compute the true effects in the order of effects.csv, rounded so that null effects are exactly 0."""
    assert dataset.coefficients is not None
    reported, effects = dataset.plan.reported_parameters, dataset.plan.design.effects
    values = [reported.compute_effect(effect, dataset.coefficients) for effect in effects]
    return np.array(values).T.ravel().round(5) + 0


def format_effect_names(rows: pd.DataFrame) -> list[str]:
    return [
        f"{parameter}, {effect}: {contrast}" + (f" at {level}" if level else "")
        for parameter, effect, contrast, level in rows[EFFECT_LABEL_COLUMNS].to_numpy()
    ]
