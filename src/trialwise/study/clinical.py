"""Descriptive statistics of per-unit values and clinical measures, weighting participants equally."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_numeric_dtype
from scipy.special import stdtrit

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io.text import to_column_name
from trialwise.spec.settings import ClinicalSettings
from trialwise.study.study import Study

# A text column with more levels is more likely to hold names, dates or comments than categories.
MAX_CATEGORY_LEVELS = 8
_DESCRIPTIVE_COLUMNS = ("measure", "level", "n", "missing", "percent", "mean", "sd", "median", "min", "max")
_SPLIT_COLUMNS = ("level", "quantity", "n", "mean", "sd", "se", "median", "lower", "upper")


def select_present_factors(study: Study, *factors: str) -> list[str]:
    """Return the ``factors`` that have a value in the study."""
    return [name for name in factors if name in study.units and study.units[name].notna().any()]


def compute_participant_means(study: Study, values: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Average ``values`` over each participant's units in each cell of the factors ``by``.

    ``values`` has the rows of ``Study.units``, and NaNs are skipped. The result is indexed by
    ``participant`` and ``by``, where a missing level counts as a level.
    """
    if len(values) != len(study.units):
        raise InputError(f"There are {len(values)} rows of values for the study's {len(study.units)} units.")
    keys = [study.units[name] for name in ("participant", *by)]
    return values.set_axis(study.units.index).astype(float).groupby(keys, dropna=False).mean()


def compute_t_margin(se: ArrayLike, count: ArrayLike) -> Floats:
    """Compute the half-width of the 95% t interval of a mean of `count` values. It is NaN below 2 values."""
    return np.asarray(stdtrit(np.asarray(count) - 1, 0.975) * np.asarray(se))


