import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import trialwise
from tests.study.samples import make_sample, replace_cells, save_frame
from tests.workflows.regressors.imaging_study import INDIVIDUAL_CONFIG, PARAMETERS, compute_oracle_regressors
from trialwise.workflows.regressors.api import build_regressor_table

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The fit did NOT converge")]


def test_table_has_the_posterior_mean_and_sd_of_each_trial(tiny_fit, tiny_study):
    result = trialwise.regressors(tiny_fit)
    draws = tiny_fit.natural().isel(unit=-1).stack(sample=("chain", "draw")).T.to_pandas()
    assert result.draw_count == len(draws)
    last_trials = tiny_study[tiny_study["participant"] == tiny_study["participant"].iloc[-1]]
    by_draw = pd.concat(
        compute_oracle_regressors(last_trials, theta) for _, theta in draws.iterrows()
    ).groupby(level=0)
    names, rows = by_draw.mean().columns, result.table.loc[last_trials.index]
    assert_allclose(rows[names], by_draw.mean(), atol=1e-8)
    assert_allclose(rows[names + "_sd"], by_draw.std(), atol=1e-8)
    assert result.table["simulated"].all()
    assert "did NOT converge" in result.notes[0]
    assert "no events files" in result.notes[1]


def test_subsampled_draws_span_all_chains(tiny_fit, tiny_study):
    result = trialwise.regressors(tiny_fit, draws=2)
    values = tiny_fit.natural().isel(unit=0)
    endpoint_values = [
        compute_oracle_regressors(tiny_study[:30], values[index, index].to_pandas())["chosen_value"]
        for index in (0, -1)
    ]
    assert_allclose(result.table["chosen_value"][:30], np.mean(endpoint_values, axis=0), atol=1e-8)


@pytest.fixture(scope="module")
def irregular_study(tmp_path_factory):
    """Shuffled rows, an odd response, an unscored session, a practice trial and an excluded participant."""
    frame = replace_cells(make_sample(), 1, response="2", feedback="0").assign(block="main")
    frame.loc[30:35, ["response", "feedback"]] = ""
    # With no response at all the session would be excluded, so it has one odd response, which is dropped.
    (odd_key,) = set("1234") - set(frame.loc[30, ["color_key", "shape_key", "number_key"]])
    frame.loc[30, ["response", "feedback"]] = [odd_key, "0"]
    frame.loc[36, "block"] = "practice"
    frame = frame.sample(frac=1, random_state=0)
    directory = tmp_path_factory.mktemp("irregular")
    exclude = {"participants": ["7"], "blocks": ["practice"], "min_trials": 6}
    config = INDIVIDUAL_CONFIG | {"options": {"odd_responses": "drop"}, "exclude": exclude}
    fit = trialwise.estimate(save_frame(frame, directory / "study.csv"), config=config, out=directory / "fit")
    return frame, fit, directory / "fit"


def test_table_has_one_row_per_input_row(irregular_study):
    frame, fit, _ = irregular_study
    table = trialwise.regressors(fit).table
    assert table["row"].tolist() == list(range(2, 50))
    keys = ["participant", "group", "medication", "session", "block", "trial"]
    assert table[keys].to_csv(index=False) == frame[keys].to_csv(index=False)
    table = table.set_axis(frame.index).sort_index()
    status = pd.Series("scored", index=range(48))
    status[[3, 27]], status[1], status[30:36] = "missed", "not scored", "no estimate"
    status[12:24] = status[36:42] = "excluded"
    assert table["status"].tolist() == status.tolist()
    assert (table["choice_probability"].notna() == (status == "scored")).all()
    assert (table["color_value"].notna() == status.isin(["scored", "missed"])).all()
    assert table["color_key"].dtype == "Int64"


def test_individual_fit_gives_the_regressors_at_its_estimates(irregular_study):
    frame, fit, directory = irregular_study
    table = trialwise.regressors(directory).table
    pd.testing.assert_frame_equal(table, trialwise.regressors(fit).table)
    assert not table.columns.str.endswith("_sd").any()
    table = table.set_axis(frame.index).sort_index()
    for rows, unit in ((table[:6], 0), (table[42:], -1)):
        theta = fit.fits.iloc[unit][PARAMETERS]
        expected = compute_oracle_regressors(
            rows, dict(theta) | {"tau": theta["tau"] + 1e-100}, odd_responses="drop"
        )
        names = ["color_value", "chosen_value", "prediction_error"]
        assert_allclose(rows[names], expected[names], atol=1e-8)
        assert np.log(rows["choice_probability"]).sum() == pytest.approx(
            fit.fits["log_lik"].iloc[unit], abs=1e-6
        )


def test_covariate_may_share_the_name_of_a_table_column(timed_trials):
    trials = timed_trials[timed_trials["trial"] <= 10].assign(
        status=lambda rows: rows["participant"].str[-1], row=1
    )
    table = trialwise.regressors(
        trialwise.estimate(trials, config=INDIVIDUAL_CONFIG | {"formula": "~ status"})
    ).table
    assert table["row"].tolist() == list(trials.index)
    assert set(table["status"]) == {"scored", "missed"}


def test_regressor_may_not_shadow_a_study_column(individual_fit):
    plan = trialwise.regressors(individual_fit).plan
    means = pd.DataFrame({"feedback": 0.0}, index=plan.study.trials.index)
    with pytest.raises(trialwise.InputError, match="two columns named feedback"):
        build_regressor_table(plan, means, None, pd.Series([True] * 3))
