"""What Jobs and pods that others create can do, and what their owners see."""

import asyncio

import pytest

from jobgate.resources import kinds, names
from tests.simulation import job_controller
from tests.simulation.clock import now
from tests.simulation.existing import OTHER_GATE, selecting
from tests.simulation.job_controller import conditions_of
from tests.simulation.rig import until
from tests.simulation.story import story
from tests.simulation.workloads import GATE

BY_HAND = {"labels": {names.ROLE_LABEL: names.EXISTING_ROLE}, "pod": {"schedulingGates": [GATE]}}
ON_FAILURE = {"restartPolicy": "OnFailure"}


def most_at_once(*workloads):
    spans = [(work.context["startedAt"], work.context["endedAt"]) for each in workloads for work in each.works]
    return max(sum(start <= time < end for start, end in spans) for time, _ in spans)


def ran_on(*workloads):
    return {work.context["node"] for each in workloads for work in each.works}


def outcomes(run):
    return [(each.outcome.phase, each.outcome.exit_code) for each in run.attempts]


# Results.


@pytest.mark.parametrize(
    ("make", "job", "requested_by", "workload", "message"),
    [
        ("job", "backup", "CronJob pg-backup", "Job/backup-job1", "Job backup-job1 completed"),
        ("job", "hook", "Job hook-job1", "Job/hook-job1", "Job hook-job1 completed"),
        ("pod", "hook", "pod hook-pod1", "Pod/hook-pod1", "pod hook-pod1 succeeded"),
    ],
)
@story
async def test_free_work_runs_at_once_and_gets_a_record(sim, make, job, requested_by, workload, message):
    work = getattr(sim, make)(job, (3, 0))
    await until(lambda: any(not pod["spec"].get("schedulingGates") for pod in sim.workloads.pods(work)), seconds=0.5)
    run = await sim.succeeds(work)
    assert (run.job, run.trigger, run.requested_by, run.message) == (job, "Existing", requested_by, message)
    assert (outcomes(run), run.seconds) == ([("Succeeded", 0)], 3)
    assert sim.status(run.name)["workload"] == workload
    assert await sim.logs(run) == {1: f"start 1 of {work.name}\n"}
    assert sim.api.all(kinds.EVENT) == []


@story
async def test_a_bare_pod_that_fails_has_its_exit_code(sim):
    run = await sim.shows(sim.pod("hook", (1, 3)), "Failed/Error", "container main of pod hook-pod1 exited with code 3")
    assert sim.status(run.name)["exitCode"] == 3


@story
async def test_a_pod_that_its_owner_deletes_at_its_end_keeps_its_result_and_its_log(sim):
    task = sim.pod()
    await until(lambda: task.result == "Succeeded")
    sim.api.remove(kinds.POD, task.raw)
    assert await sim.logs(await sim.succeeds(task)) == {1: "start 1 of hook-pod1\n"}


@story
async def test_a_pod_that_exits_with_0_because_it_is_deleted_has_not_succeeded(sim):
    await sim.runs(task := sim.pod("hook", (60, 0), reaction=(3, 0)))
    sim.api.remove(kinds.POD, task.raw)
    await until(lambda: task.result == "Succeeded")
    await sim.shows(task, "Failed/PodDeleted")


@pytest.mark.parametrize(("make", "message"), [("job", "Job hook-job1 was deleted"), ("pod", "pod hook-pod1 was del")])
@story
async def test_work_that_is_deleted_while_it_waits_is_aborted(sim, make, message):
    await sim.block(20)
    await sim.shows(work := getattr(sim, make)(), "Queued/Constraint")
    sim.api.remove(work.kind, work.raw)
    await sim.shows(work, "Aborted/Deleted", message, within=4)


@pytest.mark.parametrize("cascade", ["background", "foreground", "orphan"])
@story
async def test_a_deleted_job_holds_until_its_pod_has_stopped(sim, cascade):
    await sim.runs(hook := sim.job("hook", (12, 0), reaction=(6, 143)))
    sim.ask_for("migrate")
    sim.jobs.delete(hook.raw, cascade)
    await sim.shows(hook, "Succeeded/Completed" if cascade == "orphan" else "Aborted/Deleted")


@story
async def test_a_waiting_pod_whose_job_is_deleted_without_it_becomes_a_run_of_its_own(sim):
    await sim.block(10)
    await sim.shows(hook := sim.job(), "Queued/Constraint")
    sim.jobs.delete(hook.raw, "orphan")
    await sim.shows(hook, "Aborted/Deleted")
    await until(lambda: hook.works)
    assert sim.holds() == ["hook"]


