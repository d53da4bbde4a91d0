"""What the controller relies on in a store. MongoDB and SQLite, and so the simulation, must all pass."""

import asyncio
from datetime import timedelta

from jobgate.controller.services import failed_batches
from jobgate.core.model.activity import Activity, ActivityQuery
from jobgate.core.model.cursors import Cursors, SliceCursor
from jobgate.core.model.records import LogLine, Outbox, PendingMessage, Report, RunQuery, UnsentEvent
from jobgate.core.model.workers import Worker
from jobgate.core.scheduling.ledger import Grant, Ledger
from jobgate.core.triggers import events
from jobgate.protocol.activity import Person
from jobgate.protocol.context import JobEvent, Message
from jobgate.protocol.workers import Identity
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import Phase
from jobgate.resources.selector import parse_selector
from tests.unit.builders import NOW, at, queued


def run(name="r", **fields):
    return queued(name).but(id=name, revision="1", **fields)


def ended(name, second, phase=Phase.SUCCEEDED, **fields):
    return run(name, phase=phase, finished_at=at(second), **fields)


def message(id_, order, due=0, topic="t"):
    return PendingMessage(
        id=id_, body=f"${id_}", namespace="n", topic=topic, order=order, due_at=at(due), published_at=NOW
    )


def batch(name, *ids, trigger="Messages"):
    return run(name, trigger=trigger, messages=[Message(id=id_, body="", published_at=NOW) for id_ in ids])


def event(id_):
    return JobEvent(id=id_, type="Failed", at=NOW, job="export", reason="Error", message="$exited")


def event_batch(name, *ids, trigger="Events"):
    return run(name, trigger=trigger, events=list(map(event, ids)))


def action(id_, second, by="ann", **fields):
    defaults = {"action": "Request", "namespace": "n", "kind": "JobRun", "name": "r"}
    return Activity(id=id_, at=at(second), by=Person(name=by, verified=True), **defaults | fields)


def chain_key(root, namespace=None):
    return ObjectKey.of(namespace or run().namespace, root)


OWES_CHILD = Outbox(children=["report"])
OWES_EVENT = Outbox(events=[UnsentEvent(event=event("e"), subscribers=["tell"])])


def ids(found):
    return [each.id for each in found]


