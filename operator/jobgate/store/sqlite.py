"""The store in one SQLite file, for running without a cluster."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_json

from jobgate.core.model import definitions
from jobgate.core.model.activity import Activity, ActivityQuery
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.records import FORMAT, PendingMessage, Report, Run, RunQuery
from jobgate.core.model.stored import LATEST
from jobgate.core.model.workers import Worker
from jobgate.core.ports import StoreUnavailable
from jobgate.core.scheduling.ledger import Ledger
from jobgate.core.triggers.failed_batches import UNSUCCESSFUL
from jobgate.core.triggers.messages import MAX_COUNTED, owned_message_ids
from jobgate.protocol.errors import Unstorable
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.run import ACTIVE_PHASES, FINAL_PHASES
from jobgate.resources.selector import Selector
from jobgate.store import documents
from jobgate.store.documents import NO_REVISION, Damaged

T = TypeVar("T")


def _field(path: str) -> str:
    """SQL for a field of a record's body. The value is NULL if the body is damaged."""
    return f"(CASE WHEN json_valid(body) THEN json_extract(body, '$.{path}') END)"


_DIGEST, _FIRST_MESSAGE, _TRIGGER = _field(documents.DIGEST), _field("messages[0].id"), _field("trigger")
_ROOT, _HAS_OUTBOX = _field("root"), f"{_field('outbox')} IS NOT NULL"
_UNSUCCESSFUL = f"phase IN {tuple(map(str, UNSUCCESSFUL))}"
_TO_REVIEW = f"{_FIRST_MESSAGE} IS NOT NULL AND ({_UNSUCCESSFUL} OR phase = 'Succeeded' AND {_TRIGGER} = 'Request')"
# The topic of a reviewed batch is NULL if its record need not be kept.
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS documents (kind TEXT, id TEXT, revision TEXT, body TEXT, PRIMARY KEY (kind, id));
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, revision TEXT, namespace TEXT, job TEXT, name TEXT, phase TEXT, at REAL, launch INTEGER,
    body TEXT, serial INTEGER DEFAULT 0, report TEXT DEFAULT '{{}}');
CREATE INDEX IF NOT EXISTS runs_by_job ON runs (namespace, job, at, id);
CREATE INDEX IF NOT EXISTS runs_by_phase ON runs (phase, at);
CREATE INDEX IF NOT EXISTS runs_to_review ON runs (id) WHERE {_TO_REVIEW};
CREATE INDEX IF NOT EXISTS runs_by_root ON runs ({_ROOT});
CREATE INDEX IF NOT EXISTS runs_with_outbox ON runs (namespace) WHERE {_HAS_OUTBOX};
CREATE TABLE IF NOT EXISTS definitions (digest TEXT PRIMARY KEY, text TEXT);
CREATE TABLE IF NOT EXISTS reviewed (run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE, topic TEXT);
CREATE TABLE IF NOT EXISTS damaged (collection TEXT, document TEXT, problem TEXT, UNIQUE (collection, document));
CREATE TABLE IF NOT EXISTS logs (
    run TEXT REFERENCES runs ON DELETE CASCADE, launch INTEGER, text TEXT, PRIMARY KEY (run, launch));
CREATE TABLE IF NOT EXISTS taken (message TEXT PRIMARY KEY, run TEXT REFERENCES runs ON DELETE CASCADE);
CREATE INDEX IF NOT EXISTS taken_by_run ON taken (run);
CREATE TABLE IF NOT EXISTS messages (
    id TEXT PRIMARY KEY, namespace TEXT, topic TEXT, position INTEGER, due REAL, body TEXT);
