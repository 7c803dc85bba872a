"""Resolve a model's parameters under a config: which are free, their bounds and their priors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.base.text import format_list
from trialwise.spec.config import Config
from trialwise.spec.design.effects import Effect
from trialwise.spec.model import Model, Parameter, Prior

# Phi(eta) rounds to 1 above this value.
_MAX_ABS_ETA = 8.3


class LinkedParameters:
    """Parameters with their inverse link: ``value = offset + span * (Phi(eta) if bounded else eta)``.

    Arrays of values or of eta have these parameters on their last axis.
    """

    free: tuple[Parameter, ...]

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.free]

    @property
    def is_bounded(self) -> Floats:
        return np.array([parameter.bounds is not None for parameter in self.free], dtype=float)

    @property
    def offset(self) -> Floats:
        return np.array([parameter.bounds[0] if parameter.bounds else 0.0 for parameter in self.free])

    @property
    def span(self) -> Floats:
        spans = [np.ptp(parameter.bounds) if parameter.bounds else parameter.scale for parameter in self.free]
        return np.array(spans, dtype=float)

    def to_values(self, eta: Floats) -> Floats:
        return self._apply_inverse_link(eta, self.span)

    def _apply_inverse_link(self, eta: Floats, span: Floats) -> Floats:
        values: Floats = self.offset + span * np.where(self.is_bounded, ndtr(eta), eta)
        return values

    def to_eta(self, values: Floats) -> Floats:
        proportion = (values - self.offset) / self.span
        return np.where(self.is_bounded, ndtri(proportion), proportion)

    def compute_derivative(self, eta: Floats) -> Floats:
        """Compute the derivative of ``to_values``."""
        return self.span * np.where(self.is_bounded, np.exp(-0.5 * eta**2) / np.sqrt(2 * np.pi), 1.0)


@dataclass(frozen=True)
class ParameterSet(LinkedParameters):
    """A model's free and fixed parameters."""

    model: Model
    free: tuple[Parameter, ...]
    fixed: Mapping[str, float]

    @property
    def sampled_span(self) -> Floats:
        """``span``, reduced so that values stay strictly below an upper bound.

        Above an eta of about 7, ``1 - Phi(eta)`` is mostly rounding error, and then zero. A model that raises
        it to a small power would have a discontinuous likelihood and infinite gradients.
        """
        return self.span * (1 - 1e-12 * self.is_bounded)

    @property
    def free_indices(self) -> list[int]:
        return [self.model.theta_names.index(name) for name in self.names]

    @property
    def theta_constants(self) -> Floats:
        """The value of each element of ``theta``, with 0 for the free parameters."""
        constants = {**self.model.constants, **self.fixed}
        return np.array([constants.get(name, 0.0) for name in self.model.theta_names])

    @property
    def extended_parameters(self) -> "ParameterSet":
        """The free parameters, then the elements of ``theta`` that each unit's orientation sets."""
        names = next(iter(self.model.orientations.values()), {})
        return replace(self, free=(*self.free, *(Parameter(name, "", 0, bounds=None) for name in names)))

    def extract_values(self, fits: pd.DataFrame) -> Floats:
        """Return the values of ``extended_parameters`` in each row of fits.csv."""
        orientations = [self.model.orientations.get(name, {}) for name in fits.get("form", [""] * len(fits))]
        names = self.extended_parameters.names[len(self.free) :]
        orientation_values = pd.DataFrame(orientations, columns=names, dtype=float).fillna(0)
        return np.hstack([fits[self.names].to_numpy(dtype=float), orientation_values.to_numpy()])

    def get_prior_values(self, field: str) -> Floats:
        return np.array([getattr(parameter.prior, field) for parameter in self.free])

    def to_sampled_values(self, eta: Floats) -> Floats:
        """Convert ``eta`` to the values at which the sampler evaluated the model."""
        return self._apply_inverse_link(eta, self.sampled_span)


def _resolve_bounds(parameter: Parameter, config: Config) -> tuple[float, float] | None:
    method_bounds = parameter.individual_bounds if config.method == "individual" else None
    return config.bounds.get(parameter.name, method_bounds or parameter.bounds)


