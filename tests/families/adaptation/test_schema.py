"""Reading an adaptation study: trial types, scales and signs."""

import numpy as np
import pandas as pd
import pytest

import trialwise
from trialwise.base.errors import InputError
from trialwise.bundled import bundled

EXAMPLE = bundled("data") / "adaptation.csv"


@pytest.fixture(scope="module")
def trials():
    """Four simulated participants, two in each direction of the rotation."""
    return pd.read_csv(EXAMPLE, keep_default_na=False, nrows=640)


def resolve_options(trials, **config):
    return trialwise.check(trials, config=config).plan.resolve_config().options


def add_error_column(trials, scale):
    noise = np.random.default_rng(0).normal(0, 1, len(trials))
    error = scale * (trials["perturbation"] - trials["adaptation"] + noise)
    return trials.assign(error=error.mask(trials["trial_type"] == "channel"))


def test_columns_determine_the_family_and_null_is_a_trial_type():
    plan = trialwise.check(EXAMPLE).plan
    assert (plan.model.name, plan.study.notes) == ("dual-rate", ())
    assert (plan.study.trials["trial_type"] == "null").sum() == 24 * 20


def test_null_trials_that_pandas_read_as_missing_are_restored_with_a_warning():
    study = trialwise.check(pd.read_csv(EXAMPLE)).study
    pd.testing.assert_frame_equal(study.trials, trialwise.check(EXAMPLE).study.trials)
    assert "taken as null trials" in study.notes[0]


def test_an_unmeasured_trial_is_not_scored_and_not_missed(trials):
    incomplete = trials.assign(
        adaptation=trials["adaptation"].mask(trials["trial"] == 30).mask(trials["trial"] == 31, -999),
        perturbation=trials["perturbation"].where(trials["trial_type"] == "field"),
        trial_type=trials["trial_type"].replace({"null": "Baseline", "channel": "error clamp"}),
    )
    plan = trialwise.check(incomplete, config={"coding": {"missed": -999}}).plan
    assert ((~plan.encoded_trials.is_scored).sum(), plan.study.is_missed.sum()) == (8, 0)
    np.testing.assert_equal(plan.encoded_trials.measures[:, 0], trials["perturbation"].to_numpy())


def test_scales_are_inferred_and_stored(trials):
    assert resolve_options(trials).items() >= {"perturbation_size": 30, "full_adaptation": 30}.items()
    assert resolve_options(add_error_column(trials, -1))["full_error"] == -30
    assert resolve_options(add_error_column(trials, 0.1))["full_error"] == pytest.approx(3, abs=0.4)
    proportions = trials.assign(adaptation=trials["adaptation"] / 30)
    assert resolve_options(proportions, options={"full_adaptation": 1})["full_adaptation"] == 1


def test_error_parameters_exist_only_with_the_error_column(trials):
    plan = trialwise.check(add_error_column(trials, 1)).plan
    assert plan.parameters.names[-3:] == ["noise", "error_scale", "error_noise"]
    without_error = trialwise.check(trials, config=plan.resolve_config()).plan
    assert (without_error.parameters.names[-1], without_error.parameters.fixed) == ("noise", {})


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (
            lambda table: table.assign(adaptation=table["adaptation"] / 30),
            "`full_adaptation = 1` for a fraction",
        ),
        (lambda table: table.assign(adaptation=table["adaptation"] / 0.3), "their units seem to differ"),
        (lambda table: table.assign(adaptation=-table["adaptation"]), "`full_adaptation = -30`"),
        (lambda table: table.assign(adaptation=table["adaptation"].abs()), "flipped already"),
        (lambda table: table.assign(error=table["perturbation"] - table["adaptation"]), "count twice"),
        (
            lambda table: table.assign(error=add_error_column(table, 1)["error"].mask(table["trial"] == 21)),
            "`full_error = 30`",
        ),
        (lambda table: table.drop(columns="adaptation"), "both missing or empty"),
        (lambda table: table.assign(perturbation=30), "index 0: '30' is a perturbation"),
        (lambda table: table.assign(perturbation=0), "nothing to adapt to"),
        (
            lambda table: table.assign(perturbation=table["perturbation"].mask(table.index == 25)),
            "missing on a field trial",
        ),
        (
            lambda table: table.assign(trial_type=table["trial_type"].mask(table.index == 3)),
            "index 3: the value is missing",
        ),
        (
            lambda table: table.replace({"trial_type": {"field": "catch"}}),
            "'catch' is not one of null, field",
        ),
    ],
)
def test_invalid_unit_sign_or_cell_is_rejected_with_its_cause(trials, transform, message):
    with pytest.raises(InputError, match=message):
        trialwise.check(transform(trials))


def test_coupling_needs_directions_and_adaptive_coupling_needs_them_to_alternate(trials):
    with pytest.raises(InputError, match="need the column `direction`"):
        trialwise.check(trials, model="coupling-m2")
    paired = trials.assign(direction=np.where(trials["trial"] % 4 < 2, "Out", "back"))
    assert trialwise.check(paired, model="coupling-m2").plan.encoded_trials.codes[:3, 1].tolist() == [1, 2, 2]
    with pytest.raises(InputError, match="trial 3 is a second return"):
        trialwise.check(paired, model="coupling-m8")


@pytest.mark.parametrize(("name", "size", "scored_count"), [("heald", 1, 2656), ("thart", 30, 2678)])
def test_real_studies_are_read_without_a_config(check_data, name, size, scored_count):
    plan = trialwise.check(check_data / f"adaptation-{name}" / "study.csv").plan
    assert (plan.options.full_adaptation, plan.encoded_trials.is_scored.sum(), plan.study.notes) == (
        size,
        scored_count,
        (),
    )