@story
async def test_only_the_owner_can_start_it(sim):
    name = sim.ask_for("backup")
    await until(lambda: sim.status(name).get("reason") == "InvalidRequest")
    assert "kubectl create job NAME --from=cronjob/pg-backup -n shop" in sim.status(name)["message"]


@story
async def test_pruning_deletes_the_job_runs_but_never_the_pods(sim):
    sim.define("hook", history={"succeeded": 0, "failed": 0})
    works = [sim.job("hook", (1, 1), backoffLimit=0), sim.pod("hook", (1, 1)), sim.job(), sim.pod()]
    await sim.succeeds(works[-1])
    await asyncio.sleep(30)
    assert len(sim.api.all(kinds.JOB_RUN)) == 1  # The last success always stays.
    assert [pod["metadata"]["finalizers"] for pod in sim.api.all(kinds.POD) if pod["metadata"].get("finalizers")] == []
    assert len(sim.api.all(kinds.POD)) == len(works)


# Retries, and Jobs with several pods.


@story
async def test_the_hold_lasts_across_retries(sim):
    await sim.runs(hook := sim.job("hook", (2, 1), (2, 2), (2, 0)))
    rival = sim.ask_for("migrate")
    await sim.shows(hook, "Running/NoPod", "exited with code 1; waiting for Job hook-job1 to finish or to make")
    run = await sim.succeeds(hook)
    assert sim.status(rival)["phase"] != "Succeeded"
    assert outcomes(run) == [("Failed", 1), ("Failed", 2), ("Succeeded", 0)]
    assert await sim.logs(run) == {number: f"start {number} of hook-job1\n" for number in (1, 2, 3)}


@story
async def test_a_job_that_has_used_up_its_retries_fails_with_its_last_error(sim):
    hook = sim.job("hook", (1, 1), (1, 7), backoffLimit=1)
    run = await sim.shows(hook, "Failed/Error", "Job hook-job1 failed (BackoffLimitExceeded): container main of pod")
    assert outcomes(run) == [("Failed", 1), ("Failed", 7)]


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_a_container_that_restarts_stays_in_its_attempt(sim, make):
    await sim.runs(work := getattr(sim, make)("hook", (2, 1), (2, 1), (2, 0), pod=ON_FAILURE))
    sim.ask_for("migrate")
    await sim.shows(work, "Running/CrashLoopBackOff")
    assert (outcomes(await sim.succeeds(work)), len(work.works)) == ([("Succeeded", 0)], 3)


@story
async def test_a_job_whose_container_restarts_too_often_fails_and_keeps_its_log(sim):
    hook = sim.job("hook", (3, 1), pod=ON_FAILURE, backoffLimit=2)
    run = await sim.shows(hook, "Failed/Error", "Job hook-job1 failed (BackoffLimitExceeded)")
    assert await sim.logs(run) == {1: "start 3 of hook-job1\n"}


@pytest.mark.parametrize(
    ("size", "starts"), [({}, 3), ({"completions": 7}, 7), ({"completions": 7, "completionMode": "Indexed"}, 7)]
)
@story
async def test_a_parallel_job_is_one_run_with_one_hold(sim, size, starts):
    await sim.runs(shards := sim.job("shards", (6, 0), (9, 0), (4, 0), parallelism=3, **size))
    await sim.shows(shards, "Running/Running", "(3 pods)")
    assert sim.holds() == ["shards"]
    sim.ask_for("report")
    await sim.succeeds(shards)
    assert (most_at_once(shards), len(shards.works)) == (3, starts)


@story
async def test_a_failed_pod_speaks_for_its_attempt(sim):
    shards = sim.job("shards", (2, 5), (6, 0), parallelism=2, completions=2, backoffLimit=0, reaction=(1, 143))
    run = await sim.shows(shards, "Failed/Error", "exited with code 5")
    assert await sim.logs(run) == {1: "start 1 of shards-job1\n"}


@story
async def test_a_record_keeps_the_first_attempts_and_the_latest(sim, monkeypatch):
    monkeypatch.setattr("jobgate.core.executors.existing.tracking.MAX_KEPT_ATTEMPTS", 2)
    run = await sim.succeeds(sim.job("hook", (0.5, 0), completions=6))
    assert [each.number for each in run.attempts] == [1, 2, 6]
    assert sorted(await sim.logs(run)) == [1, 2, 6]