def _resolve_prior(parameter: Parameter, config: Config) -> Prior:
    settings = config.priors.model_dump(exclude_none=True)
    overrides = settings.pop("parameters").get(parameter.name, {})
    return replace(parameter.prior, **(settings | overrides))


def _validate_parameter_settings(parameter: Parameter, config: Config) -> list[str]:
    name, errors = parameter.name, []
    lower_limit, upper_limit = parameter.limits or parameter.bounds or (-np.inf, np.inf)
    range_message = f"`{name}` can lie between {lower_limit:g} and {upper_limit:g}"
    bounds = config.bounds.get(name)
    if bounds and not lower_limit <= bounds[0] < bounds[1] <= upper_limit:
        errors.append(f"[bounds] must give a lower and a greater upper bound: {range_message}.")
    if name in config.fixed and not lower_limit <= config.fixed[name] <= upper_limit:
        errors.append(f"[fixed] sets {name} = {config.fixed[name]:g}, but {range_message}.")
    lower, upper = _resolve_bounds(parameter, config) or (-np.inf, np.inf)
    if name in config.thresholds and not lower < config.thresholds[name] < upper:
        errors.append(
            f"[thresholds] sets {name} = {config.thresholds[name]:g}, but every draw lies strictly between "
            f"{lower:g} and {upper:g}. Choose a value inside those bounds."
        )
    if parameter.must_be_nonzero and config.fixed.get(name) == 0:
        errors.append(f"[fixed] sets {name} = 0, but the model divides by it. Choose a value above 0.")
    if name in config.fixed and name in config.free:
        errors.append(f"`{name}` is both in `free` and under [fixed]. Choose one.")
    return errors


def describe_unsampled_parameter(model: Model, name: str) -> str:
    """Complete an error message about a setting whose ``name`` is not a sampled parameter."""
    sampled = format_list([parameter.name for parameter in model.parameters], len(model.parameters))
    descriptions = {parameter.name: parameter.description for parameter in model.derived_parameters}
    if description := descriptions.get(name):
        return f"which {model.name} derives ({description}). Name a sampled parameter instead: {sampled}."
    return f"but {model.name} has only {sampled}."


def resolve_free_parameters(model: Model, config: Config, columns: Iterable[object]) -> Config:
    """Update ``config.free`` so that a parameter with ``required_columns`` is free if they are present."""
    required = {parameter.name: set(parameter.required_columns) for parameter in model.parameters}
    required, present = {name: names for name, names in required.items() if names}, set(columns)
    free = [name for name in config.free if name not in required]
    free += [name for name, names in required.items() if names <= present and name not in config.fixed]
    return config.model_copy(update={"free": free}) if required else config


def _drop_unused_parameters(model: Model, config: Config) -> Model:
    requested = {*config.free, *config.fixed}
    unused = {
        parameter.name: parameter.typical_value
        for parameter in model.parameters
        if parameter.required_columns and parameter.name not in requested
    }
    if not unused:
        return model
    retained = tuple(parameter for parameter in model.parameters if parameter.name not in unused)
    return replace(model, parameters=retained, constants={**model.constants, **unused})


def resolve_options(model: Model, config: Config, task: Settings, method: str | None) -> Settings:
    """Resolve the config's ``[options]`` for a fit by ``method``, or for a simulation if that is None."""
    options = model.options.parse(config.options, "options")
    resolved: Settings = model.resolve_task_options(options, task, method)
    return resolved


