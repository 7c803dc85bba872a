"""One small run of the whole analysis, on a simulated study."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import trialwise
from trialwise.base.errors import InputError
from trialwise.reproduction.papers.sadeghi2018.design import select_analyzed_trials

pytestmark = pytest.mark.slow

SMALL_CONFIG = Path(__file__).parents[1] / "small-sadeghi2018.toml"


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sadeghi") / "results"


@pytest.fixture(scope="module")
def reproduction(output_directory):
    config = tomllib.loads(SMALL_CONFIG.read_text(encoding="utf-8"))
    config["group_fit"]["variants"] += ["M2"]
    return trialwise.reproduce("sadeghi2018", config=config, out=output_directory)


def test_bic_prefers_adaptive_coupling_on_data_from_m8(reproduction):
    table = reproduction.tables["table-1"].set_index("variant")
    assert table.loc[["M2", "M10"], "bic_difference"].min() > 20
    assert table.loc[["M2", "M10"], "share_of_wins"].sum() == 0
    assert table["share_of_wins"].sum() == 1
    assert (table["n"] == 5 * (692 - 14)).all()
    assert_allclose(
        table["bic"],
        table["n"] * np.log(table["sse"] / table["n"]) + table["parameters"] * np.log(table["n"]),
    )
    assert_allclose(np.log(table["bf_best"]), table["bic_difference"] / 2)
    for nested, full in (("M10", "M2"), ("M2", "M8")):
        assert table.at[full, "sse"] <= table.at[nested, "sse"] * (1 + 1e-6)


def test_estimates_recover_the_truth_and_refits_vary(reproduction):
    estimates, truth = reproduction.tables["table-2"].set_index("parameter"), reproduction.simulation.truth
    for name in ("retention_fast", "retention_slow", "learning_fast", "coupling_retention"):
        assert estimates.at[name, "estimate"] == pytest.approx(truth[name].median(), rel=0.05)
    assert (estimates["resamples"] == 4).all()
    assert (estimates["upper"] > estimates["lower"]).all()


def test_last_bin_is_tested_as_the_paper_describes(reproduction):
    trials = reproduction.simulation.trials
    sign = trials[trials["trial"] == 29].set_index("participant")["perturbation"]
    adaptation = trials.pivot(index=["group", "participant"], columns="trial", values="adaptation")
    adaptation = adaptation.mul(sign, axis="index")
    # Probe 2 begins with trial 535, so its 61st to 72nd Return trials are these.
    values = adaptation[list(range(656, 679, 2))].mean(axis="columns") - adaptation[534]
    groups = [sample.to_numpy() for _, sample in values.groupby("group")]
    p_values = (
        reproduction.tables["probe-2"].set_index(["measure", "test"]).loc["Last bin", "p_with_outliers"]
    )
    assert p_values["ANOVA"] == pytest.approx(stats.f_oneway(*groups).pvalue)


def test_page_and_tables_state_the_caveat(reproduction, output_directory):
    for name in ("reproduction.html", "paper/table-2.tex"):
        text = (output_directory / name).read_text(encoding="utf-8")
        assert "rebuilt from the paper" in text
        assert "stand-ins" in text
    assert set(reproduction.figures) == {f"figure-{number}" for number in (3, 6, 7, 8, 9)}
    assert pd.read_csv(output_directory / "bootstrap.csv")["simulated"].tolist() == [True] * (2 * 2 + 4)


def test_familiarization_trials_are_dropped(reproduction):
    trials = reproduction.simulation.trials
    practice = trials[trials["trial"] <= 20]
    with_practice = pd.concat(
        [practice, practice.assign(trial=practice["trial"] + 20), trials.assign(trial=trials["trial"] + 40)]
    )
    actual, expected = (
        select_analyzed_trials(trialwise.check(table).plan).study.trials for table in (with_practice, trials)
    )
    pd.testing.assert_frame_equal(actual.drop(columns="trial"), expected.drop(columns="trial"))


@pytest.mark.parametrize(
    ("transform", "config", "message"),
    [
        (lambda trials: trials, {"fixed": {"fixed_coupling": 0}}, "all of its parameters"),
        (lambda trials: trials, {"group_fit": {"variants": ["M11"]}}, "two or more of M1 to M10"),
        (lambda trials: trials.drop(columns="error"), {}, "has no `error`"),
        (lambda trials: trials[trials["trial"] <= 600], {}, "some here have 600"),
        (lambda trials: trials[trials["group"] != "G3"], {}, "the study has G1, G2, G4, G5"),
        (
            lambda trials: trials.replace({"group": {"G1": "G4", "G4": "G1"}}),
            {},
            "In G1, the out trials of Probe 2",
        ),
    ],
)
def test_another_design_is_rejected(reproduction, transform, config, message):
    with pytest.raises(InputError, match=message):
        trialwise.reproduce("sadeghi2018", data=transform(reproduction.simulation.trials), config=config)
