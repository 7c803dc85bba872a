"""The four card-sorting models."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from trialwise.base.settings import Settings
from trialwise.bundled import bundled
from trialwise.families.card_sorting import trial_arrays
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import CATEGORIES, KEY_COUNT
from trialwise.spec.model import EncodedTrials, ModelSpec, Parameter, Regressor

# By default, events files include only the chosen value and its prediction error. The rest are redundant.
_make_regressor = partial(Regressor, modulates=False)

_CHOICE_REGRESSOR = _make_regressor("choice_probability", "probability of the key pressed")
_KEY_VALUE_REGRESSORS = tuple(
    _make_regressor(f"key_{key}_value", f"value of key {key}") for key in range(1, KEY_COUNT + 1)
)
_KEY_ERROR_REGRESSOR = _make_regressor(
    "key_prediction_error", "feedback (+1 or -1) minus the retained value of the key pressed", "feedback"
)

# In the order of `trial_values` in stan/card_sorting.
_PARALLEL_REGRESSORS = (
    *(_make_regressor(f"{category}_value", f"value of sorting by {category}") for category in CATEGORIES),
    *_KEY_VALUE_REGRESSORS,
    Regressor("chosen_value", "value of the key pressed, as it enters the choice rule"),
    _CHOICE_REGRESSOR,
    Regressor(
        "prediction_error",
        "feedback (+1 or -1) minus the mean retained value of the categories that the key pressed matches",
        "feedback",
    ),
    _KEY_ERROR_REGRESSOR,
)
_CATEGORY_REGRESSORS = tuple(
    None if regressor in (*_KEY_VALUE_REGRESSORS, _KEY_ERROR_REGRESSOR) else regressor
    for regressor in _PARALLEL_REGRESSORS
)
_ATTENTION_REGRESSORS = (
    *(
        _make_regressor(f"{category}_attention", f"proportion of attention on {category}")
        for category in CATEGORIES
    ),
    Regressor("chosen_attention", "attention on the categories that the key pressed matches"),
    _CHOICE_REGRESSOR,
    Regressor("prediction_error", "feedback (1 or 0) minus the chosen attention", "feedback"),
    _make_regressor("attention_shift", "proportion of attention that the feedback moves", "feedback"),
)

# The values of `treatment` in stan/card_sorting.
_SCORED, _UPDATE_ONLY, _MISSED, _DROPPED = 1, 2, 3, 4


class LearningOptions(Settings):
    odd_responses: Literal["score", "drop"] = "score"


class AttentionOptions(LearningOptions):
    conventions: Literal["standard", "bishara"] = "standard"


def _encode_trials(
    trials: pd.DataFrame, options: LearningOptions, model_flag: bool, score_first: bool = True
) -> EncodedTrials:
    keys, response = trial_arrays.get_matching_keys(trials), trial_arrays.get_responses(trials)
    treatment = np.full(len(trials), _SCORED)
    if not score_first:
        treatment[~trials["unit"].duplicated()] = _UPDATE_ONLY
    if options.odd_responses == "drop":
        treatment[(keys != response[:, None]).all(axis=1)] = _DROPPED
    treatment[response == 0] = _MISSED
    feedback = trials["feedback"].fillna(0).to_numpy(dtype=np.int64)
    rule = np.zeros_like(feedback)
    if "rule" in trials:
        rule = pd.Index(CATEGORIES).get_indexer(pd.Index(trials["rule"])) + 1
    return EncodedTrials(
        codes=np.column_stack([keys, response, feedback, treatment, rule]),
        measures=np.zeros((len(trials), 0)),
        is_scored=treatment == _SCORED,
        model_constants=np.array([model_flag, options.odd_responses == "drop"], dtype=float),
    )


@dataclass(frozen=True, kw_only=True)
class LearningModel(ModelSpec[LearningOptions, CardSortingTask]):
    is_weighted: bool

    def encode_trials(self, trials: pd.DataFrame, options: LearningOptions) -> EncodedTrials:
        return _encode_trials(trials, options, model_flag=self.is_weighted)


class AttentionModel(ModelSpec[AttentionOptions, CardSortingTask]):
    def encode_trials(self, trials: pd.DataFrame, options: AttentionOptions) -> EncodedTrials:
        is_bishara = options.conventions == "bishara"
        return _encode_trials(trials, options, model_flag=is_bishara, score_first=not is_bishara)


_CATEGORY_PARAMETERS = (
    Parameter("alpha_c_pos", "category learning rate after positive feedback", 0.55),
    Parameter("alpha_c_neg", "category learning rate after negative feedback", 0.25),
    Parameter("gamma_c", "retention of category values", 0.15),
)
_KEY_PARAMETERS = (
    Parameter("alpha_s_pos", "key (sensorimotor) learning rate after positive feedback", 0.005),
    Parameter("alpha_s_neg", "key (sensorimotor) learning rate after negative feedback", 0.05),
    Parameter("gamma_s", "retention of key values", 0.35),
)
_TAU = Parameter("tau", "temperature (randomness of choice)", 0.15, limits=(0.0, 100.0), must_be_nonzero=True)
_PARALLEL_PARAMETERS = (*_CATEGORY_PARAMETERS, *_KEY_PARAMETERS, _TAU)
_CATEGORY_WEIGHT = Parameter("w", "weight of category values against key values", 0.5)

_STEINKE_CITATION = (
    "Steinke, A., Lange, F., & Kopp, B. (2020). Parallel model-based and model-free reinforcement "
    "learning for card sorting performance. Scientific Reports, 10, 15464."
)
_STAN_DIRECTORY = bundled("stan") / "card_sorting"

_make_learning_model = partial(
    LearningModel,
    citation=_STEINKE_CITATION,
    stan_file=_STAN_DIRECTORY / "reinforcement.stanfunctions",
    theta_names=tuple(parameter.name for parameter in (*_PARALLEL_PARAMETERS, _CATEGORY_WEIGHT)),
    options=LearningOptions,
    regressors=_PARALLEL_REGRESSORS,
)

MODELS = (
    _make_learning_model(
        name="parallel-rl",
        summary="Categories and keys are learnt in parallel, and their values add up.",
        parameters=_PARALLEL_PARAMETERS,
        constants={"w": 1.0},
        is_weighted=False,
    ),
    _make_learning_model(
        name="weighted-parallel-rl",
        summary="Categories and keys are learnt in parallel, and their values are weighted.",
        parameters=(*_PARALLEL_PARAMETERS, _CATEGORY_WEIGHT),
        is_weighted=True,
    ),
    _make_learning_model(
        name="category-rl",
        summary="Only categories are learnt.",
        parameters=(*_CATEGORY_PARAMETERS, _TAU),
        constants={"w": 1.0} | {parameter.name: 0.0 for parameter in _KEY_PARAMETERS},
        is_weighted=False,
        regressors=_CATEGORY_REGRESSORS,
    ),
    AttentionModel(
        name="attention-updating",
        summary="Attention moves among the categories after each feedback.",
        citation=(
            "Bishara, A. J., Kruschke, J. K., Stout, J. C., Bechara, A., McCabe, D. P., & Busemeyer, J. R. "
            "(2010). Sequential learning models for the Wisconsin card sort task: Assessing processes in "
            "substance dependent individuals. Journal of Mathematical Psychology, 54, 5-13."
        ),
        parameters=(
            Parameter("r", "attention shift after positive feedback (reward)", 0.8),
            Parameter("p", "attention shift after negative feedback (punishment)", 0.6),
            Parameter("d", "decision consistency", 1.0, bounds=(0.0, 5.0), limits=(0.0, 100.0)),
            Parameter("f", "focus of the feedback signal", 1.0, bounds=(0.0, 5.0), fixed_value=1.0),
            Parameter("lapse", "proportion of responses made at random", 0.02),
        ),
        stan_file=_STAN_DIRECTORY / "attention.stanfunctions",
        theta_names=("r", "p", "d", "f", "lapse"),
        options=AttentionOptions,
        regressors=_ATTENTION_REGRESSORS,
    ),
)
