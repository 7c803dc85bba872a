import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import trialwise
from tests.browser import find_broken_images, measure_overflow, open_page
from trialwise.bundled import bundled
from trialwise.cli.app import app
from trialwise.study.summary import compute_unit_scores

pytestmark = pytest.mark.slow

SMALL_CONFIG = Path(__file__).parents[1] / "small-culbreth2023.toml"
MEASURES = ["wtar", "sans_aaa", "vs_rpe", "rlpfc_ru"]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("paper") / "results"
    result = CliRunner().invoke(
        app, ["reproduce", "culbreth2023", "--out", str(output_directory), "--config", str(SMALL_CONFIG)]
    )
    assert result.exit_code == 3, result.output
    return output_directory


@pytest.fixture(scope="module")
def trials(output_directory):
    return pd.read_csv(output_directory / "simulated-study.csv")


@pytest.fixture(scope="module")
def by_participant(output_directory, trials):
    """Each participant's measures, scores and least-squares estimates, from the public API."""
    fits = trialwise.estimate(trials, config=output_directory / "config.toml", method="individual").fits
    measures = trials.groupby("participant")[MEASURES].first().reset_index()
    return fits.merge(trialwise.behavior(trials).scores).merge(measures)


def read_table(output_directory, stem, *keys):
    rows = pd.read_csv(output_directory / "paper" / f"{stem}.csv")
    return rows.set_index(list(keys)) if keys else rows


def run_reproduce(trials, participants=None, **overrides):
    config = tomllib.loads(SMALL_CONFIG.read_text()) | overrides
    with pytest.warns(UserWarning, match="did NOT converge"):
        return trialwise.reproduce("culbreth2023", data=trials, participants=participants, config=config)


def test_every_published_result_is_joined_to_a_row(output_directory):
    tables = [pd.read_csv(path) for path in (output_directory / "paper").glob("*.csv")]
    assert len(tables) == 18
    assert all(table["simulated"].all() for table in tables)
    joined = pd.concat(table["published_result"].dropna() for table in tables if "published_result" in table)
    published = pd.read_csv(bundled("data") / "culbreth2023" / "results.csv")
    # The small study has no CEVR block.
    assert sorted(joined) == sorted(published.loc[~published["row"].str.startswith("CEVR"), "result"])
    row = read_table(output_directory, "anova", "condition", "effect").loc["DEV", "group:bin"]
    assert list(row[["df", "df_error", "published_result"]]) == [3, 42, "F(3, 186) = 2.981, p = 0.033"]


def test_page_and_report_render_in_a_browser(output_directory):
    for name, text in (("reproduction", "HC is taken as the controls"), ("report", "epsilon > 1000")):
        with open_page(output_directory / f"{name}.html") as (page, errors):
            assert text in page.locator("body").text_content()
            assert find_broken_images(page) == errors == []
            assert measure_overflow(page, 1280) == measure_overflow(page, 688, "print") == 0


def test_group_tests_are_patients_minus_controls(output_directory, by_participant):
    by_participant = by_participant.assign(
        rate_contrast=by_participant["alpha_go"] - by_participant["alpha_nogo"]
    )
    controls, patients = (rows for _, rows in by_participant.groupby("group"))
    for name, quantity in (
        ("table-s3", "dev_swing_win"),
        ("table-s5", "rate_contrast"),
        ("table-s1", "points"),
    ):
        row = read_table(output_directory, name, "quantity").loc[quantity]
        expected = stats.ttest_ind(patients[quantity], controls[quantity])
        assert (row["t"], row["p"]) == pytest.approx(tuple(expected))
        assert row["contrast"] == "PSZ - HC"
    rows = read_table(output_directory, "roi-tests", "quantity", "test")["t"]["vs_rpe"]
    assert rows["mean"] == pytest.approx(stats.ttest_1samp(by_participant["vs_rpe"], 0).statistic)
    assert rows["difference"] == pytest.approx(
        stats.ttest_ind(patients["vs_rpe"], controls["vs_rpe"]).statistic
    )
    for name, x, y in (
        ("table-s4", "rate_contrast", "speeding_minus_slowing"),
        ("table-3", "iev_slowing", "wtar"),
    ):
        rho = read_table(output_directory, name, "role", "quantity", "measure")["rho"]["patients", x, y]
        assert rho == pytest.approx(stats.spearmanr(patients[x], patients[y]).statistic)


