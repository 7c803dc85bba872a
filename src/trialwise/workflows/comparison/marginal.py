"""One participant's likelihood at each group-level draw, with their random effects integrated out.

Each draw has its own importance points. Their proposal is that draw's population distribution times a
quadratic surrogate of the participant's log-likelihood, so it remains accurate as an SD approaches zero.

The leave-one-out ratio is the reciprocal of the likelihood, and the reciprocal of a noisy estimate is biased.
If the fit's draw of the participant is among the points, however, the reciprocal of the mean weight is
unbiased for any number of points and any proposal: a mode that the proposal misses costs only precision.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.linalg import orth
from scipy.special import gammaln, logsumexp

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.approximation.gaussian_posterior import GaussianSites
from trialwise.inference.approximation.initialization import build_concave_sites
from trialwise.inference.likelihood.evaluation import BatchedLogLik
from trialwise.inference.posterior.group_level import GroupLevelDraws
from trialwise.spec.design.design import Design

# The proposal is Student's t, whose tails are heavier than the posterior's.
_PROPOSAL_DF = 7
_POINT_BATCH_SIZE = 16
_COVARIANCE_JITTER = 1e-12


def get_participant_units(design: Design, participant_index: int) -> Ints:
    return np.flatnonzero(design.participant_index == participant_index)


@dataclass(frozen=True)
class ParticipantPrior:
    """The prior of one participant's eta at each draw: ``center + scale_matrix @ z``, with z standard normal.

    Attributes
    ----------
    center : ndarray of shape (n_draws, n_units, n_parameters)
    scale_matrix : ndarray of shape (n_draws, n_parameters, n_units, rank)
        ``rank`` is that of the participant's rows of the random-effects matrix.
    """

    center: Floats
    scale_matrix: Floats

    @classmethod
    def from_design(cls, participant_index: int, design: Design, group_draws: GroupLevelDraws) -> Self:
        units = get_participant_units(design, participant_index)
        sds = group_draws.get_random_effect_sds(design, participant_index)
        coefficients, sds = (draws.reshape(-1, *draws.shape[2:]) for draws in (group_draws.coefficients, sds))
        # The rank can be below the number of random effects, or below the number of units.
        basis = orth(design.random_effects_matrix[units])
        scaled = sds.transpose(0, 2, 1)[..., None] * (design.random_effects_matrix[units].T @ basis)
        cholesky = np.linalg.qr(scaled, mode="r").swapaxes(2, 3)
        return cls(design.fixed_effects_matrix[units] @ coefficients, basis @ cholesky)

    def to_eta(self, z: Floats) -> Floats:
        """Map z of shape (n_draws, n_points, n_dimensions) to (n_draws, n_points, n_units, n_parameters)."""
        by_parameter = z.reshape(*z.shape[:2], self.center.shape[2], -1).transpose(0, 2, 3, 1)
        eta: Floats = self.center[:, None] + (self.scale_matrix @ by_parameter).transpose(0, 3, 2, 1)
        return eta

    def to_standardized(self, eta: Floats) -> Floats:
        """Map one eta per draw to z of shape (n_draws, n_dimensions)."""
        deviation = (eta - self.center).transpose(0, 2, 1)[..., None]
        z: Floats = (np.linalg.pinv(self.scale_matrix) @ deviation).reshape(len(eta), -1)
        return z


def fit_surrogate(eta: Floats, gradient: Floats) -> GaussianSites:
    """Fit each unit's quadratic surrogate by regressing gradients on posterior draws of eta.

    By Stein's identity, this matches the posterior's moments and therefore covers all of its modes.
    """
    gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
    center, slope = eta.mean(axis=0), gradient.mean(axis=0)
    deviation = (eta - center).transpose(1, 2, 0)
    covariance = deviation @ deviation.swapaxes(1, 2) / len(eta) + _COVARIANCE_JITTER * np.eye(eta.shape[2])
    curvature = -np.linalg.solve(covariance, deviation @ (gradient - slope).transpose(1, 0, 2) / len(eta))
    # Symmetrize in whitened coordinates. Otherwise the noise of a narrow direction dominates the others.
    cholesky = np.linalg.cholesky(covariance)
    whitened, inverse = cholesky.swapaxes(1, 2) @ curvature @ cholesky, np.linalg.inv(cholesky)
    symmetric = inverse.swapaxes(1, 2) @ (whitened + whitened.swapaxes(1, 2)) @ inverse / 2
    return build_concave_sites(center, slope, symmetric)


@dataclass(frozen=True)
class ImportanceProposal:
    """The proposal for z at each draw. ``surrogate_indices`` selects each draw's surrogate."""

    prior: ParticipantPrior
    surrogates: list[GaussianSites]
    surrogate_indices: Ints

    @cached_property
    def _cholesky_and_mean(self) -> tuple[Floats, Floats]:
        center, scale, indices = self.prior.center, self.prior.scale_matrix, self.surrogate_indices
        site_precision = np.array([sites.precision for sites in self.surrogates])[indices]
        linear_term = np.array([sites.linear_term for sites in self.surrogates])[indices]
        linear_term = linear_term - (site_precision @ center[..., None])[..., 0]
        linear_term = np.einsum("skua,suk->ska", scale, linear_term).reshape(len(center), -1, 1)
        precision = np.einsum("skua,sukl,slub->skalb", scale, site_precision, scale)
        precision = np.eye(linear_term.shape[1]) + precision.reshape(len(center), linear_term.shape[1], -1)
        return np.linalg.cholesky(precision), np.linalg.solve(precision, linear_term).swapaxes(1, 2)

    def compute_log_ratio(self, z: Floats) -> Floats:
        """Compute the prior's log density minus the proposal's, of shape (n_draws, n_points)."""
        (cholesky, mean), dimension = self._cholesky_and_mean, z.shape[2]
        squared_distance = np.square((z - mean) @ cholesky).sum(axis=2)
        log_proposal = (
            gammaln((_PROPOSAL_DF + dimension) / 2)
            - gammaln(_PROPOSAL_DF / 2)
            - dimension / 2 * np.log(_PROPOSAL_DF * np.pi)
            + np.log(np.diagonal(cholesky, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
            - (_PROPOSAL_DF + dimension) / 2 * np.log1p(squared_distance / _PROPOSAL_DF)
        )
        return np.asarray(-(np.square(z).sum(axis=2) + dimension * np.log(2 * np.pi)) / 2 - log_proposal)

    def sample_log_weights(self, evaluate_log_lik: BatchedLogLik, point_count: int, rng: Generator) -> Floats:
        """Draw importance points, and return their log weights, of shape (n_draws, point_count)."""
        (cholesky, mean), batches = self._cholesky_and_mean, []
        for start in range(0, point_count, _POINT_BATCH_SIZE):
            shape = (len(mean), min(_POINT_BATCH_SIZE, point_count - start))
            noise = rng.standard_normal((*shape, mean.shape[2]))
            noise /= np.sqrt(rng.chisquare(_PROPOSAL_DF, (*shape, 1)) / _PROPOSAL_DF)
            z = mean + noise @ np.linalg.inv(cholesky)
            batches.append(evaluate_log_lik(self.prior.to_eta(z))[0].sum(axis=2) + self.compute_log_ratio(z))
        return np.hstack(batches)


def compute_in_sample_log_lik(
    evaluate_log_lik: BatchedLogLik, prior: ParticipantPrior, eta: Floats, point_count: int, rng: Generator
) -> Floats:
    """Estimate the log-likelihood at each draw of a fit with the participant. ``exp(-result)`` is unbiased.

    ``eta`` is the participant's at the same draws, of shape (n_draws, n_units, n_parameters).
    """
    log_lik, gradient = evaluate_log_lik(eta)
    # Each half uses the other half's surrogate, so that no draw affects its own proposal.
    is_second_half = np.arange(len(eta)) >= len(eta) // 2
    surrogates = [fit_surrogate(eta[mask], gradient[mask]) for mask in (is_second_half, ~is_second_half)]
    proposal = ImportanceProposal(prior, surrogates, is_second_half.astype(np.int64))
    z = prior.to_standardized(eta)[:, None]
    draw_log_weight = log_lik.sum(axis=1, keepdims=True) + proposal.compute_log_ratio(z)
    log_weights = proposal.sample_log_weights(evaluate_log_lik, point_count - 1, rng)
    return np.asarray(logsumexp(np.hstack([draw_log_weight, log_weights]), axis=1) - np.log(point_count))


def compute_held_out_log_lik(
    evaluate_log_lik: BatchedLogLik, prior: ParticipantPrior, eta: Floats, point_count: int, rng: Generator
) -> Floats:
    """Estimate the log-likelihood at each draw of a fit without the participant. ``exp(result)`` is unbiased.

    ``eta`` has the participant's draws from the full fit, which only locate the proposal.
    """
    surrogate = fit_surrogate(eta, evaluate_log_lik(eta)[1])
    proposal = ImportanceProposal(prior, [surrogate], np.zeros(len(prior.center), dtype=np.int64))
    log_weights = proposal.sample_log_weights(evaluate_log_lik, point_count, rng)
    return np.asarray(logsumexp(log_weights, axis=1) - np.log(point_count))
