"""What a store does with old, damaged and unstorable documents, and with definitions. `by_hand` edits it directly."""

import asyncio
import gc
import json
import secrets
from datetime import UTC, datetime

import pytest
from pydantic_core import to_json

from jobgate.controller.services import failed_batches
from jobgate.core.model import definitions, stored
from jobgate.core.model.activity import ActivityQuery
from jobgate.core.model.cursors import Cursors, Lateness, SliceCursor, TickCursor
from jobgate.core.model.records import Attempt, Run, RunQuery
from jobgate.core.model.workers import Worker
from jobgate.core.run import damage
from jobgate.core.scheduling import holds
from jobgate.core.scheduling.ledger import Grant, Ledger
from jobgate.core.triggers import events
from jobgate.protocol.errors import Unstorable
from jobgate.protocol.workers import Identity
from jobgate.resources.definition import JobSpec
from jobgate.resources.run import Phase
from jobgate.store import documents
from tests.contracts.store import OWES_CHILD, OWES_EVENT, action, batch, chain_key, ended, ids, message, run
from tests.unit.builders import NOW, at

GONE = object()


class SqliteByHand:
    def __init__(self, store):
        self._db = store._db

    async def edit(self, collection, id_, **changes):
        table = collection if collection in ("runs", "messages", "activity") else "documents"
        id_ = "" if collection == "ledger" else id_
        ((body,),) = self._db.execute(f"SELECT body FROM {table} WHERE id = ?", [id_])
        edited = {key: value for key, value in (json.loads(body) | changes).items() if value is not GONE}
        columns = {"body": to_json(edited).decode()}
        columns |= {key: to_json(edited.get(key)).decode() for key in ("report",) if key in changes}
        columns |= {key: edited.get(key) for key in ("phase", "revision") if key in changes}
        with self._db:
            for column, value in columns.items():
                self._db.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", [value, id_])

    async def count(self, collection):
        return self._db.execute(f"SELECT count(*) FROM {collection}").fetchone()[0]

    async def age_definitions(self):
        """SQLite needs no such margin."""

    async def lose_definitions(self):
        with self._db:
            self._db.execute("DELETE FROM definitions")

    async def size_of_runs(self):
        return self._db.execute("SELECT sum(length(body)) FROM runs").fetchone()[0]


def large_definition():
    return JobSpec(template={"spec": {"containers": [{"name": secrets.token_hex(4), "args": ["x" * 100_000]}]}})


def running(name):
    attempt = Attempt(number=1, launch=1, token=7, bound_at=NOW, pod="p", pod_uid="u")
    return run(name, phase=Phase.RUNNING, attempts=[attempt], labels={"db": "main"})


