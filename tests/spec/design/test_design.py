import numpy as np
import pandas as pd
import pytest

from tests.spec.design.unit_tables import CROSSOVER, SINGLE_SESSION, UNTREATED, compute_effects, make_units
from trialwise.base.errors import InputError
from trialwise.spec.design.design import build_design

ALWAYS_ON = [[("on", "1"), ("on", "2")]]


@pytest.mark.parametrize(
    ("groups", "terms", "random_terms"),
    [
        ({"HC": SINGLE_SESSION}, "1", "1"),
        ({"HC": SINGLE_SESSION, "PD": SINGLE_SESSION}, "group", "1"),
        ({"HC": UNTREATED, "PD": UNTREATED}, "group + session + group:session", "1 + session"),
        ({"HC": SINGLE_SESSION, "PD": UNTREATED}, "group + session", "1 + session"),
        ({"HC": UNTREATED, "PD": ALWAYS_ON}, "group + session + group:session", "1 + session"),
        ({"HC": UNTREATED, "PD": CROSSOVER}, "group + medication + session", "1 + medication + session"),
        ({"HC": SINGLE_SESSION, "PD": [[("off", "1")], [("on", "1")]]}, "group + medication", "1"),
        (
            {"HC": CROSSOVER, "PD": CROSSOVER},
            "group + medication + session + group:medication",
            "1 + medication + session",
        ),
    ],
)
@pytest.mark.slow
def test_default_formula_follows_the_study_and_round_trips(groups, terms, random_terms):
    design = build_design(make_units(**groups))
    assert str(design.formula) == f"~ {terms} + ({random_terms} || participant)"
    rebuilt = build_design(make_units(**groups), str(design.formula))
    np.testing.assert_array_equal(rebuilt.fixed_effects_matrix, design.fixed_effects_matrix)
    np.testing.assert_array_equal(rebuilt.random_effects_matrix, design.random_effects_matrix)


def test_codes_sum_to_zero_and_missing_medication_is_coded_zero():
    design = build_design(make_units(HC=UNTREATED, PD=CROSSOVER))
    expected = [[1, -0.5, 0, -0.5], [1, -0.5, 0, 0.5], [1, 0.5, -0.5, -0.5], [1, 0.5, 0.5, 0.5]]
    np.testing.assert_allclose(design.fixed_effects_matrix[[0, 1, 8, 9]], expected)
    assert not design.random_effects_matrix[:8, 1].any()
    assert design.sd_group_index.tolist() == [0] * 4 + [1] * 4


def test_the_classic_hierarchy_has_dummy_codes_one_sd_and_no_interaction():
    design = build_design(
        make_units(HC=UNTREATED, PD=CROSSOVER), reference={"group": "PD"}, sum_to_zero=False
    )
    assert design.fixed_effects_matrix[[0, 1, 8, 9]].tolist() == [
        [1, 1, 0, 0],
        [1, 1, 0, 1],
        [1, 0, 0, 0],
        [1, 0, 1, 1],
    ]
    assert design.sd_contrast_matrix.shape == (1, 0)
    assert ":" not in str(build_design(make_units(HC=UNTREATED, PD=UNTREATED), sum_to_zero=False).formula)


def test_participants_may_miss_a_session():
    frame = make_units(HC=UNTREATED, PD=CROSSOVER).drop([0, 9])
    design = build_design(frame)
    assert np.bincount(design.participant_index).tolist() == [1, 2, 2, 2, 1, 2, 2, 2]
    assert compute_effects(design, 0.3 * (frame["session"] == "2"))["session: 2 - 1"] == pytest.approx(0.3)


def test_many_groups_are_each_compared_with_the_controls():
    frame = make_units(**dict.fromkeys([*"ABCDEFGHIJK", "Controls"], SINGLE_SESSION))
    shifts = {name: 0.1 * index for index, name in enumerate("ABCDEFGHIJK", 1)}
    effects = compute_effects(build_design(frame), [shifts.get(group, 0) for group in frame["group"]])
    assert effects == pytest.approx({f"group: {name} - Controls": value for name, value in shifts.items()})


def test_too_many_levels_are_rejected():
    with pytest.raises(InputError, match="`group` has 70 levels"):
        build_design(make_units(**{f"g{number}-": SINGLE_SESSION for number in range(70)}))


def test_a_missing_medication_state_is_rejected_by_id():
    for patients in (CROSSOVER, ALWAYS_ON):
        frame = make_units(HC=UNTREATED, PD=patients)
        frame.loc[10, "medication"] = None
        with pytest.raises(InputError, match="`medication` is blank for participant PD1"):
            build_design(frame)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ height", "which the study does not have"),
        ("~ group + site", "does not vary"),
        ("~ group:session", "without its parts"),
        ("~ group * medication", "needs two groups"),
        ("~ group + (1 + session || participant)", "Add it before the bracket"),
        ("~ group + (1 + group || participant)", "does not vary within participants"),
    ],
)
def test_a_formula_incompatible_with_the_study_is_rejected(formula, message):
    frame = make_units(HC=UNTREATED, PD=CROSSOVER)
    with pytest.raises(InputError, match=message):
        build_design(frame.assign(site=pd.Categorical(["a"] * len(frame))), formula)
