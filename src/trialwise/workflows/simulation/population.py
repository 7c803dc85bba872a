"""The participants, sessions and true parameter values of a simulated study."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.random import Generator

from trialwise.base.arrays import Floats, Mask
from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.io.text import is_missing, normalize_header, normalize_label, to_column_name
from trialwise.spec.model import Parameter
from trialwise.spec.parameters import ParameterSet, describe_unsampled_parameter
from trialwise.spec.settings import SimulationSettings, TrueValues

# A comma separates two conditions only before `name=`, so a level may contain one.
_CONDITION_SEPARATOR_PATTERN = re.compile(r",(?=\s*\w+\s*=)")


def count_sessions(settings: SimulationSettings) -> int:
    """Count the sessions, or the blocks if they are simulated separately."""
    participant_count = sum(group.participants for group in settings.groups.values())
    return participant_count * settings.sessions * (settings.blocks or 1)


def get_factor_levels(settings: SimulationSettings) -> dict[str, list[str]]:
    states = [state for group in settings.groups.values() for order in group.medication for state in order]
    levels_by_factor = {
        "group": list(settings.groups),
        "medication": list(dict.fromkeys(states)),
        "session": [str(session + 1) for session in range(settings.sessions)],
        "block": [str(block + 1) for block in range(settings.blocks or 0)],
    }
    return {factor: levels for factor, levels in levels_by_factor.items() if levels}


def validate_population(settings: SimulationSettings, reserved_names: Collection[str]) -> list[str]:
    """Return errors in the labels, medication orders and covariates, which must avoid ``reserved_names``."""
    errors = []
    # Each label must survive a round trip through the study file.
    for factor, labels in get_factor_levels(settings).items():
        labels_by_key: dict[str, str] = {}
        for label in labels:
            if is_missing(label.strip()):
                errors.append(f"[simulation] has the {factor} {label!r}, which reads as a blank. Rename it.")
            elif (first_label := labels_by_key.setdefault(normalize_label(label), label)) != label:
                errors.append(
                    f"[simulation] has the {factor} labels {first_label!r} and {label!r}, which read as the "
                    "same. Spell them identically, or rename one."
                )
    errors += [
        f"Config setting `simulation.groups.{name}.medication`: each order needs one state per session, "
        f"{settings.sessions} in all, but [{format_list(order)}] has {len(order)}. Correct it, or `sessions`."
        for name, group in settings.groups.items()
        for order in group.medication
        if len(order) != settings.sessions
    ]
    used_headers = {normalize_header(name) for name in reserved_names}
    for name in settings.covariates:
        if normalize_header(name) in used_headers:
            errors.append(f"The covariate `{name}` in [simulation] has another column's name. Rename it.")
        elif not name.isidentifier() or name != to_column_name(name):
            errors.append(
                f"The covariate `{name}` in [simulation] needs a name that a formula can use: lower-case "
                "letters, digits and underscores, beginning with a letter."
            )
        used_headers.add(normalize_header(name))
    return errors


def build_session_labels(settings: SimulationSettings) -> pd.DataFrame:
    """Build the participant and factor columns, with one row per session or block. Ids span the groups."""
    participants = [
        (name, group.medication[index % len(group.medication)] if group.medication else None)
        for name, group in settings.groups.items()
        for index in range(group.participants)
    ]
    digit_count = max(2, len(str(len(participants))))
    rows = [
        (f"P{number:0{digit_count}}", group, order[session] if order else None, str(session + 1))
        for number, (group, order) in enumerate(participants, 1)
        for session in range(settings.sessions)
    ]
    table = pd.DataFrame(rows, columns=["participant", "group", "medication", "session"], dtype="str")
    if settings.blocks:
        table = table.merge(pd.DataFrame({"block": get_factor_levels(settings)["block"]}), how="cross")
    return table[["participant", *get_factor_levels(settings)]]


def draw_participants(settings: SimulationSettings, labels: pd.DataFrame, rng: Generator) -> pd.DataFrame:
    """Draw each participant's covariates, rounded to a hundredth of their SD or finer."""
    participants = labels[["participant", "group"]].drop_duplicates(ignore_index=True)
    for name, covariate in settings.covariates.items():
        decimals = 2 - int(np.floor(np.log10(covariate.sd)))
        participants[name] = rng.normal(covariate.mean, covariate.sd, len(participants)).round(decimals)
    return participants


