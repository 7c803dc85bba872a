"""stored_fits/ has simulated fits from commit 1aef2d8, before studies stored onsets and input rows."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import trialwise
from tests.workflows.regressors.imaging_study import compute_oracle_regressors

STORED_FITS = Path(__file__).parent / "stored_fits"


@pytest.mark.parametrize(("method", "table"), [("hierarchical", "effects"), ("individual", "fits")])
@pytest.mark.slow
def test_a_stored_fit_loads_and_reproduces_its_table(method, table, tmp_path):
    trialwise.load(STORED_FITS / method).save(tmp_path / "resaved")
    expected, actual = (
        pd.read_csv(directory / f"{table}.csv") for directory in (STORED_FITS / method, tmp_path / "resaved")
    )
    pd.testing.assert_frame_equal(actual[expected.columns], expected)


@pytest.mark.slow
def test_a_stored_hierarchical_fit_gives_regressors_with_a_note_on_missing_onsets():
    fit = trialwise.load(STORED_FITS / "hierarchical")
    with pytest.warns(UserWarning, match="did NOT converge"):
        result = trialwise.regressors(fit)
    assert len(result.table) == 60
    assert "saved without its onsets" in result.notes[-1]
    draws = fit.natural().isel(unit=0).stack(sample=("chain", "draw")).T.to_pandas()
    errors = [
        compute_oracle_regressors(result.table[:15], theta)["prediction_error"]
        for _, theta in draws.iterrows()
    ]
    assert_allclose(result.table["prediction_error"][:15], sum(errors) / len(errors), atol=1e-8)


def test_regressors_reject_a_stored_individual_fit_without_trials(tmp_path):
    directory = shutil.copytree(STORED_FITS / "individual", tmp_path / "fit")
    with pytest.raises(trialwise.InputError, match="saved without its trials"):
        trialwise.regressors(directory, out=directory / "regressors")
    assert len(list(directory.iterdir())) == 2
