"""Work that ends by itself keeps its result, however late the operator hears of it."""

import asyncio

import pytest

from jobgate.protocol.reports import JobResult
from jobgate.resources import kinds
from tests.simulation.claiming import define, start_busy_worker
from tests.simulation.rig import play, until
from tests.simulation.test_remote import OPTIONS, URI, Story


async def stay_away_too_long(rig):
    await rig.stop()
    await asyncio.sleep(120)
    await rig.start(OPTIONS)


@pytest.mark.parametrize(
    ("result", "by_itself", "reason"),
    [("Succeeded", True, "Completed"), ("Failed", True, "Error"), ("Succeeded", False, "ExecutionTimeout")],
)
class TestPastTheExecutionTimeout:
    def test_on_a_worker(self, result, by_itself, reason):
        async def story(rig):
            define(rig, timeouts={"execution": "1m"})
            await rig.start()
            worker, held = await start_busy_worker(rig)
            await stay_away_too_long(rig)
            await until(lambda: rig.reason("ship") == "ExecutionTimeout")
            held.result = JobResult(result=result, by_itself=by_itself)
            await worker.beat(3)
            run = rig.manager.records.peek(held.assignment.context.run_id)
            assert (run.phase.final, rig.reason("ship")) == (True, reason)

        play(story)

    def test_on_a_remote_executor(self, result, by_itself, reason):
        async def story(rig):
            add = rig.add
            limits = {kinds.JOB_DEFINITION: {"timeouts": {"execution": "1m"}}}
            rig.add = lambda kind, name, **spec: add(kind, name, **spec, **limits.get(kind, {}))
            remote = Story(rig, proxy=False)
            await remote.start_job(adapter := await remote.begin())
            await stay_away_too_long(rig)
            await until(lambda: remote.run.reason == "ExecutionTimeout")
            await remote.tell(adapter, uri=URI, verdict=JobResult(result=result, by_itself=by_itself))
            assert (remote.run.phase.final, remote.run.reason) == (True, reason)

        play(story)


@pytest.mark.parametrize(
    ("result", "phase"), [("Succeeded", "Succeeded"), ("Failed", "Aborted"), ("Delayed", "Aborted")]
)
def test_a_replaced_run_that_ended_by_itself_is_not_launched_again(result, phase):
    async def story(rig):
        define(rig, whenBusy="Replace", retry={"limit": 3})
        await rig.start()
        worker, held = await start_busy_worker(rig)
        rig.add(kinds.JOB_RUN, "ship-2", job="ship")
        await until(lambda: rig.reason("ship") == "Replaced")
        held.result = JobResult(result=result, by_itself=True)
        await worker.report()
        assert rig.manager.records.peek(held.assignment.context.run_id).phase == phase

    play(story)
