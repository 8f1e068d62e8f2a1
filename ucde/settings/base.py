"""The behaviour that all settings share."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ucde.errors import InputError, suggestion


class Settings(BaseModel):
    """Frozen, with unknown keys refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) and cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown setting {key!r}; {suggestion(key, cls.model_fields)}")
        return values

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Check a user's values, or say in one line which is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            place, given = _keys_along(fault["loc"], values), fault["input"]
            cause = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "union_tag_invalid":
                names = fault["ctx"]["expected_tags"].replace("'", "").split(", ")
                cause = f"unknown name {fault['ctx']['tag']!r}; {suggestion(fault['ctx']['tag'], names)}"
            elif not isinstance(given, Mapping):
                cause += f", not {given!r}"
            raise InputError(f"{place}: {cause}" if place else cause) from None


def _keys_along(location: tuple[int | str, ...], values: Any) -> str:
    """The user's own keys in a fault's location, without the labels that pydantic gives to a union's branches."""
    keys = []
    for key in location:
        if isinstance(values, Mapping) and key in values:
            keys.append(str(key))
            values = values[key]
    return ".".join(keys)
