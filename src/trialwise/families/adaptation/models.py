"""The twelve adaptation models. docs/adaptation.md gives the reasons for the priors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS, ModelVariant
from trialwise.families.adaptation.options import AdaptationOptions
from trialwise.families.adaptation.scaling import get_scales, infer_scales
from trialwise.families.adaptation.task import AdaptationTask
from trialwise.families.adaptation.trial_arrays import DIRECTIONS, TrialArrays
from trialwise.spec.model import Derivation, EncodedTrials, Model, ModelSpec, Parameter, Prior, Regressor

SMITH_CITATION = (
    "Smith, M. A., Ghazizadeh, A., & Shadmehr, R. (2006). Interacting adaptive processes with different "
    "timescales underlie short-term motor learning. PLoS Biology, 4(6), e179."
)
SADEGHI_CITATION = (
    "Sadeghi, M., Ingram, J. N., & Wolpert, D. M. (2018). Adaptive coupling influences generalization of "
    "sensorimotor learning. PLOS ONE, 13(11), e0207482."
)
RATE_NAMES = ("retention_fast", "retention_slow", "learning_fast", "learning_slow")
# One-based columns of theta.
_NOISE_COLUMN, _TUNING_WIDTH_COLUMN, _ERROR_NOISE_COLUMN = 5, 12, 14
_MEASUREMENT_CONSTANTS = {"adaptation_scale": 1.0, "adaptation_offset": 0.0, "error_offset": 0.0}


def _make_rate(name: str, description: str, typical_value: float, location: float, scale: float) -> Parameter:
    return Parameter(name, description, typical_value, prior=Prior.from_location_scale(location, scale))


_RETENTION = _make_rate("retention", "proportion of the state retained per trial", 0.98, 1.8, 0.7)
_LEARNING = _make_rate("learning", "proportion of an error that is learnt", 0.15, -1.1, 0.7)
_RATE_PARAMETERS = (
    _make_rate("retention_slow", "proportion of the slow state retained per trial", 0.995, 2.4, 0.5),
    _make_rate("retention_ratio", "retention_fast over retention_slow", 0.75, 0.7, 0.6),
    _make_rate("learning_slow", "proportion of an error that the slow state learns", 0.04, -1.8, 0.5),
    _make_rate("learning_excess", "how far learning_fast lies from learning_slow toward 1", 0.25, -0.7, 0.6),
)
_FAST_RATE_PARAMETERS = (
    Parameter("retention_fast", "proportion of the fast state retained per trial", 0.75),
    Parameter("learning_fast", "proportion of an error that the fast state learns", 0.28),
)
# Tuned to the summary statistics in Sadeghi et al.'s text. They are not the authors' estimates.
_PLACEHOLDER_VALUES = (0.997, 0.926 / 0.997, 0.007, (0.42 - 0.007) / (1 - 0.007))
_PLACEHOLDER_RATES = tuple(
    replace(rate, typical_value=value)
    for rate, value in zip(_RATE_PARAMETERS, _PLACEHOLDER_VALUES, strict=True)
)

_NOISE_PRIOR = Prior.from_location_scale(-1.2, 0.5)
_make_noise = partial(
    Parameter, typical_value=0.1, bounds=(0.001, 1.0), limits=(1e-6, 100.0), prior=_NOISE_PRIOR
)
_NOISE = _make_noise("noise", "scale of the residuals, as a proportion of the perturbation")
_ERROR_PARAMETERS = (
    Parameter(
        "error_scale",
        "size of the measured errors, relative to `full_error`",
        1.0,
        bounds=(0.0, 4.0),
        limits=(0.0, 100.0),
        prior=Prior.from_location_scale(-0.67, 0.3),
        required_columns=("error",),
    ),
    _make_noise(
        "error_noise",
        "scale of the error residuals, as a proportion of `full_error`",
        required_columns=("adaptation", "error"),
    ),
)

_COUPLING_PARAMETERS = (
    _make_rate("fixed_coupling", "constant transfer of learning to the other direction", 0.023, -1.5, 0.6),
    _make_rate("coupling_retention", "proportion of the learnt coupling retained per trial", 0.995, 2.4, 0.3),
    _make_rate("coupling_learning", "rate at which paired errors increase the coupling", 0.25, -1.0, 0.5),
)
_TUNING_WIDTH = Parameter(
    "tuning_width",
    "SD of the tuning to errors, as a proportion of the perturbation",
    0.07,
    bounds=(0.01, 0.5),
    limits=(0.001, 10.0),
    prior=Prior.from_location_scale(-0.85, 0.25),
)

_OUTPUT_REGRESSOR = Regressor("predicted_adaptation", "the states' sum, in the units of `adaptation`")
_DUAL_RATE_REGRESSORS = (
    replace(_OUTPUT_REGRESSOR, modulates=False),
    Regressor("fast_state", "the fast state, in the units of `adaptation`"),
    Regressor("slow_state", "the slow state, in the units of `adaptation`"),
)
_ERROR_REGRESSORS = (
    Regressor("prediction_error", "the perturbation not compensated, and 0 in a channel", event="feedback"),
    Regressor("predicted_error", "the same in the units of `error`", event="feedback", modulates=False),
)
_COUPLING_TEMPLATE = "the transfer of {} learning to the other direction"
_COUPLING_REGRESSORS = tuple(
    Regressor(f"coupling_{rate}", _COUPLING_TEMPLATE.format(rate), "feedback", modulates=False)
    for rate in ("fast", "slow")
)


@dataclass(frozen=True, kw_only=True)
class AdaptationModel(ModelSpec[AdaptationOptions, AdaptationTask]):
    variant: ModelVariant

    def _check_directions(self, trials: pd.DataFrame, arrays: TrialArrays) -> None:
        if len(np.unique(arrays.direction)) < 2:
            raise InputError(
                "The coupling models need the column `direction`, with both out and return. Add it, or fit "
                "dual-rate."
            )
        is_repeat = (np.diff(arrays.direction, prepend=-1) == 0) & (arrays.trial_index > 0)
        if self.variant.has_adaptive_coupling and is_repeat.any():
            row = int(is_repeat.argmax())
            raise InputError(
                "Adaptive coupling pairs each reach with the one before, so out and return must alternate. "
                f"In session {arrays.unit[row] + 1} of the study, sorted by participant, trial "
                f"{trials['trial'].iloc[row]} is a second {DIRECTIONS[arrays.direction[row]]} in a row. Keep "
                "the rows of trials that you exclude, with their measures blank."
            )

    def encode_trials(self, trials: pd.DataFrame, options: AdaptationOptions) -> EncodedTrials:
        arrays = TrialArrays.from_trials(trials)
        if self.variant.is_directional:
            self._check_directions(trials, arrays)
        measures = np.column_stack([arrays.adaptation, arrays.error])
        noise_column = _ERROR_NOISE_COLUMN if "adaptation" in trials else _NOISE_COLUMN
        constants = [*self.variant.encode_constants(options), *get_scales(arrays, options), noise_column]
        return EncodedTrials(
            codes=np.column_stack([arrays.trial_type + 1, arrays.direction + 1, ~np.isnan(measures)]),
            measures=np.column_stack([arrays.perturbation, np.nan_to_num(measures)]),
            is_scored=arrays.is_measured,
            model_constants=np.array(constants, dtype=float),
        )

    def resolve_data_options(self, trials: pd.DataFrame, options: AdaptationOptions) -> AdaptationOptions:
        return options.model_copy(update=infer_scales(TrialArrays.from_trials(trials), options))

    def describe_options(
        self, options: AdaptationOptions, task: AdaptationTask, is_hierarchical: bool
    ) -> list[str]:
        return options.describe_settings()


def _derive_fast_rates(
    values: Mapping[str, Floats], trials: pd.DataFrame, options: AdaptationOptions
) -> dict[str, Floats]:
    learning_slow = values["learning_slow"]
    return {
        "retention_fast": values["retention_slow"] * values["retention_ratio"],
        "learning_fast": learning_slow + (1 - learning_slow) * values["learning_excess"],
    }


def _list_coupling_parameters(variant: ModelVariant) -> list[Parameter | None]:
    """Return the parameter, or None, in each of the seven coupling columns of theta."""
    columns: list[Parameter | None] = []
    flags = (variant.has_fixed_coupling, variant.has_adaptive_coupling, variant.has_adaptive_coupling)
    for parameter, is_used in zip(_COUPLING_PARAMETERS, flags, strict=True):
        if is_used and variant.rate_coupling == "separate":
            for rate in ("fast", "slow"):
                description = f"{parameter.description}; {rate} rate"
                columns.append(replace(parameter, name=f"{parameter.name}_{rate}", description=description))
        else:
            columns += [parameter if is_used else None, None]
    return [*columns, _TUNING_WIDTH if variant.has_adaptive_coupling else None]


def build_model(
    name: str, summary: str, citation: str, rates: tuple[Parameter | None, ...], variant: ModelVariant
) -> Model:
    """Build a model whose first four columns of theta are ``rates``, where None fixes a rate at 0."""
    coupling = _list_coupling_parameters(variant)
    columns = [*rates, _NOISE, *coupling, *_ERROR_PARAMETERS]
    theta_names = [column.name if column else f"unused_{number}" for number, column in enumerate(columns, 1)]
    # Stan divides by the tuning width, so its placeholder is 1.
    placeholders = {
        theta_names[index]: float(index + 1 == _TUNING_WIDTH_COLUMN)
        for index, column in enumerate(columns)
        if column is None
    }
    other_parameters = (*filter(None, coupling), _NOISE, *_ERROR_PARAMETERS)
    reported_names = (*RATE_NAMES, *(parameter.name for parameter in other_parameters))
    derivation = Derivation(_FAST_RATE_PARAMETERS, _derive_fast_rates, reported_names)
    state_regressors = _DUAL_RATE_REGRESSORS if all(rates) else (_OUTPUT_REGRESSOR, None, None)
    coupling_regressors = _COUPLING_REGRESSORS if any(coupling) else (None, None)
    return AdaptationModel(
        name=name,
        summary=summary,
        citation=citation,
        parameters=(*filter(None, rates), *other_parameters),
        stan_file=bundled("stan") / "adaptation" / "adaptation.stanfunctions",
        theta_names=(*theta_names, *_MEASUREMENT_CONSTANTS),
        constants=placeholders | _MEASUREMENT_CONSTANTS,
        options=variant.options_class,
        variant=variant,
        has_time_courses=True,
        regressors=(*state_regressors, *_ERROR_REGRESSORS, *coupling_regressors),
        derivation=derivation if variant.has_ordered_rates else None,
    )


def describe_coupling(variant: ModelVariant) -> str:
    """Return a phrase such as "fixed and adaptive coupling, shared by the rates"."""
    flags = {"fixed": variant.has_fixed_coupling, "adaptive": variant.has_adaptive_coupling}
    kinds = " and ".join(kind for kind, is_used in flags.items() if is_used)
    scopes = {"separate": "separate for each rate", "shared": "shared by the rates", "one": "of one rate"}
    return f"{kinds} coupling, {scopes[variant.rate_coupling]}" if kinds else "no coupling"


MODELS = (
    build_model(
        "dual-rate",
        "A fast and a slow state learn from the same error. All directions share them.",
        SMITH_CITATION,
        _RATE_PARAMETERS,
        ModelVariant(is_directional=False),
    ),
    build_model(
        "single-rate",
        "One state learns from the error and decays. All directions share it.",
        SMITH_CITATION,
        (_RETENTION, None, _LEARNING, None),
        ModelVariant(is_directional=False, has_ordered_rates=False),
    ),
    *(
        build_model(
            f"coupling-{label.lower()}",
            f"Fast and slow states for each direction, with {describe_coupling(variant)}. The equations "
            "were reconstructed from the paper's text.",
            SADEGHI_CITATION,
            _PLACEHOLDER_RATES,
            variant,
        )
        for label, variant in COUPLING_VARIANTS.items()
    ),
)
