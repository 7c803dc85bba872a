"""Stan's log density against a NumPy reference, for random Gaussian sites, partitions and transforms."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, logsumexp, ndtr

import trialwise
from tests.families.card_sorting import oracles
from tests.study.samples import CARD_KEY_COLUMNS, make_sample
from trialwise.base.progress import SILENT
from trialwise.inference.approximation.gaussian_posterior import GaussianModel, GaussianSites, Hierarchy
from trialwise.inference.cmdstan.program import NutsRunSpec, load_program
from trialwise.inference.mcmc.multimodality import MixtureAugmentation, ModePartition
from trialwise.inference.mcmc.reparameterization import Reparameterization
from trialwise.inference.mcmc.stan_data import build_sampling_data, pack_sampling_trials
from trialwise.inference.mcmc.transforms import CoefficientTransform

CONFIGS = {
    "centred": {"model": "category-rl", "fixed": {"gamma_c": 0.6}},
    "classic": {
        "model": "category-rl",
        "hierarchy": "classic",
        "fixed": {"gamma_c": 0.6},
        "bounds": {"tau": [0.1, 3]},
        "priors": {
            "sd_distribution": "cauchy",
            "participant_scale": 2,
            "intercept_mean": 0.3,
            "effect_sd": 0.7,
        },
    },
}


class DensityHarness:
    """Four participants: two tested on and off medication, and one with a missing session."""

    def __init__(self, config_name, split_participants, thread_count=1, ridge_count=0):
        trials = make_sample()
        trials = trials[(trials["participant"] != "7") | (trials["session"] == "1")]
        self.plan = plan = trialwise.check(trials, config=CONFIGS[config_name]).plan
        self.hierarchy = hierarchy = Hierarchy(plan.design, plan.parameters)
        self.rng = rng = np.random.default_rng(0)
        partitions = [
            ModePartition(index, rng.normal(size=((plan.design.participant_index == index).sum(), 3)), 0.4)
            for index in split_participants
        ]
        self.augmentation = MixtureAugmentation(hierarchy, tuple(partitions))
        factors = rng.normal(size=(len(self.augmentation.source_units), 3, 3))
        sites = GaussianSites(factors @ factors.transpose(0, 2, 1), rng.normal(size=factors.shape[:2]))
        sds = np.full(len(hierarchy.sd_prior_scale), 0.5)
        self.model = GaussianModel(self.augmentation.hierarchy, sites, sds)
        unit_indices = plan.study.trials["unit"].to_numpy()
        self.packed_trials = pack_sampling_trials(unit_indices, self.augmentation, thread_count)
        pair_count, linear = (
            ridge_count * (ridge_count + 1) // 2,
            CoefficientTransform.from_gaussian(self.model),
        )
        raw_quadratic_term = rng.normal(0, 0.3, (len(linear.center), pair_count))
        raw_quadratic_term[:ridge_count] = 0
        self.transform = replace(
            linear,
            ridge_count=ridge_count,
            coefficient_quadratic_term=linear.whitening @ raw_quadratic_term,
            random_effect_quadratic_term=rng.normal(
                size=(*linear.random_effect_linear_term.shape, pair_count)
            ),
        )
        reparameterization = Reparameterization(self.augmentation, self.model, np.zeros(0), self.transform)
        self.data = build_sampling_data(plan.encoded_trials, self.packed_trials, reparameterization)
        self.program = load_program(plan.model.stan_file, thread_count=thread_count)
        self.variable_sizes = {
            "raw_coefficients": len(self.model.coefficients),
            "raw_sds": len(hierarchy.sd_prior_scale),
            "spreads": len(hierarchy.sd_contrast_prior_sd),
            "raw_own": hierarchy.has_effect.sum(),
        }

    def draw_points(self, point_count):
        return self.rng.normal(0, 0.7, (point_count, sum(self.variable_sizes.values())))

    def split_point(self, point):
        return np.split(point, np.cumsum(list(self.variable_sizes.values()))[:-1])

    def transform_point(self, point, augmented_indices):
        """Return the coefficients, signed SDs, log-SD contrasts and standardized random effects.

        `augmented_indices` selects each participant's original or duplicate.
        """
        raw_coefficients, raw_sds, log_sd_contrasts, raw_effects = self.split_point(point)
        model, transform, has_effect = self.model, self.transform, self.hierarchy.has_effect
        pairs = combinations_with_replacement(raw_coefficients[: transform.ridge_count], 2)
        products, sds = np.array([first * second for first, second in pairs]), np.sinh(raw_sds)
        coefficients = model.coefficients + model.whitening @ raw_coefficients
        coefficients += transform.coefficient_quadratic_term @ products
        raw_effects = np.split(raw_effects, np.cumsum(has_effect.sum(axis=1))[:-1])
        z_scores = []
        for participant, index in enumerate(augmented_indices):
            mask = has_effect[participant]
            scale = self.compute_effect_sds(participant, sds, log_sd_contrasts)[mask]
            precision = model.random_effect_precision[index][np.ix_(mask, mask)] * np.outer(scale, scale)
            factor = np.linalg.cholesky(np.eye(len(scale)) + precision)
            linear_term = model.random_effect_linear_term[index] - model.coupling[index] @ coefficients
            linear_term += transform.random_effect_quadratic_term[index] @ products
            offset = np.linalg.solve(factor, scale * linear_term[mask])
            z_scores.append(np.linalg.solve(factor.T, offset + raw_effects[participant]))
        return np.concatenate([coefficients, sds, log_sd_contrasts, *z_scores])

    def compute_effect_sds(self, participant, sds, log_sd_contrasts):
        design = self.plan.design
        by_term = sds.reshape(-1, 3)[design.random_term_index].copy()
        codes = design.sd_contrast_matrix[design.sd_group_index[participant]]
        by_term[0] *= np.exp(log_sd_contrasts.reshape(3, -1) @ codes)
        return by_term.ravel()

    def compute_eta(self, values):
        coefficients, sds, log_sd_contrasts, z_scores = self.split_point(values)
        design, effects = self.plan.design, np.zeros(self.hierarchy.has_effect.shape)
        effects[self.hierarchy.has_effect] = z_scores
        effects *= [self.compute_effect_sds(participant, sds, log_sd_contrasts) for participant in range(4)]
        return np.array(
            [
                design.fixed_effects_matrix[unit] @ coefficients.reshape(-1, 3)
                + design.random_effects_matrix[unit] @ effects[participant].reshape(-1, 3)
                for unit, participant in enumerate(design.participant_index)
            ]
        )

    def compute_model_log_density(self, values):
        """Compute the log prior plus the log-likelihood, independently of the reparameterization."""
        coefficients, sds, log_sd_contrasts, z_scores = self.split_point(values)
        is_classic = self.plan.config.hierarchy == "classic"
        scale = np.where(np.arange(len(sds)) < 3, 2 if is_classic else 1, 0.5)
        log_density = (
            stats.norm.logpdf(coefficients[:3], 0.3 if is_classic else 0).sum()
            + stats.norm.logpdf(coefficients[3:], 0, 0.7 if is_classic else 1).sum()
            + (stats.halfcauchy if is_classic else stats.halfnorm).logpdf(abs(sds), 0, scale).sum()
            + stats.norm.logpdf(log_sd_contrasts, 0, 0.5).sum()
            + stats.norm.logpdf(z_scores).sum()
        )
        units, unit_values = self.plan.study.trials.groupby("unit"), ndtr(self.compute_eta(values))
        for (_, trials), (positive_rate, negative_rate, tau) in zip(units, unit_values, strict=True):
            theta = {
                "alpha_c_pos": positive_rate,
                "alpha_c_neg": negative_rate,
                "gamma_c": 0.6,
                "tau": 0.1 + 2.9 * tau if is_classic else tau,
            }
            session = trials[[*CARD_KEY_COLUMNS, "response", "feedback"]].fillna(0).to_numpy(int)
            log_density += oracles.compute_log_likelihood(session, theta)
        return log_density

    def compute_expected_log_density(self, point):
        """Marginalize over the mixture components, each with its gating weight and numerical Jacobian."""
        terms, partitions = [], self.augmentation.partitions
        for is_duplicate in np.ndindex(*[2] * len(partitions)):
            indices = np.arange(4)
            for index in np.flatnonzero(is_duplicate):
                indices[partitions[index].participant_index] = 4 + index
            values = self.transform_point(point, indices)
            jacobian = [
                (self.transform_point(point + step, indices) - self.transform_point(point - step, indices))
                / 2e-6
                for step in 1e-6 * np.eye(len(point))
            ]
            eta = self.compute_eta(values)
            logits = [
                partition.compute_gating_logit(
                    eta[self.plan.design.participant_index == partition.participant_index]
                )
                for partition in partitions
            ]
            log_weight = log_expit((2 * np.array(is_duplicate) - 1) * logits).sum()
            terms.append(self.compute_model_log_density(values) + np.linalg.slogdet(jacobian)[1] + log_weight)
        return logsumexp(terms)

    def compute_stan_gradients(self, points):
        with self.program.bind_data(self.data) as runner:
            return runner.compute_gradients(points)


@pytest.mark.slow
@pytest.mark.parametrize("config_name", CONFIGS)
@pytest.mark.parametrize(("split_participants", "ridge_count"), [((), 0), ((), 3), ((3, 1), 2)])
def test_log_density_is_exact_for_any_reparameterization(config_name, split_participants, ridge_count):
    harness = DensityHarness(config_name, split_participants, ridge_count=ridge_count)
    points = harness.draw_points(4)
    expected = [harness.compute_expected_log_density(point) for point in points]
    assert np.ptp(harness.compute_stan_gradients(points)[0] - expected) < 1e-6


@pytest.mark.slow
def test_gradient_matches_finite_differences():
    harness = DensityHarness("centred", (3, 1), ridge_count=2)
    point = harness.draw_points(1)
    steps = 1e-5 * np.eye(point.size)
    log_density, gradient = harness.compute_stan_gradients(np.vstack([point, point + steps, point - steps]))
    forward, backward = log_density[1:].reshape(2, -1)
    np.testing.assert_allclose(gradient[0], (forward - backward) / 2e-5, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "augmented_index"), [(-300.0, 2), (300.0, 4)])
def test_draw_has_eta_of_dominant_component(offset, augmented_index):
    harness = DensityHarness("centred", (2,))
    partition = replace(harness.augmentation.partitions[0], offset=offset)
    augmentation = MixtureAugmentation(harness.hierarchy, (partition,))
    reparameterization = Reparameterization(augmentation, harness.model, np.zeros(0))
    data = build_sampling_data(harness.plan.encoded_trials, harness.packed_trials, reparameterization)
    point, outputs = harness.draw_points(1)[0], {}
    initial_values = dict(zip(harness.variable_sizes, harness.split_point(point), strict=True))
    run_spec = NutsRunSpec(initial_values, 1, 1, 1e-12, np.ones(len(point)), max_depth=1)
    with harness.program.bind_data(data) as runner:
        runner.run_chains({0: run_spec}, outputs.__setitem__, SILENT)
    eta = harness.packed_trials.unpack_matrices(outputs[0]["eta"])
    actual = augmentation.draw_components(eta, outputs[0]["side_density"], harness.rng)[0]
    expected = harness.compute_eta(harness.transform_point(point, [0, 1, augmented_index, 3]))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_stan_data_is_independent_of_row_order():
    def build_stan_data(trials):
        plan = trialwise.check(trials).plan
        hierarchy = Hierarchy(plan.design, plan.parameters)
        flat_sites = GaussianSites(np.zeros((8, 7, 7)), np.zeros((8, 7)))
        model = GaussianModel(hierarchy, flat_sites, hierarchy.sd_prior_scale)
        augmentation = MixtureAugmentation(hierarchy)
        packed_trials = pack_sampling_trials(plan.study.trials["unit"].to_numpy(), augmentation, 1)
        reparameterization = Reparameterization(augmentation, model, np.zeros(0))
        return build_sampling_data(plan.encoded_trials, packed_trials, reparameterization)

    np.testing.assert_equal(
        build_stan_data(make_sample().sample(frac=1, random_state=0)), build_stan_data(make_sample())
    )
