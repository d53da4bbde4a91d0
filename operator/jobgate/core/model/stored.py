"""Reads what jobgate itself has stored. The limits on input change between versions, and do not apply to it."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

from jobgate.resources.base import Json, parse_duration

M = TypeVar("M", bound=BaseModel)

# Format 1 checked the year before the change to UTC, so it has times just outside the years 1900 to 9000.
EARLIEST, LATEST = datetime(1899, 1, 1, tzinfo=UTC), datetime(9002, 1, 1, tzinfo=UTC)


class Unreadable(ValueError):
    """A field is missing, or has a value that jobgate cannot have written. The text never quotes the value."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field.lstrip('.')[:200] or 'it'} {cause}")


def read(model: type[M], data: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError:
        return _model(model, data, "")


def readable_fields(model: type[BaseModel], data: Mapping[str, Any]) -> Json:
    """The keys are the fields' names in Python."""
    found = {}
    for name, field in model.model_fields.items():
        with suppress(KeyError, Unreadable):
            found[name] = _value(field.annotation, data[field.alias or name], "")
    return found


def _model(model: type[M], data: object, path: str) -> M:
    if not isinstance(data, Mapping):
        raise Unreadable(path, "is not an object")
    values: Json = {}
    for name, field in model.model_fields.items():
        if (key := field.alias or name) in data:
            values[name] = _value(field.annotation, data[key], f"{path}.{key}")
        elif field.is_required():
            raise Unreadable(f"{path}.{key}", "is missing")
    return model.model_construct(**values)


def _value(type_: Any, value: object, path: str) -> Any:
    origin, inner = get_origin(type_), get_args(type_)
    if origin is Annotated:
        return _value(inner[0], value, path)
    if origin in (Union, UnionType) and inner[1:] == (NoneType,):
        return None if value is None else _value(inner[0], value, path)
    if origin is list and isinstance(value, list):
        return [_value(inner[0], each, f"{path}.{position}") for position, each in enumerate(value)]
    if origin is tuple and isinstance(value, list | tuple) and len(value) == len(inner) and ... not in inner:
        return tuple(_value(*pair, path) for pair in zip(inner, value, strict=True))
    if origin is dict and isinstance(value, Mapping):
        return {_value(inner[0], key, path): _value(inner[1], each, path) for key, each in value.items()}
    if origin is None and isinstance(type_, type) and issubclass(type_, BaseModel):
        return value if isinstance(value, type_) else _model(type_, value, path)
    return _scalar(type_, value, path)


def _scalar(type_: Any, value: object, path: str) -> Any:
    try:
        result: Any = parse_duration(value) if type_ is timedelta else _adapter(type_).validate_python(value)
    except ValueError:
        raise Unreadable(path, "has a value of the wrong kind") from None
    if type_ is AwareDatetime and not EARLIEST <= result < LATEST:
        raise Unreadable(path, "is not a time that jobgate can use")
    return result


@functools.cache
def _adapter(type_: Any) -> TypeAdapter[Any]:
    return TypeAdapter(type_)
