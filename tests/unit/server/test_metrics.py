import asyncio
import json
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobgate.connection.login import Login
from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.core.model.records import Outcome
from jobgate.core.ports import StoreUnavailable, Unavailable
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import admission
from jobgate.kube.api import KubeApi
from jobgate.server.metrics import Metrics
from jobgate.service.logs import _RedactingFormatter
from jobgate.store.mongo import MongoStore
from jobgate.store.sqlite import SqliteStore
from sandbox.host import free_ports
from tests.support.loopback import write_kubeconfig
from tests.unit import builders
from tests.unit.builders import NOW, at, stamp
from tests.unit.job_hold_records import given_hold, waiting_hold

NAMING = ("type", "job_name", "constraint")
TOKEN = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ0ZXN0In0.c2lnbmF0dXJl"


class Leader:
    def __init__(self):
        self.now, self.version = NOW, 0
        self.manager = Manager(SqliteStore(":memory:"), None, Options(), lambda: self.now)
        self.save = self.manager.records.save
        self.metrics = Metrics()
        self.metrics.follow(self.manager)
        self.define()

    def define(self, status=None, deleted=False, **spec):
        self.version += 1
        raw = {
            "metadata": builders.meta("a", resourceVersion=self.version),
            "spec": {"template": builders.template(), **spec},
            "status": status or {},
        }
        self.manager.cache.jobs.observe(raw, deleted)

    async def scrape(self):
        """The values for jobs, by name and any further label."""
        families = text_string_to_metric_families((await self.metrics.serve(None)).body.decode())
        return {
            sample.name.removeprefix("jobgate_")
            + sample.labels.get("result", sample.labels.get("le", "")): sample.value
            for family in families
            for sample in family.samples
            if "job_name" in sample.labels
        }


@pytest.fixture
async def leader():
    leader = Leader()
    await leader.manager.store.prepare()
    return leader


async def test_an_idle_job_has_only_its_counters_at_zero(leader):
    assert await leader.scrape() == {f"runs_finished_total{each}": 0 for each in ("Succeeded", "Failed", "TimedOut")}


async def test_the_counters_of_many_jobs_have_one_header(leader):
    for number in range(600):
        raw = {"metadata": builders.meta(f"job-{number}", resourceVersion=1), "spec": {"worker": {}}}
        leader.manager.cache.jobs.observe(raw)
    text = (await leader.metrics.serve(None)).body.decode()
    assert (text.count(" jobgate_runs_finished_total "), text.count("\njobgate_runs_finished_total{")) == (2, 601 * 3)


async def test_a_finish_counts_once_however_often_it_is_read_back(leader):
    queued = await leader.save(builders.queued())
    running = await leader.save(lifecycle.started(builders.bind(queued, 30), at(32)))
    leader.now = at(40)
    seen = await leader.scrape()
    assert (seen["runs_running"], seen["oldest_hold_age_seconds"]) == (1, 10)
    await leader.save(lifecycle.finish(running, Outcome(phase="Failed", reason="Error", message=""), leader.now))
    await leader.save(admission.reject(builders.draft("refused"), "Suspended", "", leader.now))
    for seconds in (41, 99, 101, 159, 161, 4000):
        leader.now = at(seconds)
        await leader.manager.records.reload_all()
        assert len(await leader.manager.records.get_many(["r", "refused"])) == 2
    seen = await leader.scrape()
    assert (seen["runs_finished_totalFailed"], seen["runs_finished_totalRejected"]) == (1, 1)
    assert (seen["queue_wait_seconds_sum"], seen["run_duration_seconds_sum"]) == (30, 8)
    assert (seen["queue_wait_seconds_bucket10.0"], seen["queue_wait_seconds_bucket60.0"]) == (0, 1)

    leader.define(deleted=True)
    assert await leader.scrape() == {}


async def test_what_an_earlier_leader_finished_and_unknown_jobs_are_not_counted(leader):
    await leader.save(admission.reject(builders.draft(), "Suspended", "", at(-1)))
    await leader.save(admission.reject(builders.draft("typo", job="b"), "JobNotFound", "", NOW))
    await leader.save(builders.draft("early", job="c"))
    assert set((await leader.scrape()).values()) == {0}


@pytest.mark.parametrize(
    ("status", "name", "value"),
    [
        ({"lastSuccessAt": stamp(-5)}, "last_success_timestamp_seconds", at(-5).timestamp()),
        ({"recent": ["Failed", "Skipped", "TimedOut", "Succeeded", "Failed"]}, "consecutive_failures", 2),
        ({"recent": ["Succeeded", "Failed"]}, "consecutive_failures", None),
        ({"slices": {"lagSeconds": 0}}, "slice_lag_seconds", 0),
        ({"slices": {"lagSeconds": 0}}, "slices_waiting", None),
        ({"slices": {"waiting": 2}}, "slices_waiting", 2),
        ({"events": {"backlog": 0}}, "event_backlog", 0),
        ({"late": {"since": stamp(-90)}}, "job_late_seconds", 90),
        ({"late": {"since": stamp(2)}}, "job_late_seconds", 0),
        ({"messages": {"backlog": 12}}, "message_backlog", 12),
        ({"schedule": {"owedSince": stamp(-90)}}, "tick_lateness_seconds", 90),
        ({"state": "Suspended"}, "job_suspended", 1),
        ({"state": "Invalid"}, "job_invalid", 1),
        ({"conditions": [{"type": "Ready", "status": "False", "reason": "NotEnforced"}]}, "job_not_enforced", 1),
        ({"conditions": [{"type": "Ready", "status": "False", "reason": "InvalidSpec"}]}, "job_not_enforced", None),
    ],
)
async def test_series_from_the_status(leader, status, name, value):
    leader.define(status, schedule={"every": "1m"})
    assert (await leader.scrape()).get(name) == value


