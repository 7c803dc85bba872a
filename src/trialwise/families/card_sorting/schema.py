"""The columns of a card-sorting study, and their validation."""

import numpy as np
import pandas as pd

from trialwise.base.arrays import Mask
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import CATEGORIES, KEY_COLUMNS, KEY_COUNT, get_matching_keys
from trialwise.io.parsers import FeedbackParser, LabelParser, ResponseKeyParser
from trialwise.io.schema import Column, TrialSchema
from trialwise.io.settings import CodingSettings
from trialwise.io.text import map_categories, parse_number
from trialwise.io.trial_table import TrialTable
from trialwise.study.indexing import compute_group_index

# The standard key cards: one red triangle, two green stars, three yellow crosses, four blue circles.
_KEY_CARDS = {
    "color": ("red", "green", "yellow", "blue"),
    "shape": ("triangle triangles", "star stars", "cross crosses plus", "circle circles ball balls"),
    "number": ("one", "two", "three", "four"),
}
_CATEGORY_ALIASES = {"color": "colour", "shape": "form", "number": "count"}
_RULE_ALIASES = {"colour": "color", "form": "shape", "c": "color", "s": "shape", "f": "shape", "n": "number"}
_REVERSAL_HINT = (
    " If the feedback is coded the other way round, give its codes under [coding] in the config: "
    '`feedback = { positive = "the code for correct", negative = "the code for wrong" }`.'
)
_MIN_STAY_EXCESS, _MIN_Z_SCORE = 0.25, 5


def _make_card_columns(category: str) -> tuple[Column, Column]:
    alias = _CATEGORY_ALIASES[category]
    keys_by_word = {word: key for key, words in enumerate(_KEY_CARDS[category], 1) for word in words.split()}
    return (
        Column(
            f"{category}_key",
            f"the key that matches the card's {category}",
            ResponseKeyParser(KEY_COUNT),
            aliases=(f"{alias}_key",),
        ),
        Column(
            category,
            f"the card's {category}",
            ResponseKeyParser(KEY_COUNT, keys_by_word),
            aliases=(f"card_{category}", *([] if category == "number" else [alias, f"card_{alias}"])),
            required=False,
            substitutes_for=f"{category}_key",
        ),
    )


def _check_reversed_feedback(matches: Mask, is_positive: Mask, is_answered: Mask, table: TrialTable) -> None:
    """Report an error if participants stay after negative feedback and shift after positive feedback."""
    if not table.columns.keys() >= {"participant", "trial"}:
        return
    factors = [name for name in ("participant", "medication", "session", "block") if name in table.columns]
    labels = pd.DataFrame({name: table.columns[name] for name in factors})
    session_index = compute_group_index(labels, factors)
    order = np.lexsort((map_categories(table.columns["trial"], parse_number, float), session_index))
    previous_rows, next_rows = order[:-1], order[1:]
    is_usable = session_index[previous_rows] == session_index[next_rows]
    is_usable &= (matches[previous_rows].sum(axis=1) == 1) & is_answered[next_rows]
    pairs = pd.DataFrame({"session": session_index[previous_rows], "positive": is_positive[previous_rows]})
    pairs["stay"] = (matches[previous_rows] & matches[next_rows]).any(axis=1)
    # Rates are compared within sessions, since perseveration raises both the stay rate and the error rate.
    cells = pairs[is_usable].groupby(["session", "positive"])["stay"].agg(["mean", "size"]).unstack().dropna()
    if cells.shape[1] < 4 or cells.empty:
        return
    weights = 1 / (1 / cells["size"].to_numpy()).sum(axis=1)
    excess = np.average(cells["mean"][False] - cells["mean"][True], weights=weights)
    # A proportion's SD is at most 0.5.
    if excess > max(_MIN_STAY_EXCESS, _MIN_Z_SCORE * 0.5 / np.sqrt(weights.sum())):
        table.errors.append(
            f"{table.format_location(0, 'feedback')} and below: as coded, participants keep a category after "
            "negative feedback and leave it after positive feedback, so the feedback seems reversed. Check "
            "which code means correct, and set `positive` and `negative` in `feedback` under [coding] in the "
            "config. If the coding is right, add a `rule` column, which confirms it."
        )


class CardSortingSchema(TrialSchema[CardSortingTask]):
    columns = (
        *(column for category in CATEGORIES for column in _make_card_columns(category)),
        Column(
            "response",
            "the key pressed",
            ResponseKeyParser(KEY_COUNT),
            aliases=("choice", "resp", "key_pressed", "chosen_key", "response_key"),
            role="response",
        ),
        Column(
            "feedback",
            "the feedback",
            FeedbackParser(),
            aliases=("outcome", "correct", "corr", "accuracy", "acc"),
            role="outcome",
        ),
        Column(
            "rule", "the category that was correct", LabelParser(CATEGORIES, _RULE_ALIASES), required=False
        ),
    )

    def validate_trials(
        self, values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: CardSortingTask
    ) -> None:
        keys, response = get_matching_keys(values), values["response"].to_numpy(dtype=np.int64, na_value=0)
        is_positive = values["feedback"].to_numpy(dtype=np.int64, na_value=0) == 1
        matches = keys == response[:, None]
        if all(name in table.columns for name in KEY_COLUMNS):
            keys_hint = "`keys.response = [...]` lists the file's responses from the first key to the last"
        else:
            keys_hint = (
                "`keys.color = [...]`, `keys.shape` and `keys.number` list the key cards' values from the "
                "first key to the last"
            )
        is_unmatched = (response > 0) & ~matches.any(axis=1)
        is_impossible = is_positive & is_unmatched
        # Reversed feedback would make every response that matches no category positive.
        reversal_hint = _REVERSAL_HINT if (is_impossible == is_unmatched).all() else ""
        table.add_error(
            is_impossible,
            "response",
            lambda row: (
                f"the feedback is positive, but key {response[row]} matches the card on no category "
                f"(color is key {keys[row, 0]}, shape {keys[row, 1]}, number {keys[row, 2]})"
            ),
            f"The keys, the cards or the feedback are misdescribed. Correct the rows, or use [coding] in the "
            f"config: {keys_hint}.{reversal_hint}",
        )
        if is_impossible.any():
            return
        if "rule" not in values:
            _check_reversed_feedback(matches, is_positive, response > 0, table)
        else:
            is_correct = matches[np.arange(len(values)), values["rule"].cat.codes]
            is_contradicted = (response > 0) & (is_correct != is_positive)
            if (is_contradicted == (response > 0)).all():
                suggestion = f"That holds for every answered trial.{_REVERSAL_HINT}"
            else:
                suggestion = (
                    f"Correct the rows, or use [coding] in the config: {keys_hint}. If the feedback was "
                    'misleading on purpose, ignore the column with `rule = ""` under [columns].'
                )
            table.add_error(
                is_contradicted,
                "rule",
                lambda row: (
                    f"under the rule {values['rule'].iloc[row]}, key {response[row]} is "
                    f"{'correct' if is_correct[row] else 'wrong'}, but the feedback says otherwise"
                ),
                suggestion,
            )
