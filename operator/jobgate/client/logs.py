"""A run's log: from its pod while there is one, and otherwise from its record."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import httpx

from jobgate.client.checks import name_of
from jobgate.client.deadline import OUTAGE_SECONDS, WaitLimit
from jobgate.client.errors import AccessDenied, InvalidRequest, JobError, NotFound, RunNotFound, Unreachable
from jobgate.client.objects import ObjectMethods
from jobgate.client.queries import QueryMethods, RunRef
from jobgate.client.views import RunView
from jobgate.core.logs.kubelet import says_log_is_gone
from jobgate.core.model.workloads import is_governed
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.limits import quoted
from jobgate.resources.run import Phase

_POLL_SECONDS = 0.5
_MAX_TAIL_BYTES = 1024 * 1024
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class LogMethods(ObjectMethods, QueryMethods):
    def logs(self, run: RunRef, *, follow: bool = False) -> Iterator[str]:
        """The lines of the latest attempt's steps. With `follow`, also of later attempts, until the run ends."""
        read, shown, problem = set(), False, None
        for view in self.watch(run) if follow else [self.status(run)]:
            if view.pod is None or view.pod in read or (follow and view.phase == Phase.STARTING):
                continue
            read.add(view.pod)
            shown, problem = False, None
            try:
                for line in self._pod_log(view, view.pod, follow):
                    shown = True
                    yield line
            except JobError as error:
                problem = type(error)(f"cannot read the log of pod {view.pod}: {error}")
        if problem and shown:
            raise problem
        if problem or (view.attempt and not read):
            yield from self._log_from_record(view, problem)

    def run_to_read(self, job: str, *, follow: bool = False, key: str | None = None) -> RunView:
        """The job's latest run that has started. With `follow`, a queued run is preferred to an ended run."""
        records = self._pages("/runs", {"job": name_of("job", job), "key": key, "limit": 100}, all_namespaces=False)
        with_key = "" if key is None else f" with the key {quoted(key)}"
        try:
            view, why_none = choose_run(map(RunView.of_record, records), follow), f"has no run{with_key} yet"
        except (AccessDenied, Unreachable) as error:
            view = choose_run((each for each in self.runs(job) if key in (None, each.key)), follow)
            why_none = f"has no JobRun{with_key}, and records cannot be read: {error}"
        if view is None:
            raise RunNotFound(f"job {self.job(job).name} {why_none}")
        return view

    def recorded_logs(self, run: RunRef) -> Iterator[str]:
        """What the record keeps: the log of every attempt, then the lines that the job reported."""
        record = self.record(run)
        tails = self.in_namespace(record.namespace).saved_logs(record.id)
        for tail in tails:
            if len(record.attempts) > 1:
                yield f"==> attempt {tail.attempt} <==\n"
            yield from (f"{line}\n" for line in tail.text.removesuffix("\n").split("\n"))
        if tails and record.report.lines:
            yield "==> reported <==\n"
        yield from (f"{line.text}\n" for line in record.report.lines)

    def log_tails(self, run: RunRef, lines: int = 200) -> dict[str, str]:
        """The last lines of each step that has started in the latest attempt's pod. Empty if there is no pod."""
        view = run if isinstance(run, RunView) else self.status(run)
        pod = self._cluster.get(kinds.POD, view.namespace, view.pod) if view.pod else None
        if pod is None:
            return {}
        tails = {}
        for step, container in _steps(pod).items():
            query = {"container": container, "tailLines": lines, "limitBytes": _MAX_TAIL_BYTES}
            # The kubelet answers 400 for a container that is still waiting to start.
            with suppress(InvalidRequest, NotFound):
                tails[step] = "".join(self._cluster.lines(f"{kinds.POD.path(view.namespace, view.pod)}/log", query))
        return tails

    def _log_from_record(self, view: RunView, problem: JobError | None) -> Iterator[str]:
        try:
            lines = list(self.recorded_logs(view))
        except JobError as error:
            raise type(error)(f"{problem}, and the record cannot be read: {error}" if problem else error) from None
        if problem and not lines:
            raise type(problem)(f"{problem}, and the record has no log")
        yield from lines

    def _pod_log(self, view: RunView, name: str, follow: bool) -> Iterator[str]:
        pod = self._cluster.get(kinds.POD, view.namespace, name)
        if pod is None:
            raise NotFound("the pod is gone")
        containers = _work_containers(pod)
        for container in containers:
            while follow and pod and not _has_started(pod, container) and not _is_over(pod):
                time.sleep(_POLL_SECONDS)
                pod = self._cluster.get(kinds.POD, view.namespace, name)
            if pod is None or not _has_started(pod, container):
                return
            if len(containers) > 1:
                yield f"==> {container} <==\n"
            yield from self._container_log(view, name, container, follow)

    def _container_log(self, view: RunView, name: str, container: str, follow: bool) -> Iterator[str]:
        """A followed stream ends when it is idle or broken. It is then resumed from the last line's timestamp."""
        path, last, outage = f"{kinds.POD.path(view.namespace, name)}/log", "", None
        while True:
            since = last
            query = {"container": container, "timestamps": True, "follow": follow}
            try:
                for line in self._cluster.lines(path, query | ({"sinceTime": since} if since else {})):
                    if says_log_is_gone(line.encode()):
                        raise NotFound("its node no longer has it")
                    stamp, _, text = line.partition(" ")
                    outage = None
                    if stamp > since:
                        last = max(last, stamp)
                        yield text if text.endswith("\n") else f"{text}\n"
                if not follow:
                    return
                outage = None
            except Unreachable as error:
                # A read timeout is not an outage, since a job may write nothing for hours.
                outage = None if isinstance(error.__cause__, httpx.ReadTimeout) else outage or WaitLimit(OUTAGE_SECONDS)
                if not follow or (outage and not outage.left):
                    raise
            with suppress(Unreachable):
                pod = self._cluster.get(kinds.POD, view.namespace, name)
                if pod is None:
                    return
                # If the container has ended, one more read gets the lines that it wrote after the stream broke.
                follow = _may_write_more(pod, container)
            if follow:
                time.sleep(_POLL_SECONDS)


