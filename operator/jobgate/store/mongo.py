"""The store on MongoDB. It needs no transactions, so a standalone server is enough."""

import hashlib
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import bson
from bson.codec_options import TypeDecoder, TypeRegistry
from bson.raw_bson import RawBSONDocument
from pymongo import AsyncMongoClient, IndexModel, ReadPreference
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.asynchronous.cursor import AsyncCursor
from pymongo.errors import BulkWriteError, DuplicateKeyError, PyMongoError
from pymongo.read_concern import ReadConcern
from pymongo.write_concern import WriteConcern

from jobgate.core.model import definitions
from jobgate.core.model.activity import Activity, ActivityQuery
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.records import PendingMessage, Report, Run, RunQuery
from jobgate.core.model.stored import LATEST
from jobgate.core.model.workers import Worker
from jobgate.core.scheduling.ledger import Ledger
from jobgate.core.triggers.failed_batches import UNSUCCESSFUL
from jobgate.core.triggers.messages import MAX_COUNTED
from jobgate.protocol.errors import Unstorable
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.run import ACTIVE_PHASES, FINAL_PHASES, Phase
from jobgate.store import documents
from jobgate.store.batching import Batcher
from jobgate.store.documents import Damaged
from jobgate.store.mongo_cursors import CursorReader
from jobgate.store.mongo_definitions import Definitions
from jobgate.store.mongo_errors import refusals, translate_errors, translated, write_errors
from jobgate.store.mongo_run_writes import RunWrite, at_revision, write_runs
from jobgate.store.mongo_search import activity_filter, filter_and_index
from jobgate.store.mongo_waits import make_cancellation_safe

log = logging.getLogger(__name__)

T = TypeVar("T")
_Collection = AsyncCollection[Json]

_LEDGER = "ledger"
_TEXT = {"$type": "string"}
_HAS_MESSAGES = {"messages.id": {"$exists": True}}
_OWNS_MESSAGES = {"messageIds": {"$exists": True}}
_HAS_OUTBOX = {"outbox": {"$type": "object"}}
# `failedIn` is absent until a batch has been reviewed. It is then the topic, or false if the record need not be kept.
_UNREVIEWED: list[Json] = [
    {"failedIn": None, "phase": {"$in": UNSUCCESSFUL}},
    {"failedIn": None, "phase": Phase.SUCCEEDED, "trigger": "Request"},
]
_NEWEST_FIRST, _OLDEST_FIRST = [("at", -1), ("_id", -1)], [("at", 1), ("_id", 1)]
# Every history query names its phases, so MongoDB can merge one sorted range per phase.
_RUN_INDEXES = [
    IndexModel([("namespace", 1), ("job", 1), ("phase", 1), *_NEWEST_FIRST], name="by_job"),
    IndexModel([("namespace", 1), ("phase", 1), *_NEWEST_FIRST], name="by_namespace"),
    IndexModel([("phase", 1), *_NEWEST_FIRST], name="by_phase"),
    IndexModel([("namespace", 1), ("name", 1)], name="by_name"),
    *(
        IndexModel(
            [(field, 1), ("phase", 1), *_NEWEST_FIRST, ("namespace", 1), ("job", 1)],
            name=name,
            partialFilterExpression={field: _TEXT},
        )
        for field, name in (("key", "by_key"), (documents.RUN_BATCH, "by_run_batch"))
    ),
    IndexModel("messageIds", name="one_batch_per_message", unique=True, partialFilterExpression=_OWNS_MESSAGES),
    IndexModel("root", name="by_root", partialFilterExpression={"root": _TEXT}),
    IndexModel([("namespace", 1), ("at", 1)], name="outboxes", partialFilterExpression=_HAS_OUTBOX),
    IndexModel(documents.DIGEST, name="by_definition", sparse=True),
    IndexModel(
        [("trigger", 1), ("failedIn", 1), ("phase", 1), ("namespace", 1)],
        name="batches",
        partialFilterExpression=_HAS_MESSAGES,
    ),
    IndexModel(
        [("namespace", 1), ("failedIn", 1), *_OLDEST_FIRST],
        name="failed_batches",
        partialFilterExpression={"failedIn": _TEXT},
    ),
]
_MESSAGE_INDEXES = [
    IndexModel([("namespace", 1), ("topic", 1), ("order", 1), ("dueAt", 1)], name="by_arrival"),
    IndexModel([("namespace", 1), ("topic", 1), ("dueAt", 1)], name="by_due_time"),
]
_ACTIVITY_INDEXES = [
    IndexModel(_NEWEST_FIRST, name="by_time"),
    IndexModel([("namespace", 1), *_NEWEST_FIRST], name="by_namespace"),
    IndexModel([("jobs", 1), *_NEWEST_FIRST], name="by_job"),
    IndexModel([("action", 1), *_NEWEST_FIRST], name="by_action"),
    IndexModel([("by.name", 1), *_NEWEST_FIRST], name="by_user"),
    IndexModel("runId", name="by_run", sparse=True),
    IndexModel("name", name="by_name"),
    IndexModel("lastsWith", name="lasting", sparse=True),
]
_WITHOUT_LOGS = {"logs": False}
_WITHOUT_LINES = {**_WITHOUT_LOGS, "report.lines": False}
# Below the server's 16 MiB, to leave room for the report and the logs.
_MAX_RECORD_BYTES = 8 * 1024 * 1024


