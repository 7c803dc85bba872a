"""The base class of every config table, and TOML loading."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from trialwise.base.errors import InputError


class Settings(BaseModel):
    """An immutable config table. Unknown keys are errors, so that a typo cannot select a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], table: str = "", document: str = "") -> Self:
        """Validate ``values``. Errors locate them in ``table`` of ``document``, by default the config."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            errors = []
            for detail in error.errors():
                key = ".".join(str(part) for part in (table, *detail["loc"]) if part != "")
                if detail["type"] == "extra_forbidden":
                    source = document or "The config"
                    errors.append(f"{source} has no setting `{key}`. Check its spelling and its table.")
                else:
                    source = f"{document or 'Config'} setting `{key}`" if key or not document else document
                    errors.append(f"{source}: {detail['msg'].removeprefix('Value error, ')}.")
            raise InputError(*errors) from None


def read_toml(path: str | PathLike[str], file_description: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the {file_description} {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The {file_description} {path} is not TOML saved as UTF-8: {error}.") from None
