"""A mistake in one field, and ways to read an object whose fields may have any shape."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any, Literal, NamedTuple

from jobgate.resources.base import Json
from jobgate.resources.limits import shortened

FieldPath = tuple[str | int, ...]
Level = Literal["error", "warning"]
MAX_MISTAKES = 100
"""For one object. The checks are generators, so they stop there."""
_MAX_CANDIDATES = 1000


class FieldMistake(NamedTuple):
    path: FieldPath
    message: str
    level: Level = "error"
    """The cluster refuses an object with an error, or shows it as Invalid. It accepts one with a warning."""

    @property
    def field(self) -> str:
        return shortened("".join(map(_step, self.path)).removeprefix("."), 300)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


def _step(step: str | int) -> str:
    return f".{step}" if isinstance(step, str) and re.fullmatch(r"[\w-]+", step) else f"[{step}]"


def combined(*checks: Iterable[FieldMistake]) -> list[FieldMistake]:
    """If several checks refuse one field, only the first one is reported."""

    def unrepeated() -> Iterator[FieldMistake]:
        refused: set[FieldPath] = set()
        for check in checks:
            earlier = set(refused)
            for mistake in check:
                if mistake.path not in earlier:
                    refused |= {mistake.path} if mistake.level == "error" else set()
                    yield mistake

    return list(islice(unrepeated(), MAX_MISTAKES))


def of_rule(path: FieldPath, value: object, message: str) -> FieldMistake:
    """A rule about several fields is reported at the first one that its message names, so that it has a useful line."""
    named = (word for word in re.findall(r"\w+", message) if isinstance(value, dict) and word in value)
    return FieldMistake((*path, *islice(named, 1)), message)


def suggestion(word: str, known: Collection[str]) -> str:
    """The end of a message about a word that may be misspelt."""
    by_lower_case = {each.lower(): each for each in islice(known, _MAX_CANDIDATES)}
    close = get_close_matches(word[:300].lower(), by_lower_case, n=1, cutoff=0.7)
    return f". Did you mean {by_lower_case[close[0]]}?" if close else ""


def value_at(value: object, *path: str | int) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def mapping_at(value: object, *path: str | int) -> Json:
    return found if isinstance(found := value_at(value, *path), dict) else {}


def text_at(value: object, *path: str | int) -> str:
    return found if isinstance(found := value_at(value, *path), str) else ""


def items_at(value: object, *path: str | int) -> list[Any]:
    return found if isinstance(found := value_at(value, *path), list) else []
