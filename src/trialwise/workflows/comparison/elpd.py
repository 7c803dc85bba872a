"""Estimators of one participant's log predictive density, given the other participants.

Each log-likelihood is the participant's marginal one, of shape (n_chains, n_draws). It is in-sample at draws
from a fit with the participant, and held-out at draws from a refit without them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from trialwise.base.arrays import Floats
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import open_batched_likelihood
from trialwise.inference.posterior.group_level import GroupLevelDraws, thin_draws
from trialwise.stats.importance_sampling import compute_psis_weights, compute_relative_ess
from trialwise.study.plan import Plan
from trialwise.workflows.comparison import marginal
from trialwise.workflows.comparison.marginal import compute_held_out_log_lik, compute_in_sample_log_lik
from trialwise.workflows.estimation.fit import Fit

# (maximum draws, importance points per draw) of each attempt. Few participants need more than the first.
PSIS_SAMPLE_SIZES = ((1000, 12), (2500, 32), (8000, 64))
_REFIT_SAMPLE_SIZES = (4000, 32)
# The first attempt is accepted only well inside the limits, because the estimate of k is itself noisy.
_EARLY_STOP_PARETO_K, _EARLY_STOP_MCSE = 0.5, 0.1
# A larger error implies about ten effective draws or fewer, too few to estimate the error itself.
MAX_MCSE = 0.3


@dataclass(frozen=True)
class ElpdEstimate:
    """The fields are columns of people.csv. ``pareto_k`` is NaN if no importance weights were used."""

    elpd: float
    mcse: float
    pareto_k: float
    reliable: bool


def _compute_relative_variance(values: Floats) -> float:
    """Compute the squared relative error of the mean of ``values``, of shape (n_chains, n_draws)."""
    return float(values.var() / values.mean() ** 2 / (compute_relative_ess(values) * values.size))


def estimate_elpd_psis(log_lik: Floats) -> ElpdEstimate:
    """Estimate the elpd from the in-sample log-likelihood by Pareto-smoothed importance sampling."""
    psis = compute_psis_weights(-log_lik, compute_relative_ess(np.exp(log_lik.min() - log_lik)))
    with np.errstate(divide="ignore"):
        log_terms = np.log(psis.weights) + log_lik
    elpd = float(logsumexp(log_terms))
    mcse = float(np.sqrt(np.square(np.exp(log_terms - elpd) - psis.weights).sum() / psis.relative_ess))
    return ElpdEstimate(elpd, mcse, psis.pareto_k, psis.is_reliable and mcse <= MAX_MCSE)


def estimate_elpd_monte_carlo(held_out_log_lik: Floats) -> ElpdEstimate:
    """Estimate the elpd as the log of the mean held-out likelihood."""
    elpd = float(logsumexp(held_out_log_lik) - np.log(held_out_log_lik.size))
    mcse = float(np.sqrt(_compute_relative_variance(np.exp(held_out_log_lik - elpd))))
    psis = compute_psis_weights(held_out_log_lik)
    return ElpdEstimate(elpd, mcse, psis.pareto_k, psis.is_reliable and mcse <= MAX_MCSE)


def estimate_elpd_bridge(held_out_log_lik: Floats, in_sample_log_lik: Floats) -> ElpdEstimate:
    """Estimate the elpd by bridge sampling between two fits that differ only in this participant.

    The ratio of their densities is the participant's likelihood divided by its predictive mean. The bridge
    terms are bounded, whereas a few draws dominate the simple mean of an outlier.
    """
    shift = np.log(in_sample_log_lik.size / held_out_log_lik.size)

    def compute_terms(elpd: float) -> tuple[Floats, Floats]:
        return expit(held_out_log_lik - elpd + shift), expit(elpd - in_sample_log_lik - shift)

    margin = abs(shift) + np.log(held_out_log_lik.size + in_sample_log_lik.size)
    elpd = brentq(
        lambda value: float(np.subtract(*map(np.sum, compute_terms(value)))),
        min(held_out_log_lik.max(), in_sample_log_lik.min()) - margin,
        max(held_out_log_lik.max(), in_sample_log_lik.max()) + margin,
    )
    mcse = float(np.sqrt(sum(map(_compute_relative_variance, compute_terms(elpd)))))
    return ElpdEstimate(float(elpd), mcse, np.nan, mcse <= MAX_MCSE)


@dataclass(frozen=True)
class CandidateModel:
    """The parts of a fit that a comparison uses. ``eta`` is (n_chains, n_draws, n_units, n_parameters)."""

    plan: Plan
    program: Program
    group_draws: GroupLevelDraws
    eta: Floats

    @classmethod
    def from_fit(cls, fit: Fit, program: Program) -> Self:
        posterior, max_draws = fit.idata["posterior"].to_dataset(), PSIS_SAMPLE_SIZES[-1][0]
        eta = thin_draws(posterior["eta"].to_numpy(), max_draws)
        return cls(fit.plan, program, GroupLevelDraws.from_posterior(posterior).thin_draws(max_draws), eta)

    @contextmanager
    def _open_log_lik(self, participant_index: int, seed: int) -> Iterator[Callable[..., Floats]]:
        """Open the marginal log-likelihood: held-out at ``refit_draws``, or by default in-sample."""
        rng, design = np.random.default_rng(seed), self.plan.design
        units = marginal.get_participant_units(design, participant_index)

        def compute_log_lik(sizes: tuple[int, int], refit_draws: GroupLevelDraws | None = None) -> Floats:
            max_draws, point_count = sizes
            draws = (refit_draws or self.group_draws).thin_draws(max_draws)
            eta = np.concatenate(thin_draws(self.eta[:, :, units], max_draws)).astype(float)
            prior = marginal.ParticipantPrior.from_design(participant_index, design, draws)
            estimator = compute_held_out_log_lik if refit_draws else compute_in_sample_log_lik
            return estimator(evaluate_log_lik, prior, eta, point_count, rng).reshape(draws.sds.shape[:2])

        with open_batched_likelihood(self.plan, self.program, units) as evaluate_log_lik:
            yield compute_log_lik

    def estimate_by_psis(self, participant_index: int, seed: int) -> ElpdEstimate:
        """Estimate the elpd from this fit, increasing the sample sizes until the estimate is reliable."""
        with self._open_log_lik(participant_index, seed) as compute_log_lik:
            result = estimate_elpd_psis(compute_log_lik(PSIS_SAMPLE_SIZES[0]))
            if result.reliable and result.pareto_k < _EARLY_STOP_PARETO_K and result.mcse < _EARLY_STOP_MCSE:
                return result
            for sample_sizes in PSIS_SAMPLE_SIZES[1:]:
                if (result := estimate_elpd_psis(compute_log_lik(sample_sizes))).reliable:
                    break
        return result

    def estimate_by_refit(
        self, participant_index: int, refit_draws: GroupLevelDraws, is_leave_one_out: bool, seed: int
    ) -> ElpdEstimate:
        """Estimate the elpd from a refit. ``is_leave_one_out`` means that its fold has size 1."""
        with self._open_log_lik(participant_index, seed) as compute_log_lik:
            held_out_log_lik = compute_log_lik(_REFIT_SAMPLE_SIZES, refit_draws)
            if is_leave_one_out:
                return estimate_elpd_bridge(held_out_log_lik, compute_log_lik(_REFIT_SAMPLE_SIZES))
        return estimate_elpd_monte_carlo(held_out_log_lik)
