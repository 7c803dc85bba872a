import numpy as np
import pandas as pd
import pytest

from tests.spec.design.unit_tables import SINGLE_SESSION, UNTREATED, compute_effects, make_units
from trialwise.base.errors import InputError
from trialwise.spec.design.coding import build_helmert_basis
from trialwise.spec.design.design import build_design

AGES = [61.0, 70, 58, 66, 59, 72, 64, 80]


@pytest.mark.parametrize("level_count", [2, 3, 7])
def test_every_difference_between_levels_has_the_same_prior(level_count):
    basis = build_helmert_basis(level_count)
    np.testing.assert_allclose(basis.sum(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(basis[:, None] - basis, axis=2), 1 - np.eye(level_count))


@pytest.mark.parametrize("control", ["HC", "control", "Healthy controls", "CTRL"])
def test_the_control_like_group_is_the_reference(control):
    assert build_design(make_units(**{"AD": SINGLE_SESSION, control: SINGLE_SESSION})).references == {
        "group": control
    }


@pytest.mark.parametrize("untreated", ["off", "Placebo", "OFF med"])
def test_off_or_placebo_is_the_reference(untreated):
    design = build_design(make_units(PD=[[("L-dopa", "1")], [(untreated, "1")]]))
    assert design.references == {"medication": untreated}


@pytest.mark.parametrize("spelling", ["PD", " pd ", "PD.", "\uff30\uff24"])
def test_the_config_sets_the_reference_in_any_spelling_that_the_study_may_use(spelling):
    assert build_design(
        make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION), reference={"Group": spelling}
    ).references == {"group": "PD"}


def test_an_unknown_reference_is_rejected():
    with pytest.raises(InputError, match="its levels are HC, PD"):
        build_design(make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION), reference={"group": "AD"})


def test_a_covariate_is_standardized_over_participants_and_its_effect_is_per_sd():
    frame = make_units(HC=UNTREATED, PD=SINGLE_SESSION).assign(age=np.repeat(AGES, [2] * 4 + [1] * 4))
    design, sd = build_design(frame, "~ group + age"), np.std(AGES, ddof=1)
    np.testing.assert_allclose(design.fixed_effects_matrix[:, 2], (frame["age"] - np.mean(AGES)) / sd)
    assert list(compute_effects(design, 0.05 * frame["age"]).values()) == pytest.approx([0, 0.05 * sd])


def test_a_covariate_missing_for_a_whole_group_is_coded_zero():
    frame = make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION).assign(dose=[np.nan] * 4 + [100, 200, 300, 600])
    eta = (0.7 + 0.001 * (frame["dose"] - 300)).fillna(0)
    effects = compute_effects(build_design(frame, "~ group + dose"), eta)
    assert list(effects) == ["group: PD - HC", "dose: per SD (216) at group = PD"]
    assert list(effects.values()) == pytest.approx([0.7, 0.001 * frame["dose"].std()])


def test_a_covariate_missing_for_one_participant_is_rejected_by_id():
    with pytest.raises(InputError, match="`age` is blank for participant PD3"):
        build_design(
            make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION).assign(age=[*AGES[:-1], np.nan]), "~ age"
        )


def test_a_covariate_may_be_categorical():
    frame = make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION).assign(sex=pd.Categorical(list("fmffmmfm")))
    effects = compute_effects(build_design(frame, "~ group + sex"), 0.3 * (frame["sex"] == "m"))
    assert effects == pytest.approx({"group: PD - HC": 0, "sex: m - f": 0.3})


def test_a_covariate_too_large_to_standardize_is_rejected():
    with pytest.raises(InputError, match="`age` holds"):
        build_design(
            make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION).assign(age=[*AGES[:-1], 1e300]), "~ age"
        )
