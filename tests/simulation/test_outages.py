"""Work that went on while the operator was away, or that a restored record knows nothing of, must come to no harm."""

import asyncio
from datetime import timedelta

import pytest

from jobgate.controller.worker_desk import Credentials, WorkerDesk
from jobgate.core.workers import Claim, Identity, Reports, RunReport
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.clock import EPOCH
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until

WORKER = Identity(id="process-1", app="app", host="w1", pid=1, started_at=EPOCH, jobs=["ship"], slots=1)


async def report(rig, *held):
    runs = [
        RunReport(run_id=each.context.run_id, launch=each.launch, token=each.context.fencing_token, assignment=each)
        for each in held
    ]
    reports = Reports(worker=WORKER, settled=len(held), runs=runs)
    return await WorkerDesk(rig.state, "shop").report(reports, Credentials("worker"))


async def claim(rig):
    await report(rig)
    reply = await WorkerDesk(rig.state, "shop").claim(Claim(worker=WORKER, number=1, free=1), Credentials("worker"))
    return reply.runs[0]


async def stop_cause(rig, job):
    (run,) = (each for each in await rig.store.active_runs() if each.job == job)
    return run.current.stop and run.current.stop.reason


def test_a_job_is_not_idle_for_the_time_in_which_its_reports_could_not_be_heard():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "ship", worker={}, timeouts={"idle": "1m"})
        await rig.start()
        rig.request("ship")
        await claim(rig)
        await rig.stop()
        await asyncio.sleep(600)

        await rig.start()
        await asyncio.sleep(59)
        assert await stop_cause(rig, "ship") is None
        await asyncio.sleep(2)
        assert await stop_cause(rig, "ship") == "IdleTimeout"

    play(story)


def abort(rig, request):
    rig.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(abort=True))


def outrank(rig, _):
    rig.add(kinds.JOB_RUN, "ship-2", job="ship", priority="ForceExecution")


def delete_job(rig, _):
    rig.api.remove(kinds.JOB_DEFINITION, rig.api.find(kinds.JOB_DEFINITION, "shop", "ship"))


FIRST_TICK = {"cron": "* * * * *", "start": format_time(EPOCH + timedelta(seconds=100))}
ENDS_OF_A_QUEUED_RUN = {
    "its queue timeout": ({"timeouts": {"queue": "1m"}}, lambda *_: None),
    "an abort": ({}, abort),
    "the deletion of its JobRun": ({}, lambda rig, request: rig.api.remove(kinds.JOB_RUN, request)),
    "the deletion of its job": ({}, delete_job),
    "a request of higher priority": ({}, outrank),
    "a tick that replaces it": ({"whenBusy": "Replace", "schedule": FIRST_TICK}, lambda *_: None),
}


async def restore_as_queued(rig, spec, meanwhile):
    """The worker has the run that is returned, but the store says that it is queued. A conflicting run waits."""
    rig.add(kinds.JOB_DEFINITION, "ship", worker={}, **spec)
    rig.add(kinds.JOB_DEFINITION, "backup", **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "ship"])
    await rig.start()
    request = rig.request("ship")
    await until(lambda: rig.reason("ship"))
    queued = rig.store.back_up()
    held = await claim(rig)
    await rig.stop()

    await asyncio.sleep(130)
    meanwhile(rig, request)
    rig.store.restore(queued)
    rig.request("backup")
    await rig.start()
    await asyncio.sleep(2)
    return held


async def assert_kept_apart(rig, held):
    assert (await report(rig, held)).stale == []
    await asyncio.sleep(OPTIONS.roll_call.total_seconds())
    assert (rig.live_jobs(), rig.reason("backup")) == ([], "Constraint")


@pytest.mark.parametrize(("spec", "meanwhile"), ENDS_OF_A_QUEUED_RUN.values(), ids=ENDS_OF_A_QUEUED_RUN)
def test_a_run_that_was_restored_as_queued_is_not_ended_before_its_worker_has_reported(spec, meanwhile):
    async def story(rig):
        await assert_kept_apart(rig, await restore_as_queued(rig, spec, meanwhile))

    play(story)


@pytest.mark.parametrize("end", ["its queue timeout", "an abort", "a request of higher priority"])
def test_it_is_ended_as_soon_as_no_worker_turns_out_to_have_it(end):
    async def story(rig):
        held = await restore_as_queued(rig, *ENDS_OF_A_QUEUED_RUN[end])
        await report(rig)
        await until(lambda: held.context.run_id not in rig.state.records.active, seconds=5)

    play(story)


def test_a_copy_with_a_workers_grant_but_not_its_claim_does_not_close_the_launch():
    async def story(rig):
        commit, copies = rig.store.commit_ledger, []

        async def commit_and_back_up(ledger, expected):
            committed = await commit(ledger, expected)
            if ledger.holders and not copies:
                copies.append(rig.store.back_up())
            return committed

        rig.store.commit_ledger = commit_and_back_up
        rig.add(kinds.JOB_DEFINITION, "ship", worker={})
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "ship"])
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        await rig.stop()

        await asyncio.sleep(60)
        rig.store.restore(*copies)
        rig.request("backup")
        await rig.start()
        await asyncio.sleep(2)
        await assert_kept_apart(rig, held)

    play(story)
