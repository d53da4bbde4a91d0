"""Checks a caller's arguments before they are used."""

import math
import re
from collections.abc import Iterable
from datetime import timedelta
from typing import TypeVar

from pydantic import ValidationError

from jobgate.client.errors import InvalidRequest
from jobgate.resources.base import NAME_PATTERN, Model, describe_errors, parse_duration

M = TypeVar("M", bound=Model)
T = TypeVar("T")


def name_of(what: str, name: str) -> str:
    """Checks a name. Names become parts of URL paths, where an empty name or `..` would change the path's meaning."""
    if not isinstance(name, str) or len(name) > 253 or not re.fullmatch(NAME_PATTERN, name):
        raise InvalidRequest(f"{name!r} cannot be the name of a {what}: use lower-case letters, digits, - and .")
    return name


def qualified(what: str, text: str, namespace: str) -> tuple[str, str]:
    """Reads NAME or NAMESPACE/NAME."""
    first, slash, second = text.partition("/")
    return (name_of("namespace", first), name_of(what, second)) if slash else (namespace, name_of(what, text))


def listed(given: str | Iterable[T]) -> list[str | T]:
    """Treats a string as a list with one item, not as a list of characters."""
    return [given] if isinstance(given, str) else list(given)


def valid(model: type[M], **fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(describe_errors(error)) from None


def seconds_of(what: str, duration: str | float | timedelta) -> timedelta:
    """Rounds up, because the operator counts in whole seconds."""
    try:
        if isinstance(duration, str):
            return parse_duration(duration)
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        return parse_duration(f"{math.ceil(max(seconds, 0))}s")
    except (TypeError, ValueError, OverflowError):
        raise InvalidRequest(f"{what}: {duration!r} is not a duration such as 90s, or a number of seconds") from None
