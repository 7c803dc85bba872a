import tomllib

import pytest

import trialwise
from tests.study.samples import make_sample


def resolve_config(config):
    return tomllib.loads(trialwise.check(make_sample(), config=config).plan.resolve_config().to_toml())


def test_resolve_config_is_idempotent():
    config = resolve_config({"priors": {"parameters": {"tau": {"effect_sd": 2}}}, "task": {"rules": None}})
    assert resolve_config(config) == config


def test_editing_the_shared_priors_of_a_resolved_config_takes_effect():
    config = resolve_config({"priors": {"parameters": {"tau": {"effect_sd": 2}}}})
    config["priors"]["effect_sd"] = 0.25
    parameters = trialwise.check(make_sample(), config=config).plan.parameters
    assert list(parameters.get_prior_values("effect_sd")) == [0.25] * 6 + [2]


@pytest.mark.parametrize(
    ("hierarchy", "expected"),
    [("centred", "non-centred random effects, sum-to-zero coding"), ("classic", "classic hierarchy")],
)
def test_summary_describes_the_hierarchy(hierarchy, expected):
    summary = " ".join(trialwise.check(make_sample(), config={"hierarchy": hierarchy}).plan.format_summary())
    assert expected in summary
    assert "centred hierarchy" not in summary


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"fixed": {"tau": 0}}, "divides by it"),
        ({"fixed": {"gamma_c": 1.5}}, "between 0 and 1"),
        ({"fixed": {"beta": 1}}, "names `beta`"),
        ({"bounds": {"tau": [2, 1]}}, "greater upper bound"),
        ({"clinical": {"split_by": ["sex"]}}, "no column sex"),
    ],
)
def test_invalid_settings_are_rejected_before_the_fit(config, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.check(make_sample(), config=config)
