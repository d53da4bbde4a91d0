"""Runs the HTTP server, the webhook, the watches and, while this replica leads, the controller."""

import asyncio
import logging
import signal
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import pymongo
from aiohttp import web
from pymongo.errors import PyMongoError
from yarl import URL

from jobgate.connection.errors import ConfigError
from jobgate.connection.login import Login
from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.controller.runtime.cluster_cache import WATCHED, definitions_informer
from jobgate.core.executors.pod.template import Installation
from jobgate.core.logs.links import LogDefaults
from jobgate.core.model.cursors import Cursors
from jobgate.core.ports import Refused, Store, Unavailable, UnusableStore
from jobgate.kube import watches
from jobgate.kube.api import KubeApi
from jobgate.kube.cluster import KubeCluster
from jobgate.kube.lease import Election
from jobgate.kube.name_policy import NamePolicy
from jobgate.protocol.errors import Unstorable
from jobgate.protocol.people import MAX_CREDENTIAL_BYTES
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.logs import size_in_bytes
from jobgate.server.app import create_app
from jobgate.server.auth import Auth
from jobgate.server.health import add_probes
from jobgate.server.metrics import Metrics
from jobgate.server.tls import Tls
from jobgate.service.logs import configure_logging
from jobgate.service.settings import Settings, read_settings
from jobgate.store.mongo import MongoStore
from jobgate.webhook.server import WebhookServer

log = logging.getLogger(__name__)


class CannotRun(Exception):
    """The operator cannot start. The message is shown as one line, without a traceback."""


class OperatorProcess:
    def __init__(self, settings: Settings, api: KubeApi, store: MongoStore, tls: Tls | None) -> None:
        self._name_policy = NamePolicy(api, settings.name_policy)
        self.store: Store = store
        self.auth, self._preload_cursors = Auth(api, self._name_policy), store.preload_cursors
        self.namespaces, self.tls = settings.namespaces, tls
        self.manager: Manager | None = None
        self.metrics = Metrics()
        self._settings, self.api = settings, api
        # This stays the same when the container restarts, so that the new process gets the Lease back at once.
        identity = f"{socket.gethostname()}:{settings.port}"
        namespace = settings.namespace or api.login.namespace
        self._name = f"{identity} with its Lease in namespace {namespace}"
        self._election = Election(api, namespace, identity, _own_address(settings))
        self._cluster = KubeCluster(api, self.namespaces)
        self._jobs = definitions_informer(self._cluster, self.namespaces)
        self._preloaded: Sequence[Cursors] = ()
        self.webhook: WebhookServer | None = None
        if settings.webhook_name:
            self.webhook = WebhookServer(
                api, self._cluster, namespace, settings.webhook_name, self.metrics.registry, settings.webhook_validates
            )

    @property
    def leader_address(self) -> str | None:
        return self._election.leader_address

    @property
    def can_lead(self) -> bool:
        return self._jobs.started.is_set()

    def _observe(self, kind: kinds.Kind, raw: Json, deleted: bool) -> None:
        if kind == self._jobs.kind:
            if self.webhook:
                self.webhook.selections.observe(raw, deleted)
        elif self.manager:
            self.manager.cache.observe(kind, raw, deleted)

    async def _elect(self) -> None:
        # Until then, the Lease is left to a replica that could start work sooner.
        await self._jobs.started.wait()
        await self._election.run(self._lead)

    async def _keep_cursors_parsed(self) -> None:
        while True:
            if self.manager is None:
                # The readiness probe shows these errors.
                with suppress(Unavailable, UnusableStore, Unstorable):
                    self._preloaded = await self._preload_cursors()
            elif self.manager.scheduler.has_recovered:
                self._preloaded = ()
            await asyncio.sleep(self._settings.resync_seconds)

    async def _lead(self) -> None:
        settings = self._settings
        options = Options(
            installation=Installation(
                settings.url, settings.image, self.tls.authority if self.tls else None, settings.console_url
            ),
            log_defaults=LogDefaults(size_in_bytes(settings.default_log_size), settings.default_log_link),
            webhook=self.webhook.check if self.webhook else None,
            take_over_from=settings.take_over_from,
            resync_seconds=settings.resync_seconds,
            namespaces=tuple(self.namespaces),
            operator_name=self._name,
            names_checked_since=self._name_policy.since,
            keep_activity=timedelta(days=settings.activity_days),
        )
        self.manager = Manager(self.store, self._cluster, options, jobs=self._jobs)
        self.metrics.follow(self.manager)
        try:
            await self.manager.run()
        finally:
            self.manager = None
            self._jobs.listeners.clear()
            self.metrics.follow(None)

    async def run(self, cleanup: AsyncExitStack) -> None:
        started, stop_watching, stop = asyncio.Event(), asyncio.Event(), asyncio.Event()
        await self._name_policy.refresh()
        every = self._settings.resync_seconds
        reads = (self._name_policy.follow(every), self._jobs.resync(every), self._keep_cursors_parsed())
        reading = [asyncio.create_task(each) for each in reads]
        electing = asyncio.create_task(self._elect())
        watching = asyncio.create_task(
            watches.watch(self.api.login, WATCHED, self.namespaces, self._observe, started, stop_watching, self._jobs)
        )
        tasks = (electing, watching, *reading, *(self.webhook.tasks if self.webhook else ()))
        for task in tasks:
            task.add_done_callback(lambda _: started.set())
            task.add_done_callback(lambda _: stop.set())
        # Replace the signal handlers that kopf sets as it starts. They cancel all tasks before the Lease is released.
        await started.wait()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)

        await stop.wait()
        ended_early = [task for task in tasks if task.done()]
        for task in (electing, *reading):
            task.cancel()
        await asyncio.wait([electing])
        await cleanup.aclose()
        stop_watching.set()
        await asyncio.wait([watching], timeout=10)
        for task in ended_early:
            if not task.cancelled():
                task.result()


