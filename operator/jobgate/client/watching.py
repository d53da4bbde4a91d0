"""A run's status: from its JobRun while there is one, which needs no token, and otherwise from its record."""

import json
import math
import time
from collections import deque
from collections.abc import Iterator

from jobgate.client.checks import name_of
from jobgate.client.deadline import OUTAGE_SECONDS, Timeout, WaitLimit
from jobgate.client.errors import AccessDenied, RunNotFound, Unreachable, WaitTimeout
from jobgate.client.records import RecordMethods, RunRef
from jobgate.client.views import RunView
from jobgate.connection.replies import decode
from jobgate.resources import kinds, names
from jobgate.resources.base import Json

# Shorter than the time limit on a read.
_WATCH_SECONDS = 25


class WatchMethods(RecordMethods):
    def status(self, run: RunRef) -> RunView:
        denied = None
        try:
            if view := self._job_run(run):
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
        """The runs that have a JobRun, newest first."""
        found = self._cluster.find(kinds.JOB_RUN, self._scope(all_namespaces))
        views = [RunView.read(raw) for raw in found if job in (None, raw["spec"]["job"])]
        return sorted(views, key=lambda view: view.created_at, reverse=True)

    def wait(self, run: RunRef, timeout: Timeout = None) -> RunView:
        """Returns once the run has ended, however it ended."""
        return deque(self.watch(run, timeout), maxlen=1).pop()

    def watch(self, run: RunRef, timeout: Timeout = None) -> Iterator[RunView]:
        """The status, and then each change until the run has ended."""
        deadline, outage = WaitLimit(timeout), None
        # With no time to hear of changes, a view that the caller has kept is read afresh.
        view = run if isinstance(run, RunView) and (run.phase.final or deadline.left) else self.status(run)
        yield view
        while not view.phase.final:
            if not deadline.left:
                raise WaitTimeout(f"stopped waiting; {view.name} is still {view.phase}: {view.message}")
            try:
                for update in self._updates(view, min(deadline.left, _WATCH_SECONDS)):
                    outage, before, view = None, view, update
                    if view.to_json() != before.to_json():
                        yield view
                    if view.phase.final:
                        return
                outage = None
            except Unreachable:
                outage = outage or WaitLimit(OUTAGE_SECONDS)
                if not outage.left or not deadline.left:
                    raise
                time.sleep(min(1, deadline.left))

    def _updates(self, view: RunView, seconds: float) -> Iterator[RunView]:
        if view.job_run:
            # From the version last seen, so that the end is not missed if the JobRun is pruned right after it.
            query = {
                "watch": True,
                "fieldSelector": f"metadata.name={view.name}",
                "resourceVersion": view.job_run["metadata"]["resourceVersion"],
                "timeoutSeconds": math.ceil(seconds),
            }
            try:
                for line in self._cluster.lines(kinds.JOB_RUN.path(view.namespace), query):
                    event = decode(line.encode())
                    if event["type"] not in ("ADDED", "MODIFIED"):
                        break
                    yield RunView.read(event["object"])
                else:
                    return
            except (AccessDenied, json.JSONDecodeError):
                pass  # No right to watch, or the stream was cut: ask instead.
        time.sleep(min(0.5, seconds))
        yield self.status(view)

    def _job_run(self, run: RunRef) -> RunView | None:
        if isinstance(run, RunView):
            raw = self._cluster.get(kinds.JOB_RUN, run.namespace, run.name)
            # The name may have been used again.
            return view if raw and (view := RunView.read(raw)).run_id == run.run_id else None
        raw = self._cluster.get(kinds.JOB_RUN, self.namespace, name_of("run", run))
        if raw is None:
            listed = self._cluster.find(kinds.JOB_RUN, self.namespace, metadata_only=True)
            name = next((each["metadata"]["name"] for each in listed if _has_id(each["metadata"], run)), None)
            raw = self._cluster.get(kinds.JOB_RUN, self.namespace, name) if name else None
        return RunView.read(raw) if raw else None


def _has_id(metadata: Json, run_id: str) -> bool:
    admitted_as = metadata.get("annotations", {}).get(names.ADMITTED_ANNOTATION)
    return bool(run_id == metadata["uid"] or admitted_as == f"{metadata['name']}/{run_id}")
