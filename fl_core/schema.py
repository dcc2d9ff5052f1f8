"""The base of every structure that is recorded, and the field types that they share."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, ValidationError

from fl_core.errors import InputError

_Item = TypeVar("_Item")

#: The most columns, classes or words.
MAX_NAMES = 10_000


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")


#: Recorded as decimal text, because no record holds a float.
Number = Annotated[
    Decimal,
    Field(ge=0, le=10**6, decimal_places=12),
    PlainSerializer(lambda value: format(abs(value).normalize(), "f")),
]
Proportion = Annotated[Number, Field(le=1)]
#: The same for a number of any sign and size.
Real = Annotated[str, Field(pattern=r"^-?[0-9]{1,17}(\.[0-9]{1,20})?(e[+-][0-9]{2})?$")]
Listed = Annotated[tuple[_Item, ...], Field(max_length=MAX_NAMES, fail_fast=True)]


def explain(error: ValidationError) -> str:
    """The first complaint, as `field.path: reason`."""
    first = error.errors(include_url=False, include_input=False)[0]
    place = ".".join(str(part)[:40] for part in first["loc"])
    reason = first["msg"].removeprefix("Value error, ")[:300]
    return f"{place}: {reason}" if place else reason


def validated[Model: BaseModel](kind: type[Model], fields: Mapping[str, Any]) -> Model:
    """For fields that a user gave."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(explain(error)) from error


def optional(default: Any, **limits: Any) -> Any:
    """A field that is left out of the record while it has its default."""
    return Field(default, exclude_if=lambda value: value == default, **limits)
