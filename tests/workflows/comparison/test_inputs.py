import pandas as pd
import pytest

import trialwise
from tests.study.samples import make_sample
from tests.workflows.norms.synthetic_fit import build_synthetic_fit
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.inference.posterior.storage import write_tree
from trialwise.workflows.comparison.inputs import load_comparable_fits
from trialwise.workflows.estimation.fit import Fit


@pytest.fixture(scope="module")
def fit():
    return replace_trials(build_synthetic_fit(), make_sample())


def replace_trials(fit, trials, **settings):
    """Copy the fit with another study, since validation reads only its trials and settings."""
    other = Fit(fit.idata)
    other.plan = trialwise.check(trials, config={"model": "attention-updating"} | settings).plan
    other.study = other.plan.study
    return other


def test_row_and_session_order_do_not_affect_comparability(fit):
    other = replace_trials(fit, make_sample()[::-1], coding={"order": {"session": [2, 1]}})
    assert list(load_comparable_fits({"one": fit, "two": other})) == ["one", "two"]


@pytest.mark.slow
def test_fits_of_different_trials_are_rejected_with_the_mismatch(fit):
    trials = make_sample()
    first_id = trials["participant"][0]
    changed = trials.assign(feedback=trials["feedback"].where(trials.index != 1, "1"))
    fits_by_message = {
        f"only one of them has participant {first_id}": replace_trials(
            fit, trials[trials["participant"] != first_id]
        ),
        f"{first_id} has .* trials in one, and": replace_trials(fit, trials[1:]),
        f"differ in `feedback`, as at trial 2 of {first_id}": replace_trials(fit, changed),
        "such as trial 1 of .*, enter one likelihood only": replace_trials(
            fit, trials, options={"conventions": "bishara"}
        ),
        "one of the selection task": replace_trials(
            fit, pd.read_csv(bundled("data") / "selection.csv")[:400], model="q-learning"
        ),
    }
    for message, other in fits_by_message.items():
        with pytest.raises(InputError, match=message):
            trialwise.compare([fit, other])


@pytest.mark.slow
def test_fits_of_one_model_are_named_by_their_directories(fit, tmp_path):
    directories = [tmp_path / name for name in ("plain", "a/fit", "b/fit")]
    for directory in directories:
        directory.mkdir(parents=True)
        write_tree(fit.idata, directory)
    assert list(load_comparable_fits(directories)) == ["plain", *map(str, directories[1:])]
    with pytest.raises(InputError, match="is given twice"):
        load_comparable_fits([directories[0], directories[0] / ".." / "plain"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "2 to 30 fits"),
        ({"folds": 1}, "2 folds"),
        ({"refit": "yes"}, "needed, all or never"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_arguments_are_rejected(fit, settings, message):
    with pytest.raises(InputError, match=message):
        trialwise.compare(fit, **settings)
