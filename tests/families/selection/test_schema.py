import re
import tomllib

import pandas as pd
import pytest

from tests.study.family_samples import make_selection_study
from tests.study.samples import (
    load_study,
    read_error_message,
    recode_cells,
    replace_cells,
    save_frame,
    to_csv_text,
)

OPTION_COLUMNS = ["option_1", "option_2"]


def make_sample():
    trials = [("A", "B", 1, 1), ("D", "C", 1, 0), ("B", "A", 2, 0), ("C", "D", "", ""), ("C", "D", 2, 1)]
    rows = [
        (participant, number, *trial)
        for participant in ("P1", "P2")
        for number, trial in enumerate(trials, 1)
    ]
    return pd.DataFrame(
        rows, columns=["participant", "trial", *OPTION_COLUMNS, "response", "feedback"]
    ).astype(str)


def label_responses(frame):
    chosen = frame["option_1"].where(frame["response"] == "1", frame["option_2"])
    return frame.assign(response=chosen.where(frame["response"] != "", ""))


def assert_is_sample(study):
    assert to_csv_text(study) == make_sample().to_csv(index=False)
    assert study.notes == load_study(make_sample()).notes


def test_family_is_detected_from_the_columns():
    study = load_study(make_sample())
    assert (study.family.name, study.is_missed.sum()) == ("selection", 2)
    assert_is_sample(study)


@pytest.mark.parametrize("name", ["study.csv", "study.xlsx"])
def test_header_aliases_and_labels_as_responses_are_accepted(name, tmp_path):
    headers = {"option_1": "Stim left", "option_2": "Stim right", "response": "Choice", "feedback": "Reward"}
    assert_is_sample(
        load_study(save_frame(label_responses(make_sample()).rename(columns=headers), tmp_path / name))
    )


def test_numbered_options_may_be_responses_too():
    numbers = dict(zip("ABCD", "1234", strict=True))
    study = load_study(label_responses(recode_cells(make_sample(), OPTION_COLUMNS, numbers)))
    assert study.trials["response"].equals(load_study(make_sample()).trials["response"])


@pytest.mark.parametrize(("labels", "response_coding"), [("12", "position"), ("01", "label")])
def test_responses_that_could_be_labels_or_positions_need_the_config(labels, response_coding):
    frame = recode_cells(make_sample(), OPTION_COLUMNS, dict(zip("ABCD", labels * 2, strict=True)))
    frame = frame if response_coding == "position" else label_responses(frame)
    assert f'`response_coding = "{response_coding}"`' in read_error_message(frame)
    study = load_study(frame, coding={"response_coding": response_coding})
    assert study.trials["response"].equals(load_study(make_sample()).trials["response"])


def test_responses_of_0_and_1_require_a_key_coding():
    frame = recode_cells(make_sample(), "response", {"2": "0"})
    assert "keys.response = [1, 0]" in read_error_message(frame)
    assert_is_sample(load_study(frame, coding={"keys": {"response": [1, 0]}}))


def test_option_labels_are_normalized_across_columns():
    clean, unnormalized = (
        load_study(make_sample()),
        load_study(make_sample().assign(option_2=make_sample()["option_2"].str.lower() + " ")),
    )
    model = clean.family.models[0]
    assert (
        model.encode_trials(unnormalized.trials, None).codes == model.encode_trials(clean.trials, None).codes
    ).all()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (replace_cells(make_sample(), 0, option_2="a"), "is also the first option"),
        (replace_cells(make_sample(), 0, option_1=""), "option_1"),
        (replace_cells(make_sample(), 0, option_1="#REF!"), "#REF!"),
        (replace_cells(make_sample(), 0, response="3"), "'3' is not a key from 1 to 2"),
        (
            replace_cells(label_responses(make_sample()), 0, response="C"),
            "'C' is not one of the two options shown",
        ),
        (replace_cells(make_sample(), 0, feedback=""), "feedback"),
        (make_sample().assign(probability_1="0.8"), "only one option has a reward probability"),
        (make_sample().assign(probability_1="80", probability_2="20"), "Write 80% as 0.8"),
        (make_sample().rename(columns={"feedback": "correct"}), "feedback"),
    ],
)
def test_invalid_trials_are_rejected(frame, message):
    assert message in read_error_message(frame)


def test_key_names_are_listed_without_guessing_their_order():
    message = read_error_message(recode_cells(make_sample(), "response", {"1": "z", "2": "m"}))
    assert "m, z" in message
    assert '"m"' not in message
    assert "missed" not in message


@pytest.mark.parametrize(("win", "loss"), [("10", "0"), ("0", "-5"), ("0.5", "-0.5")])
def test_the_suggested_coding_of_amounts_gives_the_clean_study(win, loss):
    frame = recode_cells(make_sample(), "feedback", {"1": win, "0": loss})
    (setting,) = re.findall(r"`(feedback = .*?)`", read_error_message(frame))
    assert_is_sample(load_study(frame, coding=tomllib.loads(setting)))


@pytest.mark.parametrize(
    "coding", [{"feedback": {"positive": 0, "negative": 1}}, {"keys": {"response": [2, 1]}}], ids=str
)
def test_coding_that_contradicts_the_probabilities_is_rejected(coding):
    frame = make_selection_study()
    assert "contradicts the reward probabilities" in read_error_message(frame, coding=coding)
    without_columns = frame.drop(columns=["probability_1", "probability_2"])
    assert "contradicts" in read_error_message(without_columns, coding=coding, task={"schedule": "standard"})


def test_swapped_keys_of_one_participant_are_reported_by_row():
    frame = make_selection_study()
    frame.loc[frame["participant"] == "P2", "response"] = 3 - frame["response"]
    assert "index 200: the feedback of this participant contradicts" in read_error_message(frame)


@pytest.mark.parametrize(("positive", "negative"), [([1], [0, -1]), ([1, 0], [-1])])
def test_gain_and_loss_pairs_cannot_share_one_coding(positive, negative):
    frame = make_selection_study().drop(columns=["probability_1", "probability_2"])
    frame["feedback"] -= frame["option_1"].isin(["C", "D"])
    assert "[0, -1]" not in read_error_message(frame)
    assert "one meaning" in read_error_message(
        frame, coding={"feedback": {"positive": positive, "negative": negative}}
    )


def test_trials_counted_within_a_pair_are_numbered_by_row():
    clean = make_selection_study()
    pair = 1 + clean["option_1"].isin(["C", "D"])
    frame = clean.assign(pair=pair, trial=clean.groupby(["participant", pair]).cumcount() + 1)
    for columns in ({}, {"block": "pair"}):
        assert '`trial_order = "rows"`' in read_error_message(frame, columns=columns)
        study = load_study(frame, columns=columns, coding={"trial_order": "rows"})
        pd.testing.assert_frame_equal(study.trials.drop(columns=list(columns)), load_study(clean).trials)
    by_block = load_study(frame, columns={"block": "pair"}, coding={"trial_order": "blocks"})
    shuffled = load_study(frame.sample(frac=1, random_state=0), columns={"block": "pair"})
    assert by_block.trials.groupby("unit")["block"].is_monotonic_increasing.all()
    pd.testing.assert_frame_equal(by_block.trials, shuffled.trials)


def test_a_test_phase_without_feedback_can_be_excluded():
    test_phase = make_sample().assign(block="test", feedback="")
    study = load_study(
        pd.concat([make_sample().assign(block="train"), test_phase]), exclude={"blocks": ["test"]}
    )
    assert len(study.trials) == len(make_sample())
