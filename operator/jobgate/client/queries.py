"""Queries about runs. A JobRun can be read with Kubernetes alone, but a record needs a token for the operator."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice

from jobgate.client.checks import listed, name_of
from jobgate.client.deadline import OUTAGE_SECONDS, Timeout, WaitLimit
from jobgate.client.errors import AccessDenied, MissingCrd, NotFound, RunNotFound, Unreachable, WaitTimeout
from jobgate.client.operator_client import M
from jobgate.client.own_holds import OwnHoldMethods, own_holds
from jobgate.client.requests import WATCH_SECONDS
from jobgate.client.views import RecordPage, RunView
from jobgate.core.model.bodies import record_of
from jobgate.core.model.records import Run
from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.records import RunBody
from jobgate.protocol.runs import AttemptLog, Explanation, HoldBody, Holds, Logs, Queue, RunPage
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.run import Phase

RunRef = str | RunView
"""A run's name or id, or a view of it."""

_OWN_HOLD_SECONDS = 1
_PAGE = 500


class QueryMethods(OwnHoldMethods):
    def status(self, run: RunRef) -> RunView:
        """Reads the run's JobRun or JobHold if there is one, and otherwise its record."""
        denied = None
        try:
            if view := self._object_of(run):
                return view
        except AccessDenied as error:
            denied = error
        try:
            return RunView.of_record(self.record(run))
        except AccessDenied as error:
            name, namespace = (run.name, run.namespace) if isinstance(run, RunView) else (run, self.namespace)
            raise denied or RunNotFound(
                f"there is no JobRun {name} in namespace {namespace}, and records cannot be read: {error}"
            ) from None

    def runs(self, job: str | None = None, *, all_namespaces: bool = False) -> list[RunView]:
        """The runs that have a JobRun or a JobHold, newest first."""
        found = self._cluster.find(kinds.JOB_RUN, self._scope(all_namespaces))
        views = [RunView.read(raw) for raw in found if job in (None, raw["spec"]["job"])]
        if job is None or job.startswith(names.HOLD_PREFIX):
            # A role that was written for an earlier version does not name JobHolds.
            with suppress(AccessDenied, MissingCrd):
                holds = map(RunView.read, self._cluster.find(kinds.JOB_HOLD, self._scope(all_namespaces)))
                views += [each for each in holds if job in (None, each.job)]
        return sorted(views, key=lambda view: view.created_at, reverse=True)

    def wait(self, run: RunRef, timeout: Timeout = None) -> RunView:
        """Returns once the run has ended, with any result."""
        return deque(self.watch(run, timeout), maxlen=1).pop()

    def watch(self, run: RunRef, timeout: Timeout = None) -> Iterator[RunView]:
        """Yields the status, and then each change until the run has ended."""
        return self._follow(run, timeout, under_hold=bool(own_holds()))

    def _follow(self, run: RunRef, timeout: Timeout, under_hold: bool = False) -> Iterator[RunView]:
        """Call this in place of `watch` to wait only for the operator's answer, which no hold can block."""
        deadline, outage = WaitLimit(timeout), None
        # The caller's view may be out of date. If there is no time to watch for changes, read the status again.
        view = run if isinstance(run, RunView) and (run.phase.final or deadline.left) else self.status(run)
        yield view
        while not view.phase.final:
            if not deadline.left:
                raise WaitTimeout(f"stopped waiting; {view.name} is still {view.phase}: {view.message}")
            if under_hold:
                self.refuse_own_hold([view.run_id])
            seconds = min(deadline.left, _OWN_HOLD_SECONDS if under_hold else WATCH_SECONDS)
            try:
                for update in self._updates(view, seconds, self.status):
                    outage, before, view = None, view, update
                    if _shown(view) != _shown(before):
                        yield view
                    if view.phase.final:
                        return
                outage = None
            except Unreachable:
                outage = outage or WaitLimit(OUTAGE_SECONDS)
                if not outage.left or not deadline.left:
                    raise
                time.sleep(min(1, deadline.left))

    def _object_of(self, run: RunRef) -> RunView | None:
        if isinstance(run, RunView):
            return self._reread(run)
        name, denied = name_of("run", run), []
        for find in (self._cluster.get, self._get_by_id):
            for kind in (kinds.JOB_RUN, kinds.JOB_HOLD):
                try:
                    if raw := find(kind, self.namespace, name):
                        return RunView.read(raw)
                except (AccessDenied, MissingCrd) as error:
                    # A user may have rights on only one of the kinds.
                    denied += [error] if kind == kinds.JOB_RUN else []
        if denied:
            raise denied[0]
        return None

    def _get_by_id(self, kind: kinds.Kind, namespace: str, run_id: str) -> Json | None:
        found = self._cluster.find(kind, namespace, metadata_only=True)
        name = next((each["metadata"]["name"] for each in found if _has_id(each["metadata"], run_id)), None)
        return self._cluster.get(kind, namespace, name) if name else None

    def record(self, run: RunRef) -> Run:
        return record_of(self._call_run(RunBody, run))

    def search(
        self,
        job: str | None = None,
        *,
        phases: Iterable[Phase | str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        key: str | None = None,
        selector: str | None = None,
        limit: int = 50,
        page: str | None = None,
        all_namespaces: bool = False,
    ) -> RecordPage:
        """One page of records, newest first. Pass its `next` as `page` for more."""
        query = {**_filters(job, phases, since, until), "key": key, "selector": selector, "limit": limit, "page": page}
        found = self._get(RunPage, "/runs", query, all_namespaces)
        return RecordPage(runs=list(map(record_of, found.runs)), next=found.next)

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
        """Records, newest first, fetched page by page as they are needed."""
        size = min(limit or _PAGE, _PAGE)
        query = {**_filters(job, phases, since, until), "key": key, "selector": selector, "limit": size}
        return islice(self._pages("/runs", query, all_namespaces), limit)

    def queue(
        self, job: str | None = None, *, key: str | None = None, limit: int = 50, all_namespaces: bool = False
    ) -> list[Run]:
        """The records of the runs that wait, by priority and then by age."""
        found = self._get(Queue, "/queue", {"job": job, "key": key, "limit": limit}, all_namespaces)
        return list(map(record_of, found.runs))

    def latest(self, job: str, *, successful: bool = False) -> Run | None:
        """The job's latest finished run, or its latest success."""
        return next(iter(self.latest_runs(name_of("job", job), successful=successful)), None)

    def latest_runs(
        self, job: str | None = None, *, successful: bool = False, all_namespaces: bool = False
    ) -> list[Run]:
        """Like `latest`, for every job."""
        return list(self._pages("/latest", {"job": job, "successful": successful, "limit": _PAGE}, all_namespaces))

    def saved_logs(self, run: RunRef) -> list[AttemptLog]:
        """What is saved of each finished attempt's log."""
        return self._call_run(Logs, run, "/logs").logs

    def why_run(self, run: RunRef) -> Explanation:
        return self._call_run(Explanation, run, "/why")

    def why_job(self, job: str) -> Explanation:
        return self._get(Explanation, f"/jobs/{name_of('job', job)}/why")

    def holds(self, *, all_namespaces: bool = False) -> list[HoldBody]:
        return self._get(Holds, "/holds", all_namespaces=all_namespaces).holds

    def _pages(self, path: str, query: Json, all_namespaces: bool) -> Iterator[Run]:
        while True:
            page = self._get(RunPage, path, query, all_namespaces)
            yield from map(record_of, page.runs)
            if page.next is None:
                return
            query = {**query, "page": page.next}

    def _call_run(self, result: type[M], run: RunRef, suffix: str = "", body: ActionRequest | None = None) -> M:
        """Calls the operator about one run: a POST if there is a body, and otherwise a GET."""
        if isinstance(run, RunView):
            return self.in_namespace(run.namespace)._call_run(result, run.run_id, suffix, body)
        path = f"/runs/{name_of('run', run)}{suffix}"
        try:
            return self._get(result, path) if body is None else self._act(result, path, body)
        except NotFound as error:
            raise RunNotFound(str(error)) from None


def _shown(view: RunView) -> Json:
    return view.model_dump(exclude={"hold": {"process": {"heartbeat"}}})


def _has_id(metadata: Json, run_id: str) -> bool:
    admitted_as = metadata.get("annotations", {}).get(names.ADMITTED_ANNOTATION)
    return bool(run_id == metadata["uid"] or admitted_as == f"{metadata['name']}/{run_id}")


def _filters(job: str | None, phases: Iterable[Phase | str], since: datetime | None, until: datetime | None) -> Json:
    times = {"since": since and since.isoformat(), "until": until and until.isoformat()}
    return {"job": job, "phase": list(map(str, listed(phases))), **times}
