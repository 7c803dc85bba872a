import pytest

from trialwise.base.errors import InputError
from trialwise.families.registry import load_config
from trialwise.spec.config import Config

CONFIG_TEXT = """\
model = "parallel-rl"
seed = 3

[reference]
session = 2

[coding]
missed = -99
feedback = { positive = true, negative = [0, "no"] }

[exclude]
participants = ["007", "Müller"]

[priors.parameters.tau]
effect_sd = 0.5
"""


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG_TEXT, encoding="utf-8")
    return tmp_path / "config.toml"


def test_cells_and_levels_are_coerced_to_text(config_path):
    config = load_config(config_path)
    assert config.reference == {"session": "2"}
    assert config.coding.missed == ["-99"]
    assert config.coding.feedback.model_dump() == {"positive": ["true"], "negative": ["0", "no"]}


def test_bom_and_crlf_are_accepted(config_path):
    expected = load_config(config_path)
    config_path.write_text(CONFIG_TEXT, encoding="utf-8-sig", newline="\r\n")
    assert load_config(config_path) == expected


def test_config_round_trips_through_toml(config_path):
    for config in (load_config(config_path), Config()):
        config_path.write_text(config.to_toml(), encoding="utf-8")
        assert load_config(config_path) == config == load_config(config)


def test_keyword_overrides_take_precedence(config_path):
    config = load_config(config_path, seed=0, model=None)
    assert (config.seed, config.model) == (0, "parallel-rl")


def test_error_names_every_invalid_setting():
    with pytest.raises(InputError) as error_info:
        load_config({"modle": "x", "seed": -1, "exclude": {"max_missed": 20}, "fixed": {"tau": float("nan")}})
    keys = {message.split("`")[1] for message in error_info.value.errors}
    assert keys == {"modle", "seed", "exclude.max_missed", "fixed.tau"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"seed = 1\nmodel = parallel-rl", "line 2"), (CONFIG_TEXT.encode("cp1252"), "saved as UTF-8")],
    ids=["no quotes", "another encoding"],
)
def test_invalid_toml_is_rejected_with_its_cause(content, message, config_path):
    config_path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_config(config_path)


def test_error_names_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read the config .*absent"):
        load_config(tmp_path / "absent.toml")
