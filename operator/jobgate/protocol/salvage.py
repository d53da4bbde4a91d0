"""Reads a body of which some fields may be left out if they are not valid, so that the others still count."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pydantic import ValidationError

T = TypeVar("T")


def salvage(value: Any, validate: Callable[[Any], T], optional: Collection[str]) -> tuple[T, dict[str, str]]:
    """Also returns, for each of the `optional` fields that lost something, the first cause."""
    causes: dict[str, str] = {}
    # First only the bad parts of a field go, and then the whole of one that cannot do without them.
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
