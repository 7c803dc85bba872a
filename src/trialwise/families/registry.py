"""The registry of families, and the lookup of models by name."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.families.adaptation.family import ADAPTATION
from trialwise.families.card_sorting.family import CARD_SORTING
from trialwise.families.category.family import CATEGORY
from trialwise.families.clock.family import CLOCK
from trialwise.families.custom import approve_custom_model, build_custom_model, get_family, read_model_spec
from trialwise.families.selection.family import SELECTION
from trialwise.spec.config import Config, ConfigSource, read_config
from trialwise.spec.custom_model import CustomModelSpec
from trialwise.spec.family import AnyFamily, Simulator
from trialwise.spec.model import Model

FAMILIES: tuple[AnyFamily, ...] = (CARD_SORTING, SELECTION, CLOCK, CATEGORY, ADAPTATION)


def find_simulator(name: str | None) -> tuple[AnyFamily, Simulator[Any, Any]] | None:
    by_name = {simulator.name: (family, simulator) for family in FAMILIES for simulator in family.simulators}
    return by_name.get((name or "").strip().lower())


def find_model(name: str, custom_model: CustomModelSpec | None = None) -> tuple[AnyFamily, Model]:
    """Return the family and model for a config's ``model`` and ``own_model``."""
    if custom_model:
        family = get_family(custom_model, FAMILIES)
        return family, build_custom_model(custom_model, family)
    by_name = {model.name: (family, model) for family in FAMILIES for model in family.models}
    if find_simulator(name):
        raise InputError(
            f"{name} has no likelihood, so only `trialwise simulate` takes it. Name another model."
        )
    if name.strip().lower() not in by_name:
        raise InputError(
            f"There is no model {name!r}. Choose from {', '.join(by_name)}, or give a custom model's .toml "
            "file."
        )
    return by_name[name.strip().lower()]


def find_configured_model(config: Config) -> tuple[AnyFamily, Model]:
    """Return the family and model of a config whose ``model`` is set."""
    return find_model(str(config.model), config.own_model)


def models() -> pd.DataFrame:
    """List the built-in models.

    Returns
    -------
    DataFrame
        A row for each parameter of each model, with its meaning, bounds and any fixed value.
    """
    return pd.DataFrame(
        {
            "family": family.name,
            "model": model.name,
            "parameter": parameter.name,
            "meaning": parameter.description,
            "lower": parameter.bounds[0] if parameter.bounds else None,
            "upper": parameter.bounds[1] if parameter.bounds else None,
            "fixed": parameter.fixed_value,
        }
        for family in FAMILIES
        for model in family.models
        for parameter in model.all_parameters
    )


def load_config(source: ConfigSource = None, **overrides: Any) -> Config:
    """Read a config that the user supplied, and approve any custom model that it names.

    Stored configs must go through ``Config.parse`` alone, so that opening a file never approves code.
    The ``overrides`` that are not None replace top-level settings of ``source``.
    """
    base_directory = Path()
    if isinstance(source, str | PathLike) and overrides.get("model") is None:
        base_directory = Path(source).parent
    return _resolve_custom_model(read_config(source, **overrides), base_directory)


def _resolve_custom_model(config: Config, base_directory: Path) -> Config:
    """Load a declaration that ``config.model`` names, relative to ``base_directory``, and approve it."""
    spec, name = config.own_model, config.model or ""
    is_path = name.lower().endswith(".toml")
    if not (spec or is_path):
        return config
    if spec is None or is_path:
        spec = read_model_spec(base_directory / Path(name).expanduser())
    elif name not in ("", spec.name):
        return config.model_copy(update={"own_model": None})
    approve_custom_model(spec, FAMILIES)
    return config.model_copy(update={"model": spec.name, "own_model": spec})
