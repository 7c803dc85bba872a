"""End-to-end comparisons. With one free parameter, quadrature gives each held-out density exactly."""

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, ndtr
from scipy.stats import halfnorm, norm
from typer.testing import CliRunner

import trialwise
from tests.families.selection.harness import to_sessions
from tests.families.selection.oracles import compute_states
from trialwise.base.errors import InputError
from trialwise.cli.app import app
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.posterior.storage import write_tree
from trialwise.io.directories import POSTERIOR_FILENAME, write_manifest
from trialwise.workflows.comparison import api
from trialwise.workflows.comparison.elpd import CandidateModel

LEARNING_RATES = {"true": (0.3, 0.1), "<b>slow": (0.01, 0.6)}
PARTICIPANT_COUNT = 8

pytestmark = pytest.mark.slow


def build_config(name):
    fixed = dict(zip(("alpha_gain", "alpha_loss"), LEARNING_RATES[name], strict=True))
    return {"model": "q-learning", "seed": 1, "fixed": fixed, "task": {"schedule": "standard", "blocks": 1}}


@pytest.fixture(scope="module")
def fits():
    study = trialwise.simulate(
        build_config("true") | {"simulation": {"groups": {"HC": {"participants": PARTICIPANT_COUNT}}}}
    )
    trials = study.trials.replace({"participant": {"P01": "=1+<i>"}})
    return {name: trialwise.estimate(trials, config=build_config(name)) for name in reversed(LEARNING_RATES)}


def compute_exact_elpd(fit, name, held_out=()):
    """Compute each participant's log predictive density, given all others except `held_out`."""
    eta = np.linspace(-7, 5, 601)
    means, sds = np.meshgrid(np.linspace(-4, 1, 101), np.linspace(0.015, 3, 100))
    population = norm.pdf(eta, means.reshape(-1, 1), sds.reshape(-1, 1)) * (eta[1] - eta[0])
    value_differences = [
        -np.diff(compute_states(session, *LEARNING_RATES[name], 1)[:, :2])
        for session in to_sessions(fit.study.trials)
    ]
    marginal = (
        population
        @ np.exp([log_expit(100 * ndtr(eta) * difference).sum(axis=0) for difference in value_differences]).T
    )
    elpd, prior = [], (norm.pdf(means) * halfnorm.pdf(sds)).ravel()
    for index in range(PARTICIPANT_COUNT):
        posterior = prior * np.delete(marginal, [index, *held_out], axis=1).prod(axis=1)
        elpd.append(np.log(posterior @ marginal[:, index] / posterior.sum()))
    return np.array(elpd)


@pytest.fixture(scope="module")
def comparison(fits):
    return trialwise.compare(fits, cores=1)


@pytest.fixture
def mark_unreliable(monkeypatch, comparison):
    """Return a function that reuses the PSIS rows, with some participants unreliable under the true model."""

    def patch_psis_rows(*indices):
        def get_rows(candidates, context):
            rows = comparison.pointwise.drop(columns=["participant", "group"])
            rows.loc[[PARTICIPANT_COUNT + index for index in indices], ["reliable", "elpd"]] = False, 0.0
            return {
                (row.pop("model"), index % PARTICIPANT_COUNT): row
                for index, row in enumerate(rows.to_dict("records"))
            }

        monkeypatch.setattr(api, "estimate_psis_rows", get_rows)

    return patch_psis_rows


def test_elpd_matches_quadrature_and_the_generating_model_ranks_first(fits, comparison):
    for name, rows in comparison.people.groupby("model"):
        assert (np.abs(rows["elpd"] - compute_exact_elpd(fits[name], name)) < 4 * rows["mcse"] + 0.01).all()
        assert rows["mcse"].median() < 0.05
    assert list(comparison.table["model"]) == list(LEARNING_RATES)
    assert "<b>slow predicts clearly worse" in comparison.findings[1]
    assert not comparison.problems


def test_unreliable_participants_are_refitted_alone_or_in_a_shared_fold(fits, mark_unreliable):
    mark_unreliable(0, 3, 5)
    result = trialwise.compare(fits, folds=2, cores=1)
    rows = result.people.query("method == 'refit'")
    assert list(rows.index - PARTICIPANT_COUNT) == [0, 3, 5]
    shared_fold = rows.index[rows["held_out"] == 2] - PARTICIPANT_COUNT
    assert len(shared_fold) == 2
    for index, row in rows.iterrows():
        expected = compute_exact_elpd(fits["true"], "true", shared_fold if row["held_out"] == 2 else ())[
            index - PARTICIPANT_COUNT
        ]
        assert row["elpd"] == pytest.approx(expected, abs=4 * row["mcse"] + 0.01)
    assert result.is_ranked
    assert list(result.table["refitted"]) == [3, 0]


def test_candidate_gives_the_same_elpd_after_pickling(fits):
    candidate = CandidateModel.from_fit(fits["true"], load_program(fits["true"].parameters.model.stan_file))
    copy = cloudpickle.loads(cloudpickle.dumps(candidate))
    assert copy.estimate_by_psis(2, 1) == candidate.estimate_by_psis(2, 1)


def test_failed_and_unconverged_refits_are_reported(fits, mark_unreliable, monkeypatch):
    def fake_refit_fold(specs, fold, seed):
        if fold[1] == (1,):
            raise MemoryError("too large")
        draws = CandidateModel.from_fit(fits["true"], None).group_draws.thin_draws(400)
        return vars(draws) | {"converged": False}

    mark_unreliable(1, 2)
    monkeypatch.setattr(api, "refit_fold", fake_refit_fold)
    with pytest.warns(UserWarning, match=r"NOT ranked.*the refit without .* failed"):
        result = trialwise.compare(fits, cores=1)
    assert "too large" in " ".join(result.problems)
    assert "did NOT converge for 1 participant" in result.problems[-1]
    assert list(result.table["converged"]) == [True, False]


def test_command_does_not_rank_on_unreliable_weights_or_replace_a_fit(fits, mark_unreliable, tmp_path):
    directories = [tmp_path / name for name in fits]
    for directory, fit in zip(directories, fits.values(), strict=True):
        directory.mkdir()
        write_tree(fit.idata, directory)
        write_manifest(directory, {POSTERIOR_FILENAME})
    with pytest.raises(InputError, match="contains a saved fit"):
        trialwise.compare(directories, out=directories[0], overwrite=True)
    mark_unreliable(4)
    arguments = ["compare", *directories, "--refit", "never", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 3, result.output
    assert "NOT ranked" in result.output
    assert "highest elpd" not in result.output + (tmp_path / "out" / "report.html").read_text()
    assert pd.read_csv(tmp_path / "out" / "comparison.csv")["elpd_diff"].isna().all()
    assert pd.read_csv(tmp_path / "out" / "people.csv")["elpd"].isna().sum() == 1


def test_saved_files_escape_user_text_and_mark_simulated_data(comparison, tmp_path):
    comparison.save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;b&gt;slow" in page
    assert "<b>" not in page
    assert "<i>" not in page
    assert "Simulated data." in page
    best = pd.read_csv(tmp_path / "out" / "best.csv")
    assert "'=1+<i>" in set(best["participant"])
    assert best["simulated"].all()
    assert "(simulated data)" in (tmp_path / "out" / "comparison.tex").read_text()
