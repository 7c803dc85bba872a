"""Reading new participants' trials with the model of the norms, and coding them in its design."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.registry import load_config
from trialwise.io.discovery import StudySource, TableSource
from trialwise.io.text import normalize_label, to_cell_text
from trialwise.spec.config import Config, ConfigSource
from trialwise.spec.design.cells import format_cell_label
from trialwise.study.exclusions import select_units
from trialwise.study.plan import Plan
from trialwise.workflows.inputs import build_plan, read_study
from trialwise.workflows.norms.norms import Norms

MAX_PARTICIPANTS, MAX_UNITS = 500, 24
_TEMPORAL_FACTORS = ("session", "block")
# Limits on a covariate's absolute z-score in the reference group.
_EXTRAPOLATION_Z_THRESHOLD, _MAX_COVARIATE_Z = 3, 30


@dataclass(frozen=True)
class NewParticipant:
    """One participant's plan. ``design_matrix`` has a row per unit, in the design of the norms."""

    plan: Plan
    design_matrix: Floats
    warning_messages: tuple[str, ...]

    @property
    def name(self) -> str:
        return str(self.plan.study.units["participant"].iloc[0])

    @cached_property
    def unit_labels(self) -> list[str]:
        """The label of each unit, such as "session 2 (on)"."""
        labels = []
        for _, unit in self.plan.study.unit_labels.iterrows():
            levels, state = unit.filter(_TEMPORAL_FACTORS).dropna(), unit.dropna().get("medication")
            timing = format_cell_label(dict(levels)) if len(levels) else ""
            labels.append(f"{timing} ({state})" if timing and state else timing or state or "this session")
        return labels

    @property
    def unit_pairs(self) -> list[tuple[int, int]]:
        """The (earlier, later) indices of the units that are the same block of consecutive sessions."""
        units = self.plan.study.units
        blocks = units["block"] if "block" in units else np.zeros(len(units))
        previous = pd.Series(units.index).groupby(blocks, observed=True).shift().dropna()
        return [(int(first), int(second)) for first, second in zip(previous, previous.index, strict=True)]


def _build_scoring_config(norms: Norms, config_source: ConfigSource) -> Config:
    """Combine the model of the norms with the user's settings for the study file and the task."""
    stored, user = norms.config, load_config(config_source)
    if user.model is not None and user.model.strip().lower() != stored.model:
        raise InputError(
            f"The config names {user.model}, but the norms are of {stored.model}. Remove `model`."
        )
    # A study's config lists the ids that it excludes, which must not appear in another participant's report.
    exclude = user.exclude.model_dump(exclude_unset=True, exclude={"participants"})
    predictors = (*norms.design.factors, *norms.design.covariates)
    names = [name for name in predictors if name not in _TEMPORAL_FACTORS]
    overrides = {
        "method": "individual",
        "formula": "~ " + " + ".join(["1", *names]) if names else None,
        "simulated": user.simulated,
        "columns": user.columns,
        "coding": user.coding.model_copy(update=stored.coding.model_dump(exclude_defaults=True)),
        "exclude": stored.exclude.model_copy(update=exclude),
        "task": stored.task | user.task,
    }
    return stored.model_copy(update=overrides)


def read_new_participants(
    norms: Norms, source: StudySource, config_source: ConfigSource, participants: TableSource | None
) -> Plan:
    """Read and validate the trials to score, and build one plan for all of their participants."""
    config = _build_scoring_config(norms, config_source)
    try:
        study = read_study(source, config, participants, compares_groups=False)
    except InputError as error:
        if config.formula is None:
            raise
        # The errors may refer to the formula, which the user did not write.
        raise InputError(f"{error}\nThe norms' formula is `{config.formula}`.") from None
    if len(study.participants) > MAX_PARTICIPANTS:
        raise InputError(f"At most {MAX_PARTICIPANTS} participants can be scored at once. Split the file.")
    if study.units.groupby("participant", observed=True).size().max() > MAX_UNITS:
        raise InputError(
            f"At most {MAX_UNITS} {study.family.unit}s per participant can be scored. Split the file."
        )
    if changed_keys := [key for key, value in norms.config.task.items() if config.task[key] != value]:
        message = f"The config's [task] differs from the norms' in {format_list(changed_keys)}."
        study = replace(study, notes=(*study.notes, message))
    # The reference sample is simulated on these trials, so reject an unknown schedule before compiling.
    study.task.encode_schedule(study.trials, True)
    plan = build_plan(study, config)
    if names := sorted({*plan.parameters.names} ^ {*norms.parameters.names}):
        raise InputError(
            "These trials and the norms differ in the measures that determine whether the model has "
            f'{format_list(names)}. Add the missing column, or set an extra one to "" under [columns].'
        )
    # Options that were resolved from the reference study must not be resolved again from this one.
    return replace(plan, options=plan.model.options.parse(config.options, "options"))


