"""Warn about anomalies in the trials, and reject factor levels that look like errors."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from trialwise.base.text import format_count, format_list
from trialwise.io.outliers import is_long_code
from trialwise.io.settings import CodingSettings
from trialwise.io.text import format_toml, normalize_label
from trialwise.io.trial_table import TrialTable
from trialwise.spec.design.coding import is_conventional_reference
from trialwise.study.indexing import format_unit_label, get_unit_columns
from trialwise.study.onsets import ONSET_COLUMNS
from trialwise.study.study import Study

# Units with fewer trials can be identical by chance.
_MIN_DUPLICATE_TRIALS = 5
_CONSTANT_PROPORTION, _MAJORITY_PROPORTION, _MIN_RESPONSE_COUNT = 0.95, 0.65, 12
_DOSE = re.compile(r"[0-9][0-9., ]*([mµμu]?g|mcg|ml|iu)?(/[a-z]+)*", re.IGNORECASE)
_MAX_DOSE_LEVEL_COUNT = 4
# A level with one participant is only suspicious if another level has at least this many.
_MIN_COMMON_LEVEL_SIZE = 3


def find_trial_gaps(study: Study) -> pd.DataFrame:
    """Tabulate each run of skipped trial numbers: the unit's labels, ``first`` and ``last``."""
    trial, unit_index = study.trials["trial"].to_numpy(), study.trials["unit"].to_numpy()
    previous = np.roll(trial, 1)
    is_first = np.diff(unit_index, prepend=-1) != 0
    # A unit may start above 1 after an excluded practice block, or if numbering spans sessions.
    previous[is_first] = trial[is_first] if "block" in study.trials else 0
    participant_index = study.units["participant"].cat.codes.to_numpy()[unit_index]
    is_continued = (np.diff(participant_index, prepend=-1) == 0) & (np.diff(trial, prepend=0) == 1)
    previous[is_continued] = trial[is_continued]
    rows = np.flatnonzero(trial > previous + 1)
    labels = study.unit_labels.iloc[unit_index[rows]].reset_index(drop=True)
    return labels.assign(first=previous[rows] + 1, last=trial[rows] - 1)


def find_identical_units(study: Study) -> list[list[int]]:
    """Find the sets of units that are identical on every trial."""
    onsets = [column.name for column in ONSET_COLUMNS.values()]
    values = study.trials.drop(columns=["unit", "trial", "block", *onsets], errors="ignore")
    hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
    units_by_hash = defaultdict(list)
    for unit, trials in enumerate(np.split(hashes, np.flatnonzero(np.diff(study.trials["unit"])) + 1)):
        if len(trials) >= _MIN_DUPLICATE_TRIALS:
            units_by_hash[trials.tobytes()].append(unit)
    return [units for units in units_by_hash.values() if len(units) > 1]


def find_constant_responders(study: Study) -> list[int]:
    """Find the units that give one response, or one value of a measure, on nearly every trial."""
    units: set[int] = set()
    for name in study.trials.columns.intersection(study.family.schema.recorded_columns):
        counts = study.trials[["unit", name]].value_counts()
        totals = counts.groupby("unit").transform("sum")
        other_counts = counts.groupby(name, observed=True).transform("sum") - counts
        # Where the better option is always written first, accurate participants give one response.
        is_majority = other_counts > _MAJORITY_PROPORTION * (counts.sum() - totals)
        is_constant = (counts == totals) | ((counts >= _CONSTANT_PROPORTION * totals) & ~is_majority)
        units.update(counts.index[is_constant & (totals >= _MIN_RESPONSE_COUNT)].get_level_values("unit"))
    return sorted(units)


def describe_anomalies(study: Study) -> list[str]:
    unit_columns = get_unit_columns(study.units, study.family.unit)

    def format_units(units: list[int], max_count: int) -> str:
        labels = [format_unit_label(study.units[unit_columns].iloc[unit]) for unit in units[:max_count]]
        return format_list([*labels, *units[max_count:]], max_count)

    messages = []
    if len(gaps := find_trial_gaps(study)):
        examples = [
            f"{format_unit_label(gap[unit_columns])} lacks {gap['first']}"
            + (f" to {gap['last']}" if gap["last"] > gap["first"] else "")
            for _, gap in gaps.head(5).iterrows()
        ]
        messages.append(
            f"The trial numbers have {format_count(len(gaps), 'gap')}: {'; '.join(examples)}"
            f"{'; and more' if len(gaps) > len(examples) else ''}. The trials around a gap are taken as "
            "consecutive. If trials were missed, keep their rows with a blank response."
        )
    if duplicates := find_identical_units(study):
        examples = [format_units(units, 4) for units in duplicates[:5]]
        messages.append(
            f"Some {study.family.unit}s are identical on every trial: {'; '.join(examples)}"
            f"{f'; and {len(duplicates) - 5} more sets' if len(duplicates) > 5 else ''}. Check that no file "
            "was copied. Error-free runs of the same stimuli are identical too."
        )
    if constant_units := find_constant_responders(study):
        messages.append(
            f"The response is the same on at least {_CONSTANT_PROPORTION:.0%} of the trials of "
            f"{format_units(constant_units, 5)}. Check for a stuck key or a misunderstood task. They are "
            "analysed unless listed in `participants` under [exclude]."
        )
    return messages


