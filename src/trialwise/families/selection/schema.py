"""The columns of a selection study, and their validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy.special import xlogy

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.selection import option_codes
from trialwise.families.selection.option_codes import (
    OPTION_COLUMNS,
    ChoiceOptions,
    get_responses,
    get_rewards,
)
from trialwise.families.selection.task import SelectionTask, get_reward_probabilities
from trialwise.io.levels import read_levels
from trialwise.io.outliers import MISSING_CODES, check_gross_errors
from trialwise.io.parsers import FeedbackParser, NumberParser, RawColumn, ResponseKeyParser
from trialwise.io.schema import Column, TrialSchema
from trialwise.io.settings import CodingSettings
from trialwise.io.text import is_spreadsheet_error, map_categories, normalize_label, parse_number
from trialwise.io.trial_table import TrialTable

# Correctly coded feedback reaches this likelihood ratio with a probability below its inverse.
_MIN_LOG_LIKELIHOOD_RATIO = np.log(1e8)
_MIN_LOG_RATIO_TO_UNRELATED = np.log(100)
_MIN_CODE_COUNT = 5
_MIN_MEDIAN_PRESENTATIONS = 10


def _check_reversed_feedback(
    values: pd.DataFrame, options: ChoiceOptions, table: TrialTable, task: SelectionTask
) -> None:
    """Report rewards at the complement of their probabilities: overall, in a pair or in a participant."""
    try:
        probabilities = get_reward_probabilities(values, task)
    except InputError:
        return
    response, reward = get_responses(values), get_rewards(values)
    # Clipped, so that one erroneous row cannot decide a deterministic schedule.
    probability = option_codes.select_by_response(probabilities, response).clip(0.01, 0.99)
    likelihood = np.where(reward == 1, probability, 1 - probability)
    terms = pd.DataFrame(
        {"stated": np.log(likelihood), "reversed": np.log1p(-likelihood), "rewards": reward, "trials": 1}
    ).mul(response > 0, axis=0)
    scopes = [(np.zeros(len(values), dtype=int), "the study"), (options.pair_codes, "this pair")]
    if "participant" in table.columns:
        scopes.append((table.columns["participant"].cat.codes.to_numpy(), "this participant"))
    for keys, scope in scopes:
        sums = terms.groupby(keys).sum()
        rate = sums["rewards"] / sums["trials"]
        # Rewards that are unrelated to the probabilities are no evidence of a reversal.
        unrelated = xlogy(sums["rewards"], rate) + xlogy(sums["trials"] - sums["rewards"], 1 - rate)
        is_contradicted = sums["reversed"] - sums["stated"] > _MIN_LOG_LIKELIHOOD_RATIO
        is_reversed = is_contradicted & (sums["reversed"] - unrelated > _MIN_LOG_RATIO_TO_UNRELATED)
        if is_reversed.any():
            table.add_error(
                np.isin(keys, sums.index[is_reversed]) & (response > 0),
                "feedback",
                f"the feedback of {scope} contradicts the reward probabilities: as coded, the options with "
                "the lower probability are rewarded more often",
                "One of these is reversed: `positive` and `negative` in `feedback` under [coding], the "
                "order of `keys.response`, or the probabilities. Check each against the task program.",
            )
            return


def _check_merged_outcomes(values: pd.DataFrame, options: ChoiceOptions, table: TrialTable) -> None:
    """Report a coding that gives both outcomes of a pair one value, as with 0 and -1 in a loss pair."""
    is_answered = get_responses(values) > 0
    codes = map_categories(table.columns["feedback"], normalize_label, object)
    outcomes = pd.DataFrame({"pair": options.pair_codes, "code": codes, "reward": get_rewards(values)})
    code_counts = outcomes[is_answered].value_counts().reset_index()
    frequent = code_counts[code_counts["count"] >= _MIN_CODE_COUNT]
    by_pair = frequent.groupby("pair")["reward"]
    merged = frequent[(by_pair.transform("nunique") == 1) & (by_pair.transform("size") > 1)]
    is_merged = np.isin(options.pair_codes, merged["pair"]) & is_answered
    table.add_error(
        is_merged,
        "feedback",
        lambda row: (
            f"the pair {options.format_pair(int(options.pair_codes[row]))} has the outcomes "
            f"{format_list(sorted(merged.loc[merged['pair'] == options.pair_codes[row], 'code']))}, but "
            "`coding.feedback` gives them one meaning, so its options could not be told apart"
        ),
        "With gain and loss pairs, 0 is the worse outcome of one and the better outcome of the other. "
        "Write 1 for each pair's better outcome and 0 for its worse, and remove the setting.",
    )


def _report_ambiguous_coding(cells: RawColumn) -> None:
    cells.table.errors.append(
        f"{cells.table.format_location(0, cells.name)} and below: the responses could be the label or the "
        'position of the option chosen. Say which under [coding] in the config: `response_coding = "label"` '
        'or `response_coding = "position"`.'
    )


class _OptionParser:
    """Parses any label."""

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        labels = read_levels(cells.table, cells.name, cells.coding)
        is_error = map_categories(cells.table.columns[cells.name], is_spreadsheet_error)
        cells.add_error(labels.isna() | is_error, "an option's label")
        return labels.as_unordered()


@dataclass(frozen=True)
class _ChoiceParser(ResponseKeyParser):
    """Parses the position of the option chosen, or else its label."""

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        columns, coding = cells.table.columns, cells.coding
        is_positional = cells.name in coding.keys or coding.first_key is not None
        is_positional = coding.response_coding == "position" or (is_positional and not coding.response_coding)
        if is_positional or not columns.keys() >= set(OPTION_COLUMNS):
            return super().parse_column(cells)
        chosen, first, second = (
            map_categories(columns[name], normalize_label, object) for name in (cells.name, *OPTION_COLUMNS)
        )
        by_label = np.select([chosen == first, chosen == second], [1.0, 2.0], np.nan)
        is_unmatched, used_values = np.isnan(by_label) & cells.is_present, set(chosen[cells.is_present])
        if coding.response_coding == "label":
            cells.add_error(is_unmatched, "one of the two options shown")
            return cells.to_integer_array(by_label)
        # The coding is ambiguous if the options are labeled 1 and 2, or 0 and 1, and change position.
        is_ambiguous = not is_unmatched.any() and len(set(first[cells.is_present])) > 1
        if used_values <= {"1", "2"}:
            # The simulator writes positions.
            if is_ambiguous and not cells.table.is_simulated:
                _report_ambiguous_coding(cells)
            return super().parse_column(cells)
        # If positions explain the responses better than labels, report the invalid cells as positions.
        if is_unmatched.sum() > (~np.isin(chosen, ("1", "2")) & cells.is_present).sum() / 2:
            return super().parse_column(cells)
        if is_ambiguous and used_values == {"0", "1"}:
            _report_ambiguous_coding(cells)
        cells.add_error(is_unmatched, "one of the two options shown, as the other responses are")
        return cells.to_integer_array(by_label)

    def is_zero_based(self, observed_keys: set[str]) -> bool:
        """Return False, since programs write 0 for the second option as often as for the first."""
        return False

    def _format_hint(self, cells: RawColumn, first_key: int) -> str:
        if set(map(normalize_label, cells.get_unique_values())) & {"0", "2"} == {"0"}:
            return (
                "Say what the codes mean under [coding] in the config: `keys.response = [1, 0]` if 1 is "
                "`option_1`, or `keys.response = [0, 1]` if 0 is."
            )
        return super()._format_hint(cells, first_key)


def _check_rare_options(options: ChoiceOptions, table: TrialTable, coding: CodingSettings) -> None:
    """Report mistyped labels and missing-value codes, which would otherwise become separate options."""
    presentation_counts = np.bincount(options.indices.ravel())
    median_count = np.median(presentation_counts[options.indices])
    is_code = np.isin([parse_number(label) for label in options.labels], MISSING_CODES)
    is_rare = (presentation_counts <= 2) | (is_code & (presentation_counts < median_count / 4))
    is_rare &= median_count >= _MIN_MEDIAN_PRESENTATIONS
    message = "{} is far rarer than the other options, and looks misspelt or like a missing-value code"
    hint = "Correct it, or delete the row if the option is unknown."
    for name, indices in zip(OPTION_COLUMNS, options.indices.T, strict=True):
        check_gross_errors(table, name, is_rare[indices], coding, message, hint)


def _make_option_columns(position: int, side: str) -> tuple[Column, Column]:
    ordinal = ("first", "second")[position - 1]
    prefixes = ("option", "stimulus", "stim", "symbol")
    aliases = tuple(f"{prefix}_{position}" for prefix in prefixes[1:])
    aliases += tuple(alias for prefix in prefixes for alias in (f"{prefix}_{side}", f"{side}_{prefix}"))
    description = f"the {ordinal} option's reward probability"
    return (
        Column(f"option_{position}", f"the {ordinal} option shown", _OptionParser(), aliases),
        Column(f"probability_{position}", description, NumberParser(), required=False),
    )


_OPTION_1, _PROBABILITY_1 = _make_option_columns(1, "left")
_OPTION_2, _PROBABILITY_2 = _make_option_columns(2, "right")


class SelectionSchema(TrialSchema[SelectionTask]):
    columns = (
        _OPTION_1,
        _OPTION_2,
        Column(
            "response", "the option chosen", _ChoiceParser(2), aliases=("choice", "resp"), role="response"
        ),
        # `correct` is not an alias: in this task it usually means that the better option was chosen.
        Column(
            "feedback",
            "whether the choice was rewarded",
            FeedbackParser(),
            aliases=("outcome", "reward", "rewarded"),
            role="outcome",
        ),
        _PROBABILITY_1,
        _PROBABILITY_2,
    )

    def validate_trials(
        self, values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: SelectionTask
    ) -> None:
        options, error_count = ChoiceOptions.from_trials(values), len(table.errors)
        _check_rare_options(options, table, coding)
        first, second = options.indices.T
        hint = "A trial shows two different options. Correct it, or delete the row."
        table.add_error(first == second, "option_2", "{} is also the first option", hint)
        names = [name for name in option_codes.PROBABILITY_COLUMNS if name in values]
        if len(names) == 1:
            table.errors.append(
                f"{table.format_location(0, names[0])} and below: only one option has a reward "
                "probability. Give both `probability_1` and `probability_2`, or ignore this one with "
                f'`{names[0]} = ""` under [columns].'
            )
        for name in names:
            is_invalid = ~values[name].between(0, 1).to_numpy()
            table.add_error(is_invalid, name, "{} is not a probability from 0 to 1", "Write 80% as 0.8.")
        if len(table.errors) == error_count and coding.feedback:
            _check_merged_outcomes(values, options, table)
        if len(table.errors) == error_count:
            _check_reversed_feedback(values, options, table, task)
