"""Fixed answers for the Client's reads, so that commands and pages can be shown without a cluster."""

from datetime import UTC, datetime

from jobgate import Client, JobNotFound, JobView, PolicyView, RunView, Unreachable
from jobgate.client.views import ChainView, RecordPage
from jobgate.core.executors.freeing_holds import hold_or_release, release_worker_command
from jobgate.core.model.objects import JobWorker
from jobgate.core.model.records import Workload
from jobgate.core.run import lifecycle
from jobgate.core.scheduling.admission import reject
from jobgate.core.status import readiness
from jobgate.core.triggers import coverage
from jobgate.protocol.messages import FailedBatch, Message, MessageBody, Topic
from jobgate.protocol.runs import ChainLink, Explanation, HoldBody
from jobgate.protocol.slices import BackfillRequest
from jobgate.protocol.workers import WorkerBody
from jobgate.resources.reasons import Reason
from tests.unit import builders
from tests.unit.builders import NOW, at, running
from tests.unit.triggers import HOUR, T0, Walk


def job_view(name, status=None, **spec):
    """The operator has not seen the job unless `status` is given."""
    idle = {"observedGeneration": 1, "state": "Idle", "running": 0, "queued": 0, "conditions": []}
    read = builders.job(name, **spec)
    assert read.spec, read.problem
    return JobView(namespace="ns", name=name, labels={}, spec=read.spec, status=status and idle | status)


def worker(name="worker-1", last_seen=NOW, **fields):
    identity = {"id": name, "app": "app", "host": "box", "pid": 1, "startedAt": NOW, "jobs": ["ship"], "slots": 2}
    return WorkerBody(namespace="ns", identity=identity, user="u", node="box", last_seen=last_seen, **fields)


def job_worker(name="worker-1", state="NoEvidence"):
    process = {"app": "app", "host": "box", "pid": 1, "startedAt": NOW, "slots": 2, "user": "u", "node": "box"}
    spec = process | {"revision": "1", "jobs": [{"name": "ship", "labels": [{}], "maxRuns": 1}]}
    return JobWorker.read({"metadata": builders.meta(name), "spec": spec, "status": {"state": state}})


def coverage_with_backfill():
    """The slices of hours 1 and 3 failed, and a backfill has been requested for the first of them."""
    walk, now = Walk().play("sfsfr"), T0 + 7.5 * HOUR
    backfill = coverage.plan_backfill(walk.cursor, walk.spec, BackfillRequest(end=T0 + 2 * HOUR), "b1", "ann", now)
    return coverage.coverage(coverage.add_backfill(walk.cursor, backfill), walk.spec, now)


COVERAGE = coverage_with_backfill()
SCHEDULE = {"description": "every day at 00:00", "nextTime": at(3600), "owedSince": NOW}
_NOT_ENFORCED = readiness({}, "the namespace lacks its label", NOW, Reason.NOT_ENFORCED)
JOBS = [
    job_view(
        "a", {"state": "Running", "running": 1, "recent": ["Failed"], "lastResult": "Failed", "lastRun": "failed"}
    ),
    job_view("nightly", {"trigger": "@daily", "schedule": SCHEDULE}, schedule={"cron": "@daily"}),
    job_view("load", {"trigger": "slices of 1h", "slices": COVERAGE.status}, slices={"start": T0, "step": "1h"}),
    job_view(
        "ship",
        {"trigger": "topic orders", "messages": {"backlog": 3}},
        messages={"topic": "orders"},
        template=None,
        worker={},
    ),
    job_view("far", {"state": "Suspended"}, template=None, remote={"url": "http://far.test"}),
    job_view("new"),
    job_view(
        "vendor",
        {"trigger": "CronJob pg-backup", "conditions": [_NOT_ENFORCED]},
        template=None,
        existing={"cronJob": "pg-backup"},
    ),
]
_WAITS = f"worker box (worker-1) is silent: {release_worker_command('ns', 'worker-1')}"
_JOB = Workload(kind="Job", name="pg-backup-1", uid="u", cron_job="pg-backup")
LOG_LINK = "https://logs.example/?pod=failed-1&q='x'"
_LINKED = running("failed", slice=(T0, T0 + HOUR)).with_attempt(log_link=LOG_LINK)
RUNS = [
    hold_or_release(running("stuck"), "node n1 is lost", NOW),
    builders.queued("waits", scheduled_time=NOW, trigger="Schedule").with_reason("NoEvidence", _WAITS),
    lifecycle.end_attempt(_LINKED, lifecycle.failed("Error", "it broke"), at(5)),
    lifecycle.finish(running("governed").but(job="vendor", workload=_JOB), lifecycle.failed("Error", "no disk"), at(5)),
    reject(builders.draft("refused", job="vendor"), Reason.INVALID_REQUEST, "its owner starts it", NOW),
]
MESSAGE = Message(id="m", body="hi", published_at=NOW)
_FROM_OPERATOR = (
    "search",
    "history",
    "queue",
    "record",
    "workers",
    "holds",
    "topics",
    "peek",
    "failed_batches",
    "coverage",
)


