"""Model-free scores of card sorting."""

from functools import partial

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Mask
from trialwise.families.card_sorting.rule_changes import count_rule_changes, describe_rule_changes
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import TrialArrays
from trialwise.spec.family import Score

_make_predictive_score = partial(Score, is_predictive=True)
SCORES = (
    _make_predictive_score(
        "perseveration",
        "Perseveration rate",
        "The proportion of sorts after negative feedback that repeat the category.",
    ),
    _make_predictive_score(
        "set_loss",
        "Set-loss rate",
        "The proportion of sorts after positive feedback that change the category.",
    ),
    _make_predictive_score(
        "perseveration_same_key",
        "Perseveration, same key",
        "The perseveration rate where repeating the category means pressing the previous key again.",
    ),
    _make_predictive_score(
        "perseveration_other_key",
        "Perseveration, other key",
        "The perseveration rate where repeating the category means pressing another key.",
    ),
    _make_predictive_score(
        "accuracy", "Accuracy", "The proportion of answered trials with positive feedback."
    ),
    Score("categories_completed", "Categories completed", "How many rules were applied until they ended."),
    Score("rule_changes", "Rule changes", "How often the rule changed between two trials."),
)


def compute_scores(trials: pd.DataFrame, task: CardSortingTask) -> pd.DataFrame:
    """Score each unit.

    The conditional error rates follow Steinke et al. (2020, J Clin Med, section 2.4). A pair of successive
    trials counts if the first response matches exactly one category, no other category shares its key on
    the second card, and the second response matches a category. Ambiguity is defined by the second card,
    not its response, so repeats and changes are equally likely to count.
    """
    arrays = TrialArrays.from_trials(trials)

    def compute_rate(events: Mask, opportunities: Mask) -> Floats:
        total = arrays.count_by_unit(opportunities)
        return np.asarray(arrays.count_by_unit(events & opportunities) / np.where(total > 0, total, np.nan))

    is_answered, has_match = arrays.response > 0, arrays.is_match.any(axis=0)
    previous_category = arrays.lag_values(arrays.is_match & (arrays.is_match.sum(axis=0) == 1))
    repeating_key = (arrays.keys * previous_category).sum(axis=0)
    is_counted = ((arrays.keys == repeating_key).sum(axis=0) == 1) & has_match
    is_repeat = arrays.response == repeating_key
    is_same_key = repeating_key == arrays.lag_values(arrays.response)
    after_negative = is_counted & arrays.lag_values(arrays.is_incorrect)
    after_positive = is_counted & arrays.lag_values(arrays.is_correct)
    rule_changes, categories_completed = count_rule_changes(arrays, trials, task)
    return pd.DataFrame(
        {
            "perseveration": compute_rate(is_repeat, after_negative),
            "set_loss": compute_rate(~is_repeat, after_positive),
            "perseveration_same_key": compute_rate(is_repeat, after_negative & is_same_key),
            "perseveration_other_key": compute_rate(is_repeat, after_negative & ~is_same_key),
            "accuracy": compute_rate(arrays.is_correct, is_answered),
            "categories_completed": categories_completed,
            "rule_changes": rule_changes,
            "n_trials": arrays.unit_ends - arrays.unit_starts,
            "n_missed": arrays.count_by_unit(~is_answered),
            "n_odd": arrays.count_by_unit(is_answered & ~has_match),
            "n_after_negative": arrays.count_by_unit(after_negative),
            "n_after_positive": arrays.count_by_unit(after_positive),
        },
        index=pd.Index(trials["unit"].to_numpy()[arrays.unit_starts], name="unit"),
    )


def describe_scores(trials: pd.DataFrame, task: CardSortingTask) -> tuple[str, ...]:
    """Describe the scoring rules that affect this study."""
    arrays, messages = TrialArrays.from_trials(trials), []
    if ambiguous_count := np.count_nonzero((arrays.keys == np.roll(arrays.keys, 1, axis=0)).any(axis=0)):
        scores = compute_scores(trials, task)
        messages.append(
            f"{ambiguous_count:,} of {len(trials):,} cards are ambiguous: one key matches them on several "
            "categories. Error rates use a pair of trials only if the first response matches exactly one "
            "category and that category has a key to itself on the second card. The median session has "
            f"{scores['n_after_negative'].median():g} such pairs after negative feedback and "
            f"{scores['n_after_positive'].median():g} after positive feedback."
        )
    if odd_count := np.count_nonzero((arrays.response > 0) & ~arrays.is_match.any(axis=0)):
        messages.append(
            "Error rates leave out pairs of trials with an odd response, one that matches the card on no "
            f"category ({odd_count:,} of {len(trials):,} trials)."
        )
    if missed_count := np.count_nonzero(arrays.response == 0):
        messages.append(
            f"Accuracy leaves out missed trials ({missed_count:,} of {len(trials):,}), and error rates leave "
            "out the pairs that contain one."
        )
    return (*messages, *describe_rule_changes(arrays, trials, task))
