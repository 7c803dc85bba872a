import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_expit, ndtr, ndtri, softmax
from typer.testing import CliRunner

import trialwise
from tests.browser import find_broken_images, measure_overflow, open_page
from tests.families.selection.harness import to_sessions
from tests.families.selection.oracles import compute_log_likelihood
from tests.workflows.norms.synthetic_fit import (
    AGE_SLOPE,
    CHANGE_SD,
    CONTROL_ETA,
    SD,
    SESSION_EFFECT,
    TASK,
    build_synthetic_fit,
)
from trialwise.base.errors import InputError
from trialwise.cli.app import app
from trialwise.inference.cmdstan.program import load_program
from trialwise.io.checksums import add_checksum_field
from trialwise.workflows.norms.new_participants import iterate_new_participants, read_new_participants
from trialwise.workflows.norms.scoring import (
    DiffusePrior,
    compute_map_estimate,
    compute_percentiles,
    resimulate_study,
    simulate_reference_sample,
)

UPPER_BOUNDS = np.array([1, 1, 100])


@pytest.fixture(scope="module")
def norms():
    return trialwise.norms(build_synthetic_fit(formula="~ group + session + age"), "HC")


@pytest.fixture(scope="module")
def trials():
    """A participant aged 70 who is typical in session 1, and chooses almost at random in session 2."""
    medians = dict(
        zip(
            ("alpha_gain", "alpha_loss", "beta"),
            UPPER_BOUNDS * ndtr(CONTROL_ETA + 10 * AGE_SLOPE),
            strict=True,
        )
    )
    truth = {name: {"median": median, "sd": 0} for name, median in medians.items()}
    truth["beta"]["effects"] = {"session=2": -1.5}
    simulation = {"sessions": 2, "groups": {"PD": {"participants": 1}}, "parameters": truth}
    study = trialwise.simulate({"model": "q-learning", "task": TASK, "simulation": simulation}, seed=1)
    return study.trials.assign(participant="<i>=new", age=70)


@pytest.fixture(scope="module")
def scores(norms, trials):
    return trialwise.score(norms, trials, members=100)


def read_participants(norms, trials, config=None):
    return list(iterate_new_participants(norms, read_new_participants(norms, trials, config, None)))


@pytest.mark.slow
def test_estimates_and_intervals_match_the_documented_prior(scores):
    session, rows = to_sessions(scores.study.trials)[0], scores.table[:3]
    center, sd = CONTROL_ETA + 10 * AGE_SLOPE, np.hypot(2 * np.hypot(SD, CHANGE_SD / 2), 1)

    def compute_negative_log_posterior(eta):
        return np.square((eta - center) / sd).sum() / 2 - compute_log_likelihood(
            session, UPPER_BOUNDS * ndtr(eta)
        )

    assert ndtri(rows["estimate"] / UPPER_BOUNDS).to_numpy() == pytest.approx(
        minimize(compute_negative_log_posterior, center).x, abs=0.02
    )

    # The posterior on a grid, with the values of every grid point updated in parallel.
    axes = center[:, None] + sd * np.linspace(-4, 4, 61)
    eta = np.stack(np.meshgrid(*axes, indexing="ij"))
    gain, loss, beta = ndtr(eta[0, ..., :1]), ndtr(eta[1, ..., :1]), 100 * ndtr(axes[2])
    values, log_density = dict.fromkeys("ABCDEF", 0.5), -np.square((eta.T - center) / sd).T.sum(axis=0) / 2
    for first, second, response, feedback in session:
        chosen, other = (first, second) if response == 1 else (second, first)
        log_density += log_expit(beta * (values[chosen] - values[other]))
        values[chosen] = values[chosen] + (gain if feedback else loss) * (feedback - values[chosen])
    for index, row in enumerate(rows[["lower", "median", "upper"]].to_numpy()):
        mass = np.moveaxis(softmax(log_density), index, 0).sum(axis=(1, 2))
        expected = np.interp([0.025, 0.5, 0.975], np.cumsum(mass) - mass / 2, axes[index])
        assert ndtri(row / UPPER_BOUNDS[index]) == pytest.approx(expected, abs=0.05 * np.ptp(expected))


@pytest.mark.slow
def test_deficit_and_its_onset_are_flagged_without_shrinkage(scores):
    before, after = scores.table.query("parameter == 'beta'").to_dict("records")
    assert (before["flag"], after["flag"]) == ("", "low")
    truth = 100 * ndtr(CONTROL_ETA[2] - 0.1 - 1.5)
    assert after["lower"] < truth < after["upper"]
    change = scores.changes.query("parameter == 'beta'").iloc[0]
    assert list(change[["from", "to", "flag"]]) == ["session 1", "session 2", "low"]
    assert change["estimate"] == pytest.approx(after["estimate"] - before["estimate"])
    assert change["p_increase"] < 0.05


@pytest.mark.slow
def test_percentiles_of_group_members_are_uniform(norms, trials):
    (participant,) = read_participants(norms, trials.query("session == '2'"))
    program, rng = load_program(participant.plan.model.stan_file), np.random.default_rng(0)
    _, reference_eta = simulate_reference_sample(norms, participant, program, 400, rng)
    truth = rng.normal(
        CONTROL_ETA + SESSION_EFFECT + 10 * AGE_SLOPE, np.hypot(SD, CHANGE_SD / 2), (400, 1, 3)
    )
    prior = DiffusePrior.from_norms(norms, participant.design_matrix)
    estimates = compute_map_estimate(resimulate_study(participant.plan, program, truth, 1), program, prior)
    percentiles = np.array([compute_percentiles(estimate, reference_eta) for estimate in estimates])
    assert [(percentiles < limit).mean() for limit in (5, 95)] == pytest.approx([0.05, 0.95], abs=0.025)
    assert percentiles.mean(axis=0) == pytest.approx(50, abs=6)