@pytest.mark.parametrize("size", [{}, {"parallelism": 3, "completions": 2, "completionMode": "Indexed"}])
@story
async def test_a_replacement_waits_until_the_terminating_pod_has_stopped(sim, size):
    hook, count = sim.job("hook", (30, 0), reaction=(8, 137), **size), size.get("completions", 1)
    await until(lambda: len(hook.works) == count)
    sim.api.remove(kinds.POD, sim.workloads.pods(hook)[0])
    await asyncio.sleep(5)
    replacement = sim.workloads.pods(hook)[count]
    assert replacement["spec"]["schedulingGates"] == [GATE]
    assert "until an earlier pod of this Job is known to have stopped" in sim.events(replacement)[-1][1]
    await sim.succeeds(hook)
    assert (most_at_once(hook), len(hook.works)) == (count, count + 1)


@pytest.mark.parametrize("operator_is_down", [False, True])
@pytest.mark.parametrize(
    ("course", "spec", "state", "message"),
    [
        ((4, 0), {}, "Succeeded/Completed", "Job hook-job1 completed"),
        ((4, 3), {"backoffLimit": 0}, "Failed/Error", "exited with code 3"),
        ((60, 0), {"activeDeadlineSeconds": 8, "reaction": (2, 0)}, "TimedOut/DeadlineExceeded", "passed its active"),
    ],
)
@story
async def test_a_job_that_is_deleted_as_it_ends_has_its_result(sim, course, spec, state, message, operator_is_down):
    await sim.runs(hook := sim.job("hook", course, ttlSecondsAfterFinished=0, **spec))
    if operator_is_down:
        sim.stop()
        await asyncio.sleep(30)
        await sim.start()
    run = await sim.shows(hook, state, message)
    await until(lambda: sim.api.all(kinds.BATCH_JOB) == sim.api.all(kinds.POD) == [])
    assert operator_is_down or await sim.logs(run) == {1: "start 1 of hook-job1\n"}


# Waiting.


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_events_say_what_it_waits_for_and_are_repeated_before_they_expire(sim, make):
    sim.apply(kinds.POLICY, "freeze", {"suspend": True, "jobs": ["hook"], "reason": "the move"})
    run = await sim.shows(work := getattr(sim, make)(), "Queued/Suspended", "the move")
    said = ("Suspended", f"jobgate: {run.message}. For details: jobgate why {run.name} -n shop")
    for seconds, times in ((5, 1), (19 * 60, 1), (60, 2)):
        await asyncio.sleep(seconds)
        assert sim.events(work.raw) == sim.events(sim.workloads.pods(work)[0]) == [said] * times
    sim.api.remove(kinds.POLICY, sim.api.find(kinds.POLICY, "shop", "freeze"))
    await sim.succeeds(work, within=10)


@story
async def test_a_new_cause_of_a_wait_gets_a_new_event(sim):
    blocker = await sim.block(10)
    hook = sim.job()
    await until(lambda: sim.events(hook.raw))
    sim.define("hook", suspend=True)
    await asyncio.sleep(20)
    assert [reason for reason, _ in sim.events(hook.raw)] == ["Constraint", "Suspended"]
    assert f"waiting for {blocker} (constraint db)" in sim.events(hook.raw)[0][1]
    assert hook.works == []
    sim.define("hook", suspend=None)
    await sim.succeeds(hook, within=10)


@story
async def test_a_pause_between_two_pods_keeps_the_next_one_back_and_keeps_the_hold(sim):
    await sim.runs(hook := sim.job("hook", (3, 1), (1, 0)))
    sim.define("hook", suspend=True)
    await sim.shows(hook, "Queued/Suspended")
    rival = sim.ask_for("migrate")
    await asyncio.sleep(30)
    assert (len(hook.works), sim.status(rival)["reason"]) == (1, "Constraint")
    sim.define("hook", suspend=None)
    await sim.succeeds(hook)


@story
async def test_keys_come_from_pod_labels(sim):
    first, other = (sim.job("shards", (10, 0), tenant=each) for each in "ab")
    await sim.runs(other)
    same, rival = sim.job("shards", tenant="a"), sim.pod("task", tenant="b")
    await sim.shows(same, "Queued/NoFreeSlot")
    await sim.shows(rival, "Queued/Constraint")
    everyone = sim.job("shards")
    runs = [await sim.succeeds(each) for each in (first, other, same, rival, everyone)]
    assert [(run.key, run.parameters) for run in runs] == [*((each, {"tenant": each}) for each in "abab"), (None, {})]
    assert most_at_once(first, other) == 2


