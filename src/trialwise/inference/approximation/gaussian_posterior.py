"""The hierarchy's index maps and priors, and its closed-form posterior under a Gaussian likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.spec.design.design import Design
from trialwise.spec.parameters import ParameterSet


@dataclass(frozen=True)
class Hierarchy:
    """Coefficients, random effects and SDs are flat vectors in which the parameter index varies fastest."""

    design: Design
    parameters: ParameterSet

    @property
    def free_parameter_count(self) -> int:
        return len(self.parameters.free)

    @property
    def unit_count(self) -> int:
        return len(self.design.participant_index)

    @cached_property
    def participant_units(self) -> list[Ints]:
        """The unit indices of each participant."""
        participants = self.design.participant_index
        return [np.flatnonzero(participants == index) for index in range(len(self.has_effect))]

    def sum_by_participant(self, unit_values: Floats) -> Floats:
        first_units = np.flatnonzero(np.diff(self.design.participant_index, prepend=-1))
        return np.add.reduceat(unit_values, first_units)

    @cached_property
    def has_effect(self) -> Mask:
        """Mask of shape (participants, random effects): sampled if it enters any of their units."""
        has_column = self.sum_by_participant(np.abs(self.design.random_effects_matrix)) > 0
        return np.repeat(has_column, self.free_parameter_count, axis=1)

    @property
    def effect_sd_indices(self) -> Ints:
        """The index of each random effect's SD."""
        parameter_count = self.free_parameter_count
        return (self.design.random_term_index[:, None] * parameter_count + np.arange(parameter_count)).ravel()

    @property
    def coefficient_prior(self) -> tuple[Floats, Floats]:
        """The prior means and SDs of the coefficients."""
        get_prior = self.parameters.get_prior_values
        effect_sds = np.tile(get_prior("effect_sd"), self.design.fixed_effects_matrix.shape[1] - 1)
        means = np.concatenate([get_prior("intercept_mean"), np.zeros(len(effect_sds))])
        return means, np.concatenate([get_prior("intercept_sd"), effect_sds])

    @property
    def sd_prior_scale(self) -> Floats:
        get_prior, effect_count = self.parameters.get_prior_values, len(self.design.random_term_names) - 1
        effect_scales = np.tile(get_prior("participant_effect_scale"), effect_count)
        return np.concatenate([get_prior("participant_scale"), effect_scales])

    @property
    def sd_prior_is_cauchy(self) -> Mask:
        is_cauchy = self.parameters.get_prior_values("sd_distribution") == "cauchy"
        return np.tile(is_cauchy, len(self.design.random_term_names))

    @property
    def sd_contrast_prior_sd(self) -> Floats:
        """The prior SDs of the log-SD contrasts. Here the contrast index varies fastest."""
        contrast_count = self.design.sd_contrast_matrix.shape[1]
        return np.repeat(self.parameters.get_prior_values("group_spread_sd"), contrast_count)

    def compute_participant_sds(self, sds: Floats, log_sd_contrasts: Floats) -> Floats:
        """Return SDs of shape (sets, participants, SDs), with group-specific SDs of the random intercepts."""
        codes = self.design.sd_contrast_matrix[self.design.sd_group_index]
        log_ratio = np.zeros((len(sds), len(codes), sds.shape[1]))
        by_parameter = log_sd_contrasts.reshape(len(sds), self.free_parameter_count, codes.shape[1])
        log_ratio[..., : self.free_parameter_count] = np.einsum("pc,dkc->dpk", codes, by_parameter)
        return sds[:, None] * np.exp(log_ratio)

    def compute_fixed_eta(self, coefficients: Floats) -> Floats:
        """Map (sets, coefficients) to the fixed-effect part of eta, of shape (sets, units, parameters)."""
        by_parameter = coefficients.reshape(len(coefficients), -1, self.free_parameter_count)
        return np.asarray(self.design.fixed_effects_matrix @ by_parameter)

    def compute_eta(self, coefficients: Floats, random_effects: Floats) -> Floats:
        """Add `random_effects`, of shape (sets, participants, effects), to `compute_fixed_eta`."""
        design = self.design
        by_parameter = random_effects.reshape(*random_effects.shape[:2], -1, self.free_parameter_count)
        by_unit = by_parameter[:, design.participant_index]
        random_eta: Floats = np.einsum("uc,duck->duk", design.random_effects_matrix, by_unit)
        return self.compute_fixed_eta(coefficients) + random_eta