def check_levels(
    table: TrialTable,
    rows: pd.DataFrame,
    all_rows: pd.DataFrame,
    name: str,
    coding: CodingSettings,
    valid_levels: Iterable[str] = (),
) -> None:
    """Reject the suspicious levels of the factor ``name``, unless ``coding`` declares them valid.

    Parameters
    ----------
    rows : DataFrame
        ``participant`` and the factor for each row of ``table``, which collects the errors.
    all_rows : DataFrame
        ``rows`` before exclusions, since a level that exclusions reduce to one participant is valid.
    valid_levels : iterable of str
        Levels that the config declares elsewhere, such as the groups of a simulation.
    """
    sizes = all_rows.groupby(name, observed=True)["participant"].nunique()
    included_levels = set(map(normalize_label, rows[name].dropna().unique()))
    sizes = sizes[[normalize_label(level) in included_levels for level in sizes.index]]
    declared = [*coding.valid_values.get(name, ()), *coding.order.get(name, ()), *valid_levels]
    declared_keys = set(map(normalize_label, declared))
    unconfirmed = [level for level in sizes.index if normalize_label(level) not in declared_keys]
    valid_values = format_toml([*coding.valid_values.get(name, ()), *unconfirmed])
    if name == "medication" and _has_dose_levels(sizes[unconfirmed]):
        table.add_error(
            rows[name].isin([level for level in unconfirmed if _DOSE.fullmatch(level)]).to_numpy(),
            name,
            f"{{}} looks like a dose, and each of the {len(sizes)} values would be a medication state",
            f"{_suggest_dose_covariate(table, rows)} If the values are the planned levels of a factor, add "
            f"`valid_values.medication = {valid_values}` under [coding].",
        )
        return
    synonyms = _find_synonyms(name, sizes)
    for level in unconfirmed:
        if is_long_code(level):
            message = "{} looks like a missing-value code"
            hint = f"add `missing_in.{name} = {format_toml([level])}` if it is one"
        elif level in synonyms:
            message = f"{{}} ({format_count(sizes[level], 'participant')}) may mean {synonyms[level]!r}"
            hint = f"merge them with `recode.{name}.{format_toml(level)} = {format_toml(synonyms[level])}`"
        elif sizes[level] == 1 and sizes.max() >= _MIN_COMMON_LEVEL_SIZE:
            message = "{} has only one participant, so it may be a typing error"
            hint = (
                f'merge it with `recode.{name}.{format_toml(level)} = "LEVEL"`, where LEVEL is the one that '
                f"it stands for ({format_list(sizes.index.drop(level))})"
            )
        else:
            continue
        table.add_error(
            rows[name].map(normalize_label, na_action="ignore").eq(normalize_label(level)).to_numpy(),
            name,
            message,
            f"Correct it. Or, under [coding] in the config, {hint}, or keep it as a level by listing it in "
            f"`valid_values.{name} = {format_toml([*coding.valid_values.get(name, ()), level])}`.",
        )


def _has_dose_levels(sizes: "pd.Series[int]") -> bool:
    """Detect individual doses. A dose-ranging design has few doses, each with several participants."""
    doses = sizes[[bool(_DOSE.fullmatch(level)) and not is_long_code(level) for level in sizes.index]]
    has_individual_doses = (doses == 1).sum() >= 2 and any(len(level) > 1 for level in doses.index)
    return len(doses) > _MAX_DOSE_LEVEL_COUNT or has_individual_doses


def _suggest_dose_covariate(table: TrialTable, rows: pd.DataFrame) -> str:
    terms = [name for name in ("group", "session") if name in rows and rows[name].nunique() > 1]
    formula = f'`formula = "~ {" + ".join([*terms, "dose"])}"`'
    headers = [file.headers["medication"] for file in table.source_files if "medication" in file.headers]
    if not headers:
        return (
            'To use the dose as a covariate, put it in a column `dose` of the study, set `medication = ""` '
            f"under [columns] in the config, and use a formula such as {formula}."
        )
    suggestion = (
        f"To use the dose as a covariate, set a formula such as {formula} in the config, and "
        f'`dose = {format_toml(headers[0])}` and `medication = ""` under [columns].'
    )
    if "session" not in rows and rows.groupby("participant", observed=True)["medication"].nunique().max() > 1:
        suggestion += " The study then needs a `session` column to identify each session."
    return suggestion


def _find_synonyms(name: str, sizes: "pd.Series[int]") -> dict[str, str]:
    """Map each level to a larger one that is its plural or singular, or also names the control group."""
    synonyms = {}
    for pair in combinations(sizes.sort_values(kind="stable").index, 2):
        smaller, larger = pair
        shorter, longer = sorted(map(normalize_label, pair), key=len)
        are_controls = name == "group" and all(is_conventional_reference(name, level) for level in pair)
        if are_controls or (len(shorter) > 3 and longer == f"{shorter}s"):
            synonyms[smaller] = larger
    return synonyms
