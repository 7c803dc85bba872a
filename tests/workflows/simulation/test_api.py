import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from trialwise import InputError, simulate
from trialwise.bundled import bundled
from trialwise.families.registry import load_config
from trialwise.workflows.inputs import read_study
from trialwise.workflows.simulation import api


def build_config(task=None, **simulation):
    return {
        "seed": 1,
        "task": {"schedule": "clinical", "max_trials": 12} if task is None else task,
        "simulation": {"groups": {"HC": {"participants": 2}}} | simulation,
    }


@pytest.mark.parametrize("name", ["quickstart", "paper-size"])
@pytest.mark.slow
def test_bundled_config_reproduces_its_study(name, tmp_path):
    config = bundled("configs") / f"{name}.toml"
    simulate(config, out=tmp_path / f"{name}.csv")
    for path in tmp_path.glob(f"{name}-*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(bundled("data") / path.name))
    assert {path.name for path in tmp_path.iterdir()} == {
        path.name for path in bundled("data").glob(f"{name}*")
    }
    generated, bundled_study = (
        read_study(directory / f"{name}.csv", load_config(config))
        for directory in (tmp_path, bundled("data"))
    )
    assert generated.simulated
    assert bundled_study.simulated
    pd.testing.assert_frame_equal(generated.units, bundled_study.units)
    # Another CmdStan may draw other responses, and so end a test at another trial.
    card_columns = ["unit", "trial", "color_key", "shape_key", "number_key"]
    pd.testing.assert_frame_equal(
        *(
            study.trials.query("trial <= 80")[card_columns].reset_index(drop=True)
            for study in (generated, bundled_study)
        )
    )


def test_paper_size_study_has_the_published_design():
    truth = pd.read_csv(bundled("data") / "paper-size-truth.csv").fillna("")
    assert truth.groupby(["group", "session", "medication"]).size().to_dict() == {
        **{("HC", 1, ""): 34, ("PD", 1, "off"): 10, ("PD", 1, "on"): 6},
        **{("HC", 2, ""): 34, ("PD", 2, "off"): 6, ("PD", 2, "on"): 10},
    }


@pytest.mark.slow
def test_true_values_follow_the_medians_effects_and_slopes():
    effects = {"group=P, D": 0.5, "medication=on": -0.25, "group=P, D, session=2": 1.0}
    study = simulate(
        build_config(
            sessions=2,
            groups={"HC": {"participants": 2}, "P, D": {"participants": 2, "medication": [["on", "off"]]}},
            covariates={"age": {"mean": 60, "sd": 10}},
            parameters={"tau": {"median": 0.2, "sd": 0, "effects": effects, "slopes": {"age": 0.3}}},
        )
    )
    age = study.participants["age"].repeat(2).to_numpy()
    expected = ndtri(0.2) + np.array([0, 0, 0, 0, 0.25, 1.5, 0.25, 1.5]) + 0.3 * (age - 60) / 10
    np.testing.assert_allclose(ndtri(study.truth["tau"]), expected)
    assert study.trials.groupby("participant")["age"].first().tolist() == study.participants["age"].tolist()


@pytest.mark.slow
def test_true_values_have_the_configured_sds():
    groups = {"HC": {"participants": 1000}, "PD": {"participants": 1000, "sd_ratio": 2}}
    tau = {"sd": 0.2, "effect_sds": {"session=2": 0.1}}
    task = {"schedule": "clinical", "max_trials": 1}
    truth = simulate(build_config(task, sessions=2, groups=groups, parameters={"tau": tau})).truth
    eta = ndtri(truth["tau"].to_numpy()).reshape(2, 1000, 2)
    np.testing.assert_allclose(eta[..., 0].std(axis=1), [0.2, 0.4], rtol=0.1)
    np.testing.assert_allclose(np.diff(eta)[..., 0].std(axis=1), 0.1, rtol=0.1)


@pytest.mark.slow
def test_each_session_is_simulated_with_its_values_across_batches(monkeypatch):
    monkeypatch.setattr(api, "_MAX_TRIALS_PER_BATCH", 600)
    groups = {"accurate": {"participants": 4}, "random": {"participants": 3}}
    parameters = {"lapse": {"median": 1e-6, "effects": {"group=random": 10}}}
    config = build_config(
        {"schedule": "computerised", "max_trials": 200}, groups=groups, parameters=parameters
    )
    study = simulate(config, model="attention-updating")
    trials = study.trials
    is_odd = trials.filter(like="_key").ne(trials["response"], axis="index").all(axis="columns")
    assert is_odd.groupby(trials["participant"]).any().tolist() == [False] * 4 + [True] * 3
    assert (study.truth["f"] == 1).all()


@pytest.mark.slow
def test_config_of_the_result_reproduces_it():
    first = simulate(build_config() | {"seed": None})
    pd.testing.assert_frame_equal(simulate(first.config).trials, first.trials)
    assert not simulate(first.config, seed=first.config.seed ^ 1).trials.equals(first.trials)


@pytest.mark.slow
def test_labels_survive_a_round_trip(tmp_path):
    groups = {name: {"participants": 1} for name in ("=1+1", "<b>Ärzte, alt</b>")}
    simulate(build_config(groups=groups), out=tmp_path / "new directory" / "a study.csv")
    assert read_study(tmp_path / "new directory" / "a study.csv", load_config()).units["group"].tolist() == [
        *groups
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"task": {"schedule": "clinical"}}, r"no \[simulation\] table"),
        (build_config(task={}), "schedule is unknown"),
        (build_config(groups={}), "simulation.groups"),
        (build_config(groups={"HC": {"participants": 10**9}}), "participants"),
        (build_config(sessions=100, groups={"HC": {"participants": 10_000}}), "1,000,000 sessions"),
        (
            build_config({"schedule": "computerised"}, groups={"HC": {"participants": 6000}}),
            "up to 1,000 trials",
        ),
        (
            build_config(groups={"PD": {"participants": 2, "medication": [["on", "off"]]}}),
            "one state per session",
        ),
        (build_config(groups={"PD": {"participants": 1}, "pd": {"participants": 1}}), "read as the same"),
        (build_config(groups={"NA": {"participants": 1}}), "reads as a blank"),
        (build_config(covariates={"response": {"mean": 0, "sd": 1}}), "another column's name"),
        (build_config(covariates={"Age (years)": {"mean": 0, "sd": 1}}), "a formula can use"),
        (build_config(parameters={"beta": {}}), "names `beta`"),
        (build_config(parameters={"tau": {"median": 1}}), "strictly between 0 and 1"),
        (build_config(parameters={"tau": {"sd": -1}}), "tau.sd"),
        (build_config(parameters={"tau": {"effects": {"group=PD": 1}}}), 'Choose from "group=HC"'),
        (
            build_config(sessions=2, parameters={"tau": {"effects": {"session=1,session=2": 1}}}),
            "no session is",
        ),
        (build_config(parameters={"tau": {"slopes": {"age": 1}}}), "`slopes` names `age`"),
        (build_config(parameters={"tau": {}}) | {"fixed": {"tau": 0.2}}, "fixed at 0.2"),
        (build_config() | {"bounds": {"tau": [0.5, 1]}}, "median is 0.15"),
    ],
)
def test_invalid_settings_are_rejected_before_compilation(config, message, monkeypatch, tmp_path):
    monkeypatch.setattr(api, "load_program", lambda *_: pytest.fail("reached the compiler"))
    with pytest.raises(InputError, match=message):
        simulate(config, out=tmp_path / "study.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_overwrite_replaces_only_a_simulated_study(tmp_path):
    output_path = tmp_path / "study.csv"
    simulate(build_config(), out=output_path)
    before = output_path.read_text()
    with pytest.raises(InputError, match="already exists"):
        simulate(build_config(), seed=2, out=output_path)
    assert output_path.read_text() == before
    simulate(build_config(), seed=2, out=output_path, overwrite=True)
    assert output_path.read_text() != before

    output_path.write_text("participant,trial\nreal,1\n")
    with pytest.raises(InputError, match="not marked as simulated"):
        simulate(build_config(), out=output_path, overwrite=True)
    assert output_path.read_text() == "participant,trial\nreal,1\n"
    with pytest.raises(InputError, match=r"ends in \.csv"):
        simulate(build_config(), out=tmp_path / "study.xlsx")
