import pytest

from tests.spec.design.unit_tables import CROSSOVER, UNTREATED, compute_effects, make_units
from trialwise.spec.design.design import build_design


def compute_masks(frame):
    return frame["group"] == "PD", frame["medication"] == "on", frame["session"] == "2"


@pytest.mark.parametrize("sum_to_zero", [True, False])
def test_the_disease_effect_is_evaluated_off_medication(sum_to_zero):
    frame = make_units(HC=UNTREATED, PD=CROSSOVER)
    is_patient, is_on, is_second_session = compute_masks(frame)
    effects = compute_effects(
        build_design(frame, sum_to_zero=sum_to_zero),
        1 + 0.7 * is_patient - 0.4 * is_on + 0.2 * is_second_session,
    )
    assert effects == pytest.approx(
        {
            "group: PD - HC at medication = off in PD": 0.7,
            "medication: on - off at group = PD": -0.4,
            "session: 2 - 1": 0.2,
        }
    )


def test_with_an_interaction_the_medication_effect_is_reported_by_group():
    frame = make_units(HC=CROSSOVER, PD=CROSSOVER)
    is_patient, is_on, _ = compute_masks(frame)
    assert compute_effects(
        build_design(frame), 0.7 * is_patient + 0.1 * is_on + 0.5 * (is_patient & is_on)
    ) == pytest.approx(
        {
            "group: PD - HC at medication = off": 0.7,
            "medication: on - off at group = HC": 0.1,
            "medication: on - off at group = PD": 0.6,
            "session: 2 - 1": 0,
            "group:medication: (PD - HC) x (on - off)": 0.5,
        }
    )


def test_the_group_contrast_states_that_all_patients_are_on_medication():
    design = build_design(make_units(HC=[[(None, "1")]], PD=[[("on", "1")]]))
    assert [effect.label for effect in design.effects] == ["group: PD - HC at medication = on in PD"]
    assert design.effects[0].describe_direction(is_positive=False) == "lower in PD than in HC"


def test_a_state_that_only_the_controls_have_is_no_medication_level():
    frame = make_units(HC=[[("none", "1"), ("none", "2")]], PD=CROSSOVER)
    is_patient, is_on, _ = compute_masks(frame)
    effects = compute_effects(build_design(frame), 0.7 * is_patient - 0.4 * is_on)
    assert list(effects.values()) == pytest.approx([0.7, -0.4, 0])
