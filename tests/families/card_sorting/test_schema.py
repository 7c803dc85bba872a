import pytest

from tests.study.family_samples import make_card_sorting_study
from tests.study.samples import (
    CARD_KEY_COLUMNS,
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    recode_cells,
    replace_cells,
)

STANDARD_DECK = {
    "color": ["Red", "Green", "Yellow", "Blue"],
    "shape": ["triangle", "stars", "cross", "circle"],
    "number": ["one", "2", "three", "4"],
}


def describe_cards(deck):
    frame = make_sample()
    for category, words in deck.items():
        frame[category] = frame.pop(f"{category}_key").map(dict(zip("1234", words, strict=True)))
    return frame


def test_cards_may_be_described_in_words():
    assert_is_sample(load_study(describe_cards(STANDARD_DECK)))


def test_key_columns_take_precedence_over_card_descriptions():
    assert_is_sample(load_study(make_sample().assign(color="mauve")))


def test_nonstandard_deck_requires_a_key_coding():
    deck = STANDARD_DECK | {"color": ["green", "red", "blue", "yellow"]}
    message = read_error_message(describe_cards(deck))
    assert "matches the card on no category" in message
    assert "keys.color" in message
    assert_is_sample(load_study(describe_cards(deck), coding={"keys": {"color": deck["color"]}}))


def test_reversed_response_keys_require_a_key_coding():
    frame = recode_cells(make_sample(), "response", dict(zip("1234", "4321", strict=True)))
    assert "keys.response" in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"keys": {"response": [4, 3, 2, 1]}}))


def test_odd_response_is_valid_only_with_negative_feedback():
    (odd_key,) = set("1234") - set(make_sample().loc[0, CARD_KEY_COLUMNS])
    assert load_study(replace_cells(make_sample(), 0, response=odd_key, feedback="0")).trials.loc[
        0, "response"
    ] == int(odd_key)
    assert "index 0: the feedback is positive, but key" in read_error_message(
        replace_cells(make_sample(), 0, response=odd_key)
    )


def test_unknown_card_feature_is_rejected():
    assert "'purple' is not a key" in read_error_message(
        replace_cells(describe_cards(STANDARD_DECK), 0, color="purple")
    )


@pytest.mark.parametrize("rule", ["color", "Colour", "C"])
def test_rule_column_is_normalized(rule):
    assert set(load_study(make_sample().assign(rule=rule)).trials["rule"]) == {"color"}


def test_rule_column_detects_reversed_feedback():
    frame = recode_cells(make_sample(), "feedback", {"0": "1", "1": "0"}).assign(rule="color")
    assert "is correct, but the feedback says otherwise" in read_error_message(frame)
    study = load_study(frame, coding={"feedback": {"positive": 0, "negative": 1}})
    assert study.trials.drop(columns="rule").equals(load_study(make_sample()).trials)


def test_missed_trial_retains_its_card_and_trial_number():
    study = load_study(make_sample())
    assert study.is_missed.sum() == 4
    assert study.trials.loc[3, ["trial", *CARD_KEY_COLUMNS]].tolist() == [4, 1, 2, 3]
    assert study.trials.loc[3, ["response", "feedback"]].isna().all()


def test_reversed_feedback_is_rejected_without_a_rule_column():
    frame = make_card_sorting_study()
    assert len(load_study(frame).trials) == len(frame)
    assert "seems reversed" in read_error_message(frame.assign(feedback=1 - frame["feedback"]))
