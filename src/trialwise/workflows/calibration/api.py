"""``trialwise.calibrate``: simulation-based calibration."""

from functools import partial
from os import PathLike
from typing import Any

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.spec.settings import CalibrationSettings
from trialwise.workflows.calibration import ranks
from trialwise.workflows.calibration.result import Calibration
from trialwise.workflows.context import OptionalDirectory, RunContext, run_workflow
from trialwise.workflows.experiments.result import describe_generator, tabulate_replicates
from trialwise.workflows.experiments.sources import ExperimentInput, ExperimentSource, load_experiment_source


def calibrate(
    source: ExperimentInput,
    *,
    model: str | PathLike[str] | None = None,
    replicates: int | None = None,
    sampling: str | None = None,
    seed: int | None = None,
    out: OptionalDirectory = None,
    overwrite: bool = False,
    keep: OptionalDirectory = None,
    scheduler: Any = None,
    cores: int | None = None,
    progress: Progress = SILENT,
) -> Calibration:
    """Run simulation-based calibration on studies drawn from the priors. See docs/calibrate.md.

    Parameters
    ----------
    source : config, fit or path
        A config with ``[simulation]``, or a fit or its directory. It provides the design and the priors.
    model, replicates, seed : optional
        Override the config, as ``sampling`` does.
    sampling : {"short", "full", "approximate"}, optional
        By default "short".
    out, overwrite, keep, scheduler, cores, progress : optional
        As for ``recover``.

    Returns
    -------
    Calibration
    """
    experiment = load_experiment_source(source, model, seed)
    settings = experiment.resolve_settings(
        CalibrationSettings, "calibration", replicates=replicates, sampling=sampling
    )
    if experiment.config.method != "hierarchical":
        raise InputError("Individual fits have no posterior to calibrate. Try `trialwise recover`.")
    compute, seed = partial(run_calibration, experiment, settings, None), experiment.config.seed
    return run_workflow(
        Calibration, compute, out, overwrite, progress, seed=seed, keep=keep, scheduler=scheduler, cores=cores
    )


def run_calibration(
    experiment: ExperimentSource,
    settings: CalibrationSettings,
    plan_transform: ranks.PlanTransform | None,
    context: RunContext,
) -> Calibration:
    """Run the replicates. ``plan_transform`` changes the fitted model, but not the simulating one."""
    generator = experiment.build_generator(context.progress)
    description = f"The model is {describe_generator(generator)}. The true values are drawn from its priors."
    plan = generator.build_plan(generator.example_study)
    plan = plan_transform(plan) if plan_transform else plan
    context.progress.log_message(description)
    run = context.run_tasks(
        partial(ranks.run_calibration_replicate, generator, plan_transform, settings.sampling),
        range(1, settings.replicates + 1),
        ("calibration", generator.identity, plan.model.theta_names, settings.sampling),
    )
    return Calibration(
        config=experiment.config.model_copy(update={"seed": context.seed, "calibration": settings}),
        sampling=settings.sampling,
        simulation_description=(description,),
        replicates=tabulate_replicates(run, settings.sampling, lambda number: {"replicate": number}),
        quantities=ranks.list_ranked_quantities(plan),
        rank_array=run.stack("ranks"),
    )