def resolve_parameters(model: Model, config: Config) -> ParameterSet:
    model = model.select_variant(model.options.parse(config.options, "options"))
    declared = {parameter.name: parameter for parameter in model.parameters}
    derived = {parameter.name: parameter for parameter in model.derived_parameters}
    names_by_setting = {
        "free": config.free,
        "[fixed]": config.fixed,
        "[bounds]": config.bounds,
        "[thresholds]": [name for name in config.thresholds if name not in derived],
        "[priors.parameters]": config.priors.parameters,
    }
    errors = [
        f"The config's {setting} names `{name}`, {describe_unsampled_parameter(model, name)}"
        for setting, names in names_by_setting.items()
        for name in names
        if name not in declared
    ]
    for parameter in model.all_parameters:
        errors += _validate_parameter_settings(parameter, config)
    reported_names = model.derivation.reported_names if model.derivation else declared
    if unreported := config.thresholds.keys() & declared.keys() - {*reported_names}:
        errors.append(f"[thresholds] names {format_list(sorted(unreported))}, which results do not report.")
    if errors:
        raise InputError(*errors)

    model = _drop_unused_parameters(model, config)
    defaults = {parameter.name: parameter.fixed_value for parameter in model.parameters}
    fixed = {name: value for name, value in defaults.items() if value is not None and name not in config.free}
    fixed |= config.fixed
    free = tuple(
        replace(parameter, prior=_resolve_prior(parameter, config), bounds=_resolve_bounds(parameter, config))
        for parameter in model.parameters
        if parameter.name not in fixed
    )
    if fixed_names := format_list(sorted(fixed.keys() & config.thresholds.keys())):
        raise InputError(f"[thresholds] names {fixed_names}, which is fixed. Remove one or the other.")
    if not free:
        raise InputError(f"[fixed] holds every parameter of {model.name}. Leave at least one to estimate.")
    return ParameterSet(model, free, fixed)


@dataclass(frozen=True, eq=False)
class ReportedParameters(LinkedParameters):
    """The parameters that result tables list. Without a ``Model.derivation`` they are the free parameters.

    The ``compute_*`` methods map sampled parameters, on the last axis, to reported ones.
    """

    sampled: ParameterSet
    trials: pd.DataFrame
    options: Settings

    def _index_by_name(self, values: Floats) -> dict[str, Floats]:
        by_name = dict(zip(self.sampled.names, np.moveaxis(values, -1, 0), strict=True))
        if derivation := self.sampled.model.derivation:
            constants = {**self.sampled.model.constants, **self.sampled.fixed}
            by_name |= {name: np.full(values.shape[:-1], value) for name, value in constants.items()}
            by_name |= derivation.derive_values(by_name, self.trials, self.options)
        return by_name

    @cached_property
    def free(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        """The reported parameters, without derived ones that depend only on fixed parameters."""
        derivation = self.sampled.model.derivation
        if derivation is None:
            return self.sampled.free
        eta = np.random.default_rng(0).standard_normal((16, len(self.sampled.free)))
        values = self._index_by_name(self.sampled.to_values(eta))
        varying = [parameter for parameter in derivation.parameters if np.ptp(values[parameter.name]) > 0]
        by_name = {parameter.name: parameter for parameter in (*self.sampled.free, *varying)}
        return tuple(by_name[name] for name in derivation.reported_names if name in by_name)

    @property
    def derived_names(self) -> list[str]:
        return [name for name in self.names if name not in self.sampled.names]

    def compute_values(self, values: Floats) -> Floats:
        by_name = self._index_by_name(values)
        return np.stack([by_name[name] for name in self.names], axis=-1)

    def tabulate_values(self, values: Floats) -> pd.DataFrame:
        """Tabulate each row of ``values``: the reported parameters, then any other sampled ones."""
        by_name = self._index_by_name(values)
        return pd.DataFrame({name: by_name[name] for name in (*self.names, *self.sampled.names)})

    def compute_eta(self, eta: Floats) -> Floats:
        reported_eta = self.to_eta(self.compute_values(self.sampled.to_values(eta)))
        reported_eta = np.where(self.is_bounded, reported_eta.clip(-_MAX_ABS_ETA, _MAX_ABS_ETA), reported_eta)
        for index, name in enumerate(self.names):
            if name in self.sampled.names:
                reported_eta[..., index] = eta[..., self.sampled.names.index(name)]
        return reported_eta

    def compute_effect(self, effect: Effect, coefficients: Floats) -> Floats:
        """Contrast the cells' eta. ``coefficients`` has shape (..., n_design_columns, n_sampled)."""
        contrast: Floats = effect.signs @ self.compute_eta(effect.cell_codes @ coefficients)
        return contrast
