"""What one namespace does, or what goes wrong with one object, keeps no other waiting."""

import asyncio

import pytest

from jobgate.controller.reconcilers.runs import RunReconciler
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Refused
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import admission
from jobgate.resources import kinds, names
from tests.simulation.history import POD
from tests.simulation.rig import play, until
from tests.simulation.test_damage import refuse


def add(rig, kind, namespace, name, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return rig.api.add(kind, {"metadata": metadata, "spec": spec})


def flood(rig, count, **spec):
    add(rig, kinds.JOB_DEFINITION, "other", "bulk", **POD | {"maxConcurrent": 1000, "whenBusy": "Queue"} | spec)
    for number in range(count):
        add(rig, kinds.JOB_RUN, "other", f"bulk-{number}", job="bulk")


def delay(rig, method, seconds, applies):
    call = getattr(rig.api, method)

    async def slowly(*given, **options):
        await asyncio.sleep(seconds if applies(*given) else 0.02)
        return await call(*given, **options)

    setattr(rig.api, method, slowly)


def message(rig, job):
    return rig.api.find(kinds.JOB_RUN, "shop", f"{job}-1")["status"]["message"]


@pytest.mark.parametrize(
    ("method", "applies"),
    [
        ("create", lambda kind, body: body["metadata"].get("namespace") == "other"),
        ("get", lambda kind, namespace, name: namespace == "other"),
        ("list_all", lambda kind, keep, namespace="": kind.namespaced and namespace != "shop"),
        ("write_status", lambda kind, meta, status: meta.namespace == "other"),
    ],
    ids=["slow pods", "large definitions", "many rules", "slow statuses"],
)
def test_a_run_does_not_wait_for_a_neighbours_slow_calls(method, applies):
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        delay(rig, method, 20, applies)
        flood(rig, 120)
        await asyncio.sleep(5)
        rig.request("backup")
        await until(lambda: "backup" in rig.live_jobs(), seconds=0.2)
        await until(lambda: rig.reason("backup"), seconds=1)

    play(story)


def test_a_run_does_not_overtake_a_neighbours_older_one_under_a_cluster_constraint():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        add(rig, kinds.JOB_DEFINITION, "other", "migrate", **POD)
        add(rig, kinds.CLUSTER_CONSTRAINT, None, "db", jobs=["shop/backup", "other/migrate"])
        await rig.start()
        delay(rig, "get", 1, lambda kind, namespace, name: namespace == "other")
        flood(rig, 60, maxConcurrent=1)
        add(rig, kinds.JOB_RUN, "other", "migrate-1", job="migrate")
        rig.request("backup")
        await until(lambda: rig.reason("backup") == "Constraint")
        assert rig.live_jobs() == ["bulk", "migrate"]

    play(story)


def test_a_flood_leaves_room_in_the_ledger_and_is_launched_whole():
    async def story(rig):
        await rig.start()
        delay(rig, "create", 1.5, lambda kind, body: kind == kinds.POD)
        flood(rig, 400, whenBusy="Reject")
        most = 0
        while len(rig.live_pods()) < 400:
            most = max(most, len((await rig.store.read_ledger()).holders))
            await asyncio.sleep(1)
            assert asyncio.get_running_loop().time() < 200
        assert most == 250

    play(story)


def test_a_constraint_counts_although_its_watch_event_is_lost():
    async def story(rig):
        for job in ("backup", "migrate"):
            rig.add(kinds.JOB_DEFINITION, job, **POD, whenBusy="Queue")
        await rig.start()
        rig.request("backup")
        rig.request("migrate")
        rig.add(kinds.JOB_RUN, "backup-2", job="backup")
        await until(lambda: rig.live_jobs() == ["backup", "migrate"])
        watchers, rig.api.watchers = rig.api.watchers, []
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"])
        rig.api.watchers = watchers
        rig.finish(next(pod for pod in rig.live_pods() if pod["metadata"]["labels"][names.JOB_LABEL] == "backup"))
        await until(
            lambda: rig.api.find(kinds.JOB_RUN, "shop", "backup-2").get("status", {}).get("reason") == "Constraint"
        )
        assert rig.live_jobs() == ["migrate"]

    play(story)


def failing_for(job, function):
    def call(run, *rest):
        if run.job == job:
            raise OverflowError("date value out of range")
        return function(run, *rest)

    return call


@pytest.mark.parametrize(
    ("module", "function", "doing"),
    [(admission, "admit", "admit this run"), (lifecycle, "bind", "continue this run")],
)
def test_a_run_that_cannot_be_processed_says_why_and_stops_no_other(module, function, doing, monkeypatch):
    async def story(rig):
        for job in ("odd", "backup"):
            rig.add(kinds.JOB_DEFINITION, job, **POD)
        await rig.start()
        monkeypatch.setattr(module, function, failing_for("odd", getattr(module, function)))
        rig.request("odd")
        rig.request("backup")
        await until(lambda: rig.reason("odd") == "Stuck" and rig.live_jobs() == ["backup"], seconds=2)
        assert (
            message(rig, "odd") == f"jobgate cannot {doing}, and keeps trying: OverflowError: date value out of range"
        )
        await asyncio.sleep(300)
        assert rig.manager.problems.by_namespace() == {"shop": 1}
        assert not any(queue.failures.failing_seconds() for queue in rig.manager.queues.all())

        monkeypatch.undo()
        await until(lambda: rig.live_jobs() == ["backup", "odd"] and rig.reason("odd") != "Stuck", seconds=600)
        assert rig.manager.problems.by_namespace() == {}

    play(story)


def test_runs_say_so_when_their_rules_cannot_be_read():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()

        async def refuse(*_):
            raise Refused(403, "jobconstraints is forbidden")

        rig.api.list_all = refuse
        rig.request("backup")
        await until(lambda: rig.reason("backup") == "Stuck", seconds=2)
        assert ("jobconstraints is forbidden" in message(rig, "backup"), rig.live_jobs()) == (True, [])
        del rig.api.list_all
        await until(rig.live_pods, seconds=6)

    play(story)


@pytest.mark.parametrize("loop", [SchedulerLoop, RunReconciler])
def test_a_loop_whose_every_pass_fails_says_for_how_long(loop, monkeypatch):
    broken, reconcile = [], loop.reconcile

    async def breakable(self, key):
        if broken:
            raise KeyError("a bug")
        await reconcile(self, key)

    async def story(rig):
        monkeypatch.setattr(loop, "reconcile", breakable)
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        broken.append(True)
        rig.request("backup")
        flood(rig, 1)
        await asyncio.sleep(130)
        queue = rig.manager.queues.scheduler if loop is SchedulerLoop else rig.manager.queues.runs
        assert 120 < queue.failures.failing_seconds() <= 130
        broken.clear()
        await until(lambda: len(rig.live_pods()) == 2 and not queue.failures.failing_seconds(), seconds=6)

    play(story)


@pytest.mark.parametrize("restart", [False, True])
def test_a_pod_whose_status_cannot_be_read_keeps_its_hold_and_its_run_says_why(restart):
    async def story(rig):
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(rig.live_pods)
        (pod,) = rig.live_pods()
        odd = {"name": "main", "state": {"running": {"startedAt": "0000-01-01T00:00:00Z"}}}
        rig.api.change(kinds.POD, pod, lambda raw: raw.update(status={"phase": "Running", "containerStatuses": [odd]}))
        if restart:
            await rig.stop()
            await rig.start()
        rig.request("migrate")
        await until(lambda: (rig.reason("backup"), rig.reason("migrate")) == ("Stuck", "Constraint"))
        assert (rig.live_jobs(), rig.manager.problems.by_namespace()) == (["backup"], {"shop": 1})
        rig.finish(pod)
        await until(lambda: rig.live_jobs() == ["migrate"] and rig.reason("backup") == "Completed")

    play(story)


def test_a_job_worker_that_cannot_be_read_whole_still_holds_its_jobs():
    async def story(rig):
        rig.define_rivals()
        rig.add(kinds.JOB_DEFINITION, "report", **POD)
        jobs = [{"name": "backup", "labels": [{}], "maxRuns": 1}]
        metadata = {"namespace": "shop", "name": "abcdefgh", "finalizers": [names.FINALIZER]}
        rig.api.add(kinds.JOB_WORKER, {"metadata": metadata, "spec": {"jobs": jobs, "startedAt": "never"}})
        await rig.start()
        rig.request("migrate")
        rig.request("report")
        await until(lambda: rig.reason("migrate") == "NoEvidence")
        assert rig.live_jobs() == ["report"]

    play(story)


def test_a_run_between_refused_pods_is_not_shown_waiting_for_itself():
    async def story(rig):
        rig.define_rivals()
        rig.api.refuse_pods = "exceeded quota: pods"
        await rig.start()
        shown = set()
        rig.manager.records.listeners.append(lambda _, run: shown.add((run.reason, run.blocker)))
        rig.request("backup")
        await asyncio.sleep(120)
        assert shown == {("Admitted", None), ("QuotaExceeded", None)}

    play(story)


@pytest.mark.parametrize("trouble", ["refused", "slow"])
def test_a_job_under_no_constraint_does_not_wait_for_another_namespace(trouble):
    async def story(rig):
        for job in ("backup", "mail"):
            rig.add(kinds.JOB_DEFINITION, job, **POD)
        add(rig, kinds.JOB_DEFINITION, "other", "migrate", **POD)
        add(rig, kinds.CLUSTER_CONSTRAINT, None, "db", jobs=["shop/backup", "other/migrate"])
        await rig.start()
        if trouble == "slow":
            delay(rig, "get", 20, lambda kind, namespace, name: namespace == "other")
            flood(rig, 120, maxConcurrent=1)
        else:
            list_all = rig.api.list_all

            async def refusing(kind, keep, namespace=""):
                if namespace == "other":
                    raise Refused(403, "forbidden")
                return await list_all(kind, keep, namespace)

            rig.api.list_all = refusing
        add(rig, kinds.JOB_RUN, "other", "migrate-1", job="migrate")
        await asyncio.sleep(2)
        rig.request("backup")
        rig.request("mail")
        await until(lambda: "mail" in rig.live_jobs(), seconds=1)
        await until(lambda: trouble == "slow" or "backup" in rig.live_jobs(), seconds=1)

    play(story)


def test_an_unreadable_definition_stops_no_other_job():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "mail", **POD)
        rig.api.add(kinds.JOB_DEFINITION, {"metadata": {"namespace": "shop", "name": "odd"}})
        await rig.start()
        rig.request("odd")
        rig.request("mail")
        await until(lambda: rig.live_jobs() == ["mail"], seconds=1)

    play(story)


