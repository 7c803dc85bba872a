"""The ``reproduce`` workflow, on the analysis of Steinke et al. (2020)."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import trialwise
from tests.browser import find_broken_images, measure_overflow, open_page
from trialwise.base.progress import Progress
from trialwise.cli.app import app
from trialwise.reproduction.papers.steinke2020.analysis import SteinkeAnalysis

SMALL_CONFIG = Path(__file__).parents[1] / "small.toml"
TABLE_NUMBERS = ["1", "2", "3", "a1", "a3", "a4", "a5", "a6", "a7"]


def run_reproduce(out, *options):
    return CliRunner().invoke(
        app, ["reproduce", "steinke2020", f"--out={out}", f"--config={SMALL_CONFIG}", *options]
    )


def read_table(output_directory, stem):
    return pd.read_csv(output_directory / "paper" / f"{stem}.csv")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper") / "results"
    result = run_reproduce(out)
    assert result.exit_code == 3, result.output
    assert "The data are simulated" in result.output
    return out


@pytest.fixture(scope="module")
def trials(output_directory):
    return pd.read_csv(output_directory / "simulated-study.csv", dtype={"session": str})


@pytest.mark.slow
def test_every_table_and_figure_is_written_and_labeled(output_directory):
    paper_directory = output_directory / "paper"
    for number in TABLE_NUMBERS:
        table = read_table(output_directory, f"table-{number}")
        assert table["simulated"].all()
        assert table.columns.str.startswith("published_").any()
        latex = (paper_directory / f"table-{number}.tex").read_text(encoding="utf-8")
        for phrase in (f"Table {number.upper()} of Steinke", "ours (simulated data)", "did NOT converge"):
            assert phrase in latex
    for stem in ("figure-2", "figure-3", "figure-4"):
        assert "Simulated data" in (paper_directory / f"{stem}.svg").read_text(encoding="utf-8")
        assert (paper_directory / f"{stem}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_page_renders_in_a_browser(output_directory):
    with open_page(output_directory / "reproduction.html") as (page, errors):
        assert page.locator("h2").count() == 13
        assert all("(simulated data)" in text for text in page.locator("caption").all_text_contents())
        assert "sampler.max_draws = 50" in page.locator("body").text_content()
        assert find_broken_images(page) == errors == []
        assert measure_overflow(page, 1280) == measure_overflow(page, 688, "print") == 0


@pytest.mark.slow
def test_effects_have_the_published_directions_and_their_diagnostics(output_directory):
    rows = pd.concat(read_table(output_directory, stem) for stem in ("table-3", "table-a6"))
    rows = rows.set_index(["effect", "parameter"])
    assert list(rows["contrast"].unique()) == ["HC - PD", "on - off", "2 - 1"]
    assert rows.loc[("group", "gamma_c"), "published_bf_direction"] == 0.095
    expected = trialwise.load(output_directory).effects.set_index(["effect", "parameter"]).loc[rows.index]
    for name in ("bf_direction", "r_hat", "ess_bulk"):
        assert rows[name].to_numpy() == pytest.approx(expected[name].to_numpy())
    assert not rows["converged"].any()


@pytest.mark.slow
def test_group_values_are_averaged_draw_by_draw(output_directory):
    tau = trialwise.load(output_directory).natural("cell_eta").sel(parameter="tau")
    draws = {str(cell.item()): tau.sel(cell=cell).to_numpy() for cell in tau["cell"]}
    session_2 = draws["HC, session 2"] / 2 + draws["PD off, session 2"] / 4 + draws["PD on, session 2"] / 4
    row = read_table(output_directory, "table-a5").query("parameter == 'tau' and cell == 'session 2'").iloc[0]
    assert (row["median"], float(row["published_median"])) == pytest.approx((np.median(session_2), 0.157))
    medicated = (draws["PD on, session 1"] + draws["PD on, session 2"]) / 2
    row = (
        read_table(output_directory, "figure-3").query("parameter == 'tau' and cell == 'patients on'").iloc[0]
    )
    assert (row["q75"], row["published_q75"]) == pytest.approx((np.quantile(medicated, 0.75), 0.165))


@pytest.mark.slow
def test_error_rates_match_the_model_free_analysis(output_directory, trials):
    scores = trialwise.behavior(trials[trials["session"] == "2"].drop(columns="medication")).scores
    row = read_table(output_directory, "table-a3").query("score == 'set_loss' and session == 2").iloc[0]
    assert (row["mean"], row["published_mean"]) == pytest.approx((scores["set_loss"].mean(), 0.034))
    anovas = [read_table(output_directory, f"table-{number}") for number in ("1", "2", "a4")]
    assert [table["n"].iloc[0] for table in anovas] == [8, 4, 8]


@pytest.mark.slow
def test_real_study_with_custom_labels_and_a_dropout(trials):
    trials = trials.drop(columns=["simulated", "age", "education"]).replace({"group": {"PD": "Parkinson"}})
    trials = trials[(trials["participant"] != "P01") | (trials["session"] == "1")]
    measures = {"Age (years)": range(60, 68), "grip": [3, 1, 4, 1, 5, 9, 2, 6]}
    participants = pd.DataFrame({"participant": trials["participant"].unique()} | measures)
    config = tomllib.loads(SMALL_CONFIG.read_text()) | {"reference": {"group": "Parkinson"}}
    with pytest.warns(UserWarning, match="did NOT converge"):
        result = trialwise.reproduce("steinke2020", data=trials, participants=participants, config=config)
    assert not any("simulated" in table for table in result.tables.values())
    assert list(result.fit.exclusions["participant"].unique()) == ["P01"]
    assert result.fit.config.exclude.participants == ["P01"]
    assert result.tables["table-3"]["contrast"].iloc[0] == "HC - Parkinson"
    descriptives = result.tables["table-a1"].set_index(["measure", "group"])
    assert list(descriptives.loc[("age", "controls"), ["mean", "n", "published_mean"]]) == [62, 3, "63.18"]
    assert descriptives.loc[("grip", "patients"), "mean"] == 5.5
    correlations = result.tables["table-a7"].set_index(["group", "measure", "parameter"])
    assert list(correlations.loc[("patients", "age", "tau"), ["n", "published_r"]]) == [4, 0.42]
    assert np.isnan(correlations.loc[("patients", "grip", "tau"), "published_r"])
    assert np.isnan(correlations.loc[("patients", "ledd", "tau"), "r"])


@pytest.mark.slow
def test_tables_report_missing_measures_and_too_few_patients(trials, tmp_path):
    trials = trials[~trials["participant"].isin(["P07", "P08"])].drop(columns=["age", "education"])
    with pytest.warns(UserWarning, match="did NOT converge"):
        result = trialwise.reproduce(
            "steinke2020", data=trials, config=SMALL_CONFIG, out=tmp_path / "results"
        )
    assert result.tables["table-a1"]["mean"].isna().all()
    assert result.tables["table-2"]["bf_inclusion"].isna().all()
    page = (tmp_path / "results" / "reproduction.html").read_text(encoding="utf-8")
    assert "medication ANOVA is skipped, because fewer than 3" in page
    assert "simulated from the published" not in page


@pytest.mark.slow
def test_interrupted_overwrite_resumes_and_gives_the_same_tables(output_directory, tmp_path):
    class InterruptingProgress(Progress):
        def start(self, activity, total=None):
            if activity == "Simulating from the fit":
                raise KeyboardInterrupt

    copy_directory = tmp_path / "results"
    with pytest.raises(KeyboardInterrupt):
        trialwise.reproduce(
            "steinke2020", config=SMALL_CONFIG, out=copy_directory, progress=InterruptingProgress()
        )
    assert not copy_directory.exists()
    shutil.copytree(output_directory, copy_directory)
    (copy_directory / "paper" / "table-3.csv").write_text("stale")
    assert "Resumed" in run_reproduce(copy_directory, "--overwrite").output
    pd.testing.assert_frame_equal(
        read_table(copy_directory, "table-3"), read_table(output_directory, "table-3")
    )


@pytest.mark.slow
def test_draws_survive_a_failure_in_the_tables(output_directory, tmp_path, monkeypatch):
    def raise_error(analysis, fit):
        raise ValueError("broken table")

    fit = trialwise.load(output_directory)
    monkeypatch.setattr(SteinkeAnalysis, "fit", lambda analysis, plan, context: fit)
    monkeypatch.setattr(SteinkeAnalysis, "build_sections", raise_error)
    with pytest.raises(trialwise.TrialwiseError, match="broken table") as error:
        trialwise.reproduce("steinke2020", config=SMALL_CONFIG, out=tmp_path / "results")
    (draws_path,) = tmp_path.rglob("posterior.nc")
    assert str(draws_path.parent) in str(error.value)
    pd.testing.assert_frame_equal(trialwise.load(draws_path.parent).effects, fit.effects)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "category-rl"}, "need parallel-rl"),
        ({"method": "individual"}, "is hierarchical"),
        ({"formula": "~ group + session"}, "one effect each"),
        ({"reference": {"group": "HC"}}, "taken as the patients"),
        ({"reference": {"medication": "on"}}, "signs would not compare"),
        ({"reference": {"session": "2"}}, "signs would not compare"),
        ({"samplr": {"chains": 2}}, "samplr"),
    ],
)
def test_incompatible_settings_are_rejected(trials, tmp_path, overrides, message):
    config = tomllib.loads(SMALL_CONFIG.read_text()) | overrides
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.reproduce("steinke2020", data=trials, config=config, out=tmp_path / "results")
    assert list(tmp_path.iterdir()) == []


def test_invalid_arguments_are_rejected(tiny_study, tmp_path):
    with pytest.raises(trialwise.InputError, match="Choose from steinke2020"):
        trialwise.reproduce("steinke2021")
    with pytest.raises(trialwise.InputError, match="needs its study"):
        trialwise.reproduce("steinke2020", participants=tiny_study)
    with pytest.raises(trialwise.InputError, match="no quick preset"):
        trialwise.reproduce("steinke2020", quick=True)
    with pytest.raises(trialwise.InputError, match="Cannot read the config"):
        trialwise.reproduce("steinke2020", config=tmp_path / "absent.toml")
    with pytest.raises(trialwise.InputError, match="has two usable sessions"):
        trialwise.reproduce("steinke2020", data=tiny_study, config=SMALL_CONFIG)