def _own_address(settings: Settings) -> str:
    everywhere = settings.host in ("", "0.0.0.0", "::")
    host = str(socket.getaddrinfo(socket.gethostname(), None)[0][4][0]) if everywhere else settings.host
    scheme, port = ("https", settings.tls_port) if settings.tls_folder else ("http", settings.port)
    return str(URL.build(scheme=scheme, host=host, port=port))


async def _check_crds(api: KubeApi, namespace: str | None) -> None:
    for kind in kinds.OWN_KINDS:
        try:
            await api.call("GET", kind.path(namespace), query={"limit": 1})
        except Refused as refusal:
            missing = f"the {kind.name} CRD is not installed; install the chart, or apply crds/"
            raise CannotRun(missing if refusal.status == 404 else refusal.message) from None


async def _close(store: MongoStore) -> None:
    # The driver would wait 30 s for a MongoDB that is down, only to end sessions that expire by themselves.
    with pymongo.timeout(1):
        await store.close()


async def _runner(app: web.Application, cleanup: AsyncExitStack) -> web.AppRunner:
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=1, handler_cancellation=True, max_field_size=MAX_CREDENTIAL_BYTES
    )
    await runner.setup()
    cleanup.push_async_callback(runner.cleanup)
    return runner


async def _run(settings: Settings) -> None:
    # The webhook stops last, since the API server calls it for as long as the pod exists.
    async with AsyncExitStack() as last, AsyncExitStack() as cleanup:
        try:
            store = MongoStore(settings.mongodb_uri.get_secret_value().strip(), settings.mongodb_database)
        except (PyMongoError, ValueError) as error:
            cause = type(error).__name__  # The error's message may quote the URI, including the password.
            raise CannotRun(f"JOBGATE_MONGODB_URI or JOBGATE_MONGODB_DATABASE is not usable ({cause})") from None
        cleanup.push_async_callback(_close, store)
        try:
            login = Login()
            login.credential()  # No timeout applies yet, so a credential plugin can wait for its user.
            api = KubeApi(login)
            last.push_async_callback(api.close)
            await _check_crds(api, next(iter(settings.namespaces), None))
        except (ConfigError, Unavailable) as error:
            raise CannotRun(str(error)) from None

        try:
            tls = Tls(settings.tls_folder, URL(settings.url or "").host) if settings.tls_folder else None
        except OSError as error:
            raise CannotRun(f"cannot load tls.crt and tls.key from {settings.tls_folder}: {error}") from None
        operator = OperatorProcess(settings, api, store, tls)
        app = create_app(operator)
        add_probes(app, operator)
        metrics = web.Application() if settings.metrics_port else app
        metrics.router.add_get("/metrics", operator.metrics.serve)
        store.on_error, api.on_error = operator.metrics.mongodb_errors.inc, operator.metrics.api_errors.inc
        runner, host = await _runner(app, cleanup), settings.host or None
        try:
            if operator.webhook:
                await operator.webhook.start(host, settings.webhook_port, settings.resync_seconds, last)
            await web.TCPSite(runner, host, settings.port).start()
            if settings.metrics_port:
                await web.TCPSite(await _runner(metrics, cleanup), host, settings.metrics_port).start()
            if tls:
                await web.TCPSite(runner, host, settings.tls_port, ssl_context=tls.server).start()
        except OSError as error:
            raise CannotRun(f"cannot listen: {error.strerror}") from None
        await operator.run(cleanup)


def main() -> None:
    settings = read_settings(Settings)
    configure_logging(settings.log_level)
    try:
        asyncio.run(_run(settings))
    except CannotRun as error:
        raise SystemExit(f"jobgate: {error}") from None
