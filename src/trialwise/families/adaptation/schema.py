"""The columns of an adaptation study, and their validation."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from trialwise.base.text import format_count, format_list
from trialwise.families.adaptation.task import AdaptationTask
from trialwise.families.adaptation.trial_arrays import DIRECTIONS, MEASURES, TRIAL_TYPES
from trialwise.io.outliers import NINES_CODES, check_gross_errors, find_outliers, find_trial_missing_codes
from trialwise.io.parsers import LabelParser, NumberParser, RawColumn
from trialwise.io.schema import Column, TrialSchema
from trialwise.io.settings import CodingSettings
from trialwise.io.text import map_categories, parse_number
from trialwise.io.trial_table import TrialTable

_TRIAL_TYPE_ALIASES = {
    "null": ("n", "null field", "null_field", "baseline", "washout", "aligned", "veridical", "none"),
    "field": ("f", "force field", "force_field", "ff", "exposure", "rotation", "rotated", "perturbed"),
    "channel": ("c", "clamp", "error clamp", "error_clamp", "error-clamp", "no feedback", "no_feedback"),
}
_TRIAL_TYPE_LABEL_PARSER = LabelParser(
    TRIAL_TYPES, {alias: level for level, aliases in _TRIAL_TYPE_ALIASES.items() for alias in aliases}
)
_DIRECTION_PARSER = LabelParser(
    DIRECTIONS, {"outward": "out", "o": "out", "back": "return", "inward": "return", "r": "return"}
)
_TRIAL_TYPE_LIST = format_list(TRIAL_TYPES)
_MIN_COLLINEARITY_TRIALS = 20


@dataclass(frozen=True)
class _TrialTypeParser:
    """Restores the label ``null``, which pandas and other programs read as missing and save as a blank."""

    def parse_column(self, cells: RawColumn) -> ExtensionArray:
        types, table, is_blank = _TRIAL_TYPE_LABEL_PARSER.parse_column(cells), cells.table, ~cells.is_present
        if is_blank.any() and "null" not in types and "perturbation" in table.columns:
            is_perturbed = np.abs(map_categories(table.columns["perturbation"], parse_number, float)) > 0
            if not (is_blank & is_perturbed).any():
                table.warning_messages.append(
                    f"`{cells.name}` is blank on {format_count(int(is_blank.sum()), 'trial')} without a "
                    "perturbation, and never `null`. They were taken as null trials, since many programs "
                    "read that word as a blank."
                )
                types[is_blank] = "null"
                return types
        table.add_error(is_blank, cells.name, "the value is missing", f"Write one of {_TRIAL_TYPE_LIST}.")
        return types


def validate_perturbations(values: pd.DataFrame, table: TrialTable, coding: CodingSettings) -> None:
    _check_perturbation_outliers(values, table, coding)
    trial_type, perturbation = values["trial_type"], values["perturbation"]
    is_missing = ((trial_type == "field") & perturbation.isna()).to_numpy()
    hint = "Fill in the field's gain or the rotation."
    table.add_error(is_missing, "perturbation", "the value is missing on a field trial", hint)
    is_perturbed_null = ((trial_type == "null") & (perturbation.abs() > 0)).to_numpy()
    message = "{} is a perturbation, but the trial is a null trial"
    table.add_error(is_perturbed_null, "perturbation", message, "Write 0, or make it a field trial.")


def _check_perturbation_outliers(values: pd.DataFrame, table: TrialTable, coding: CodingSettings) -> None:
    """Reject gross errors, since the largest perturbation sets the scale of the whole study."""
    perturbation = values["perturbation"].where(values["trial_type"] == "field").to_numpy(dtype=float)
    size, is_code = np.abs(perturbation), np.isin(perturbation, NINES_CODES)
    is_outlier = find_outliers(size, 1.5) | (is_code & (size > 1.5 * np.nanmax(size[~is_code], initial=0)))
    if is_outlier.any() and "participant" in table.columns:
        # A rare magnitude that occurs for most participants is part of the schedule.
        participants = pd.Series(table.columns["participant"].cat.codes.to_numpy())
        exposed_counts = participants.groupby(size).transform("nunique").to_numpy()
        is_outlier &= is_code | (exposed_counts <= max(participants.nunique() / 2, 1))
    message = "{} is far larger than the other perturbations, and would set the scale of the whole study"
    check_gross_errors(table, "perturbation", is_outlier, coding, message, "Correct it.")


def _check_measure_outliers(values: pd.DataFrame, table: TrialTable, coding: CodingSettings) -> None:
    message = "{} does not fit the other values, and looks like a missing-value code or a typing error"
    hint = "Correct it, or to leave it out, add `missed = {}` under [coding] in the config."
    for name in values.columns.intersection(list(MEASURES)):
        is_ignored = (values["trial_type"] == "channel") & (name == "error")
        measure = values[name].mask(is_ignored).to_numpy(dtype=float)
        # -1 is not a code here, since it is an ordinary value of a signed measure.
        is_outlier = find_trial_missing_codes(measure, NINES_CODES)
        # Simulated noise follows Student's t, whose tails have gaps of any size.
        if not table.is_simulated:
            is_outlier |= find_outliers(np.abs(measure), 4)
        check_gross_errors(table, name, is_outlier, coding, message, hint)


def _check_collinear_measures(values: pd.DataFrame, table: TrialTable) -> None:
    """Reject an error column that is a linear function of the perturbation and the adaptation."""
    rows = values[values["trial_type"] != "channel"].dropna(subset=list(MEASURES))
    if len(rows) < _MIN_COLLINEARITY_TRIALS:
        return
    predictors = np.column_stack([rows["adaptation"], rows["perturbation"].fillna(0), np.ones(len(rows))])
    residuals = rows["error"] - predictors @ np.linalg.lstsq(predictors, rows["error"])[0]
    if residuals.std() < 0.01 * rows["error"].std():
        table.errors.append(
            f"{table.format_location(int(rows.index[0]), 'error')} onward: the error follows exactly from "
            "the adaptation and the perturbation, so each reach would count twice. Ignore it with "
            '`error = ""` under [columns] in the config.'
        )


_make_measure = partial(Column, parser=NumberParser(), role="outcome", required=False, allows_blanks=True)
SCHEDULE_COLUMNS = (
    Column("trial_type", f"the kind of trial ({_TRIAL_TYPE_LIST})", _TrialTypeParser(), allows_blanks=True),
    Column(
        "perturbation",
        "the field's gain or the rotation",
        NumberParser(),
        aliases=("rotation", "field_gain", "perturbation_size"),
        allows_blanks=True,
    ),
    Column("direction", "the reach's direction (out, return)", _DIRECTION_PARSER, required=False),
)


class AdaptationSchema(TrialSchema[AdaptationTask]):
    columns = (
        *SCHEDULE_COLUMNS,
        _make_measure(
            "adaptation",
            "how far the reach compensated",
            aliases=("force_compensation", "adaptation_index", "hand_angle", "reach_deviation"),
        ),
        _make_measure(
            "error",
            "the reach's kinematic error",
            aliases=("kinematic_error", "mpe", "max_perpendicular_error"),
        ),
    )

    def validate_trials(
        self, values: pd.DataFrame, table: TrialTable, coding: CodingSettings, task: AdaptationTask
    ) -> None:
        validate_perturbations(values, table, coding)
        _check_measure_outliers(values, table, coding)
        is_channel = values["trial_type"] == "channel"
        is_measured = values.reindex(columns=list(MEASURES)).notna()
        if not is_measured.any(axis=None):
            table.errors.append(
                f"{format_list((file.name for file in table.source_files), 3)}: the columns `adaptation` and "
                "`error` are both missing or empty. Add either, or name its header under [columns] in the "
                'config: `adaptation = "its header"`.'
            )
        if is_measured.any().all():
            _check_collinear_measures(values, table)
        if count := int((is_channel & (values["perturbation"].abs() > 0)).sum()):
            table.warning_messages.append(
                f"The perturbation is ignored on {format_count(count, 'channel trial')}: the models assume "
                "that a channel clamps the error at zero."
            )
        if count := int((is_channel & is_measured["error"]).sum()):
            table.warning_messages.append(f"The error is ignored on {format_count(count, 'channel trial')}.")
