import asyncio
import secrets
from collections import Counter
from datetime import UTC, datetime
from functools import partial

import bson
import pymongo
import pytest
from bson import DatetimeMS, json_util
from pymongo import AsyncMongoClient, monitoring
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.read_concern import ReadConcern

from jobgate.connection.login import Login
from jobgate.controller.services import failed_batches
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.records import Report, RunQuery
from jobgate.core.ports import StoreUnavailable
from jobgate.kube.api import KubeApi
from jobgate.kube.cluster import KubeCluster
from jobgate.protocol.errors import Unstorable
from jobgate.resources.run import Phase
from jobgate.resources.selector import parse_selector
from jobgate.store import mongo
from jobgate.store.mongo import MongoStore
from tests.contracts.cluster import ClusterContract
from tests.contracts.damage import GONE, DamageContract, large_definition
from tests.contracts.formats import SAMPLES, assert_opens_whole
from tests.contracts.store import StoreContract, batch, ended, message, run
from tests.support.kube import Namespace
from tests.unit.builders import at


class MongoByHand:
    def __init__(self, store):
        self._database = store.database

    async def edit(self, collection, id_, **changes):
        setting = {key: value for key, value in changes.items() if value is not GONE}
        change = {"$set": setting, "$unset": dict.fromkeys(changes.keys() - setting.keys(), "")}
        assert (await self._database[collection].update_one({"_id": id_}, change)).matched_count

    async def count(self, collection):
        return await self._database[collection].count_documents({})

    async def age_definitions(self):
        await self._database.definitions.update_many({}, {"$set": {"usedAt": datetime(2020, 1, 1, tzinfo=UTC)}})

    async def lose_definitions(self):
        await self._database.definitions.drop()

    async def size_of_runs(self):
        return sum([len(bson.encode(each)) async for each in self._database.runs.find()])


class Commands(monitoring.CommandListener):
    def __init__(self):
        self.names, self.updates = [], []

    def started(self, event):
        self.names.append(event.command_name)
        self.updates += event.command.get("updates", [])

    succeeded = failed = lambda self, event: None