def test_explorers_are_classified_by_both_methods(output_directory, by_participant):
    fit, explorers = trialwise.load(output_directory), read_table(output_directory, "explorers")
    assert list(explorers["explorer"]) == list(by_participant["epsilon"] > 0)
    probability = (fit.natural().sel(parameter="epsilon") > 1000).mean(("chain", "draw")).to_numpy()
    assert explorers["p_explorer"].to_numpy() == pytest.approx(probability)
    thresholds = pd.read_csv(output_directory / "thresholds.csv")
    assert thresholds["p_above"].to_numpy() == pytest.approx(probability)
    counts = pd.crosstab(by_participant["group"], by_participant["epsilon"] > 0).to_numpy()
    regressions = read_table(output_directory, "table-s6", "model", "term")
    estimate = regressions.at[("explorer ~ group", "group"), "estimate"]
    assert estimate == pytest.approx(np.log(counts[1, 1] * counts[0, 0] / (counts[1, 0] * counts[0, 1])))


def test_rate_contrast_is_computed_draw_by_draw(output_directory):
    cells = trialwise.load(output_directory).natural("cell_eta")
    contrast = cells.sel(parameter="alpha_go") - cells.sel(parameter="alpha_nogo")
    difference = (contrast.sel(cell="PSZ") - contrast.sel(cell="HC")).to_numpy()
    row = read_table(output_directory, "posterior", "quantity", "group").loc["rate_contrast", "PSZ - HC"]
    assert (row["median"], row["upper"]) == pytest.approx(np.quantile(difference, [0.5, 0.975]))


def test_rate_contrast_correlates_with_speeding_minus_slowing_in_a_full_study():
    config = bundled("configs") / "culbreth2023.toml"
    trials = trialwise.simulate(config).trials
    fits = trialwise.estimate(trials, config=config, method="individual").fits
    scores = compute_unit_scores(trialwise.check(trials).plan.study)
    correlation = stats.spearmanr(fits["alpha_go"] - fits["alpha_nogo"], scores["speeding_minus_slowing"])
    assert correlation.statistic > 0
    assert correlation.pvalue < 0.05


def test_real_study_with_custom_labels_measures_and_missing_values(trials, by_participant, tmp_path):
    labels = {"PSZ": "$x$ <b>", "HC": "Controls"}
    trials = trials.drop(columns=["simulated", *MEASURES]).replace({"group": labels})
    measures = by_participant[["participant", "wtar", "vs_rpe"]].set_axis(
        ["id", "Full IQ", "epsilon"], axis="columns"
    )
    measures.loc[0, "Full IQ"] = np.nan
    clinical = {"predictors": ["Full IQ"], "imaging": ["epsilon"]}
    result = run_reproduce(trials, measures, model="clock-sticky", clinical=clinical)
    regressions = result.tables["table-s8"]
    assert set(regressions["model"]) == {"epsilon ~ group * full_iq"}
    assert set(regressions["n"]) == {15}
    assert result.tables["roi-tests"]["estimate"].iloc[0] == pytest.approx(by_participant["vs_rpe"].mean())
    assert list(result.tables["table-s2"]["model"]) == ["clock-sticky", "clock"]
    assert not any("simulated" in table for table in result.tables.values())
    result.save(tmp_path / "results")
    page = (tmp_path / "results" / "reproduction.html").read_text(encoding="utf-8")
    assert "$x$ &lt;b&gt; - Controls" in page
    assert "<b>" not in page


def test_inapplicable_tables_are_omitted_for_one_group_without_measures(trials):
    tables = run_reproduce(trials[trials["group"] == "HC"].drop(columns=["group", *MEASURES])).tables
    assert set(tables["anova"]["effect"]) == {"bin"}
    assert "t" not in tables["table-s3"]
    assert not {"table-3", "table-s6", "roi-tests", "figure-4"} & set(tables)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"fixed": {"alpha_go": 0.2}}, "are free"),
        ({"formula": "~ 1"}, "Add `group`"),
        ({"clinical": {"imaging": ["striatum"]}}, r"clinical\.imaging`: there is no column striatum"),
        ({"clinical": {"imaging": ["wtar"]}}, "in both"),
        ({"thresholds": {"epsilon": 0}}, "strictly between 0 and"),
        ({"thresholds": {"epsilom": 10}}, r"\[thresholds\] names `epsilom`"),
        ({"fixed": {"epsilon": 0}}, "which is fixed"),
    ],
)
def test_incompatible_settings_are_rejected_before_the_fit(trials, by_participant, config, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.reproduce(
            "culbreth2023", data=trials, participants=by_participant[["participant", "wtar"]], config=config
        )


def test_third_group_is_rejected(trials):
    trials = trials.assign(group=trials["group"].mask(trials["participant"] > "P13", "BD"))
    with pytest.raises(trialwise.InputError, match="one group of patients"):
        trialwise.reproduce("culbreth2023", data=trials)