class _PlainMaps(TypeDecoder):
    """The driver decodes a map with the keys $ref and $id as a DBRef. A job may report such keys, so undo that."""

    bson_type = bson.DBRef

    def transform_bson(self, value: bson.DBRef) -> Json:
        return dict(value.as_doc())


async def _write_if(collection: _Collection, id_: str, fields: Json, field: str, expected: str | None) -> bool:
    if expected is not None:
        return (await collection.replace_one(at_revision(id_, field, expected), fields)).matched_count == 1
    try:
        await collection.insert_one({"_id": id_, **fields})
    except DuplicateKeyError:
        return False
    return True


async def _insert_new(collection: _Collection, new: list[Json]) -> int:
    """Returns how many had a new id."""
    try:
        if new:
            await collection.insert_many(new, ordered=False)
    except BulkWriteError as error:
        for refusal in filter(None, write_errors(error).values()):
            raise refusal from None
        return int(error.details["nInserted"])
    return len(new)


async def _distinct_pairs(collection: _Collection, field: str, namespace: str | None) -> list[tuple[str, str]]:
    """Sends one query per namespace, because such a query reads only one index entry for each distinct value."""
    namespaces = [namespace] if namespace else await collection.distinct("namespace")
    pairs = [(each, value) for each in namespaces for value in await collection.distinct(field, {"namespace": each})]
    return sorted(pair for pair in pairs if all(isinstance(each, str) for each in pair))


def _failed(namespace: str, topic: str, among: Collection[str] | None) -> Json:
    ids = {} if among is None else {"_id": {"$in": list(among)}}
    # MongoDB uses a partial index only if the query repeats the condition of the index.
    return {"namespace": namespace, "failedIn": {"$eq": topic, **_TEXT}, **ids}


