"""Compares a value with a schema, in the part of OpenAPI that Kubernetes uses.

A JSON Schema library would not do: Kubernetes drops nulls, fills in defaults, refuses unknown fields and has CEL rules.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from jobgate.resources.base import Json
from jobgate.resources.limits import quoted
from jobgate.resources.quantities import not_a_quantity, quantity
from jobgate.tools.validate.mistakes import FieldMistake, FieldPath, suggestion

OPAQUE = "x-kubernetes-preserve-unknown-fields"
RuleCheck = Callable[[Any, Json, FieldPath, bool], Iterator[FieldMistake]]

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "object": ("a mapping", (dict,)),
    "array": ("a list", (list,)),
    "string": ("text", (str,)),
    "boolean": ("true or false", (bool,)),
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
}
_BITS = {"int32": 31, "int64": 63}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "entries"),
}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)


def read_time(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text) if _TIME.fullmatch(text) else None
    return None


def member_schema(schema: Json, key: str) -> Json | None:
    found: Json | None = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return found


def as_stored(value: Any, schema: Json) -> Any:
    """The value with no null for a known field, and with the defaults. Unknown fields stay, to be reported."""
    if isinstance(value, list):
        return [as_stored(each, schema.get("items", {})) for each in value]
    if not isinstance(value, dict):
        return value
    given = {key: each for key, each in value.items() if each is not None or member_schema(schema, key) is None}
    defaults = {key: each["default"] for key, each in schema.get("properties", {}).items() if "default" in each}
    return {key: as_stored(each, member_schema(schema, key) or {}) for key, each in (defaults | given).items()}


def mistakes(value: Any, schema: Json, path: FieldPath, rules: RuleCheck | None = None) -> Iterator[FieldMistake]:
    """`rules` is called for each value that has the right type and size, and is told whether its members are right."""
    if value is None and schema.get("nullable"):
        return
    if problem := _wrong_type(value, schema) or _wrong_value(value, schema):
        yield FieldMistake(path, problem)
        return
    members_are_right = True
    for mistake in _of_members(value, schema, path, rules):
        members_are_right = False
        yield mistake
    if rules:
        yield from rules(value, schema, path, members_are_right)


def _of_members(value: Any, schema: Json, path: FieldPath, rules: RuleCheck | None) -> Iterator[FieldMistake]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from mistakes(item, schema.get("items", {}), (*path, index), rules)
    elif isinstance(value, dict):
        for key, member in value.items():
            if (inner := member_schema(schema, key)) is not None:
                yield from mistakes(member, inner, (*path, key), rules)
            elif "properties" in schema and not schema.get(OPAQUE):
                yield FieldMistake((*path, key), f"there is no such field{suggestion(key, schema['properties'])}")
        yield from (FieldMistake((*path, key), "is required") for key in schema.get("required", []) if key not in value)


def _wrong_type(value: object, schema: Json) -> str | None:
    names = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])
    if not names or any(type(value) in _TYPES[name][1] for name in names):
        return None
    wanted = " or ".join(_TYPES[name][0] for name in names)
    found = next((words for words, types in _TYPES.values() if type(value) in types), "empty")
    needs_quotes = "string" in names and isinstance(value, int | float)
    return f"must be {wanted}, but is {found}{'. Put it in quotes' if needs_quotes else ''}"


def _wrong_value(value: Any, schema: Json) -> str | None:
    if "enum" in schema and value not in schema["enum"]:
        return f"must be one of {', '.join(filter(None, schema['enum']))}, but is {quoted(value)}"
    if schema.get("format") == "quantity":
        return not_a_quantity(value) if quantity(value) is None else None
    if schema.get("format") == "date-time" and not read_time(value):
        return f"{quoted(value)} must be a time with a zone, such as 2027-01-05T08:00:00Z"
    if type(value) is int and schema:
        beyond = 2 ** _BITS.get(schema.get("format", ""), 63)
        least, most = schema.get("minimum", -beyond), schema.get("maximum", beyond - 1)
        return None if least <= value <= most else f"must be between {least} and {most}, but is {value}"
    if type(value) in _SIZES:
        keyword, unit = _SIZES[type(value)]
        if len(value) > (most := schema.get(f"max{keyword}", len(value))):
            return f"may have at most {most} {unit}, but has {len(value)}"
        if len(value) < (least := schema.get(f"min{keyword}", 0)):
            return f"needs at least {least} {unit}" if value else "must not be empty"
    return None
