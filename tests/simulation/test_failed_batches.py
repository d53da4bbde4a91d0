"""The messages of a batch that ends without success stay until a rerun succeeds, or someone discards them."""

import asyncio

import pytest

from jobgate.controller.services import failed_batches
from jobgate.core.model.records import RunQuery
from jobgate.protocol.errors import Missing
from jobgate.protocol.messages import Discard, NewMessage, Publication
from jobgate.resources import kinds
from jobgate.server.job_metrics import JobMetrics, Tallies
from tests.simulation.history import POD
from tests.simulation.rig import play, until
from tests.unit.builders import ANN


def test_failed_messages_outlast_their_history_and_their_job_and_show_once():
    async def story(rig):
        def define():
            spec = {"messages": {"topic": "orders", "batchSize": 1}, "maxConcurrent": 2, "history": {"records": "1s"}}
            return rig.add(kinds.JOB_DEFINITION, "pack", **POD, **spec)

        async def abort_all(count):
            await until(lambda: len(rig.live_pods()) == count)
            for run in await rig.store.active_runs():
                await rig.manager.run_service.abort(run.id, ANN, "on request")
            await until(lambda: not rig.manager.records.active)

        async def listed():
            return (await failed_batches.listing(rig.store, "shop", "orders", 5)).batches

        job = define()
        await rig.start()
        publication = Publication(messages=[NewMessage(body="a"), NewMessage(body="b")])
        await rig.manager.trigger_service.publish("shop", "orders", publication)
        await abort_all(2)
        rig.api.remove(kinds.JOB_DEFINITION, job)
        await asyncio.sleep(8000)
        families = {each.name: each for each in JobMetrics(rig.manager, Tallies(rig.manager)).collect()}
        (sample,) = families["jobgate_failed_messages"].samples
        assert (sample.labels, sample.value) == ({"namespace": "shop", "topic": "orders"}, 2)
        first, second = await listed()

        define()
        rig.add(kinds.JOB_RUN, "again", job="pack", rerunOf=first.run_id)
        await until(rig.live_pods)
        assert [each.rerun for each in await listed()] == ["again", None]
        await abort_all(1)
        assert await listed() == [first, second]

        rig.add(kinds.JOB_RUN, "better", job="pack", rerunOf=first.run_id)
        await until(rig.live_pods)
        rig.finish(rig.live_pods()[0])
        await until(lambda: not rig.manager.records.active)
        with pytest.raises(Missing, match="nothing was discarded"):
            await failed_batches.discard(
                rig.manager.activity, "shop", "orders", Discard(runs=[second.name, first.name]), ANN
            )
        assert await listed() == [second]
        await failed_batches.discard(rig.manager.activity, "shop", "orders", Discard(runs=[second.name]), ANN)
        await asyncio.sleep(4000)
        assert [run.name for run in await rig.store.find_runs(RunQuery())] == ["better"]
        assert rig.manager.pruner.failed_messages == {}

    play(story)
