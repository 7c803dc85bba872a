import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from tests.families.card_sorting import oracles
from tests.families.card_sorting.harness import load_plan_and_program, to_sessions, to_trials
from trialwise.bundled import bundled
from trialwise.inference.optimization.individual import build_estimate_warnings
from trialwise.workflows.estimation.individual_fit import fit_individuals

pytestmark = pytest.mark.slow


def fit_study(study, config=None, participants=None, **settings):
    return fit_individuals(
        *load_plan_and_program(study, config, participants, method="individual", **settings), 1
    )


def build_study(sessions):
    trials = to_trials(sessions)
    return trials.assign(trial=trials.groupby("unit").cumcount() + 1).rename(columns={"unit": "participant"})


@pytest.fixture(scope="module")
def small_study():
    return pd.read_csv(bundled("data") / "quickstart.csv").query("participant in ['P01', 'P11', 'P12']")


def assert_deviances_match_bishara(check_data, variant, free):
    directory = check_data / "card-sorting-bishara"
    reference = pd.read_csv(directory / "reference-fits.csv", dtype={"participant": str})
    fits = fit_study(directory / "study.csv", bundled("configs") / "bishara2010.toml", free=free).fits
    reference = reference[reference["variant"] == variant]
    merged = fits.merge(reference, on="participant", suffixes=("", "_reference"))
    assert len(merged) == 88
    assert (-2 * merged["log_lik"] <= merged["deviance"] + 0.05).sum() >= 86
    assert_allclose(
        merged["bic"] + 2 * merged["log_lik"], merged["bic_reference"] - merged["deviance"], atol=1e-6
    )


def test_deviances_match_bishara_reference(check_data):
    assert_deviances_match_bishara(check_data, "f = 1", [])


def test_estimates_maximize_oracle_likelihood(small_study):
    result = fit_study(small_study, model="category-rl")
    fits, names = result.fits, ["alpha_c_pos", "alpha_c_neg", "gamma_c", "tau"]
    assert list(fits) == [
        *("participant", "group", "session", "model", *names),
        *("n", "log_lik", "aic", "bic", "on_bound", "undetermined", "simulated"),
    ]
    sessions = to_sessions(small_study.assign(unit=pd.factorize(small_study["participant"])[0]))
    for session, (_, row) in zip(sessions, fits.iterrows(), strict=True):

        def compute_negative_log_lik(values, session=session):
            return -oracles.compute_log_likelihood(session, dict(zip(names, values, strict=True)))

        assert row["log_lik"] == pytest.approx(-compute_negative_log_lik(row[names]), abs=1e-8)
        optimum = minimize(compute_negative_log_lik, [0.5, 0.3, 0.2, 0.2], bounds=[(1e-6, 1)] * 4)
        assert row["log_lik"] > -optimum.fun - 1e-4
    assert_allclose(fits["aic"], 8 - 2 * fits["log_lik"])
    assert_allclose(fits["bic"], 4 * np.log(100) - 2 * fits["log_lik"])
    assert result.config.seed == 1


def test_fit_is_independent_of_other_participants(small_study):
    settings = {"model": "category-rl", "fixed": {"tau": 0.15}, "individual": {"starts": 1}}
    joint_fit = fit_study(small_study, **settings)
    single_fit = fit_study(small_study.query("participant == 'P11'"), **settings)
    pd.testing.assert_frame_equal(joint_fit.fits[1:2].reset_index(drop=True), single_fit.fits, atol=1e-4)


def test_bounds_are_reached_and_flagged():
    # At a first trial the lapse rate alone determines the probability of an odd response: lapse / 4.
    sessions = [[(1, 2, 3, 1, 0)], [(1, 2, 3, 4, 0)], [(1, 2, 3, 4, 0)] + [(1, 1, 1, 1, 1)] * 9]
    fixed = {"r": 0.5, "p": 0.5, "d": 1}
    fits = fit_study(
        build_study(sessions), model="attention-updating", fixed=fixed, bounds={"lapse": (0.1, 0.7)}
    ).fits
    assert_allclose(fits["lapse"][:2], [0.1, 0.7], atol=1e-12)
    assert fits["lapse"][2] == pytest.approx(4 / 30, abs=1e-4)
    assert fits["on_bound"].tolist() == ["lapse", "lapse", ""]
    assert fits["undetermined"].tolist() == ["", "", ""]


def test_unidentified_parameters_are_flagged():
    # With no negative feedback p has no effect, while the odd last response identifies the lapse rate.
    session = [(1, 1, 1, 1, 1)] * 9 + [(1, 1, 1, 4, 0)]
    result = fit_study(build_study([session]), model="attention-updating", fixed={"r": 0.5, "d": 1})
    assert result.fits["undetermined"].tolist() == ["p"]
    assert "In 1 of 1 fits, other values" in result.notes[-1]


def test_unfittable_sessions_have_missing_estimates_and_warnings():
    sessions = [[(1, 2, 3, 0, 0)] * 3, [(1, 2, 3, 4, 0)] * 2, [(1, 2, 3, 1, 1), (2, 3, 1, 2, 1)]]
    settings = {"model": "attention-updating", "fixed": {"lapse": 0}, "method": "individual"}
    plan, program = load_plan_and_program(build_study(sessions), **settings)
    result = fit_individuals(plan, program, 1)
    assert result.fits["participant"].tolist() == ["1", "2"]
    assert "no response on any trial: 0" in " ".join(plan.study.notes)
    assert result.fits["n"].tolist() == [2, 2]
    assert result.fits[["r", "log_lik", "aic", "bic"]].notna().sum(axis="columns").tolist() == [0, 4]
    messages = " ".join(result.notes)
    unscored_fits = result.fits.assign(n=[0, 2])
    assert "No trial can be scored for 1," in " ".join(build_estimate_warnings(plan, unscored_fits))
    assert "probability 0 to a response of 1 " in messages
    assert "no more scored trials than parameters for 2," in messages
