"""The commands that simulate their data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import trialwise
from trialwise.base.errors import InputError
from trialwise.cli import options
from trialwise.cli.terminal import run_command


def _resolve_sources(sources: list[Path] | None, config: Path | None) -> list[Path]:
    if config and sources:
        raise InputError(f"Specify either {sources[0]} or `--config`. A saved fit has its own settings.")
    if paths := sources or ([config] if config else []):
        return paths
    raise InputError("Specify a source: a config with a [simulation] table, or a fit's directory.")


def _resolve_source(sources: list[Path] | None, config: Path | None) -> Path:
    first, *others = _resolve_sources(sources, config)
    if others:
        raise InputError(f"This command takes one source. Run it again for {others[0]}.")
    return first


def _split_commas(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def _parse_integers(text: str | None, option: str) -> list[int] | None:
    try:
        return None if text is None else [int(item) for item in _split_commas(text) or [""]]
    except ValueError:
        message = f"{option} takes comma-separated integers, such as 20,40,80, not {text!r}."
        raise InputError(message) from None


def run_simulate(
    config: Annotated[
        Path, Option("--config", metavar="FILE", help="Settings in TOML, with [task] and [simulation].")
    ],
    out: options.OutputStudyOption,
    model: options.ModelOption = None,
    seed: options.SeedOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Simulate a study from a model, and write it with its true parameter values."""
    run_command(trialwise.simulate, config, model=model, seed=seed, out=out, overwrite=overwrite)


def run_recover(
    out: options.OutputDirectoryOption,
    source: options.SourcesArgument = None,
    config: options.ConfigOption = None,
    model: options.ModelOption = None,
    models: Annotated[
        str | None, Option("--models", metavar="A,B,...", help="Candidates for model recovery.")
    ] = None,
    replicates: options.ReplicatesOption = None,
    sampling: options.SamplingOption = None,
    seed: options.SeedOption = None,
    keep: options.KeepOption = None,
    scheduler: options.SchedulerOption = None,
    cores: options.CoresOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Check that fits recover the parameters and the model of simulated studies.

    Several sources, or --models, add a confusion matrix. If a run is interrupted, the same command resumes
    it. Exit status: 0 success, 2 bad input, 3 results written, but over a tenth of the replicates failed
    or did not converge.
    """
    settings = {"model": model, "replicates": replicates, "sampling": sampling, "seed": seed}
    execution = {"out": out, "overwrite": overwrite, "keep": keep, "scheduler": scheduler, "cores": cores}
    sources = _resolve_sources(source, config)
    run_command(trialwise.recover, sources, models=_split_commas(models), **settings, **execution)


def run_calibrate(
    out: options.OutputDirectoryOption,
    source: options.SourcesArgument = None,
    config: options.ConfigOption = None,
    model: options.ModelOption = None,
    replicates: options.ReplicatesOption = None,
    sampling: options.SamplingOption = None,
    seed: options.SeedOption = None,
    keep: options.KeepOption = None,
    scheduler: options.SchedulerOption = None,
    cores: options.CoresOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Validate the posterior by simulation-based calibration.

    If a run is interrupted, the same command resumes it. Exit status: 0 success, 2 bad input, 3 results
    written, but calibration failed or over a tenth of the replicates failed or did not converge.
    """
    settings = {"model": model, "replicates": replicates, "sampling": sampling, "seed": seed}
    execution = {"out": out, "overwrite": overwrite, "keep": keep, "scheduler": scheduler, "cores": cores}
    run_command(trialwise.calibrate, _resolve_source(source, config), **settings, **execution)


def run_power(
    out: options.OutputDirectoryOption,
    source: Annotated[
        list[Path] | None, Argument(metavar="[CONFIG]", help="With the true effects under [simulation].")
    ] = None,
    config: options.ConfigOption = None,
    model: options.ModelOption = None,
    participants: Annotated[
        str | None, Option("--participants", metavar="N,N,...", help="Numbers of participants in each group.")
    ] = None,
    trials: Annotated[
        str | None, Option("--trials", metavar="N,N,...", help="Numbers of trials in a session.")
    ] = None,
    threshold: Annotated[
        float | None, Option("--threshold", metavar="BF", help="Bayes factor threshold. By default 3.")
    ] = None,
    replicates: Annotated[
        int | None,
        Option("--replicates", metavar="N", help="Studies of each size, with the effects and without."),
    ] = None,
    sampling: Annotated[
        str | None, Option("--sampling", metavar="KIND", help="Sampling mode: approximate or full.")
    ] = None,
    seed: options.SeedOption = None,
    keep: options.KeepOption = None,
    scheduler: options.SchedulerOption = None,
    cores: options.CoresOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Estimate the power and the false positive rate of studies of each size.

    If a run is interrupted, the same command resumes it. Exit status: 0 success, 2 bad input, 3 results
    written, but over a tenth of the replicates failed or did not converge.
    """
    settings = {"model": model, "replicates": replicates, "sampling": sampling, "seed": seed}
    execution = {"out": out, "overwrite": overwrite, "keep": keep, "scheduler": scheduler, "cores": cores}
    run_command(
        trialwise.power,
        _resolve_source(source, config),
        participants=_parse_integers(participants, "--participants"),
        trials=_parse_integers(trials, "--trials"),
        threshold=threshold,
        **settings,
        **execution,
    )


def run_circuit(
    task: Annotated[
        str, Argument(metavar="TASK", help="1ax2by, digit-span, alphabetical, updating or consonants.")
    ],
    out: options.OutputDirectoryOption,
    condition: Annotated[
        list[str] | None,
        Option(
            "--condition", metavar="NAME", help="Comma-separated: control, pd-off, pd-on. By default all."
        ),
    ] = None,
    config: options.ConfigOption = None,
    seeds: Annotated[
        int | None, Option("--seeds", metavar="N", help="Number of networks per condition.")
    ] = None,
    sweep: Annotated[
        str | None, Option("--sweep", metavar="NAME", help="Vary lateral, threshold or cap.")
    ] = None,
    accuracy: Annotated[
        float | None,
        Option("--accuracy", metavar="PROPORTION", help="A group's mean, from 0 to 1, for the cap sweep."),
    ] = None,
    group_size: Annotated[int | None, Option("--group-size", metavar="N", help="The group's size.")] = None,
    sd: Annotated[
        float | None, Option("--sd", metavar="PROPORTION", help="The group's SD of accuracy.")
    ] = None,
    variant: Annotated[
        str | None, Option("--variant", metavar="NAME", help="The group's task variant.")
    ] = None,
    seed: options.SeedOption = None,
    keep: options.KeepOption = None,
    scheduler: options.SchedulerOption = None,
    cores: options.CoresOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Train the basal ganglia network on a working-memory task, in health and in Parkinson's.

    It needs the extra "circuit". If a run is interrupted, the same command resumes it.
    Exit status: 0 success, 2 bad input, 3 results written, but over a tenth of the networks failed.
    """
    observed = {"accuracy": accuracy, "participants": group_size, "sd": sd, "variant": variant}
    if accuracy is not None and group_size is None and config is None:
        raise InputError("`--accuracy` requires `--group-size`.")
    observed = {name: value for name, value in observed.items() if value is not None}
    conditions = _split_commas(",".join(condition or ()))
    settings = {"config": config, "seeds": seeds, "sweep": sweep, "seed": seed}
    execution = {"out": out, "overwrite": overwrite, "keep": keep, "scheduler": scheduler, "cores": cores}
    run_command(trialwise.circuit, task, condition=conditions, observed=observed, **settings, **execution)
