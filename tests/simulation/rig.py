"""The real controller in virtual time, for stories that are told step by step."""

import asyncio
import sqlite3

from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.store.sqlite import SqliteStore
from tests.simulation.api_server import ApiServer, has_ended
from tests.simulation.clock import VirtualLoop, now
from tests.simulation.history import POD

# No resync comes in time to make up for a missed wake-up.
OPTIONS = Options(resync_seconds=600)


class Store(SqliteStore):
    def back_up(self):
        self._db.backup(copy := sqlite3.connect(":memory:"))
        return copy

    def restore(self, copy):
        copy.backup(self._db)


class Rig:
    """One operator at a time, on a cluster whose pods change only when a test says so."""

    def __init__(self, beside=None):
        """With `beside`, it shares that rig's cluster and store."""
        self.api, self.store = (beside.api, beside.store) if beside else (ApiServer(now), Store(":memory:"))
        self.manager = self.running = None
        self.api.watchers.append(self._deliver)

    def _deliver(self, kind, raw, gone):
        if self.manager and kind in self.manager.cache.informers:
            self.manager.cache.observe(kind, raw, gone)

    def launch(self, options):
        controller = Manager(self.store, self.api, options, now)
        self.manager, self.running = controller, asyncio.create_task(controller.run())

    async def start(self, options=OPTIONS):
        self.launch(options)
        await until(lambda: self.manager.scheduler.has_recovered)

    async def stop(self):
        self.manager = None
        self.running.cancel()
        await asyncio.wait([self.running])

    def add(self, kind, name, **spec):
        return self.api.add(kind, {"metadata": {"namespace": "shop", "name": name}, "spec": spec})

    def define_rivals(self):
        for job in ("backup", "migrate"):
            self.add(kinds.JOB_DEFINITION, job, **POD)
        self.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"])

    def request(self, job, **spec):
        return self.add(kinds.JOB_RUN, f"{job}-1", job=job, **spec)

    def reason(self, job):
        return self.api.find(kinds.JOB_RUN, "shop", f"{job}-1").get("status", {}).get("reason")

    def live_pods(self):
        """Those that a node may run."""
        return [
            pod
            for pod in self.api.all(kinds.POD)
            if names.JOB_LABEL in pod["metadata"].get("labels", {})
            and not (pod["spec"]["schedulingGates"] or "deletionTimestamp" in pod["metadata"] or has_ended(pod))
        ]

    def live_jobs(self):
        return sorted(pod["metadata"]["labels"][names.JOB_LABEL] for pod in self.live_pods())

    def finish(self, pod):
        ended = {"exitCode": 0, "startedAt": format_time(now()), "finishedAt": format_time(now())}
        status = {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": {"terminated": ended}}]}
        self.api.change(kinds.POD, pod, lambda raw: raw.update(status=status))


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def play(story):
    async def main():
        rig = Rig()
        try:
            await story(rig)
        finally:
            await rig.stop()
            await rig.store.close()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
