"""Build a validated Study from a table of text cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.base.arrays import Mask
from trialwise.base.errors import InputError
from trialwise.io.columns import infer_task, read_trial_values, resolve_configured_headers
from trialwise.io.participant_columns import check_covariate_values, read_covariate, read_ids
from trialwise.io.raw_table import RawTable
from trialwise.io.trial_table import TrialTable
from trialwise.spec.config import Config
from trialwise.spec.design.formula import parse_formula_columns
from trialwise.spec.family import AnyFamily
from trialwise.study import exclusions, indexing
from trialwise.study.medication import join_session_columns, join_sessions_files
from trialwise.study.onsets import read_onsets, select_onset_columns
from trialwise.study.participants import join_participant_column, match_participants, read_participant_values
from trialwise.study.provenance import assign_trial_indices, build_input_rows
from trialwise.study.quality_checks import check_levels, describe_anomalies
from trialwise.study.study import Study


def build_study(
    table: TrialTable,
    participant_table: TrialTable | None,
    session_tables: Sequence[RawTable],
    family: AnyFamily,
    covariates: Sequence[str],
    config: Config,
    compares_groups: bool,
) -> Study:
    """Build the study, collecting all errors before raising. ``session_tables`` are BIDS sessions files."""
    coding, full_table = config.coding, table
    try:
        task = family.task_class.parse(config.task, "task")
    except InputError as error:
        table.errors.extend(error.errors)
        task = family.task_class.model_construct()
    table, participant_table, all_rows, is_included, exclusion_table = _select_included_rows(
        table, participant_table, session_tables, config
    )
    rows = all_rows.copy()
    if not is_included.all():
        table, ids = table.select_rows(is_included), pd.Categorical(all_rows["participant"])[is_included]
        rows = indexing.read_factors(table, ids.remove_unused_categories(), coding)
    indexing.check_factors(table, rows, coding)
    for name in ("group", "medication"):
        if compares_groups and name in rows:
            simulated_levels = config.simulation.groups if config.simulation and name == "group" else ()
            check_levels(table, rows, all_rows, name, coding, simulated_levels)
    unit_type = "session" if coding.pool_blocks else family.unit
    unit_columns = indexing.get_unit_columns(rows, unit_type)
    if "trial" in table.columns:
        trial = indexing.read_trial_numbers(table, rows, unit_type, coding)
        order = indexing.compute_trial_order(table, rows.assign(trial=trial), unit_type, coding)
    task = infer_task(table, family.schema, coding, task)
    values = read_trial_values(table, family.schema, coding, task)

    factors = list(rows.columns)
    predictor_cells = {name: table.columns[name] for name in (*factors, *covariates) if name in table.columns}
    predictor_table = replace(table, columns=predictor_cells)
    all_tables = [predictor_table] if participant_table is None else [predictor_table, participant_table]
    for name in (name for name in covariates if name in table.columns):
        if name == "trial" or name in values:
            table.errors.append(f"The formula names `{name}`, which varies by trial. Remove that term.")
            continue
        error_count = len(table.errors)
        rows[name] = read_covariate(table, name, coding)
        if len(table.errors) == error_count:
            hint = f"A covariate has one value per {family.unit}: correct it."
            indexing.fill_group_constant(table, rows, name, unit_columns, hint)
            if not isinstance(rows[name].dtype, pd.CategoricalDtype):
                check_covariate_values(table, name, rows[name].to_numpy(), coding, all_tables)
            elif compares_groups:
                check_levels(table, rows, rows, name, coding)
    participant_index = indexing.compute_group_index(rows, ["participant"])
    participants = rows.iloc[indexing.find_first_rows(participant_index)]
    participants = participants.filter(["participant", "group"]).reset_index(drop=True)
    if participant_table is not None:
        ids = pd.Categorical(participants["participant"])
        measures = read_participant_values(participant_table, ids, config, predictor_table, compares_groups)
        participants = pd.concat([participants, measures], axis=1)
    table.raise_if_invalid()
    is_missed = family.schema.find_missed_trials(values)
    onsets = read_onsets(table, select_onset_columns(covariates), rows, order, is_missed, config)
    table.raise_if_invalid()

    unit_index = indexing.compute_group_index(rows, unit_columns)
    first_rows = indexing.find_first_rows(unit_index)
    unit_factors = [name for name in factors if name != "block" or name in unit_columns]
    units = rows[unit_factors].iloc[first_rows].reset_index(drop=True)
    for name in covariates:
        if name in rows:
            units[name] = rows[name].array[first_rows]
        else:
            units[name] = participants[name].array[participant_index[first_rows]]
    trials = pd.concat([rows.filter(["block"]).assign(trial=trial), values.assign(**onsets)], axis=1)
    trials.insert(0, "unit", unit_index)
    non_nullable = ["trial", *(column.name for column in family.schema.columns if column.role == "stimulus")]
    dtypes = {name: "int64" for name in trials.select_dtypes("Int64") if name in non_nullable}
    input_rows = build_input_rows(full_table, all_rows)
    study = Study(
        family=family,
        units=exclusions.drop_unused_levels(units),
        trials=trials.astype(dtypes).iloc[order].reset_index(drop=True),
        participants=exclusions.drop_unused_levels(participants),
        exclusions=exclusion_table,
        task=task,
        simulated=config.simulated or table.is_simulated,
        inputs=assign_trial_indices(input_rows, np.flatnonzero(is_included)[order]),
    )
    study = exclusions.apply_exclusion_criteria(study, config.exclude)
    return replace(study, notes=(*table.warning_messages, *study.notes, *describe_anomalies(study)))


def _select_included_rows(
    table: TrialTable, participants: TrialTable | None, session_tables: Sequence[RawTable], config: Config
) -> tuple[TrialTable, TrialTable | None, pd.DataFrame, Mask, pd.DataFrame]:
    """Join the participants table, and apply ``[exclude]`` so that errors in excluded rows are not raised.

    Returns both tables, the factors of every row, the mask of included rows, and the exclusions.
    """
    coding, exclude = config.coding, config.exclude
    ids = read_ids(table, coding)
    is_excluded_id = exclusions.find_excluded_participants(table, ids, exclude)
    is_excluded_block = exclusions.find_excluded_blocks(table, exclude)
    is_included = ~is_excluded_id & ~is_excluded_block
    if not is_included.any():
        raise InputError(*table.errors, "[exclude] leaves nothing to analyse. Relax it in the config.")
    medication_header = resolve_configured_headers(config.columns, ["medication"]).get("medication")
    table = join_sessions_files(table, session_tables, ids, is_included, medication_header, coding)
    if participants is not None:
        included_ids = list(ids[is_included].remove_unused_categories().categories)
        participants = match_participants(participants, list(ids.categories), included_ids)
        # A `medication` column often lists drugs, so it is joined here only if the formula names it.
        predictors = [name for name in parse_formula_columns(config.formula) if name in participants.columns]
        shared_names = [name for name in predictors if name in table.columns or name == "medication"]
        joined_columns = {
            name: join_participant_column(table, participants, name, ids, is_included, coding)
            for name in dict.fromkeys(["group", *shared_names])
            if name in participants.columns and name != "participant"
        }
        table = replace(table, columns=table.columns | joined_columns)
        if medication_header != "":
            table = join_session_columns(table, participants, ids, is_included, coding)
    factor_table = table if is_included.all() else replace(table, errors=[], warning_messages=[])
    rows = indexing.read_factors(factor_table, ids, coding)
    reason = "listed in [exclude] blocks" if exclude.only_blocks is None else "not a block asked for"
    counts = [
        exclusions.count_exclusions(rows[is_excluded_id], [], "listed in [exclude] participants"),
        exclusions.count_exclusions(rows[is_excluded_block & ~is_excluded_id], ["session", "block"], reason),
    ]
    return table, participants, rows, is_included, pd.concat(counts, ignore_index=True)
