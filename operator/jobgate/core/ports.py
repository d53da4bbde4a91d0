"""What the controller needs of a store, of a cluster and of the admission webhook."""

from collections.abc import Callable, Collection
from datetime import datetime
from typing import Protocol, TypeVar

from jobgate.core.model.activity import Activity, ActivityQuery
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition, Meta
from jobgate.core.model.records import PendingMessage, Report, Run, RunQuery
from jobgate.core.model.workers import Worker
from jobgate.core.scheduling.ledger import Ledger
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.kinds import Kind

T = TypeVar("T")


class Unavailable(Exception):
    """No definite answer came. A write may have happened, or may still happen."""


class StoreUnavailable(Unavailable):
    pass


class UnusableStore(Exception):
    """The data is in a newer format, or belongs to another cluster. Nothing may be written."""


class Refused(Exception):
    """The API server refused the request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


class Store(Protocol):
    """Each write is conditional on what the writer last read, and returns False if that has changed.

    A write that can never succeed raises Unstorable. A damaged document is read as a placeholder with `damage` set.
    """

    async def prepare(self) -> None:
        """Creates what is missing, such as indexes after a wipe."""

    async def read_ledger(self) -> Ledger:
        """Returns an empty ledger with no version if none is stored."""

    async def commit_ledger(self, ledger: Ledger, expected: str | None) -> bool: ...

    async def ledger_version(self) -> str | None: ...

    async def save_run(self, run: Run, expected: str | None) -> bool:
        """Writes everything but the report. With no expected revision, only if the id is new."""

    async def insert_runs(self, runs: list[Run]) -> int:
        """Returns how many were stored. It stops at a run whose id is taken, or that is Unstorable.

        It raises Unstorable only for the first run.
        """

    async def save_report(self, run_id: str, report: Report) -> bool:
        """Only while the report's launch is open, and if its serial follows the stored one."""

    async def save_log(self, run_id: str, launch: int, text: str) -> None:
        """Empty text removes the log."""

    async def logs(self, run_id: str) -> dict[int, str]:
        """The saved logs, by launch."""

    async def runs(self, ids: Collection[str]) -> list[Run]: ...

    async def active_runs(self) -> list[Run]: ...

    async def find_runs(self, query: RunQuery) -> list[Run]: ...

    async def chain(self, key: ObjectKey) -> list[Run]:
        """The records of a namespace that have this id, or have it as their root."""

    async def outboxes(self, namespace: str | None) -> dict[ObjectKey, datetime]:
        """By chain, the time of its oldest record that has an outbox."""

    async def job_keys(self, namespace: str | None = None) -> list[JobKey]:
        """The jobs that have records, sorted."""

    async def delete_runs(self, job_key: JobKey, finished_before: datetime, keep: Collection[str]) -> None:
        """Keeps records with an outbox, failed batches of messages, and those that have not been reviewed yet."""

    async def save_definition(self, spec: JobSpec) -> None:
        """Only to replace one that was lost: saving a record saves its definition."""

    async def prune_definitions(self) -> None:
        """Removes the definitions that no record uses, now or in a later call."""

    async def unreviewed_batches(self, namespace: str | None, limit: int) -> list[Run]:
        """Unsuccessful batches and finished reruns that are not yet marked as failed or settled."""

    async def batches_starting_with(self, namespace: str, message_ids: Collection[str]) -> list[Run]:
        """The records, reruns included, whose first message is one of these."""

    async def mark_failed(self, run_ids: Collection[str], topic: str) -> None:
        """Changes only the batches that have not been reviewed yet."""

    async def settle_batches(self, run_ids: Collection[str]) -> None: ...

    async def discard_batches(self, namespace: str, topic: str, among: Collection[str] | None) -> int:
        """Settles a topic's failed batches, and returns how many."""

    async def failed_batches(
        self, namespace: str, topic: str, limit: int, skip: int = 0, among: Collection[str] | None = None
    ) -> list[Run]:
        """Oldest first."""

    async def failed_messages(self, namespace: str | None = None) -> dict[tuple[str, str], int]:
        """How many, by namespace and topic."""

    async def cursors(self, job_key: JobKey | None = None) -> list[Cursors]: ...

    async def save_cursors(self, cursors: Cursors, expected: str | None) -> bool: ...

    async def add_messages(self, messages: list[PendingMessage]) -> int:
        """Returns how many had a new id."""

    async def pending_messages(
        self, namespace: str, topic: str, limit: int, due_by: datetime | None = None
    ) -> list[PendingMessage]:
        """In order of arrival. A message with no delay is always due, even if a wrong clock gave it a later time."""

    async def next_message_time(self, namespace: str, topic: str, after: datetime) -> datetime | None: ...

    async def taken_messages(self, ids: Collection[str]) -> list[str]:
        """The ids that are in a batch's record. No two stored batches can have the same message."""

    async def delete_messages(self, ids: Collection[str]) -> None: ...

    async def backlog(self, namespace: str, topic: str) -> int: ...

    async def topics(self, namespace: str | None = None) -> list[tuple[str, str]]:
        """The namespace and name of each topic that has pending messages, sorted."""

    async def workers(self) -> list[Worker]: ...

    async def save_worker(self, worker: Worker) -> None: ...

    async def delete_worker(self, key: str) -> None: ...

    async def add_activity(self, entries: list[Activity]) -> None:
        """Stores those whose id is new."""

    async def activity(self, query: ActivityQuery) -> list[Activity]: ...

    async def lasting_activity(self) -> list[Activity]:
        """The entries that have `lasts_with`."""

    async def end_activity(self, ids: Collection[str]) -> None:
        """Removes `lasts_with` from these entries."""

    async def delete_activity(self, before: datetime) -> None:
        """Keeps the entries that have `lasts_with`."""


