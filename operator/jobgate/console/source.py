"""The lists that several pages share. A namespace of None means all of them."""

from collections.abc import Callable
from typing import Self, TypeVar

from jobgate.client.client import Client
from jobgate.client.errors import AccessDenied, Unreachable
from jobgate.client.views import JobView, PolicyView, RunView
from jobgate.console.read_cache import ReadCache
from jobgate.core.model.objects import Constraint, JobWorker
from jobgate.core.model.records import Attempt, Outcome, Report, Run
from jobgate.protocol.runs import HoldBody
from jobgate.protocol.workers import WorkerBody
from jobgate.resources.run import FAILURES, LAUNCHED_PHASES, Phase

T = TypeVar("T")

_OPERATOR_SECONDS = 10


class Source:
    def __init__(self, client: Client, namespace: str | None) -> None:
        self._client, self.namespace = client, namespace
        self._cache = ReadCache()

    @classmethod
    def widest(cls, client: Client, all_namespaces: bool) -> Self:
        """Reads the jobs once, so that a cluster that cannot be used is an error in the terminal."""
        source = cls(client, None if all_namespaces else client.namespace)
        try:
            source.jobs(source.namespace)
        except AccessDenied:
            if not all_namespaces:
                raise
            return cls.widest(client, False)
        return source

    def client(self, namespace: str | None) -> Client:
        return self._client.in_namespace(namespace) if namespace else self._client

    def invalidate(self) -> None:
        self._cache.invalidate()

    def check_operator(self, namespace: str | None) -> None:
        """Remembered, so that an operator that is away does not cost every page its retries."""
        try:
            self._read("probe", namespace, lambda c, wide: c.search(limit=1, all_namespaces=wide), _OPERATOR_SECONDS)
        except TimeoutError:
            raise Unreachable(f"no answer within {_OPERATOR_SECONDS} seconds") from None

    def jobs(self, namespace: str | None) -> list[JobView]:
        return self._read("jobs", namespace, lambda client, wide: client.jobs(all_namespaces=wide))

    def policies(self, namespace: str | None) -> list[PolicyView]:
        return self._read("policies", namespace, lambda client, wide: client.policies(all_namespaces=wide))

    def constraints(self, namespace: str | None) -> list[Constraint]:
        return self._read("constraints", namespace, lambda client, wide: client.constraints(all_namespaces=wide))

    def workers(self, namespace: str | None) -> list[WorkerBody]:
        return self._read("workers", namespace, lambda client, wide: client.workers(all_namespaces=wide))

    def job_workers(self, namespace: str | None) -> list[JobWorker]:
        return self._read("jobworkers", namespace, lambda client, wide: client.job_workers(all_namespaces=wide))

    def holds(self, namespace: str | None) -> list[HoldBody]:
        return self._read("holds", namespace, lambda client, wide: client.holds(all_namespaces=wide))

    def active(self, namespace: str | None) -> list[Run]:
        """Asked apart, so that a long queue cannot crowd out the runs that hold it up."""
        return self._records(namespace, LAUNCHED_PHASES, 5000) + self._records(namespace, (Phase.QUEUED,), 500)

    def failures(self, namespace: str | None) -> list[Run]:
        return self._records(namespace, FAILURES, 100)

    def job_runs(self, namespace: str | None) -> list[Run]:
        """What Kubernetes alone knows of runs, newest first."""
        return self._read("jobruns", namespace, lambda c, wide: list(map(as_record, c.runs(all_namespaces=wide))))

    def _records(self, namespace: str | None, phases: tuple[Phase, ...], limit: int) -> list[Run]:
        return self._read(
            phases, namespace, lambda c, wide: list(c.history(phases=phases, limit=limit, all_namespaces=wide))
        )

    def _read(
        self, what: object, namespace: str | None, load: Callable[[Client, bool], T], timeout: float | None = None
    ) -> T:
        return self._cache.get((what, namespace), lambda: load(self.client(namespace), namespace is None), timeout)


def as_record(view: RunView) -> Run:
    """A JobRun's status in the shape of a record, so that pages need only one shape."""
    ending = Outcome(phase=view.phase, reason=view.reason, message=view.message, exit_code=view.exit_code)
    attempt = Attempt(
        number=view.attempt or 0,
        launch=0,
        token=0,
        bound_at=view.started_at or view.created_at,
        pod=view.pod,
        node=view.node,
        started_at=view.started_at,
        finished_at=view.finished_at,
        outcome=ending if view.phase.final else None,
    )
    same = {"namespace", "job", "name", "priority", "parameters", "requested_by", "created_at", "scheduled_time"}
    return Run(
        **{name: getattr(view, name) for name in (*same, "phase", "reason", "message", "finished_at")},
        id=view.run_id,
        slice=(view.slice_start, view.slice_end) if view.slice_start and view.slice_end else None,
        trigger="Slice"
        if view.slice_start
        else "Schedule"
        if view.scheduled_time
        else "Messages"
        if view.messages
        else "Request",
        attempts=[attempt] if view.attempt else [],
        report=Report(progress=view.progress, items=view.items, result=view.result, data=view.data or {}),
    )
