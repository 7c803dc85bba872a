"""The priors of derived parameters, which follow from those of the sampled ones.

They are not normal and need not be symmetric, so each is simulated and stored as its quantiles.
"""

import numpy as np
import xarray as xr
from scipy.special import ndtr
from scipy.stats import qmc

from trialwise.base.arrays import Floats
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.stats.bayes_factors import QUANTILE_Z_SCORES, SimulatedPrior
from trialwise.study.plan import Plan

_PRIOR_DRAW_COUNT = 2**16


def _simulate_prior_quantiles(plan: Plan, cell_codes: Floats, signs: Floats) -> Floats:
    """Return the quantiles of a signed sum of the cells' eta: (n_quantiles, n_reported_parameters)."""
    free_count, prior = len(plan.parameters.free), Hierarchy(plan.design, plan.parameters).coefficient_prior
    mean, sd = (moment.reshape(-1, free_count) for moment in prior)
    # The cells are jointly normal, and far fewer than the coefficients.
    roots = np.linalg.qr(sd.T[:, :, None] * cell_codes.T, mode="r")
    points = qmc.MultivariateNormalQMC(np.zeros(roots[..., 0].size), rng=0).random(_PRIOR_DRAW_COUNT)
    deviations = np.einsum("dkr,krc->dck", points.reshape(_PRIOR_DRAW_COUNT, free_count, -1), roots)
    draws = signs @ plan.reported_parameters.compute_eta(cell_codes @ mean + deviations)
    quantiles: Floats = np.quantile(draws, ndtr(QUANTILE_Z_SCORES), axis=0)
    return quantiles


def simulate_derived_priors(plan: Plan) -> xr.Dataset:
    """Simulate the prior quantiles of each derived parameter's intercept and effects, on its link scale."""
    design, reported = plan.design, plan.reported_parameters
    indices = [reported.names.index(name) for name in reported.derived_names]
    intercept = _simulate_prior_quantiles(plan, np.eye(1, design.fixed_effects_matrix.shape[1]), np.ones(1))
    priors = xr.Dataset(
        {"intercept": (("score", "derived"), intercept[:, indices])},
        coords={"score": QUANTILE_Z_SCORES, "derived": reported.derived_names},
    )
    if design.effects:
        effects = [
            _simulate_prior_quantiles(plan, effect.cell_codes, effect.signs) for effect in design.effects
        ]
        priors["effects"] = (("effect", "score", "derived"), np.array(effects)[..., indices])
    return priors


def get_effect_priors(derived_priors: xr.Dataset, name: str) -> list[SimulatedPrior]:
    """Return the priors of the derived parameter ``name``, in the order of the design's effects."""
    if "effects" not in derived_priors:
        return []
    return [SimulatedPrior(row) for row in derived_priors["effects"].sel(derived=name).to_numpy()]
