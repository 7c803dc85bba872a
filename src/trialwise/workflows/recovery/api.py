"""``trialwise.recover``: parameter recovery, and model recovery across several candidate models."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_list
from trialwise.families.registry import find_configured_model, load_config
from trialwise.replicates.executors import ReplicateRun
from trialwise.spec.config import Config
from trialwise.spec.design.cells import format_cell_label
from trialwise.spec.model import Model
from trialwise.spec.settings import RecoverySettings
from trialwise.study.plan import Plan
from trialwise.workflows.context import OptionalDirectory, RunContext, run_workflow
from trialwise.workflows.experiments.generators import DataGenerator
from trialwise.workflows.experiments.replicate_fit import EffectSummarizer
from trialwise.workflows.experiments.result import describe_generator, tabulate_replicates
from trialwise.workflows.experiments.sources import ExperimentInput, ExperimentSource, load_experiment_source
from trialwise.workflows.recovery.metrics import select_model
from trialwise.workflows.recovery.replicate import ESTIMATE_COLUMNS, RecoveryTask
from trialwise.workflows.recovery.result import Recovery


def recover(
    source: ExperimentInput | Sequence[ExperimentInput],
    *,
    model: str | PathLike[str] | None = None,
    models: Sequence[str] | None = None,
    replicates: int | None = None,
    sampling: str | None = None,
    seed: int | None = None,
    out: OptionalDirectory = None,
    overwrite: bool = False,
    keep: OptionalDirectory = None,
    scheduler: Any = None,
    cores: int | None = None,
    progress: Progress = SILENT,
) -> Recovery:
    """Simulate studies, fit them and compare the estimates with the true values. See docs/recover.md.

    Parameters
    ----------
    source : config, fit, path or a sequence of these
        A config with ``[simulation]``, or a fit or its directory. With several, every model is fitted to
        the studies of every source, which adds model recovery.
    models : sequence of str, optional
        Candidate models for model recovery under one config.
    model, replicates, seed : optional
        Override the config, as ``models`` and ``sampling`` do. ``replicates`` counts studies per model.
    sampling : {"full", "short", "approximate"}, optional
        By default "full".
    out, overwrite : optional
        The output directory, and whether to replace it. With ``out``, an interrupted call can resume.
    keep : path, optional
        A checkpoint directory that later runs reuse, such as one with more replicates.
    scheduler, cores : optional
        A Dask scheduler's address, cluster or Client; without it, the number of local cores to use.
    progress : Progress
        Receives progress messages. By default, nothing is printed.

    Returns
    -------
    Recovery
    """
    inputs = source if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    sources = [load_experiment_source(item, model, seed) for item in inputs]
    if not sources:
        raise InputError("Name at least one config or fit.")
    config, seed = sources[0].config, sources[0].config.seed
    if models is None and (sources[0].fit is not None or len(sources) > 1 or model is not None):
        # These arguments select the models, and so override `recovery.models`.
        models = []
    settings = sources[0].resolve_settings(
        RecoverySettings, "recovery", replicates=replicates, sampling=sampling, models=models
    )
    candidates = resolve_candidate_models(sources, settings.models)
    if config.method != "hierarchical" and settings.sampling != "full":
        raise InputError("Individual fits are not sampled. Omit `--sampling`.")
    if len(candidates) > 1 and settings.sampling == "approximate":
        raise InputError("Approximate fits cannot compare models. For speed, use `--sampling short`.")

    def run_recovery(context: RunContext) -> Recovery:
        generators = {name: candidate.build_generator(progress) for name, candidate in candidates.items()}
        # One dataset per model raises the errors that would otherwise fail every replicate.
        plans = {name: generator.simulate_dataset(0).plan for name, generator in generators.items()}
        if len(plans) > 1:
            _check_candidates_comparable(generators, plans)
        description = _describe_recovery(generators)
        progress.log_message(" ".join(description))
        summarizers = {
            name: EffectSummarizer.from_plan(plan) for name, plan in plans.items() if plan.is_hierarchical
        }
        identities = [(name, generator.identity) for name, generator in generators.items()]
        run = context.run_tasks(
            RecoveryTask(generators, summarizers, settings.sampling),
            [(name, number) for number in range(1, settings.replicates + 1) for name in candidates],
            ("recovery", identities, settings.sampling),
        )
        return Recovery(
            config=config.model_copy(update={"seed": context.seed, "recovery": settings}),
            sampling=settings.sampling,
            simulation_description=description,
            replicates=tabulate_replicates(
                run, settings.sampling, lambda task: {"model": task[0], "replicate": task[1]}
            ),
            participant_counts={name: len(plan.study.participants) for name, plan in plans.items()},
            raw_tables=_build_raw_tables(run, plans, summarizers),
        )

    run_and_save = partial(run_workflow, seed=seed, keep=keep, scheduler=scheduler, cores=cores)
    return run_and_save(Recovery, run_recovery, out, overwrite, progress)


def resolve_candidate_models(
    sources: Sequence[ExperimentSource], models: Sequence[str]
) -> dict[str, ExperimentSource]:
    """Return the source of each candidate by its model's name. Duplicate names are numbered."""
    if models and (len(sources) > 1 or sources[0].fit is not None):
        raise InputError(
            "`--models` requires a single config. To recover models at their estimates, fit each of them, "
            "and name all the output directories."
        )
    if models:
        sources = [ExperimentSource(config, None) for config in _build_configs(sources[0].config, models)]
    matches = [find_configured_model(source.config) for source in sources]
    if len(families := {family.name for family, _ in matches}) > 1:
        raise InputError(f"Models of different tasks cannot be compared: {format_list(sorted(families))}.")
    if len({source.config.method for source in sources}) > 1:
        raise InputError("Some sources are hierarchical and some individual. Use one method for all.")
    names = [model.name for _, model in matches]
    return {
        f"{name} ({names[: index + 1].count(name)})" if names.count(name) > 1 else name: sources[index]
        for index, name in enumerate(names)
    }


