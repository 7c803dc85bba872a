"""The commands that analyse a study or a saved fit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import trialwise
from trialwise.cli import options
from trialwise.cli.terminal import open_terminal_progress, print_message, run_command


def run_estimate(
    study: options.StudyArgument,
    out: options.OutputDirectoryOption,
    model: options.ModelOption = None,
    config: options.ConfigOption = None,
    participants: options.ParticipantsOption = None,
    method: options.MethodOption = None,
    seed: options.SeedOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Fit a model, and report which of its parameters differ.

    If a run is interrupted, the same command resumes it. Exit status: 0 success, 2 bad input,
    3 results written but not converged.
    """
    inputs = {"model": model, "config": config, "participants": participants, "method": method}
    run_command(trialwise.estimate, study, **inputs, seed=seed, out=out, overwrite=overwrite)


def run_check(
    study: options.StudyArgument,
    out: Annotated[
        Path | None,
        Option("--out", metavar="CLEAN.csv", help="Write the study as read, in the standard columns."),
    ] = None,
    model: options.ModelOption = None,
    config: options.ConfigOption = None,
    participants: options.ParticipantsOption = None,
    method: options.MethodOption = None,
    prior_plot: Annotated[
        Path | None, Option("--prior-plot", metavar="FILE", help="Prior predictive plot, as PDF, SVG or PNG.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Show what was read, the design and the priors. Fits nothing."""
    inputs = {"model": model, "config": config, "participants": participants, "method": method}
    result = run_command(trialwise.check, study, **inputs, out=out, overwrite=overwrite)
    if prior_plot is not None:
        from trialwise.report.figures import save_figure

        with open_terminal_progress() as progress:
            save_figure(lambda: result.plot_priors(progress), prior_plot, overwrite)
        print_message(f"Wrote {prior_plot}")


def run_behavior(
    study: options.StudyArgument,
    out: options.OutputDirectoryOption,
    config: options.ConfigOption = None,
    participants: options.ParticipantsOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Score a study without a model, and run its Bayesian ANOVAs.

    With --participants, also describe each group, split the scores by the table's columns and
    correlate them with its measures.
    """
    inputs = {"config": config, "participants": participants}
    run_command(trialwise.behavior, study, **inputs, out=out, overwrite=overwrite)


def run_strategies(
    study: options.StudyArgument,
    out: options.OutputDirectoryOption,
    config: options.ConfigOption = None,
    participants: options.ParticipantsOption = None,
    block: Annotated[
        list[str] | None, Option("--block", metavar="LABEL", help="A block to analyse. Repeatable.")
    ] = None,
    bootstrap: Annotated[
        int | None, Option("--bootstrap", metavar="N", help="Maximum number of resamples per test.")
    ] = None,
    seed: options.SeedOption = None,
    scheduler: options.SchedulerOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Fit every decision-bound model to every participant and block, and count the best strategies.

    If a bootstrap is interrupted, the same command resumes it.
    """
    inputs = {"config": config, "participants": participants, "blocks": block or None}
    resampling = {"bootstrap": bootstrap, "seed": seed, "scheduler": scheduler}
    run_command(trialwise.strategies, study, **inputs, **resampling, out=out, overwrite=overwrite)


def run_import(
    file_format: Annotated[
        str, Argument(metavar="FORMAT", help="psytoolkit, pebl, jspsych, hbayesdm or reaches.")
    ],
    files: Annotated[list[Path], Argument(metavar="FILE...", help="The exports, or a directory of them.")],
    out: options.OutputStudyOption,
    stimuli: Annotated[
        Path | None,
        Option("--stimuli", metavar="FILE", help="The stimuli by trial, if the exports lack them."),
    ] = None,
    participants: options.ParticipantsOption = None,
    config: options.ConfigOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Convert a task program's exports to a study file."""
    from trialwise.study.summary import summarize_study

    study = trialwise.import_study(
        file_format,
        files,
        out,
        stimuli=stimuli,
        participants=participants,
        config=config,
        overwrite=overwrite,
    )
    for line in (summarize_study(study), *(f"Warning: {note}" for note in study.notes), f"Wrote {out}"):
        print_message(line)


def run_models(
    name: Annotated[str | None, Argument(metavar="[MODEL]", help="A name or a custom .toml file.")] = None,
) -> None:
    """List the models with their parameters, bounds, priors and citations."""
    from trialwise.workflows.model_catalog import ModelCatalog

    run_command(ModelCatalog, name)


def run_report(
    directory: options.FitArgument,
    figures: Annotated[
        str | None, Option("--figures", metavar="FORMAT", help="Also save each plot, as pdf or svg.")
    ] = None,
) -> None:
    """Write a fit's report.html and LaTeX tables again, without refitting."""
    print_message(f"The report is {trialwise.write_report(directory, figures=figures)}.")
    if figures:
        print_message(f"The figures are in {directory / 'figures'}.")


def run_reproduce(
    paper: Annotated[
        str, Argument(metavar="PAPER", help="Its first author and year, as in docs/reproduce.md.")
    ],
    out: options.OutputDirectoryOption,
    data: Annotated[
        Path | None, Option("--data", metavar="STUDY", help="A study in the paper's design.")
    ] = None,
    participants: options.ParticipantsOption = None,
    config: Annotated[
        Path | None, Option("--config", metavar="FILE", help="Settings that override the paper's.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Use the paper's quick preset, if it has one.")] = False,
    seed: options.SeedOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Reproduce a paper's tables and figures, and compare them with its published values.

    Without --data, the study is simulated from the published estimates. If a run is interrupted, the same
    command resumes it. Exit status: 0 success, 2 bad input, 3 results written but not converged.
    """
    inputs = {"data": data, "participants": participants, "config": config}
    run_command(trialwise.reproduce, paper, **inputs, quick=quick, seed=seed, out=out, overwrite=overwrite)


def run_compare(
    directories: Annotated[
        list[Path], Argument(metavar="DIR...", help="Results directories of different models on one study.")
    ],
    out: options.OptionalOutputOption = None,
    refit: Annotated[
        str, Option("--refit", metavar="WHEN", help="Refit without participants: needed, all or never.")
    ] = "needed",
    folds: Annotated[int, Option("--folds", metavar="N", help="Maximum number of refits per model.")] = 10,
    seed: options.SeedOption = 1,
    scheduler: options.SchedulerOption = None,
    cores: options.CoresOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Rank models by how well they predict held-out participants.

    Where importance weights are unreliable, the model is refitted without those participants.
    Exit status: 0 success, 2 bad input, 3 not ranked, or ranked from a fit that did not converge.
    """
    refitting = {"refit": refit, "folds": folds, "seed": seed, "scheduler": scheduler, "cores": cores}
    run_command(trialwise.compare, directories, **refitting, out=out, overwrite=overwrite)


def run_regressors(
    directory: options.FitArgument,
    out: Annotated[
        Path | None, Option("--out", metavar="DIR", help="The directory to create, if not DIR/regressors.")
    ] = None,
    draws: Annotated[
        int | None, Option("--draws", metavar="N", help="Maximum number of draws to average.")
    ] = None,
    modulator: Annotated[
        list[str] | None,
        Option("--modulator", metavar="NAME", help="A regressor for the events files. Repeatable."),
    ] = None,
    task: Annotated[
        str | None, Option("--task", metavar="LABEL", help="The BIDS `task-` label of the scans.")
    ] = None,
    duration: Annotated[float, Option("--duration", metavar="SECONDS", help="Event duration.")] = 0.0,
    uncentred: Annotated[
        bool, Option("--uncentred", help="Do not subtract each modulator's mean within its events file.")
    ] = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a fit's values and prediction errors for every trial, without refitting.

    Where the study has onsets, also write a BIDS events file for each block. Exit status: 0 success,
    2 bad input, 3 written, but from a fit that did not converge.
    """
    out = out or directory / "regressors"
    events = {"modulators": modulator, "centre": not uncentred, "task": task, "duration": duration}
    run_command(trialwise.regressors, directory, draws=draws, **events, out=out, overwrite=overwrite)


def run_norms(
    directory: options.FitArgument,
    out: Annotated[Path, Option("--out", metavar="FILE", help="The file to create, such as norms.json.")],
    group: Annotated[
        str | None, Option("--group", metavar="NAME", help="The reference group, if there are several.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Save one group's population as norms, without any participant's data or id.

    Exit status: 0 success, 2 bad input, 3 written, but from a fit that did not converge.
    """
    run_command(trialwise.norms, directory, group, out=out, overwrite=overwrite)


def run_score(
    norms: Annotated[Path, Argument(metavar="NORMS", help="A file that `trialwise norms` wrote.")],
    study: options.StudyArgument,
    out: options.OptionalOutputOption = None,
    config: options.ConfigOption = None,
    participants: options.ParticipantsOption = None,
    members: Annotated[
        int | None, Option("--members", metavar="N", help="Simulated group members per participant.")
    ] = None,
    seed: options.SeedOption = 1,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Score a new participant against norms. For research, not for diagnosis.

    Exit status: 0 success, 2 bad input, 3 scored, but against norms from a fit that did not converge.
    """
    settings = {"config": config, "participants": participants, "members": members, "seed": seed}
    run_command(trialwise.score, norms, study, **settings, out=out, overwrite=overwrite)
