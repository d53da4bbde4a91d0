"""A loopback proxy in front of the API server, which misbehaves on request."""

import asyncio
import json
import ssl
import threading
from contextlib import suppress

import aiohttp
from aiohttp import web

from sandbox.host import free_ports

_PASSED_ON = ("Authorization", "Content-Type", "Accept")


def _status(code, reason="injected by the proxy"):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": reason}


def refusal(code):
    return web.json_response(_status(code), status=code, headers={"Retry-After": "1"} if code == 429 else None)


class Proxy:
    def __init__(self, cluster):
        (self._port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}"
        self.stalled = False
        """Watches stay open and say nothing."""
        self.revoked = set()
        self.meddle = None
        """An async function of a request and of `send`, which passes it on. It returns the reply."""
        self._cluster = cluster
        self._watches = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.call(self._open())
        return self

    def __exit__(self, *_):
        self.call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def end_watches(self, expired=False):
        """Returns how many were open."""
        return self.call(self._end_watches(expired))

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _open(self):
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._cluster.ca_file), limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._serve, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _close(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _end_watches(self, expired):
        watches = list(self._watches.items())
        for upstream, reply in watches:
            upstream.close()
            if expired:
                with suppress(ConnectionError, RuntimeError):
                    event = {"type": "ERROR", "object": _status(410, "too old resource version")}
                    await reply.write(json.dumps(event).encode() + b"\n")
        return len(watches)

    async def _serve(self, request):
        if request.headers.get("Authorization", "").rpartition(" ")[2] in self.revoked:
            return refusal(401)
        body, meddle = await request.read(), self.meddle
        return await (meddle(request, lambda: self._send(request, body)) if meddle else self._send(request, body))

    async def _send(self, request, body):
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        url = self._cluster.server + request.raw_path
        try:
            async with self._session.request(request.method, url, headers=headers, data=body or None) as upstream:
                if request.query.get("watch") == "true" and upstream.ok:
                    return await self._stream(request, upstream)
                return web.Response(
                    status=upstream.status, body=await upstream.read(), content_type=upstream.content_type
                )
        except aiohttp.ClientError:
            # As the client would find it with no proxy in between.
            if request.transport:
                request.transport.abort()
            return refusal(502)

    async def _stream(self, request, upstream):
        reply = web.StreamResponse(headers={"Content-Type": "application/json"})
        await reply.prepare(request)
        self._watches[upstream] = reply
        deaf, rest = False, b""
        try:
            with suppress(aiohttp.ClientError, ConnectionError):
                async for chunk in upstream.content.iter_any():
                    events, newline, rest = (rest + chunk).rpartition(b"\n")
                    # Once it has dropped an event it stays silent, as a dead connection does.
                    deaf |= self.stalled
                    if newline and not deaf:
                        await reply.write(events + newline)
        finally:
            del self._watches[upstream]
        return reply
