"""``trialwise.power``: power analysis by simulation, over a grid of design sizes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from os import PathLike
from typing import Any

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_list
from trialwise.replicates.executors import ReplicateRun
from trialwise.spec.config import Config
from trialwise.spec.settings import PowerSettings
from trialwise.workflows.context import OptionalDirectory, RunContext, run_workflow
from trialwise.workflows.experiments.generators import ConfiguredGenerator, SimulatedDataset
from trialwise.workflows.experiments.replicate_fit import EffectSummarizer, compute_true_effects
from trialwise.workflows.experiments.result import tabulate_replicates
from trialwise.workflows.experiments.sources import ExperimentSource, load_experiment_source
from trialwise.workflows.power.replicate import DesignSize, PowerReplicateKey, PowerTask, resize_config
from trialwise.workflows.power.result import Power
from trialwise.workflows.simulation.api import get_simulation_settings

MAX_POWER_REPLICATES = 50_000
# A fit holds the draws of every participant in memory.
MAX_POWER_PARTICIPANTS = 2000


def power(
    config: Config | Mapping[str, Any] | str | PathLike[str],
    *,
    model: str | PathLike[str] | None = None,
    participants: Sequence[int | Mapping[str, int]] | None = None,
    trials: Sequence[int] | None = None,
    threshold: float | None = None,
    replicates: int | None = None,
    sampling: str | None = None,
    seed: int | None = None,
    out: OptionalDirectory = None,
    overwrite: bool = False,
    keep: OptionalDirectory = None,
    scheduler: Any = None,
    cores: int | None = None,
    progress: Progress = SILENT,
) -> Power:
    """Estimate how often studies of each size detect the effects under ``[simulation]``. See docs/power.md.

    Arguments that are not None override the config's ``[power]``.

    Parameters
    ----------
    config : path or dict
        A config with ``[simulation]``.
    participants : sequence of int or mapping, optional
        Each entry is the size of every group, or a mapping from group names to sizes.
    trials : sequence of int, optional
        Trial counts per session, or per block for a family that fits blocks.
    threshold : float, optional
        The Bayes factor that counts as evidence.
    replicates : int, optional
        The number of studies per design with the effects, and also without them.
    sampling : {"approximate", "full"}, optional
        By default "approximate".
    model, seed, out, overwrite, keep, scheduler, cores, progress : optional
        As for ``recover``. A later run can reuse ``keep`` with a larger grid or another threshold.

    Returns
    -------
    Power
    """
    source = load_experiment_source(config, model, seed)
    if source.fit is not None or source.config.method != "hierarchical":
        raise InputError(
            "A power analysis needs a config for a hierarchical fit, with the smallest effects of interest "
            "under [simulation]. A saved fit's effects are too uncertain to plan with."
        )
    overrides = {"participants": participants, "trials": trials, "threshold": threshold, "sampling": sampling}
    settings = source.resolve_settings(PowerSettings, "power", replicates=replicates, **overrides)
    grid = build_size_grid(source.config, settings)
    _check_grid_limits(grid, settings)
    for size in grid:
        with _prefix_errors_with_size(size):
            resize_config(source.config, size)
    compute, seed = partial(_run_power_analysis, source, settings, grid), source.config.seed
    return run_workflow(
        Power, compute, out, overwrite, progress, seed=seed, keep=keep, scheduler=scheduler, cores=cores
    )


def _run_power_analysis(
    source: ExperimentSource, settings: PowerSettings, grid: list[DesignSize], context: RunContext
) -> Power:
    generator = source.build_generator(context.progress)
    context.progress.start("Checking each design", len(grid))
    summarizers, labels, has_true_effects = {}, {}, False
    for size in grid:
        dataset = _simulate_example_dataset(generator.config, size)
        plan, summarizers[size] = dataset.plan, EffectSummarizer.from_plan(dataset.plan)
        trials = size.trials or round(len(plan.study.trials) / len(plan.study.units))
        labels[size] = {"groups": size.label, "total_participants": size.participant_count, "trials": trials}
        has_true_effects |= bool(compute_true_effects(dataset).any())
        context.progress.advance()
    count, conditions = settings.replicates, (True, False) if has_true_effects else (False,)
    size_clause = f"each of {len(grid)} sizes" if len(grid) > 1 else "1 size"
    effect_clause = f"{count} studies have the effects under `[simulation]`, and " if has_true_effects else ""
    description = (
        f"The model is {plan.model.name}, with the design {plan.design.formula}.",
        f"For {size_clause}, {effect_clause}{count} studies have no effect.",
        *_describe_assumed_sds(generator.config),
    )
    context.progress.log_message(" ".join(description))
    run = context.run_tasks(
        PowerTask(generator.config, remove_true_effects(generator.config), summarizers, settings.sampling),
        [(size, condition, n) for n, size, condition in product(range(1, count + 1), grid, conditions)],
        ("power", generator.identity, settings.sampling),
    )
    return Power(
        config=source.config.model_copy(update={"seed": context.seed, "power": settings}),
        sampling=settings.sampling,
        simulation_description=description,
        replicates=tabulate_replicates(
            run, settings.sampling, lambda key: labels[key[0]] | {"planted": key[1], "replicate": key[2]}
        ),
        threshold=settings.threshold,
        raw_estimates=_tabulate_estimates(run, summarizers, labels),
    )


def build_size_grid(config: Config, settings: PowerSettings) -> list[DesignSize]:
    """Cross the group sizes with the trial counts, in ascending order of participants."""
    defaults = {name: group.participants for name, group in get_simulation_settings(config).groups.items()}
    group_sizes = []
    for entry in settings.participants or [defaults]:
        counts = dict.fromkeys(defaults, entry) if isinstance(entry, int) else entry
        if unknown_groups := sorted(counts.keys() - defaults.keys()):
            raise InputError(
                f"Config setting `power.participants` names {format_list(unknown_groups)}, but [simulation] "
                f"has the groups {format_list(defaults)}."
            )
        group_sizes.append(tuple((defaults | counts).items()))
    trial_counts: list[int | None] = [*sorted(settings.trials)] or [None]
    sizes = dict.fromkeys(DesignSize(*pair) for pair in product(group_sizes, trial_counts))
    return sorted(sizes, key=lambda size: size.participant_count)


def remove_true_effects(config: Config) -> Config:
    """Remove the fixed effects and slopes, and keep the random effects."""
    values = config.model_dump()
    for truth in values["simulation"]["parameters"].values():
        truth |= {"effects": {}, "slopes": {}}
    return Config.parse(values)


def _describe_assumed_sds(config: Config) -> list[str]:
    """State the SDs, which affect power as much as the effects do, and which a config may omit."""
    sds = [
        f"{truth.sd:g} for {name}"
        for name, truth in get_simulation_settings(config).parameters.items()
        if truth.effects or truth.slopes
    ]
    return [f"The assumed SD between participants (probit scale) is {', '.join(sds)}."] if sds else []


def _check_grid_limits(grid: list[DesignSize], settings: PowerSettings) -> None:
    if (count := grid[-1].participant_count) > MAX_POWER_PARTICIPANTS:
        raise InputError(
            f"The largest design has {count:,} participants, and the maximum is {MAX_POWER_PARTICIPANTS:,}."
        )
    if (count := 2 * len(grid) * settings.replicates) > MAX_POWER_REPLICATES:
        raise InputError(
            f"That is {count:,} simulated studies, and the maximum is {MAX_POWER_REPLICATES:,}. Use a "
            "smaller grid or fewer replicates."
        )


@contextmanager
def _prefix_errors_with_size(size: DesignSize) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        prefix = f"With {size.label} participants" + (f" and {size.trials} trials" if size.trials else "")
        raise InputError(*(f"{prefix}: {message}" for message in error.errors)) from None


def _simulate_example_dataset(config: Config, size: DesignSize) -> SimulatedDataset:
    with _prefix_errors_with_size(size):
        dataset = ConfiguredGenerator(resize_config(config, size)).simulate_dataset(0)
    if not dataset.plan.design.effects:
        raise InputError(
            "The design has no effect to detect. Give [simulation] a second group, a second session, or a "
            "covariate that the `formula` names."
        )
    return dataset


def _tabulate_estimates(
    run: ReplicateRun[PowerReplicateKey],
    summarizers: Mapping[DesignSize, EffectSummarizer],
    labels: Mapping[DesignSize, Mapping[str, object]],
) -> pd.DataFrame:
    tables = []
    for size, has_true_effects in product(summarizers, (True, False)):
        key = (size, has_true_effects)
        subset = tuple(replicate for replicate in run.succeeded if replicate.task[:2] == key)
        if numbers := [replicate.task[2] for replicate in subset]:
            rows = summarizers[size].tabulate_replicates(ReplicateRun(subset).stack("effects"), numbers)
            label_row = pd.DataFrame([{**labels[size], "planted": has_true_effects}])
            tables.append(label_row.merge(rows, how="cross"))
    return pd.concat(tables, ignore_index=True)
