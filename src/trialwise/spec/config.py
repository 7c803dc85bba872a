"""Every setting of an analysis, as read from a TOML file."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field

from trialwise.base.settings import Settings, read_toml
from trialwise.io.settings import CodingSettings, ExcludeSettings
from trialwise.spec import settings
from trialwise.spec.circuit_settings import CircuitSettings
from trialwise.spec.custom_model import CustomModelSpec

MAX_DRAWS = 100_000


class SamplerSettings(Settings):
    chains: Annotated[int, Field(ge=2, le=64)] = 4
    max_draws: Annotated[int, Field(ge=50, le=MAX_DRAWS)] = 10_000
    target_acceptance: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    threads: Annotated[int, Field(ge=1, le=64)] = 1


class IndividualSettings(Settings):
    starts: Annotated[int, Field(ge=1, le=1000)] = 24


class Config(Settings):
    """docs/config.md describes each setting."""

    format: Literal[1] = 1
    model: str | None = None
    method: Literal["hierarchical", "individual"] = "hierarchical"
    hierarchy: Literal["centred", "classic"] = "centred"
    formula: Annotated[str, Field(max_length=20_000)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    simulated: bool = False
    free: list[str] = Field(default_factory=list)
    fixed: dict[str, float] = Field(default_factory=dict)
    bounds: dict[str, tuple[float, float]] = Field(default_factory=dict)
    thresholds: dict[str, float] = Field(default_factory=dict)
    reference: dict[str, str] = Field(default_factory=dict)
    priors: settings.Priors = settings.Priors()
    options: dict[str, Any] = Field(default_factory=dict)
    sampler: SamplerSettings = SamplerSettings()
    individual: IndividualSettings = IndividualSettings()
    columns: dict[str, str] = Field(default_factory=dict)
    coding: CodingSettings = CodingSettings()
    exclude: ExcludeSettings = ExcludeSettings()
    task: dict[str, Any] = Field(default_factory=dict)
    anova: settings.AnovaSettings = settings.AnovaSettings()
    clinical: settings.ClinicalSettings = settings.ClinicalSettings()
    strategies: settings.StrategySettings | None = None
    group_fit: settings.GroupFitSettings | None = None
    simulation: settings.SimulationSettings | None = None
    recovery: settings.RecoverySettings | None = None
    calibration: settings.CalibrationSettings | None = None
    power: settings.PowerSettings | None = None
    circuit: CircuitSettings | None = None
    own_model: CustomModelSpec | None = None

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True, mode="json"), multiline_strings=True)


type ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None


def read_config(source: ConfigSource = None, **overrides: Any) -> Config:
    """Parse a config without resolving a custom model. Overrides that are not None take precedence."""
    if isinstance(source, Config):
        source = source.model_dump()
    elif isinstance(source, str | PathLike):
        source = read_toml(source, "config")
    values = {**(source or {}), **{key: value for key, value in overrides.items() if value is not None}}
    if isinstance(values.get("model"), PathLike):
        values["model"] = fspath(values["model"])
    return Config.parse(values)
