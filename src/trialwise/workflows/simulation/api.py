"""Simulating a study from the design and the true parameters in a config."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_count
from trialwise.families.registry import FAMILIES, find_model, find_simulator, load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.io.columns import COLUMN_ALIASES
from trialwise.io.raw_table import MAX_ROWS
from trialwise.io.sibling_files import prepare_output_paths, write_files
from trialwise.io.tables import write_csv
from trialwise.report.result import Reportable
from trialwise.report.sections import Paragraph, Report, build_terminal_section
from trialwise.spec.config import Config, ConfigSource
from trialwise.spec.family import AnyFamily, Simulator, TaskSettings
from trialwise.spec.model import Model
from trialwise.spec.parameters import (
    ReportedParameters,
    resolve_free_parameters,
    resolve_options,
    resolve_parameters,
)
from trialwise.spec.settings import SimulationSettings
from trialwise.workflows.simulation import population

MAX_SESSIONS = 100_000
# Stan holds all trials of a call in memory, at several hundred bytes each.
_MAX_TRIALS_PER_BATCH = 200_000

type TrialsAndTruth = tuple[pd.DataFrame, pd.DataFrame]
# The arguments are the unit labels, the participants, and the generators of true values and of responses.
type TrialSimulator = Callable[[pd.DataFrame, pd.DataFrame, Generator, Generator], TrialsAndTruth]


@dataclass(frozen=True, repr=False)
class SimulatedStudy(Reportable):
    """A simulated study and its true parameter values.

    Attributes
    ----------
    trials : DataFrame
        The study in the standard columns, with its covariates.
    truth : DataFrame
        The true parameter values of each session.
    participants : DataFrame
        The group and covariates of each participant.
    config : Config
        The settings, with the model and seed that reproduce the study.
    """

    trials: pd.DataFrame
    truth: pd.DataFrame
    participants: pd.DataFrame
    config: Config

    def __repr__(self) -> str:
        return f"<SimulatedStudy: {len(self.participants)} participants, {len(self.trials)} trials>"

    @property
    def simulated(self) -> bool:
        return True

    def build_report(self) -> Report:
        unit = "block" if "block" in self.truth else "session"
        tables = {"participant": self.participants, unit: self.truth, "trial": self.trials}
        counts = ", ".join(format_count(len(table), noun) for noun, table in tables.items())
        summary = Paragraph(f"Simulated with {self.config.model} and seed {self.config.seed}: {counts}.")
        return Report("Simulated study", [build_terminal_section(summary)], self.simulated)

    def describe_output(self, out: Path) -> str:
        paths = _build_output_paths(out, self.config)
        return "\n".join(f"Wrote the {name} to {path}" for name, path in paths.items())

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the trials to the CSV file ``out``, and the other tables as sibling files."""
        tables = {"trials": self.trials, "truth": self.truth, "participants": self.participants}
        paths = _build_output_paths(out, self.config)
        writers = {path: partial(write_csv, tables[name]) for name, path in paths.items()}
        write_files(writers, overwrite, _check_replaceable)


def _build_output_paths(out: str | PathLike[str], config: Config) -> dict[str, Path]:
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        raise InputError(f"The study is written as CSV, which {path} is not. Use a name that ends in .csv.")
    names = ["truth", "participants"] if config.simulation and config.simulation.covariates else ["truth"]
    return {"trials": path} | {name: path.with_stem(f"{path.stem}-{name}") for name in names}


def _check_replaceable(path: Path) -> None:
    """Protect real data from a mistyped file name, even with ``overwrite``."""
    with path.open("rb") as file:
        header, first_row = file.readline(100_000), file.readline(100_000)
    if not (header.rstrip().endswith(b",simulated") and first_row.rstrip().lower().endswith(b",true")):
        raise InputError(f"{path} is not marked as simulated, so it is not replaced. Use a new name.")


def _get_reserved_names(family: AnyFamily) -> set[str]:
    aliases = COLUMN_ALIASES | {column.name: column.aliases for column in family.schema.columns}
    return {"unit", "trial", "model", *aliases, *(alias for names in aliases.values() for alias in names)}


