"""The sampler's control flow: initialization, warm-up, and sampling in rounds until convergence."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.progress import Progress
from trialwise.inference.approximation import initialization
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.approximation.initialization import fit_gaussian_approximation
from trialwise.inference.cmdstan.processes import ProcessError
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import open_plan_likelihood
from trialwise.inference.mcmc import convergence, restarts
from trialwise.inference.mcmc.checkpoints import CheckpointedRunner
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.labeling import build_posterior_dataset
from trialwise.inference.mcmc.metropolis import MetropolisKernel
from trialwise.inference.mcmc.multimodality import MixtureAugmentation, find_partitions
from trialwise.inference.mcmc.nuts import Chains, NutsKernel
from trialwise.inference.mcmc.reparameterization import (
    Reparameterization,
    build_initial_reparameterization,
    draw_initial_position,
    fit_reparameterization,
)
from trialwise.inference.mcmc.restarts import Fallback, Restart, RestartReason, SamplerState
from trialwise.study.plan import Plan

_LOGGER = logging.getLogger(__name__)

# The NUTS warm-up phases, in order. The reparameterization is refitted to the exploration draws.
_BURN_IN_ITERATIONS, _EXPLORATION_ITERATIONS, _METRIC_ITERATIONS, _STEP_SIZE_ITERATIONS = 20, 50, 30, 20
_ADAPTATION_ITERATIONS = _METRIC_ITERATIONS + _STEP_SIZE_ITERATIONS
_MAX_EXPLORATIONS = 4
# The mean square of the raw random effects is 1 if the reparameterization matches the posterior.
_MAX_RAW_MEAN_SQUARE = 4
# Long enough to traverse a parameter whose posterior is several times wider than the metric assumes.
_MAX_TRAJECTORY_LENGTH = 20
# Relative to `ConvergenceCriteria.min_ess`.
_METROPOLIS_WARMUP_FRACTION = 0.6
_INITIAL_DRAW_COUNT = 200


@dataclass(frozen=True)
class SamplingResult:
    """The final draws. `sampler_statistics` become root attributes of posterior.nc."""

    draws: Draws
    diagnostics: pd.DataFrame
    sampler_statistics: dict[str, float]


@dataclass(frozen=True)
class _Finished:
    """The draws have converged, or the budget is exhausted."""

    draws: Draws
    diagnostics: pd.DataFrame


@dataclass(frozen=True)
class _Unconverged:
    """The draws so far, and the forecast total that each chain needs."""

    draws: Draws
    required_draw_count: float


@dataclass
class _Sampler:
    plan: Plan
    program: Program
    progress: Progress
    state: SamplerState
    augmentation: MixtureAugmentation

    def explore_posterior(self, reparameterization: Reparameterization) -> Draws:
        """Run the first half of warm-up, repeating it while the chains end far from the approximation."""
        chains, target = self.state.chains, self.state.target_acceptance
        iteration_count = _BURN_IN_ITERATIONS + _EXPLORATION_ITERATIONS + _ADAPTATION_ITERATIONS
        for attempt in range(_MAX_EXPLORATIONS):
            self._start_progress("Warming up again" if attempt else "Warming up", iteration_count)
            with chains.open_kernel(reparameterization) as kernel:
                kernel.adapt_step_size(_BURN_IN_ITERATIONS, target, 5)
                draws = kernel.adapt_step_size(_EXPLORATION_ITERATIONS, target, min(self._max_tree_depth, 7))
            if kernel.random_effect_mean_squares.mean() < _MAX_RAW_MEAN_SQUARE:
                break
            reparameterization = self._fit_reparameterization(draws.skip_draws(_EXPLORATION_ITERATIONS // 2))
            chains.reinitialize_random_effects()
        return draws

    def sample_until_finished(self, exploration_draws: Draws) -> SamplingResult:
        """Run NUTS, then restart or fall back until a run returns `_Finished`."""
        state, hierarchy = self.state, self.augmentation.original_hierarchy
        partitions = find_partitions(hierarchy, exploration_draws.eta, (), restarts.SPLIT_AUTOCORRELATION)
        self.augmentation = MixtureAugmentation(hierarchy, partitions)
        outcome, is_metropolis = self._sample_nuts(exploration_draws), False
        while not isinstance(outcome, _Finished):
            match outcome:
                case Fallback(draws):
                    outcome, is_metropolis = self._sample_metropolis(draws), True
                case Restart(draws, reason, partitions, target_acceptance):
                    state.restart_count += 1
                    state.target_acceptance = target_acceptance
                    self.augmentation = MixtureAugmentation(hierarchy, partitions)
                    self.progress.log_message(reason.value.format(target_acceptance=target_acceptance))
                    self._start_progress("Warming up again", _ADAPTATION_ITERATIONS)
                    outcome, is_metropolis = self._sample_nuts(draws), False
        statistics = {
            "gradients": state.chains.gradient_count,
            "restarts": state.restart_count,
            "target_acceptance": state.target_acceptance,
            "split_participants": 0 if is_metropolis else len(self.augmentation.partitions),
            "metropolis": int(is_metropolis),
        }
        return SamplingResult(outcome.draws, outcome.diagnostics, statistics)

    def _sample_nuts(self, previous_draws: Draws) -> _Finished | Restart | Fallback:
        state, reparameterization = self.state, self._fit_reparameterization(previous_draws)
        with state.chains.open_kernel(reparameterization) as kernel:
            draws = kernel.adapt_step_size(_METRIC_ITERATIONS, state.target_acceptance, self._max_tree_depth)
            if restarts.should_fall_back_in_warmup(state):
                return Fallback(draws)
            kernel.adapt_metric()
            max_depth = self._max_tree_depth
            draws = kernel.adapt_step_size(_STEP_SIZE_ITERATIONS, state.target_acceptance, max_depth)
            if restarts.should_fall_back_in_warmup(state):
                return Fallback(draws)
            sample_draws = partial(self._sample_nuts_draws, kernel)
            outcome = self._sample_round(sample_draws, None)
            while isinstance(outcome, _Unconverged):
                draws, required_count = outcome.draws, outcome.required_draw_count
                if recovery := restarts.choose_recovery(state, reparameterization, draws, required_count):
                    return recovery
                outcome = self._sample_round(sample_draws, outcome)
        return outcome

    def _sample_nuts_draws(self, kernel: NutsKernel, draw_count: int) -> Draws:
        state, draws = self.state, kernel.sample_draws(draw_count, self._max_tree_depth)
        if state.remaining_gradient_count < 0 and not state.can_fall_back:
            state.remaining_draw_count = 0
        _LOGGER.info("Step size %.3f, %d gradients", state.chains.step_size, state.chains.gradient_count)
        ridge_count = kernel.reparameterization.transform.ridge_count
        _LOGGER.info("%d split participants, %d ridges", len(self.augmentation.partitions), ridge_count)
        return draws

    def _sample_metropolis(self, previous_draws: Draws) -> _Finished | Restart:
        self.progress.log_message(
            "The likelihood is too steep for NUTS, as when a participant's choices are almost deterministic. "
            "Restarting with Metropolis-within-Gibbs."
        )
        state, chains, draw_budget = self.state, self.state.chains, self.state.remaining_draw_count
        iteration_count = round(_METROPOLIS_WARMUP_FRACTION * state.criteria.min_ess)
        self._start_progress("Warming up again", iteration_count)
        kernel = MetropolisKernel.from_draws(
            previous_draws, self.plan, self.program, chains.rng, chains.checkpointed_runner
        )
        try:
            kernel.run_warmup(iteration_count)
            outcome = self._sample_round(kernel.sample_draws, None)
            while isinstance(outcome, _Unconverged):
                outcome = self._sample_round(kernel.sample_draws, outcome)
        except (ProcessError, FloatingPointError):
            # A `reject` in the model aborts a Metropolis run, whereas NUTS loses only one trajectory.
            state.remaining_draw_count, state.has_metropolis_failed = draw_budget, True
            reason = RestartReason.METROPOLIS_FAILURE
            return Restart(previous_draws, reason, self.augmentation.partitions, state.target_acceptance)
        return outcome

    def _sample_round(
        self, sample_draws: Callable[[int], Draws], previous: _Unconverged | None
    ) -> _Finished | _Unconverged:
        """Extend the `previous` draws, and check convergence."""
        state, criteria = self.state, self.state.criteria
        if previous is None:
            segments, existing_count, draw_count = [], 0, min(_INITIAL_DRAW_COUNT, criteria.min_ess)
        else:
            segments, existing_count = [previous.draws], len(previous.draws)
            # The forecast is noisy and a check is cheap, so sample only half of the missing draws.
            missing_count = previous.required_draw_count - existing_count
            draw_count = int(np.clip(missing_count / 2, max(50, existing_count / 8), existing_count))
            draw_count = max(draw_count, criteria.min_ess - existing_count)
        draw_count = min(draw_count, state.remaining_draw_count)
        self._start_progress(f"Sampling to {existing_count + draw_count:,} draws per chain", draw_count)
        state.remaining_draw_count -= draw_count
        draws = Draws.concatenate([*segments, sample_draws(draw_count)])

        posterior = build_posterior_dataset(self.plan, draws)
        diagnostics = convergence.diagnose_posterior(posterior, "group")
        # Individual-level diagnostics are expensive, so they are computed only if this round can be the last.
        if self._is_finished(draws, diagnostics):
            individual_diagnostics = convergence.diagnose_posterior(posterior, "individual")
            diagnostics = pd.concat([diagnostics, individual_diagnostics], ignore_index=True)
        multiplier = convergence.estimate_draw_multiplier(diagnostics, criteria)
        divergence_count = draws.get_statistic("diverging").sum()
        _LOGGER.info("%d draws, %d divergent, draw multiplier %.2f", len(draws), divergence_count, multiplier)
        if self._is_finished(draws, diagnostics):
            return _Finished(draws, diagnostics)
        return _Unconverged(draws, len(draws) * multiplier)

    def _is_finished(self, draws: Draws, diagnostics: pd.DataFrame) -> bool:
        criteria, divergence_rate = self.state.criteria, float(draws.get_statistic("diverging").mean())
        violations = convergence.describe_violations(diagnostics, divergence_rate, criteria)
        return self.state.remaining_draw_count == 0 or (len(draws) >= criteria.min_ess and not violations)

    def _fit_reparameterization(self, draws: Draws) -> Reparameterization:
        # Warm-up draws are too few to estimate the shape of a ridge.
        can_fit_ridges, rng = self.state.restart_count > 0, self.state.chains.rng
        with open_plan_likelihood(self.plan, self.program, self.augmentation.source_units) as likelihood:
            return fit_reparameterization(self.augmentation, likelihood, draws, rng, can_fit_ridges)

    @property
    def _max_tree_depth(self) -> int:
        depth = np.ceil(np.log2(_MAX_TRAJECTORY_LENGTH / self.state.chains.step_size))
        return int(np.clip(depth, 3, self.state.criteria.max_tree_depth))

    def _start_progress(self, activity: str, iteration_count: int) -> None:
        self.progress.start(activity, iteration_count * self.plan.config.sampler.chains)


def sample_posterior(
    plan: Plan,
    program: Program,
    sampling_program: Program,
    seed: int,
    checkpoint_directory: Path | None,
    progress: Progress,
    criteria: convergence.ConvergenceCriteria = convergence.DEFAULT_CRITERIA,
) -> SamplingResult:
    """Sample until `criteria` hold or the config's draw budget is exhausted.

    Parameters
    ----------
    sampling_program : Program
        The program that runs NUTS: `program`, or its multithreaded build.
    checkpoint_directory : Path or None
        Where finished segments are saved, so that an identical call resumes from them.
    """
    approximation_rng, rng = np.random.default_rng(seed).spawn(2)
    hierarchy, settings = Hierarchy(plan.design, plan.parameters), plan.config.sampler
    runner = CheckpointedRunner(checkpoint_directory, progress)

    def start_sampler(approximation: initialization.GaussianApproximation) -> tuple[_Sampler, Draws]:
        initial = build_initial_reparameterization(hierarchy, approximation)
        if not np.isfinite(initial.inverse_metric).all():
            raise FloatingPointError("The initial inverse metric is not finite.")
        positions = [draw_initial_position(initial, approximation, rng) for _ in range(settings.chains)]
        chains = Chains(plan, sampling_program, positions, rng, runner)
        state = SamplerState(chains, criteria, settings.target_acceptance, settings.max_draws)
        sampler = _Sampler(plan, program, progress, state, initial.augmentation)
        return sampler, sampler.explore_posterior(initial)

    try:
        with open_plan_likelihood(plan, program) as likelihood, np.errstate(over="raise"):
            approximation = fit_gaussian_approximation(hierarchy, likelihood, approximation_rng, progress)
        # A poor approximation may become apparent only here, as initial values that the model rejects.
        sampler, draws = start_sampler(approximation)
    except (ProcessError, np.linalg.LinAlgError, FloatingPointError):
        progress.log_message("The pilot approximation failed. Sampling remains exact, but may take longer.")
        sampler, draws = start_sampler(initialization.create_prior_approximation(hierarchy))
    result = sampler.sample_until_finished(draws)
    if runner.resumed_iteration_count:
        progress.log_message(f"Resumed {runner.resumed_iteration_count:,} iterations from an earlier run.")
    return result
