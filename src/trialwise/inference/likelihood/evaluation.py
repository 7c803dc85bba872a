"""Log-likelihoods and gradients for many (unit, parameter values) pairs in one CmdStan call."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.cmdstan.program import Program, ProgramRunner
from trialwise.inference.likelihood.packing import PackedTrials, ProgramMode, build_trial_data, pack_trials
from trialwise.spec.model import EncodedTrials
from trialwise.spec.parameters import ParameterSet
from trialwise.study.plan import Plan

# Maps eta of shape (..., units, free parameters) to each unit's log-likelihood and gradient.
type BatchedLogLik = Callable[[Floats], tuple[Floats, Floats]]

# Below this many trials in a call, starting a second process costs more than it saves.
_MIN_PARALLEL_TRIALS = 2_000_000
# Stan vectorizes over units, so they are repeated until one gradient covers about this many trials.
_TRIALS_PER_SET, _MAX_UNIT_COPIES = 8000, 128
# Limits the file sizes of one call.
_MAX_ETA_VALUES_PER_CALL = 1_000_000
# Beyond this eta, Phi and its derivative underflow.
_MAX_ABS_ETA = 30.0


def expand_to_theta(values: Floats, parameters: ParameterSet) -> Floats:
    """Insert the fixed parameters into `values`, whose last axis holds the free parameters."""
    theta = np.tile(parameters.theta_constants, (*values.shape[:-1], 1))
    theta[..., parameters.free_indices] = values
    return theta


@dataclass(frozen=True)
class Likelihood:
    """Maps points of shape (sets, units, free parameters) to each unit's log-likelihood and gradient."""

    runner: ProgramRunner
    packed_trials: PackedTrials
    parameters: ParameterSet

    def evaluate_values(self, values: Floats) -> tuple[Floats, Floats]:
        """Evaluate on the natural scale."""
        (set_count, unit_count, _), packed_trials = values.shape, self.packed_trials
        theta = expand_to_theta(values, self.parameters)[:, packed_trials.unit_order]
        # The gradient with respect to a unit's weight is its log-likelihood.
        weights = np.ones((set_count, unit_count))
        points = np.hstack([theta.transpose(0, 2, 1).reshape(set_count, -1), weights])
        is_large = set_count * len(packed_trials.trial_rows) > _MIN_PARALLEL_TRIALS
        _, gradient = self.runner.compute_gradients(points, parallel=is_large)
        by_unit = packed_trials.unpack_matrices(gradient)
        return by_unit[..., -1], by_unit[..., self.parameters.free_indices]

    def evaluate_eta(self, eta: Floats) -> tuple[Floats, Floats]:
        """Evaluate on the sampler's link scale."""
        log_lik, gradient = self.evaluate_values(self.parameters.to_sampled_values(eta))
        return log_lik, gradient * self.parameters.compute_derivative(eta)


@contextmanager
def open_likelihood(
    program: Program,
    parameters: ParameterSet,
    encoded: EncodedTrials,
    unit_indices: Ints,
    units: Ints | None = None,
) -> Iterator[Likelihood]:
    """Open the likelihood of all units, or of `units`, which may repeat. `unit_indices` is per trial."""
    packed_trials = pack_trials(unit_indices, units)
    data = build_trial_data(ProgramMode.EVALUATE, encoded, packed_trials, len(parameters.model.theta_names))
    with program.bind_data(data) as runner:
        yield Likelihood(runner, packed_trials, parameters)


def open_plan_likelihood(
    plan: Plan, program: Program, units: Ints | None = None
) -> AbstractContextManager[Likelihood]:
    unit_indices = plan.study.trials["unit"].to_numpy()
    return open_likelihood(program, plan.parameters, plan.encoded_trials, unit_indices, units)


class BatchedLikelihood(ExitStack):
    """The likelihood of arbitrary (unit, values) pairs.

    Stan takes longer to read trials than to evaluate them, so the pairs are arranged in a grid with one
    column per unit, whose rows all use the same copy of the trials.
    """

    def __init__(self, plan: Plan, program: Program) -> None:
        super().__init__()
        self._plan, self._program = plan, program
        self._grid_units = np.zeros(0, dtype=np.int64)
        self._likelihood: Likelihood | None = None

    def _open_grid(self, units: Ints) -> Likelihood:
        """Reuse the previous grid if it contains `units`, and they fill at least a third of its columns."""
        is_reusable = np.isin(units, self._grid_units).all() and 3 * len(units) >= len(self._grid_units)
        if self._likelihood is None or not is_reusable:
            self.close()
            self._likelihood = self.enter_context(open_plan_likelihood(self._plan, self._program, units))
            self._grid_units = units
        return self._likelihood

    def evaluate_pairs(self, units: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Return each pair's log-likelihood and gradient. `units` must be sorted."""
        likelihood = self._open_grid(np.unique(units))
        rows = np.arange(len(units)) - np.searchsorted(units, units)
        columns = np.searchsorted(self._grid_units, units)
        # Unused cells are padded with values that the model accepts.
        grid = np.tile(values[0], (int(rows.max()) + 1, len(self._grid_units), 1))
        grid[rows, columns] = values
        log_lik, gradient = likelihood.evaluate_values(grid)
        return log_lik[rows, columns], gradient[rows, columns]


@contextmanager
def open_batched_likelihood(plan: Plan, program: Program, units: Ints) -> Iterator[BatchedLogLik]:
    """Open the log-likelihood of `units` as a function of eta. It is -inf where the model is undefined."""
    trial_count = np.bincount(plan.study.trials["unit"].to_numpy())[units].sum()
    repeated_units = np.tile(units, int(np.clip(_TRIALS_PER_SET // trial_count, 1, _MAX_UNIT_COPIES)))
    max_eta = np.where(plan.parameters.is_bounded, _MAX_ABS_ETA, np.inf)
    with open_plan_likelihood(plan, program, repeated_units) as likelihood:

        def evaluate_eta(eta: Floats) -> tuple[Floats, Floats]:
            flat_eta = eta.reshape(-1, eta.shape[-1]).clip(-max_eta, max_eta)
            set_count = -(-len(flat_eta) // len(repeated_units))
            sets = np.resize(flat_eta, (set_count, len(repeated_units), eta.shape[-1]))
            call_count = min(set_count, 1 + sets.size // _MAX_ETA_VALUES_PER_CALL)
            results = [likelihood.evaluate_eta(batch) for batch in np.array_split(sets, call_count)]
            log_lik, gradient = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
            log_lik = log_lik.ravel()[: len(flat_eta)].reshape(eta.shape[:-1])
            gradient = gradient.ravel()[: eta.size].reshape(eta.shape)
            return np.where(np.isfinite(log_lik), log_lik, -np.inf), gradient

        yield evaluate_eta
