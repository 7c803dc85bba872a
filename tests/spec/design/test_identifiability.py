import pytest

from tests.spec.design.unit_tables import CROSSOVER, SINGLE_SESSION, UNTREATED, make_units
from trialwise.base.errors import InputError
from trialwise.spec.design.design import build_design


def test_medication_confounded_with_session_is_rejected_unless_the_formula_omits_one():
    frame = make_units(PD=CROSSOVER[:1])
    with pytest.raises(InputError, match="`medication`, `session` cannot be separated"):
        build_design(frame)
    assert build_design(frame, "~ medication").fixed_effects_matrix.shape == (8, 2)


def test_groups_tested_in_different_sessions_are_rejected():
    with pytest.raises(InputError, match=r"`group`, `session` .* no row has group HC with session 2"):
        build_design(make_units(HC=SINGLE_SESSION, PD=[[(None, "2")]]))


def test_an_empty_cell_of_an_interaction_is_named():
    with pytest.raises(InputError, match=r"no row has group HC with session 3\."):
        build_design(make_units(HC=UNTREATED, PD=[[(None, session) for session in "123"]]))


def test_only_the_confounded_covariates_are_named():
    frame = make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION).assign(age=[61.0, 70, 58, 66, 59, 72, 64, 80])
    with pytest.raises(InputError, match="effects of `age`, `born` cannot"):
        build_design(frame.assign(born=2020 - frame["age"]), "~ group + age + born")


def test_a_covariate_collinear_with_group_is_named_with_its_variance_inflation():
    frame = make_units(HC=SINGLE_SESSION, PD=SINGLE_SESSION).assign(age=[61.0, 70, 58, 66, 59, 72, 64, 60])
    frame["motor"] = [0.0, 3, 1, 2, 25, 31, 28, 36]
    assert build_design(frame, "~ group + age").collinearity_warnings == ()
    (warning,) = build_design(frame, "~ group + motor").collinearity_warnings
    inflation = 1 / (1 - frame["motor"].corr((frame["group"] == "PD").astype(float)) ** 2)
    assert "`motor` is collinear with `group`" in warning
    assert f"factor {inflation:.1f}" in warning
