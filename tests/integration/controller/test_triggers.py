"""Schedules, slices and topics, through the real operator."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from jobgate.resources import names
from tests.support.kube import ApiRefusal, eventually
from tests.support.kubelet import is_live

DAY = "2026-01-01T{:02}:00:00Z".format


@pytest.fixture
def records(database, ns):
    return lambda **match: list(database.runs.find({"namespace": ns.name, **match}).sort("sequence"))


def live(ns, count=1):
    """The contexts of the pods that may run, once there are that many, oldest first."""
    pods = eventually(
        lambda: len(found := [pod for pod in ns.pods() if is_live(pod)]) == count and found, f"{count} pods"
    )
    contexts = [json.loads(pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION]) for pod in pods]
    return sorted(contexts, key=lambda context: context["fencingToken"])


def trigger_status(ns, job, part, **fields):
    def check():
        status = ns.status(job, "JobDefinition").get(part, {})
        assert {field: status.get(field) for field in fields} == fields
        return status

    return eventually(check)


@pytest.mark.parallel
@pytest.mark.parametrize(
    ("trigger", "words"),
    [
        ({"schedule": {}}, "either cron or every"),
        ({"schedule": {"cron": "* * * *"}}, "five fields"),
        ({"schedule": {"cron": "@every 5m"}}, "For @every use every"),
        ({"schedule": {"cron": "CRON_TZ=UTC * * * * *"}}, "use timeZone"),
        ({"schedule": {"every": "1m"}, "messages": {"topic": "t"}}, "at most one of"),
        ({"slices": {"start": DAY(2), "end": DAY(1), "step": "1h"}}, "later than start"),
        ({"slices": {"start": DAY(0), "step": "0s"}}, "at least 1s"),
    ],
)
def test_refused_on_apply(ns, trigger, words):
    with pytest.raises(ApiRefusal, match=words):
        ns.job("bad", **trigger)


@pytest.mark.parallel
def test_a_bad_expression_or_zone_names_its_field(ns):
    ns.job("hour", schedule={"cron": "0 25 * * *"})
    ns.job("zone", schedule={"cron": "@daily", "timeZone": "Mars/Olympus"})
    ns.wait(
        "hour",
        "JobDefinition",
        state="Invalid",
        message="spec.schedule.cron: '0 25 * * *' is not a cron expression: bad hour",
    )
    ns.wait("zone", "JobDefinition", state="Invalid", message="spec.schedule.timeZone")


def test_ticks_owed_to_a_busy_job_become_one_skipped_record_and_one_run(ns, kubelet, records):
    ns.job("tick", schedule={"every": "1s"})
    (first,) = live(ns)
    scheduled = datetime.fromisoformat(first["scheduledTime"])
    assert ns.wait(first["run"], phase="Starting")["scheduledTime"] == first["scheduledTime"]
    trigger_status(ns, "tick", "schedule", description="Every 1s", lastTime=first["scheduledTime"])
    eventually(lambda: datetime.now(UTC) > scheduled + timedelta(seconds=4))

    kubelet.finish(first["run"])
    eventually(lambda: len(records(scheduledTime={"$gt": scheduled})) == 2)
    skipped, second = records(scheduledTime={"$gt": scheduled})
    assert (skipped["phase"], skipped["scheduledTime"]) == ("Skipped", scheduled + timedelta(seconds=1))
    assert second["scheduledTime"] == skipped["skippedThrough"] + timedelta(seconds=1)


@pytest.mark.parallel
def test_a_suspended_job_promises_no_next_run(ns):
    ns.job("yearly", schedule={"cron": "0 0 1 1 *", "start": "2100-06-01T00:00:00Z"})
    trigger_status(ns, "yearly", "schedule", nextTime="2101-01-01T00:00:00Z")
    ns.create("JobPolicy", "upgrade", {"suspend": True})
    assert "nextTime" not in ns.wait("yearly", "JobDefinition", state="Suspended")["schedule"]
    ns.delete("JobPolicy", "upgrade")
    trigger_status(ns, "yearly", "schedule", nextTime="2101-01-01T00:00:00Z")


@pytest.mark.parallel
def test_slices_leave_a_gap_that_a_backfill_fills(ns, kubelet, api, records):
    ns.job("load", maxConcurrent=2, slices={"start": DAY(0), "end": DAY(3), "step": "1h", "batchSize": 500})
    first, second = live(ns, 2)
    assert [(each["sliceStart"], each["sliceEnd"]) for each in (first, second)] == [(DAY(0), DAY(1)), (DAY(1), DAY(2))]
    assert first["batchSize"] == 500
    kubelet.finish(first["run"])
    kubelet.finish(second["run"], 1)
    kubelet.finish(live(ns)[0]["run"])
    trigger_status(ns, "load", "slices", cursor=DAY(3), watermark=DAY(1), gaps=1, lag="2h")
    assert api.get("/jobs/load/coverage").json()["gaps"] == [[DAY(1), DAY(2)]]

    assert api.post("/jobs/load/backfills", json={"mode": "Gaps"}).json()["total"] == 1
    assert api.post("/jobs/load/backfills", json={"mode": "Gaps"}).json()["total"] == 0
    (again,) = live(ns)
    assert (again["trigger"], again["sliceStart"]) == ("Backfill", DAY(1))
    kubelet.finish(again["run"])
    trigger_status(ns, "load", "slices", watermark=DAY(3), gaps=0, lag="0s")
    assert len(records()) == 4


@pytest.mark.parallel
def test_a_long_backfill_makes_objects_only_as_slots_come_free(ns, api):
    ns.job("load", maxConcurrent=2, slices={"start": "2026-01-01T00:00:00Z", "end": DAY(1), "step": "1h"})
    live(ns)
    backfill = api.post("/jobs/load/backfills", json={"start": "2024-01-02T00:00:00Z", "end": DAY(0)}).json()
    assert backfill["total"] == 17_520
    trigger_status(ns, "load", "slices", backfilling=17_519)
    live(ns, 2)
    assert len(ns.list("JobRun")) == 2

    assert api.post("/jobs/load/backfills/cancel").json()["backfills"][0]["cancelled"]


@pytest.mark.parallel
def test_a_cursor_outlives_its_definition_and_can_be_moved_back(ns, kubelet, api):
    slices = {"start": DAY(0), "end": DAY(1), "step": "1h"}
    ns.job("load", slices=slices)
    kubelet.finish(live(ns)[0]["run"])
    trigger_status(ns, "load", "slices", watermark=DAY(1))
    ns.delete("JobDefinition", "load")

    ns.job("load", slices=slices | {"end": DAY(2)})
    (resumed,) = live(ns)
    assert resumed["sliceStart"] == DAY(1)
    kubelet.finish(resumed["run"])
    trigger_status(ns, "load", "slices", watermark=DAY(2))
    assert api.post("/jobs/load/cursor", json={"to": DAY(0)}).status_code == 200
    assert live(ns)[0]["sliceStart"] == DAY(0)


def publish(api, *bodies, **options):
    messages = [body if isinstance(body, dict) else {"body": body} for body in bodies]
    return api.post("/topics/orders/messages", json={"messages": messages, **options})


def bodies(context):
    return [message["body"] for message in context["messages"]]


@pytest.mark.parallel
def test_batches_come_in_order_and_a_failed_one_can_be_run_again(ns, kubelet, api):
    assert publish(api, "a", {"body": "b", "key": "k"}, {"body": "twin", "key": "k"}, "$(c)\0é").json() == {
        "stored": 3,
        "duplicates": 1,
    }
    publish(api, "later", delay="1h")
    ns.job("ship", messages={"topic": "orders", "batchSize": 2})
    (first,) = live(ns)
    assert bodies(first) == ["a", "b"]
    trigger_status(ns, "ship", "messages", backlog=2)
    assert publish(api, {"body": "again", "key": "k"}).json() == {"stored": 0, "duplicates": 1}

    kubelet.finish(first["run"], 1)
    (second,) = live(ns)
    assert bodies(second) == ["$(c)\0é"]
    ns.run("again", "ship", rerunOf=first["runId"])
    kubelet.finish(second["run"])
    assert bodies(live(ns)[0]) == ["a", "b"]
    assert [each["body"] for each in api.get("/topics/orders/messages").json()["messages"]] == ["later"]


@pytest.mark.parallel
def test_a_delayed_message_arrives_and_an_oversized_request_stores_nothing(ns, api):
    ns.job("ship", messages={"topic": "orders"})
    reply = publish(api, "small", "x" * 65_537)
    assert (reply.status_code, "message 2 takes 65537 bytes" in reply.json()["error"]) == (413, True)
    publish(api, *["y" * 65_536] * 2, delay="1s")
    assert bodies(live(ns)[0]) == ["y" * 65_536]
    assert api.get("/topics").json()["topics"] == [{"namespace": ns.name, "name": "orders", "backlog": 1, "failed": 0}]


@pytest.mark.parallel
def test_jobs_on_one_topic_share_its_messages(ns, api, records):
    for job in "abc":
        ns.job(job, maxConcurrent=4, messages={"topic": "orders", "batchSize": 2})
    ns.wait("c", "JobDefinition", state="Idle")
    publish(api, *map(str, range(20)))
    eventually(lambda: api.get("/topics").json()["topics"] == [])
    assert sorted(int(each["body"]) for run in records() for each in run["messages"]) == list(range(20))


@pytest.mark.parallel
def test_a_rerun_cannot_reach_another_jobs_record(ns, kubelet):
    ns.job("a")
    ns.job("b")
    ns.run("a-1")
    kubelet.finish("a-1")
    ns.run("b-1", rerunOf=ns.wait("a-1", phase="Succeeded")["runId"])
    ns.wait("b-1", phase="Rejected", reason="RunNotFound")
