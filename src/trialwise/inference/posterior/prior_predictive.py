"""Prior predictive simulation of a study's parameters and scores."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.simulation import simulate_predictive_scores
from trialwise.inference.mcmc.draws import Draws
from trialwise.study.plan import Plan

_PRIOR_DRAW_COUNT, _PRIOR_SIMULATION_COUNT = 2000, 200


@dataclass(frozen=True, repr=False)
class PriorPredictive:
    """Studies drawn from the priors.

    Attributes
    ----------
    medians : ndarray of shape (n_studies, n_free_parameters)
        The values at the intercept.
    values : ndarray of shape (n_studies, n_units, n_free_parameters)
    scores : DataArray with dimensions replicate, unit and score
        The predictive scores of the first studies.
    """

    plan: Plan
    medians: Floats
    values: Floats
    scores: xr.DataArray


def draw_participant_effects(
    hierarchy: Hierarchy,
    coefficients: Floats,
    sds: Floats,
    log_sd_contrasts: Floats,
    rng: np.random.Generator,
) -> Draws:
    """Draw new random effects for each set of group-level values."""
    effect_sds = hierarchy.compute_participant_sds(sds, log_sd_contrasts)[..., hierarchy.effect_sd_indices]
    eta = hierarchy.compute_eta(coefficients, effect_sds * rng.standard_normal(effect_sds.shape))
    return Draws.from_arrays(coefficients, sds, log_sd_contrasts, eta)


def draw_prior_studies(hierarchy: Hierarchy, study_count: int, rng: np.random.Generator) -> Draws:
    """Draw the group-level values and random effects of ``study_count`` studies from the priors."""
    (mean, sd), scale = hierarchy.coefficient_prior, hierarchy.sd_prior_scale
    coefficients, size = rng.normal(mean, sd, (study_count, len(mean))), (study_count, len(scale))
    sds = scale * np.where(hierarchy.sd_prior_is_cauchy, rng.standard_cauchy(size), rng.standard_normal(size))
    contrast_sds = hierarchy.sd_contrast_prior_sd
    log_sd_contrasts = rng.normal(0, contrast_sds, (study_count, len(contrast_sds)))
    return draw_participant_effects(hierarchy, coefficients, np.abs(sds), log_sd_contrasts, rng)


def draw_prior_eta(hierarchy: Hierarchy, study_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw the intercepts and each unit's eta of ``study_count`` studies from the priors."""
    draws = draw_prior_studies(hierarchy, study_count, rng)
    return draws.coefficients[0, :, : hierarchy.free_parameter_count], draws.eta[0]


def simulate_prior_predictive(plan: Plan, progress: Progress = SILENT) -> PriorPredictive:
    """Draw studies of this design from the priors, with the config's seed, and simulate their responses."""
    if not plan.is_hierarchical:
        raise InputError("Individual fits have no priors. Omit `method` to see the hierarchical fit's.")
    study, parameters, rng = plan.study, plan.parameters, np.random.default_rng(plan.config.seed)
    # This rejects an unknown schedule before anything compiles.
    study.task.encode_schedule(study.trials, True)
    intercepts, eta = draw_prior_eta(Hierarchy(plan.design, parameters), _PRIOR_DRAW_COUNT, rng)
    program, values = load_program(plan.model.stan_file, progress), parameters.to_sampled_values(eta)
    progress.start("Simulating from the priors")
    seed = int(rng.integers(2**31))
    scores = simulate_predictive_scores(plan, program, values[:_PRIOR_SIMULATION_COUNT], seed)
    return PriorPredictive(plan, parameters.to_values(intercepts), values, scores)
