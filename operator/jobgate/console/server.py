"""Serves the pages and actions. They are plain functions that run in threads, since the Client blocks."""

import asyncio
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from jobgate.client.client import Client
from jobgate.client.errors import AccessDenied, InvalidRequest, JobError, NotFound, Unreachable
from jobgate.console import actions
from jobgate.console.guard import LOOPBACK, VISIT, Guard, Visit, add_headers
from jobgate.console.page_request import PageRequest
from jobgate.console.pages import activity, constraints, dependencies, job, lists, overview, run, timeline
from jobgate.console.source import Source
from jobgate.protocol.base import MAX_BODY_BYTES

_MOST_FIELDS = 1000
_PAGES: dict[str, Callable[[PageRequest], str]] = {
    "/": overview.show,
    "/timeline": timeline.show,
    "/dependencies": dependencies.show,
    "/jobs/{namespace}/{job}": job.show,
    "/runs/{namespace}/{run}": run.show,
    "/workers": lists.workers,
    "/constraints": constraints.show,
    "/holds": lists.holds,
    "/policies": lists.policies,
    "/topics": lists.topics,
    "/topics/{namespace}/{topic}": lists.topic,
    "/errors": lists.errors,
    "/activity": activity.show,
}
_ERRORS: dict[type[JobError], tuple[int, str]] = {
    AccessDenied: (403, "You lack a right that this needs"),
    NotFound: (404, "Not found"),
    InvalidRequest: (400, "That is not valid"),
    Unreachable: (503, "No answer"),
    JobError: (409, "Refused"),
}


def _status_and_title(error: JobError) -> tuple[int, str]:
    return next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))


def _no_such_page(request: PageRequest) -> str:
    raise NotFound(f"there is no page {request.url.path}")


async def _form(request: web.Request) -> dict[str, str]:
    """The pages send their forms URL-encoded, in UTF-8."""
    try:
        text = (await request.read()).decode()
        return dict(parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS))
    except web.HTTPRequestEntityTooLarge:
        raise InvalidRequest(f"a form holds at most {MAX_BODY_BYTES} bytes") from None
    except (ValueError, web.RequestPayloadError):
        raise InvalidRequest(f"a form is URL-encoded UTF-8, with at most {_MOST_FIELDS} fields") from None


def make_app(source: Source, guard: Guard) -> web.Application:
    """The local console, where all requests are those of one user."""

    @web.middleware
    async def let_in(request: web.Request, handler: Handler) -> web.StreamResponse:
        request[VISIT] = Visit(source, guard.csrf)
        return await guard.check(request, handler)

    return pages_app(let_in, 16)


def pages_app(let_in: Middleware, thread_count: int) -> web.Application:
    """`let_in` refuses a request, or gives it a Visit."""
    threads = ThreadPoolExecutor(thread_count)

    def page(show: Callable[[PageRequest], str]) -> Handler:
        async def handle(http: web.Request) -> web.Response:
            request = PageRequest(http[VISIT].source, http.rel_url, http.match_info, http.query, http[VISIT].csrf)
            try:
                status, html = 200, await asyncio.get_running_loop().run_in_executor(threads, show, request)
            except JobError as error:
                status, title = _status_and_title(error)
                html = request.render("error.html", title=title, error=str(error))
            return web.Response(status=status, text=html, content_type="text/html")

        return handle

    def action(act: Callable[[PageRequest], actions.Done]) -> Handler:
        async def handle(http: web.Request) -> web.Response:
            source = http[VISIT].source
            try:
                request = PageRequest(source, http.rel_url, http.match_info, {**http.query, **await _form(http)})
                done = await asyncio.get_running_loop().run_in_executor(threads, act, request)
                return web.json_response(asdict(done))
            except JobError as error:
                status, title = _status_and_title(error)
                return web.json_response({"message": f"{title}: {error}"}, status=status)
            finally:
                source.cache.invalidate()

        return handle

    app = web.Application(middlewares=[let_in], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    app.add_routes(web.post(path, action(act)) for path, act in actions.ALL.items())
    app.add_routes(web.get(path, page(show)) for path, show in {**_PAGES, "/{other:.+}": _no_such_page}.items())
    return app


def serve(client: Client, *, all_namespaces: bool, port: int, announce: Callable[[str], None]) -> None:
    """Runs until SIGINT or SIGTERM."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InvalidRequest(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    with listener:
        guard = Guard(listener.getsockname()[1])
        app = make_app(Source.widest(client, all_namespaces), guard)
        web.run_app(app, sock=listener, print=lambda _: announce(guard.link), access_log=None, shutdown_timeout=1)