def _build_configs(config: Config, model_names: Sequence[str]) -> list[Config]:
    """Build one config per model, without the settings that only the other models have."""
    configs = [load_config(config, model=name) for name in model_names]
    models = [find_configured_model(candidate)[1] for candidate in configs]
    if len({model.name for model in models}) < len(models):
        raise InputError(f"`--models` names a model twice: {format_list(model_names)}.")
    setting_names = [_get_setting_names(model, config) for model in models]

    def drop_keys(settings: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key not in keys}

    filtered_configs = []
    for candidate, model, valid_names in zip(configs, models, setting_names, strict=True):
        # A name that no model has is retained, so that validation reports it.
        excluded = set().union(*setting_names) - valid_names
        values = candidate.model_dump()
        values |= {"model": model.name, "free": list(drop_keys(dict.fromkeys(candidate.free), excluded))}
        values |= {table: drop_keys(values[table], excluded) for table in ("fixed", "bounds", "options")}
        for table in ("priors", "simulation"):
            values[table]["parameters"] = drop_keys(values[table]["parameters"], excluded)
        filtered_configs.append(Config.parse(values))
    return filtered_configs


def _get_setting_names(model: Model, config: Config) -> set[str]:
    """Return the names of the model's options and parameters."""
    options = {name: value for name, value in config.options.items() if name in model.options.model_fields}
    variant = model.select_variant(model.options.parse(options, "options"))
    return {*model.options.model_fields, *(parameter.name for parameter in variant.parameters)}


def _check_candidates_comparable(generators: Mapping[str, DataGenerator], plans: Mapping[str, Plan]) -> None:
    for name, plan in plans.items():
        is_scored = {
            candidate: generator.build_plan(plan.study).encoded_trials.is_scored
            for candidate, generator in generators.items()
        }
        for first, second in combinations(is_scored, 2):
            if not np.array_equal(is_scored[first], is_scored[second]):
                raise InputError(
                    f"{first} and {second} score different trials of a study simulated by {name}, so they "
                    "cannot be compared. Give them the same `[options]`."
                )


def _describe_recovery(generators: Mapping[str, DataGenerator]) -> tuple[str, ...]:
    origins = dict.fromkeys(generator.truth_description for generator in generators.values())
    truth_sentence = f"The true values are {', or '.join(origins)}."
    first_model = describe_generator(next(iter(generators.values())))
    if len(generators) == 1:
        return f"The model is {first_model}.", truth_sentence
    candidate_sentence = f"Each of {', '.join(generators)} simulates in turn, and all are fitted."
    return f"The first model is {first_model}.", candidate_sentence, truth_sentence


def _tabulate_estimates(numbers: list[int], labels: pd.DataFrame, plan: Plan, values: Floats) -> pd.DataFrame:
    rows = pd.DataFrame({"replicate": numbers}).merge(labels, how="cross")
    rows = rows.merge(pd.DataFrame({"parameter": plan.reported_parameters.names}), how="cross")
    return rows.join(pd.DataFrame(values.reshape(-1, len(ESTIMATE_COLUMNS)), columns=ESTIMATE_COLUMNS))


def _build_raw_tables(
    run: ReplicateRun[tuple[str, int]], plans: Mapping[str, Plan], summarizers: Mapping[str, EffectSummarizer]
) -> dict[str, pd.DataFrame]:
    """Tabulate every replicate's values. Participants are numbered, so that no real ID is written."""
    parts: dict[str, dict[str, pd.DataFrame]] = {}
    for model, plan in plans.items():
        subset = ReplicateRun(tuple(replicate for replicate in run.succeeded if replicate.task[0] == model))
        if not (numbers := [replicate.task[1] for replicate in subset.replicates]):
            continue
        units = plan.study.unit_labels.assign(participant=plan.design.participant_index + 1)
        tables = {"individuals": _tabulate_estimates(numbers, units, plan, subset.stack("individuals"))}
        if plan.is_hierarchical:
            cells = pd.DataFrame({"cell": [format_cell_label(row) for row in plan.design.cells.records]})
            tables["groups"] = _tabulate_estimates(numbers, cells, plan, subset.stack("groups"))
            tables["effects"] = summarizers[model].tabulate_replicates(subset.stack("effects"), numbers)
        if len(plans) > 1:
            rows = [
                select_model(list(plans), replicate.values["scores"], replicate.values["reliable"])
                for replicate in subset.replicates
            ]
            choices = pd.concat(rows, keys=numbers, names=["replicate", None])
            tables["choices"] = choices.reset_index("replicate")
        for name, table in tables.items():
            parts.setdefault(name, {})[model] = table
    return {
        name: pd.concat(by_model, names=["model", None]).reset_index("model").reset_index(drop=True)
        for name, by_model in parts.items()
    }
