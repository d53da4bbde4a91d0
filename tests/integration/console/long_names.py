"""Fixed answers in which every name is as long as it may be, and differs from the others only at its end."""

from datetime import UTC, datetime, timedelta

from jobgate import Client, PolicyView
from jobgate.client.graph import graph_of
from jobgate.client.views import ChainView
from jobgate.core.executors.freeing_holds import hold_or_release
from jobgate.core.model.records import RunWait
from jobgate.core.run import lifecycle
from jobgate.protocol.activity import ActivityEntry, ActivityPage
from jobgate.protocol.messages import Topic
from tests.unit import builders
from tests.unit.cli import fixed_client
from tests.unit.cli.fixed_client import COVERAGE, job_view, worker
from tests.unit.job_hold_records import given_hold
from tests.unit.triggers import T0

EAST, WEST, SLICED, TOPIC, RULE = (f"reconcile{'customerledgers' * 3}-{end}" for end in ("east", "west", "s", "t", "c"))
KEY = f"tenant{'0123456789' * 12}"
PERSON = f"system:serviceaccount:{'platformengineering' * 3}:deployer"
PAGES = ["/", "/timeline", "/dependencies", "/workers", "/constraints", "/holds", "/policies", "/topics", "/errors"]
PAGES += ["/activity", f"/topics/ns/{TOPIC}", f"/jobs/ns/{EAST}", f"/jobs/ns/{SLICED}"]
PAGES += [f"/runs/ns/{name}" for name in (f"{EAST}-1", f"{WEST}-1", f"{WEST}-2", f"{RULE}-h")]


def _runs(now):
    def minutes_ago(minutes):
        return now - timedelta(minutes=minutes)

    def of(make, job, number, created):
        fields = {"parameters": {"tenant": f"{KEY}-{number}"}, "key": f"{KEY}-{number}", "requested_by": PERSON}
        return make(f"{job}-{number}", builders.job(job), created_at=minutes_ago(created), **fields)

    cause = {"reason": "Constraint", "message": f"waiting for {EAST}-1 (constraint {RULE}, tenant={KEY}-1)"}
    blocker = {"blocker": f"{EAST}-1", "blocker_job": EAST, "constraint": f"ns/{RULE}"}
    wait = RunWait(from_=minutes_ago(40), until=minutes_ago(30), **cause, **blocker)
    failed = of(builders.running, EAST, 1, 50).with_attempt(bound_at=minutes_ago(50), started_at=minutes_ago(50))
    stuck = of(builders.running, WEST, 1, 40).with_attempt(bound_at=wait.until, started_at=wait.until, node=KEY)
    hold = given_hold(f"{RULE}-h", 0, constraint=RULE, key=KEY).with_attempt(bound_at=minutes_ago(9))
    return [
        lifecycle.finish(failed, lifecycle.failed("Error", f"cannot read /data/{KEY}"), wait.until),
        hold_or_release(stuck.but(waits=[wait]), f"node {KEY} is lost", now),
        of(builders.queued, WEST, 2, 20).with_reason(**cause),
        hold.with_reason("Held", "held").but(requested_by=PERSON, created_at=minutes_ago(9)),
    ]


def use_long_names(monkeypatch):
    now, keyed = datetime.now(UTC), {"parameters": {"tenant": ""}, "concurrencyKey": "tenant"}
    failing = {"recent": ["Failed"] * 10, "lastResult": "Failed", "lastRun": f"{EAST}-1", "lastFinishedAt": now}
    jobs = [
        job_view(EAST, failing | {"trigger": f"topic {TOPIC}"}, messages={"topic": TOPIC}),
        job_view(WEST, {"state": "Running", "running": 1, "queued": 12, "trigger": f"after {EAST}"}, **keyed),
        job_view(SLICED, {"slices": COVERAGE.status}, slices={"start": T0, "step": "1h"}),
    ]
    monkeypatch.setattr(fixed_client, "JOBS", jobs)
    monkeypatch.setattr(fixed_client, "RUNS", runs := _runs(now))
    fixed_client.use_fixed_answers(monkeypatch)
    spec = {"jobs": [EAST, f"{WEST}x"], "suspend": True, "excludedNodes": [KEY], "reason": f"https://wiki.test/{KEY}"}
    policy = PolicyView(namespace="ns", name=RULE, spec=spec, own=True, made_by=PERSON, unmatched=[f"{WEST}x"])
    process = worker(last_seen=now, holding=[WEST], busy=1)
    about = {"namespace": "ns", "kind": "JobRun", "name": f"{EAST}-1", "run_id": f"{EAST}-1", "reason": KEY}
    entry = ActivityEntry(id="1", at=now, by={"name": PERSON}, action="Abort", **about)
    answers = {
        "policies": [policy],
        "policies_of": [policy],
        "scheduled_policies": [],
        "constraints": [builders.constraint(EAST, WEST, name=RULE, concurrencyKey="tenant")],
        "workers": [process.but(identity=process.identity.but(host=KEY, app=EAST, jobs=[EAST, WEST]))],
        "topics": [Topic(namespace="ns", name=TOPIC, backlog=3, failed=1)],
        "graph": graph_of([builders.job(EAST), builders.job(WEST, after={"jobs": [EAST]})]),
        "chain": ChainView(runs=runs[:2], latest={}, waiting=[SLICED]),
        "activity_page": ActivityPage(entries=[entry]),
    }
    for method, value in answers.items():
        monkeypatch.setattr(Client, method, lambda *_, value=value, **__: value)