def use_fixed_answers(monkeypatch, *, operator_answers=True):
    def job(_, name):
        if found := [each for each in JOBS if each.name == name]:
            return found[0]
        raise JobNotFound(f"there is no job {name}")

    def history(_, job=None, phases=(), **__):
        return [run for run in RUNS if job in (None, run.job) and run.phase in (phases or [run.phase])]

    def record(_, name):
        return next(run for run in RUNS if run.name == getattr(name, "name", name))

    def unreachable(*_, **__):
        raise Unreachable("no operator answers")

    policies = [PolicyView(namespace="ns", name="p", spec={"jobs": ["far"], "suspend": True}, own=True, made_by="ann")]
    chain = [ChainLink(**run.model_dump(include=set(ChainLink.model_fields), by_alias=False)) for run in RUNS[1::-1]]
    message = MessageBody(**dict(MESSAGE), namespace="ns", topic="orders", order=1, due_at=NOW)
    failure = {"phase": "Failed", "reason": "Error", "message": "it broke", "finished_at": NOW}
    values = {
        "jobs": JOBS,
        "runs": list(map(RunView.of_record, RUNS)),
        "policies": policies,
        "policies_of": policies,
        "constraints": [builders.constraint("a", "ship")],
        "workers": [worker(no_evidence="silent", holding=["ship"]), worker("worker-2", datetime.now(UTC) + HOUR)],
        "job_workers": [job_worker()],
        "holds": [HoldBody(run="", launch=1, job="ns/ship", name="", labels={}, token=1, since=NOW, worker="worker-1")],
        "topics": [Topic(namespace="ns", name="orders", backlog=3, failed=1)],
        "peek": [message],
        "failed_batches": [FailedBatch(run_id="failed", name="failed", job="ship", messages=[message], **failure)],
        "coverage": COVERAGE,
        "graph": [],
        "chain": ChainView(runs=[], latest={}, waiting=[]),
        "why_run": Explanation(summary="it waits", position=1, chain=chain, commands=["jobgate release stuck"]),
        "saved_logs": [],
        "log_tails": {"main": "\x1b[31mhello"},
        "user": "ann",
        "namespace_is_missing": False,
    }
    methods = {name: lambda *_, value=value, **__: value for name, value in values.items()} | {
        "job": job,
        "history": history,
        "queue": lambda client, job=None, **_: history(client, job, ["Queued"]),
        "record": record,
        "search": lambda *args, **kwargs: RecordPage(runs=history(*args, **kwargs)),
        "status": lambda client, name: RunView.of_record(record(client, name)),
    }
    for name, method in (methods | dict.fromkeys(() if operator_answers else _FROM_OPERATOR, unreachable)).items():
        monkeypatch.setattr(Client, name, method)
