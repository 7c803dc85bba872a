import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import ndtr
from scipy.stats import chi2
from typer.testing import CliRunner

import trialwise
from tests.families.category.harness import compute_oracle_log_lik, plan_study
from tests.workflows.strategies.sample_study import MARKUP_LABEL, load_sample_trials
from trialwise.cli.app import app

pytestmark = pytest.mark.slow

BLOCK_KEYS = ["participant", "block"]
FIT_KEYS = [*BLOCK_KEYS, "model"]
SINGLE_START_CONFIG = {"individual": {"starts": 1}}


@pytest.fixture(scope="module")
def trials():
    return load_sample_trials()


@pytest.fixture(scope="module")
def result(trials):
    return trialwise.strategies(trials, config=SINGLE_START_CONFIG)


def assert_log_lik_matches_oracle(trials, fits):
    for model, rows in fits.groupby("model"):
        is_fitted = rows["log_lik"].notna()
        # A block without responses takes another block's values, so that the oracle can run.
        filled = rows.mask(~is_fitted).dropna(axis="columns", how="all").bfill()
        with np.errstate(all="ignore"):
            expected = compute_oracle_log_lik(plan_study(trials, model), filled)
        assert_allclose(rows["log_lik"][is_fitted], expected[is_fitted], atol=1e-3, err_msg=model)


def test_no_model_fits_worse_than_one_nested_in_it(result):
    log_liks = result.tables["fits"].pivot(index=BLOCK_KEYS, columns="model", values="log_lik").dropna()
    tests = result.tables["tests"].dropna(subset="g_squared")
    assert len(log_liks) == 7
    assert tests.groupby(["null", "full"]).ngroups == 11
    for (null, full), rows in tests.groupby(["null", "full"]):
        expected = 2 * (log_liks[full] - log_liks[null])
        assert_allclose(rows["g_squared"], expected, atol=1e-6, err_msg=f"{null} in {full}")
    assert tests["p"].isna().tolist() == (~tests["chi_squared_valid"]).tolist()
    assert set(tests.dropna(subset="p")["null"]) == {"fair-guessing"}
    assert tests.query("null == 'optimal'")["df"].eq(5).all()


def test_reported_values_and_bounds_give_the_reported_likelihood(result, trials):
    assert_log_lik_matches_oracle(trials, result.tables["fits"].query("model != 'fair-guessing'"))


def test_likelihood_is_invariant_to_stimulus_units_and_swapped_labels(result, trials):
    swap = {"A": "B", "B": "A"}
    transformed = trials.assign(x=trials["x"] / 37.8 + 3, y=np.degrees(trials["y"]))
    transformed = transformed.assign(
        category=trials["category"].map(swap), response=trials["response"].map(swap)
    )
    fits = trialwise.strategies(transformed, config=SINGLE_START_CONFIG).tables["fits"]
    assert_allclose(fits["log_lik"], result.tables["fits"]["log_lik"], atol=1e-9)
    # The optimizer uses one canonical label order, so the other order's values must be converted back.
    fits = fits[fits["model"].isin(["guessing", "linear", "scovis-cooperation"])]
    assert_log_lik_matches_oracle(transformed, fits)


def test_best_strategy_has_the_lowest_bic_and_is_counted_once(result):
    fits, best, counts = (result.tables[name] for name in ("fits", "strategies", "counts"))
    expected_sizes = {"fair-guessing": 0, "optimal": 2, "linear": 3, "quadratic": 7, "scovis-cooperation": 10}
    assert fits.groupby("model")["k"].first()[list(expected_sizes)].to_dict() == expected_sizes
    expected_best = fits.dropna(subset="bic").sort_values("bic").groupby(level=0)["model"].first()
    assert best["strategy"].dropna().to_dict() == expected_best.to_dict()
    counts = counts.set_index(["group", "block", "strategy"])["count"]
    assert counts[counts > 0].to_dict() == best.groupby(["group", "block", "strategy"]).size().to_dict()


