from typer.testing import CliRunner

from trialwise.cli.app import app
from trialwise.families.registry import FAMILIES


def test_every_model_is_listed_with_its_parameters_priors_and_citation():
    output = CliRunner().invoke(app, ["models"]).output
    for model in (model for family in FAMILIES for model in family.models):
        assert model.name in output
        assert model.citation in output
        assert all(f"\n{parameter.name} " in output for parameter in model.parameters)
    assert "intercept N(0, 1)" in output


def test_one_model_can_be_shown_alone():
    output = CliRunner().invoke(app, ["models", "attention-updating"]).output
    assert "0 to 5" in output
    assert "parallel-rl" not in output