@translate_errors
class MongoStore:
    def __init__(self, uri: str, database: str, timeout_seconds: float = 10) -> None:
        make_cancellation_safe()
        self.on_error: Callable[[], None] = lambda: None
        self.client: AsyncMongoClient[Json] = AsyncMongoClient(
            uri,
            tz_aware=True,
            tzinfo=UTC,
            timeoutMS=int(timeout_seconds * 1000),
            appname="jobgate",
            # Without these options, one value that cannot be decoded fails every read that returns its document.
            datetime_conversion="DATETIME_AUTO",
            unicode_decode_error_handler="replace",
            type_registry=TypeRegistry([_PlainMaps()]),
        )
        # Set here, so that nothing in the URI can weaken them.
        self.database = self.client.get_database(
            database,
            write_concern=WriteConcern(w="majority", j=True),
            read_concern=ReadConcern("majority"),
            read_preference=ReadPreference.PRIMARY,
        )
        self._ledger, self._runs = self.database["ledger"], self.database["runs"]
        self._cursors, self._messages = self.database["cursors"], self.database["messages"]
        self._workers, self._activity = self.database["workers"], self.database["activity"]
        self._definitions = Definitions(self.database["definitions"], self._runs)
        self._run_writes = Batcher[RunWrite, bool](self._save_runs)
        self._cursor_reader = CursorReader(self._cursors)
        self._copied: set[str] = set()

    async def close(self) -> None:
        await self.client.close()

    async def prepare(self) -> None:
        self._definitions.forget_writes()
        self._copied.clear()
        await self._runs.create_indexes(_RUN_INDEXES)
        await self._messages.create_indexes(_MESSAGE_INDEXES)
        await self._activity.create_indexes(_ACTIVITY_INDEXES)

    async def _read(self, read: Callable[[Any, list[Damaged]], T], stored: list[Any]) -> list[T]:
        """Saves a copy of each damaged document, before the caller can overwrite it with its placeholder."""
        found: list[Damaged] = []
        results = [read(each, found) for each in stored]
        for each in found:
            with suppress(Unstorable), refusals():
                data = bson.encode(each.document)
                if (id_ := hashlib.sha256(data).hexdigest()) not in self._copied:
                    self._copied.add(id_)
                    each.log()
                    await self._copy(id_, each)
        return results

    async def _copy(self, id_: str, damaged: Damaged) -> None:
        try:
            await self.database["damaged"].replace_one({"_id": id_}, damaged._asdict(), upsert=True)
        except PyMongoError:
            self._copied.discard(id_)
            raise

    async def _read_runs(self, cursor: AsyncCursor[Json]) -> list[Run]:
        stored = await cursor.to_list()
        specs = await self._definitions.read(documents.digests_in(stored))
        return await self._read(lambda each, found: documents.read_run(each, specs, found), stored)

    async def read_ledger(self) -> Ledger:
        return (await self._read(documents.read_ledger, [await self._ledger.find_one({"_id": _LEDGER})]))[0]

    async def commit_ledger(self, ledger: Ledger, expected: str | None) -> bool:
        return await _write_if(self._ledger, _LEDGER, documents.ledger_document(ledger), "version", expected)

    async def ledger_version(self) -> str | None:
        document = await self._ledger.find_one({"_id": _LEDGER}, {"version": True})
        return documents.revision_of(document.get("version")) if document else None

    async def _prepared(self, run: Run) -> RawBSONDocument:
        """Encodes a record and saves its definition. This comes before batching, so that a bad record fails alone."""
        try:
            form = run.definition and definitions.stored_form(run.definition)
        except ValueError as error:
            raise Unstorable(f"its definition cannot be encoded: {str(error)[:200]}") from None
        # Raise Unstorable already here, because `insert_runs` catches it to save the earlier records.
        with refusals():
            data = bson.encode({"_id": run.id, **documents.run_document(run)})
        if len(data) > _MAX_RECORD_BYTES:
            raise Unstorable(f"it takes {len(data)} bytes, over the limit of {_MAX_RECORD_BYTES}")
        if run.definition and form and not self._definitions.is_written(form):
            await self.save_definition(run.definition)
        return RawBSONDocument(data)

    async def save_run(self, run: Run, expected: str | None) -> bool:
        return await self._run_writes.add(RunWrite(run, expected, await self._prepared(run)))

    @translated
    async def _save_runs(self, writes: list[RunWrite]) -> list[bool | Exception]:
        await self._definitions.restore_missing(each.run for each in writes if each.expected is None)
        return await write_runs(self._runs, writes)

    async def insert_runs(self, runs: list[Run]) -> int:
        chain: list[Any] = []
        try:
            for run in runs:
                chain.append(await self._prepared(run))
        except Unstorable:
            if not chain:
                raise
        await self._definitions.restore_missing(runs[: len(chain)])
        try:
            await self._runs.insert_many(chain, ordered=True)
        except BulkWriteError as error:
            if refusal := write_errors(error).get(0):
                raise refusal from None
            return int(error.details["nInserted"])
        return len(chain)

    async def save_report(self, run_id: str, report: Report) -> bool:
        still_open = {"_id": run_id, "launch": report.launch, "phase": {"$in": ACTIVE_PHASES}}
        follows = {"report.serial": report.serial - 1 or None}
        result = await self._runs.update_one(still_open | follows, {"$set": {"report": report.model_dump()}})
        return result.matched_count == 1

    async def save_log(self, run_id: str, launch: int, text: str) -> None:
        try:
            with refusals():
                await self._runs.update_one({"_id": run_id}, {"$set" if text else "$unset": {f"logs.{launch}": text}})
        except Unstorable as error:
            # A log that cannot be saved must not prevent the removal of its pod.
            log.warning("a log was not saved: %s", error, extra={"run_id": run_id})

    async def logs(self, run_id: str) -> dict[int, str]:
        document = await self._runs.find_one({"_id": run_id}, {"logs": True}) or {}
        tails = logs if isinstance(logs := document.get("logs"), dict) else {}
        return {int(launch): text for launch, text in tails.items() if launch.isdecimal() and isinstance(text, str)}

    async def runs(self, ids: Collection[str]) -> list[Run]:
        return await self._read_runs(self._runs.find({"_id": {"$in": list(ids)}}, _WITHOUT_LOGS))

    async def active_runs(self) -> list[Run]:
        # Select every phase that is not final, because a record with a damaged phase may be active too.
        runs = await self._read_runs(self._runs.find({"phase": {"$nin": FINAL_PHASES}}, _WITHOUT_LOGS))
        await self._definitions.restore_missing(runs)
        return runs

    def search(self, query: RunQuery) -> AsyncCursor[Json]:
        match, index = filter_and_index(query)
        fields = _WITHOUT_LOGS if query.with_lines else _WITHOUT_LINES
        return self._runs.find(match, fields).sort(_NEWEST_FIRST).hint(index).limit(query.limit)

    async def find_runs(self, query: RunQuery) -> list[Run]:
        return await self._read_runs(self.search(query))

    async def chain(self, key: ObjectKey) -> list[Run]:
        match = {"$or": [{"_id": key.name}, {"root": {"$eq": key.name, **_TEXT}}]}
        # The namespace is checked here, so that MongoDB cannot choose an index of all the namespace's records.
        found = await self._read_runs(self._runs.find(match, _WITHOUT_LOGS))
        return [run for run in found if run.namespace == key.namespace]

    async def outboxes(self, namespace: str | None) -> dict[ObjectKey, datetime]:
        match = {**_HAS_OUTBOX, **({"namespace": namespace} if namespace else {})}
        found = await self._runs.find(match, ["namespace", "root", "at"]).hint("outboxes").to_list()
        return documents.oldest_by_chain((d.get("namespace"), d.get("root") or d["_id"], d.get("at")) for d in found)

    async def job_keys(self, namespace: str | None = None) -> list[JobKey]:
        return sorted(JobKey.of(*pair) for pair in await _distinct_pairs(self._runs, "job", namespace))

    async def delete_runs(self, job_key: JobKey, finished_before: datetime, keep: Collection[str]) -> None:
        old = {"phase": {"$in": FINAL_PHASES}, "at": {"$lt": finished_before}, "_id": {"$nin": list(keep)}}
        batch = {"$or": [_HAS_MESSAGES, _OWNS_MESSAGES], "trigger": {"$ne": "Events"}}
        needed = {"$and": [batch, {"$or": [*_UNREVIEWED, {"failedIn": _TEXT}]}]}
        await self._runs.delete_many(
            {"namespace": job_key.namespace, "job": job_key.name, **old, "$nor": [needed, _HAS_OUTBOX]}
        )

    async def save_definition(self, spec: JobSpec) -> None:
        await self._definitions.write(definitions.stored_form(spec))

    async def prune_definitions(self) -> None:
        await self._definitions.prune()

    async def unreviewed_batches(self, namespace: str | None, limit: int) -> list[Run]:
        scope: Json = {"trigger": {"$in": ["Messages", "Request"]}, **_HAS_MESSAGES}
        scope |= {"namespace": namespace} if namespace else {}
        match = {"$or": [scope | each for each in _UNREVIEWED]}
        return await self._read_runs(self._runs.find(match, _WITHOUT_LOGS).limit(limit))

    async def batches_starting_with(self, namespace: str, message_ids: Collection[str]) -> list[Run]:
        first = {"namespace": namespace, "messages.0.id": {"$in": list(message_ids)}}
        own = {"messageIds": {"$exists": True, "$in": list(message_ids)}, **first}
        reruns = self._runs.find({"trigger": "Request", **_HAS_MESSAGES, **first}, _WITHOUT_LOGS).hint("batches")
        return await self._read_runs(self._runs.find(own, _WITHOUT_LOGS)) + await self._read_runs(reruns)

    async def mark_failed(self, run_ids: Collection[str], topic: str) -> None:
        await self._runs.update_many({"_id": {"$in": list(run_ids)}, "failedIn": None}, {"$set": {"failedIn": topic}})

    async def settle_batches(self, run_ids: Collection[str]) -> None:
        await self._runs.update_many({"_id": {"$in": list(run_ids)}}, {"$set": {"failedIn": False}})

    async def discard_batches(self, namespace: str, topic: str, among: Collection[str] | None) -> int:
        result = await self._runs.update_many(_failed(namespace, topic, among), {"$set": {"failedIn": False}})
        return result.modified_count

    async def failed_batches(
        self, namespace: str, topic: str, limit: int, skip: int = 0, among: Collection[str] | None = None
    ) -> list[Run]:
        found = self._runs.find(_failed(namespace, topic, among), _WITHOUT_LOGS)
        return await self._read_runs(found.sort(_OLDEST_FIRST).skip(skip).limit(limit))

    async def failed_messages(self, namespace: str | None = None) -> dict[tuple[str, str], int]:
        size = {"$cond": [{"$isArray": "$messages"}, {"$size": "$messages"}, 1]}
        match = {"namespace": namespace or _TEXT, "failedIn": _TEXT}
        group = {"_id": {"namespace": "$namespace", "topic": "$failedIn"}, "count": {"$sum": size}}
        groups = await self._runs.aggregate([{"$match": match}, {"$group": group}])
        return {(str(each["_id"]["namespace"]), str(each["_id"]["topic"])): each["count"] async for each in groups}

    async def cursors(self, job_key: JobKey | None = None) -> list[Cursors]:
        stored = await self._cursor_reader.find({"_id": job_key} if job_key else {})
        return await self._read(self._cursor_reader.parse, stored)

    @translated
    async def preload_cursors(self) -> list[Cursors]:
        """Writes nothing. While the caller keeps the result, `cursors` parses only the documents that have changed."""
        return await self._cursor_reader.preload()

    async def save_cursors(self, cursors: Cursors, expected: str | None) -> bool:
        return await _write_if(self._cursors, cursors.job, documents.cursors_document(cursors), "revision", expected)

    async def add_messages(self, messages: list[PendingMessage]) -> int:
        return await _insert_new(self._messages, list(map(documents.message_document, messages)))

    async def pending_messages(
        self, namespace: str, topic: str, limit: int, due_by: datetime | None = None
    ) -> list[PendingMessage]:
        match: Json = {"namespace": namespace, "topic": topic, "_id": _TEXT}
        if due_by:
            # Also due: a message with a damaged time (it would never be read) or no delay (a clock may be wrong).
            no_delay = {"$expr": {"$eq": ["$dueAt", "$publishedAt"]}}
            match["$or"] = [{"dueAt": {"$not": {"$gt": due_by, "$lt": LATEST}}}, no_delay]
        found = self._messages.find(match)
        return await self._read(documents.read_message, await found.sort("order").limit(limit).to_list())

    async def next_message_time(self, namespace: str, topic: str, after: datetime) -> datetime | None:
        match = {"namespace": namespace, "topic": topic, "dueAt": {"$gt": after, "$lt": LATEST}}
        document = await self._messages.find_one(match, {"dueAt": True}, sort=[("dueAt", 1)])
        return due if document and isinstance(due := document["dueAt"], datetime) else None

    async def taken_messages(self, ids: Collection[str]) -> list[str]:
        wanted = set(ids)
        found = await self._runs.distinct("messageIds", {"messageIds": {"$exists": True, "$in": list(wanted)}})
        return [id_ for id_ in found if isinstance(id_, str) and id_ in wanted]

    async def delete_messages(self, ids: Collection[str]) -> None:
        await self._messages.delete_many({"_id": {"$in": list(ids)}})

    async def backlog(self, namespace: str, topic: str) -> int:
        return await self._messages.count_documents({"namespace": namespace, "topic": topic}, limit=MAX_COUNTED)

    async def topics(self, namespace: str | None = None) -> list[tuple[str, str]]:
        return await _distinct_pairs(self._messages, "topic", namespace)

    async def workers(self) -> list[Worker]:
        return await self._read(documents.read_worker, await self._workers.find().to_list())

    async def save_worker(self, worker: Worker) -> None:
        await self._workers.replace_one({"_id": worker.key}, documents.worker_document(worker), upsert=True)

    async def delete_worker(self, key: str) -> None:
        await self._workers.delete_one({"_id": key})

    async def add_activity(self, entries: list[Activity]) -> None:
        await _insert_new(self._activity, list(map(documents.activity_document, entries)))

    async def activity(self, query: ActivityQuery) -> list[Activity]:
        found = self._activity.find(activity_filter(query)).sort(_NEWEST_FIRST).limit(query.limit)
        return await self._read(documents.read_activity, await found.to_list())

    async def lasting_activity(self) -> list[Activity]:
        return await self._read(documents.read_activity, await self._activity.find({"lastsWith": _TEXT}).to_list())

    async def end_activity(self, ids: Collection[str]) -> None:
        await self._activity.update_many({"_id": {"$in": list(ids)}}, {"$unset": {"lastsWith": True}})

    async def delete_activity(self, before: datetime) -> None:
        await self._activity.delete_many({"at": {"$lt": before}, "lastsWith": None})
