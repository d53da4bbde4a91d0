"""One request, as a page or an action sees it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from yarl import URL

from jobgate.client.client import Client
from jobgate.client.errors import AccessDenied, InvalidRequest, Unreachable
from jobgate.console.source import Source
from jobgate.core.model.records import Run
from jobgate.resources.base import in_utc

T = TypeVar("T")


class PageHandler:
    def __init__(self, template: str, **values: object) -> None:
        self.template, self.values = template, values


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a long list."""

    rows: Sequence[T]
    number: int
    last: int
    total: int


class PageRequest:
    def __init__(self, source: Source, url: URL, path: Mapping[str, str], fields: Mapping[str, str]) -> None:
        self.source, self.url, self.path = source, url, path
        self.fields = fields
        """A page's query, or an action's form."""
        self.now = datetime.now(UTC)
        self.namespace = path.get("namespace") or self.text("namespace") or source.namespace
        self.unreachable: str | None = None
        """Why the operator did not answer."""
        self.denied: str | None = None
        """What the user may not read."""

    @property
    def client(self) -> Client:
        return self.source.client(self.namespace)

    @property
    def all_namespaces(self) -> bool:
        return self.namespace is None

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        value = self.text(name)
        if value and value not in choices:
            raise InvalidRequest(f"{name} must be one of {', '.join(choices)}")
        return value or default

    def time(self, name: str) -> datetime | None:
        """UTC, unless it names an offset."""
        if not self.text(name):
            return None
        try:
            time = datetime.fromisoformat(self.text(name))
        except ValueError:
            raise InvalidRequest(f"{name} must be a time such as 2026-01-31T08:00") from None
        try:
            return in_utc(time.replace(tzinfo=time.tzinfo or UTC))
        except ValueError as error:
            raise InvalidRequest(f"{name} {error}") from None

    def paginate(self, rows: Sequence[T], size: int = 100) -> Page[T]:
        asked, last = self.text("page") or "1", max(1, math.ceil(len(rows) / size))
        if not asked.isdecimal() or len(asked) > 9:
            raise InvalidRequest("page must be a number")
        number = min(max(int(asked), 1), last)
        return Page(rows[(number - 1) * size : number * size], number, last, len(rows))

    def link(self, **changes: object) -> str:
        """This page with other filters, from its first page."""
        query = {**self.url.query, "page": None, **changes}
        return str(self.url.with_query({name: str(value) for name, value in query.items() if value}))

    def if_allowed(self, read: Callable[[], T]) -> T | None:
        """For a part that the page can do without."""
        try:
            return read()
        except AccessDenied as error:
            self.denied = self.denied or str(error)
            return None

    def from_operator(self, read: Callable[[], T]) -> T | None:
        """None, and a notice on the page, if the operator is away or the user may not ask it."""
        if self.unreachable:
            return None
        try:
            self.if_allowed(lambda: self.source.check_operator(self.namespace))
            return self.if_allowed(read)
        except Unreachable as error:
            self.unreachable = str(error)
            return None

    def runs(self, records: Callable[[], list[Run]], instead: Callable[[Run], bool]) -> list[Run]:
        """The records, or failing that the JobRuns that `instead` picks."""
        found = self.from_operator(records)
        if found is None:
            return list(filter(instead, self.if_allowed(lambda: self.source.job_runs(self.namespace)) or []))
        return found

    def active_runs(self) -> list[Run]:
        return self.runs(lambda: self.source.active(self.namespace), lambda run: not run.phase.final)
