"""The stored form of each kind of document, and the placeholders for damaged documents.

A damaged document never fails a read. The `read_*` functions add it to `found`, so that the store can save a copy.
"""

import logging
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar, cast

from jobgate.core.executors.worker import job_workers
from jobgate.core.executors.worker.holds import listing_for
from jobgate.core.model import definitions, stored
from jobgate.core.model.activity import Activity
from jobgate.core.model.cursors import Cursors, TickCursor
from jobgate.core.model.records import FORMAT, PendingMessage, Run
from jobgate.core.model.stored import Unreadable
from jobgate.core.model.workers import Worker
from jobgate.core.ports import UnusableStore
from jobgate.core.run import damage
from jobgate.core.scheduling.ledger import Grant, Ledger
from jobgate.core.triggers import ticks
from jobgate.core.triggers.messages import owned_message_ids
from jobgate.protocol.activity import Person
from jobgate.protocol.context import Message
from jobgate.protocol.workers import Identity
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import LAUNCHED_PHASES, Phase
from jobgate.resources.run_batches import RUN_BATCH_LABEL

log = logging.getLogger(__name__)

Document = Mapping[str, Any]
AnyMessage = TypeVar("AnyMessage", bound=Message)

NO_REVISION = "?"
"""Replaces a revision that is missing or is not text, so that the document can still be overwritten."""
DIGEST = "definitionDigest"
RUN_BATCH = "runBatch"
"""A copy of the label that names a batch of runs. MongoDB cannot index a field that has a dot in its name."""
_HIGHEST_TOKEN = 2**53
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
# These must be present. With the model's defaults for them, a running run would look as if it had not started.
_RUN_KEYS = ("phase", "attempts", "launch", "keepsHold", "definition")
_EMPTY_DEFAULTS = {
    field.alias: field.default for field in Run.model_fields.values() if not (field.default or field.alias in _RUN_KEYS)
}


class Damaged(NamedTuple):
    collection: str
    document: Document
    problem: str

    def log(self) -> None:
        text = "the stored document %s in %s is damaged: %s. The collection `damaged` has a copy"
        log.error(text, self.document.get("_id"), self.collection, self.problem)


def check_format(document: Document) -> None:
    if isinstance(found := document.get("format"), int) and found > FORMAT:
        problem = f"the stored data has format {found}, and this jobgate knows only up to {FORMAT}: upgrade it"
        raise UnusableStore(problem)


def revision_of(value: object) -> str:
    return value if isinstance(value, str) else NO_REVISION


def _require(document: Document, *keys: str) -> None:
    for key in keys:
        if key not in document:
            raise Unreadable(key, "is missing")


def run_document(run: Run) -> Json:
    """Leaves out what is empty, since the time that MongoDB needs for a write grows with the number of fields."""
    fields = run.model_dump(exclude={"id", "definition", "report", "damage"}, exclude_none=True)
    return {
        **({"messageIds": ids} if (ids := owned_message_ids(run)) else {}),
        **({RUN_BATCH: name} if (name := (run.labels | run.request_labels).get(RUN_BATCH_LABEL)) else {}),
        **{key: value for key, value in fields.items() if value != _EMPTY_DEFAULTS.get(key)},
        "format": FORMAT,
        "at": run.sorted_at,
        # Format 1 has the definition's text here.
        "definition": None,
        DIGEST: definitions.stored_form(run.definition).digest if run.definition else None,
    }


def oldest_by_chain(found: Iterable[tuple[object, object, object]]) -> dict[ObjectKey, datetime]:
    """Gets the namespace, the chain and the time of records. Nothing can be done for one in which these are damaged."""
    oldest: dict[ObjectKey, datetime] = {}
    for namespace, chain, at in found:
        if isinstance(namespace, str) and isinstance(chain, str) and isinstance(at, datetime):
            key = ObjectKey.of(namespace, chain)
            oldest[key] = min(at, oldest.get(key, at))
    return oldest


def digests_in(found: list[Json]) -> set[str]:
    return {digest for document in found if isinstance(digest := document.get(DIGEST), str)}


