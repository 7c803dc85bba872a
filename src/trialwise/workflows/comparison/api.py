"""Estimating each participant's elpd under several fits of one study, by PSIS or by refitting."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd

from trialwise.base.errors import InputError, TrialwiseError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_count
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.posterior.group_level import GroupLevelDraws
from trialwise.replicates.executors import Replicate
from trialwise.replicates.runner import derive_seed
from trialwise.workflows.comparison.elpd import CandidateModel
from trialwise.workflows.comparison.folds import Fold, RefitSpec, assign_stratified_folds, refit_fold
from trialwise.workflows.comparison.inputs import FitSources, load_comparable_fits
from trialwise.workflows.comparison.result import Comparison
from trialwise.workflows.context import RunContext, run_workflow
from trialwise.workflows.estimation.fit import Fit

# Rows of people.csv, by model name and participant index.
type PointwiseRows = dict[tuple[str, int], dict[str, Any]]


def compare(
    fits: FitSources,
    *,
    out: str | PathLike[str] | None = None,
    refit: str = "needed",
    folds: int = 10,
    seed: int = 1,
    scheduler: Any = None,
    cores: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Comparison:
    """Compare models by their expected log predictive density (elpd) for held-out participants.

    Parameters
    ----------
    fits : iterable or mapping
        Hierarchical fits of the same trials, or their directories. The keys of a mapping name them.
    out : path, optional
        The output directory. If it is set, repeating an interrupted call resumes the refits.
    refit : {"needed", "all", "never"}
        Which participants to hold out by refitting. "needed" selects those with unreliable importance
        weights. The models are ranked only if every participant's value is reliable.
    folds : int
        Upper limit on the number of refits of each model.
    seed : int
        Seed of the importance sampling, the folds and the refits.
    scheduler : str, optional
        Address of a Dask scheduler for the refits.
    cores : int, optional
        Upper limit on the number of local cores.
    overwrite : bool
        Replace the output of an earlier run.
    progress : Progress, optional
        Receives progress updates.

    Returns
    -------
    Comparison
        The ranking of the models, and each participant's elpd and best model.

    Warns
    -----
    UserWarning
        If the models are not ranked, or a fit or refit did not converge.
    """
    if refit not in ("needed", "all", "never"):
        raise InputError(f"`refit` must be needed, all or never, not {refit!r}.")
    if folds < 2:
        raise InputError(f"Refitting needs at least 2 folds, not {folds}.")
    load_config(seed=seed)  # Validates the seed.
    compute = partial(_run_comparison, load_comparable_fits(fits), refit, folds)
    return run_workflow(
        Comparison, compute, out, overwrite, progress, seed=seed, scheduler=scheduler, cores=cores
    )


def _run_comparison(
    fits: Mapping[str, Fit], refit_mode: str, max_folds: int, context: RunContext
) -> Comparison:
    candidates = {
        name: CandidateModel.from_fit(fit, load_program(fit.parameters.model.stan_file, context.progress))
        for name, fit in fits.items()
    }
    rows, refit_errors = estimate_psis_rows(candidates, context), []
    if refit_mode != "never" and (folds := _plan_folds(fits, rows, refit_mode, max_folds, context)):
        specs = {name: RefitSpec.from_fit(fit) for name, fit in fits.items()}
        run = context.run_tasks(partial(refit_fold, specs), folds, ("folds", specs), "Refitting")
        for refit in run.replicates:
            name, held_out_indices = refit.task
            if refit.error is not None:
                refit_errors.append(f"A refit of {name} failed: {refit.error}")
            for index in held_out_indices:
                rows[name, index] |= _estimate_refit_row(candidates[name], index, refit)
    tables = [
        fit.study.participants.filter(["participant", "group"])
        .astype("str")
        .assign(model=name)
        .join(pd.DataFrame(rows[name, index] for index in range(len(fit.study.participants))))
        for name, fit in fits.items()
    ]
    return Comparison(fits, pd.concat(tables, ignore_index=True), context.seed, tuple(refit_errors))


def _run_psis_task(
    candidates: Mapping[str, CandidateModel], task: tuple[str, int], seed: int
) -> dict[str, Any]:
    name, participant_index = task
    return asdict(candidates[name].estimate_by_psis(participant_index, seed))


def estimate_psis_rows(candidates: Mapping[str, CandidateModel], context: RunContext) -> PointwiseRows:
    """Estimate the elpd of every model and participant by PSIS, locally and without checkpoints."""
    tasks = [
        (name, index)
        for name, candidate in candidates.items()
        for index in range(len(candidate.plan.study.participants))
    ]
    run = replace(context, checkpoint_directory=None, scheduler=None).run_tasks(
        partial(_run_psis_task, candidates), tasks, "held out by weights", "Holding out each participant"
    )
    if run.failed:
        raise TrialwiseError(f"The likelihood of some participants cannot be evaluated. {run.failure_note}")
    method_columns = {"method": "weights", "held_out": 1, "refit_converged": None}
    return {
        replicate.task: {column: value.item() for column, value in replicate.values.items()} | method_columns
        for replicate in run.replicates
    }


def _plan_folds(
    fits: Mapping[str, Fit], rows: PointwiseRows, refit_mode: str, max_folds: int, context: RunContext
) -> list[Fold]:
    folds: list[Fold] = []
    reason = ", whose importance weights are unreliable" if refit_mode == "needed" else ""
    for name, fit in fits.items():
        participants = fit.study.participants
        indices = [
            index
            for index in range(len(participants))
            if refit_mode == "all" or not rows[name, index]["reliable"]
        ]
        if indices:
            group_codes, _ = pd.factorize(participants.reindex(columns=["group"])["group"])
            model_folds = assign_stratified_folds(indices, group_codes, max_folds, context.seed)
            folds += [(name, fold) for fold in model_folds]
            context.progress.log_message(
                f"{name}: {format_count(len(model_folds), 'refit')} will hold out "
                f"{format_count(len(indices), 'participant')}{reason}. Each takes about as long as the fit."
            )
    return folds


def _estimate_refit_row(candidate: CandidateModel, index: int, refit: Replicate[Fold]) -> dict[str, Any]:
    fold_size = len(refit.task[1])
    if refit.error is not None:
        return {"method": "failed refit", "held_out": fold_size, "reliable": False}
    draws = GroupLevelDraws(*(refit.values[name] for name in vars(candidate.group_draws)))
    row = asdict(candidate.estimate_by_refit(index, draws, fold_size == 1, derive_seed(refit.seed, index)))
    # The Pareto k of the full fit is retained, because it shows why the participant was refitted.
    del row["pareto_k"]
    is_converged = bool(refit.values["converged"])
    return row | {"method": "refit", "held_out": fold_size, "refit_converged": is_converged}
