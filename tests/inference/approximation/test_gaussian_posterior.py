import numpy as np
from scipy.linalg import block_diag

import trialwise
from tests.study.samples import make_sample
from trialwise.inference.approximation.gaussian_posterior import GaussianModel, GaussianSites, Hierarchy


def test_block_solution_matches_dense_solution():
    plan = trialwise.check(make_sample(), model="category-rl").plan
    design, hierarchy, rng = plan.design, Hierarchy(plan.design, plan.parameters), np.random.default_rng(0)
    factors, sds = rng.normal(size=(8, 4, 4)), rng.uniform(0.2, 1, len(hierarchy.sd_prior_scale))
    sites = GaussianSites(factors @ factors.transpose(0, 2, 1), rng.normal(size=(8, 4)))
    random_effects_matrix = block_diag(
        *(design.random_effects_matrix[design.participant_index == index] for index in range(4))
    )
    design_matrix = np.kron(np.hstack([design.fixed_effects_matrix, random_effects_matrix]), np.eye(4))
    prior_sd = np.concatenate([hierarchy.coefficient_prior[1], np.tile(sds[hierarchy.effect_sd_indices], 4)])
    covariance = np.linalg.inv(
        np.diag(prior_sd**-2) + design_matrix.T @ block_diag(*sites.precision) @ design_matrix
    )

    model = GaussianModel(hierarchy, sites, sds)
    np.testing.assert_allclose(
        model.mean_eta.ravel(), design_matrix @ covariance @ design_matrix.T @ sites.linear_term.ravel()
    )
    size = len(model.coefficients)
    np.testing.assert_allclose(model.whitening @ model.whitening.T, covariance[:size, :size], atol=1e-12)
