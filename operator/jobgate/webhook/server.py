"""Puts the webhook's parts together, and starts and stops them."""

import asyncio
from contextlib import AsyncExitStack
from typing import get_args

import aiohttp
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge

from jobgate.controller.runtime.clock import wall_clock
from jobgate.core.ports import Cluster
from jobgate.kube.api import KubeApi
from jobgate.tools.validate.review import Result
from jobgate.webhook.certificate_keeper import CertificateKeeper
from jobgate.webhook.check import WebhookCheck
from jobgate.webhook.handlers import RESULTS, WebhookHandlers
from jobgate.webhook.job_watches import watch_jobs
from jobgate.webhook.selections import Selections
from jobgate.webhook.validation import VALIDATE_PATH, Validator


class WebhookServer:
    def __init__(
        self,
        api: KubeApi,
        cluster: Cluster,
        namespace: str,
        name: str,
        registry: CollectorRegistry,
        validates: bool = False,
    ) -> None:
        """`namespace` is the operator's, and `name` is that of the configurations and the Secret."""
        self.selections, self._login = Selections(cluster), api.login
        self.tasks: list[asyncio.Task[None]] = []
        """They end only by an unexpected error."""
        self._keeper = keeper = CertificateKeeper(api, namespace, name, wall_clock, validates)
        self._http = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        self.check = WebhookCheck(api, self._http, keeper, namespace, name)

        requests = Counter("jobgate_webhook_requests", "New pods that the webhook saw.", ["result"], registry=registry)
        counters = {result: requests.labels(result) for result in RESULTS}
        self._handlers = WebhookHandlers(cluster, self.selections, name, lambda result: counters[result].inc())
        reviews = Counter(
            "jobgate_webhook_validations", "Objects that the webhook checked.", ["result"], registry=registry
        )
        verdicts = {result: reviews.labels(result) for result in get_args(Result)}
        self._validator = Validator(api, lambda result: verdicts[result].inc()) if validates else None
        Gauge(
            "jobgate_webhook_certificate_expiry_timestamp_seconds",
            "When the webhook's certificate expires. 0 while the API server does not trust this replica.",
            registry=registry,
        ).set_function(lambda: keeper.trusted_until.timestamp() if keeper.trusted_until else 0)

    async def start(self, host: str | None, port: int, resync_seconds: float, cleanup: AsyncExitStack) -> None:
        cleanup.push_async_callback(self._stop)
        app = self._handlers.app()
        if self._validator:
            app.router.add_post(VALIDATE_PATH, self._validator.answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, port, ssl_context=self._keeper.tls).start()
        jobs = watch_jobs(self._login, self.selections, self._handlers.note_job)
        self.tasks = list(map(asyncio.create_task, (self._keeper.run(), self.selections.run(resync_seconds), jobs)))
        if self._validator:
            self.tasks.append(asyncio.create_task(self._validator.run()))

    async def _stop(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        await self.check.close()
        await self._http.close()