class DamageContract:
    async def test_limits_on_input_do_not_apply_to_what_format_1_stored(self, store, by_hand):
        late, early = datetime(9001, 1, 1, 4, 59, 59, tzinfo=UTC), datetime(1899, 12, 31, 23, tzinfo=UTC)
        text = '{"worker": {}, "maxConcurrent": 5000, "parameters": {"a-b": "", "a_b": ""}, "retry": {"delay": "5s"}}'
        await store.save_run(run(), None)
        await by_hand.edit("runs", "r", format=1, startBy=late, slice=[early, NOW], definition=text)
        await by_hand.edit("runs", "r", definitionDigest=GONE, parameters={"a": "\0"})
        (found,) = await store.active_runs()
        assert (found.damage, found.start_by, found.slice) == (None, late, (early, NOW))
        assert (found.spec.max_concurrent, found.spec.retry.delay.seconds, found.parameters) == (5000, 5, {"a": "\0"})
        assert await store.save_run(found.but(revision="2"), "1")
        assert await store.runs(["r"]) == [found.but(revision="2")]
        assert stored.read(Run, found.to_json()) == found, "the Client must read it too"

    async def test_any_damaged_field_of_a_running_record_keeps_its_hold_and_the_others_readable(self, store, by_hand):
        keys = {*documents.run_document(running("r")), *running("r").model_dump(exclude={"id", "damage"})}
        keys -= {"at", "format", "revision", "namespace", "job"}
        cases = [(key, [[5]]) for key in sorted(keys - {"phase"})]
        cases += [("attempts", []), ("phase", 5), ("phase", "Odd"), ("definition", "{")]
        cases += [(key, GONE) for key in ("phase", "attempts", "launch", "keepsHold", "createdAt")]
        await store.insert_runs([run("good"), *(running(f"r{number}") for number in range(len(cases)))])
        for number, (key, value) in enumerate(cases):
            await by_hand.edit("runs", f"r{number}", **{key: value})

        found = {each.id: each for each in await store.active_runs()}
        assert found.pop("good").waiting and len(found) == len(cases)
        for number, (key, _) in enumerate(cases):
            placeholder = found[f"r{number}"]
            assert key.removesuffix("Digest") in placeholder.message and "jobgate release" in placeholder.message
            (hold,) = holds.of_damaged([placeholder])
            assert hold.job == run().job_key and (key == "labels" or {"db": "main"} in hold.labels)
            assert stored.read(Run, placeholder.to_json()).message == placeholder.message
        await store.active_runs()
        assert await by_hand.count("damaged") == len(cases)

        released = [(damage.release(each, "it is off", [], at(1)), each.revision) for each in found.values()]
        assert all(await asyncio.gather(*(store.save_run(new.but(revision="2"), old) for new, old in released)))
        assert ids(await store.active_runs()) == ["good"]
        assert all("it is off" in each.message for each in await store.runs(found))

    async def test_a_damaged_entry_of_the_activity_is_listed_with_an_unverified_name(self, store, by_hand):
        await store.add_activity([action("good", 0), action("bad", 1)])
        await by_hand.edit("activity", "bad", jobs=5)
        bad, good = await store.activity(ActivityQuery())
        assert (bad.by.label, bad.action, "damaged" in bad.detail) == ("ann (unverified)", "Request", True)
        assert good == action("good", 0) and await by_hand.count("damaged") == 1

    async def test_history_shows_damaged_records_and_a_waiting_one_holds_nothing(self, store, by_hand):
        await store.insert_runs([ended("a", 1), ended("b", 2, message="done"), run("c")])
        await by_hand.edit("runs", "b", attempts="none")
        await by_hand.edit("runs", "c", priority=7, revision=GONE)
        finished, good, waiting = await store.find_runs(RunQuery())
        assert (finished.phase, finished.reason, good.damage) == (Phase.SUCCEEDED, "RecordDamaged", None)
        assert "done" in finished.message and "jobgate abort c" in waiting.message
        assert not waiting.waiting and not list(holds.of_damaged([waiting]))
        assert await store.save_run(damage.abort(waiting, "by me", at(3)).but(revision="2"), waiting.revision)

    async def test_a_damaged_holder_cursor_message_or_worker_leaves_the_others_readable(self, store, by_hand):
        holder = Grant.of(run(), 1, 7, NOW)
        await store.commit_ledger(Ledger(version="1", cluster="c", token=7), None)
        await by_hand.edit("ledger", "ledger", holders=[{"run": 5}, holder.model_dump()])
        assert await store.read_ledger() == Ledger(version="1", cluster="c", token=7, holders={holder.key: holder})

        await by_hand.edit("ledger", "ledger", holders=None, token=2**63 - 1)
        assert await store.read_ledger() == Ledger(version="1", cluster="c")

        slices = SliceCursor(origin=NOW, position=at(1))
        ticks = TickCursor(through=NOW, schedule={"cron": "@daily"}, job_uid="u", generation=1)
        for job in ("n/a", "n/b", "n/c", "n/d"):
            await store.save_cursors(Cursors(job=job, revision="1", slices=slices, ticks=ticks), None)
        await by_hand.edit("cursors", "n/b", slices={"origin": NOW})
        await by_hand.edit("cursors", "n/c", slices=GONE)
        await by_hand.edit("cursors", "n/d", ticks=ticks.model_dump() | {"schedule": {"cron": "never"}})
        found = sorted(await store.cursors(), key=lambda each: each.job)
        assert [(each.slices, each.ticks, bool(each.damage)) for each in found] == [
            (slices, ticks, False), (None, ticks, True), (None, ticks, True), (slices, None, False),
        ]  # fmt: skip
        assert await store.save_cursors(found[1].but(revision="2", ticks=None), "1")
        assert "slices.position is missing" in (await store.cursors("n/b"))[0].damage

        await store.add_messages([message("a", 1), message("b", 2)])
        await by_hand.edit("messages", "a", publishedAt="soon")
        bad, good = await store.pending_messages("n", "t", 5, due_by=NOW)
        assert (bad.body, "publishedAt" in bad.damage, good) == ("$a", True, message("b", 2))

        identity = Identity(id="abcdefgh", app="a", host="h", pid=1, started_at=NOW, jobs=["j"], slots=1)
        worker = Worker(namespace="n", identity=identity, user="u", node="h", last_seen=NOW, disabled=True)
        await store.save_worker(worker)
        await by_hand.edit("workers", worker.key, node=GONE)
        (placeholder,) = await store.workers()
        assert (placeholder.key, placeholder.disabled, "node is missing" in placeholder.damage) == (
            worker.key,
            True,
            True,
        )
        assert await by_hand.count("damaged") == 7

    async def test_a_damaged_link_or_outbox_leaves_the_rest_of_its_chain_readable(self, store, by_hand):
        cases = [(key, [[5]]) for key in ("root", "rootTime", "parents", "inherited", "children", "events", "outbox")]
        cases += [("outbox", {"children": 5}), ("outbox", "text"), ("eventDepth", "deep")]
        records = [ended(f"r{number}", 2, root="a", outbox=OWES_CHILD) for number in range(len(cases))]
        await store.insert_runs([root := ended("a", 1, root="a", outbox=OWES_CHILD), *records])
        for record, (key, value) in zip(records, cases, strict=True):
            await by_hand.edit("runs", record.id, **{key: value})
        for found, (key, _) in zip([(await store.runs([each.id]))[0] for each in records], cases, strict=True):
            assert found.phase == Phase.SUCCEEDED and key in found.damage
        assert [each for each in await store.chain(chain_key("a")) if not each.damage] == [root]
        assert (await store.outboxes(None))[chain_key("a")] == at(1)

    async def test_damaged_lateness_is_dropped_alone_and_damaged_repairs_stop_the_slices(self, store, by_hand):
        slices, lateness = SliceCursor(origin=NOW, position=at(1)), Lateness(limit="1h", through=NOW)
        for job in ("n/a", "n/b", "n/c"):
            await store.save_cursors(Cursors(job=job, revision="1", slices=slices, lateness=lateness), None)
        await by_hand.edit("cursors", "n/a", lateness={"through": "soon"})
        await by_hand.edit("cursors", "n/b", slices=slices.model_dump() | {"repairs": [5]})
        await by_hand.edit("cursors", "n/c", lateness=GONE)
        found = sorted(await store.cursors(), key=lambda each: each.job)
        assert [(each.slices, each.lateness, bool(each.damage)) for each in found] == [
            (slices, None, False), (None, lateness, True), (slices, None, False),
        ]  # fmt: skip

    async def test_a_damaged_event_still_reaches_its_subscriber(self, store, by_hand):
        await store.add_messages(pending := events.to_store("n", OWES_EVENT.events))
        await by_hand.edit("messages", pending[0].id, body=5)
        (found,) = await store.pending_messages("n", pending[0].topic, 5)
        assert (events.read(found, NOW).id, events.read(found, NOW).reason) == (pending[0].id, "MessageDamaged")

    async def test_a_record_that_cannot_be_encoded_fails_alone(self, store):
        writes = [run("a"), run("surrogate", requested_by="\ud800"), run("huge", launch=2**70), run("b")]
        answers = await asyncio.gather(*(store.save_run(each, None) for each in writes), return_exceptions=True)
        assert list(map(type, answers)) == [bool, Unstorable, Unstorable, bool]
        assert await store.insert_runs([run("c"), writes[1], run("d")]) == 1
        with pytest.raises(Unstorable):
            await store.insert_runs([writes[1], run("d")])
        assert sorted(ids(await store.active_runs())) == ["a", "b", "c"]

    async def test_a_definition_is_stored_once_and_pruned_with_its_last_record(self, store, by_hand):
        text = large_definition().model_dump_json()
        await store.insert_runs([ended(f"r{n}", n, definition=JobSpec.model_validate_json(text)) for n in range(5)])
        gc.collect()
        assert await by_hand.count("definitions") == 1 and await by_hand.size_of_runs() < 10_000
        found = await store.find_runs(RunQuery())
        assert {id(each.definition) for each in found} == {id(found[0].definition)}
        assert found[0].definition == JobSpec.model_validate_json(text)
        for before, left in ((4, 1), (5, 0)):
            await store.delete_runs(run().job_key, at(before), keep=())
            await by_hand.age_definitions()
            await store.prune_definitions()
            assert await by_hand.count("definitions") == left

    async def test_a_record_whose_definition_is_lost_waits_until_the_same_one_is_saved(self, store, by_hand):
        text = large_definition().model_dump_json()
        await store.save_run(run(definition=JobSpec.model_validate_json(text)), None)
        await by_hand.lose_definitions()
        await asyncio.sleep(0)  # The event loop still has the last write's task, and so its definition.
        gc.collect()
        await store.save_definition(large_definition())
        (placeholder,) = await store.active_runs()
        assert "definition is missing" in placeholder.damage and damage.lacks_definition(placeholder)
        await store.save_definition(JobSpec.model_validate_json(text))
        (whole,) = await store.active_runs()
        assert whole.waiting and whole.definition is definitions.shared(JobSpec.model_validate_json(text))

    async def test_a_failed_batch_of_format_1_is_kept_even_if_it_is_damaged(self, store, by_hand):
        for name in ("old", "damaged"):
            await store.save_run(batch(name, name).but(phase=Phase.FAILED, finished_at=NOW), None)
            text = '{"worker": {}, "messages": {"topic": "t"}}'
            await by_hand.edit("runs", name, format=1, definition=text, definitionDigest=GONE)
        await by_hand.edit("runs", "damaged", messages=[{"id": "damaged", "body": "kept"}])
        await store.delete_runs(run().job_key, at(99), keep=())
        damaged, old = (await failed_batches.listing(store, run().namespace, "t", 5)).batches
        assert (old.run_id, damaged.reason, damaged.messages[0].body) == ("old", "RecordDamaged", "kept")