CREATE INDEX IF NOT EXISTS messages_by_arrival ON messages (namespace, topic, position);
CREATE TABLE IF NOT EXISTS activity (id TEXT PRIMARY KEY, namespace TEXT, at REAL, lasts_with TEXT, body TEXT);
CREATE INDEX IF NOT EXISTS activity_by_time ON activity (at, id);
CREATE INDEX IF NOT EXISTS activity_lasting ON activity (id) WHERE lasts_with IS NOT NULL;
PRAGMA user_version = {FORMAT};
"""
_NO_LINES = "CASE WHEN json_valid(report) THEN json_remove(report, '$.lines') ELSE report END"
# This reads one index entry for each phase. DISTINCT would read the whole index.
_PHASES = """WITH RECURSIVE found(value) AS (
    SELECT min(phase) FROM runs UNION SELECT (SELECT min(phase) FROM runs WHERE phase > value) FROM found
) SELECT value FROM found"""
_REVISION = f"(CASE typeof(revision) WHEN 'text' THEN revision ELSE '{NO_REVISION}' END)"
# Lists are passed as one JSON value, since SQLite limits the number of parameters.
_ANY_OF = "IN (SELECT value FROM json_each(?))"
_FAILED = f"namespace = ? AND id IN (SELECT run FROM reviewed WHERE topic = ?) AND (? OR id {_ANY_OF})"


def _meets(selector: Selector) -> dict[str, tuple[object, ...]]:
    """One SQL condition for the whole selector, with its values. A request's label overrides the job's."""
    label = "(CASE WHEN json_valid(body) THEN coalesce(json_extract(body, ?), json_extract(body, ?)) END)"
    terms, values = ["TRUE"], []
    for each in selector.requirements():
        found = f"{label} {_ANY_OF if each.values else 'IS NOT NULL'}"
        terms.append(f"({found}) IS {'TRUE' if each.operator in ('In', 'Exists') else 'NOT TRUE'}")
        values += [f'$.requestLabels."{each.key}"', f'$.labels."{each.key}"']
        values += [_text(each.values)] if each.values else []
    return {" AND ".join(terms): tuple(values)}


def _text(value: object) -> str:
    with _refusals():
        return to_json(value).decode()


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, sqlite3.DataError) as error:
        raise Unstorable(f"it cannot be encoded for SQLite: {str(error)[:200]}") from None


def _json(text: Any) -> object:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return str(text)


def _parsed(text: Any) -> Json:
    """Text that is not a JSON object is kept under a key of its own, so that the copy of the document has it."""
    return value if isinstance(value := _json(text), dict) else {"unreadable": value}


class SqliteStore:
    def __init__(self, path: Path | str) -> None:
        self._path = path
        with self._errors():
            self._connect()
        self._db.text_factory = lambda data: data.decode(errors="replace")

    def _connect(self) -> None:
        self._db = sqlite3.connect(self._path, timeout=30)
        documents.check_format({"format": self._db.execute("PRAGMA user_version").fetchone()[0]})
        pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
        self._db.executescript(pragmas + SCHEMA)

    async def close(self) -> None:
        self._db.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreUnavailable(f"{self._path}: {error}") from error

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with self._errors():
            return self._db.execute(sql, values).fetchall()

    def _change(self, sql: str, *values: object) -> bool:
        with self._errors(), _refusals(), self._db:
            return self._db.execute(sql, values).rowcount > 0

    def _read(self, read: Callable[[Any, list[Damaged]], T], stored: list[Any]) -> list[T]:
        """Saves a copy of each damaged document, before the caller can overwrite it with its placeholder."""
        found: list[Damaged] = []
        results = [read(each, found) for each in stored]
        for each in found:
            self._keep_copy(each)
        return results

    def _keep_copy(self, damaged: Damaged) -> None:
        copy = json.dumps(damaged.document, default=repr)
        if self._change("INSERT OR IGNORE INTO damaged VALUES (?, ?, ?)", damaged.collection, copy, damaged.problem):
            damaged.log()

    def _documents(self, kind: str, id_: str | None = None) -> list[Json]:
        select = f"SELECT id, {_REVISION}, body FROM documents WHERE kind = ?1 AND (?2 IS NULL OR id = ?2)"
        field = "version" if kind == "ledger" else "revision"
        return [{**_parsed(body), "_id": key, field: revision} for key, revision, body in self._rows(select, kind, id_)]

    def _write_if(self, kind: str, id_: str, revision: str | None, body: Json, expected: str | None) -> bool:
        if expected is None:
            return self._change("INSERT OR IGNORE INTO documents VALUES (?, ?, ?, ?)", kind, id_, revision, _text(body))
        update = f"UPDATE documents SET revision = ?, body = ? WHERE kind = ? AND id = ? AND {_REVISION} = ?"
        return self._change(update, revision, _text(body), kind, id_, expected)

    async def prepare(self) -> None:
        with self._errors():
            self._db.executescript(SCHEMA)

    async def read_ledger(self) -> Ledger:
        return self._read(documents.read_ledger, self._documents("ledger") or [None])[0]

    async def commit_ledger(self, ledger: Ledger, expected: str | None) -> bool:
        return self._write_if("ledger", "", ledger.version, documents.ledger_document(ledger), expected)

    async def ledger_version(self) -> str | None:
        rows = self._rows(f"SELECT {_REVISION} FROM documents WHERE kind = 'ledger'")
        return rows[0][0] if rows else None

    async def save_run(self, run: Run, expected: str | None) -> bool:
        # One transaction, so no record is ever without its definition.
        with self._errors(), _refusals(), suppress(sqlite3.IntegrityError), self._db:
            saved = self._write_run(run, expected)
            if saved and run.definition:
                form = definitions.stored_form(run.definition)
                self._db.execute("INSERT OR IGNORE INTO definitions VALUES (?, ?)", form)
            return saved
        return False  # The record exists already, or another record has taken one of its messages.

    def _write_run(self, run: Run, expected: str | None) -> bool:
        columns = "revision, name, phase, at, launch, body, namespace, job"
        at, body = run.sorted_at.timestamp(), _text(documents.run_document(run))
        values = (run.revision, run.name, run.phase, at, run.launch, body, run.namespace, run.job)
        if expected is not None:
            update = f"UPDATE runs SET ({columns}) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ? AND {_REVISION} = ?"
            return self._db.execute(update, (*values, run.id, expected)).rowcount > 0
        self._db.execute(f"INSERT INTO runs ({columns}, id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*values, run.id))
        self._db.executemany("INSERT INTO taken VALUES (?, ?)", [(id_, run.id) for id_ in owned_message_ids(run)])
        return True

    async def insert_runs(self, runs: list[Run]) -> int:
        for stored, run in enumerate(runs):
            try:
                if not await self.save_run(run, None):
                    return stored
            except Unstorable:
                if stored:
                    return stored
                raise
        return len(runs)

    async def save_report(self, run_id: str, report: Report) -> bool:
        sql = f"UPDATE runs SET serial = ?, report = ? WHERE id = ? AND launch = ? AND serial = ? AND phase {_ANY_OF}"
        expected = (run_id, report.launch, report.serial - 1, _text(ACTIVE_PHASES))
        return self._change(sql, report.serial, _text(report), *expected)

    async def save_log(self, run_id: str, launch: int, text: str) -> None:
        if text:
            self._change("INSERT OR REPLACE INTO logs SELECT id, ?, ? FROM runs WHERE id = ?", launch, text, run_id)
        else:
            self._change("DELETE FROM logs WHERE run = ? AND launch = ?", run_id, launch)

    async def logs(self, run_id: str) -> dict[int, str]:
        return dict(self._rows("SELECT launch, text FROM logs WHERE run = ? AND typeof(text) = 'text'", run_id))

    def _runs(self, condition: str, *values: object, index: str = "", with_lines: bool = True) -> list[Run]:
        columns = f"id, {_REVISION}, namespace, job, name, phase, at, {'report' if with_lines else _NO_LINES}, body"
        rows = self._rows(f"SELECT {columns} FROM runs {index and f'INDEXED BY {index}'} WHERE {condition}", *values)
        stored = [
            # If the body is damaged, the columns still identify the run.
            {"namespace": namespace, "job": job, "name": name, "phase": phase, "at": at}
            | _parsed(body)
            | {"_id": id_, "revision": revision, "report": _json(report)}
            for id_, revision, namespace, job, name, phase, at, report, body in rows
        ]
        specs = {digest: self._definition(digest) for digest in documents.digests_in(stored)}
        return self._read(lambda each, found: documents.read_run(each, specs, found), stored)

    def _definition(self, digest: str) -> JobSpec | None:
        if spec := definitions.in_memory(digest):
            return spec
        rows = self._rows("SELECT text FROM definitions WHERE digest = ?", digest)
        return documents.read_definition(digest, rows[0][0]) if rows else None

    async def runs(self, ids: Collection[str]) -> list[Run]:
        return self._runs(f"id {_ANY_OF}", _text(sorted(ids)))

    async def active_runs(self) -> list[Run]:
        # Select every phase that is not final, because a record with a damaged phase may be active too.
        phases = [phase for (phase,) in self._rows(_PHASES) if phase not in FINAL_PHASES]
        return self._runs(f"phase IN ({', '.join('?' * len(phases))}) OR phase IS NULL", *phases)

    async def find_runs(self, query: RunQuery) -> list[Run]:
        conditions: dict[str, tuple[object, ...] | None] = {
            f"+phase {_ANY_OF}": (_text(query.phases),),
            **{f"{field} = ?": (value,) for field in ("namespace", "job", "name") if (value := getattr(query, field))},
            "at >= ?": (query.since.timestamp(),) if query.since else None,
            "at < ?": (query.until.timestamp(),) if query.until else None,
            "(at, id) < (?, ?)": (query.before[0].timestamp(), query.before[1]) if query.before else None,
            f"{_field('key')} = ?": (query.key,) if query.key else None,
            **(_meets(query.selector) if query.selector else {}),
        }
        used = {condition: values for condition, values in conditions.items() if values}
        values = [value for group in used.values() for value in group]
        ordered = f"{' AND '.join(used)} ORDER BY at DESC, id DESC LIMIT ?"
        return self._runs(ordered, *values, query.limit, with_lines=query.with_lines)

    async def chain(self, key: ObjectKey) -> list[Run]:
        return self._runs(f"(id = ?1 OR {_ROOT} = ?1) AND +namespace = ?2", key.name, key.namespace)

    async def outboxes(self, namespace: str | None) -> dict[ObjectKey, datetime]:
        select = f"SELECT namespace, coalesce({_ROOT}, id), at FROM runs INDEXED BY runs_with_outbox"
        rows = self._rows(
            f"{select} WHERE {_HAS_OUTBOX} AND (?1 IS NULL OR namespace = ?1) AND at BETWEEN 0 AND ?2",
            namespace,
            LATEST.timestamp(),
        )
        return documents.oldest_by_chain((space, chain, datetime.fromtimestamp(at, UTC)) for space, chain, at in rows)

    async def job_keys(self, namespace: str | None = None) -> list[JobKey]:
        rows = self._rows("SELECT DISTINCT namespace, job FROM runs WHERE ?1 IS NULL OR namespace = ?1", namespace)
        return sorted(JobKey.of(*row) for row in rows if all(row))

    async def delete_runs(self, job_key: JobKey, finished_before: datetime, keep: Collection[str]) -> None:
        batch = f"{_TO_REVIEW} OR {_UNSUCCESSFUL} AND id IN (SELECT run FROM taken) AND {_TRIGGER} IS NOT 'Events'"
        needed = f"({batch}) AND id NOT IN (SELECT run FROM reviewed WHERE topic IS NULL)"
        old = f"at < ? AND +phase {_ANY_OF} AND id NOT {_ANY_OF} AND ({needed} OR {_HAS_OUTBOX}) IS NOT TRUE"
        values = (job_key.namespace, job_key.name, finished_before.timestamp(), _text(FINAL_PHASES), _text(list(keep)))
        self._change(f"DELETE FROM runs WHERE namespace = ? AND job = ? AND {old}", *values)

    async def save_definition(self, spec: JobSpec) -> None:
        self._change("INSERT OR REPLACE INTO definitions VALUES (?, ?)", *definitions.stored_form(spec))

    async def prune_definitions(self) -> None:
        self._change(f"DELETE FROM definitions WHERE digest NOT IN (SELECT coalesce({_DIGEST}, '') FROM runs)")

    async def unreviewed_batches(self, namespace: str | None, limit: int) -> list[Run]:
        condition = f"{_TO_REVIEW} AND id NOT IN (SELECT run FROM reviewed) AND (?1 IS NULL OR namespace = ?1) LIMIT ?2"
        return self._runs(condition, namespace, limit, index="runs_to_review")

    async def batches_starting_with(self, namespace: str, message_ids: Collection[str]) -> list[Run]:
        return self._runs(f"namespace = ? AND {_FIRST_MESSAGE} {_ANY_OF}", namespace, _text(list(message_ids)))

    async def mark_failed(self, run_ids: Collection[str], topic: str) -> None:
        insert = f"INSERT OR IGNORE INTO reviewed SELECT id, ? FROM runs WHERE id {_ANY_OF}"
        self._change(insert, topic, _text(list(run_ids)))

    async def settle_batches(self, run_ids: Collection[str]) -> None:
        insert = f"INSERT OR REPLACE INTO reviewed SELECT id, NULL FROM runs WHERE id {_ANY_OF}"
        self._change(insert, _text(list(run_ids)))

    async def discard_batches(self, namespace: str, topic: str, among: Collection[str] | None) -> int:
        values = (namespace, topic, among is None, _text([*(among or ())]))
        rows = self._rows(f"SELECT id FROM runs WHERE {_FAILED}", *values)
        await self.settle_batches([id_ for (id_,) in rows])
        return len(rows)

    async def failed_batches(
        self, namespace: str, topic: str, limit: int, skip: int = 0, among: Collection[str] | None = None
    ) -> list[Run]:
        values = (namespace, topic, among is None, _text([*(among or ())]), limit, skip)
        return self._runs(f"{_FAILED} ORDER BY at, id LIMIT ? OFFSET ?", *values)

    async def failed_messages(self, namespace: str | None = None) -> dict[tuple[str, str], int]:
        size = "CASE WHEN json_valid(body) THEN json_array_length(body, '$.messages') END"
        rows = self._rows(
            f"SELECT namespace, topic, sum(coalesce({size}, 1)) FROM reviewed CROSS JOIN runs ON id = run "
            "WHERE topic IS NOT NULL AND (?1 IS NULL OR namespace = ?1) GROUP BY namespace, topic",
            namespace,
        )
        return {(space, topic): count for space, topic, count in rows}

    async def cursors(self, job_key: JobKey | None = None) -> list[Cursors]:
        return self._read(documents.read_cursors, self._documents("cursors", job_key))

    async def save_cursors(self, cursors: Cursors, expected: str | None) -> bool:
        return self._write_if("cursors", cursors.job, cursors.revision, documents.cursors_document(cursors), expected)

    async def add_messages(self, messages: list[PendingMessage]) -> int:
        rows = []
        for each in messages:
            body = _text(documents.message_document(each))
            rows.append((each.id, each.namespace, each.topic, each.order, each.due_at.timestamp(), body))
        with self._errors(), self._db:
            return self._db.executemany("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?, ?)", rows).rowcount

    async def pending_messages(
        self, namespace: str, topic: str, limit: int, due_by: datetime | None = None
    ) -> list[PendingMessage]:
        # Also due: a message with a damaged time (it would never be read) or no delay (a clock may be wrong).
        undelayed = "iif(json_valid(body), json_extract(body, '$.dueAt') = json_extract(body, '$.publishedAt'), 0)"
        due = f"((due > ? AND due < ?) IS NOT TRUE OR {undelayed})"
        select = f"SELECT id, body FROM messages WHERE namespace = ? AND topic = ? AND {due} ORDER BY position LIMIT ?"
        rows = self._rows(select, namespace, topic, (due_by or LATEST).timestamp(), LATEST.timestamp(), limit)
        stored = [{**_parsed(body), "_id": id_, "namespace": namespace, "topic": topic} for id_, body in rows]
        return self._read(documents.read_message, stored)

    async def next_message_time(self, namespace: str, topic: str, after: datetime) -> datetime | None:
        select = "SELECT min(due) FROM messages WHERE namespace = ? AND topic = ? AND due > ? AND due < ?"
        ((due,),) = self._rows(select, namespace, topic, after.timestamp(), LATEST.timestamp())
        return datetime.fromtimestamp(due, UTC) if due else None

    async def taken_messages(self, ids: Collection[str]) -> list[str]:
        return [id_ for (id_,) in self._rows(f"SELECT message FROM taken WHERE message {_ANY_OF}", _text(list(ids)))]

    async def delete_messages(self, ids: Collection[str]) -> None:
        self._change(f"DELETE FROM messages WHERE id {_ANY_OF}", _text(list(ids)))

    async def backlog(self, namespace: str, topic: str) -> int:
        ((count,),) = self._rows("SELECT count(*) FROM messages WHERE namespace = ? AND topic = ?", namespace, topic)
        return min(int(count), MAX_COUNTED)

    async def topics(self, namespace: str | None = None) -> list[tuple[str, str]]:
        select = "SELECT DISTINCT namespace, topic FROM messages WHERE ?1 IS NULL OR namespace = ?1"
        return sorted(row for row in self._rows(select, namespace) if all(isinstance(each, str) for each in row))

    async def workers(self) -> list[Worker]:
        return self._read(documents.read_worker, self._documents("worker"))

    async def save_worker(self, worker: Worker) -> None:
        body = _text(documents.worker_document(worker))
        self._change("INSERT OR REPLACE INTO documents VALUES ('worker', ?, NULL, ?)", worker.key, body)

    async def delete_worker(self, key: str) -> None:
        self._change("DELETE FROM documents WHERE kind = 'worker' AND id = ?", key)

    async def save_jobs(self, jobs: list[Json]) -> None:
        """Only `jobgate --file` reads these JobDefinitions. A Scheduler gets its jobs from its program."""
        self._change("INSERT OR REPLACE INTO documents VALUES ('jobs', '', NULL, ?)", _text({"items": jobs}))

    async def jobs(self) -> list[Json]:
        return [job for each in self._documents("jobs") for job in each.get("items", [])]

    async def add_activity(self, entries: list[Activity]) -> None:
        rows = [
            (each.id, each.namespace, each.at.timestamp(), each.lasts_with, _text(documents.activity_document(each)))
            for each in entries
        ]
        with self._errors(), self._db:
            self._db.executemany("INSERT OR IGNORE INTO activity VALUES (?, ?, ?, ?, ?)", rows)

    def _activity(self, condition: str, *values: object) -> list[Activity]:
        rows = self._rows(f"SELECT id, lasts_with, body FROM activity WHERE {condition}", *values)
        stored = [{**_parsed(body), "_id": id_, "lastsWith": lasts_with} for id_, lasts_with, body in rows]
        return self._read(documents.read_activity, stored)

    async def activity(self, query: ActivityQuery) -> list[Activity]:
        conditions: dict[str, tuple[object, ...]] = {
            "namespace = ?": (query.namespace,),
            f"? IN (SELECT value FROM json_each({_field('jobs')}))": (query.job,),
            f"{_field('runId')} IS NOT NULL AND ? IN ({_field('runId')}, {_field('name')})": (query.run,),
            f"{_field('by.name')} = ?": (query.user,),
            f"{_field('action')} {_ANY_OF}": (_text(query.actions) if query.actions else None,),
            "at >= ?": (query.since and query.since.timestamp(),),
            "at < ?": (query.until and query.until.timestamp(),),
            "(at, id) < (?, ?)": (query.before[0].timestamp(), query.before[1]) if query.before else (None,),
        }
        used = {sql: values for sql, values in conditions.items() if None not in values}
        values = [value for each in used.values() for value in each]
        return self._activity(f"{' AND '.join(used) or 'TRUE'} ORDER BY at DESC, id DESC LIMIT ?", *values, query.limit)

    async def lasting_activity(self) -> list[Activity]:
        return self._activity("lasts_with IS NOT NULL")

    async def end_activity(self, ids: Collection[str]) -> None:
        self._change(f"UPDATE activity SET lasts_with = NULL WHERE id {_ANY_OF}", _text(list(ids)))

    async def delete_activity(self, before: datetime) -> None:
        self._change("DELETE FROM activity WHERE at < ? AND lasts_with IS NULL", before.timestamp())