async def test_a_queued_tick_is_late_and_a_standby_says_nothing_of_jobs(leader):
    leader.define(schedule={"every": "1m"})
    await leader.save(builders.queued(trigger="Schedule", scheduled_time=at(-60)))
    seen = await leader.scrape()
    assert (seen["tick_lateness_seconds"], seen["runs_queued"]) == (60, 1)
    leader.metrics.follow(None)
    assert await leader.scrape() == {}
    assert b"jobgate_leader 0.0" in (await leader.metrics.serve(None)).body


async def test_job_holds_are_counted_by_type_and_are_no_runs_of_a_job(leader):
    process = {"constraint": "db", "key": "secret", "process": {"host": "laptop", "pid": 1}}
    failure = {"afterFailure": {"job": "a", "run": "a-1", "parameters": {"tenant": "secret"}, "lastToken": 1}}
    await leader.save(given_hold("older", -50, **process).with_reason("NoEvidence", "it is silent"))
    await leader.save(given_hold("newer", -20, **process))
    await leader.save(given_hold("manual", -30, clusterConstraint="all"))
    await leader.save(given_hold("left", -40, **failure))
    await leader.save(waiting_hold("waiting", constraint="other"))
    await leader.save(builders.running().with_attempt(freed_at=NOW).with_reason("NoEvidence", "its result is missing"))
    ended = await leader.save(given_hold("ended", -60, **failure))
    await leader.save(lifecycle.finish(ended, Outcome(phase="Succeeded", reason="Repaired", message=""), NOW))

    text = (await leader.metrics.serve(None)).body.decode()
    assert "secret" not in text
    assert {
        (sample.name.removeprefix("jobgate_"), *filter(None, map(sample.labels.get, NAMING))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.labels.get("namespace") == "ns" and sample.value
    } == {
        ("job_holds", "Process", "db"): 2,
        ("job_holds", "Manual", "all"): 1,
        ("job_holds", "AfterFailure", "a"): 1,
        ("oldest_job_hold_age_seconds", "Process", "db"): 50,
        ("oldest_job_hold_age_seconds", "Manual", "all"): 30,
        ("oldest_job_hold_age_seconds", "AfterFailure", "a"): 40,
        ("runs_running", "a"): 1,
        ("holds_without_evidence", "hold:db"): 1,
        ("oldest_hold_age_seconds", "hold:db"): 50,
        ("oldest_hold_age_seconds", "hold:all"): 30,
    }


async def test_a_garbled_answer_is_counted_and_its_error_hides_the_token(tmp_path):
    async def garble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"not HTTP\r\n\r\n")
        writer.close()

    errors = []
    async with await asyncio.start_server(garble, "127.0.0.1") as server:
        host = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        api = KubeApi(Login(str(write_kubeconfig(tmp_path / "config", {"server": host}, {"token": TOKEN}))))
        api.on_error = lambda: errors.append(1)
        with pytest.raises(Unavailable) as failure:
            await api.call("GET", "/version")
        await api.close()
    assert TOKEN not in str(failure.value)
    assert errors == [1]


async def test_a_mongodb_error_is_counted_and_hides_the_password():
    errors, store = [], MongoStore(f"mongodb://me:hunter2@127.0.0.1:{free_ports(1)[0]}", "jobgate", 0.1)
    store.on_error = lambda: errors.append(1)
    with pytest.raises(StoreUnavailable) as failure:
        await store.ledger_version()
    await store.close()
    assert "hunter2" not in str(failure.value)
    assert errors == [1]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("mongodb://me:hunter2@db/x", "mongodb://***@db/x"),
        ("mongodb://db/?tlsCertificateKeyFilePassword=abc&w=1", "mongodb://db/?tlsCertificateKeyFilePassword=***&w=1"),
        ("'Authorization': 'Bearer 0123456789abcdef.x'", "'Authorization': 'Bearer ***'"),
        (f'"X-Jobgate-Token": "{TOKEN}"', '"X-Jobgate-Token": "***"'),
        ('a "password=abc" stays JSON', 'a "password=***" stays JSON'),
    ],
)
def test_logs_hide_credentials(text, shown):
    assert json.loads(_RedactingFormatter().format(logging.makeLogRecord({"msg": text})))["message"] == shown
