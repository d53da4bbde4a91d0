"""Checks a caller's arguments before they go anywhere."""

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
    """Names become parts of paths, where an empty one or `..` would mean something else."""
    if not isinstance(name, str) or len(name) > 253 or not re.fullmatch(NAME_PATTERN, name):
        raise InvalidRequest(f"{name!r} cannot be the name of a {what}: use lower-case letters, digits, - and .")
    return name


def qualified(what: str, text: str, namespace: str) -> tuple[str, str]:
    """Reads NAME or NAMESPACE/NAME."""
    first, slash, second = text.partition("/")
    return (name_of("namespace", first), name_of(what, second)) if slash else (namespace, name_of(what, text))


def listed(given: str | Iterable[T]) -> list[str | T]:
    """One text stands for a list of one, not for its characters."""
    return [given] if isinstance(given, str) else list(given)


def valid(model: type[M], **fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(describe_errors(error)) from None


def seconds_of(what: str, duration: str | float | timedelta) -> timedelta:
    """Rounded up to whole seconds, which is what the operator counts in."""
    try:
        if isinstance(duration, str):
            return parse_duration(duration)
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        return parse_duration(f"{math.ceil(max(seconds, 0))}s")
    except (TypeError, ValueError, OverflowError):
        raise InvalidRequest(f"{what}: {duration!r} is not a duration such as 90s, or a number of seconds") from None
