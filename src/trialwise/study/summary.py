"""Summaries of a study's size."""

import numpy as np
import pandas as pd

from trialwise.base.text import format_count
from trialwise.study.study import Study


def summarize_study(study: Study) -> str:
    name = f"Simulated {study.family.name}" if study.simulated else study.family.name.capitalize()
    tables = {"participant": study.participants, study.family.unit: study.units, "trial": study.trials}
    return f"{name} study: {', '.join(format_count(len(table), noun) for noun, table in tables.items())}."


def summarize_by_group(study: Study) -> pd.DataFrame:
    """Count the included and excluded data by group. A completely excluded group still has a row."""
    unit_index = study.trials["unit"].to_numpy()
    has_groups = "group" in study.units
    units = study.units[["participant"]].assign(
        group=study.units["group"] if has_groups else "all",
        trials=np.bincount(unit_index),
        missed=np.bincount(unit_index[study.is_missed], minlength=len(study.units)),
    )
    included = units.groupby("group", observed=True).agg(
        participants=("participant", "nunique"),
        **{f"{study.family.unit}s": ("trials", "size")},
        trials=("trials", "sum"),
        missed=("missed", "sum"),
    )
    included.index = included.index.astype("str")
    exclusions, ids = study.exclusions, study.exclusions["participant"]
    exclusions = exclusions.assign(
        participant=ids.mask(ids.isin(study.participants["participant"])),
        group=exclusions["group"].fillna("unknown") if has_groups else "all",
    )
    excluded = exclusions.groupby("group").agg(
        excluded_people=("participant", "nunique"), excluded_trials=("trials", "sum")
    )
    table = pd.concat([included, excluded], axis=1)
    return table.fillna(0).astype("int64").rename_axis("group").reset_index()


def summarize_by_cell(study: Study) -> pd.DataFrame:
    """Count participants by group, medication and session. The result is empty if only groups differ."""
    factors = [name for name in ("group", "medication", "session") if name in study.units]
    if factors in ([], ["group"]):
        return pd.DataFrame()
    cells = study.units.groupby(factors, observed=True, dropna=False)["participant"]
    return cells.nunique().rename("participants").reset_index()


def compute_unit_scores(study: Study) -> pd.DataFrame:
    """Compute the family's scores and trial counts, with the rows of ``Study.units``."""
    return study.family.compute_scores(study.trials, study.task).reindex(range(len(study.units)))
