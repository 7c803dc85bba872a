"""Metropolis-within-Gibbs chains, the fallback for likelihoods that are too steep for NUTS."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from trialwise.base.arrays import Floats
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.cmdstan.program import Program, RunSpec, StanArrays
from trialwise.inference.mcmc.checkpoints import CheckpointedRunner, split_iterations
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.proposals import Proposals, project_random_effects
from trialwise.inference.mcmc.stan_data import build_initial_values, build_metropolis_data
from trialwise.study.plan import Plan

_MAX_SEGMENT_DRAWS = 25
# The ends of the adaptation windows, as fractions of warm-up. Directions adapt only in the first windows.
_WINDOW_ENDS, _DIRECTION_WINDOW_COUNT = np.array([1, 2, 4, 6, 9, 12]) / 12, 4


@dataclass
class MetropolisKernel:
    """`positions` holds each chain's current values of the Stan parameters, with SDs on the log scale."""

    plan: Plan
    program: Program
    rng: np.random.Generator
    checkpointed_runner: CheckpointedRunner
    proposals: Proposals
    positions: list[StanArrays]

    @classmethod
    def from_draws(
        cls, draws: Draws, plan: Plan, program: Program, rng: np.random.Generator, runner: CheckpointedRunner
    ) -> Self:
        """Initialize each chain at its last draw."""
        hierarchy, coefficients = Hierarchy(plan.design, plan.parameters), draws.coefficients[:, -1]
        residuals = draws.eta[:, -1] - hierarchy.compute_fixed_eta(coefficients)
        random_effects = project_random_effects(hierarchy, residuals)[:, hierarchy.has_effect]
        last_values = coefficients, np.log(draws.sds[:, -1]), draws.log_sd_contrasts[:, -1], random_effects
        positions = list(map(build_initial_values, *last_values))
        return cls(plan, program, rng, runner, Proposals.from_eta(hierarchy, draws.eta), positions)

    def run_warmup(self, iteration_count: int) -> None:
        windows: list[Draws] = []
        for length in np.diff(np.round(_WINDOW_ENDS * iteration_count).astype(int), prepend=0):
            draws, acceptance_rates = self._sample_with_acceptance(int(length))
            windows.append(draws)
            self.proposals = self.proposals.adapt_step_sizes(acceptance_rates)
            if len(windows) <= _DIRECTION_WINDOW_COUNT:
                history = Draws.concatenate(windows)
                self.proposals = self.proposals.adapt_directions(history.skip_draws(len(history) // 4).eta)

    def sample_draws(self, draw_count: int) -> Draws:
        return self._sample_with_acceptance(draw_count)[0]

    def _sample_with_acceptance(self, draw_count: int) -> tuple[Draws, Floats]:
        """Return draws, and the acceptance rate of each entry of `Proposals.step_sizes`."""
        lengths = split_iterations(draw_count, _MAX_SEGMENT_DRAWS)
        segments, accepted_counts = zip(*map(self._run_segment, lengths), strict=True)
        proposal_counts = draw_count * len(self.positions) * self.proposals.update_counts[:, None]
        return Draws.concatenate(segments), np.sum(accepted_counts, axis=0) / proposal_counts

    def _run_segment(self, draw_count: int) -> tuple[Draws, Floats]:
        def extract_draws(output: StanArrays, _seed: int) -> StanArrays:
            if not np.isfinite(output["kept_log_density"]).all():
                raise FloatingPointError("The log density of a Metropolis draw is not finite.")
            self.checkpointed_runner.progress.advance(draw_count)
            return {
                "group_level": output["kept_group_level"].reshape(draw_count, -1),
                "random_effects": output["kept_own"].reshape(draw_count, -1),
                "log_density": output["kept_log_density"].reshape(draw_count, -1),
                "accepted": output["times_accepted"].reshape(self.proposals.step_sizes.shape),
            }

        run_specs = [RunSpec(position, int(self.rng.integers(2**31))) for position in self.positions]
        with self.program.bind_data(build_metropolis_data(self.plan, self.proposals, draw_count)) as runner:
            outputs = self.checkpointed_runner.run_segments(runner, run_specs, draw_count, extract_draws)
        self.positions = [
            build_initial_values(
                *self._split_group_level(output["group_level"][-1]), output["random_effects"][-1]
            )
            for output in outputs
        ]
        draws = Draws.concatenate([self._parse_draws(output) for output in outputs], axis=0)
        return draws, np.sum([output["accepted"] for output in outputs], axis=0)

    def _split_group_level(self, group_level: Floats) -> tuple[Floats, Floats, Floats]:
        sizes = [len(self.positions[0][name]) for name in ("raw_coefficients", "raw_sds")]
        coefficients, log_sds, log_sd_contrasts = np.split(group_level, np.cumsum(sizes), axis=-1)
        return coefficients, log_sds, log_sd_contrasts

    def _parse_draws(self, output: StanArrays) -> Draws:
        hierarchy, update_count = self.proposals.hierarchy, self.proposals.update_counts.sum()
        coefficients, log_sds, log_sd_contrasts = self._split_group_level(output["group_level"])
        random_effects = np.zeros((len(coefficients), *hierarchy.has_effect.shape))
        random_effects[:, hierarchy.has_effect] = output["random_effects"]
        eta = cast(Floats, hierarchy.compute_eta(coefficients, random_effects).astype(np.float32))
        draws = Draws.from_arrays(coefficients, np.exp(log_sds), log_sd_contrasts, eta)
        draws.get_statistic("lp")[:] = output["log_density"].T
        accepted_count = output["accepted"].mean(axis=1).sum()
        draws.get_statistic("acceptance_rate")[:] = accepted_count / update_count / len(eta)
        draws.get_statistic("n_steps")[:] = update_count
        return draws