def _create_model_simulator(
    family: AnyFamily, model: Model, task: TaskSettings, config: Config, progress: Progress
) -> TrialSimulator:
    settings = get_simulation_settings(config)
    example_trials = task.generate_trials(1, np.random.default_rng(0))
    parameters = resolve_parameters(model, resolve_free_parameters(model, config, example_trials.columns))
    options = resolve_options(model, config, task, None)
    derived_names = [parameter.name for parameter in parameters.model.derived_parameters]
    reserved_names = {*_get_reserved_names(family), *parameters.model.theta_names, *derived_names}
    errors = population.validate_population(settings, reserved_names)
    errors += [
        f"[simulation.groups] gives {name} `settings`, which {model.name} does not take. Remove them, or "
        "set `model` to the simulator that they are for."
        for name, group in settings.groups.items()
        if group.settings
    ]
    if errors := errors or population.validate_true_parameters(settings, parameters):
        raise InputError(*errors)
    batch_size = max(1, _MAX_TRIALS_PER_BATCH // len(example_trials))

    def simulate_trials(
        labels: pd.DataFrame, participants: pd.DataFrame, values_rng: Generator, rng: Generator
    ) -> TrialsAndTruth:
        values = population.draw_true_values(settings, parameters, labels, participants, values_rng)
        program = load_program(parameters.model.stan_file, progress)
        groups, batches = list(labels["group"]), []
        progress.start("Simulating", len(values))
        for start in range(0, len(values), batch_size):
            rows = slice(start, start + batch_size)
            stimuli, seed = task.generate_group_trials(groups[rows], rng), int(rng.integers(2**32))
            arguments = (program, parameters, options, family, task, stimuli, values[None, rows], seed)
            (batch,) = simulate_responses(*arguments, fixed_length=False)
            batches.append(batch.assign(unit=batch["unit"] + start))
            progress.advance(len(groups[rows]))
        trials = pd.concat(batches, ignore_index=True)
        truth = ReportedParameters(parameters, trials, options).tabulate_values(values)
        return trials, truth.assign(**parameters.fixed)

    return simulate_trials


def _wrap_simulator(
    family: AnyFamily, simulator: Simulator[Any, Any], task: TaskSettings, config: Config, progress: Progress
) -> TrialSimulator:
    settings = get_simulation_settings(config)
    group_settings = {
        name: simulator.settings.parse(group.settings or {}, f"simulation.groups.{name}.settings")
        for name, group in settings.groups.items()
    }
    errors = population.validate_population(settings, _get_reserved_names(family))
    if settings.parameters:
        errors.append(
            f"{simulator.name} takes no [simulation.parameters]. Remove them, and give each group `settings`."
        )
    if errors:
        raise InputError(*errors)

    def simulate_trials(
        labels: pd.DataFrame, participants: pd.DataFrame, values_rng: Generator, rng: Generator
    ) -> TrialsAndTruth:
        progress.log_message(f"{simulator.name}: {simulator.caveat}")
        block_count = settings.blocks or 1
        session_settings = [group_settings[name] for name in labels["group"][::block_count]]
        return simulator.simulate_responses(task, session_settings, block_count, rng)

    return simulate_trials


def get_simulation_settings(config: Config) -> SimulationSettings:
    if config.simulation is None:
        raise InputError(
            "The config has no [simulation] table, so there are no participants to simulate. Add a group, "
            "such as `[simulation.groups.HC]` with `participants = 20`."
        )
    return config.simulation


def _check_study_size(task: TaskSettings, settings: SimulationSettings) -> None:
    """Reject a study that would be too large to read back."""
    session_count = population.count_sessions(settings)
    max_trial_count = len(task.generate_trials(1, np.random.default_rng(0)))
    if session_count > MAX_SESSIONS or session_count * max_trial_count > MAX_ROWS:
        raise InputError(
            f"[simulation] specifies {session_count:,} sessions of up to {max_trial_count:,} trials each. "
            f"The limit is {MAX_SESSIONS:,} sessions and {MAX_ROWS:,} trials in total. Lower `participants` "
            "or `sessions`, or shorten the test under [task]."
        )


def simulate(
    config: ConfigSource,
    *,
    model: str | PathLike[str] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> SimulatedStudy:
    """Simulate a study with the design and the true parameters in the config's ``[simulation]``.

    Parameters
    ----------
    config : path, mapping or Config
        The settings, which docs/simulate.md describes.
    model : str or path, optional
        Overrides the config's model.
    seed : int, optional
        Overrides the config's seed. Without either, a random seed is recorded in the result's ``config``.
    out : path, optional
        A CSV file for the trials. The true values are written to a sibling file.
    overwrite : bool
        Replace an earlier simulated study of that name.
    progress : Progress, optional
        Receives progress updates.

    Returns
    -------
    SimulatedStudy
        The trials, the participants and their true parameter values.
    """
    config = load_config(config, model=model, seed=seed)
    settings, model_name = get_simulation_settings(config), config.model or FAMILIES[0].models[0].name
    family, generator = find_simulator(config.model) or find_model(model_name, config.own_model)
    task = family.task_class.parse(config.task, "task")
    if settings.blocks and family.unit != "block":
        raise InputError(
            f"Config setting `simulation.blocks`: {generator.name} has one set of values per session. "
            "Remove it, and describe any blocks under [task]."
        )
    _check_study_size(task, settings)
    if isinstance(generator, Simulator):
        simulate_trials = _wrap_simulator(family, generator, task, config, progress)
    else:
        simulate_trials = _create_model_simulator(family, generator, task, config, progress)
    if out is not None:
        prepare_output_paths(_build_output_paths(out, config).values(), overwrite, _check_replaceable)

    seed = secrets.randbits(32) if config.seed is None else config.seed
    participants_rng, values_rng, responses_rng = np.random.default_rng(seed).spawn(3)
    labels = population.build_session_labels(settings)
    participants = population.draw_participants(settings, labels, participants_rng)
    trials, true_values = simulate_trials(labels, participants, values_rng, responses_rng)
    trials = labels.iloc[trials.pop("unit")].reset_index(drop=True).join(trials)
    study = SimulatedStudy(
        trials=trials.merge(participants.drop(columns="group"), how="left").assign(simulated=True),
        truth=labels.assign(model=generator.name).join(true_values).assign(simulated=True),
        participants=participants.assign(simulated=True),
        config=config.model_copy(update={"model": generator.name, "seed": seed, "simulated": True}),
    )
    if out is not None:
        study.save(out, overwrite)
    return study
