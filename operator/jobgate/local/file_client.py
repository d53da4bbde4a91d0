"""Answers the Client's questions from the file of local mode, for `jobgate --file`."""

import asyncio
import stat
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TypeVar

from jobgate.client.checks import listed, valid
from jobgate.client.client import Client
from jobgate.client.errors import InvalidRequest, JobNotFound, NotFound, RunNotFound, WrongState
from jobgate.client.graph import graph_of
from jobgate.client.logs import choose_run
from jobgate.client.queries import RunRef
from jobgate.client.selection import selector_of
from jobgate.client.views import GraphJob, JobView, RunView
from jobgate.core.logs.reported import line_count, lines_after
from jobgate.core.model.activity import ActivityQuery
from jobgate.core.model.bodies import body_of
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import StoreUnavailable, UnusableStore
from jobgate.local.cluster import NAMESPACE
from jobgate.local.file_jobs import read_jobs
from jobgate.local.locking import is_locked
from jobgate.protocol.activity import ActivityEntry
from jobgate.protocol.runs import AttemptLog
from jobgate.resources.limits import quoted
from jobgate.resources.run import ACTIVE_PHASES, RESULTS, Phase
from jobgate.store.sqlite_reader import SqliteReader

T = TypeVar("T")

_PAGE = 500
_ALL = 2**62
_TRIES = 3
_POLL_SECONDS = 0.2


class FileClient(Client):
    """Overrides the methods that the reading commands use. The file has one namespace, so `all_namespaces` is unused.

    Do not use it in the process of the file's Scheduler: closing a file drops the process's locks on it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(NAMESPACE)
        self._path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise InvalidRequest(f"cannot read {path}: it is not a file")
            # SQLite's own error would not say why.
            path.open("rb").close()
        except FileNotFoundError:
            raise NotFound(f"there is no file {path}. A Scheduler names its file in its first log line") from None
        except OSError as error:
            raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None
        self._page(RunQuery(limit=0))  # Raises an error for a file that is not ours.

    def namespace_is_missing(self) -> bool:
        return False

    def scheduler_has_stopped(self) -> bool:
        """False also on a system where that cannot be known."""
        return is_locked(self._path) is False

    def jobs(self, *, all_namespaces: bool = False) -> list[JobView]:
        return list(map(JobView.of, self._definitions()))

    def job(self, name: str) -> JobView:
        if found := [job for job in self.jobs() if job.name == name]:
            return found[0]
        raise JobNotFound(f"there is no job {name} in {self._path}")

    def graph(self, job: str | None = None, *, all_namespaces: bool = False) -> list[GraphJob]:
        return graph_of(self._definitions(), job and self.job(job).name)

    def runs(self, job: str | None = None, *, all_namespaces: bool = False) -> list[RunView]:
        """There are no JobRuns, so these are the runs that have not ended, and each job's latest result."""
        records = [*self.history(job, phases=ACTIVE_PHASES), *self.latest_runs(job)]
        unique = {run.id: RunView.of_record(run) for run in records}
        return sorted(unique.values(), key=lambda view: view.created_at, reverse=True)

    def status(self, run: RunRef) -> RunView:
        return RunView.of_record(self.record(run))

    def record(self, run: RunRef) -> Run:
        wanted = run if isinstance(run, str) else run.run_id

        async def find(store: SqliteReader) -> list[Run]:
            return await store.runs([wanted]) or await store.find_runs(RunQuery(name=wanted, with_lines=True))

        if not wanted or not (found := self._read(find)):
            raise RunNotFound(f"there is no run {wanted} in {self._path}")
        return max(found, key=lambda each: (each.created_at, each.sequence))

    def history(
        self,
        job: str | None = None,
        *,
        phases: Iterable[Phase | str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        key: str | None = None,
        selector: str | None = None,
        limit: int | None = None,
        all_namespaces: bool = False,
    ) -> Iterator[Run]:
        chosen = None if selector is None else selector_of(selector)
        filters = {"job": job, "phases": listed(phases) or list(Phase), "since": since, "until": until, "key": key}
        query = valid(RunQuery, **filters, selector=chosen, limit=min(limit or _PAGE, _PAGE))
        return islice(self._records(query), limit)

    def latest_runs(
        self, job: str | None = None, *, successful: bool = False, all_namespaces: bool = False
    ) -> list[Run]:
        query = RunQuery(namespace=NAMESPACE, phases=(Phase.SUCCEEDED,) if successful else RESULTS, limit=1)

        async def find(store: SqliteReader) -> list[Run]:
            names = [job] if job else [key.name for key in await store.job_keys()]
            return [run for name in names for run in await store.find_runs(query.but(job=name))]

        return self._read(find)

    def run_to_read(self, job: str, *, follow: bool = False, key: str | None = None) -> RunView:
        if view := choose_run(map(RunView.of_record, self.history(job, key=key)), follow):
            return view
        with_key = "" if key is None else f" with the key {quoted(key)}"
        raise RunNotFound(f"job {self.job(job).name} has no run{with_key} yet")

    def saved_logs(self, run: RunRef) -> list[AttemptLog]:
        """Only pods have these."""
        return []

    def logs(self, run: RunRef, *, follow: bool = False) -> Iterator[str]:
        shown = 0
        while True:
            # Asked first, since a Scheduler may end the run and then stop.
            stopped, record = self.scheduler_has_stopped(), self.record(run)
            yield from (f"{text}\n" for text in lines_after(record.report, shown))
            if not follow or record.phase.final:
                return
            if stopped:
                raise WrongState(f"{record.name} is {record.phase}, but no Scheduler runs the jobs in {self._path}")
            shown = line_count(record.report)
            time.sleep(_POLL_SECONDS)

    def activity(
        self,
        job: str | None = None,
        *,
        run: RunRef | None = None,
        user: str | None = None,
        actions: str | Iterable[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 50,
        all_namespaces: bool = False,
    ) -> list[ActivityEntry]:
        about = {"job": job, "run": run.run_id if isinstance(run, RunView) else run, "user": user}
        most = min(limit or _ALL, _ALL)
        query = valid(ActivityQuery, **about, actions=listed(actions), since=since, until=until, limit=most)
        return [body_of(ActivityEntry, each) for each in self._read(lambda store: store.activity(query))]

    def _definitions(self) -> list[JobDefinition]:
        running = not self.scheduler_has_stopped()
        return self._read(lambda store: read_jobs(store, running=running))

    def _records(self, query: RunQuery) -> Iterator[Run]:
        query = query.but(namespace=NAMESPACE)
        while page := self._page(query):
            yield from page
            query = query.but(before=(page[-1].sorted_at, page[-1].id))

    def _page(self, query: RunQuery) -> list[Run]:
        return self._read(lambda store: store.find_runs(query))

    def _read(self, ask: Callable[[SqliteReader], Awaitable[T]]) -> T:
        try:
            return asyncio.run(_undisturbed(self._path, ask))
        except UnusableStore as error:
            raise InvalidRequest(f"cannot read {self._path}: {error}") from None
        except StoreUnavailable as error:
            raise InvalidRequest(f"cannot read {error}") from None
        except OSError as error:
            raise InvalidRequest(f"cannot read {self._path}: {error.strerror}") from None


async def _undisturbed(path: Path, ask: Callable[[SqliteReader], Awaitable[T]]) -> T:
    for _ in range(_TRIES):
        store = SqliteReader(path)
        try:
            answer = await ask(store)
            if not store.overtaken:
                return answer
        except StoreUnavailable:
            if not store.overtaken:
                raise
        finally:
            await store.close()
    raise StoreUnavailable(f"{path}: it keeps changing")
