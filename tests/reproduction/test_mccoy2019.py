import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import trialwise
from trialwise.bundled import bundled
from trialwise.cli.app import app


@pytest.fixture(scope="module")
def trials():
    """The first block of three controls and three patients."""
    trials = pd.read_csv(bundled("data") / "selection.csv")
    ids = trials.drop_duplicates("participant").groupby("group").head(3)["participant"]
    return trials[trials["participant"].isin(ids) & (trials["block"] == 1)]


@pytest.fixture(scope="module")
def output_directory(trials, tmp_path_factory):
    """The command's output directory. terminal.txt beside it contains what the command printed."""
    directory = tmp_path_factory.mktemp("mccoy")
    trials.to_csv(directory / "study.csv", index=False)
    (directory / "short.toml").write_text("[sampler]\nchains = 2\nmax_draws = 60\n")
    filenames = {"--data": "study.csv", "--config": "short.toml", "--out": "results"}
    options = [f"{option}={directory / filename}" for option, filename in filenames.items()]
    result = CliRunner().invoke(app, ["reproduce", "mccoy2019", *options])
    assert result.exit_code == 3, result.output
    (directory / "terminal.txt").write_text(result.output, encoding="utf-8")
    return directory / "results"


@pytest.mark.slow
def test_both_published_bayes_factors_are_displayed(output_directory):
    for path in (output_directory.parent / "terminal.txt", output_directory / "reproduction.html"):
        text = path.read_text(encoding="utf-8")
        assert all(phrase in text for phrase in ("11.40", "16.89", "published", "simulated"))


@pytest.mark.slow
def test_odds_have_the_published_direction(output_directory):
    table = pd.read_csv(
        output_directory / "paper" / "results.csv", keep_default_na=False, index_col="parameter"
    )
    draws = trialwise.load(output_directory).natural("cell_eta")
    for name, cells in {"alpha_loss": ("PD off", "PD on"), "beta": ("HC", "PD off")}.items():
        higher, lower = (draws.sel(parameter=name, cell=cell) for cell in cells)
        odds, bound = table.loc[name, ["bf_direction", "bf_direction_bound"]]
        difference = float((higher > lower).mean()) - odds / (1 + odds)
        assert {"": abs(difference) < 1e-4, ">": difference > 0, "<": difference < 0}[bound]


@pytest.mark.slow
def test_fit_has_posterior_predictive_checks_and_regressors(output_directory, trials):
    fit = trialwise.load(output_directory)
    assert {"accuracy", "win_stay", "lose_shift"} <= set(fit.predictive["score"])
    with pytest.warns(UserWarning, match="did NOT converge"):
        table = trialwise.regressors(fit, draws=20).table
    assert len(table) == len(trials)
    np.testing.assert_allclose(
        table["chosen_value"] + table["prediction_error"], trials["feedback"], atol=1e-8
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"reference": {"group": "HC"}}, "measured from the patients off"),
        ({"reference": {"medication": "on"}}, "measured from the patients off"),
        ({"formula": "~ group"}, "need its design"),
        ({"fixed": {"beta": 5}}, "all of its parameters"),
    ],
)
def test_another_design_is_rejected(trials, config, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.reproduce("mccoy2019", data=trials, config=config)
