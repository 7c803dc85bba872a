"""Reading a category study: labels, units, blocks and the configured categories."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import trialwise
from tests.families.category.harness import generate_study, plan_study
from trialwise.base.errors import InputError

STUDY = generate_study()
BLOCKED_STUDY = STUDY.assign(block=1 + (STUDY["trial"] > 6) + (STUDY["trial"] > 20))
REFERENCE_PLAN = plan_study(STUDY, "scovis-cooperation")
TRUE_CATEGORIES = {
    "A": {"mean": [100, 120], "variance": [100, 106], "covariance": 50},
    "B": {"mean": [125, 107], "variance": [400, 181], "covariance": 200},
}


def relabel_study(categories, responses=None):
    category, response = (
        dict(zip("AB", labels, strict=True)) for labels in (categories, responses or categories)
    )
    return STUDY.assign(category=STUDY["category"].map(category), response=STUDY["response"].map(response))


@pytest.mark.parametrize(
    ("study", "coding"),
    [
        (relabel_study([0, 1]), {}),
        (relabel_study([-1, 1]), {}),
        (relabel_study([2, 10], ["2.0", "10.0"]), {}),
        (relabel_study(["Dax", "Wug"], ["dax ", "WUG"]), {}),
        (relabel_study("AB", "jf"), {"keys": {"response": ["j", "f"]}}),
        (relabel_study("za"), {"keys": {"category": ["z", "a"]}}),
        (relabel_study([1, 2]).fillna({"response": 0}), {"missed": 0}),
        (STUDY.rename(columns={"category": "Cat", "response": "Resp", "x": "Dim 1", "y": "Dim 2"}), {}),
    ],
)
def test_any_two_labels_give_the_same_codes(study, coding):
    assert_array_equal(
        plan_study(study, "linear", coding=coding).encoded_trials.codes, REFERENCE_PLAN.encoded_trials.codes
    )


@pytest.mark.slow
@settings(max_examples=15)
@given(st.floats(1e-6, 1e6), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_encoding_is_invariant_to_the_stimulus_units(x_unit, y_unit, origin):
    study = STUDY.assign(x=(STUDY["x"] + origin) * x_unit, y=STUDY["y"] * y_unit)
    encoded = plan_study(study, "scovis-cooperation").encoded_trials
    assert_array_equal(encoded.measures, REFERENCE_PLAN.encoded_trials.measures)
    assert_array_equal(encoded.model_constants, REFERENCE_PLAN.encoded_trials.model_constants)


@pytest.mark.parametrize(
    ("study", "config", "message"),
    [
        (relabel_study("AB", "fj"), {}, r'holds f, j.*keys.response = \["the key for A"'),
        (relabel_study("AB", "fk"), {"coding": {"keys": {"response": ["f", "j"]}}}, "'k' is not"),
        (relabel_study([1, 2]).fillna({"response": 0}), {}, r'missed = \["0"\]'),
        (STUDY.assign(category=STUDY["category"].mask(STUDY.index == 3, "C")), {}, "'C' is not 'A' or 'B'"),
        (STUDY.assign(category="A"), {}, "needs two categories"),
        (STUDY.assign(y=0.1), {}, "`y` is the same for every stimulus"),
        (STUDY.assign(x=STUDY["x"].mask(STUDY.index == 3, 9999)), {}, "far from the other stimuli"),
        (STUDY.assign(x=STUDY.index // 2, y=STUDY.index // 2 % 5), {}, "same distribution"),
        (STUDY, {"model": "bilinear"}, "shared_units = true"),
        (STUDY, {"model": "dynamic-covis"}, "only `trialwise simulate`"),
        (STUDY, {"options": {"form": "equal"}}, "Choose from x-high"),
        (STUDY, {"fixed": {"criterion_x": 0}}, "has only rule_weight, criterion,"),
        (relabel_study("CD"), {"task": {"categories": TRUE_CATEGORIES}}, "the study's C, D"),
        (relabel_study("BA"), {"task": {"categories": TRUE_CATEGORIES}}, "seem to be swapped"),
        (
            STUDY.assign(y=STUDY["y"] / 57),
            {"task": {"categories": TRUE_CATEGORIES}},
            "give `y` a mean of 113.5",
        ),
        (
            STUDY,
            {"task": {"categories": TRUE_CATEGORIES | {"A": TRUE_CATEGORIES["A"] | {"covariance": 500}}}},
            "variances, not SDs",
        ),
        (BLOCKED_STUDY, {"exclude": {"only_blocks": [6]}}, "no block 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_is_rejected_with_its_cause(study, config, message):
    with pytest.raises(InputError, match=message):
        trialwise.check(study, config=config)


def test_counterbalanced_labels_are_rejected():
    study = generate_study(lengths=(100, 100, 100))
    swapped = study["category"].mask(
        study["participant"] == "P2", study["category"].map({"A": "B", "B": "A"})
    )
    assert not trialwise.check(study).study.notes
    with pytest.raises(InputError, match="opposite order"):
        trialwise.check(study.assign(category=swapped))


def test_the_source_of_the_optimal_bound_is_stated():
    configured = plan_study(STUDY, "optimal", task={"categories": dict(reversed(TRUE_CATEGORIES.items()))})
    assert "estimated from the stimuli" in " ".join(REFERENCE_PLAN.format_summary())
    assert "are the config's" in " ".join(configured.format_summary())
    assert_allclose(
        configured.encoded_trials.measures[:, 0], (STUDY["x"] - 112.5) / np.sqrt(250 + 12.5**2), atol=1e-7
    )


def test_resolved_config_gives_other_trials_the_same_axes_and_orientation():
    encoded = trialwise.check(STUDY[:9], config=REFERENCE_PLAN.resolve_config()).plan.encoded_trials
    assert_array_equal(encoded.measures, REFERENCE_PLAN.encoded_trials.measures[:9])
    assert_array_equal(encoded.model_constants, REFERENCE_PLAN.encoded_trials.model_constants)


@pytest.mark.parametrize(
    ("axis", "low_response", "orientation"), [("x", "A", "x-low"), ("y", "B", "y-high"), ("x", "B", "x-high")]
)
def test_hierarchical_fit_uses_the_modal_orientation(axis, low_response, orientation):
    responses = np.where(STUDY[axis] < STUDY[axis].median(), low_response, "AB".replace(low_response, ""))
    assert f"has the form {orientation}" in " ".join(
        trialwise.check(STUDY.assign(response=responses)).plan.caveats
    )


def test_only_sampling_smooths_competition():
    for method, expected in (("hierarchical", "smoothed, with sharpness 8"), ("individual", "is exact")):
        assert expected in trialwise.check(STUDY, model="scovis-competition", method=method).plan.caveats[-1]


def test_blocks_are_units_unless_selected_or_pooled():
    def get_units(**config):
        return trialwise.check(BLOCKED_STUDY, config=config).study.units

    assert str(trialwise.check(BLOCKED_STUDY).plan.design.formula) == "~ block + (1 + block || participant)"
    assert len(get_units()) == 8
    assert get_units(exclude={"only_blocks": 3})["participant"].tolist() == ["P0", "P2"]
    assert list(get_units(exclude={"only_blocks": [1, 2]}, coding={"pool_blocks": True})) == ["participant"]


def test_scores_match_a_worked_example():
    study = pd.DataFrame(
        {
            "x": [1, 2, 3, 4, 5, 9],
            "y": [2, 1, 2, 1, 3, 9],
            "category": list("AABBBA"),
            "response": ["A", "B", "B", None, "B", "A"],
        }
    ).assign(participant="P", trial=range(1, 7))
    scores = trialwise.behavior(study).scores.iloc[0]
    expected = {"accuracy": 0.8, "accuracy_a": 2 / 3, "accuracy_b": 1, "share_a": 0.4, "repeat_rate": 1 / 3}
    expected |= {"use_of_x": np.corrcoef([1, 2, 3, 5, 9], [0, 1, 1, 1, 0])[0, 1], "n_missed": 1}
    assert scores[list(expected)].to_dict() == pytest.approx(expected)
