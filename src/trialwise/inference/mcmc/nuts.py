"""NUTS chains, and the kernel that advances them in one reparameterization."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from trialwise.base.arrays import Floats
from trialwise.inference.cmdstan.program import NutsRunSpec, Program, ProgramRunner, StanArrays
from trialwise.inference.likelihood.packing import PackedTrials
from trialwise.inference.mcmc import stan_data
from trialwise.inference.mcmc.checkpoints import CheckpointedRunner, split_iterations
from trialwise.inference.mcmc.draws import SAMPLER_STATISTICS, Draws
from trialwise.inference.mcmc.reparameterization import ChainPosition, Reparameterization
from trialwise.study.plan import Plan

_MAX_SEGMENT_DRAWS = 200
# The Stan variables that hold the fields of `ChainPosition`, in order.
_POSITION_VARIABLES = ("coefficients", "raw_sds", "spreads", "raw_own")
# The checkpoint arrays that hold the fields of `Draws`, in order.
_DRAW_ARRAYS = ("coefficients", "sds", "log_sd_contrasts", "eta", "statistics")


@dataclass
class Chains:
    """The state of all chains. `gradient_count` is their total, including warm-up."""

    plan: Plan
    program: Program
    positions: list[ChainPosition]
    rng: np.random.Generator
    checkpointed_runner: CheckpointedRunner
    step_size: float = 0.2
    gradient_count: int = field(default=0, init=False)

    def reinitialize_random_effects(self) -> None:
        """Redraw the raw random effects, which is necessary after a large change of reparameterization."""
        self.positions = [
            replace(position, raw_random_effects=self.rng.standard_normal(len(position.raw_random_effects)))
            for position in self.positions
        ]

    @contextmanager
    def open_kernel(self, reparameterization: Reparameterization) -> Iterator["NutsKernel"]:
        unit_indices = self.plan.study.trials["unit"].to_numpy()
        augmentation = reparameterization.augmentation
        packed_trials = stan_data.pack_sampling_trials(unit_indices, augmentation, self.program.thread_count)
        data = stan_data.build_sampling_data(self.plan.encoded_trials, packed_trials, reparameterization)
        variances = np.ones(len(self.positions[0].raw_random_effects))
        with self.program.bind_data(data) as runner:
            yield NutsKernel(self, reparameterization, packed_trials, runner, variances)


@dataclass
class NutsKernel:
    """`random_effect_mean_squares` are those of the raw random effects in the last segment."""

    chains: Chains
    reparameterization: Reparameterization
    packed_trials: PackedTrials
    runner: ProgramRunner
    random_effect_variances: Floats
    random_effect_mean_squares: Floats = field(init=False)

    def adapt_metric(self) -> None:
        """Increase the inverse metric of the raw random effects that had a mean square above 1."""
        # No quadratic matches both the curvature and the variance of a plateau with a steep boundary.
        # The square root is a compromise between the two, and damps the noise of a short segment.
        self.random_effect_variances = np.sqrt(np.maximum(self.random_effect_mean_squares, 1))

    def adapt_step_size(self, iteration_count: int, target_acceptance: float, max_depth: int) -> Draws:
        """Run a warm-up segment, and pool the chains' step sizes, which makes a short segment sufficient."""
        draws = self._run_segment(iteration_count, max_depth, target_acceptance)
        step_sizes = draws.get_statistic("step_size")[:, iteration_count // 2 :]
        self.chains.step_size = float(np.exp(np.log(step_sizes).mean()))
        return draws

    def sample_draws(self, draw_count: int, max_depth: int) -> Draws:
        lengths = split_iterations(draw_count, _MAX_SEGMENT_DRAWS)
        return Draws.concatenate([self._run_segment(length, max_depth, None) for length in lengths])

    def _run_segment(self, draw_count: int, max_depth: int, target_acceptance: float | None) -> Draws:
        chains, transform = self.chains, self.reparameterization.transform
        metric = np.concatenate([self.reparameterization.inverse_metric, self.random_effect_variances])
        run_specs = []
        for position in chains.positions:
            raw_coefficients = transform.to_raw_coefficients(position.coefficients)
            values = stan_data.build_initial_values(
                raw_coefficients, position.raw_sds, position.log_sd_contrasts, position.raw_random_effects
            )
            seed = int(chains.rng.integers(2**31))
            run_specs.append(
                NutsRunSpec(values, seed, draw_count, chains.step_size, metric, target_acceptance, max_depth)
            )
        run_segments = chains.checkpointed_runner.run_segments
        outputs = run_segments(self.runner, run_specs, draw_count, self._extract_draws)
        self.random_effect_mean_squares = np.mean([output["mean_squares"] for output in outputs], axis=0)
        chains.positions = [
            ChainPosition(*(output[f"last_{name}"] for name in _POSITION_VARIABLES)) for output in outputs
        ]
        chain_draws = [Draws(*(output[name][None] for name in _DRAW_ARRAYS)) for output in outputs]
        draws = Draws.concatenate(chain_draws, axis=0)
        chains.gradient_count += int(draws.get_statistic("n_steps").sum())
        return draws

    def _extract_draws(self, output: StanArrays, seed: int) -> StanArrays:
        # Stan omits variables of size zero.
        output = dict.fromkeys(("spreads", "side_density"), np.zeros((len(output["eta"]), 0))) | output
        eta, rng = self.packed_trials.unpack_matrices(output["eta"]), np.random.default_rng(seed)
        eta = self.reparameterization.augmentation.draw_components(eta, output["side_density"], rng)
        return {
            "coefficients": output["coefficients"].copy(),
            "sds": np.abs(output["sds"]),
            "log_sd_contrasts": output["spreads"].copy(),
            "eta": cast(Floats, eta.astype(np.float32)),
            "statistics": np.hstack([output[name] for name in SAMPLER_STATISTICS]),
            "mean_squares": np.mean(output["raw_own"] ** 2, axis=0),
        } | {f"last_{name}": output[name][-1].copy() for name in _POSITION_VARIABLES}