@story
async def test_a_pod_with_another_gate_waits_without_a_hold(sim):
    hook = sim.job(pod={"schedulingGates": [OTHER_GATE]})
    await sim.shows(hook, "Queued/SchedulingGated", "first waits for its scheduling gate example.com/quota")
    await sim.block(10)
    sim.workloads.remove_gate(sim.workloads.pods(hook)[0], OTHER_GATE)
    await sim.shows(hook, "Queued/Constraint")
    await sim.succeeds(hook)


@story
async def test_a_suspended_job_gives_up_its_hold_once_its_pod_has_stopped(sim):
    await sim.runs(hook := sim.job("hook", (60, 0), (2, 0), reaction=(5, 143)))
    sim.workloads.edit(hook, suspend=True)
    await sim.block(20)
    await sim.shows(hook, "Queued/WorkloadSuspended")
    sim.workloads.edit(hook, suspend=False)
    await sim.shows(hook, "Queued/Constraint")
    assert [each.outcome.reason for each in (await sim.succeeds(hook)).attempts] == ["WorkloadSuspended", "Completed"]


@pytest.mark.parametrize("from_the_start", [False, True])
@story
async def test_the_queue_timeout_starts_again_when_a_job_is_resumed(sim, from_the_start):
    sim.define("hook", timeouts={"queue": "20s"})
    await sim.block(100)
    hook = sim.job(suspend=from_the_start)
    await asyncio.sleep(10)
    sim.workloads.edit(hook, suspend=True)
    await asyncio.sleep(40)
    sim.workloads.edit(hook, suspend=False)
    resumed_at = now()
    run = await sim.shows(hook, "TimedOut/QueueTimeout")
    assert (run.finished_at - resumed_at).total_seconds() == pytest.approx(20, abs=2)


@pytest.mark.parametrize("ttl", [{}, {"ttlSecondsAfterFinished": 0}])
@story
async def test_a_jobs_own_deadline_can_pass_while_it_waits(sim, ttl):
    blocker = await sim.block(30)
    hook = sim.job(activeDeadlineSeconds=10, **ttl)
    message = f"Job hook-job1 passed its activeDeadlineSeconds: waiting for {blocker}"
    await sim.shows(hook, "TimedOut/DeadlineExceeded", message, within=13)
    assert hook.works == []


@story
async def test_the_jobs_of_a_cron_job_pile_up_only_to_a_cap_and_run_in_order(sim):
    sim.define("backup", suspend=True)
    backups = []
    for _ in range(22):
        backups.append(sim.job("backup", (0.5, 0)))
        await asyncio.sleep(1)
    for late in backups[20:]:
        await sim.shows(late, "Rejected/QueueFull", "20 Jobs of CronJob pg-backup are already waiting")
        await until(lambda late=late: late.result == "Failed")
        assert sim.events(late.raw)[-1][0] == "QueueFull"
    sim.define("backup", suspend=None)
    await sim.succeeds(backups[19], within=200)
    assert sorted(backups[:20], key=lambda each: each.works[0].context["startedAt"]) == backups[:20]


# Nodes.


@story
async def test_excluded_nodes_are_those_at_the_moment_when_the_pod_is_let_go(sim):
    await sim.block(5)
    backup = sim.job("backup", parallelism=8)
    await sim.shows(backup, "Queued/Constraint")
    sim.apply(kinds.POLICY, "repair", {"excludedNodes": ["n2"]})
    await sim.succeeds(backup)
    assert ran_on(backup) == {"n3"}


@story
async def test_a_pod_with_a_node_name_waits_and_then_runs_on_that_node(sim):
    await sim.block(5)
    await sim.shows(backup := sim.job("backup", parallelism=4, pod={"nodeName": "n2"}), "Queued/Constraint")
    await sim.succeeds(backup)
    assert ran_on(backup) == {"n2"}


@story
async def test_a_pod_that_names_an_excluded_node_times_out(sim):
    sim.define("backup", timeouts={"start": "30s"})
    await sim.shows(backup := sim.job("backup", pod={"nodeName": "n1"}), "TimedOut/StartTimeout")
    await until(lambda: backup.result == "Failed")
    assert backup.works == []


