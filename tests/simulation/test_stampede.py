import asyncio

from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.resources import kinds
from jobgate.store.sqlite import SqliteStore
from tests.simulation.api_server import ApiServer
from tests.simulation.clock import VirtualLoop, now
from tests.simulation.history import POD

JOBS = 300


class SlowToCreate(ApiServer):
    under_way = most_at_once = opened = waiting_at_gates = 0

    async def open_gate(self, pod):
        self.opened += 1
        return await super().open_gate(pod)

    async def create(self, kind, body, *, dry_run=False):
        self.under_way += 1
        self.most_at_once = max(self.most_at_once, self.under_way)
        await asyncio.sleep(0.02)
        self.waiting_at_gates = max(self.waiting_at_gates, len(self.objects.get(kinds.POD, ())) - self.opened)
        self.under_way -= 1
        return await super().create(kind, body, dry_run=dry_run)


def test_hundreds_of_ticks_at_once_are_launched_a_few_at_a_time():
    async def main():
        api, store = SlowToCreate(now), SqliteStore(":memory:")
        for number in range(JOBS):
            spec = POD | {"schedule": {"cron": "57 0 * * *"}}
            api.add(kinds.JOB_DEFINITION, {"metadata": {"namespace": "shop", "name": f"job-{number}"}, "spec": spec})
        running = asyncio.create_task(Manager(store, api, Options(resync_seconds=600), now).run())
        await asyncio.sleep(80)
        running.cancel()
        await asyncio.wait([running])
        await store.close()
        return api

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        api = runner.run(main())
    opened = [pod for pod in api.all(kinds.POD) if not pod["spec"]["schedulingGates"]]
    assert (len(opened), len(api.all(kinds.POD)), len(api.all(kinds.JOB_RUN))) == (JOBS, JOBS, JOBS)
    assert api.most_at_once <= 4 and api.waiting_at_gates <= 16