def test_saved_files_escape_labels(result, tmp_path):
    result.save(tmp_path / "out")
    page = (tmp_path / "out" / "strategies.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;$x$" in page
    assert all(text in page for text in ("Simulated data", "estimated from the stimuli", "bootstrap = 199"))
    assert f"'{MARKUP_LABEL}" in set(pd.read_csv(tmp_path / "out" / "decision_bounds.csv")["group"])
    assert (tmp_path / "out" / "decision_bounds.pdf").read_bytes().startswith(b"%PDF")


def test_linear_fit_is_a_probit_regression(result, trials):
    fits = result.tables["fits"].query("model == 'linear'").set_index(BLOCK_KEYS)
    bounds = result.tables["decision_bounds"].query("model == 'linear'").set_index(BLOCK_KEYS)
    for key, block in trials.dropna().groupby(BLOCK_KEYS):
        probit = sm.Probit(block["response"] == "A", sm.add_constant(block[["x", "y"]])).fit(disp=False)
        assert fits.loc[key, "log_lik"] == pytest.approx(probit.llf, abs=1e-4)
        expected = -probit.params[["x", "const"]] / probit.params["y"]
        assert_allclose(bounds.loc[key, ["slope", "intercept"]].astype(float), expected, rtol=0.01)


def maximize_clipped_log_lik(trials, bound):
    """Maximize a conjunctive rule's log-likelihood with each z clipped at 3, starting from ``bound``."""
    signs = np.array([1 if f"{axis}-high" in bound["form"] else -1 for axis in "xy"])
    stimuli, is_inside = trials[["x", "y"]].to_numpy(), (trials["response"] == bound["answer"]).to_numpy()

    def compute_loss(values):
        probability = ndtr((signs * (stimuli - values[:2]) / values[2]).clip(-3, 3)).prod(axis=1)
        return -np.log(np.where(is_inside, probability, 1 - probability)).sum()

    start = bound[["criterion_x", "criterion_y", "noise_x"]].to_numpy(dtype=float)
    return -min(minimize(compute_loss, start * [1, 1, scale], method="Nelder-Mead").fun for scale in (1, 0.5))


def test_real_study_matches_its_authors_fits_except_for_their_clipping(check_data):
    """Use their axes, which rescale each block to one range. validation/category.py also uses raw axes."""
    directory, dtypes = check_data / "category-crossley", {"participant": str, "block": str}
    trials = pd.read_csv(directory / "study.csv", dtype=dtypes)
    reference = pd.read_csv(directory / "reference-fits.csv", dtype=dtypes)
    minimum, maximum = (trials.groupby(BLOCK_KEYS)[["x", "y"]].transform(name) for name in ("min", "max"))
    trials = trials.assign(**(trials[["x", "y"]] - minimum) / (maximum - minimum))
    config = {"task": {"shared_units": True}, "strategies": {"models": list(reference["model"].unique())}}
    tables = trialwise.strategies(trials, config=config, blocks=[1, 3]).tables
    joined = reference.merge(tables["fits"], on=FIT_KEYS, suffixes=("_reference", "")).set_index(FIT_KEYS)
    worse_fits = joined[joined["log_lik"] < joined["log_lik_reference"] - 0.05]
    assert len(joined) == 120
    assert set(worse_fits.index.get_level_values("model")) == {"conjunctive"}
    blocks, bounds = trials.dropna().groupby(BLOCK_KEYS), tables["decision_bounds"].set_index(FIT_KEYS)
    for key, expected in worse_fits["log_lik_reference"].items():
        assert maximize_clipped_log_lik(blocks.get_group(key[:2]), bounds.loc[key]) > expected - 0.05, key


def test_bootstrap_accounts_for_the_choice_of_axis(tmp_path):
    """Against guessing, the better of two independent axes passes chi-squared about twice as often."""
    rng, trial_count = np.random.default_rng(0), 80
    x, y = rng.standard_normal((2, trial_count))
    stimuli = pd.DataFrame({"x": x, "y": y, "category": np.where(x > y, "A", "B")})
    noisy_responses = np.where(rng.random(trial_count) < 0.5 + 0.07 * np.tanh(2 * x), "A", "B")
    rule_responses = np.where(x + rng.normal(0, 0.5, trial_count) > 0, "A", "B")
    responses = {"noisy": noisy_responses, "rule": rule_responses}
    trials = pd.concat(stimuli.assign(participant=name, response=responses[name]) for name in responses)
    trials.to_csv(tmp_path / "study.csv", index_label="trial")
    (tmp_path / "config.toml").write_text('[strategies]\nmodels = ["unidimensional"]\n')
    paths = [str(tmp_path / "study.csv"), f"--config={tmp_path / 'config.toml'}", f"--out={tmp_path / 'out'}"]
    result = CliRunner().invoke(app, ["strategies", *paths, "--bootstrap", "99", "--seed", "1"])
    assert result.exit_code == 0, result.output
    tests = pd.read_csv(tmp_path / "out" / "tests.csv").query("not chi_squared_valid")
    noisy, rule = tests.to_dict("records")
    assert (rule["p"], rule["resamples"]) == (0.01, 99)
    expected = 1 - chi2.cdf(noisy["g_squared"], 1) ** 2
    assert abs(noisy["p"] - expected) < 3 * np.sqrt(expected * (1 - expected) / noisy["resamples"]) + 0.02
