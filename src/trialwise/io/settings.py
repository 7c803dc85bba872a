"""The config's `[coding]` and `[exclude]` tables. docs/study-file.md describes each setting."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from trialwise.base.settings import Settings


def _to_list(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item).lower() if isinstance(item, bool) else item for item in values]


# Literal cell values. A single value needs no brackets, and a number needs no quotes.
CellValues = Annotated[list[str], BeforeValidator(_to_list)]


class FeedbackCoding(Settings):
    positive: CellValues
    negative: CellValues


class CodingSettings(Settings):
    """How the study file encodes its values, where the reader cannot infer it."""

    feedback: FeedbackCoding | None = None
    missed: CellValues = Field(default_factory=list)
    missing: CellValues = Field(default_factory=list)
    missing_in: dict[str, CellValues] = Field(default_factory=dict)
    valid_values: dict[str, CellValues] = Field(default_factory=dict)
    recode: dict[str, dict[str, str]] = Field(default_factory=dict)
    session_medication: dict[str, str] | None = None
    trial_order: Literal["rows", "blocks"] | None = None
    response_coding: Literal["position", "label"] | None = None
    first_key: Literal[0, 1] | None = None
    keys: dict[str, CellValues] = Field(default_factory=dict)
    order: dict[str, CellValues] = Field(default_factory=dict)
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    missing_sessions: Literal["last"] | None = None
    decimal: Literal[".", ","] | None = None
    onset_unit: Literal["s", "ms"] | None = None
    similar_ids: Literal["same", "different"] | None = None
    sheets: CellValues = Field(default_factory=list)
    participants_sheet: str | None = None
    bids_task: str | None = None
    pool_blocks: bool | None = None


class ExcludeSettings(Settings):
    """The participants, sessions and blocks to exclude before any analysis."""

    participants: CellValues = Field(default_factory=list)
    blocks: CellValues = Field(default_factory=list)
    only_blocks: CellValues | None = None
    min_trials: PositiveInt | None = None
    max_missed: Annotated[float, Field(ge=0, le=1)] | None = None
    min_rule_changes: PositiveInt | None = None
