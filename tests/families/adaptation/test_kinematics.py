"""The importer of raw reach samples, and force profiles."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import trialwise
from tests.families.adaptation.reaches import DURATION, GAIN, LENGTH, TRIALS, generate_samples
from trialwise.base.errors import InputError
from trialwise.families.adaptation.profiles import force_profiles

MOTION_COLUMNS = ["x", "y", "vx", "vy"]


@pytest.fixture(scope="module")
def save_samples(tmp_path_factory):
    def write_csv(table, **csv_options):
        path = tmp_path_factory.mktemp("reaches") / "samples.csv"
        table.to_csv(path, index=False, **csv_options)
        return path

    return write_csv


def import_measures(path, **config):
    trials = trialwise.import_study("reaches", path, config=config).trials
    assert (trials["adaptation"].notna() == (trials["trial_type"] == "channel")).all()
    return trials["adaptation"].fillna(trials["error"]).to_numpy()


def get_expected_measures(trials=TRIALS):
    sizes = np.array([size for _, size in trials])
    return np.concatenate([sizes, -sizes])


@pytest.mark.slow
@settings(max_examples=15)
@given(angle=st.floats(0, 360), error=st.floats(-0.05, 0.05), compensation=st.floats(-1.5, 1.5))
def test_both_measures_recover_known_values_in_any_direction(save_samples, angle, error, compensation):
    trials = (("field", error), ("channel", compensation))
    assert_allclose(
        import_measures(save_samples(generate_samples(trials, angle))),
        get_expected_measures(trials),
        atol=1e-6,
    )


def test_imported_study_has_signed_relative_perturbations(save_samples, tmp_path):
    trialwise.import_study("reaches", save_samples(generate_samples()), tmp_path / "study.csv")
    trials = trialwise.check(tmp_path / "study.csv").study.trials
    assert trials["perturbation"].tolist() == [0, 0, 1, 0, 1, 0, 0, 0, -1, 0, -1, 0]
    assert trials["trial_type"].tolist()[:3] == ["null", "channel", "field"]


def test_force_outside_the_movement_is_ignored_and_noise_averages_out(save_samples):
    table = generate_samples()
    is_slow = np.hypot(table["vx"], table["vy"]) <= 0.05 * 1.875 * LENGTH / DURATION
    assert_allclose(
        import_measures(save_samples(table.assign(fx=table["fx"] + 50 * is_slow))),
        get_expected_measures(),
        atol=1e-6,
    )
    noisy = table.assign(fx=table["fx"] + np.random.default_rng(0).normal(0, 0.3, len(table)))
    assert_allclose(import_measures(save_samples(noisy)), get_expected_measures(), atol=0.03)


def test_error_is_relative_to_the_start_and_target_columns_if_present(save_samples):
    table = generate_samples([("field", 0.02), ("channel", 0.5)])
    positions = table.groupby(["participant", "trial"])[["x", "y"]]
    table[["start_x", "start_y"]], table[["target_x", "target_y"]] = (
        positions.transform("first"),
        positions.transform("last"),
    )
    # Every path moves 5 mm to the right of an Out reach.
    assert_allclose(
        import_measures(save_samples(table.assign(x=table["x"] + 0.005))),
        [0.025, 0.5, -0.015, -0.5],
        atol=1e-6,
    )


def test_measures_are_invariant_to_units_conventions_and_headers(save_samples):
    table = generate_samples()
    converted = table.assign(
        **(100 * table[MOTION_COLUMNS]), fx=-table["fx"], fy=-table["fy"], time=1000 * table["time"]
    )
    path = save_samples(
        converted.rename(columns={"x": "lateral"}).sample(frac=1, random_state=0), sep=";", decimal=","
    )
    config = {"task": {"position_unit": "cm", "force": "by-hand"}, "columns": {"x": "lateral"}}
    scale = np.where(np.tile([trial_type == "channel" for trial_type, _ in TRIALS], 2), 1, 100)
    assert_allclose(import_measures(path, **config), scale * get_expected_measures(), atol=1e-4)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda table: table.assign(**(100 * table[MOTION_COLUMNS])), "would be 12 m long"),
        (lambda table: table.assign(vx=100 * table["vx"], vy=100 * table["vy"]), "velocities do not match"),
        (lambda table: table.drop(columns="fy"), "the column `fy`"),
        (lambda table: table.assign(target_x=0), "or none of them"),
        (
            lambda table: table.assign(x=table["x"].mask(table.index == 5)),
            "column `x`, row 7: the value is missing",
        ),
        (
            lambda table: table.assign(x=table["x"].mask(table.index == 5, np.inf)),
            "row 7: 'inf' is not a number",
        ),
        (
            lambda table: table.assign(trial_type=table["trial_type"].mask(table.index == 5, "field")),
            "differs from the trial's",
        ),
        (lambda table: pd.concat([table, table]), "occurs twice in one trial"),
        (lambda table: table.drop_duplicates(["participant", "trial"]), "fewer than 5 samples"),
        (lambda table: table.assign(perturbation=0), "the ideal force is unknown"),
        (lambda table: table[:0], "no samples"),
        (
            lambda table: table.assign(fx=table["fx"].mask(table.index == 90, -999)),
            "row 92: .* missing-value code",
        ),
    ],
)
def test_invalid_samples_are_rejected_with_their_cause(save_samples, transform, message):
    with pytest.raises(InputError, match=message):
        import_measures(save_samples(transform(generate_samples())))


def test_profiles_are_the_known_proportion_of_the_ideal_force(save_samples):
    path = save_samples(generate_samples().sample(frac=1, random_state=0))
    profiles = force_profiles(path, trials=[4, 6], baseline=[2])
    table = profiles.table.dropna()
    assert_allclose(table["force"], (0.6 - 0.1) * table["ideal"], atol=1e-5)
    assert_allclose(table.loc[table["time"] == 0, "ideal"], [GAIN * 1.875 * LENGTH / DURATION] * 2, rtol=1e-5)
    assert len(profiles.plot().axes[0].lines) == 4
    with pytest.raises(InputError, match="No channel trial"):
        force_profiles(path, trials=[1])
