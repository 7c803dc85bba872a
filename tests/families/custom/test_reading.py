"""Reading and validation of custom model declarations."""

import tomllib

import pytest

import trialwise
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.families.registry import FAMILIES, find_model, load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.spec.config import Config
from trialwise.workflows.simulation import api

STUDY_PATH = bundled("data") / "selection.csv"


def test_model_path_is_relative_to_the_config_directory(declaration_path, monkeypatch):
    config = declaration_path.with_name("config.toml")
    config.write_text('model = "my-q-learning.toml"')
    monkeypatch.chdir(declaration_path.parents[1])
    loaded = load_config(config)
    assert loaded.model == "my-q-learning"
    assert (
        loaded
        == load_config(config, model="my models/my-q-learning.toml")
        == load_config(model=declaration_path)
    )
    assert Config.parse(tomllib.loads(loaded.to_toml())) == loaded


def test_built_in_model_overrides_the_custom_model_of_a_config(declaration_path):
    plan = trialwise.check(STUDY_PATH, config=load_config(model=declaration_path), model="q-learning").plan
    assert (plan.model.name, plan.config.own_model) == ("q-learning", None)


def test_byte_order_marks_and_crlf_are_accepted(declaration_path):
    expected = load_config(model=declaration_path)
    for path in declaration_path.parent.iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_config(model=declaration_path) == expected


def test_scales_and_priors_are_applied_to_the_plan(declaration_path, edit_model):
    edit_model("bounds = [0, 100]", "scale = 5\nprior = { intercept_mean = 1.5 }")
    config = {"priors": {"effect_sd": 0.5}, "fixed": {"alpha_loss": 0.1}}
    parameters = trialwise.check(STUDY_PATH, model=declaration_path, config=config).plan.parameters
    assert parameters.names == ["alpha_gain", "beta"]
    assert parameters.to_values([0.0, 2.0]).tolist() == [0.5, 10]
    assert parameters.get_prior_values("intercept_mean").tolist() == [0, 1.5]
    assert parameters.get_prior_values("effect_sd").tolist() == [0.5, 0.5]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_family_accepts_a_per_trial_model(family, declaration_path, edit_model):
    edit_model('"selection"', f'"{family.name}"')
    config = load_config(model=declaration_path)
    model_family, model = find_model(config.model, config.own_model)
    assert (model_family, model.supports_simulation) == (family, family.name in ("selection", "category"))


def test_model_without_simulation_support_is_rejected_by_simulate(declaration_path, edit_model, monkeypatch):
    edit_model('"selection"', '"card-sorting"')
    monkeypatch.setattr(api, "load_program", lambda *_: None)
    config = {"task": {"schedule": "clinical"}, "simulation": {"groups": {"HC": {"participants": 2}}}}
    with pytest.raises(InputError, match="cannot be simulated"):
        trialwise.simulate(config, model=declaration_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"selection"', '"bandit"', "Choose from card sorting, selection"),
        ('"my-q-learning"', '"q-learning"', "Give yours another `name`"),
        ('"my-q-learning"', '"../x"', "lower-case letters"),
        ('"alpha_loss"', '"alpha_gain"', "`alpha_gain` is declared twice"),
        ('"alpha_loss"', '"group"', "also a column of the results"),
        ('"alpha_loss"', '"=A1"', "lower-case letters"),
        ("bounds = [0, 1]", "", "either `bounds`, or a `scale`"),
        ("bounds = [0, 1]", "bounds = [1, 0]", "a lower and a greater upper"),
        ("typical = 6", "typical = 600", "strictly within its bounds"),
        ("summary", "sumary", "my-q-learning.toml has no setting `sumary`"),
        ("functions", "# functions", "must name its Stan file"),
        (".stanfunctions", ".stan", "Cannot read .*my-q-learning.stan,"),
        ("[[parameters]]", "[[parameters", "is not TOML"),
    ],
)
def test_invalid_declaration_is_rejected(declaration_path, edit_model, old, new, message):
    edit_model(old, new)
    with pytest.raises(InputError, match=message):
        trialwise.check(STUDY_PATH, model=declaration_path)


@pytest.mark.parametrize(
    "name", ["helpers.stanfunctions", "../plain/rows.stanfunctions", '"plain/rows.stanfunctions"']
)
def test_only_the_packages_files_can_be_included(declaration_path, edit_model, name):
    edit_model("// theta", f"#include {name}\n// theta", ".stanfunctions")
    with pytest.raises(InputError, match="only trialwise's own files"):
        load_config(model=declaration_path)


@pytest.mark.slow
def test_compiler_error_gives_the_line_of_the_users_file(declaration_path, edit_model):
    edit_model("count_options", "count_optoins", ".stanfunctions")
    with pytest.raises(InputError, match=r"(?s)model.stanfunctions', line 5.*count_optoins"):
        load_program(trialwise.check(STUDY_PATH, model=declaration_path).plan.model.stan_file)
