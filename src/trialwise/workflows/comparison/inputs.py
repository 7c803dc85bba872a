"""Loading and naming the fits to compare, and checking that they are of the same trials."""

from collections import Counter
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.text import format_count, format_list
from trialwise.workflows.estimation.api import load
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.individual_fit import IndividualFit

type FitSource = Fit | IndividualFit | str | PathLike[str]
type FitSources = Iterable[FitSource] | Mapping[str, FitSource]

MAX_FITS = 30
_MIN_PARTICIPANTS = 3
_LABEL_COLUMNS = ("participant", "session", "medication", "block", "trial")


def _load_hierarchical_fit(source: FitSource) -> Fit:
    fit = source if isinstance(source, Fit | IndividualFit) else load(source)
    if not isinstance(fit, Fit):
        subject = "One of the fits" if isinstance(source, IndividualFit) else source
        raise InputError(
            f"{subject} has individual fits, which cannot predict another participant. Compare their `aic` "
            "or `bic` in fits.csv, or fit without `--method individual`."
        )
    return fit


def _assign_fit_names(sources: list[FitSource], fits: list[Fit]) -> list[str]:
    """Name each fit by its model. Resolve duplicates with the directory's name, its path, or a number."""
    paths = [
        None if isinstance(source, Fit | IndividualFit) else Path(source).expanduser() for source in sources
    ]
    counts = Counter(fit if path is None else path.resolve() for path, fit in zip(paths, fits, strict=True))
    if duplicates := [source for source, count in counts.items() if count > 1]:
        raise InputError(f"{duplicates[0]} is given twice. Specify each fit once.")
    names = [str(fit.config.model) for fit in fits]
    short_names = [
        path.resolve().name if path else f"{names[index]} {index + 1}" for index, path in enumerate(paths)
    ]
    full_names = [str(path or name) for path, name in zip(paths, short_names, strict=True)]
    for fallbacks in (short_names, full_names):
        names = [fallbacks[index] if names.count(name) > 1 else name for index, name in enumerate(names)]
    return names


def _build_canonical_trials(fit: Fit, columns: list[str]) -> pd.DataFrame:
    """Sort the trials independently of the config, and mark those that start a unit or are scored."""
    starts_unit, is_scored = ~fit.study.trials["unit"].duplicated(), fit.plan.encoded_trials.is_scored
    table = fit.study.to_frame()[columns].assign(starts_unit=starts_unit, is_scored=is_scored)
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    table = table.astype(dict.fromkeys(table, "float") | dict.fromkeys(text_columns, "str"))
    return table.sort_values([name for name in _LABEL_COLUMNS if name in columns], ignore_index=True)


def _describe_trial_mismatch(first: Fit, second: Fit) -> str | None:
    studies, family = (first.study, second.study), first.study.family
    if family.name != second.study.family.name:
        return f"one is of the {family.name} task, and one of the {second.study.family.name} task"
    first_ids, second_ids = (set(study.participants["participant"]) for study in studies)
    if unmatched_ids := sorted(first_ids ^ second_ids):
        return f"only one of them has participant {format_list(unmatched_ids, 4)}"
    for name in (column.name for column in family.schema.columns if column.role != "stimulus"):
        if (name in first.study.trials) != (name in second.study.trials):
            return f"only one of them has the column `{name}`"
    names = [*_LABEL_COLUMNS, *(column.name for column in family.schema.columns)]
    columns = [name for name in names if all(name in study.to_frame() for study in studies)]
    left, right = _build_canonical_trials(first, columns), _build_canonical_trials(second, columns)
    left_sizes, right_sizes = (table.groupby("participant").size() for table in (left, right))
    if (left_sizes != right_sizes).any():
        name = str((left_sizes != right_sizes).idxmax())
        left_count = format_count(left_sizes[name], "trial")
        return f"{name} has {left_count} in one, and {right_sizes[name]:,} in the other"
    is_different = left.astype(object).ne(right.astype(object)) & (left.notna() | right.notna())
    if not is_different.any(axis=None):
        return None
    column = next(name for name in is_different if is_different[name].any())
    row = left.iloc[int(np.argmax(is_different[column]))]
    example = f"trial {row['trial']:g} of {row['participant']}"
    if column == "is_scored":
        return (
            f"{format_count(int(is_different[column].sum()), 'trial')}, such as {example}, enter one "
            "likelihood only. The settings under [options] determine which trials are scored"
        )
    subject = "where sessions start" if column == "starts_unit" else f"`{column}`"
    return f"they differ in {subject}, as at {example}"


def load_comparable_fits(inputs: FitSources) -> dict[str, Fit]:
    """Return the fits by name. Raise InputError unless all predict the same participants' responses."""
    if isinstance(inputs, Fit | IndividualFit | str | PathLike):
        inputs = [inputs]
    sources = list(inputs.values() if isinstance(inputs, Mapping) else inputs)
    if not 2 <= len(sources) <= MAX_FITS:
        raise InputError(f"A comparison takes 2 to {MAX_FITS} fits of one study, not {len(sources)}.")
    fits = [_load_hierarchical_fit(source) for source in sources]
    names = list(map(str, inputs)) if isinstance(inputs, Mapping) else _assign_fit_names(sources, fits)
    if errors := [
        f"{names[0]} and {name} are not fits of the same trials: {mismatch}. Fit both to the same study, "
        "with the same exclusions."
        for name, fit in zip(names[1:], fits[1:], strict=True)
        if (mismatch := _describe_trial_mismatch(fits[0], fit))
    ]:
        raise InputError(*errors)
    if len(fits[0].study.participants) < _MIN_PARTICIPANTS:
        raise InputError(f"Predicting a held-out participant needs {_MIN_PARTICIPANTS} or more participants.")
    return dict(zip(names, fits, strict=True))
