"""Fitting a study, loading a saved fit and rewriting its report."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

import xarray as xr
from threadpoolctl import threadpool_limits

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_list
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.processes import ProcessError
from trialwise.inference.cmdstan.program import Program, load_program
from trialwise.inference.likelihood.simulation import simulate_predictive_scores
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.inference.mcmc.sampling import SamplingResult, sample_posterior
from trialwise.inference.optimization.individual import DEFAULT_SEED, get_family_optimizer
from trialwise.inference.posterior import storage
from trialwise.io import directories
from trialwise.io.discovery import StudySource, TableSource
from trialwise.report.result import REPORT_FILENAME
from trialwise.spec.config import ConfigSource
from trialwise.study.plan import Plan
from trialwise.study.summary import summarize_study
from trialwise.workflows.context import load_or_create_seed, run_workflow
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.individual_fit import IndividualFit, fit_individuals
from trialwise.workflows.inputs import build_plan, read_study

_PREDICTIVE_REPLICATE_COUNT = 100


class _CommonOptions(TypedDict, total=False):
    """The keywords of ``estimate`` that do not affect its return type."""

    model: str | PathLike[str] | None
    participants: TableSource | None
    seed: int | None
    out: str | PathLike[str] | None
    overwrite: bool
    progress: Progress


class _Options(_CommonOptions, total=False):
    config: ConfigSource


@overload
def estimate(
    study: StudySource, *, config: None = ..., method: None = ..., **options: Unpack[_CommonOptions]
) -> Fit: ...
@overload
def estimate(study: StudySource, *, method: Literal["hierarchical"], **options: Unpack[_Options]) -> Fit: ...
@overload
def estimate(
    study: StudySource, *, method: Literal["individual"], **options: Unpack[_Options]
) -> IndividualFit: ...
@overload
def estimate(
    study: StudySource, *, method: str | None = ..., **options: Unpack[_Options]
) -> Fit | IndividualFit: ...
def estimate(
    study: StudySource,
    *,
    model: str | PathLike[str] | None = None,
    config: ConfigSource = None,
    participants: TableSource | None = None,
    method: str | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Fit | IndividualFit:
    """Fit a model to a study.

    Parameters
    ----------
    study : path, sequence of paths or DataFrame
        The trials.
    model : str or path, optional
        A model's name, or the path of a custom model's declaration.
    config : path, mapping or Config, optional
        The settings. ``model``, ``method`` and ``seed`` override them.
    participants : path or DataFrame, optional
        One row per participant, joined on the id.
    method : {"hierarchical", "individual"}, optional
        Hierarchical, unless the config specifies otherwise.
    seed : int, optional
        The same seed reproduces the fit.
    out : path, optional
        The output directory. With it, repeating an interrupted call resumes the fit.
    overwrite : bool
        Replace the output of an earlier run in ``out``.
    progress : Progress, optional
        Receives status messages. The default is silent.

    Returns
    -------
    Fit or IndividualFit
        According to ``method``. A ``Fit`` that has not converged is returned with a warning.

    Raises
    ------
    InputError
        If the files or settings are invalid. They are checked before the model is compiled.
    """
    settings = load_config(config, model=model, method=method, seed=seed)
    plan = build_plan(read_study(study, settings, participants), settings)
    result_class: type[Fit | IndividualFit] = Fit if plan.is_hierarchical else IndividualFit
    return run_workflow(
        result_class, lambda run: fit_plan(plan, run.checkpoint_directory, progress), out, overwrite, progress
    )


def fit_plan(plan: Plan, checkpoint_directory: Path | None, progress: Progress) -> Fit | IndividualFit:
    """Fit ``plan`` by its method. An interrupted fit resumes from the draws in ``checkpoint_directory``."""
    warning_messages = [f"Warning: {note}" for note in plan.study.notes]
    for line in (summarize_study(plan.study), *plan.format_summary(), *warning_messages):
        progress.log_message(line)
    program = load_program(plan.model.stan_file, progress)
    if (seed := plan.config.seed) is None:
        uses_family_optimizer = get_family_optimizer(plan) and not plan.is_hierarchical
        seed = DEFAULT_SEED if uses_family_optimizer else load_or_create_seed(checkpoint_directory)
    # The matrices are small, and a single BLAS thread sums in the same order on every run.
    with threadpool_limits(1):
        if not plan.is_hierarchical:
            return replace(fit_individuals(plan, program, seed, progress), study=plan.study)
        plan = replace(plan, config=plan.config.model_copy(update={"seed": seed}))
        threads = plan.config.sampler.threads
        sampling_program = program if threads == 1 else load_program(plan.model.stan_file, progress, threads)
        sample = sample_posterior(plan, program, sampling_program, seed, checkpoint_directory, progress)
        progress.start("Simulating from the fit")
        return build_fit(plan, program, sample, seed)


def build_fit(plan: Plan, program: Program, sample: SamplingResult, seed: int) -> Fit:
    """Combine the draws with their posterior predictive scores and, if the model has any, time courses."""
    values = plan.parameters.to_sampled_values(sample.draws.thin_eta(_PREDICTIVE_REPLICATE_COUNT))
    replicates, notes = None, plan.study.notes
    try:
        replicates = simulate_predictive_scores(plan, program, values, seed)
    except (InputError, ProcessError) as error:
        notes += (f"There are no posterior predictive checks. {error}",)
    tree = storage.build_tree(plan, sample, replicates, notes, program.cmdstan_version)
    if plan.model.has_time_courses:
        means, _ = compute_trial_moments(program, plan.parameters, plan.options, plan.study.trials, values)
        tree[storage.TRIAL_MEANS_GROUP] = xr.DataTree(storage.frame_to_dataset(means, "row"))
    return Fit(tree)


def load(folder: str | PathLike[str]) -> Fit | IndividualFit:
    """Load a saved fit.

    Parameters
    ----------
    folder : path
        An output directory of ``estimate`` or of a fit's ``save``, by either method.

    Returns
    -------
    Fit or IndividualFit

    Raises
    ------
    InputError
        If it contains no fit, or the fit's file is damaged or has a newer format.
    """
    directory = Path(folder).expanduser()
    if (directory / directories.POSTERIOR_FILENAME).is_file():
        return Fit(storage.read_tree(directory))
    if (directory / directories.INDIVIDUAL_FIT_FILENAME).is_file():
        return IndividualFit.from_directory(directory)
    raise InputError(f"{directory} holds no fit. Specify an output directory of `trialwise estimate`.")


def write_report(folder: str | PathLike[str], *, figures: str | None = None) -> Path:
    """Rewrite report.html and tables/*.tex from a saved fit, without refitting.

    Parameters
    ----------
    folder : path
        The output directory of a hierarchical fit.
    figures : {"pdf", "svg"}, optional
        Also save each plot in figures/, in this format.

    Returns
    -------
    Path
        The path of report.html.
    """
    # Imported here, so that loading a fit does not import matplotlib.
    from trialwise.report.figures import FIGURE_FORMATS, render_figure

    if figures is not None and figures.lower() not in FIGURE_FORMATS:
        raise InputError(f"Figures cannot be saved as {figures!r}. Choose {' or '.join(FIGURE_FORMATS)}.")
    directory = Path(folder).expanduser()
    fit = load(directory)
    if not isinstance(fit, Fit):
        raise InputError(
            f"{directory} contains individual maximum-likelihood fits, which have no report. Their estimates "
            "are in fits.csv and tables/fits.tex. For a report, fit the study without `--method individual`."
        )
    files = fit.render_report_files()
    if figures:
        for plot in fit.report.plots:
            files[f"figures/{plot.name}.{figures.lower()}"] = render_figure(plot.figure, figures.lower())
    _add_to_manifest(directory, set(files))
    for name, content in files.items():
        with directories.translate_write_errors(directory / name):
            (directory / name).parent.mkdir(exist_ok=True)
        with directories.atomic_write(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    return directory / REPORT_FILENAME


def _add_to_manifest(directory: Path, names: set[str]) -> None:
    """Register files before they are written, so that an interruption leaves no unmanaged file."""
    with directories.translate_write_errors(directory):
        managed_files = directories.read_manifest(directory)
    if managed_files is None:
        # A copy without a manifest gets no new one, so that --overwrite still refuses to replace it.
        return
    if unmanaged_files := sorted(name for name in names - managed_files if (directory / name).exists()):
        raise InputError(
            f"{directory} contains files that trialwise did not write, and would now replace: "
            f"{format_list(unmanaged_files)}. Move or rename them."
        )
    directories.write_manifest(directory, names)
