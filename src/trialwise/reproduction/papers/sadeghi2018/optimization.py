"""Multi-start optimization of every variant, and its refits to bootstrap resamples."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import TrialwiseError
from trialwise.base.progress import Progress
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS
from trialwise.replicates.executors import ReplicateRun
from trialwise.replicates.runner import derive_seed
from trialwise.reproduction.papers.sadeghi2018.objective import (
    GroupFitProblem,
    GroupMeanObjective,
    convert_to_start,
    scale_starts,
    swap_rates,
)
from trialwise.workflows.context import RunContext

_SCREENING_ITERATIONS = 50
_REFINED_START_COUNT = 6
# Two results this close in BIC count as one minimum.
_BIC_TOLERANCE = 0.5
# The number of resamples that one job refits together.
_RESAMPLE_BATCH_SIZE = 20

type _Arrays = dict[str, Floats]


@dataclass(frozen=True)
class Minimum:
    """A variant's best fit, which ``start_count`` starts reached. The rates in ``values`` are unordered."""

    values: dict[str, float]
    objective_value: float
    observation_count: int
    start_count: int

    @property
    def bic(self) -> float:
        return float(_compute_bic(self.objective_value, len(self.values), self.observation_count))

    @property
    def sse(self) -> float:
        return float(self.observation_count * np.exp(-2 * self.objective_value / self.observation_count))


def _compute_bic(log_lik: Floats | float, parameter_count: int, observation_count: Ints | int) -> Floats:
    """Compute N ln(SSE / N) + p ln N."""
    return np.asarray(parameter_count * np.log(observation_count) - 2 * log_lik)


def _open_objective(problem: GroupFitProblem, variant: str) -> GroupMeanObjective:
    return GroupMeanObjective(problem, variant, problem.means.compute_means()[None])


def _make_set_indices(points: Floats) -> Ints:
    """Assign every point to the only set of means that ``_open_objective`` has."""
    return np.zeros(len(points), dtype=np.int64)


def _refine_best_starts(objective: GroupMeanObjective, starts: Floats, log_liks: Floats) -> _Arrays:
    best = starts[np.argsort(-np.nan_to_num(log_liks, nan=-np.inf), kind="stable")[:_REFINED_START_COUNT]]
    values, log_liks = objective.refine_starts(_make_set_indices(best), best)
    return {"values": values, "log_liks": log_liks}


def _fit_from_random_starts(problem: GroupFitProblem, count: int, variant: str, seed: int) -> _Arrays:
    with _open_objective(problem, variant) as objective:
        unit_points = qmc.Halton(len(objective.parameters.free), rng=seed).random(count)
        starts = scale_starts(objective.parameters, unit_points)
        screened = objective.screen_starts(_make_set_indices(starts), starts, _SCREENING_ITERATIONS)
        return _refine_best_starts(objective, *screened)


def _fit_from_other_variants(
    problem: GroupFitProblem, minima: Mapping[str, Minimum], variant: str, seed: int
) -> _Arrays:
    orderings = (dict, swap_rates) if COUPLING_VARIANTS[variant].rate_coupling == "one" else (dict,)
    with _open_objective(problem, variant) as objective:
        points = [
            convert_to_start(apply_ordering(minimum.values), source, objective.parameters)
            for source, minimum in minima.items()
            for apply_ordering in orderings
            if source != variant
        ]
        starts = np.array(points)
        log_liks, _ = objective.evaluate(_make_set_indices(starts), starts)
        return _refine_best_starts(objective, starts, log_liks)


def _collect_minima(problem: GroupFitProblem, *runs: ReplicateRun[str]) -> dict[str, Minimum]:
    if failures := [run.failure_note for run in runs if run.failed]:
        raise TrialwiseError(f"Fitting the variants failed. {failures[0]}")
    minima, observation_count = {}, int((~np.isnan(problem.means.compute_means())).sum())
    for index, variant in enumerate(problem.variants):
        values = np.concatenate([run.replicates[index].values["values"] for run in runs])
        log_liks = np.concatenate([run.replicates[index].values["log_liks"] for run in runs])
        best = zip(problem.build_parameters(variant).names, values[log_liks.argmax()].tolist(), strict=True)
        start_count = int((log_liks > log_liks.max() - _BIC_TOLERANCE / 2).sum())
        minima[variant] = Minimum(dict(best), log_liks.max(), observation_count, start_count)
    return minima


def fit_variants(problem: GroupFitProblem, start_count: int, context: RunContext) -> dict[str, Minimum]:
    """Fit from random starts, then from the other variants' fits, so that none is worse than a nested one."""
    variants, identity = problem.variants, (problem.means, problem.plan.options, start_count)
    fit_variant = partial(_fit_from_random_starts, problem, start_count)
    first_run = context.run_tasks(fit_variant, variants, ("random starts", identity), "Fitting the variants")
    refit_variant = partial(_fit_from_other_variants, problem, _collect_minima(problem, first_run))
    activity = "Starting each from the others' results"
    second_run = context.run_tasks(refit_variant, variants, ("other variants", identity, variants), activity)
    return _collect_minima(problem, first_run, second_run)


def _refit_batch(
    problem: GroupFitProblem, minima: Mapping[str, Minimum], seed: int, task: tuple[str, int, int], _: int
) -> _Arrays:
    variant, start_index, stop_index = task
    # The seed depends only on the index, so that every variant is fitted to the same resamples.
    rngs = (np.random.default_rng(derive_seed(seed, index)) for index in range(start_index, stop_index))
    mean_sets = np.array([problem.means.resample_means(rng) for rng in rngs])
    start = np.array([list(minima[variant].values.values())])
    with _open_objective(problem, variant) as objective:
        curvature = objective.compute_curvatures(_make_set_indices(start), start)
    with GroupMeanObjective(problem, variant, mean_sets) as objective:
        starts, curvatures = (array.repeat(len(mean_sets), axis=0) for array in (start, curvature))
        values, log_liks = objective.refine_starts(np.arange(len(mean_sets)), starts, curvatures)
        return {"values": values, "bic": _compute_bic(log_liks, start.size, objective.observation_counts)}


def refit_resamples(
    problem: GroupFitProblem,
    minima: Mapping[str, Minimum],
    resample_counts: Mapping[str, int],
    seed: int,
    checkpoint_directory: Path | None,
    progress: Progress,
) -> dict[str, _Arrays]:
    """Return each variant's ``values`` and ``bic`` in its first ``resample_counts[variant]`` resamples."""
    tasks = [
        (variant, start_index, min(start_index + _RESAMPLE_BATCH_SIZE, count))
        for variant, count in resample_counts.items()
        for start_index in range(0, count, _RESAMPLE_BATCH_SIZE)
    ]
    run = RunContext(seed, checkpoint_directory, progress=progress).run_tasks(
        partial(_refit_batch, problem, minima, seed),
        tasks,
        ("bootstrap", problem.means, problem.plan.options, minima),
        "Refitting resamples of the participants",
    )
    if run.failed:
        raise TrialwiseError(f"The bootstrap failed. {run.failure_note}")
    return {
        variant: {
            name: np.concatenate([batch.values[name] for batch in run.replicates if batch.task[0] == variant])
            for name in ("values", "bic")
        }
        for variant, count in resample_counts.items()
        if count
    }
