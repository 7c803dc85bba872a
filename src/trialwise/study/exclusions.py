"""Apply the config's ``[exclude]`` table, and record the reason for each exclusion."""

from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.base.arrays import Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_count, format_list
from trialwise.io.levels import sort_levels
from trialwise.io.participant_columns import match_ids, normalize_id
from trialwise.io.settings import ExcludeSettings
from trialwise.io.text import map_categories, normalize_label, to_cell_text
from trialwise.io.trial_table import TrialTable
from trialwise.study.indexing import format_unit_label
from trialwise.study.provenance import assign_trial_indices, get_input_indices
from trialwise.study.study import Study

_EXCLUSION_LABEL_COLUMNS = ["participant", "group", "session", "block"]


def find_excluded_participants(table: TrialTable, ids: pd.Categorical, exclude: ExcludeSettings) -> Mask:
    """Mask the rows of the listed ids. An unknown id is a warning, or an error if it resembles another."""
    # An unknown id is allowed, because a file that `check` wrote no longer has the excluded ids.
    names = [to_cell_text(name) for name in exclude.participants]
    matches = match_ids(names, ids.categories)
    similar_ids = {normalize_id(label): label for label in set(ids.categories) - set(matches.values())}
    for name in (name for name in names if name not in matches):
        if (similar_id := similar_ids.get(normalize_id(name))) is not None:
            table.errors.append(
                f"Config setting `exclude.participants`: the study has no id {name!r}, but it has "
                f"{similar_id!r}. Write the id in quotes as the study spells it, or remove it."
            )
        else:
            table.warning_messages.append(f"[exclude] lists {name!r}, who is not in the study.")
    return ids.isin(list(matches.values()))


def find_excluded_blocks(table: TrialTable, exclude: ExcludeSettings) -> Mask:
    cells = table.columns.get("block")
    present_keys = set() if cells is None else set(map(normalize_label, cells.cat.categories))
    excluded = {normalize_label(to_cell_text(block)): block for block in exclude.blocks}
    table.warning_messages.extend(
        f"[exclude] lists the block {block!r}, which is not in the study."
        for key, block in excluded.items()
        if key not in present_keys
    )
    if exclude.only_blocks is not None:
        requested = {normalize_label(to_cell_text(block)): block for block in exclude.only_blocks}
        if missing_blocks := [block for key, block in requested.items() if key not in present_keys]:
            raise InputError(
                f"The study has no block {format_list(missing_blocks)}, which was requested. "
                f"Its blocks are: {format_list(sort_levels(present_keys)) or 'none'}."
            )
        excluded |= {key: key for key in present_keys - set(requested)}
    if "practice" in present_keys - set(excluded):
        table.warning_messages.append(
            'The block `practice` is analysed. `blocks = ["practice"]` under [exclude] drops it.'
        )
    if cells is None:
        return np.zeros(len(table), dtype=bool)
    return map_categories(cells, lambda label: normalize_label(label) in excluded)


def _build_exclusion_rows(labels: pd.DataFrame, trial_counts: object, reasons: object) -> pd.DataFrame:
    rows = labels.reindex(columns=_EXCLUSION_LABEL_COLUMNS).astype("str")
    rows = rows.assign(trials=trial_counts, reason=reasons)  # type: ignore[arg-type]
    return rows.astype({"trials": "int64", "reason": "str"}).reset_index(drop=True)


def count_exclusions(rows: pd.DataFrame, by: list[str], reason: str) -> pd.DataFrame:
    """Count the excluded ``rows`` by participant and by those columns of ``by`` that they have."""
    keys = ["participant", *(name for name in by if name in rows)]
    grouped = rows.groupby(keys, observed=True, dropna=False)
    labels = grouped.size().rename("trials").reset_index()
    if "group" in rows:
        labels["group"] = grouped["group"].first().array
    return _build_exclusion_rows(labels, labels["trials"], reason)