def read_definition(digest: str, text: object) -> JobSpec | None:
    """Returns None for a damaged definition, which is treated like a missing one."""
    try:
        return definitions.parse(text) if isinstance(text, str) and definitions.digest_of(text) == digest else None
    except Unreadable:
        return None


def read_run(document: Document, specs: Mapping[str, JobSpec | None], found: list[Damaged]) -> Run:
    """`specs` has the definitions by digest."""
    check_format(document)
    own = {"id": str(document["_id"]), "revision": revision_of(document.get("revision")), "damage": None}
    fields = {**document, **own, "definition": None}
    try:
        fields["definition"] = _definition(document, specs)
        _require(document, *_RUN_KEYS)
        return _checked(stored.read(Run, fields), admitted=document.get(DIGEST) is not None)
    except Unreadable as error:
        found.append(Damaged("runs", document, str(error)))
        return _damaged_run(fields, f"its stored record is damaged: {error}")


def _definition(document: Document, specs: Mapping[str, JobSpec | None]) -> JobSpec | None:
    text = document.get("definition")
    if text is not None and not isinstance(text, str):
        raise Unreadable("definition", "is not text")
    return specs.get(str(document.get(DIGEST))) if text is None else definitions.parse(text)


def _checked(run: Run, *, admitted: bool) -> Run:
    """Checks what the reconcilers assume about every record."""
    if not run.phase.final and run.definition is None and (admitted or run.attempts):
        raise Unreadable("definition", "is missing")
    if (run.phase in LAUNCHED_PHASES) != (run.current is not None):
        raise Unreadable("attempts", "do not fit its phase")
    if run.keeps_hold and not run.attempts:
        raise Unreadable("attempts", "do not fit keepsHold")
    try:
        if run.worker_key:
            job_workers.worker_of_run(run)
            listing_for(run, min(1, run.spec.max_concurrent), run.attempts[-1].token)
    except ValueError:
        raise Unreadable("attempts", "name a worker or a job that no JobWorker can list") from None
    return run


def _damaged_run(fields: Document, problem: str) -> Run:
    known = stored.readable_fields(Run, fields)
    at = stored.readable_fields(Run, {"createdAt": fields.get("at")}).get("created_at", _LONG_AGO)
    if "messages" not in known and isinstance(listed := fields.get("messages"), list):
        known["messages"] = [_damaged_message(Message, each) for each in listed if isinstance(each, Mapping)]
    run = Run.model_construct(**{"namespace": "", "job": "", "name": fields["id"], "created_at": at, **known})
    waits = known.get("phase") == Phase.QUEUED and known.get("keeps_hold") is False and "attempts" in known
    return damage.placeholder(run, problem, may_hold=bool(run.namespace) and not (waits and run.current is None))


def _damaged_message(model: type[AnyMessage], fields: Document) -> AnyMessage:
    blank: Json = {"id": "", "body": "", "published_at": _LONG_AGO, "due_at": _LONG_AGO, "order": 0}
    return cast(AnyMessage, model.model_construct(**blank | stored.readable_fields(model, fields)))


def ledger_document(ledger: Ledger) -> Json:
    document = ledger.model_dump()
    return {**document, "format": FORMAT, "holders": list(document["holders"].values())}


def read_ledger(document: Document | None, found: list[Damaged]) -> Ledger:
    """Leaves out the damaged parts. This is safe, as after a wipe: a pod or a JobWorker counts without its grant."""
    if document is None:
        return Ledger()
    check_format(document)
    known = stored.readable_fields(Ledger, {**document, "version": revision_of(document.get("version")), "holders": {}})
    if not 0 <= known.get("token", 0) < _HIGHEST_TOKEN:
        del known["token"]
    listed, holders = document.get("holders"), {}
    problems = [f"{name} cannot be read" for name in ("cluster", "token") if name not in known]
    for each in listed if isinstance(listed, list) else [listed]:
        try:
            holder = stored.read(Grant, each)
            holders[holder.key] = holder
        except Unreadable as error:
            problems.append(f"of a holder, {error}")
    if problems:
        found.append(Damaged("ledger", document, problems[0]))
    return Ledger.model_construct(**{**known, "holders": holders})