@dataclass(frozen=True)
class GaussianSites:
    """Each unit's log-likelihood, approximated as ``linear_term @ eta - eta @ precision @ eta / 2``."""

    precision: Floats
    linear_term: Floats


class GaussianModel:
    """The posterior of the coefficients and random effects, given Gaussian sites and random-effect SDs."""

    def __init__(self, hierarchy: Hierarchy, sites: GaussianSites, sds: Floats) -> None:
        self.hierarchy, design = hierarchy, hierarchy.design
        fixed_matrix, random_matrix = design.fixed_effects_matrix, design.random_effects_matrix
        shape = len(random_matrix), random_matrix.shape[1] * hierarchy.free_parameter_count

        def sum_kronecker_products(matrix: Floats) -> Floats:
            products = np.einsum("ja,jb,jkl->jakbl", random_matrix, matrix, sites.precision)
            return hierarchy.sum_by_participant(products.reshape(*shape, -1))

        self.random_effect_precision = sum_kronecker_products(random_matrix)
        self.coupling = sum_kronecker_products(fixed_matrix)
        unit_terms = (random_matrix[:, :, None] * sites.linear_term[:, None, :]).reshape(shape)
        self.random_effect_linear_term = hierarchy.sum_by_participant(unit_terms)

        self.random_effect_sds = sds[hierarchy.effect_sd_indices]
        prior_precision = self.random_effect_sds[:, None] ** -2 * np.eye(len(hierarchy.effect_sd_indices))
        self.random_effect_covariance = np.linalg.inv(self.random_effect_precision + prior_precision)
        self.random_effect_slope = self.random_effect_covariance @ self.coupling

        # The marginal posterior of the coefficients, by the Schur complement of the random effects.
        prior_mean, prior_sd = hierarchy.coefficient_prior
        precision = np.einsum("ja,jb,jkl->akbl", fixed_matrix, fixed_matrix, sites.precision, optimize=True)
        correction = np.tensordot(self.coupling, self.random_effect_slope, axes=([0, 1], [0, 1]))
        covariance = np.linalg.inv(np.diag(prior_sd**-2) + precision.reshape(len(prior_sd), -1) - correction)
        self.whitening = np.linalg.cholesky(covariance)
        self.coefficients = covariance @ (
            prior_mean / prior_sd**2
            + (fixed_matrix.T @ sites.linear_term).ravel()
            - np.tensordot(self.random_effect_linear_term, self.random_effect_slope)
        )
        offsets = (self.random_effect_covariance @ self.random_effect_linear_term[..., None])[..., 0]
        self.random_effects = offsets - self.random_effect_slope @ self.coefficients

    def _compute_eta(self, coefficients: Floats, random_effects: Floats) -> Floats:
        eta: Floats = self.hierarchy.compute_eta(coefficients[None], random_effects[None])[0]
        return eta

    @property
    def mean_eta(self) -> Floats:
        return self._compute_eta(self.coefficients, self.random_effects)

    def draw_eta_deviation(self, rng: np.random.Generator) -> Floats:
        """Draw ``eta - mean_eta``."""
        coefficients = self.whitening @ rng.standard_normal(len(self.coefficients))
        noise = rng.standard_normal((*self.random_effects.shape, 1))
        residuals = (np.linalg.cholesky(self.random_effect_covariance) @ noise)[..., 0]
        return self._compute_eta(coefficients, residuals - self.random_effect_slope @ coefficients)

    def compute_sd_log_lik(self, grid: Floats) -> Floats:
        """Compute each SD's marginal log-likelihood on a (points, SDs) `grid`, with the other SDs fixed."""
        conditional_variance = np.diagonal(self.random_effect_covariance, axis1=1, axis2=2)
        variance = conditional_variance + ((self.random_effect_slope @ self.whitening) ** 2).sum(axis=2)
        # Each random effect's marginal posterior, divided by its prior.
        precision = np.maximum(1 / variance - self.random_effect_sds**-2, 0)
        linear_term = self.random_effects / variance
        prior_variance = grid[:, None, self.hierarchy.effect_sd_indices] ** 2
        ratio = prior_variance * precision
        terms = 0.5 * (linear_term**2 * prior_variance / (1 + ratio) - np.log1p(ratio))
        log_lik: Floats = terms.sum(axis=1) @ np.eye(grid.shape[-1])[self.hierarchy.effect_sd_indices]
        return log_lik
