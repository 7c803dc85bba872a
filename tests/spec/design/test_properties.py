"""Property tests over arbitrary arrangements of groups, medication and sessions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.spec.design.unit_tables import CROSSOVER, SINGLE_SESSION, UNTREATED, make_units
from trialwise.base.errors import InputError
from trialwise.spec.design.design import build_design

pytestmark = pytest.mark.slow

PROPERTY_SETTINGS = settings(max_examples=25)
SESSIONS = st.lists(
    st.tuples(st.sampled_from(["off", "on", "high"]), st.sampled_from("123")),
    min_size=1,
    max_size=3,
    unique_by=lambda session: session[1],
)
SEQUENCES = st.sampled_from([CROSSOVER, UNTREATED, SINGLE_SESSION]) | st.lists(
    SESSIONS, min_size=1, max_size=4
)
FORMULAS = [None, None, "~ group * session", "~ medication", "~ group * age", "~ medication * session + age"]


@PROPERTY_SETTINGS
@given(
    groups=st.dictionaries(st.sampled_from(["HC", "PD", "AD"]), SEQUENCES, min_size=1),
    formula=st.sampled_from(FORMULAS),
    sum_to_zero=st.booleans(),
)
def test_a_design_is_estimable_or_raises_input_error(groups, formula, sum_to_zero):
    frame = make_units(**groups)
    frame["age"] = 50.0 + frame["participant"].cat.codes ** 2 % 17
    try:
        design = build_design(frame, formula, sum_to_zero=sum_to_zero)
    except InputError:
        return
    assert (
        np.linalg.matrix_rank(design.fixed_effects_matrix)
        == design.fixed_effects_matrix.shape[1]
        == len(design.column_names)
    )
    assert design.random_effects_matrix.any(axis=0).all()
    assert np.isfinite(design.cells.codes).all()
    assert len({effect.label for effect in design.effects}) == len(design.effects)
    for effect in design.effects:
        assert abs(effect.weights[0]) < 1e-9 < np.abs(effect.weights).max()
    rebuilt = build_design(frame, str(design.formula), design.references, sum_to_zero)
    assert sorted(effect.label for effect in rebuilt.effects) == sorted(
        effect.label for effect in design.effects
    )


@PROPERTY_SETTINGS
@given(controls=SEQUENCES, patients=SEQUENCES)
def test_another_reference_group_only_flips_signs(controls, patients):
    frame = make_units(HC=controls, PD=patients)
    try:
        default = build_design(frame)
    except InputError:
        return
    flipped = build_design(frame, reference={"group": "PD"})
    for name in ("fixed_effects_matrix", "random_effects_matrix", "sd_contrast_matrix", "sd_group_index"):
        np.testing.assert_array_equal(getattr(flipped, name), getattr(default, name))
    for default_effect, flipped_effect in zip(default.effects, flipped.effects, strict=True):
        assert flipped_effect.contrast == default_effect.contrast.replace("PD - HC", "HC - PD")
        sign = -1 if "group" in default_effect.name else 1
        np.testing.assert_allclose(flipped_effect.weights, sign * default_effect.weights, atol=1e-12)
