import json

import pandas as pd
import pytest

from tests.families.card_sorting.harness import load_plan_and_program
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.io.directories import INDIVIDUAL_FIT_FILENAME
from trialwise.workflows.estimation.individual_fit import IndividualFit, fit_individuals

IDS = {
    "P01": "007",
    "P02": "1e3",
    "P03": "=SUM(A1)",
    "P04": "<script>Zoë_&",
    "P05": "missed",
    "P06": "excluded",
}


def read_tables():
    tables = (pd.read_csv(bundled("data") / f"quickstart{suffix}.csv") for suffix in ("", "-participants"))
    study, participants = (
        table.assign(participant=table["participant"].map(IDS)).dropna() for table in tables
    )
    study.loc[study["participant"] == "missed", ["response", "feedback"]] = None
    return study, participants[["participant", "age"]]


@pytest.fixture(scope="module")
def fit():
    study, participants = read_tables()
    config = {"model": "category-rl", "method": "individual", "individual": {"starts": 3}}
    return fit_individuals(
        *load_plan_and_program(study, config, participants, exclude={"participants": ["excluded"]}), 5
    )


@pytest.mark.slow
def test_a_saved_fit_round_trips(fit, tmp_path):
    fit.save(tmp_path / "my results")
    loaded = IndividualFit.from_directory(tmp_path / "my results")
    assert list(loaded.tables) == ["fits", "exclusions", "splits", "correlations"]
    for name, table in fit.tables.items():
        assert len(table)
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)
    assert set(loaded.fits["participant"]) == set(IDS.values()) - {"excluded", "missed"}
    assert set(loaded.tables["exclusions"]["participant"]) == {"excluded", "missed"}
    assert (loaded.config, loaded.notes, loaded.versions) == (fit.config, fit.notes, fit.versions)


@pytest.mark.slow
def test_the_files_mark_simulated_data_and_keep_ids_as_text(fit, tmp_path):
    fit.write_files(tmp_path)
    for name in fit.tables:
        assert pd.read_csv(tmp_path / f"{name}.csv")["simulated"].all()
        assert "(simulated data)" in (tmp_path / "tables" / f"{name}.tex").read_text(encoding="utf-8")
    assert "\n'=SUM(A1)," in (tmp_path / "fits.csv").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_saved_config_reproduces_the_fit(fit, tmp_path):
    fit.write_files(tmp_path)
    plan, program = load_plan_and_program(read_tables()[0], tmp_path / "config.toml")
    refit = fit_individuals(plan, program, plan.config.seed)
    pd.testing.assert_frame_equal(refit.fits, fit.fits, check_exact=True)
    assert refit.splits is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read"),
        ('{"format": 1, "tab', "damaged"),
        ("[]", "damaged"),
        (json.dumps({"format": 2}), "Update"),
    ],
)
def test_a_missing_damaged_or_newer_file_raises(text, message, tmp_path):
    if text is not None:
        (tmp_path / INDIVIDUAL_FIT_FILENAME).write_text(text)
    with pytest.raises(InputError, match=message):
        IndividualFit.from_directory(tmp_path)
