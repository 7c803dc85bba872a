"""Model declarations, which help text, validation, tables and reports all read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.base.settings import Settings


@dataclass(frozen=True)
class Prior:
    """One parameter's priors on the link scale. The two ``*_scale`` fields are for random-effect SDs."""

    intercept_mean: float = 0.0
    intercept_sd: float = 1.0
    effect_sd: float = 1.0
    participant_scale: float = 1.0
    participant_effect_scale: float = 0.5
    group_spread_sd: float = 0.5
    sd_distribution: Literal["normal", "cauchy"] = "normal"

    @classmethod
    def from_location_scale(cls, location: float, scale: float) -> Self:
        """Shift and scale the default priors, for bounds that are far wider than any plausible value."""
        return cls(location, scale, scale, participant_scale=scale, participant_effect_scale=scale / 2)

    def format_distributions(self) -> dict[str, str]:
        """Format each distribution, keyed by its header in a table of priors."""
        sd_distribution = "half-Cauchy" if self.sd_distribution == "cauchy" else "half-N"
        return {
            "intercept": f"N({self.intercept_mean:g}, {self.intercept_sd:g})",
            "effects": f"N(0, {self.effect_sd:g})",
            "SD of intercepts": f"{sd_distribution}(0, {self.participant_scale:g})",
            "SD of effects": f"{sd_distribution}(0, {self.participant_effect_scale:g})",
        }


@dataclass(frozen=True)
class Parameter:
    """A parameter with the value ``lower + (upper - lower) * Phi(eta)``, or ``scale * eta`` if unbounded."""

    name: str
    description: str
    typical_value: float  # The default median in simulations.
    bounds: tuple[float, float] | None = (0.0, 1.0)
    limits: tuple[float, float] | None = None  # The widest bounds that the config may set.
    # Wider bounds for individual fits, since an optimizer tolerates regions that a sampler does not.
    individual_bounds: tuple[float, float] | None = None
    scale: float = 1.0
    prior: Prior = field(default_factory=Prior)
    fixed_value: float | None = None  # Applies unless the config frees the parameter.
    must_be_nonzero: bool = False  # The model divides by it.
    # Optional columns that identify the parameter. It is free if the study has them all, else absent.
    required_columns: tuple[str, ...] = ()

    def format_bounds(self) -> str:
        return f"{self.bounds[0]:g} to {self.bounds[1]:g}" if self.bounds else "none"


@dataclass(frozen=True)
class Derivation:
    """Derived parameters that results report instead of sampled ones, such as two ordered rates.

    Priors, bounds, fixed values and a simulation's true values refer to the sampled parameters.

    Attributes
    ----------
    parameters : tuple of Parameter
        The derived parameters. Bounds or scale define the link scale of their effects; ``prior`` is ignored.
    derive_values : callable
        Maps the model's ``theta`` by name (arrays of one shape, on the natural scale), ``Study.trials`` and
        the options to the derived parameters by name, in that shape.
    reported_names : tuple of str
        The sampled and derived parameters that results show, in order.
    """

    parameters: tuple[Parameter, ...]
    derive_values: Callable[[Mapping[str, Floats], pd.DataFrame, Any], Mapping[str, Floats]]
    reported_names: tuple[str, ...]


@dataclass(frozen=True)
class EncodedTrials:
    """Trials encoded for a model's Stan functions."""

    codes: Ints  # One row per trial.
    measures: Floats  # One row per trial.
    is_scored: Mask  # Whether each trial enters the likelihood.
    model_constants: Floats  # The model's variant and the task's settings: `switches` in Stan.


@dataclass(frozen=True)
class Regressor:
    """A trial-level model quantity, in the model's units. It is NaN where it does not apply."""

    name: str  # Its column in tables and events files, so it must differ from the family's columns.
    meaning: str
    event: Literal["stimulus", "feedback"] = "stimulus"
    # Whether events files include it by default. A model's default regressors must not be collinear.
    modulates: bool = True


@dataclass(frozen=True)
class LeastSquares:
    """Declares that responses are predictions plus normal noise, so individual fits use least squares."""

    noise_parameter: str  # The noise SD, on which the predictions must not depend.
    # The predictions are jointly linear in these, given the others, so they are solved for exactly.
    linear_parameters: tuple[str, ...] = ()
    sign_dependent_parameters: tuple[str, ...] = ()  # Linear parameters whose slope may change at zero.


@dataclass(frozen=True, kw_only=True)
class ModelSpec[OptionsT: Settings, TaskT: Settings](ABC):
    """A model's declaration. Each family subclasses it to encode its trials.

    Attributes
    ----------
    stan_file : Path
        The functions file that implements the contract at the top of stan/program.stan.
    theta_names : tuple of str
        The columns of ``theta``. Those that are not parameters of this model take their ``constants``.
    options : type
        Validates the config's ``[options]`` table.
    regressors : tuple
        The columns of Stan's ``trial_values``, with None for one that this model lacks.
    orientations : mapping
        Discrete variants by name, each with its values of some ``theta_names``. An individual fit selects
        one per unit (``form`` in fits.csv). Elsewhere those values are 0.
    has_time_courses : bool
        A fit stores the posterior mean of each trial's regressors, which its report plots.
    is_custom : bool
        A user's model, to which its family's optimizer and model-specific plots do not apply.
    """

    name: str
    summary: str
    citation: str
    parameters: tuple[Parameter, ...]
    stan_file: Path
    theta_names: tuple[str, ...]
    options: type[OptionsT]
    constants: Mapping[str, float] = field(default_factory=dict)
    regressors: tuple[Regressor | None, ...] = ()
    least_squares: LeastSquares | None = None
    supports_simulation: bool = True
    derivation: Derivation | None = None
    orientations: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    has_time_courses: bool = False
    is_custom: bool = False

    @abstractmethod
    def encode_trials(self, trials: pd.DataFrame, options: OptionsT) -> EncodedTrials:
        """Encode ``Study.trials`` for the Stan functions."""

    def select_variant(self, options: OptionsT) -> "Model":
        """Return this model with the parameters that ``options`` require."""
        return self

    def resolve_task_options(self, options: OptionsT, task: TaskT, method: str | None) -> OptionsT:
        """Fill in the options that ``task`` and ``method`` (None for a simulation) determine."""
        return options

    def resolve_data_options(self, trials: pd.DataFrame, options: OptionsT) -> OptionsT:
        """Fill in the options that default to a property of ``trials``.

        A fit stores them, so they also apply to a subset of the study and to new participants.
        """
        return options

    def describe_options(self, options: OptionsT, task: TaskT, is_hierarchical: bool) -> list[str] | None:
        """Explain the resolved options to a reader, or return None to have reports list them."""
        return None

    @property
    def derived_parameters(self) -> tuple[Parameter, ...]:
        return self.derivation.parameters if self.derivation else ()

    @property
    def all_parameters(self) -> tuple[Parameter, ...]:
        """Every parameter, sampled or derived, with those that results report first."""
        by_name = {parameter.name: parameter for parameter in (*self.parameters, *self.derived_parameters)}
        reported_names = self.derivation.reported_names if self.derivation else ()
        return tuple(by_name[name] for name in dict.fromkeys((*reported_names, *by_name)) if name in by_name)


type Model = ModelSpec[Any, Any]
