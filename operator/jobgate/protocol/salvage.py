"""Validates a body and drops its invalid optional fields, so that the valid fields can still be used."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pydantic import ValidationError

T = TypeVar("T")


def salvage(value: Any, validate: Callable[[Any], T], optional: Collection[str]) -> tuple[T, dict[str, str]]:
    """Returns the body, and the first error of each `optional` field that was dropped in whole or in part."""
    causes: dict[str, str] = {}
    # First drop only the invalid parts of a field. If the field is still invalid, drop all of it.
    for depth in (2, 1):
        try:
            return validate(value), causes
        except ValidationError as error:
            faults = error.errors(include_url=False, include_input=False)
            if not all(each["loc"] and each["loc"][0] in optional for each in faults):
                raise
        value = {key: dict(each) if isinstance(each, dict) else each for key, each in value.items()}
        for fault in faults:
            field, *inner = map(str, fault["loc"][:depth])
            causes.setdefault(field, f"{'.'.join([field, *inner])[:100]}: {fault['msg'][:200]}")
            if inner and isinstance(value.get(field), dict):
                value[field].pop(inner[0], None)
            else:
                value.pop(field, None)
    return validate(value), causes
