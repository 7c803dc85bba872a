"""The ``strategies`` workflow: Maddox et al.'s (2010) fit of every model to every participant and block."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from threadpoolctl import threadpool_limits

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.families.category.family import CategoryFamily
from trialwise.families.category.optimization.nested_fits import NestedFitter
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.optimization.individual import DEFAULT_SEED, build_fits_table
from trialwise.io.discovery import StudySource, TableSource
from trialwise.spec.config import Config, ConfigSource
from trialwise.study.study import Study
from trialwise.study.summary import summarize_study
from trialwise.workflows.context import RunContext, run_workflow
from trialwise.workflows.inputs import read_study
from trialwise.workflows.strategies import tables
from trialwise.workflows.strategies.likelihood_ratio_tests import bootstrap_tests, run_nested_tests
from trialwise.workflows.strategies.model_set import ModelSet
from trialwise.workflows.strategies.report import collect_warnings
from trialwise.workflows.strategies.result import StrategyResult


def strategies(
    study: StudySource,
    *,
    config: ConfigSource = None,
    participants: TableSource | None = None,
    blocks: list[str | int] | None = None,
    bootstrap: int | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    progress: Progress = SILENT,
) -> StrategyResult:
    """Fit every category model to every participant and block, and select the best. See docs/strategies.md.

    Parameters
    ----------
    study, config, participants, seed, overwrite, progress
        As for ``estimate``.
    blocks : list, optional
        The labels of the blocks to analyze. By default, all.
    bootstrap : int, optional
        The maximum number of resamples for each test whose chi-squared reference is not valid.
    out : path, optional
        The output directory. With it, repeating an interrupted call resumes the bootstrap.
    scheduler : str, optional
        The address of a Dask scheduler that runs the bootstrap.

    Returns
    -------
    StrategyResult
    """
    values = load_config(config, seed=seed).model_dump()
    if blocks is not None:
        values["exclude"]["only_blocks"] = blocks
    if bootstrap is not None:
        values["strategies"] = (values["strategies"] or {}) | {"bootstrap": bootstrap}
    settings = Config.parse(values | {"model": None, "own_model": None})
    compute = partial(analyze_strategies, read_study(study, settings, participants), settings)
    return run_workflow(StrategyResult, compute, out, overwrite, progress, scheduler=scheduler)


def analyze_strategies(study: Study, config: Config, context: RunContext) -> StrategyResult:
    if not isinstance(study.family, CategoryFamily):
        raise InputError(
            f"This is a {study.family.name} study, and `strategies` analyses only these: "
            f"{CategoryFamily.name}. Use `trialwise estimate`."
        )
    model_set, progress = ModelSet.from_study(study, config), context.progress
    seed = DEFAULT_SEED if config.seed is None else config.seed
    measures = tables.select_clinical_measures(study, config.clinical)
    notes = [*study.notes, *model_set.option_descriptions]
    for line in (summarize_study(study), *notes):
        progress.log_message(line)
    with threadpool_limits(1):
        fitter = NestedFitter(load_program(model_set.base_plan.model.stan_file, progress), seed, progress)
        plans = model_set.plans.items()
        by_model = {name: build_fits_table(plan, fitter.fit_plan(plan)) for name, plan in plans}
        fits, tests = tables.combine_fits(study, by_model), run_nested_tests(model_set, by_model)
        if model_set.settings.bootstrap:
            context = replace(context, configured_seed=seed)
            tests, failures = bootstrap_tests(tests, model_set, by_model, context)
            notes += failures
        units = tables.summarize_units(study, fits, by_model)
        raw_tables = {
            "fits": fits,
            "strategies": study.unit_labels.join(units),
            "counts": tables.count_strategies(study, fits),
            "tests": tests,
            "comparisons": tables.count_comparisons(study, by_model, tests),
            "means": tables.compute_cell_means(study, units),
            "group_tests": tables.run_group_tests(study, units),
            "accuracy_regression": tables.regress_accuracy(study, units),
            "decline_regression": tables.regress_decline(study, units, measures),
            "decision_bounds": tables.tabulate_bounds(model_set, by_model, units),
            "exclusions": study.exclusions,
        }
    resolved_config = model_set.resolve_config(config).model_copy(update={"seed": seed})
    notes += collect_warnings(study, raw_tables, config)
    return StrategyResult(study, resolved_config, raw_tables, tuple(notes))