def _find_level_index(label: str | float | None, levels: list[str]) -> int | None:
    keys = [normalize_label(level) for level in levels]
    key = None if pd.isna(label) else normalize_label(to_cell_text(str(label)))
    return keys.index(key) if key in keys else None


def _match_temporal_levels(
    name: str, units: pd.DataFrame, levels: list[str], messages: list[str]
) -> list[str]:
    """Match sessions or blocks by label. An unknown label takes the next level, or else the last."""
    if name not in units:
        if name == "session" and "medication" in units and units["medication"].nunique() > 1:
            raise InputError("The norms depend on the session, so add a `session` column with their order.")
        messages.append(f"No {name} is given, so the norms of {name} {levels[0]} were used.")
        return [levels[0]] * len(units)
    labels, matches = units[name].drop_duplicates().sort_values(), dict[str, str]()
    index = last_inferred_index = -1
    for label in labels:
        exact_index = _find_level_index(label, levels)
        # The order is ambiguous under another numbering, or if a later label contradicts an inferred level.
        is_other_numbering = not matches and all(str(text).isdecimal() for text in (label, *levels))
        if is_other_numbering if exact_index is None else exact_index <= last_inferred_index:
            raise InputError(
                f"Participant {units['participant'].iloc[0]} has {name} {format_list(labels)}, which cannot "
                f"be matched to the norms' {format_list(levels)}. Use those labels in the `{name}` column."
            )
        if exact_index is None:
            index = last_inferred_index = min(index + 1, len(levels) - 1)
            level = levels[index]
            messages.append(f"The norms have no {name} {label}, so those of {name} {level} were used.")
        else:
            index = exact_index
        matches[label] = levels[index]
    return [matches[label] for label in units[name]]


def _build_new_participant(norms: Norms, plan: Plan) -> NewParticipant:
    units, messages = plan.study.units, list[str]()
    rows, subject = pd.DataFrame(index=units.index), f"participant {units['participant'].iloc[0]}"
    for name, levels in norms.design.factors.items():
        if name in _TEMPORAL_FACTORS:
            rows[name] = _match_temporal_levels(name, units, levels, messages)
            continue
        indices = [_find_level_index(label, levels) for label in units.get(name, [None])]
        if None in indices:
            raise InputError(
                f"The norms depend on `{name}`, so {subject} needs one of its levels: {format_list(levels)}."
            )
        rows[name] = [levels[index] for index in indices if index is not None]
    for name, scale in norms.design.covariates.items():
        if not pd.api.types.is_numeric_dtype(units[name]) or units[name].isna().any():
            raise InputError(f"The norms depend on `{name}`, so {subject} needs a number in that column.")
        rows[name] = units[name]
        z_score = (units[name] - scale.mean).abs().max() / scale.sd
        distance = f"SDs from the group's mean of {scale.mean:g}"
        if z_score > _MAX_COVARIATE_Z:
            raise InputError(
                f"`{name}` of {subject} is {z_score:.3g} {distance}. Check the value and its unit."
            )
        if z_score > _EXTRAPOLATION_Z_THRESHOLD:
            messages.append(f"`{name}` is {z_score:.1f} {distance}, so the norms are extrapolated.")
    return NewParticipant(plan, norms.design.build_design_matrix(rows), tuple(messages))


def iterate_new_participants(norms: Norms, plan: Plan) -> Iterator[NewParticipant]:
    ids = plan.study.units["participant"]
    for participant_id in ids.unique():
        study = select_units(plan.study, (ids == participant_id).to_numpy())
        yield _build_new_participant(norms, replace(plan, study=study))
