import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialwise.workflows.circuit import tasks
from trialwise.workflows.circuit.tasks import BLANK_CODE, TASKS_BY_KIND, build_digit_span_task, encode_symbols


def encode_text(kind, text):
    return np.array([[TASKS_BY_KIND[kind].symbols.index(symbol) for symbol in text]])


def decode_text(kind, codes):
    return "".join("_" if code == BLANK_CODE else TASKS_BY_KIND[kind].symbols[code] for code in codes)


def generate_sequences(task, count=200, held_out=False):
    return task.generator(np.random.default_rng(0), count, held_out)


@pytest.mark.parametrize(
    ("stimuli", "expected"),
    [
        ("1AXBY", "LLRLL"),
        ("2AXBY", "LLLLR"),
        ("1AYBXAX", "LLLLLLR"),
        ("1A3CZX", "LLLLLR"),
        ("1AX2AXBY1BY", "LLRLLLLRLLL"),
        ("AX", "LL"),
        ("1A1X", "LLLL"),
        ("1AXX", "LLRL"),
    ],
)
def test_1ax2by_targets_match_worked_examples(stimuli, expected):
    assert (
        "".join("LR"[target] for target in tasks.compute_ax_targets(encode_text("1ax2by", stimuli))[0])
        == expected
    )


def test_1ax2by_sequences_contain_both_targets_and_every_lure():
    sequences = generate_sequences(TASKS_BY_KIND["1ax2by"], 500)
    texts = [decode_text("1ax2by", row[:, 0]) for row in sequences.stimuli]
    assert {len(text) for text in texts} == {20}
    assert set("".join(texts)) == set("12ABXY3CZ")
    assert all(
        any(digit + pair in text for text in texts) for digit in "12" for pair in ("AX", "AY", "BX", "BY")
    )
    assert 0.05 < sequences.targets.mean() < 0.12


def test_recall_presents_the_items_and_then_one_cue_per_item():
    sequences = tasks.build_recall_sequences(
        encode_text("digit-span", "472"), encode_text("digit-span", "472"), 9
    )
    assert decode_text("digit-span", sequences.stimuli[0, :, 0]) == "472???"
    assert decode_text("digit-span", sequences.targets[0]) == "___472"
    assert sequences.response_steps.tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    ("kind", "length", "order"), [("digit-span", 5, list), ("direct", 8, list), ("alphabetical", 8, sorted)]
)
def test_recall_targets_follow_the_task_order(kind, length, order):
    sequences = generate_sequences(
        build_digit_span_task(length) if kind == "digit-span" else TASKS_BY_KIND[kind]
    )
    for stimuli, targets in zip(sequences.stimuli, sequences.targets, strict=True):
        text = decode_text(kind, stimuli[:, 0])
        assert text[length:] == "?" * length
        assert decode_text(kind, targets) == "_" * length + "".join(order(text[:length]))


def test_updating_targets_are_the_last_eight_items():
    sequences = tasks.build_updating_sequences(
        encode_text("updating", "QWERTYUIOPASDF").repeat(2, axis=0), np.array([1, 3])
    )
    assert decode_text("updating", sequences.stimuli[0, :, 0]) == "____TYUIOPASDF????????"
    assert decode_text("updating", sequences.stimuli[1, :, 0]) == "QWERTYUIOPASDF????????"
    assert {decode_text("updating", row) for row in sequences.targets} == {"_" * 14 + "UIOPASDF"}
    generated = generate_sequences(TASKS_BY_KIND["updating"])
    letters = [decode_text("updating", row[:14, 0]).lstrip("_") for row in generated.stimuli]
    assert [len(set(text)) for text in letters] == (8 + 2 * generated.variants).tolist()


@pytest.mark.parametrize(
    ("cued_order", "foil_order", "correct_index", "cue", "candidates"),
    [(0, 1, 0, "=", ["BQNR", "NRBQ"]), (1, 2, 1, "<", ["BNQR", "NRBQ"]), (2, 0, 0, ">", ["BNQR", "BQNR"])],
)
def test_consonant_sequences_match_the_papers_example(cued_order, foil_order, correct_index, cue, candidates):
    sequences = tasks.build_consonant_sequences(
        encode_text("consonants", "BQNR"), *np.array([[cued_order], [foil_order], [correct_index]])
    )
    assert decode_text("consonants", sequences.stimuli[0, :, 0]) == f"BQNR__{cue}__"
    displays = [decode_text("consonants", step) for step in sequences.stimuli[0, :, 1:]]
    assert displays == ["____"] * 7 + candidates
    assert sequences.targets[0].tolist() == [BLANK_CODE] * 8 + [correct_index]


def test_consonant_foil_differs_and_its_position_is_balanced():
    sequences = generate_sequences(TASKS_BY_KIND["consonants"], 900)
    assert (sequences.stimuli[:, -1] != sequences.stimuli[:, -2]).any(axis=1).all()
    assert sequences.targets[:, -1].mean() == pytest.approx(0.5, abs=0.05)
    assert np.bincount(sequences.variants).tolist() == [300] * 3


@settings(derandomize=True, max_examples=20, deadline=None)
@given(kind=st.sampled_from(list(TASKS_BY_KIND)), seed=st.integers(0, 2**31))
def test_training_and_test_sets_are_disjoint(kind, seed):
    training_set = TASKS_BY_KIND[kind].generator(np.random.default_rng(seed), 2000, False)
    test_set = TASKS_BY_KIND[kind].generate_test_set(seed)
    assert not {row.tobytes() for row in training_set.stimuli} & {row.tobytes() for row in test_set.stimuli}


def test_symbol_images_are_linearly_independent():
    for task in TASKS_BY_KIND.values():
        images = encode_symbols(task.symbols, "images")
        assert images.shape == (len(task.symbols), 24 * 24)
        assert np.linalg.matrix_rank(images) == len(images)