def test_a_neighbours_requests_that_cannot_be_stored_keep_no_run_waiting():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        refuse(rig, lambda run: run.namespace == "other" and run.reason != "NotStorable")
        delay(rig, "list_all", 0.02, lambda *_: True)
        flood(rig, 500, maxConcurrent=1)
        rig.request("backup")
        await until(lambda: "backup" in rig.live_jobs())
        assert len(await rig.store.find_runs(RunQuery(namespace="other", limit=500))) < 100

    play(story)


@pytest.mark.parametrize("queued_before", [False, True])
def test_a_higher_priority_goes_first_under_a_cluster_constraint_although_its_rules_are_slower_to_read(queued_before):
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        add(rig, kinds.JOB_DEFINITION, "other", "migrate", **POD)
        add(rig, kinds.CLUSTER_CONSTRAINT, None, "db", jobs=["shop/backup", "other/migrate"])
        rig.request("backup")
        if queued_before:
            quiet = rig.add(kinds.POLICY, "quiet", quietHours={"windows": ["00:00-06:00"]})
            await rig.start()
            await until(lambda: rig.reason("backup") == "QuietHours")
            await rig.stop()
            rig.api.remove(kinds.POLICY, quiet)
        add(rig, kinds.JOB_RUN, "other", "migrate-1", job="migrate", priority="ForceExecution")
        delay(rig, "get", 1, lambda kind, namespace, name: namespace == "other")
        await rig.start()
        await until(rig.live_jobs)
        assert rig.live_jobs() == ["migrate"]

    play(story)
