"""Individual and hierarchical fits of the adaptation family, and their plots."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import trialwise
from tests.families.adaptation import oracles
from trialwise.bundled import bundled
from trialwise.families.registry import load_config
from trialwise.report.figures import create_figure
from trialwise.report.result import RunStatus
from trialwise.report.sections import Plot
from trialwise.workflows.inputs import read_study

RATES = ["retention_fast", "retention_slow", "learning_fast", "learning_slow"]
LEAST_SQUARES_CONFIG = {
    "method": "individual",
    "seed": 1,
    "options": {"noise_distribution": "normal"},
    "individual": {"starts": 6},
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trials():
    trials = pd.read_csv(bundled("data") / "adaptation.csv", keep_default_na=False)
    return trials[trials["participant"].isin(["P01", "P02", "P13", "P14"])]


def test_individual_fits_with_normal_noise_are_least_squares(trials):
    session = trials[trials["participant"] == "P02"]
    fit = trialwise.estimate(session, config=LEAST_SQUARES_CONFIG)
    estimates = fit.fits.iloc[0]

    def compute_residuals(rates):
        states, _ = oracles.compute_states(session, "dual-rate", dict(zip(RATES, rates, strict=True)), 30)
        return states["output"] - session["adaptation"] / 30

    expected = least_squares(compute_residuals, [0.7, 0.99, 0.3, 0.05], bounds=(0, 1))
    assert estimates[RATES].tolist() == pytest.approx(expected.x, abs=2e-3)
    assert estimates["noise"] == pytest.approx(np.sqrt(2 * expected.cost / len(session)), rel=1e-4)
    assert list(trialwise.plots.courses(fit)) == ["courses", "states"]


def test_a_hierarchical_fit_reports_the_rates_and_draws_its_states(trials, tmp_path):
    config = {"seed": 1, "sampler": {"chains": 2, "max_draws": 50}}
    with pytest.warns(UserWarning, match="did NOT converge"):
        trialwise.estimate(trials, config=config, out=tmp_path / "fit")
    fit = trialwise.load(tmp_path / "fit")
    assert fit.effects["parameter"].tolist() == [*RATES, "noise"]
    values = fit.natural()
    assert (values.sel(parameter="retention_fast") <= values.sel(parameter="retention_slow")).all()
    assert set(fit.predictive["score"]) == {
        "early_adaptation",
        "late_adaptation",
        "rebound",
        "rebound_rise",
        "late_rebound",
    }
    assert "The fast and the slow state" in (tmp_path / "fit" / "report.html").read_text(encoding="utf-8")
    data, fitted = (line.get_ydata() for line in trialwise.plots.courses(fit)["courses"].axes[0].lines[1:3])
    assert np.corrcoef(data, fitted)[0, 1] > 0.9
    assert fitted[110] > 15


def test_student_noise_is_robust_to_one_outlier(trials):
    session = trials[trials["participant"] == "P01"]
    with_outlier = session.assign(adaptation=session["adaptation"].mask(session["trial"] == 22, 170))
    study = pd.concat([session, with_outlier.assign(participant="outlier")])
    config = LEAST_SQUARES_CONFIG | {"individual": {"starts": 2}}
    shifts = [
        abs(
            trialwise.estimate(study, config=config | {"options": {"noise_distribution": noise}})
            .fits["learning_fast"]
            .diff()
            .iloc[1]
        )
        for noise in ("student", "normal")
    ]
    assert shifts[0] < shifts[1] / 5


def test_a_coupling_fit_draws_each_rates_factor_and_matrix():
    design = {"groups": {"A": {"participants": 2}, "B": {"participants": 1}}}
    config = load_config({"model": "coupling-m4", "seed": 1, "method": "individual", "simulation": design})
    study = trialwise.simulate(config)
    fit = trialwise.IndividualFit(study.truth, pd.DataFrame(), config, study=read_study(study.trials, config))
    figures = trialwise.plots.courses(fit)
    titles = [
        [panel.get_title("left").split(", trial")[0] for panel in figures[name].axes]
        for name in ("coupling", "matrices")
    ]
    assert titles[0] == ["A: coupling fast", "A: coupling slow", "B: coupling fast", "B: coupling slow"]
    assert titles[1] == ["A, fast", "A, slow", "B, fast", "B, slow"]


def test_time_course_sections_draw_no_figure_until_it_is_used(trials):
    plan = trialwise.check(trials).plan
    columns = ["predicted_adaptation", "predicted_error", "fast_state", "slow_state"]
    means = pd.DataFrame(0.0, plan.study.trials.index, columns)
    with patch("trialwise.report.figures.create_figure", wraps=create_figure) as spy:
        sections = plan.study.family.plot_time_courses(plan, means, pd.DataFrame(), RunStatus(True, True))
        assert (len(sections), spy.call_count) == (2, 0)
        assert sections[1].get_blocks(Plot)[0].figure.axes
        assert spy.call_count == 1
