"""The JSON schema of a norms file, which has no participant-level data. See docs/norms.md."""

import json
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.io.checksums import ChecksumError, add_checksum_field, verify_checksum_field

FILE_KIND: Final = "trialwise norms"
# Format 2 is format 1 with a required checksum.
FORMAT_VERSION: Final = 2
MAX_FILE_BYTES = 50_000_000
# The other fields of a config may name participants, sheets or files.
STORED_CONFIG_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("model", "own_model", "free", "fixed", "bounds", "options", "task"), True),
    "coding": {"pool_blocks"},
    "exclude": {"blocks", "only_blocks"},
}

# The bounds exceed any real value, and their squares do not overflow.
type BoundedFloat = Annotated[float, Field(ge=-1e9, le=1e9)]


class CovariateScale(Settings):
    mean: float
    sd: PositiveFloat


class ReferenceRange(Settings):
    """Percentiles of one parameter's true values among the group's members, in one design cell."""

    cell: str
    parameter: str
    p5: float
    p25: float
    median: float
    p75: float
    p95: float


class NormsRecord(Settings):
    """The content of a norms file. The aliases are the stored keys.

    Attributes
    ----------
    terms : list of tuple of str
        The within-group terms, intercept first. With ``factors`` and ``covariates``, they define the design.
    constant_factors : dict
        The level of each factor that does not vary within the group.
    coefficients, random_effects_matrix, random_effect_sds : nested lists
        The arrays of ``ReferencePopulation``.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind: Literal["trialwise norms"]
    format: Literal[1, 2]
    trialwise_version: str
    group: str
    participant_count: Annotated[PositiveInt, Field(alias="participants")]
    mean_trial_count: Annotated[PositiveInt, Field(alias="mean_trials")]
    simulated: bool
    converged: bool
    warning_messages: Annotated[list[str], Field(alias="notes")]
    settings: dict[str, Any]
    parameter_names: Annotated[list[str], Field(alias="parameters")]
    ranges: list[ReferenceRange]
    terms: list[tuple[str, ...]]
    factors: dict[str, Annotated[list[str], Field(min_length=2)]]
    covariates: dict[str, CovariateScale]
    constant_factors: Annotated[dict[str, str], Field(alias="constant")]
    coefficients: list[list[list[BoundedFloat]]]
    random_effects_matrix: Annotated[list[list[BoundedFloat]], Field(alias="own_codes")]
    random_effect_sds: Annotated[list[list[list[BoundedFloat]]], Field(alias="own_sds")]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        widths = {name: len(levels) - 1 for name, levels in self.factors.items()}
        widths |= dict.fromkeys(self.covariates, 1)
        if {name for term in self.terms for name in term} != widths.keys() or "group" in widths:
            raise ValueError("its terms do not match its factors and covariates")
        if any(len(set(levels)) < len(levels) for levels in self.factors.values()):
            raise ValueError("a factor has a duplicate level")
        column_count = sum(np.prod([widths[name] for name in term]) for term in self.terms)
        draw_count, effect_count = len(self.coefficients), np.shape(self.random_effects_matrix)[-1]
        if (
            np.shape(self.coefficients) != (draw_count, column_count, len(self.parameter_names))
            or np.shape(self.random_effects_matrix) != (column_count, effect_count)
            or np.shape(self.random_effect_sds) != (draw_count, effect_count, len(self.parameter_names))
        ):
            raise ValueError("its draws do not match its terms and parameters")
        return self

    def to_json(self) -> str:
        """Serialize with one line per field, so that a user can inspect the file."""
        fields = add_checksum_field(self.model_dump(mode="json"))
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items()]
        return "{\n" + ",\n".join(lines) + "\n}\n"


def read_norms_fields(path: Path) -> dict[str, Any]:
    """Read the unvalidated fields of a norms file of any format version."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is not a norms file: it is larger than {MAX_FILE_BYTES // 10**6} MB.")
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the norms {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("kind") != FILE_KIND:
        raise InputError(f"{path} is damaged, or is not a norms file. Use one that `trialwise norms` wrote.")
    return fields


def read_norms_record(path: Path) -> NormsRecord:
    fields = read_norms_fields(path)
    if isinstance(version := fields.get("format"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, but the newest supported is {FORMAT_VERSION}. Update trialwise."
        )
    try:
        fields = verify_checksum_field(fields, required=version == FORMAT_VERSION)
        return NormsRecord.parse(fields, document="The file")
    except (ChecksumError, InputError) as error:
        reason = error.errors[0] if isinstance(error, InputError) else error
        raise InputError(f"{path} is damaged. Restore or recreate it. {reason}") from None