def choose_run(newest_first: Iterable[RunView], follow: bool) -> RunView | None:
    """A run that was rejected, skipped or is still queued has no log, so it is chosen only as a last resort."""
    newest, queued = None, None
    for view in newest_first:
        if view.attempt:
            return queued if follow and queued and view.phase.final else view
        newest = newest or view
        queued = queued if view.phase.final else view
    return queued or newest


def _steps(pod: Json) -> dict[str, str]:
    """Each step's container. In a pod of existing work every container counts, and its default one comes first."""
    if is_governed(pod):
        default = pod["metadata"].get("annotations", {}).get(_DEFAULT_CONTAINER)
        containers = sorted((each["name"] for each in pod["spec"]["containers"]), key=lambda name: name != default)
        return {name: name for name in containers}
    return dict(json.loads(pod["metadata"]["annotations"][names.LAUNCH_ANNOTATION])["attempt"]["steps"])


def _work_containers(pod: Json) -> list[str]:
    """Init containers and steps, in the order that they run. Sidecars are left out."""
    steps = _steps(pod).values()
    first = [each["name"] for each in pod["spec"].get("initContainers", []) if each.get("restartPolicy") != "Always"]
    return first + [name for name in steps if name not in first]


def _status(pod: Json, container: str) -> Json:
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    return next((each for each in statuses if each["name"] == container), {})


def _has_started(pod: Json, container: str) -> bool:
    status = _status(pod, container)
    states = status.get("state", {}), status.get("lastState", {})
    # A container that never ran is also shown as terminated, with no start.
    return any("running" in each or each.get("terminated", {}).get("startedAt") for each in states)


def _may_write_more(pod: Json, container: str) -> bool:
    state = _status(pod, container).get("state", {})
    restarts = pod["spec"].get("restartPolicy") == "OnFailure" and not _is_over(pod)
    return "running" in state or (restarts and state.get("terminated", {}).get("exitCode") != 0)


def _is_over(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed") or "deletionTimestamp" in pod["metadata"]