# How jobgate ends work.


@pytest.mark.parametrize("how", ["abort", "delete"])
@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_an_abort_fails_the_work_and_tells_its_owner(sim, make, is_running, how):
    if not is_running:
        await sim.block(20)
    work = getattr(sim, make)("hook", (60, 0), reaction=(4, 143))
    run = await sim.shows(work, "Running/Running" if is_running else "Queued/Constraint")
    sim.ask_for("migrate")
    if how == "abort":
        sim.order(run, abort=True)
    else:
        sim.api.remove(kinds.JOB_RUN, sim.api.find(kinds.JOB_RUN, "shop", run.name))
    await until(lambda: work.result == "Failed", seconds=10)
    await asyncio.sleep(1)
    run, reason = await sim.record(work), "AbortRequested" if how == "abort" else "Deleted"
    assert (run.phase, run.reason, len(work.works)) == ("Aborted", reason, is_running)
    verb = "fails this Job" if make == "job" else "ends this pod"
    assert sim.events(work.raw)[-1] == (reason, f"jobgate {verb}: {run.message}")
    assert len(await sim.logs(run)) == is_running
    if make == "job":
        assert conditions_of(work.raw)["Failed"] == "DeadlineExceeded"
    elif not is_running:
        assert work.raw["status"] == {"phase": "Failed", "reason": reason, "message": f"jobgate: {run.message}"}


@story
async def test_an_abort_between_two_pods_prevents_the_next(sim):
    sim.order(await sim.shows(hook := sim.job("hook", (1, 1)), "Running/NoPod"), abort=True)
    await sim.shows(hook, "Aborted/AbortRequested", within=2)
    await until(lambda: hook.result == "Failed", seconds=3)
    assert len(hook.works) == 1


@story
async def test_a_job_that_was_aborted_while_it_was_suspended_fails_when_it_is_resumed(sim):
    await sim.runs(hook := sim.job("hook", (60, 0)))
    sim.workloads.edit(hook, suspend=True)
    sim.order(await sim.shows(hook, "Queued/WorkloadSuspended"), abort=True)
    await sim.shows(hook, "Aborted/AbortRequested")
    sim.workloads.edit(hook, suspend=False)
    await until(lambda: hook.result == "Failed", seconds=5)
    assert len(hook.works) == 1


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_the_execution_timeout_stops_the_work(sim, make):
    sim.define("hook", timeouts={"execution": "10s"})
    work = getattr(sim, make)("hook", (60, 0))
    run = await sim.shows(work, "TimedOut/ExecutionTimeout", "ran for longer than 10s", within=20)
    await until(lambda: work.result == "Failed")
    assert (len(work.works), await sim.logs(run)) == (1, {1: f"start 1 of {work.name}\n"})


@story
async def test_the_execution_timeout_is_for_each_attempt(sim):
    sim.define("hook", timeouts={"execution": "10s", "queue": "5s"})
    assert len((await sim.succeeds(sim.job("hook", (6, 1), (6, 0)))).attempts) == 2


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_a_hook_that_outlasts_its_queue_timeout_fails_and_never_starts(sim, make):
    sim.define("hook", timeouts={"queue": "10s"})
    blocker = await sim.block(15)
    hook = getattr(sim, make)()
    await sim.shows(hook, "TimedOut/QueueTimeout", f"still queued after 10s: waiting for {blocker}", within=12)
    await asyncio.sleep(20)
    assert (hook.result, hook.works) == ("Failed", [])


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_work_that_two_definitions_select_fails_with_one_clear_error(sim, make):
    sim.apply(kinds.JOB_DEFINITION, "nightly", {"existing": {"selector": {"matchLabels": {"when": "night"}}}}, {})
    work = getattr(sim, make)(labels={"when": "night"})
    await asyncio.sleep(5)
    run = await sim.record(work)
    assert (run.phase, run.reason, work.result, work.works) == ("Failed", "SelectedTwice", "Failed", [])
    assert "is selected by the JobDefinitions hook and nightly" in run.message
    assert run.message in sim.events(work.raw)[-1][1]


