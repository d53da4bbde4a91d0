"""Queries that the operator answers. They need a token."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from jobgate.client.base import ClientBase
from jobgate.client.checks import listed, name_of
from jobgate.client.errors import NotFound, RunNotFound
from jobgate.client.operator_client import M
from jobgate.client.views import RecordPage, RunView
from jobgate.core.model.bodies import record_of
from jobgate.core.model.records import Run
from jobgate.protocol.records import RunBody
from jobgate.protocol.runs import AttemptLog, Explanation, HoldBody, Holds, Logs, RunPage
from jobgate.resources.base import Json
from jobgate.resources.run import Phase

RunRef = str | RunView
"""A run's name or id, or a view of it."""

_PAGE = 500


class RecordMethods(ClientBase):
    def record(self, run: RunRef) -> Run:
        return record_of(self._ask_run(RunBody, "GET", run))

    def search(
        self,
        job: str | None = None,
        *,
        phases: Iterable[Phase | str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        page: str | None = None,
        all_namespaces: bool = False,
    ) -> RecordPage:
        """One page of records, newest first. Pass its `next` as `page` for more."""
        query = {**_filters(job, phases, since, until), "limit": limit, "page": page}
        found = self._ask(RunPage, "GET", "/runs", query, all_namespaces=all_namespaces)
        return RecordPage(runs=list(map(record_of, found.runs)), next=found.next)

    def history(
        self,
        job: str | None = None,
        *,
        phases: Iterable[Phase | str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
        all_namespaces: bool = False,
    ) -> Iterator[Run]:
        """Records, newest first, fetched page by page as they are needed."""
        query = {**_filters(job, phases, since, until), "limit": min(limit or _PAGE, _PAGE)}
        return islice(self._pages("/runs", query, all_namespaces), limit)

    def latest(self, job: str, *, successful: bool = False) -> Run | None:
        """The job's latest finished run, or its latest success."""
        return next(iter(self.latest_runs(name_of("job", job), successful=successful)), None)

    def latest_runs(
        self, job: str | None = None, *, successful: bool = False, all_namespaces: bool = False
    ) -> list[Run]:
        """The same for every job."""
        return list(self._pages("/latest", {"job": job, "successful": successful, "limit": _PAGE}, all_namespaces))

    def saved_logs(self, run: RunRef) -> list[AttemptLog]:
        """The tail of each finished attempt's log."""
        return self._ask_run(Logs, "GET", run, "/logs").logs

    def why_run(self, run: RunRef) -> Explanation:
        return self._ask_run(Explanation, "GET", run, "/why")

    def why_job(self, job: str) -> Explanation:
        return self._ask(Explanation, "GET", f"/jobs/{name_of('job', job)}/why")

    def holds(self, *, all_namespaces: bool = False) -> list[HoldBody]:
        return self._ask(Holds, "GET", "/holds", all_namespaces=all_namespaces).holds

    def _pages(self, path: str, query: Json, all_namespaces: bool) -> Iterator[Run]:
        while True:
            page = self._ask(RunPage, "GET", path, query, all_namespaces=all_namespaces)
            yield from map(record_of, page.runs)
            if page.next is None:
                return
            query = {**query, "page": page.next}

    def _ask_run(self, result: type[M], method: str, run: RunRef, suffix: str = "", body: object = None) -> M:
        if isinstance(run, RunView):
            return self.in_namespace(run.namespace)._ask_run(result, method, run.run_id, suffix, body)
        try:
            return self._ask(result, method, f"/runs/{name_of('run', run)}{suffix}", body=body)
        except NotFound as error:
            raise RunNotFound(str(error)) from None


def _filters(job: str | None, phases: Iterable[Phase | str], since: datetime | None, until: datetime | None) -> Json:
    return {
        "job": job,
        "phase": list(map(str, listed(phases))),
        "since": since and since.isoformat(),
        "until": until and until.isoformat(),
    }
