"""Model-free scores of the selection task."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import bdtr

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.selection import option_codes
from trialwise.families.selection.option_codes import ChoiceOptions, get_responses, select_by_response
from trialwise.families.selection.task import SelectionTask, get_reward_probabilities
from trialwise.spec.family import Score

# Small enough that a study with hundreds of options gets no false warning.
_MISMATCH_ALPHA = 1e-6

_make_predictive_score = partial(Score, is_predictive=True)
SCORES = (
    _make_predictive_score(
        "accuracy",
        "Accuracy",
        "The proportion of answered trials on which the option with the higher reward probability was "
        "chosen.",
    ),
    _make_predictive_score(
        "accuracy_easiest", "Accuracy, easiest pair", "Accuracy where the two probabilities differ most."
    ),
    _make_predictive_score(
        "accuracy_hardest", "Accuracy, hardest pair", "Accuracy where the two probabilities differ least."
    ),
    _make_predictive_score(
        "accuracy_gain",
        "Gain in accuracy",
        "Accuracy in the second half of the session minus that in the first.",
    ),
    _make_predictive_score(
        "win_stay",
        "Win-stay rate",
        "The proportion of rewarded choices that are repeated when the pair is next answered.",
    ),
    _make_predictive_score(
        "lose_shift",
        "Lose-shift rate",
        "The proportion of unrewarded choices that are changed when the pair is next answered.",
    ),
)


def _compute_advantage(trials: pd.DataFrame, task: SelectionTask) -> Floats:
    """Return the first option's reward probability minus the second's, or 0 if unknown."""
    try:
        first, second = get_reward_probabilities(trials, task).T
    except InputError:
        return np.zeros(len(trials))
    # Rounded, so that 0.7 - 0.3 equals 0.8 - 0.4.
    return np.asarray(first - second).round(9)


def _classify_choices(advantage: Floats, response: Ints) -> tuple[Mask, Mask]:
    """Return masks of the answered trials with a better option, and of the trials on which it was chosen."""
    return (response > 0) & (advantage != 0), (advantage > 0) == (response == 1)


def _find_successive_responses(unit: Ints, pair: Ints, is_answered: Mask) -> tuple[Ints, Ints]:
    """Return the rows of successive responses to the same pair within a unit."""
    rows = np.flatnonzero(is_answered)
    rows = rows[np.lexsort((pair[rows], unit[rows]))]
    is_same_pair = (np.diff(unit[rows]) == 0) & (np.diff(pair[rows]) == 0)
    return rows[:-1][is_same_pair], rows[1:][is_same_pair]


def compute_scores(trials: pd.DataFrame, task: SelectionTask) -> pd.DataFrame:
    units, starts, unit, lengths = np.unique(
        trials["unit"].to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    options, response = ChoiceOptions.from_trials(trials), get_responses(trials)
    advantage = _compute_advantage(trials, task)

    def count_by_unit(flags: Mask) -> Ints:
        return np.add.reduceat(flags, starts, dtype=np.int64)

    def compute_rate(events: Mask, opportunities: Mask) -> Floats:
        total = count_by_unit(opportunities)
        return np.asarray(count_by_unit(events & opportunities) / np.where(total > 0, total, np.nan))

    is_scorable, is_better = _classify_choices(advantage, response)
    abs_advantage = np.abs(advantage)
    is_easiest = abs_advantage == np.maximum.reduceat(abs_advantage, starts)[unit]
    min_advantage = np.minimum.reduceat(np.where(abs_advantage > 0, abs_advantage, np.inf), starts)
    is_hardest = abs_advantage == min_advantage[unit]
    is_late = np.arange(len(trials)) - starts[unit] >= lengths[unit] / 2

    earlier, later = _find_successive_responses(unit, options.pair_codes, response > 0)
    chosen, is_rewarded = select_by_response(options.indices, response), option_codes.get_rewards(trials) == 1
    has_successor, is_repeat = np.zeros((2, len(trials)), dtype=bool)
    has_successor[earlier], is_repeat[earlier] = True, chosen[earlier] == chosen[later]
    return pd.DataFrame(
        {
            "accuracy": compute_rate(is_better, is_scorable),
            "accuracy_easiest": compute_rate(is_better, is_scorable & is_easiest),
            "accuracy_hardest": compute_rate(is_better, is_scorable & is_hardest),
            "accuracy_gain": compute_rate(is_better, is_scorable & is_late)
            - compute_rate(is_better, is_scorable & ~is_late),
            "win_stay": compute_rate(is_repeat, has_successor & is_rewarded),
            "lose_shift": compute_rate(~is_repeat, has_successor & ~is_rewarded),
            "n_trials": lengths,
            "n_missed": count_by_unit(response == 0),
            "n_after_win": count_by_unit(has_successor & is_rewarded),
            "n_after_loss": count_by_unit(has_successor & ~is_rewarded),
        },
        index=pd.Index(units, name="unit"),
    )


def tabulate_pair_accuracy(trials: pd.DataFrame, task: SelectionTask) -> pd.DataFrame:
    options = ChoiceOptions.from_trials(trials)
    is_scorable, is_better = _classify_choices(_compute_advantage(trials, task), get_responses(trials))
    codes, pair = np.unique(options.pair_codes, return_inverse=True)
    names = np.array([options.format_pair(code) for code in codes.tolist()])
    keys = trials[["unit"]].assign(pair=pd.Categorical(names[pair], names))
    if "block" in trials:
        keys["block"] = trials["block"]
    elif task.block_trials:
        keys["block"] = trials.groupby("unit").cumcount() // task.block_trials + 1
    grouped = keys.assign(better=is_better)[is_scorable].groupby(list(keys.columns), observed=True)
    return grouped.agg(accuracy=("better", "mean"), n=("better", "size"))


def _find_reward_mismatches(trials: pd.DataFrame, probabilities: Floats) -> list[str]:
    """Describe the options whose reward rate contradicts their stated probability."""
    options, response = ChoiceOptions.from_trials(trials), get_responses(trials)
    choices = pd.DataFrame({"option": select_by_response(options.indices, response)}).assign(
        probability=select_by_response(probabilities, response), rewarded=option_codes.get_rewards(trials)
    )
    by_option = choices[response > 0].groupby(["option", "probability"])["rewarded"]
    totals = by_option.agg(["sum", "size"]).reset_index()
    return [
        f"{options.labels[option]} on {win_count / total:.0%} of {total:,} choices, not {probability:.0%}"
        for option, probability, win_count, total in totals.itertuples(index=False)
        if min(bdtr(win_count, total, probability), bdtr(total - win_count, total, 1 - probability))
        < _MISMATCH_ALPHA
    ]


def describe_scores(trials: pd.DataFrame, task: SelectionTask) -> tuple[str, ...]:
    """Describe the scoring rules that affect this study."""
    messages = []
    try:
        probabilities = get_reward_probabilities(trials, task)
    except InputError as error:
        messages.append(f"Accuracy is not scored. {error}")
    else:
        if mismatches := _find_reward_mismatches(trials, probabilities):
            messages.append(
                f"The rewards do not match the stated probabilities: {format_list(mismatches, 6)}. Check "
                "those, and how the responses and the feedback are coded. Accuracy and predictive checks "
                "depend on them."
            )
        if tie_count := np.count_nonzero(_compute_advantage(trials, task) == 0):
            messages.append(
                f"Accuracy leaves out trials whose options are equally good ({tie_count:,} of "
                f"{len(trials):,})."
            )
    if missed_count := np.count_nonzero(get_responses(trials) == 0):
        messages.append(f"All scores exclude missed trials ({missed_count:,} of {len(trials):,}).")
    return tuple(messages)
