"""The HTTP API and the console on loopback, in the test's own process, for tests of what they do with bad input."""

import os
import secrets
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
from aiohttp.test_utils import TestClient, TestServer

from jobgate import Client
from jobgate.console.guard import Guard
from jobgate.console.server import make_app
from jobgate.console.source import Source
from jobgate.protocol.activity import Person
from jobgate.resources import kinds
from jobgate.server.app import create_app
from jobgate.server.auth import Caller
from sandbox.host import free_ports
from tests.simulation.history import POD
from tests.simulation.rig import Rig, until


class AnyToken:
    """Every caller is this pod, and has every right."""

    def __init__(self, pod):
        extra = {f"authentication.kubernetes.io/pod-{key}": [pod["metadata"][key]] for key in ("name", "uid")}
        self._caller = Caller(secrets.token_hex(4), {"username": "system:serviceaccount:shop:job", "extra": extra}, "")

    async def identify(self, token):
        return self._caller

    async def person(self, caller, name, namespace):
        return Person(name=name or caller.name, verified=True)

    async def allows(self, *_):
        return True


@asynccontextmanager
async def served_api():
    """The real controller, with one running pod of the job `backup`. Yields the rig and a client."""
    rig = Rig()
    await rig.start()
    try:
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        rig.request("backup")
        await until(rig.live_pods)
        auth = AnyToken(*rig.live_pods())
        backend = SimpleNamespace(store=rig.store, manager=rig.manager, auth=auth, namespaces=[], tls=None)
        async with TestClient(TestServer(create_app(backend)), headers={"Authorization": "Bearer any"}) as client:
            yield rig, client
    finally:
        await rig.stop()
        await rig.store.close()


@asynccontextmanager
async def served_console():
    """With no cluster behind it. Yields a client that has opened the link."""
    (port,) = free_ports(1)
    guard = Guard(port)
    server = TestServer(make_app(Source(Client("shop", kubeconfig=os.devnull), "shop"), guard), port=port)
    headers = {"Origin": f"http://127.0.0.1:{port}", "X-CSRF-Token": guard.csrf}
    async with TestClient(server, headers=headers, cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
        await client.session.get(guard.link)
        yield client
