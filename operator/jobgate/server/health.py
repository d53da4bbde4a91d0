"""Liveness and readiness."""

import asyncio

from aiohttp import web

from jobgate.core.ports import Unavailable, UnusableStore
from jobgate.server.routing import Backend

# Every call that a handler makes has a timeout well below this.
_STUCK_SECONDS = 300
_FAILING_SECONDS = 120
# kopf reopens a silent watch after 70 s. If this many listings in a row find missed events, reopening did not help.
_UNANNOUNCED_LISTINGS = 5


def add_probes(app: web.Application, backend: Backend) -> None:
    async def healthz(_: web.Request) -> web.Response:
        """Does not check MongoDB, because a restart of the operator would not repair it."""
        for queue in backend.manager.queues.all() if backend.manager else []:
            if queue.busiest_seconds() > _STUCK_SECONDS:
                return web.Response(status=500, text=f"the {queue.name} loop is stuck\n")
            if queue.failures.failing_seconds() >= _FAILING_SECONDS:
                return web.Response(status=500, text=f"every pass of the {queue.name} loop fails; see the log\n")
        for kind, informer in backend.manager.cache.informers.items() if backend.manager else []:
            if informer.unannounced >= _UNANNOUNCED_LISTINGS:
                return web.Response(status=500, text=f"the watch on {kind.plural} is stuck\n")
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(2):
                await backend.store.ledger_version()
        except (Unavailable, UnusableStore, TimeoutError) as error:
            return web.Response(status=503, text=f"{str(error) or 'MongoDB does not answer'}\n")
        if not backend.can_lead:
            return web.Response(status=503, text="reading the JobDefinitions\n")
        if backend.manager and backend.manager.semaphore.problem:
            return web.Response(status=503, text=f"{backend.manager.semaphore.problem}\n")
        if backend.manager and not backend.manager.scheduler.has_recovered:
            return web.Response(status=503, text="reading the store and the cluster\n")
        return web.Response(text="ok\n")

    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