def _match_effect_sessions(effect: str, settings: SimulationSettings, labels: pd.DataFrame) -> Mask:
    """Select the sessions that meet every condition of an effect such as "group=PD, session=2"."""
    levels, is_match = get_factor_levels(settings), np.ones(len(labels), dtype=bool)
    for condition in _CONDITION_SEPARATOR_PATTERN.split(effect):
        factor, _, level = (part.strip() for part in condition.partition("="))
        if level not in levels.get(factor, ()):
            choices = format_list((f'"{name}={value}"' for name in levels for value in levels[name]), 12)
            raise InputError(f'the study has no "{condition.strip()}". Choose from {choices}.')
        is_match &= (labels[factor] == level).to_numpy()
    if not is_match.any():
        raise InputError(f'no session is "{effect}". Correct the effect, or the groups.')
    return is_match


def _get_true_median(parameter: Parameter, spec: TrueValues) -> float:
    return parameter.typical_value if spec.median is None else spec.median


def _validate_true_parameter(
    parameter: Parameter, settings: SimulationSettings, labels: pd.DataFrame
) -> list[str]:
    spec, errors = settings.parameters.get(parameter.name, TrueValues()), []
    lower, upper = parameter.bounds or (-np.inf, np.inf)
    if not lower < (median := _get_true_median(parameter, spec)) < upper:
        errors.append(
            f"the median is {median:g}, but must lie strictly between {lower:g} and {upper:g}. "
            "Set `median`, or fix the parameter under [fixed]."
        )
    for effect in spec.effects | spec.effect_sds:
        try:
            _match_effect_sessions(effect, settings, labels)
        except InputError as error:
            errors.extend(error.errors)
    errors += [
        f"`slopes` names `{name}`. Add that under [simulation.covariates], or correct it."
        for name in spec.slopes
        if name not in settings.covariates
    ]
    return [f"Config setting `simulation.parameters.{parameter.name}`: {message}" for message in errors]


def validate_true_parameters(settings: SimulationSettings, parameters: ParameterSet) -> list[str]:
    """Return the errors in ``[simulation.parameters]``."""
    errors, labels = [], build_session_labels(settings)
    for name in settings.parameters:
        if name in parameters.fixed:
            errors.append(
                f"[simulation.parameters] describes `{name}`, which is fixed at {parameters.fixed[name]:g}. "
                "Remove it there, or list it in `free` and not under [fixed]."
            )
        elif name not in parameters.names:
            reason = describe_unsampled_parameter(parameters.model, name)
            errors.append(f"[simulation.parameters] names `{name}`, {reason}")
    for parameter in parameters.free:
        errors += _validate_true_parameter(parameter, settings, labels)
    return errors


def draw_true_values(
    settings: SimulationSettings,
    parameters: ParameterSet,
    labels: pd.DataFrame,
    participants: pd.DataFrame,
    rng: Generator,
) -> Floats:
    """Draw the free parameters on their natural scale, with one row per row of ``labels``."""
    indices = pd.Index(participants["participant"]).get_indexer(pd.Index(labels["participant"]))
    sd_ratio = np.array([settings.groups[group].sd_ratio for group in participants["group"]])
    specs = [settings.parameters.get(name, TrueValues()) for name in parameters.names]
    medians = np.array(list(map(_get_true_median, parameters.free, specs)))
    eta = np.tile(parameters.to_eta(medians), (len(labels), 1))
    # Each parameter has its own stream, so that changing its settings does not change the other parameters.
    for column, spec, stream in zip(eta.T, specs, rng.spawn(len(specs)), strict=True):
        column += (spec.sd * sd_ratio * stream.standard_normal(len(participants)))[indices]
        for effect, size in spec.effects.items():
            column += size * _match_effect_sessions(effect, settings, labels)
        for effect, sd in sorted(spec.effect_sds.items()):
            random_effects = sd * stream.standard_normal(len(participants))[indices]
            column += random_effects * _match_effect_sessions(effect, settings, labels)
        for name, slope in spec.slopes.items():
            covariate = settings.covariates[name]
            column += slope * (participants[name].to_numpy()[indices] - covariate.mean) / covariate.sd
    return parameters.to_values(eta)
