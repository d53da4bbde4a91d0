"""One HTTP request, with the methods that pages and actions use to read its fields and to load data."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Generic, TypeVar

from yarl import URL

from jobgate.client.client import Client
from jobgate.client.errors import AccessDenied, InvalidRequest, Unreachable
from jobgate.console.records import active_records, in_line, job_runs
from jobgate.console.rendering import render
from jobgate.console.source import Source
from jobgate.core.model.records import Run
from jobgate.protocol.activity import ActivityPage
from jobgate.resources.base import in_utc

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a long list."""

    rows: Sequence[T]
    number: int
    last: int
    total: int


@dataclass
class PageRequest:
    source: Source
    url: URL
    path: Mapping[str, str]
    fields: Mapping[str, str]
    """A page's query, or an action's form."""
    csrf: str = ""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    unreachable: str | None = None
    """Why the operator did not answer."""
    denied: str | None = None
    """What the user may not read."""
    age: float = 0
    """If the page uses old lists because new ones are slow to arrive, the age of the oldest in seconds."""

    @property
    def namespace(self) -> str | None:
        return self.path.get("namespace") or self.text("namespace") or self.source.namespace

    @property
    def client(self) -> Client:
        return self.source.client(self.namespace)

    @property
    def all_namespaces(self) -> bool:
        return self.namespace is None

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    @property
    def key(self) -> str | None:
        """Keys are compared exactly, so spaces count."""
        return self.fields.get("key") or None

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        value = self.text(name)
        if value and value not in choices:
            raise InvalidRequest(f"{name} must be one of {', '.join(choices)}")
        return value or default

    def time(self, name: str) -> datetime | None:
        """A time without an offset is in UTC."""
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
        """The current URL with other filters. It leads to the first page of the list."""
        query = {**self.url.query, "page": None, **changes}
        return str(self.url.with_query({name: str(value) for name, value in query.items() if value}))

    def render(self, template: str, **values: object) -> str:
        return render(template, request=self, now=self.now, csrf=self.csrf, **values)

    def read(self, method: Callable[..., T]) -> T:
        found = self.source.read(method, self.namespace)
        self.age = max(self.age, found.age or 0)
        return found.value

    def read_if_allowed(self, method: Callable[..., list[T]]) -> list[T]:
        return self.if_allowed(lambda: self.read(method)) or []

    def if_allowed(self, read: Callable[[], T]) -> T | None:
        """For an optional part of the page. If access is denied, returns None and the page shows a notice."""
        try:
            return read()
        except AccessDenied as error:
            self.denied = self.denied or str(error)
            return None

    def from_operator(self, read: Callable[[], T]) -> T | None:
        """Like `if_allowed`, but also returns None with a notice if the operator is unreachable."""
        if self.unreachable:
            return None
        try:
            self.if_allowed(lambda: self.source.check_operator(self.namespace))
            return self.if_allowed(read)
        except Unreachable as error:
            self.unreachable = str(error)
            return None

    def runs(self, records: Callable[[], list[Run]], fallback: Callable[[Run], bool]) -> list[Run]:
        """The records. If they cannot be read, the JobRuns that `fallback` selects."""
        found = self.from_operator(records)
        return list(filter(fallback, self.read_if_allowed(job_runs))) if found is None else found

    def active_runs(self) -> list[Run]:
        """Those that occupy a slot, and then those that wait, with the next in line first."""
        return in_line(self.runs(lambda: self.read(active_records), lambda run: not run.phase.final))

    def latest_activity(self, job: str | None = None, run: str | None = None) -> ActivityPage | None:
        return self.from_operator(lambda: self.client.activity_page(job, run=run, limit=10))

    def governs_existing(self, namespace: str, name: str) -> bool:
        """Such a job cannot be run on request."""
        jobs = self.read_if_allowed(Client.jobs)
        return any(job.spec and job.spec.existing for job in jobs if (job.namespace, job.name) == (namespace, name))

    @cached_property
    def job_holds(self) -> dict[str, Run]:
        """The unfinished ones, by id."""
        return {run.id: run for run in self.active_runs() if run.hold}