@story
async def test_deleting_the_definition_fails_the_work_that_waits_and_leaves_the_rest(sim):
    await sim.runs(running := sim.job("hook", (20, 0)))
    waiting = [sim.job(), sim.pod()]
    await sim.shows(waiting[1], "Queued/NoFreeSlot")
    sim.undefine("hook")
    sim.ask_for("migrate")
    for each in waiting:
        await sim.shows(each, "Aborted/JobDeleted", "JobDefinition hook was deleted")
    await sim.succeeds(running)
    assert [(each.result, each.works) for each in waiting] == [("Failed", [])] * 2


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_a_gated_pod_that_nothing_selects_fails_after_ten_minutes(sim, make):
    work = getattr(sim, make)("stray", **BY_HAND)
    await asyncio.sleep(595)
    said = "jobgate: no JobDefinition selects it; it is failed if that lasts for 10m"
    assert (sim.events(work.raw), work.result != "Failed") == ([("JobNotFound", said)], True)
    await until(lambda: work.result == "Failed", seconds=10)


@story
async def test_a_job_that_is_between_two_pods_when_its_definition_is_deleted_goes_on(sim):
    await sim.shows(hook := sim.job("hook", (1, 1), (1, 0)), "Running/NoPod")
    sim.undefine("hook")
    await until(lambda: hook.result)
    assert hook.result == "Complete"


@story
async def test_a_gated_pod_starts_once_its_definition_is_applied(sim):
    late = sim.job("late", **BY_HAND)
    await asyncio.sleep(30)
    sim.specs["late"] = selecting("late")
    sim.define("late")
    await sim.succeeds(late, within=10)


@story
async def test_a_failure_holds_until_a_later_run_repairs_it(sim):
    sim.define("hook", holdAfterFailure=True)
    await sim.runs(broken := sim.job("hook", (3, 1), backoffLimit=1))
    rival = sim.ask_for("migrate")
    await sim.shows(broken, "Failed/Error")
    await asyncio.sleep(10)
    assert sim.status(rival)["reason"] == "HeldAfterFailure"
    await sim.succeeds(sim.job("hook", (1, 1), (1, 0)))
    await until(lambda: sim.status(rival).get("phase") == "Succeeded", seconds=10)


@story
async def test_a_job_that_succeeds_pod_by_pod_leaves_no_hold_after_failure(sim):
    sim.define("hook", holdAfterFailure=True)
    await sim.succeeds(sim.job("hook", (1, 0), completions=3))
    await asyncio.sleep(2)
    assert sim.holds() == []


@pytest.mark.parametrize(
    ("reaction", "result", "state"),
    [
        ((0, 0), "Complete", "Succeeded/Completed"),
        ((0, 143), "Failed", "Failed/Error"),
        ((7, 0), "Failed", "Failed/Error"),
    ],
)
@story
async def test_a_job_that_goes_as_soon_as_it_has_counted_a_deleted_pod_shows_its_own_result(
    sim, monkeypatch, reaction, result, state
):
    async def get_slowly(*args, get=sim.api.get):
        await asyncio.sleep(0.2)
        return await get(*args)

    sim.api.get = get_slowly
    # A pod that stops at once has then ended before the Job controller sees that it was deleted.
    monkeypatch.setattr(job_controller, "_BATCH_SECONDS", 5)
    await sim.runs(job := sim.job("hook", (60, 0), reaction=reaction, backoffLimit=0, ttlSecondsAfterFinished=0))
    await asyncio.sleep(15)
    sim.api.remove(kinds.POD, *sim.workloads.pods(job))
    await sim.shows(job, state)
    await until(lambda: not sim.api.all(kinds.BATCH_JOB) and not sim.workloads.pods(job), seconds=10)
    assert job.result == result


# Work that runs without having waited.


@pytest.mark.parametrize(("cascade", "name"), [("foreground", "by-hand"), ("background", "pg-backup-29871360")])
@story
async def test_a_pod_of_a_cron_job_holds_while_it_terminates_after_its_job_was_deleted(sim, cascade, name):
    sim.undefine("backup")
    early = sim.job("backup", (60, 0), name=name, reaction=(20, 143), pod={"terminationGracePeriodSeconds": 30})
    await until(lambda: early.works)
    sim.jobs.delete(early.raw, cascade)
    await asyncio.sleep(0.5)
    sim.define("backup")
    await asyncio.sleep(1)
    rival = sim.ask_for("migrate")
    await until(lambda: sim.status(rival).get("reason") == "Constraint", seconds=2)
    await until(lambda: sim.promises.running_of("migrate"))
    assert not sim.promises.running_of("backup")


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_work_that_is_older_than_its_definition_is_found_and_holds(sim, make):
    sim.undefine("hook")
    early = getattr(sim, make)("hook", (20, 0))
    await until(lambda: early.works)
    sim.define("hook")
    await sim.runs(early)
    rival = sim.ask_for("migrate")
    await until(lambda: sim.status(rival).get("reason") == "Constraint")
    run = await sim.succeeds(early)
    assert (run.seconds, await sim.logs(run)) == (20, {1: f"start 1 of {early.name}\n"})


