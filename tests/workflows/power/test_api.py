import pytest

import trialwise
from tests.workflows.experiments.configs import SELECTION, override_simulation
from trialwise.families.registry import load_config
from trialwise.spec.settings import PowerSettings
from trialwise.workflows.power.api import build_size_grid, remove_true_effects
from trialwise.workflows.power.replicate import resize_config


@pytest.mark.slow
def test_grid_crosses_group_sizes_with_trial_counts():
    config = load_config(SELECTION)
    grid = build_size_grid(config, PowerSettings(participants=[20, {"PD": 5}, 20], trials=[120, 45]))
    expected = [("HC 3, PD 5", 45), ("HC 3, PD 5", 120), ("HC 20, PD 20", 45), ("HC 20, PD 20", 120)]
    assert [(size.label, size.trials) for size in grid] == expected
    trials = trialwise.simulate(resize_config(config, grid[0])).trials
    assert trials.groupby("group").size().to_dict() == {"HC": 3 * 45, "PD": 5 * 45}


def test_removing_true_effects_keeps_random_effects():
    truth = {"sd": 0.2, "effects": {"group=PD": 1}, "effect_sds": {"group=PD": 0.3}, "slopes": {"age": 1}}
    config = load_config(override_simulation(parameters={"beta": truth}))
    beta = remove_true_effects(config).simulation.parameters["beta"]
    assert (beta.sd, beta.effects, beta.effect_sds, beta.slopes) == (0.2, {}, {"group=PD": 0.3}, {})


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        (SELECTION, {"participants": [{"SZ": 5}]}, "names SZ"),
        (SELECTION, {"participants": [0]}, "power.participants"),
        (SELECTION, {"participants": [5000]}, "maximum is 2,000"),
        (SELECTION, {"participants": [5, 6, 7], "replicates": 10_000}, "maximum is 50,000"),
        (SELECTION, {"threshold": 1}, "greater than 1"),
        (SELECTION, {"sampling": "short"}, "'full' or 'approximate'"),
        (SELECTION | {"method": "individual"}, {}, "hierarchical"),
        pytest.param(
            override_simulation(groups={"HC": {"participants": 3}}, parameters={}),
            {},
            "no effect to detect",
            marks=pytest.mark.slow,
        ),
        (
            override_simulation(parameters={}) | {"model": "clock", "task": {}},
            {"trials": [100]},
            "100 trials: .* evenly",
        ),
    ],
)
def test_invalid_arguments_raise_and_write_nothing(tmp_path, config, settings, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.power(config, out=tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())