def apply_exclusion_criteria(study: Study, exclude: ExcludeSettings) -> Study:
    """Drop the units without any response, with too few trials or rule changes, or with too many misses."""
    unit_index = study.trials["unit"].to_numpy()
    trial_counts = np.bincount(unit_index)
    missed_counts = np.bincount(unit_index[study.is_missed], minlength=len(trial_counts))
    reasons: list[list[str]] = [[] for _ in trial_counts]
    if exclude.min_trials is not None:
        for unit in np.flatnonzero(trial_counts < exclude.min_trials):
            count = format_count(int(trial_counts[unit]), "trial")
            reasons[unit].append(f"{count}, fewer than {exclude.min_trials}")
    if exclude.max_missed is not None:
        for unit in np.flatnonzero(missed_counts / trial_counts > exclude.max_missed):
            count = f"{missed_counts[unit]} of {trial_counts[unit]} trials"
            reasons[unit].append(f"{count} missed, a share above {exclude.max_missed:g}")
    # A unit without responses has its prior as posterior, yet would count in the sample size.
    has_response = study.trials.filter(study.family.schema.recorded_columns).notna().any(axis=1).to_numpy()
    is_empty = np.bincount(unit_index[has_response], minlength=len(trial_counts)) == 0
    if is_empty.all():
        raise InputError(
            "No trial has a response that the model can score. Check the response column, and `missed` "
            "under [coding] in the config."
        )
    if empty_units := [unit for unit in np.flatnonzero(is_empty) if not reasons[unit]]:
        for unit in empty_units:
            reasons[unit].append("no response on any trial")
        labels = study.unit_labels.drop(columns="group", errors="ignore")
        names = format_list((format_unit_label(labels.iloc[unit]) for unit in empty_units), 5)
        study = replace(study, notes=(*study.notes, f"Excluded, with no response on any trial: {names}."))
    if exclude.min_rule_changes is not None:
        change_counts = _count_rule_changes(study, is_required=~np.array(list(map(bool, reasons))))
        for unit in np.flatnonzero(change_counts < exclude.min_rule_changes):
            count = format_count(int(change_counts[unit]), "rule change")
            reasons[unit].append(f"{count}, fewer than {exclude.min_rule_changes}")
    is_excluded = np.array(list(map(bool, reasons)))
    if not is_excluded.any():
        return study
    if is_excluded.all():
        example = int(is_empty.argmin())
        raise InputError(
            f"[exclude] leaves nothing to analyse. {format_unit_label(study.unit_labels.iloc[example])}, "
            f"for example, has {reasons[example][0]}. Relax it in the config."
        )
    if "session" not in study.units and "medication" in study.units:
        # No other column of the exclusions table identifies the session.
        for unit_reasons, state in zip(reasons, study.units["medication"], strict=True):
            if unit_reasons and pd.notna(state):
                unit_reasons[0] = f"medication {state}: {unit_reasons[0]}"
    joined_reasons = ["; ".join(unit_reasons) for unit_reasons in reasons if unit_reasons]
    rows = _build_exclusion_rows(study.unit_labels[is_excluded], trial_counts[is_excluded], joined_reasons)
    exclusions = pd.concat([study.exclusions, rows], ignore_index=True)
    return replace(select_units(study, ~is_excluded), exclusions=exclusions)


def select_units(study: Study, mask: Mask) -> Study:
    """Return the study with only the units in ``mask``, renumbered from 0."""
    unit_index, units, inputs = study.trials["unit"].to_numpy(), study.units[mask], study.inputs
    trials = study.trials.assign(unit=(np.cumsum(mask) - 1)[unit_index])[mask[unit_index]]
    participants = study.participants[study.participants["participant"].isin(units["participant"])]
    if inputs is not None:
        inputs = assign_trial_indices(inputs, get_input_indices(inputs)[mask[unit_index]])
    return replace(
        study,
        inputs=inputs,
        units=drop_unused_levels(units),
        trials=drop_unused_levels(trials, columns=["block"]),
        participants=drop_unused_levels(participants),
    )


def _count_rule_changes(study: Study, is_required: Mask) -> np.ndarray:
    scores = study.family.compute_scores(study.trials, study.task)
    if "rule_changes" not in scores:
        raise InputError(f"{study.family.name.capitalize()} has no rule changes. Remove `min_rule_changes`.")
    counts = scores["rule_changes"].reindex(study.units.index).to_numpy(dtype=float, na_value=np.nan)
    if len(unknown_units := np.flatnonzero(np.isnan(counts) & is_required)):
        labels = format_list((format_unit_label(study.unit_labels.iloc[unit]) for unit in unknown_units), 3)
        raise InputError(
            "Config setting `exclude.min_rule_changes`: the number of rule changes cannot be known for "
            f"{labels}. Add a `rule` column to the study, describe the `schedule` under [task] if it fixes "
            "when the rule changes, or remove the setting."
        )
    return counts


def drop_unused_levels(frame: pd.DataFrame, columns: list[str] | None = None) -> pd.DataFrame:
    """Reset the index, and remove the unused levels of ``columns`` (by default, of all categoricals)."""
    names = [name for name in frame.select_dtypes("category") if columns is None or name in columns]
    categoricals = {str(name): frame[name].cat.remove_unused_categories() for name in names}
    return frame.assign(**categoricals).reset_index(drop=True)
