"""The two clock models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.bundled import bundled
from trialwise.families.clock.task import ClockTask
from trialwise.families.clock.trial_arrays import TrialArrays
from trialwise.spec.model import EncodedTrials, LeastSquares, ModelSpec, Parameter, Prior, Regressor

# The sticky model's statistics grow with the square of a block's length.
_MAX_STICKY_BLOCK_LENGTH = 500


class StickyOptions(Settings):
    first_change: Literal["none", "from-zero"] = "none"


class ClockOptions(StickyOptions):
    average_rt: Literal["overall", "running"] = "overall"


@dataclass(frozen=True, kw_only=True)
class ClockModel(ModelSpec[StickyOptions, ClockTask]):
    is_sticky: bool

    def encode_trials(self, trials: pd.DataFrame, options: StickyOptions) -> EncodedTrials:
        arrays = TrialArrays.from_trials(trials)
        if self.is_sticky and arrays.block_length.max() > _MAX_STICKY_BLOCK_LENGTH:
            raise InputError(
                f"A block has {arrays.block_length.max():,} trials, and the sticky model takes up to "
                f"{_MAX_STICKY_BLOCK_LENGTH}. Check the `block` column."
            )
        is_answered = ~np.isnan(arrays.rt)
        is_running_mean = isinstance(options, ClockOptions) and options.average_rt == "running"
        is_from_zero = options.first_change == "from-zero"
        return EncodedTrials(
            codes=np.column_stack([arrays.trial_index + 1, is_answered, arrays.condition + 1]),
            measures=np.column_stack([np.nan_to_num(arrays.rt), arrays.reward]),
            is_scored=is_answered & (arrays.trial_index > 0),
            model_constants=np.array([self.is_sticky, is_running_mean, is_from_zero], dtype=float),
        )


# The bounds are wide enough for an optimizer, and the default prior of a median would be uniform on them.
# Each location is near the probit of the typical value.
_make_prior = Prior.from_location_scale


def _make_nonnegative(name: str, description: str, typical: float, upper: float, prior: Prior) -> Parameter:
    return Parameter(name, description, typical, (0.0, upper), limits=(0.0, 1e6), prior=prior)


_RATE_PRIOR = _make_prior(-1.6, 0.5)
_K = _make_nonnegative("k", "baseline response time, in ms", 1500, 5000.0, _make_prior(-0.5, 0.5))
_AUTOCORRELATION = Parameter(
    "autocorrelation", "weight of the last response time", 0.2, prior=_make_prior(-0.8, 0.7)
)
_NU = _make_nonnegative("nu", "shift toward the best response time so far", 0.25, 5.0, _RATE_PRIOR)
_LEARNING_PARAMETERS = (
    _make_nonnegative("alpha_go", "speeding after positive errors, in ms per point", 0.3, 5.0, _RATE_PRIOR),
    _make_nonnegative("alpha_nogo", "slowing after negative errors, in ms per point", 0.3, 5.0, _RATE_PRIOR),
    _make_nonnegative(
        "rho", "shift toward the better of slow and fast, in ms", 1000, 1e4, _make_prior(-1.3, 0.5)
    ),
)
_EPSILON = _make_nonnegative(
    "epsilon", "exploration: shift toward the less certain, in ms", 3000, 1e5, _make_prior(-2.0, 0.4)
)
_SIGNED_EPSILON = Parameter(
    "epsilon", "exploration, or if negative aversion to uncertainty, in ms", 1000, bounds=None, scale=2000
)
_TRACE_WEIGHT = replace(_AUTOCORRELATION, description="weight of the trace of earlier response times")
_DECAY = Parameter("decay", "retention of older response times", 0.3, prior=_make_prior(-0.5, 0.7))
_NOISE = Parameter(
    "noise",
    "SD of response times about their prediction, in ms",
    600,
    bounds=(1.0, 5000.0),
    limits=(0.001, 1e6),
    prior=_make_prior(-1.1, 0.3),
)

_REGRESSORS = (
    Regressor(
        "predicted_rt", "the predicted response time in ms; none on a block's first trial", modulates=False
    ),
    Regressor("value", "the points expected"),
    Regressor("prediction_error", "the points earned minus those expected", event="feedback"),
    Regressor("relative_uncertainty", "the uncertainty about slow responses minus that about fast ones"),
    Regressor("uncertainty_gap", "the size of the relative uncertainty, without its sign", modulates=False),
)
_LINEAR_PARAMETER_NAMES = ("k", "autocorrelation", "nu", "alpha_go", "alpha_nogo", "rho", "epsilon")

_make_model = partial(
    ClockModel,
    stan_file=bundled("stan") / "clock" / "clock.stanfunctions",
    theta_names=(*_LINEAR_PARAMETER_NAMES, "decay", "noise"),
    regressors=_REGRESSORS,
    least_squares=LeastSquares("noise", _LINEAR_PARAMETER_NAMES, sign_dependent_parameters=("epsilon",)),
)

CULBRETH_CITATION = (
    "Culbreth, A. J., Schwartz, E. K., Frank, M. J., Brown, E. C., Xu, Z., Chen, S., Gold, J. M., & Waltz, "
    "J. A. (2023). A computational neuroimaging study of reinforcement learning and goal-directed "
    "exploration in schizophrenia spectrum disorders. Psychological Medicine."
)

MODELS = (
    _make_model(
        name="clock",
        summary="Response times follow Go and NoGo learning, exploitation and exploration.",
        citation=(
            "Frank, M. J., Doll, B. B., Oas-Terpstra, J., & Moreno, F. (2009). Prefrontal and striatal "
            "dopaminergic genes predict individual differences in exploration and exploitation. Nature "
            "Neuroscience, 12, 1062-1068."
        ),
        parameters=(_K, _AUTOCORRELATION, _NU, *_LEARNING_PARAMETERS, _EPSILON, _NOISE),
        constants={"decay": 0.0},
        options=ClockOptions,
        is_sticky=False,
    ),
    _make_model(
        name="clock-sticky",
        summary="Response times also follow a decaying trace of earlier ones, and may avoid uncertainty.",
        citation=CULBRETH_CITATION,
        parameters=(_K, _TRACE_WEIGHT, *_LEARNING_PARAMETERS, _SIGNED_EPSILON, _DECAY, _NOISE),
        constants={"nu": 0.0},
        options=StickyOptions,
        is_sticky=True,
    ),
)
