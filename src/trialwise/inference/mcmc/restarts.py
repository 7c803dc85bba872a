"""The rules for restarting NUTS with new settings, and for falling back to Metropolis-within-Gibbs."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from trialwise.inference.mcmc.convergence import ConvergenceCriteria
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.multimodality import ModePartition, find_partitions
from trialwise.inference.mcmc.nuts import Chains
from trialwise.inference.mcmc.reparameterization import Reparameterization
from trialwise.inference.mcmc.transforms import count_ridges, remove_ridge_trend

_MAX_RESTARTS, _MAX_RIDGE_RESTARTS = 5, 2
# If each chain needs more additional draws than this, a restart is cheaper.
_RESTART_DRAW_THRESHOLD = 1500
# Minimum autocorrelation of a participant's mode indicator: to trigger a restart, and to be split in one.
SPLIT_AUTOCORRELATION, _SECONDARY_SPLIT_AUTOCORRELATION = 0.8, 0.5
# A smooth posterior allows step sizes of 0.05 to 0.2 at the reference rejection rate.
_MIN_STEP_SIZE, _REFERENCE_REJECTION_RATE = 0.015, 0.1
# Below this step size, a second increase of the target acceptance costs more than the fallback.
FALLBACK_STEP_SIZE = 0.025


class RestartReason(Enum):
    """The cause of a restart. Each value is the template of its progress message."""

    MULTIMODALITY = "Some participants have a bimodal posterior. Restarting, to sample both modes."
    RIDGE = "Some parameters trade off along a curved ridge. Restarting, with a transform that follows it."
    DIVERGENCES = "Draws diverged. Restarting at target acceptance {target_acceptance:.3g}."
    SLOW_MIXING = "The chains mix slowly. Restarting, with a parameterization fitted to their draws."
    METROPOLIS_FAILURE = "The model rejects values that the Metropolis updates propose. Returning to NUTS."


@dataclass(frozen=True)
class Restart:
    """Run NUTS again, in a parameterization fitted to `draws`, which are then discarded."""

    draws: Draws
    reason: RestartReason
    partitions: tuple[ModePartition, ...]
    target_acceptance: float


@dataclass(frozen=True)
class Fallback:
    """Switch to Metropolis-within-Gibbs, initialized from `draws`, which are then discarded."""

    draws: Draws


@dataclass
class SamplerState:
    """The settings and budgets that persist across restarts. Budgets are per chain."""

    chains: Chains
    criteria: ConvergenceCriteria
    target_acceptance: float
    remaining_draw_count: int
    restart_count: int = 0
    has_metropolis_failed: bool = False

    @property
    def remaining_gradient_count(self) -> float:
        return self.criteria.max_gradients - self.chains.gradient_count / len(self.chains.positions)

    @property
    def can_fall_back(self) -> bool:
        return not self.has_metropolis_failed and self.remaining_draw_count >= self.criteria.min_ess


def is_step_size_collapsed(step_size: float, target_acceptance: float) -> bool:
    """Return whether `step_size` is too small for NUTS. The rejection rate scales with its square."""
    return step_size**2 / (1 - target_acceptance) < _MIN_STEP_SIZE**2 / _REFERENCE_REJECTION_RATE


def should_fall_back_in_warmup(state: SamplerState) -> bool:
    return state.can_fall_back and is_step_size_collapsed(state.chains.step_size, state.target_acceptance)


def choose_recovery(
    state: SamplerState, reparameterization: Reparameterization, draws: Draws, required_draw_count: float
) -> Restart | Fallback | None:
    """Choose how NUTS proceeds after unconverged `draws`. None means to continue with the same settings."""
    restart = None
    has_draw_budget = state.remaining_draw_count >= max(len(draws), state.criteria.min_ess)
    if has_draw_budget and state.remaining_gradient_count > 0:
        restart = plan_restart(state, reparameterization, draws, required_draw_count)
    if restart is None:
        missing_draw_count = max(required_draw_count - len(draws), 0)
        required_gradient_count = missing_draw_count * draws.get_statistic("n_steps").mean()
        is_too_costly = bool(required_gradient_count > state.remaining_gradient_count)
    else:
        initial_target = state.chains.plan.config.sampler.target_acceptance
        raises_target_again = restart.target_acceptance > state.target_acceptance > initial_target
        is_too_costly = raises_target_again and state.chains.step_size < FALLBACK_STEP_SIZE
    return Fallback(draws) if is_too_costly and state.can_fall_back else restart


def _has_excess_divergences(draws: Draws, required_draw_count: float, criteria: ConvergenceCriteria) -> bool:
    is_divergent = draws.get_statistic("diverging")
    max_count = criteria.max_divergence_rate * is_divergent.size
    # Further draws may correct a rate that exceeds the limit by less than its standard error.
    is_final = required_draw_count <= len(draws) and len(draws) > _RESTART_DRAW_THRESHOLD
    margin = 0 if is_final else max(2, np.sqrt(max_count))
    return bool(is_divergent.sum() > max_count + margin)


def plan_restart(
    state: SamplerState, reparameterization: Reparameterization, draws: Draws, required_draw_count: float
) -> Restart | None:
    """Plan a restart, if one should help. `required_draw_count` is the forecast total per chain."""
    is_diverging = _has_excess_divergences(draws, required_draw_count, state.criteria)
    is_slow = required_draw_count - len(draws) > _RESTART_DRAW_THRESHOLD
    if state.restart_count >= _MAX_RESTARTS or not (is_diverging or is_slow):
        return None
    model, augmentation = reparameterization.model, reparameterization.augmentation
    hierarchy, partitions = augmentation.original_hierarchy, augmentation.partitions
    eta = remove_ridge_trend(model, draws.pooled_coefficients, draws.eta)
    if len(find_partitions(hierarchy, eta, partitions, SPLIT_AUTOCORRELATION)) > len(partitions):
        partitions = find_partitions(hierarchy, eta, partitions, _SECONDARY_SPLIT_AUTOCORRELATION)
        return Restart(draws, RestartReason.MULTIMODALITY, partitions, state.target_acceptance)
    has_transform_failed = is_diverging and reparameterization.quadratic_transform is not None
    can_fit_ridges = state.restart_count < _MAX_RIDGE_RESTARTS and not has_transform_failed
    if can_fit_ridges and count_ridges(model, draws.pooled_coefficients):
        return Restart(draws, RestartReason.RIDGE, partitions, state.target_acceptance)
    if is_diverging:
        return Restart(draws, RestartReason.DIVERGENCES, partitions, 1 - (1 - state.target_acceptance) / 2.5)
    if state.restart_count == 0:
        return Restart(draws, RestartReason.SLOW_MIXING, partitions, state.target_acceptance)
    return None
