"""Q-learning with two learning rates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.base.settings import Settings
from trialwise.bundled import bundled
from trialwise.families.selection import option_codes
from trialwise.families.selection.option_codes import ChoiceOptions, get_responses, get_rewards
from trialwise.families.selection.task import SelectionTask
from trialwise.spec.model import EncodedTrials, ModelSpec, Parameter, Regressor

MCCOY_CITATION = (
    "McCoy, B., Jahfari, S., Engels, G., Knapen, T., & Theeuwes, J. (2019). Dopaminergic medication reduces "
    "striatal sensitivity to negative outcomes in Parkinson's disease. Brain, 142, 3605-3620."
)


@dataclass(frozen=True, kw_only=True)
class SelectionModel(ModelSpec[Settings, SelectionTask]):
    def encode_trials(self, trials: pd.DataFrame, options: Settings) -> EncodedTrials:
        """Encode the trials for stan/selection/trial.stanfunctions."""
        choices, response = ChoiceOptions.from_trials(trials), get_responses(trials)
        unit = trials["unit"].to_numpy()
        # Options are indexed per session, so the cost does not grow with the number of labels in the study.
        keys = unit[:, None] * len(choices.labels) + choices.indices
        unit_options, inverse = np.unique(keys, return_inverse=True)
        option_counts = np.bincount(unit_options // len(choices.labels))
        local_indices = inverse.reshape(-1, 2) - (np.cumsum(option_counts) - option_counts)[unit, None]
        codes = [local_indices + 1, response, get_rewards(trials), option_counts[unit], choices.indices + 1]
        return EncodedTrials(
            codes=np.column_stack(codes),
            measures=trials.filter(option_codes.PROBABILITY_COLUMNS).to_numpy(dtype=float),
            is_scored=response > 0,
            model_constants=np.zeros(0),
        )


_PARAMETERS = (
    Parameter("alpha_gain", "learning rate after a reward", 0.15),
    Parameter("alpha_loss", "learning rate after no reward", 0.05),
    Parameter(
        "beta", "inverse temperature (consistency of choice)", 6.0, bounds=(0.0, 100.0), limits=(0.0, 1000.0)
    ),
)

MODELS = (
    SelectionModel(
        name="q-learning",
        summary="The chosen option's value moves toward its feedback, with separate rates for gain and loss.",
        citation=MCCOY_CITATION,
        parameters=_PARAMETERS,
        stan_file=bundled("stan") / "selection" / "q_learning.stanfunctions",
        theta_names=tuple(parameter.name for parameter in _PARAMETERS),
        options=Settings,
        regressors=(
            Regressor("chosen_value", "value of the option chosen"),
            Regressor("other_value", "value of the unchosen option"),
            Regressor("choice_probability", "probability of the option chosen", modulates=False),
            Regressor("prediction_error", "feedback (1 or 0) minus the chosen value", "feedback"),
        ),
    ),
)