def summarize_cells(values: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Summarize each column of ``values`` in each cell, with the 95% t interval of its mean."""
    long_table = cells.iloc[np.tile(np.arange(len(cells)), values.shape[1])].assign(
        quantity=pd.Categorical(values.columns.repeat(len(cells)), categories=values.columns),
        value=values.to_numpy().ravel(order="F"),
    )
    table = (
        long_table.groupby([*cells.columns, "quantity"], dropna=False)["value"]
        .agg(n="count", mean="mean", sd="std", se="sem", median="median")
        .reset_index()
        .astype({"quantity": "str"})
    )
    margin = compute_t_margin(table["se"], table["n"])
    return table.assign(lower=table["mean"] - margin, upper=table["mean"] + margin)


def compute_summaries(study: Study, values: pd.DataFrame) -> pd.DataFrame:
    """Summarize ``values`` for each standard combination of factors, which the column ``by`` names.

    "group, medication" is Steinke et al.'s (2020) Figure 2, and "session" their Table A3.
    """
    factors = select_present_factors(study, "group", "medication", "session", "block")
    candidates = (["group"], ["group", "medication"], ["session"], ["group", "block"], factors)
    groupings = dict.fromkeys(tuple(select_present_factors(study, *grouping)) for grouping in candidates)
    tables = []
    for by in [grouping for grouping in groupings if grouping] or [()]:
        means = compute_participant_means(study, values, by)
        cells = means.index.to_frame(index=False)[list(by)]
        tables.append(summarize_cells(means, cells).assign(by=", ".join(by) or "all"))
    table = pd.concat(tables, ignore_index=True)
    return table[["by", *factors, *table.columns.drop(["by", *factors])]]


def get_characteristics(study: Study) -> pd.DataFrame:
    """Return the measures and categories of the participants table, indexed by participant."""
    return study.participants.set_index("participant").drop(columns=["group", "simulated"], errors="ignore")


def get_participant_groups(study: Study) -> "pd.Series[Any]":
    """Return each participant's group, which is "all" in a study without groups."""
    participants = study.participants.set_index("participant")
    if "group" in participants:
        return participants["group"]
    return pd.Series("all", index=participants.index, name="group")


def get_clinical_measures(study: Study, settings: ClinicalSettings) -> pd.DataFrame:
    """Return the numeric columns to correlate with, indexed by participant."""
    if settings.measures is None:
        return get_characteristics(study).select_dtypes("number")
    return select_measures(study, settings.measures, "measures")


def select_measures(study: Study, names: list[str], setting: str) -> pd.DataFrame:
    """Return the numeric columns ``names``, which the config lists as ``clinical.<setting>``."""
    table = get_characteristics(study)
    measures = table[_resolve_column_names(table, names, setting)]
    if text_columns := [name for name in measures if not is_numeric_dtype(measures[name])]:
        raise InputError(
            f"Config setting `clinical.{setting}`: {format_list(text_columns)} must hold only numbers. "
            "Correct the participants table, or move the name to `split_by`."
        )
    return measures


def get_split_columns(study: Study, settings: ClinicalSettings) -> list[str]:
    table = get_characteristics(study)
    if settings.split_by is None:
        return [name for name in _find_describable_columns(table) if table[name].nunique() > 1]
    return _resolve_column_names(table, settings.split_by, "split_by")


def describe_skipped_columns(study: Study) -> list[str]:
    table = get_characteristics(study)
    if skipped_columns := [name for name in table.columns if name not in _find_describable_columns(table)]:
        return [
            f"These columns of the participants table hold text with more than {MAX_CATEGORY_LEVELS} "
            f"different values, and are not described: {format_list(skipped_columns)}. If one should be "
            "numeric, correct its entries that are not numbers."
        ]
    return []


def compute_descriptives(study: Study) -> pd.DataFrame:
    """Tabulate each group's size and characteristics, as in Steinke et al.'s (2020) Table A1."""
    table, groups = get_characteristics(study), get_participant_groups(study)
    rows: list[dict[str, Any]] = [
        {"group": group, "measure": "participants", "n": len(members), "missing": 0}
        for group, members in groups.groupby(groups)
    ]
    for name in _find_describable_columns(table):
        for group, column in table[name].groupby(groups):
            row = {"group": group, "measure": name, "missing": column.isna().sum()}
            if is_numeric_dtype(column):
                statistics = column.dropna().agg(["mean", "std", "median", "min", "max"])
                rows.append({**row, "n": column.count(), **statistics.rename({"std": "sd"})})
            else:
                counts = column.value_counts(sort=False)
                rows += [
                    {**row, "level": level, "n": count, "percent": 100 * count / (column.count() or np.nan)}
                    for level, count in counts.items()
                ]
    return pd.DataFrame(rows, columns=["group", *_DESCRIPTIVE_COLUMNS]).astype({"level": "str"})


def assign_split_levels(study: Study, column: str) -> "pd.Series[Any]":
    """Return each participant's level in a split by ``column``, as a categorical indexed by participant.

    Text and binary columns keep their levels. Other numeric columns are split at the within-group
    median, so that the split is not confounded with group.
    """
    table = get_characteristics(study)
    values = table[_resolve_column_names(table, [column], "split_by")[0]]
    if not is_numeric_dtype(values):
        return values.astype("category")
    if values.nunique() <= 2:
        return values.astype("category").cat.rename_categories(lambda value: f"{value:.12g}")
    labels = pd.Series(index=values.index, dtype="str", name=column)
    lower_labels, upper_labels = [], []
    for _, group_values in values.dropna().groupby(get_participant_groups(study)):
        median = group_values.median()
        # Ties go to the lower half, unless that would leave the upper one empty.
        if group_values.max() > median:
            is_upper, lower_sign, upper_sign = group_values > median, "<=", ">"
        else:
            is_upper, lower_sign, upper_sign = group_values >= median, "<", ">="
        lower_labels.append(f"{lower_sign} {median:.12g}")
        upper_labels.append(f"{upper_sign} {median:.12g}")
        labels[group_values.index] = np.where(is_upper, upper_labels[-1], lower_labels[-1])
    return labels.astype(pd.CategoricalDtype(list(dict.fromkeys(lower_labels + upper_labels))))


def summarize_splits(study: Study, values: pd.DataFrame, settings: ClinicalSettings) -> pd.DataFrame:
    """Summarize ``values`` by group, medication and each split column (Steinke et al. 2020, Appendix D).

    ``values`` has the rows of ``Study.units``. Participants without a value in the column are omitted.
    """
    factors = select_present_factors(study, "group", "medication")
    means = compute_participant_means(study, values, factors)
    cells = means.index.to_frame(index=False)
    tables = []
    for column in get_split_columns(study, settings):
        level = assign_split_levels(study, column).reindex(cells["participant"]).reset_index(drop=True)
        has_level = level.notna().to_numpy()
        table = summarize_cells(means[has_level], cells[factors].assign(level=level)[has_level])
        tables.append(table.astype({"level": "str"}).assign(split=column))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return table.reindex(columns=["split", *factors, *_SPLIT_COLUMNS])


def _find_describable_columns(table: pd.DataFrame) -> list[str]:
    is_categorical = table.nunique() <= MAX_CATEGORY_LEVELS
    return [name for name in table.columns if is_numeric_dtype(table[name]) or is_categorical[name]]


def _resolve_column_names(table: pd.DataFrame, names: list[str], setting: str) -> list[str]:
    """Convert ``names``, which may be spelled as in the user's file, to columns of ``table``."""
    names = [name if name in table else to_column_name(name) for name in names]
    if unknown_names := [name for name in names if name not in table]:
        hint = "Specify a participants table that has it, with --participants."
        if len(table.columns):
            hint = f"Choose from {format_list(table.columns, max_count=30)}."
        names_text = format_list(unknown_names)
        raise InputError(f"Config setting `clinical.{setting}`: there is no column {names_text}. {hint}")
    return list(dict.fromkeys(names))
