"""The behaviour that all settings share."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ucde.errors import InputError


class Settings(BaseModel):
    """Frozen, with unknown keys refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                close = get_close_matches(str(key), list(cls.model_fields), n=1)
                remedy = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown setting {key!r}; {remedy}")
        return values

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Check a user's values, or say in one line which is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            cause = fault["msg"].removeprefix("Value error, ")
            if not isinstance(fault["input"], Mapping):
                cause += f", not {fault['input']!r}"
            raise InputError(f"{place}: {cause}" if place else cause) from None
