"""The columns of a category study, and the checks that detect an incorrect coding."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from trialwise.base.text import format_list
from trialwise.families.category.stimuli import AXES, MAX_ABS_STIMULUS
from trialwise.families.category.task import CategoryTask
from trialwise.io.levels import read_levels
from trialwise.io.outliers import check_gross_errors, find_outliers, find_trial_missing_codes
from trialwise.io.parsers import NumberParser, RawColumn, ResponseKeyParser
from trialwise.io.schema import Column, TrialSchema
from trialwise.io.settings import CodingSettings
from trialwise.io.text import is_spreadsheet_error, map_categories, normalize_label
from trialwise.io.trial_table import TrialTable

# In interquartile ranges from the median. Normally distributed categories stay within about 6.
_MAX_IQR_DISTANCE = 30
# The limit for a value that is at least twice as far from the median as the next closer one.
_MAX_ISOLATED_IQR_DISTANCE = 4
# The z score at which a difference between category means counts as systematic.
_REVERSAL_Z_THRESHOLD = 5
# With fewer stimuli per category, the standard error is too imprecise for that test.
_MIN_STIMULUS_COUNT = 10
_CATEGORY_ALIASES = ("cat", "true_category", "correct_category")


def _infer_category_labels(cells: RawColumn) -> list[str]:
    """Return the labels of A and B from the config, or else the two most frequent in sorted order."""
    if configured := cells.coding.keys.get("category"):
        return configured
    levels = read_levels(replace(cells.table, errors=[]), "category", cells.coding)
    frequent = pd.Series(levels).value_counts().index[:2]
    return [label for label in levels.categories if label in frequent and not is_spreadsheet_error(label)]


@dataclass(frozen=True)
class _CategoryParser(ResponseKeyParser):
    """Parses one of the two category labels, or the codes for them in ``coding.keys``."""

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        table = cells.table
        labels = _infer_category_labels(cells) if "category" in table.columns else []
        if len(set(map(normalize_label, labels))) != 2 or len(labels) != 2:
            if cells.name == "category":
                table.errors.append(
                    f"{table.format_location(0, 'category')} and below: the task needs two categories, but "
                    f"the labels are {format_list(labels) or 'all blank'}. Check the column, and any "
                    "`keys.category`."
                )
            return pd.Categorical(np.full(len(table), None))
        if cells.name in cells.coding.keys:
            codes = pd.Series(super().parse_column(cells)).to_numpy(dtype=float, na_value=np.nan) - 1
        else:
            codes = cells.map_labels({label: index for index, label in enumerate(labels)})
            expected, may_be_missed = f"{labels[0]!r} or {labels[1]!r}", len(cells.get_unique_values()) != 2
            cells.add_error(np.isnan(codes), expected, self._format_label_hint(cells, labels), may_be_missed)
        valid_codes = np.where(cells.is_present & (codes < 2), codes, -1).astype(np.int64)
        return pd.Categorical.from_codes(valid_codes, pd.Index(labels, dtype="str"))

    def is_zero_based(self, observed_keys: set[str]) -> bool:
        return False

    def _format_label_hint(self, cells: RawColumn, labels: list[str]) -> str:
        if not cells.is_response:
            return "The models take two categories. Correct it, or delete the row."
        a, b = labels
        return (
            f"The column holds {format_list(cells.get_unique_values())}. Correct it, or give the meaning "
            f'under [coding] in the config: `keys.response = ["the key for {a}", "the key for {b}"]`.'
        )


def _check_outliers(values: "pd.Series[float]", axis: str, table: TrialTable, coding: CodingSettings) -> None:
    """Reject gross errors, one of which would inflate the SD that standardizes every stimulus."""
    is_too_large = (values.abs() > MAX_ABS_STIMULUS).to_numpy()
    table.add_error(is_too_large, axis, "{} is too large for a stimulus", "Correct it.")
    lower, median, upper = values.quantile([0.25, 0.5, 0.75])
    distance = np.asarray((values - median).abs(), dtype=float) / (upper - lower or np.inf)
    is_outlier = (distance > _MAX_IQR_DISTANCE) | find_outliers(distance, 2, _MAX_ISOLATED_IQR_DISTANCE)
    is_outlier |= find_trial_missing_codes(np.asarray(values, dtype=float))
    message = (
        f"{{}} is far from the other stimuli, half of which lie from {lower:.4g} to {upper:.4g}, or looks "
        "like a missing-value code"
    )
    hint = "Correct it, or delete the row if its stimulus is unknown."
    check_gross_errors(table, axis, is_outlier & ~is_too_large, coding, message, hint)


def _check_reversed_labels(values: pd.DataFrame, table: TrialTable) -> None:
    """Reject counterbalanced labels, which would cancel in the optimal bound and in group parameters."""
    participants = map_categories(table.columns["participant"], normalize_label, object)
    for axis in AXES:
        grouped = values.groupby([participants, "category"], observed=False)[axis]
        means, standard_errors = grouped.mean().unstack(), grouped.sem().unstack()
        z_scores = (means.iloc[:, 1] - means.iloc[:, 0]) / np.hypot(*standard_errors.to_numpy().T)
        z_scores = z_scores[grouped.size().unstack().min(axis=1) >= _MIN_STIMULUS_COUNT]
        if z_scores.max() > _REVERSAL_Z_THRESHOLD and z_scores.min() < -_REVERSAL_Z_THRESHOLD:
            first = table.format_cell((participants == z_scores.idxmax()).argmax(), "participant")
            second = table.format_cell((participants == z_scores.idxmin()).argmax(), "participant")
            table.errors.append(
                f"The categories have the opposite order on `{axis}` for {first} and for {second}. The "
                "optimal bound and hierarchical fits assume the same categories for all participants. If "
                "labels were counterbalanced, swap them back in both `category` and `response`. If the "
                "groups had different categories, analyse them separately."
            )
            return


def _make_axis_column(name: str, number: int, ordinal: str) -> Column:
    aliases = (f"stimulus_{name}", f"stim_{name}", f"dimension_{number}", f"dim_{number}")
    return Column(name, f"the stimulus's {ordinal} dimension", NumberParser(), aliases)


class CategorySchema(TrialSchema[CategoryTask]):
    columns = (
        _make_axis_column("x", 1, "first"),
        _make_axis_column("y", 2, "second"),
        Column("category", "the true category", _CategoryParser(2), _CATEGORY_ALIASES),
        Column("response", "the chosen category", _CategoryParser(2), ("resp", "rsp", "choice"), "response"),
    )

    def validate_trials(
        self, values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: CategoryTask
    ) -> None:
        for axis in AXES:
            _check_outliers(values[axis], axis, table, coding)
        if "participant" in table.columns and not table.errors:
            _check_reversed_labels(values, table)