def cursors_document(cursors: Cursors) -> Json:
    return {**cursors.model_dump(), "format": FORMAT}


def read_cursors(document: Document, found: list[Damaged]) -> Cursors:
    """If the cursor is damaged, a schedule continues from the job's status. Slices wait until a user sets it."""
    check_format(document)
    own = {"job": str(document["_id"]), "revision": revision_of(document.get("revision"))}
    cursors = Cursors.model_construct(**stored.readable_fields(Cursors, {**own, "damage": document.get("damage")}))
    try:
        cursors = cursors.but(ticks=_usable(stored.read(Cursors, {**own, "ticks": document.get("ticks")}).ticks))
    except Unreadable as error:
        found.append(Damaged("cursors", document, str(error)))
    try:
        cursors = cursors.but(lateness=stored.read(Cursors, {**own, "lateness": document.get("lateness")}).lateness)
    except Unreadable as error:
        found.append(Damaged("cursors", document, str(error)))
    try:
        _require(document, "slices")
        return cursors.but(slices=stored.read(Cursors, {**own, "slices": document["slices"]}).slices)
    except Unreadable as error:
        found.append(Damaged("cursors", document, str(error)))
        return cursors.but(damage=f"its stored cursor is damaged: {error}")


def _usable(cursor: TickCursor | None) -> TickCursor | None:
    try:
        if cursor:
            ticks.next_tick(cursor.schedule, cursor.through)
    except (ValueError, LookupError, ArithmeticError, OSError):
        raise Unreadable("ticks.schedule", "is not a schedule") from None
    return cursor


def message_document(message: PendingMessage) -> Json:
    return {**message.model_dump(exclude={"damage"}), "_id": message.id, "format": FORMAT}


def read_message(document: Document, found: list[Damaged]) -> PendingMessage:
    check_format(document)
    fields = {**document, "id": document["_id"], "damage": None}
    try:
        return stored.read(PendingMessage, fields)
    except Unreadable as error:
        found.append(Damaged("messages", document, str(error)))
        return _damaged_message(PendingMessage, fields).but(damage=f"the stored message is damaged: {error}")


def worker_document(worker: Worker) -> Json:
    return {**worker.model_dump(exclude={"damage"}), "format": FORMAT}


def read_worker(document: Document, found: list[Damaged]) -> Worker:
    """A damaged worker keeps only its key and `disabled`, because a wrong pod or node would be false evidence."""
    check_format(document)
    try:
        return stored.read(Worker, document).but(damage=None)
    except Unreadable as error:
        found.append(Damaged("workers", document, str(error)))
        key = ObjectKey(document["_id"])
        identity = Identity.model_construct(id=key.name, app="", host="", pid=0, started_at=_LONG_AGO, jobs=[], slots=1)
        return Worker.model_construct(
            namespace=key.namespace,
            identity=identity,
            user="",
            node="",
            last_seen=_LONG_AGO,
            disabled=document.get("disabled") is not False,
            damage=f"its stored document is damaged: {error}",
        )


def activity_document(entry: Activity) -> Json:
    return {**entry.model_dump(exclude={"id"}, exclude_none=True), "_id": entry.id, "format": FORMAT}


def read_activity(document: Document, found: list[Damaged]) -> Activity:
    """A damaged entry is shown with what can be read of it, and its name counts as unverified."""
    check_format(document)
    fields = {**document, "id": str(document["_id"])}
    try:
        return stored.read(Activity, fields)
    except Unreadable as error:
        found.append(Damaged("activity", document, str(error)))
        blank: Json = {"at": _LONG_AGO, "by": Person(), "action": "Edit", "namespace": "", "kind": "", "name": ""}
        entry = Activity.model_construct(**blank | stored.readable_fields(Activity, fields))
        return entry.but(by=entry.by.but(verified=False), detail=f"the stored entry is damaged: {error}")
