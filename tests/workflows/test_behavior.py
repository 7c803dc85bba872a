import numpy as np
import pandas as pd
import pytest

import trialwise
from trialwise.families.registry import load_config


@pytest.fixture(scope="module")
def reference_analysis(check_data):
    study = check_data / "card-sorting-simulated" / "study.csv"
    return trialwise.behavior(study, config={"anova": {"random_slopes": False}})


@pytest.mark.slow
def test_error_rates_match_the_reference(reference_analysis, check_data):
    reference = pd.read_csv(check_data / "card-sorting-simulated" / "reference-error-rates.csv", dtype=str)
    scores = reference_analysis.scores.set_index(["participant", "session"])
    actual = [scores.loc[(row.participant, row.session), row.error_type] for row in reference.itertuples()]
    assert len(actual) == 2 * len(scores)
    assert actual == pytest.approx(reference["rate"].astype(float).tolist(), abs=1e-6)


@pytest.mark.slow
def test_inclusion_bayes_factors_match_the_reference(reference_analysis, check_data):
    reference = pd.read_csv(check_data / "card-sorting-simulated" / "reference-anova.csv")
    actual = reference_analysis.anova
    assert actual.columns[:5].tolist() == reference.columns.tolist()
    assert actual.iloc[:, :3].to_numpy().tolist() == reference.iloc[:, :3].to_numpy().tolist()
    assert actual["bf_inclusion"].tolist() == pytest.approx(reference["bf_inclusion"].tolist(), rel=0.1)
    assert actual["error"].max() < 0.005


@pytest.mark.slow
def test_a_single_session_clinical_test_is_scored(check_data):
    study = check_data / "card-sorting-bishara" / "study.csv"
    analysis = trialwise.behavior(study, config={"task": {"schedule": "clinical"}})
    assert set(analysis.anova["analysis"]) == {"group"}
    feedback = pd.read_csv(study, dtype=str).groupby("participant")["feedback"].agg("".join)
    completed = analysis.scores.set_index("participant")["categories_completed"]
    assert completed.to_dict() == feedback.str.count("1" * 10).to_dict()
    notes = " ".join(analysis.notes["note"])
    assert "cards are ambiguous" in notes
    assert "session ANOVA is skipped" in notes


@pytest.fixture
def trials():
    """Six participants under one rule. The first makes no errors."""
    rng, rows = np.random.default_rng(0), []
    for participant_index in range(6):
        for trial in range(1, 41):
            card = rng.permutation(4)[:3] + 1
            category = rng.choice(3, p=[0.6, 0.2, 0.2]) if participant_index else 0
            rows.append(
                (
                    f"p_{participant_index}",
                    "AB"[participant_index % 2],
                    trial,
                    *card,
                    card[category],
                    int(category == 0),
                )
            )
    keys = ["color_key", "shape_key", "number_key"]
    return pd.DataFrame(rows, columns=["participant", "group", "trial", *keys, "response", "feedback"])


PARTICIPANTS = pd.DataFrame(
    {"participant": [f"p_{index}" for index in range(6)], "UPDRS III": [3, 9, 4, 20, 11, 15]}
)


def test_every_saved_table_is_marked_as_simulated(trials, tmp_path):
    output_directory, config = tmp_path / "out", {"clinical": {"measures": ["UPDRS III"]}}
    analysis = trialwise.behavior(
        trials.assign(simulated=True), config=config, participants=PARTICIPANTS, out=output_directory
    )
    for name, table in analysis.tables.items():
        saved = pd.read_csv(output_directory / f"{name}.csv")
        assert saved.shape == table.shape
        assert saved["simulated"].all()
    latex = {path.stem: path.read_text() for path in (output_directory / "tables").iterdir()}
    assert set(latex) == {"scores", "summaries", "anova", "descriptives", "splits", "correlations"}
    assert all("(simulated data)" in text for text in latex.values())
    assert load_config(output_directory / "config.toml") == analysis.config
    with pytest.raises(trialwise.InputError, match="--overwrite"):
        analysis.save(output_directory)


def test_a_participant_without_errors_has_no_perseveration_rate(trials):
    analysis = trialwise.behavior(trials)
    assert analysis.scores["perseveration"].isna().tolist() == [True] + [False] * 5
    assert set(analysis.anova["n"]) == {5}
    assert "`perseveration` in 1" in " ".join(analysis.notes["note"])
    assert "simulated" not in analysis.scores


def test_one_participant_without_a_group_is_only_scored(trials, tmp_path):
    analysis = trialwise.behavior(trials[:40].drop(columns="group"), out=tmp_path / "out")
    assert analysis.scores["accuracy"].tolist() == [1]
    assert pd.read_csv(tmp_path / "out" / "anova.csv").empty
    assert analysis.notes["note"].str.contains("ANOVA is skipped").sum() == 3
