"""Serves the routes: authenticates the caller, checks rights, reads the input, and turns errors into responses."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import get_origin

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from jobgate.controller.runtime.failures import Conflict
from jobgate.core.ports import Refused, Unavailable, UnusableStore
from jobgate.protocol.base import MAX_BODY_BYTES
from jobgate.protocol.errors import Denied, Missing, OverLimit
from jobgate.protocol.workers import Claim
from jobgate.resources import names
from jobgate.resources.base import Model, describe_errors
from jobgate.resources.limits import read_json
from jobgate.server import activity, openapi, pod_logs, runs, triggers, workers
from jobgate.server.routing import ApiError, Backend, Call, Route

ROUTES = [*runs.routes, *pod_logs.routes, *triggers.routes, *workers.routes, *activity.routes]
# The router checks this, so that no handler gets a name that contains a slash or a NUL.
_NAME_IN_PATH = "[a-zA-Z0-9][a-zA-Z0-9._-]{0,252}"
_FORWARDED = "X-Jobgate-Forwarded"
_SESSION = web.AppKey("session", aiohttp.ClientSession)


def _problem(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers={"Retry-After": "1"} if status == 503 else None)


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return _problem(error.status, str(error))
    except Missing as error:
        return _problem(404, str(error))
    except Denied as error:
        return _problem(409, str(error))
    except OverLimit as error:
        return _problem(413, str(error))
    except (Unavailable, UnusableStore, Refused, Conflict) as error:
        return _problem(503, str(error) or "something else changed the object at the same time; try again")
    except web.HTTPException as error:
        return _problem(error.status, error.text or error.reason)


def _token(request: web.Request) -> str:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    token = request.headers.get(names.TOKEN_HEADER) or (bearer.strip() if scheme.lower() == "bearer" else "")
    if not token or not token.isascii():
        raise ApiError(401, f"send a ServiceAccount token with audience {names.TOKEN_AUDIENCE} as a bearer token")
    return token


async def _read_body(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.RequestPayloadError:
        raise ApiError(400, "the body does not match its Content-Encoding or its length") from None


async def _fields(request: web.Request, model: type[Model]) -> object:
    if request.method == "GET":
        lists = {field.alias for field in model.model_fields.values() if get_origin(field.annotation) is list}
        return {key: request.query.getall(key) if key in lists else request.query[key] for key in set(request.query)}
    try:
        # Ignore the content type, because `curl -d` labels every body as a form.
        return read_json(await _read_body(request) or b"{}")
    except ValueError as error:
        raise ApiError(400, f"the body {error}") from None


async def _read_input(request: web.Request, model: type[Model]) -> Model:
    try:
        return model.model_validate(await _fields(request, model))
    except ValidationError as error:
        too_long = any(each["type"] in ("too_long", "string_too_long") for each in error.errors(include_url=False))
        raise ApiError(413 if too_long else 400, describe_errors(error)) from None


async def _forward(request: web.Request, backend: Backend, token: str) -> web.Response:
    address = backend.leader_address
    if address is None or _FORWARDED in request.headers:
        raise ApiError(503, "no operator is leading just now")
    headers = {names.TOKEN_HEADER: token, _FORWARDED: "1"}
    try:
        async with request.app[_SESSION].request(
            request.method,
            address + request.raw_path,
            headers=headers,
            data=await _read_body(request),
            ssl=backend.tls.client if backend.tls else True,
            server_hostname=backend.tls.name if backend.tls else None,
        ) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type="application/json")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ApiError(503, "the leading operator does not answer") from error


async def _serve(backend: Backend, route: Route, request: web.Request) -> web.Response:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise ApiError(413, f"a request may have at most {MAX_BODY_BYTES} bytes")
    if backend.tls and not request.secure:
        raise ApiError(426, "this operator serves its API over TLS only")
    if backend.namespaces and request.match_info.get("namespace") not in (None, *backend.namespaces):
        raise ApiError(403, f"this operator does not serve namespace {request.match_info['namespace']}")
    token = _token(request)
    caller = await backend.auth.identify(token)
    if caller is None:
        raise ApiError(401, f"the token is not a valid ServiceAccount token with audience {names.TOKEN_AUDIENCE}")
    if route.leader and backend.manager is None:
        return await _forward(request, backend, token)
    call = Call(backend, caller, dict(request.match_info))
    if route.right and not await call.may(*route.right, call.namespace):
        where = f"namespace {call.namespace}" if call.namespace else "all namespaces"
        raise ApiError(403, f"{caller.name} may not {' '.join(route.right)}.jobgate.io in {where}")
    work = route.handler(call, *([await _read_input(request, route.input)] if route.input else []))
    # A write continues if the caller disconnects. Only a claim is cancelled, or a dead worker could be given runs.
    result = await (work if route.input is Claim else asyncio.shield(work))
    return web.json_response(text=result.model_dump_json(exclude_none=True))


async def _session(app: web.Application) -> AsyncIterator[None]:
    timeout = aiohttp.ClientTimeout(total=45, connect=2)
    async with aiohttp.ClientSession(timeout=timeout, connector=aiohttp.TCPConnector(limit=0)) as app[_SESSION]:
        yield


def create_app(backend: Backend) -> web.Application:
    async def description(_: web.Request) -> web.Response:
        return web.json_response(openapi.describe(ROUTES))

    app = web.Application(middlewares=[_errors], client_max_size=MAX_BODY_BYTES)
    app.cleanup_ctx.append(_session)
    app.router.add_get("/openapi.json", description)
    for route in ROUTES:
        path = route.path.replace("}", f":{_NAME_IN_PATH}}}")
        app.router.add_route(route.method, path, partial(_serve, backend, route))
    return app
