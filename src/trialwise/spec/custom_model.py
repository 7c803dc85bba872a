"""The declaration of a custom model, which is plain data and is stored with every fit of the model."""

import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from trialwise.base.settings import Settings
from trialwise.spec.settings import PriorSettings


def _make_name_validator(pattern: str, rule: str) -> AfterValidator:
    def validate_name(name: str) -> str:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"{name!r} must be up to 40 lower-case letters, digits and {rule}")
        return name

    return AfterValidator(validate_name)


ColumnName = Annotated[
    str, _make_name_validator(r"[a-z][a-z0-9_]{0,39}", "underscores, beginning with a letter")
]
ModelName = Annotated[str, _make_name_validator(r"[a-z0-9][a-z0-9_-]{0,39}", "hyphens")]


class CustomParameterSpec(Settings):
    name: ColumnName
    meaning: str
    bounds: tuple[float, float] | None = None
    scale: PositiveFloat | None = None
    typical: float | None = None
    prior: PriorSettings = PriorSettings()

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if (self.bounds is None) == (self.scale is None):
            raise ValueError(f"give `{self.name}` either `bounds`, or a `scale` if it has none")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError(f"the `bounds` of `{self.name}` must be a lower and a greater upper one")
        if self.bounds and self.typical is not None and not self.bounds[0] < self.typical < self.bounds[1]:
            raise ValueError(f"the `typical` value of `{self.name}` must lie strictly within its bounds")
        return self


class CustomRegressorSpec(Settings):
    name: ColumnName
    meaning: str
    event: Literal["stimulus", "feedback"] = "stimulus"
    modulates: bool = True


class CustomModelSpec(Settings):
    """See docs/own-model.md. ``code`` is the text of the Stan file that ``functions`` names there."""

    name: ModelName
    family: str
    summary: str
    citation: str = ""
    contract: Literal["per-trial", "full"] = "per-trial"
    parameters: Annotated[list[CustomParameterSpec], Field(min_length=1, max_length=100)]
    regressors: list[CustomRegressorSpec] = Field(default_factory=list)
    code: str

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for specs in (self.parameters, self.regressors):
            for name, count in Counter(spec.name for spec in specs).items():
                if count > 1:
                    raise ValueError(f"`{name}` is declared twice. Rename one")
        return self
