import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

import trialwise
from tests.workflows.experiments.configs import SELECTION, override_simulation
from trialwise.base.progress import SILENT
from trialwise.families.registry import FAMILIES
from trialwise.replicates.store import compute_digest
from trialwise.workflows.experiments.replicate_fit import EffectSummarizer, compute_true_effects
from trialwise.workflows.experiments.sources import load_experiment_source


def build_generator(source):
    return load_experiment_source(source, None, None).build_generator(SILENT)


@pytest.mark.slow
def test_true_effects_match_the_configured_effects_by_label():
    config = override_simulation(
        sessions=2,
        groups={
            "PD": {"participants": 4, "medication": [["off", "on"], ["on", "off"]]},
            "HC": {"participants": 3},
        },
        covariates={"age": {"mean": 60, "sd": 5}},
        parameters={
            "alpha_gain": {"sd": 0, "effects": {"medication=on": 0.4}},
            "beta": {"effects": {"group=PD": -0.25, "session=2": 0.1}, "slopes": {"age": 1}},
        },
    )
    dataset = build_generator(config).simulate_dataset(5)
    table = EffectSummarizer.from_plan(dataset.plan).metadata.assign(truth=compute_true_effects(dataset))
    nonzero_effects = table[table["truth"] != 0]
    expected = [["alpha_gain", "medication", 0.4], ["beta", "group", -0.25], ["beta", "session", 0.1]]
    assert nonzero_effects[["parameter", "effect", "truth"]].to_numpy().tolist() == expected
    is_on = (dataset.plan.study.units["medication"] == "on").to_numpy()
    assert dataset.values[:, 0] == pytest.approx(ndtr(ndtri(0.15) + 0.4 * is_on))


@pytest.mark.slow
def test_effects_outside_the_design_are_rejected():
    with pytest.raises(trialwise.InputError, match="cannot express the effects"):
        build_generator(SELECTION | {"formula": "~ 1"}).simulate_dataset(1)


@pytest.mark.slow
def test_study_settings_do_not_change_the_identity():
    study_settings = {
        "columns": {"participant": "Subject"},
        "exclude": {"min_trials": 500},
        "power": {"threshold": 10},
    }
    assert build_generator(SELECTION | study_settings).identity == build_generator(SELECTION).identity
    assert len(build_generator(SELECTION | study_settings).example_study.participants) == 6
    assert (
        build_generator(SELECTION | {"priors": {"effect_sd": 0.5}}).identity
        != build_generator(SELECTION).identity
    )


@pytest.mark.slow
def test_group_order_changes_the_identity():
    reordered = override_simulation(groups=dict(reversed(SELECTION["simulation"]["groups"].items())))
    assert compute_digest(build_generator(reordered).identity) != compute_digest(
        build_generator(SELECTION).identity
    )


def test_stored_fit_does_not_approve_its_stan_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIALWISE_CACHE", str(tmp_path))
    spec = {
        "name": "untrusted",
        "family": "selection",
        "summary": "From a stored result.",
        "code": "// Unread.",
    }
    spec["parameters"] = [{"name": "rate", "meaning": "a rate", "bounds": [0, 1]}]
    config = trialwise.Config.parse({"model": "untrusted", "method": "individual", "own_model": spec})
    with pytest.raises(trialwise.InputError, match="runs no code from results"):
        load_experiment_source(trialwise.IndividualFit(pd.DataFrame(), pd.DataFrame(), config), None, None)
    assert not list(tmp_path.iterdir())


def test_population_generator_keeps_stimuli_and_draws_new_participants(tiny_fit):
    generator = build_generator(tiny_fit)
    first, second = generator.simulate_dataset(1), generator.simulate_dataset(2)
    trials, simulated_trials = tiny_fit.study.trials, first.plan.study.trials
    assert simulated_trials["color_key"].equals(trials["color_key"])
    assert not simulated_trials["response"].equals(trials["response"])
    assert not np.allclose(first.values, second.values)
    assert compute_true_effects(first) == pytest.approx(tiny_fit.effects["mean"].to_numpy(), abs=1e-5)
    hierarchy_sds = np.exp(first.plan.design.sd_contrast_matrix @ generator.log_sd_contrasts.reshape(7, -1).T)
    log_group_sds = np.log(tiny_fit.idata["posterior"]["sd_by_group"]).mean(("chain", "draw")).to_numpy()
    assert np.log(hierarchy_sds[1] / hierarchy_sds[0]) == pytest.approx(log_group_sds[1] - log_group_sds[0])


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_task_can_be_resized(family):
    schedules = {"card sorting": {"schedule": "clinical"}, "selection": {"schedule": "standard"}}
    required_settings = schedules.get(family.name, {})
    for trial_count in (90, 240):
        overrides = family.task_class.parse(required_settings).resize(trial_count)
        task = family.task_class.parse(required_settings | overrides)
        assert len(task.generate_trials(2, np.random.default_rng(0))) == 2 * trial_count