@pytest.mark.parallel
class TestMongo(StoreContract, DamageContract):
    @pytest.fixture
    def by_hand(self, store):
        return MongoByHand(store)

    @pytest.fixture
    def store(self, mongo_store):
        return mongo_store

    @pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
    async def test_a_database_of_a_released_format_opens_whole(self, store, sample):
        for line in (sample / "mongodb.jsonl").read_text(encoding="utf-8").splitlines():
            collection, document = json_util.loads(line)
            await store.database[collection].insert_one(document)
        await assert_opens_whole(store, sample)

    async def test_values_that_the_driver_decodes_in_its_own_way_fail_no_read(self, store, by_hand):
        await store.insert_runs([run("far"), run("reference")])
        await store.add_messages([message("far", 1)])
        await by_hand.edit("runs", "far", startBy=DatetimeMS(2**62))
        await by_hand.edit("messages", "far", dueAt=DatetimeMS(2**62))
        await store.save_report("reference", report := Report(serial=1, launch=1, data={"$ref": "a", "$id": "b"}))
        found = {each.id: each for each in await store.active_runs()}
        assert "startBy" in found["far"].damage
        assert (found["reference"].damage, found["reference"].report) == (None, report)
        assert "dueAt" in (await store.pending_messages("n", "t", 1, due_by=at(0)))[0].damage
        assert await store.next_message_time("n", "t", at(0)) is None

    async def test_preloading_writes_nothing_and_hides_no_later_change(self, store, by_hand):
        for job in ("n/same", "n/edited", "n/damaged"):
            await store.save_cursors(Cursors(job=job, revision="1"), None)
        await by_hand.edit("cursors", "n/damaged", ticks=5)
        preloaded = {each.job: each for each in await store.preload_cursors()}
        assert await by_hand.count("damaged") == 0
        await by_hand.edit("cursors", "n/edited", slices=5)
        read = {each.job: each for each in await store.cursors()}
        assert read["n/same"] is preloaded["n/same"] and read["n/edited"].damage
        assert await by_hand.count("damaged") == 2

    async def test_a_record_that_mongodb_refuses_fails_alone_and_is_no_outage(self, store, by_hand):
        store.on_error = lambda: pytest.fail("it counted as an outage")
        await store.database.command("collMod", "runs", validator={"job": {"$ne": "refused"}})
        await store.save_run(run("full"), None)
        await by_hand.edit("runs", "full", logs="x" * (15 * 2**20))
        writes = [
            (run("a"), None),
            (run("nul", labels={"a\0": "b"}), None),
            (run("large", parameters={"a": "x" * 17 * 2**20}), None),
            (run("refused", job="refused"), None),
            (run("full", parameters={"a": "x" * 2**21}).but(revision="2"), "1"),
            (run("b"), None),
        ]
        answers = await asyncio.gather(*(store.save_run(*each) for each in writes), return_exceptions=True)
        assert list(map(type, answers)) == [bool, *[Unstorable] * 4, bool] and answers[0] and answers[-1]
        assert await store.insert_runs([run("c"), run("refused", job="refused")]) == 1
        with pytest.raises(Unstorable):
            await store.insert_runs([run("refused", job="refused")])
        await store.save_log("full", 1, "tail")
        assert await store.logs("full") == {}

    @pytest.mark.parametrize("cause", ["validator", "size"])
    async def test_a_record_that_stops_a_shared_statement_fails_alone(self, store, by_hand, cause):
        store.on_error = lambda: pytest.fail("it counted as an outage")
        await store.insert_runs([run(name) for name in "abcde"])
        if cause == "validator":
            await store.database.command("collMod", "runs", validator={"parameters.c": {"$exists": False}})
        else:
            await by_hand.edit("runs", "c", logs="x" * (2**24 - 5000))
        later = [run(name, parameters={name: "x" * 50_000}).but(revision="2") for name in "abcde"]
        answers = await asyncio.gather(*map(store.save_run, later, "11110"), return_exceptions=True)
        assert isinstance(answers.pop(2), Unstorable) and answers == [True, True, True, False]
        assert {each.id for each in await store.active_runs() if each.revision == "2"} == set("abd")

    async def test_writes_that_timed_out_can_be_repeated_and_undo_no_later_write(self, store):
        await store.insert_runs(first := [run(f"r{number:03}") for number in range(150)])
        second = [each.but(revision="2") for each in first]
        # A fast server may finish in time. On a slow one, the time ends in the middle of a statement.
        with pymongo.timeout(0.1):
            answers = await asyncio.gather(*(store.save_run(each, "1") for each in second), return_exceptions=True)
        assert all(each is True or isinstance(each, StoreUnavailable) for each in answers)
        assert await store.save_run(second[0], "1") and await store.save_run(second[0].but(revision="3"), "2")
        assert await asyncio.gather(*(store.save_run(each, "1") for each in second)) == [False] + [True] * 149
        assert Counter(each.revision for each in await store.active_runs()) == {"3": 1, "2": 149}

    async def test_a_save_keeps_a_batch_failed_and_its_messages_taken(self, store):
        await store.save_run(failed := batch("b", "m").but(phase=Phase.FAILED), None)
        await store.mark_failed(["b"], "t")
        assert await store.save_run(failed.but(revision="2", messages=[]), "1")
        assert len(await store.failed_batches(failed.namespace, "t", 5)) == 1
        assert await store.taken_messages(["m"]) == ["m"]

    async def test_a_definition_that_a_wipe_took_unnoticed_is_put_back(self, store, by_hand):
        await store.save_run(first := run("a", definition=large_definition()), None)
        await by_hand.lose_definitions()
        assert await store.active_runs() == [first]
        assert await by_hand.count("definitions") == 1

    @pytest.mark.parametrize("together", [False, True])
    async def test_a_new_record_has_its_definition_after_a_wipe_that_nobody_noticed(self, store, by_hand, together):
        await store.save_run(run("a", definition=(spec := large_definition())), None)
        await store.client.drop_database(store.database)
        new = run("b", definition=spec)
        assert await (store.insert_runs([new]) if together else store.save_run(new, None))
        assert await by_hand.count("definitions") == 1

    async def test_a_definition_is_not_pruned_while_its_record_is_on_its_way(self, store, by_hand, monkeypatch):
        await store.save_definition(spec := large_definition())
        await store.prune_definitions()
        assert await by_hand.count("definitions") == 1

        await by_hand.age_definitions()
        find_one = AsyncCollection.find_one

        async def overtaken(collection, *query):
            unused = await find_one(collection, *query)
            await store.prepare()  # As another operator, which has not written it yet.
            await store.save_run(run(definition=spec), None)
            return unused

        monkeypatch.setattr(AsyncCollection, "find_one", overtaken)
        await store.prune_definitions()
        assert (await by_hand.count("runs"), await by_hand.count("definitions")) == (1, 1)

    async def test_saves_share_their_round_trips_and_write_a_definition_once(self, cluster, store, monkeypatch):
        commands = Commands()
        monkeypatch.setattr(mongo, "AsyncMongoClient", partial(AsyncMongoClient, event_listeners=[commands]))
        watched = MongoStore(cluster.mongodb_uri, store.database.name)
        await asyncio.gather(*(watched.save_run(run(name), None) for name in "abc"))
        await watched.save_run(run("d"), None)
        await watched.save_run(run("d").but(revision="2"), "1")
        assert commands.names == ["update", "distinct", "insert", "distinct", "insert", "update"]
        commands.updates.clear()
        assert all(await asyncio.gather(*(watched.save_run(run(name).but(revision="2"), "1") for name in "abc")))
        assert (len(commands.names), len(commands.updates)) == (7, 1)
        await watched.close()

    async def test_reviewing_batches_reads_no_other_record(self, store):
        handled = [batch(f"b{number}", f"m{number}").but(phase=Phase.SUCCEEDED) for number in range(30)]
        await store.insert_runs([*handled, *(ended(f"r{number}", 1, Phase.FAILED) for number in range(30))])
        await store.save_run(batch("failed", "m").but(phase=Phase.FAILED), None)
        await store.database.command("profile", 2)
        for namespace in (None, run().namespace):
            assert (await failed_batches.topics(store, namespace)).topics[0].failed == 1
        assert len((await failed_batches.listing(store, run().namespace, run().job, 5)).batches) == 1
        await store.database.command("profile", 0)
        profile = store.database["system.profile"].with_options(read_concern=ReadConcern("local"))
        assert 1 <= max([each.get("docsExamined", 0) async for each in profile.find()]) < 5

    async def test_a_history_page_reads_one_page_of_an_index(self, store):
        for number in range(60):
            await store.save_run(ended(f"r{number:02}", number // 2), None)
        mine = ended("r", 0)
        for scope in ({}, {"namespace": mine.namespace}, {"namespace": mine.namespace, "job": mine.job}):
            explained = await store.search(RunQuery(**scope, before=(at(20), "r41"), limit=5)).explain()
            assert "'SORT'" not in str(explained["queryPlanner"]["winningPlan"])
            assert explained["executionStats"]["totalDocsExamined"] < 10

    async def test_a_key_or_a_batch_of_runs_is_found_without_reading_other_records(self, store):
        await store.insert_runs(
            [ended(f"r{n}", n, key=f"k{n % 20}", request_labels={"jobgate.io/batch": f"b{n % 20}"}) for n in range(60)]
        )
        for wanted in ({"key": "k1"}, {"selector": parse_selector("jobgate.io/batch=b1")}):
            for scope in ({}, {"namespace": run().namespace, "job": run().job}):
                explained = await store.search(RunQuery(**scope, **wanted)).explain()
                assert "'SORT'" not in str(explained["queryPlanner"]["winningPlan"])
                assert explained["executionStats"]["totalDocsExamined"] == 3

    async def test_damaged_labels_fail_no_search(self, store, by_hand):
        await store.insert_runs([ended("a", 1, labels={"db": "x"}), ended("b", 2)])
        await by_hand.edit("runs", "b", labels=7, requestLabels=["db"])
        assert [each.id for each in await store.find_runs(RunQuery(selector=parse_selector("db=x")))] == ["a"]


class TestApiServer(ClusterContract):
    @pytest.fixture
    async def server(self, cluster):
        yield KubeCluster(api := KubeApi(Login(str(cluster.kubeconfig))))
        await api.close()

    @pytest.fixture
    def namespace(self, kube, operator_process):
        operator_process.stop()  # It would act on the objects too.
        namespace = Namespace(kube, f"contract-{secrets.token_hex(4)}")
        yield namespace.name
        namespace.clear()
