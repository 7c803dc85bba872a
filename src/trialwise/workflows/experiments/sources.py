"""Loading an experiment's source, a config or a saved fit, and building its data generator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.progress import Progress
from trialwise.base.settings import Settings
from trialwise.families.registry import FAMILIES, find_configured_model, find_model, load_config
from trialwise.inference.cmdstan.cache import check_source_approved
from trialwise.inference.cmdstan.program import load_program
from trialwise.io.settings import CodingSettings
from trialwise.spec.config import Config
from trialwise.workflows.estimation.api import load
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.individual_fit import IndividualFit
from trialwise.workflows.experiments import generators
from trialwise.workflows.inputs import build_plan
from trialwise.workflows.simulation.api import get_simulation_settings

type ExperimentInput = Config | Mapping[str, Any] | Fit | IndividualFit | str | PathLike[str]

# These settings apply to a real study or to the run as a whole, and do not affect a replicate.
_IGNORED_CONFIG_KEYS = (
    "seed", "columns", "exclude", "thresholds", "anova", "clinical", "strategies", "group_fit",
    "recovery", "calibration", "power", "circuit",
)  # fmt: skip


@dataclass(frozen=True)
class ExperimentSource:
    """The user's complete config, and the fit that it came from, if any."""

    config: Config
    fit: Fit | IndividualFit | None

    def resolve_settings[SettingsT: Settings](
        self, settings_class: type[SettingsT], table: str, **overrides: object
    ) -> SettingsT:
        """Parse the config table named ``table``, with the ``overrides`` that are not None."""
        configured: Settings | None = getattr(self.config, table)
        values = configured.model_dump() if configured else {}
        values |= {name: value for name, value in overrides.items() if value is not None}
        return settings_class.parse(values, table)

    def build_generator(self, progress: Progress) -> generators.DataGenerator:
        """Build the generator and compile its model, so that workers do not wait for the compiler."""
        config, fit = _build_replicate_config(self.config), self.fit
        generator = _build_fitted_generator(fit, config) if fit else generators.ConfiguredGenerator(config)
        load_program(find_configured_model(config)[1].stan_file, progress)
        return generator


def load_experiment_source(
    source: ExperimentInput, model: str | PathLike[str] | None, seed: int | None
) -> ExperimentSource:
    if isinstance(source, str | PathLike) and Path(source).expanduser().is_dir():
        source = load(source)
    if not isinstance(source, Fit | IndividualFit):
        config = load_config(source, model=model, seed=seed)
        get_simulation_settings(config)
        name = find_model(config.model or FAMILIES[0].models[0].name, config.own_model)[1].name
        return ExperimentSource(config.model_copy(update={"model": name}), None)
    if model is not None:
        raise InputError("A saved fit already has a model. Omit `--model`, or give a config.")
    # Loading a config approves its Stan code, which stored results must never do.
    check_source_approved(find_configured_model(source.config)[1].stan_file)
    return ExperimentSource(load_config(source.config, seed=seed), source)


def _build_replicate_config(config: Config) -> Config:
    defaults = Config()
    coding = CodingSettings(order=config.coding.order)
    sampler = config.sampler.model_copy(update={"threads": 1})
    updates = {name: getattr(defaults, name) for name in _IGNORED_CONFIG_KEYS}
    return config.model_copy(update=updates | {"simulated": True, "coding": coding, "sampler": sampler})


def _build_fitted_generator(fit: Fit | IndividualFit, config: Config) -> generators.DataGenerator:
    if fit.study is None:
        raise InputError("These results do not hold their trials. Fit the study again.")
    fit.study.task.encode_schedule(fit.study.trials, True)
    # Workers receive only the parts of a real study that they need.
    study = replace(
        fit.study,
        participants=fit.study.participants.filter(["participant", "group"]),
        exclusions=fit.study.exclusions.iloc[:0],
        inputs=None,
        notes=(),
        simulated=True,
    )
    if isinstance(fit, IndividualFit):
        parameters = build_plan(study, config).parameters
        if parameters.model.orientations:
            raise InputError(
                f"Individual fits of {parameters.model.name} also select a rule orientation for each "
                "participant, which a simulation cannot reproduce. Give a config with [simulation]."
            )
        estimates = fit.fits[parameters.names]
        # A participant without estimates is simulated at the medians of the others.
        values = estimates.fillna(estimates.median()).to_numpy(dtype=float)
        return generators.IndividualGenerator(config, study, values)
    posterior = fit.idata["posterior"].to_dataset()
    coefficients = posterior["coefficients"].mean(("chain", "draw")).to_numpy()
    sds = posterior["sd"].median(("chain", "draw")).to_numpy().ravel()
    log_sd_contrasts = _estimate_log_sd_contrasts(posterior, fit)
    return generators.PopulationGenerator(config, study, coefficients, sds, log_sd_contrasts)


def _estimate_log_sd_contrasts(posterior: xr.Dataset, fit: Fit) -> Floats:
    if "sd_by_group" not in posterior:
        return np.zeros(0)
    group_sds, common_sds = posterior["sd_by_group"].to_numpy(), posterior["sd"].to_numpy()[:, :, :1]
    log_ratio = np.log(group_sds / common_sds).mean(axis=(0, 1))
    contrasts: Floats = np.linalg.lstsq(fit.plan.design.sd_contrast_matrix, log_ratio)[0]
    return contrasts.T.ravel()