@pytest.mark.parametrize("labels", [("0", "1"), ("3", "4")])
@pytest.mark.slow
def test_sessions_with_another_numbering_are_rejected(norms, trials, labels):
    renumbered = trials.replace({"session": dict(zip(("1", "2"), labels, strict=True))})
    with pytest.raises(InputError, match="cannot be matched to the norms' 1, 2"):
        read_participants(norms, renumbered)


@pytest.mark.slow
def test_sessions_are_matched_by_label_or_else_by_order(norms, trials):
    (original,) = read_participants(norms, trials)
    (renamed,) = read_participants(norms, trials.replace({"session": {"1": "pre", "2": "post"}}))
    assert renamed.design_matrix == pytest.approx(original.design_matrix)
    assert "no session post, so those of session 2 were used" in renamed.warning_messages[1]
    (later,) = read_participants(norms, trials.replace({"session": {"1": "2", "2": "3"}}))
    assert later.design_matrix == pytest.approx(original.design_matrix[[1, 1]])
    assert not norms.population.has_change_variance(*later.design_matrix)
    assert norms.population.has_change_variance(*original.design_matrix)
    assert "extrapolated" in read_participants(norms, trials.assign(age=95))[0].warning_messages[0]


@pytest.mark.parametrize(
    ("transform", "arguments", "message"),
    [
        (lambda rows: rows.drop(columns="age"), {}, "The norms' formula is .*age"),
        (lambda rows: rows.assign(age="old"), {}, "needs a number"),
        (lambda rows: rows.assign(age=840), {}, "implausible"),
        (
            lambda rows: rows.assign(age=840),
            {"config": {"coding": {"valid_values": {"age": [840]}}}},
            "Check the value and its unit",
        ),
        (lambda rows: rows.rename(columns={"session": "medication"}), {}, "add a `session` column"),
        (lambda rows: rows.drop(columns="option_1"), {}, "option_1"),
        (lambda rows: rows, {"config": {"model": "clock"}}, "the norms are of q-learning"),
        (lambda rows: rows, {"members": 5}, "from 40 to 20,000"),
    ],
)
@pytest.mark.slow
def test_invalid_input_is_rejected_before_any_output(norms, trials, transform, arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        trialwise.score(norms, transform(trials), out=tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_group_with_a_single_participant_can_be_scored(norms, trials):
    groups = ["PD"] * 5 + ["HC"]
    study = pd.concat(trials[:30].assign(participant=f"P{i}", group=group) for i, group in enumerate(groups))
    table = trialwise.score(norms, study, members=40).table
    assert list(table["participant"].unique()) == [f"P{i}" for i in range(6)]
    assert table["percentile"].notna().all()


@pytest.mark.slow
def test_code_in_a_norms_file_is_not_run(norms, trials, tmp_path):
    stored = json.loads(norms.record.to_json())
    custom_model = {"name": "custom", "family": "selection", "summary": "", "code": "// Never approved."}
    custom_model["parameters"] = [
        {"name": name, "meaning": "", "bounds": [0, 1]} for name in stored["parameters"]
    ]
    del stored["checksum"]
    stored["settings"] = {"model": "custom", "own_model": custom_model, "task": TASK}
    (tmp_path / "norms.json").write_text(json.dumps(add_checksum_field(stored)))
    with pytest.raises(InputError, match="runs no code from norms"):
        trialwise.score(tmp_path / "norms.json", trials)


@pytest.mark.slow
def test_command_scores_participants_independently_with_one_page_each(norms, trials, scores, tmp_path):
    norms.save(tmp_path / "norms.json")
    pd.concat([trials[:30].assign(participant="0"), trials]).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "study.toml").write_text('[exclude]\nparticipants = ["secret3"]')
    options = ["--out", tmp_path / "out", "--members", 100, "--config", tmp_path / "study.toml"]
    arguments = ["score", tmp_path / "norms.json", tmp_path / "new.csv", *options]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    assert "not for diagnosis" in result.output
    table = pd.read_csv(tmp_path / "out" / "percentiles.csv").query("participant != '0'")
    assert table["percentile"].to_numpy() == pytest.approx(scores.table["percentile"].to_numpy())
    with open_page(tmp_path / "out" / "report.html") as (page, page_errors):
        text = page.inner_text("body")
        assert text.count("For research, not for diagnosis") == 2
        assert "Participant <i>=new" in text
        assert "beta is low" in text
        assert "secret3" not in text
        assert page.pdf(format="A4").count(b"/Type /Page\n") == 2
        assert (page_errors, find_broken_images(page), measure_overflow(page, 400)) == ([], [], 0)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=30))
def test_mutually_ranked_values_average_the_50th_percentile(values):
    values = np.array(values, dtype=float)
    percentiles = np.array(
        [compute_percentiles(value, np.delete(values, index)) for index, value in enumerate(values)]
    )
    assert percentiles.mean() == pytest.approx(50)
    assert ((percentiles > 0) & (percentiles < 100)).all()
    assert (np.diff(percentiles[np.argsort(values)]) >= 0).all()