class StoreContract:
    async def test_the_ledger_is_written_only_over_the_version_that_was_read(self, store):
        assert (await store.read_ledger(), await store.ledger_version()) == (Ledger(), None)
        holder = Grant.of(run(labels={"a.b/c": "$d"}), 1, 7, NOW)
        first = Ledger(version="1", token=7, holders={holder.key: holder})
        assert not await store.commit_ledger(first, "absent")
        assert await store.commit_ledger(first, None)
        assert not await store.commit_ledger(Ledger(version="2"), None)
        assert not await store.commit_ledger(Ledger(version="2"), "0")
        assert (await store.read_ledger(), await store.ledger_version()) == (first, "1")
        assert await store.commit_ledger(Ledger(version="2"), "1")
        assert await store.read_ledger() == Ledger(version="2")

    async def test_a_record_reads_back_whole_and_is_written_only_over_its_revision(self, store):
        spec = JobSpec(template={"spec": {"containers": [{"name": "a", "$ref": {"x.y": 2**70}}]}})
        first = run(
            definition=spec, slice=(NOW, at(1)), parameters={"a": "é$"}, created_at=NOW + timedelta(milliseconds=1)
        )
        assert not await store.save_run(first, "absent")
        assert await store.save_run(first, None)
        assert not await store.save_run(first.but(revision="2"), None)
        assert not await store.save_run(first.but(revision="2"), "0")
        assert await store.runs(["r", "other"]) == await store.active_runs() == [first]
        assert await store.save_run(first.but(revision="2", phase=Phase.FAILED, finished_at=NOW), "1")
        assert await store.active_runs() == []

    async def test_writes_at_the_same_time_each_get_their_own_answer(self, store):
        await store.save_run(run("old"), None)
        writes = [(run("new"), None), (run("old").but(revision="2"), None), (run("old").but(revision="3"), "0")]
        writes += [(run("old").but(revision="4"), "1"), (run("old").but(revision="5"), "1")]
        assert await asyncio.gather(*(store.save_run(*each) for each in writes)) == [True, False, False, True, False]

    async def test_each_of_many_records_is_written_only_over_its_own_revision(self, store):
        before = [run(name, blocker="x", parameters={"a": "b"}).but(revision=name) for name in "abcd"]
        await store.insert_runs(before)
        await store.save_report("a", report := Report(serial=1, launch=1, data={"$ref": "a", "a.b": "$c"}))
        await store.save_log("a", 1, "tail")
        after = [run(name, message="$phase", labels={"a.b": name, "$id": "c"}) for name in "abcde"]
        # The writers of b and c each expect the revision that the other record has. The record e does not exist.
        answers = await asyncio.gather(*map(store.save_run, after, "acbde"))
        assert answers == [True, False, False, True, False]
        stored = sorted(await store.active_runs(), key=lambda each: each.id)
        assert stored == [after[0].but(report=report), *before[1:3], after[3]]
        assert await store.logs("a") == {1: "tail"}

    async def test_a_chain_is_stored_only_up_to_a_taken_id(self, store):
        assert await store.insert_runs([run("b")]) == 1
        assert await store.insert_runs([run("a"), run("b"), run("c")]) == 1
        assert sorted(ids(await store.active_runs())) == ["a", "b"]

    async def test_reports_and_logs_survive_a_save_and_need_the_open_launch(self, store):
        await store.save_run(run(), None)
        report = Report(serial=1, launch=1, data={"a.b": "1"})
        assert not await store.save_report("r", report.but(launch=2))
        assert not await store.save_report("r", report.but(serial=2))
        assert await store.save_report("r", report)
        assert not await store.save_report("r", report)
        await store.save_log("r", 1, "tail")
        await store.save_log("r", 2, "removed again")
        await store.save_log("r", 2, "")
        await store.save_log("missing", 1, "tail")
        await store.save_run(ended("r", 1).but(revision="2"), "1")
        assert not await store.save_report("r", report.but(serial=2))
        assert ((await store.runs(["r"]))[0].report, await store.logs("r"), await store.logs("missing")) == (
            report,
            {1: "tail"},
            {},
        )

    async def test_history_pages_through_ties_and_is_pruned_by_age(self, store):
        others = [ended("x", 5, job="other"), ended("y", 5, namespace="far")]
        for each in [ended("a", 1), ended("b", 2), ended("c", 2, Phase.FAILED), ended("d", 3), run("e"), *others]:
            await store.save_run(each, None)
        query = RunQuery(namespace=run().namespace, job=run().job)
        assert ids(await store.find_runs(query)) == list("dcbae")
        assert ids(await store.find_runs(query.but(before=(at(2), "c"), limit=2))) == list("ba")
        assert ids(await store.find_runs(query.but(since=at(2), until=at(3), phases=(Phase.SUCCEEDED,)))) == ["b"]
        assert ids(await store.find_runs(RunQuery(namespace=query.namespace, name="x"))) == ["x"]
        assert await store.job_keys() == sorted({run().job_key, *(each.job_key for each in others)})
        assert await store.job_keys("far") == [others[1].job_key]
        await store.delete_runs(run().job_key, at(3), keep={"a"})
        assert ids(await store.find_runs(RunQuery())) == list("yxdae")

    async def test_history_is_filtered_by_key(self, store):
        others = [ended("x", 5, key="$é.1", job="other"), ended("y", 6, key="$é.1", namespace="far")]
        await store.insert_runs([ended("a", 1, key="$é.1"), ended("b", 2, key="$É.1"), ended("c", 3), *others])
        query = RunQuery(key="$é.1")
        assert ids(await store.find_runs(query)) == list("yxa")
        assert ids(await store.find_runs(query.but(namespace=run().namespace))) == list("xa")
        assert ids(await store.find_runs(query.but(namespace=run().namespace, job=run().job))) == ["a"]
        assert ids(await store.find_runs(query.but(before=(at(6), "y"), limit=1))) == ["x"]

    async def test_history_is_filtered_by_the_labels_of_the_request_and_the_job(self, store):
        await store.insert_runs(
            [
                ended("a", 4, labels={"db": "catalog"}, request_labels={"jobgate.io/batch": "b.1"}),
                ended("b", 3, labels={"db": "catalog"}, request_labels={"db": "7", "jobgate.io/batch": "b.2"}),
                ended("c", 2, labels={"db": "", "a.b/c": "d"}),
                ended("d", 1),
            ]
        )
        expected = {
            "jobgate.io/batch=b.1": "a",
            "jobgate.io/batch in (b.1,b.2)": "ab",
            "jobgate.io/batch=b.2,db=catalog": "",
            "db=catalog": "a",
            "db=7": "b",
            "db=": "c",
            "db!=catalog": "bcd",
            "db notin (catalog,7),a.b/c": "c",
            "db": "abc",
            "!jobgate.io/batch": "cd",
        }
        queries = {text: RunQuery(selector=parse_selector(text)) for text in expected}
        assert {text: "".join(ids(await store.find_runs(query))) for text, query in queries.items()} == expected

    async def test_a_chain_has_its_root_and_the_runs_that_name_it_in_its_own_namespace(self, store):
        own = [ended("a", 1, root="a"), ended("b", 2, root="a", job="clean"), run("c", root="a", job="report")]
        others = [run("alone"), run("x", root="pruned"), run("y", root="a", namespace="far")]
        await store.insert_runs([*own, *others])
        assert sorted(await store.chain(chain_key("a")), key=lambda each: each.id) == own
        wanted = [("alone",), ("pruned",), ("unknown",), ("a", "far"), ("alone", "far")]
        assert [ids(await store.chain(chain_key(*each))) for each in wanted] == [["alone"], ["x"], [], ["y"], []]

    async def test_each_chain_with_an_outbox_is_listed_with_its_oldest_until_all_are_emptied(self, store):
        first, second = ended("b", 2, root="a", outbox=OWES_CHILD), ended("c", 3, root="a", outbox=OWES_EVENT)
        unfinished, far = run("u", outbox=OWES_EVENT), ended("y", 4, namespace="far", outbox=OWES_EVENT)
        await store.insert_runs([ended("a", 1, root="a"), second, first, unfinished, far])
        near = {chain_key("a"): at(2), chain_key("u"): unfinished.created_at}
        assert await store.outboxes(run().namespace) == near
        assert await store.outboxes(None) == near | {chain_key("y", "far"): at(4)}
        for emptied, left in ((first, at(3)), (second, None)):
            assert await store.save_run(emptied.but(revision="2", outbox=None), "1")
            assert (await store.outboxes(None)).get(chain_key("a")) == left

    async def test_a_record_is_not_pruned_until_its_outbox_is_empty(self, store):
        parent = ended("parent", 1, outbox=OWES_CHILD)
        await store.insert_runs([parent, ended("failure", 1, Phase.FAILED, outbox=OWES_EVENT), ended("other", 1)])
        await store.delete_runs(run().job_key, at(99), keep=())
        assert sorted(ids(await store.find_runs(RunQuery()))) == ["failure", "parent"]
        await store.save_run(parent.but(revision="2", outbox=None), "1")
        await store.delete_runs(run().job_key, at(99), keep=())
        assert ids(await store.find_runs(RunQuery())) == ["failure"]

    async def test_an_event_is_in_one_batch_only_which_is_pruned_even_if_it_failed(self, store):
        assert await store.save_run(first := event_batch("one", "a", "b"), None)
        assert not await store.save_run(event_batch("two", "c", "b"), None)
        assert await store.save_run(event_batch("rerun", "a", trigger="Request"), None)
        assert await store.save_run(first.but(revision="2", phase=Phase.FAILED, finished_at=NOW), "1")
        assert sorted(await store.taken_messages(["a", "b", "c"])) == ["a", "b"]
        assert await store.unreviewed_batches(None, 10) == []
        await store.delete_runs(run().job_key, at(99), keep=())
        assert (ids(await store.find_runs(RunQuery())), await store.taken_messages(["a", "b"])) == (["rerun"], [])

    async def test_the_topics_of_events_are_hidden_from_users(self, store):
        await store.add_messages([message("a", 1), *events.to_store("n", OWES_EVENT.events)])
        assert [each.name for each in (await failed_batches.topics(store, "n")).topics] == ["t"]
        (stored,) = await store.pending_messages("n", events.topic_name("tell"), 5)
        assert events.read(stored, NOW) == event(stored.id)

    async def test_a_message_can_be_in_one_batch_only(self, store):
        assert await store.save_run(batch("one", "a", "b"), None)
        assert not await store.save_run(batch("two", "c", "b"), None)
        assert await store.save_run(batch("rerun", "a", trigger="Request"), None)
        assert sorted(await store.taken_messages(["a", "b", "c"])) == ["a", "b"]
        assert await store.runs(["two"]) == []

    async def test_a_batch_without_success_outlasts_pruning_until_a_rerun_succeeds_or_it_is_discarded(self, store):
        namespace, job_key = run().namespace, run().job_key
        consumer = JobSpec(messages={"topic": "t"})

        async def end(name, phase, *message_ids, second=1, trigger="Messages"):
            record = batch(name, *message_ids, trigger=trigger).but(definition=consumer, created_at=at(second))
            assert await store.save_run(record.but(phase=phase, finished_at=at(second)), None)

        async def failed():
            await store.delete_runs(job_key, at(99), keep=())
            listed = [each.run_id for each in (await failed_batches.listing(store, namespace, "t", 50)).batches]
            await store.delete_runs(job_key, at(99), keep=())
            assert sorted(ids(await store.find_runs(RunQuery()))) == sorted(listed)
            return listed

        await end("good", Phase.SUCCEEDED, "g")
        for second, phase in enumerate((Phase.FAILED, Phase.TIMED_OUT, Phase.ABORTED, Phase.SKIPPED)):
            await end(phase.value, phase, f"{phase}-1", f"{phase}-2", second=second)
        await end("rejected", Phase.REJECTED, "g", trigger="Request")
        # Its own batch was pruned by an earlier version, or lost in a wipe.
        await end("orphan", Phase.FAILED, "o", second=7, trigger="Request")
        await end("orphan-again", Phase.FAILED, "o", second=8, trigger="Request")
        assert await failed() == ["Failed", "TimedOut", "Aborted", "Skipped", "orphan"]
        assert (await store.failed_messages(), await store.failed_messages("far")) == ({(namespace, "t"): 9}, {})
        assert ids(await store.failed_batches(namespace, "t", 2, skip=1)) == ["TimedOut", "Aborted"]

        await end("again", Phase.FAILED, "Failed-1", "Failed-2", second=9, trigger="Request")
        await end("better", Phase.SUCCEEDED, "TimedOut-1", "TimedOut-2", second=9, trigger="Request")
        await end("adopted", Phase.SUCCEEDED, "o", second=9, trigger="Request")
        assert await failed() == ["Failed", "Aborted", "Skipped"]

        for elsewhere in (("far", "t"), (namespace, "u")):
            assert await store.discard_batches(*elsewhere, None) == 0
        assert await store.discard_batches(namespace, "t", ["Aborted"]) == 1
        await store.mark_failed(["Aborted"], "t")  # From another operator, and late.
        assert await failed() == ["Failed", "Skipped"]
        assert await store.discard_batches(namespace, "t", None) == 2
        assert await failed() == []

    async def test_messages_come_in_order_once_due(self, store):
        pending = [message("c", 1), message("b", 2, due=9), message("a", 3), message("z", 0, topic="u")]
        assert (
            await store.add_messages(pending[:2]),
            await store.add_messages(pending),
            await store.add_messages([]),
        ) == (2, 2, 0)
        assert await store.pending_messages("n", "t", 5, due_by=NOW) == [pending[0], pending[2]]
        assert ids(await store.pending_messages("n", "t", 5, due_by=at(-60))) == ["c", "a"]
        assert ids(await store.pending_messages("n", "t", 2)) == ["c", "b"]
        assert [await store.next_message_time("n", "t", after) for after in (NOW, at(9))] == [at(9), None]
        assert (await store.topics(), await store.topics("far")) == ([("n", "t"), ("n", "u")], [])
        await store.delete_messages(["a", "gone"])
        assert await store.backlog("n", "t") == 2

    async def test_cursors_are_written_only_over_their_revision(self, store):
        first = Cursors(job="n/j", revision="1", slices=SliceCursor(origin=NOW, position=at(1), done=[(NOW, at(1))]))
        assert await store.save_cursors(first, None)
        assert not await store.save_cursors(first.but(revision="2"), None)
        assert not await store.save_cursors(first.but(revision="2"), "0")
        assert (await store.cursors(), await store.cursors("n/j"), await store.cursors("n/k")) == ([first], [first], [])
        assert await store.save_cursors(first.but(revision="2"), "1")

    async def test_workers_are_kept_until_deleted(self, store):
        identity = Identity(id="abcdefgh", app="a", host="h", pid=1, started_at=NOW, jobs=["j"], slots=1)
        worker = Worker(namespace="n", identity=identity, user="u", node="h", last_seen=NOW)
        await store.save_worker(worker)
        await store.save_worker(worker.but(disabled=True))
        assert await store.workers() == [worker.but(disabled=True)]
        await store.delete_worker(worker.key)
        assert await store.workers() == []

    async def test_activity_is_stored_once_and_found_by_each_filter(self, store):
        entries = [
            action("d", 2, "$bob", action="Abort", run_id="id-1", jobs=["j"], reason="$why"),
            action("c", 1, namespace="other", jobs=["j", "k"], run_id="id-2", name="s"),
            action("b", 1, None, action="Pause", namespace="", kind="ClusterJobPolicy"),
            action("a", 0, run_id="id-1", jobs=["j"]),
        ]
        for some in (entries[2:], [], [*entries[:2], entries[3].but(reason="changed")]):
            await store.add_activity(some)
        assert await store.activity(ActivityQuery()) == entries
        for query, expected in [
            ({"namespace": "n"}, "da"),
            ({"job": "k"}, "c"),
            ({"job": "j", "namespace": "n", "user": "ann"}, "a"),
            ({"user": "$bob"}, "d"),
            ({"run": "id-1"}, "da"),
            ({"run": "r"}, "da"),
            ({"actions": ("Abort", "Pause")}, "db"),
            ({"since": at(1), "until": at(2)}, "cb"),
            ({"limit": 2}, "dc"),
            ({"before": (at(1), "c")}, "ba"),
            ({"before": (at(2), "d"), "until": at(1)}, "a"),
        ]:
            assert "".join(ids(await store.activity(ActivityQuery(**query)))) == expected, query

    async def test_old_activity_is_deleted_unless_its_pause_still_lasts(self, store):
        pause = action("pause", 0, action="Pause", lasts_with="uid", until=at(9))
        await store.add_activity([pause, action("old", 0), action("new", 5)])
        await store.delete_activity(at(5))
        assert (await store.lasting_activity(), ids(await store.activity(ActivityQuery()))) == (
            [pause],
            ["new", "pause"],
        )
        await store.end_activity(["pause", "gone"])
        assert await store.lasting_activity() == []
        await store.delete_activity(at(5))
        assert ids(await store.activity(ActivityQuery())) == ["new"]

    async def test_a_search_leaves_out_the_reported_lines_unless_it_asks_for_them(self, store):
        report = Report(serial=1, launch=run().launch, items=5, lines=[LogLine(at=NOW, text="a line")])
        await store.save_run(run(), None)
        await store.save_report("r", report)
        found = [(await store.find_runs(RunQuery(with_lines=each)))[0].report for each in (True, False)]
        assert found == [report, report.but(lines=[])]