@story
async def test_the_retry_of_a_job_that_was_found_keeps_its_hold(sim):
    sim.undefine("hook")
    early = sim.job("hook", (8, 1), (2, 0))
    await until(lambda: early.works)
    sim.define("hook")
    await sim.runs(early)
    rival = sim.ask_for("migrate")
    assert outcomes(await sim.succeeds(early)) == [("Failed", 1), ("Succeeded", 0)]
    assert sim.status(rival)["phase"] != "Succeeded"


@story
async def test_a_pod_that_got_past_the_webhook_is_found_before_the_next_grant(sim):
    await asyncio.sleep(5)
    sim.webhook.is_labelled = False
    escaped = sim.job("hook", (10, 0))
    await asyncio.sleep(0.1)
    rival = sim.ask_for("migrate")
    await until(lambda: sim.status(rival).get("reason") == "Constraint", seconds=3)
    await sim.succeeds(escaped)


@pytest.mark.parametrize("make", ["job", "pod"])
@story
async def test_a_pod_whose_gate_was_removed_by_hand_holds_and_is_not_stopped(sim, make):
    await sim.block(8)
    await sim.shows(work := getattr(sim, make)("hook", (20, 0)), "Queued/Constraint")
    sim.workloads.remove_gate(sim.workloads.pods(work)[0])
    await sim.runs(work)
    sim.ask_for("migrate")
    assert (await sim.succeeds(work)).seconds == 20


# Ready.


async def ready(sim, job, status, reason, message=""):
    def shown():
        found = sim.status(job, kinds.JOB_DEFINITION).get("conditions", [{}])[0]
        return (found.get("status"), found.get("reason")) == (status, reason) and message in found["message"]

    await until(shown, seconds=65)
    return sim.status(job, kinds.JOB_DEFINITION)


@story
async def test_a_definition_is_ready_only_while_it_is_enforced(sim):
    await ready(sim, "hook", "True", "Valid")
    sim.webhook.is_labelled = False
    assert (await ready(sim, "hook", "False", "NotEnforced", "lacks the label jobgate.io/govern"))["state"] == "Idle"
    await sim.block(5)
    await sim.shows(by_hand := sim.job(**BY_HAND), "Queued/Constraint")
    await sim.succeeds(by_hand)
    sim.webhook.is_labelled = True
    await ready(sim, "hook", "True", "Valid")


@story
async def test_a_cron_job_with_the_gate_in_its_template_needs_no_webhook(sim):
    sim.stop()
    sim.options["webhook"] = None
    await sim.start()
    await ready(sim, "backup", "False", "NotEnforced", "webhook is switched off")
    template = {"metadata": {"labels": BY_HAND["labels"]}, "spec": BY_HAND["pod"]}
    sim.apply(kinds.CRON_JOB, "pg-backup", {"jobTemplate": {"spec": {"template": template}}}, {})
    await ready(sim, "backup", "True", "Valid")


@story
async def test_two_definitions_of_the_same_work_are_not_ready(sim):
    twin = sim.apply(kinds.JOB_DEFINITION, "twin", selecting("hook"), {})
    for job in ("hook", "twin"):
        await ready(sim, job, "False", "SelectedTwice", "hook and twin")
    sim.api.remove(kinds.JOB_DEFINITION, twin)
    await ready(sim, "hook", "True", "Valid")


@story
async def test_an_aborted_job_keeps_a_log_that_is_slow_to_read(sim):
    work = sim.job("hook", (600, 0))
    run, read_log = await sim.runs(work), sim.api.read_log

    async def slowly(*args):
        await asyncio.sleep(4)
        return await read_log(*args)

    sim.api.read_log = slowly
    sim.order(run, abort=True)
    await sim.shows(work, "Aborted/AbortRequested")
    await until(lambda: not sim.api.all(kinds.POD))
    assert await sim.logs(run) == {1: f"start 1 of {work.name}\n"}
