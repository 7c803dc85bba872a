import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

from trialwise.bundled import bundled
from trialwise.families.registry import load_config
from trialwise.reproduction.papers.steinke2020.clinical import estimate_mode
from trialwise.reproduction.papers.steinke2020.design import load_published_table
from trialwise.reproduction.papers.steinke2020.value_trajectories import compute_value_trajectories


@pytest.mark.slow
def test_learned_values_are_recovered_from_the_likelihood():
    parameter_sets = pd.DataFrame(
        {
            "alpha_c_pos": [0.5],
            "alpha_c_neg": 0.3,
            "gamma_c": 0.4,
            "alpha_s_pos": 0.1,
            "alpha_s_neg": 0.2,
            "gamma_s": 0.7,
            "tau": 0.15,
        }
    )
    assert compute_value_trajectories("shape", parameter_sets)[0] == pytest.approx(
        [0, *0.5 * 0.4 ** np.arange(6)], abs=1e-7
    )
    value_after_loss = 0.07 + 0.2 * (-1 - 0.07)
    expected = [0, 0.1, *value_after_loss * 0.7 ** np.arange(5)]
    assert compute_value_trajectories("key 3", parameter_sets)[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("shape", "peak"), [((3, 9), 0.2), ((1, 9), 0.0), ((9, 1), 1.0)])
def test_modes_are_found_inside_and_on_a_bound(shape, peak):
    assert estimate_mode(stats.beta(*shape).ppf(np.arange(0.5, 4000) / 4000)) == pytest.approx(peak, abs=0.01)


def test_simulation_has_the_published_medians_and_no_other_effects():
    truth = load_config(bundled("configs") / "steinke2020.toml").simulation.parameters
    table = load_published_table("medians", "parameter", "cell")
    medians = table.set_index(["parameter", "cell"])["published_median"]
    tau = truth.pop("tau")
    for name, parameter in truth.items():
        assert list(parameter.effects) == ["session=2"]
        assert parameter.median == float(medians[name, "session 1"])
        session_2 = float(medians[name, "session 2"].replace("<0.001", "0.0005"))
        assert ndtr(ndtri(parameter.median) + parameter.effects["session=2"]) == pytest.approx(
            session_2, abs=5e-4
        )
    shifts = np.cumsum([0, tau.effects["group=PD"], tau.effects["medication=on"]])
    session_means = ndtr(ndtri(tau.median) + shifts[:, None] + [0, tau.effects["session=2"]]).mean(axis=1)
    published = [float(medians["tau", cell]) for cell in ("controls", "patients off", "patients on")]
    assert session_means == pytest.approx(published, abs=5e-4)