class Webhook(Protocol):
    async def gap(self, job: JobDefinition) -> str | None:
        """Why a new pod that the job selects might not get the scheduling gate. None once every such pod gets it."""


class Cluster(Protocol):
    """A call that takes a Meta acts only on the object with that UID, and does nothing if it is gone."""

    async def identity(self) -> str: ...

    async def list_all(self, kind: Kind, keep: Callable[[Json], T], namespace: str = "") -> tuple[list[T], int]:
        """Returns `keep(object)` for each object, and the version of the listing. Of pods, it lists only jobgate's."""

    async def list_cached(self, kind: Kind, keep: Callable[[Json], T], namespace: str) -> tuple[list[T], int]:
        """Like `list_all`, but it is cheap for the API server, and may be out of date. An empty namespace means all."""

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None: ...

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json: ...

    async def delete(self, kind: Kind, meta: Meta, *, unchanged: bool = False) -> None:
        """With `unchanged`, only if it is still at the version that was read."""

    async def mark(self, kind: Kind, meta: Meta, **metadata: dict[str, str]) -> Json | None:
        """Adds labels or annotations."""

    async def write_spec(self, kind: Kind, meta: Meta, spec: Json, finalizers: list[str]) -> Json | None:
        """Replaces both. None if the object has changed since it was read."""

    async def write_metadata(
        self, kind: Kind, meta: Meta, annotations: dict[str, str], finalizers: list[str]
    ) -> Json | None:
        """Replaces both. None if the object has changed since it was read."""

    async def write_status(self, kind: Kind, meta: Meta, status: Json) -> Json | None:
        """None if the object has changed since it was read."""

    async def patch_if_unchanged(self, kind: Kind, meta: Meta, patch: Json, subresource: str = "") -> Json | None:
        """Applies a merge patch. None if the object has changed since it was read."""

    async def running_batch_pods(self, namespace: str) -> list[Json]:
        """The pods that have no final phase, are not jobgate's own, and whose restartPolicy is not Always."""

    async def open_gate(self, pod: Meta) -> Json | None: ...

    async def stop_pod(self, pod: Meta) -> Json | None:
        """Stops its containers, and keeps their logs."""

    async def remove_finalizer(self, pod: Meta) -> Json | None:
        """None if the pod has changed since it was read. The caller must then check it again."""

    async def read_log(self, pod: Meta, container: str, most_bytes: int, last_lines: int | None = None) -> bytes | None:
        """The first bytes of the log, or of its last lines. None if the kubelet has removed the container."""

    async def last_log_time(self, pod: Meta, container: str) -> datetime | None: ...

    async def events(self, pod: Meta) -> list[Json]: ...
