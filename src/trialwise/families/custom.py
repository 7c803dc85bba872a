"""Custom models: reading a user's declaration, approving its Stan code and building its ``Model``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.settings import Settings, read_toml
from trialwise.base.text import format_list
from trialwise.bundled import bundled
from trialwise.inference.cmdstan.cache import INCLUDE_PATTERN, approve_source, get_cache_path
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.spec.custom_model import CustomModelSpec, CustomParameterSpec
from trialwise.spec.family import AnyFamily
from trialwise.spec.model import EncodedTrials, Model, ModelSpec, Parameter, Prior, Regressor

_NO_SIMULATION_INCLUDE = "#include plain/no_play.stanfunctions"
# A parameter with one of these names would collide with a column of the result tables.
_RESERVED_COLUMNS = {
    *("participant", *FACTOR_COLUMNS, "unit", "trial", "model", "simulated"),
    *("n", "log_lik", "aic", "bic", "sse", "on_bound", "undetermined"),
}


def get_family(spec: CustomModelSpec, families: Sequence[AnyFamily]) -> AnyFamily:
    by_name = {family.name: family for family in families}
    name = spec.family.strip().lower().replace("-", " ").replace("_", " ")
    if name not in by_name:
        choices = format_list(by_name, len(by_name))
        raise InputError(f"{spec.name} has `family = {spec.family!r}`. Choose from {choices}.")
    return by_name[name]


def _get_adapter_path(family: AnyFamily) -> Path:
    """Return the family's Stan file that extends the per-trial contract to the full one."""
    return family.models[0].stan_file.with_name("plain.stanfunctions")


def assemble_source(spec: CustomModelSpec, family: AnyFamily) -> str:
    """Append the bundled includes, after the user's code so that Stan reports its line numbers."""
    if spec.contract == "full":
        return spec.code
    adapter = _get_adapter_path(family).relative_to(bundled("stan")).as_posix()
    regressors = "plain/regressors" if spec.regressors else "defaults/no_regressors"
    return f"{spec.code}\n#include {adapter}\n#include {regressors}.stanfunctions\n"


def _build_parameter(parameter: CustomParameterSpec) -> Parameter:
    return Parameter(
        parameter.name,
        parameter.meaning,
        typical_value=fmean(parameter.bounds or (0,)) if parameter.typical is None else parameter.typical,
        bounds=parameter.bounds,
        scale=parameter.scale or 1.0,
        prior=Prior(**parameter.prior.model_dump(exclude_none=True)),
    )


@dataclass(frozen=True, kw_only=True)
class CustomModel(ModelSpec[Settings, Settings]):
    default_model: Model

    def encode_trials(self, trials: pd.DataFrame, options: Settings) -> EncodedTrials:
        """Encode as the family's default model does, and append the count of regressors for Stan."""
        encoded = self.default_model.encode_trials(trials, self.default_model.options())
        return replace(encoded, model_constants=np.append(encoded.model_constants, len(self.regressors)))


def build_custom_model(spec: CustomModelSpec, family: AnyFamily) -> Model:
    """Build the model without reading or running any of the user's files."""
    source = spec.code if spec.contract == "full" else _get_adapter_path(family).read_text(encoding="utf-8")
    return CustomModel(
        name=spec.name,
        summary=spec.summary,
        citation=spec.citation,
        parameters=tuple(map(_build_parameter, spec.parameters)),
        stan_file=get_cache_path(assemble_source(spec, family)),
        theta_names=tuple(parameter.name for parameter in spec.parameters),
        options=Settings,
        default_model=family.models[0],
        is_custom=True,
        regressors=tuple(Regressor(**regressor.model_dump()) for regressor in spec.regressors),
        supports_simulation=_NO_SIMULATION_INCLUDE not in source,
    )


def _read_stan_source(path: Path, functions: object) -> str:
    if not isinstance(functions, str):
        raise InputError(f'{path} must name its Stan file, as in `functions = "{path.stem}.stanfunctions"`.')
    stan_path = path.parent / Path(functions).expanduser()
    try:
        # Stan's keywords are ASCII, so an invalid byte can only be in a comment or a message.
        return stan_path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {stan_path}, which {path} names: {error.strerror}.") from None


def read_model_spec(path: Path) -> CustomModelSpec:
    """Read a declaration, or the ``[own_model]`` table of a fit's config."""
    values = read_toml(path, "model declaration")
    if isinstance(values.get("own_model"), dict):
        values = values["own_model"]
    elif "code" not in values:
        values["code"] = _read_stan_source(path, values.pop("functions", None))
    return CustomModelSpec.parse(values, document=path.name)


def _find_external_includes(code: str) -> list[str]:
    """Find includes of files that are not bundled, which would be missing from the stored code."""
    directory = bundled("stan")
    bundled_paths = {path.relative_to(directory).as_posix() for path in directory.rglob("*.stanfunctions")}
    return [
        line.strip()
        for line in code.splitlines()
        if "#include" in line.partition("//")[0]
        and not ((match := INCLUDE_PATTERN.match(line)) and match[1] in bundled_paths)
    ]


def approve_custom_model(spec: CustomModelSpec, families: Sequence[AnyFamily]) -> None:
    """Validate ``spec``, and approve its Stan code to run on this machine."""
    family = get_family(spec, families)
    errors = [
        f"{spec.name} has a parameter `{parameter.name}`, which is also a column of the results. Rename it."
        for parameter in spec.parameters
        if parameter.name in _RESERVED_COLUMNS
    ]
    errors += [
        f"{spec.name} has `{line}`, but can include only trialwise's own files, as in "
        "`#include plain/rows.stanfunctions`. Keep all of your functions in one file."
        for line in _find_external_includes(spec.code)
    ]
    if any(spec.name == model.name for other in families for model in other.models):
        errors.append(f"trialwise has a model named {spec.name}. Give yours another `name`.")
    if errors:
        raise InputError(*errors)
    approve_source(assemble_source(spec, family))
