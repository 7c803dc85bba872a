"""Invariants of every model that declares regressors."""

import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import make_first_level_design_matrix

import trialwise
from trialwise.families.registry import FAMILIES, find_model, load_config
from trialwise.workflows.inputs import read_study

MODELS = [model for family in FAMILIES for model in family.models if any(model.regressors)]
TASKS = {
    "card sorting": {"schedule": "computerised"},
    "selection": {"schedule": "standard"},
    "category": {"shared_units": True},
}


@pytest.mark.filterwarnings("ignore:.*null duration", "error:Matrix is singular")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
@pytest.mark.slow
def test_default_modulators_give_a_full_rank_design_matrix(model):
    task = TASKS.get(find_model(model.name)[0].name, {})
    config = {"model": model.name, "seed": 1, "method": "individual", "task": task}
    simulated_study = trialwise.simulate(config | {"simulation": {"groups": {"HC": {"participants": 2}}}})
    trials = simulated_study.trials.sample(frac=1, random_state=0)
    trial_index = simulated_study.trials.groupby(
        list(trials.filter(["participant", "session", "block"]))
    ).cumcount()
    trials = trials.assign(onset=6.0 * trial_index, feedback_onset=6.0 * trial_index + 1 + trial_index % 3)
    config = load_config(config)
    fits, study = simulated_study.truth.assign(on_bound="", undetermined=""), read_study(trials, config)
    result = trialwise.regressors(trialwise.IndividualFit(fits, pd.DataFrame(), config, study=study))

    assert result.table["row"].tolist() == list(trials.index)
    assert result.table["onset"].tolist() == trials["onset"].tolist()
    declared = [regressor for regressor in model.regressors if regressor]
    assert result.table[[regressor.name for regressor in declared]].notna().any().all()
    assert not result.notes
    events = next(iter(result.events.values()))
    design = make_first_level_design_matrix(np.arange(0, events["onset"].max() + 20, 2), events)
    assert {regressor.name for regressor in declared if regressor.modulates} <= set(design)
    assert np.linalg.matrix_rank(design) == design.shape[1]
