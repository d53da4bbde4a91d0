"""Lets only signed-in people reach the pages, and serves the sign-in and the sign-out."""

import asyncio
import base64
import hmac
import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from cachetools import TTLCache

from jobgate.client.client import Client
from jobgate.client.errors import JobError
from jobgate.console.guard import VISIT, Visit, is_same_secret, is_static
from jobgate.console.hosted.claims import RefusedClaims, person_of
from jobgate.console.hosted.provider import CALLBACK, OidcProvider, PendingSignIn, ProviderError
from jobgate.console.hosted.sessions import Sessions
from jobgate.console.hosted.settings import ConsoleSettings
from jobgate.console.rendering import render
from jobgate.console.source import Source
from jobgate.protocol.people import ConsoleUser
from jobgate.resources.limits import shortened

log = logging.getLogger(__name__)

T = TypeVar("T")

_SIGN_IN_SECONDS = 900
# Each unfinished sign-in has a cookie, so that several tabs can sign in at once. Proxies limit the size of all cookies.
_MOST_PENDING_BYTES = 4000
_LOCAL_URL = re.compile(r"/(?!/|auth/)[!-\[\]-~]{0,2000}")
_IDLE_SECONDS = 60
_ENDED = "Your session has ended."


def local_url(wanted: str) -> str:
    """Browsers take //host and /\\host for another site, and ignore tabs and line breaks."""
    return wanted if _LOCAL_URL.fullmatch(wanted) else "/"


def _notice(status: int, text: str, link: str, label: str = "Sign in again") -> web.Response:
    html = render("sign_in.html", text=text, signed_in=False, link=local_url(link), label=label)
    return web.Response(status=status, text=html, content_type="text/html")


def _refusal(request: web.Request, status: int, text: str, label: str) -> web.Response:
    """A page, or for a form the message that it shows."""
    if request.method == "POST":
        return web.json_response({"message": f"{text} Nothing was changed."}, status=status)
    return _notice(status, text, request.raw_path, label)


def _redirect(url: str) -> web.Response:
    return web.Response(status=303, headers={"Location": url})


def _csrf_token(session_id: str) -> str:
    return hmac.new(session_id.encode(errors="replace"), b"csrf", "sha256").hexdigest()


class SignInGate:
    def __init__(
        self, settings: ConsoleSettings, sessions: Sessions, client_for: Callable[[ConsoleUser], Client]
    ) -> None:
        self._settings, self._sessions, self._client_for = settings, sessions, client_for
        self._provider = OidcProvider(settings)
        self._secure = settings.console_url.startswith("https:")
        # With this prefix, a browser lets no other host of the domain set the cookie.
        prefix = "__Host-jobgate" if self._secure else "jobgate"
        self._session_cookie, self._pending_prefix = f"{prefix}-session", f"{prefix}-sign-in-"
        # A Source has a cache, so each person has their own.
        self._sources: TTLCache[ConsoleUser, Source] = TTLCache(500, _IDLE_SECONDS)
        # Two pools, so that a slow provider does not delay the people who are signed in.
        self._for_sessions, self._for_provider = ThreadPoolExecutor(32), ThreadPoolExecutor(8)

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_static(request):
            return await handler(request)
        try:
            answer = await self._answer(request)
        except JobError as error:
            log.error("cannot read or write the sessions: %s", error)
            return _refusal(request, 503, "The console cannot reach its sessions in Kubernetes.", "Try again")
        return await handler(request) if answer is None else answer

    async def _answer(self, request: web.Request) -> web.Response | None:
        """None if the request may go on to its page or action."""
        route = request.method, request.path
        if route == ("GET", "/healthz"):
            return web.Response(text="ok")
        if route == ("GET", CALLBACK):
            return await self._finish_sign_in(request)
        if route == ("GET", "/auth/signed-out"):
            return _notice(200, "You have signed out of the console.", "/")
        writes = request.method not in ("GET", "HEAD")
        if writes and request.headers.get("Origin") != self._settings.console_url:
            return _refusal(request, 403, f"This did not come from a page at {self._settings.console_url}.", "Reload")

        session_id = request.cookies.get(self._session_cookie, "")
        person = await _run(self._for_sessions, self._sessions.find, session_id) if session_id else None
        # Any page of the console may sign out, even one of an earlier session, and even if the session has ended.
        if route == ("POST", "/auth/sign-out"):
            return await self._sign_out(session_id, person)
        # A page that was loaded in an earlier session has another token, and may have been another person's.
        csrf, given = _csrf_token(session_id), request.headers.get("X-CSRF-Token")
        if person is None or ((writes or given is not None) and not is_same_secret(given or "", csrf)):
            # Only a browser that opens a page asks for HTML. A script cannot follow a redirect to the provider.
            opens_page = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
            return await self._begin_sign_in(request) if opens_page else _refusal(request, 401, _ENDED, "Sign in again")
        source = self._sources[person] = self._sources.get(person) or Source(
            self._client_for(person), None, person.name
        )
        request[VISIT] = Visit(source, csrf)
        return None

    async def _begin_sign_in(self, request: web.Request) -> web.Response:
        try:
            url, pending = await _run(self._for_provider, self._provider.begin, local_url(request.raw_path))
        except ProviderError as error:
            log.warning("cannot begin a sign-in: %s", error)
            text = "The console cannot use its identity provider. The console's log has the cause."
            return _notice(502, text, request.raw_path, "Try again")
        response, value = _redirect(url), base64.urlsafe_b64encode(pending.model_dump_json().encode()).decode()
        earlier = [name for name in request.cookies if name.startswith(self._pending_prefix)]
        room = _MOST_PENDING_BYTES - len(value)
        for name in reversed(earlier):
            if (room := room - len(name) - len(request.cookies[name])) < 0:
                self._set_cookie(response, name, "", 0)
        self._set_cookie(response, self._pending_prefix + pending.state, value, _SIGN_IN_SECONDS)
        return response

    async def _finish_sign_in(self, request: web.Request) -> web.Response:
        cookie = self._pending_prefix + request.query.get("state", "")
        try:
            pending = PendingSignIn.model_validate_json(base64.urlsafe_b64decode(request.cookies[cookie]))
        except (KeyError, ValueError):
            return _notice(400, "This sign-in is too old, was used before, or did not begin in this browser.", "/")
        try:
            person = await self._identify(request, pending)
        except (ProviderError, RefusedClaims) as error:
            log.warning("refused a sign-in: %s", error)
            response = _notice(403, f"You are not signed in: {error}.", pending.return_to, "Try again")
        else:
            log.info("%s signed in, with %d groups", person.name, len(person.groups))
            response = _redirect(local_url(pending.return_to))
            await self._start_session(request.cookies.get(self._session_cookie, ""), person, response)
        self._set_cookie(response, cookie, "", 0)
        return response

    async def _start_session(self, earlier_id: str, person: ConsoleUser, response: web.Response) -> None:
        """Another tab may have signed in meanwhile. A browser has one cookie, so it must have only one session."""
        earlier = await _run(self._for_sessions, self._sessions.find, earlier_id) if earlier_id else None
        if earlier == person:
            return
        if earlier:
            await _run(self._for_sessions, self._sessions.end, earlier_id)
        session_id = await _run(self._for_sessions, self._sessions.start, person)
        lifetime = int(self._settings.session_lifetime.total_seconds())
        self._set_cookie(response, self._session_cookie, session_id, lifetime)

    async def _identify(self, request: web.Request, pending: PendingSignIn) -> ConsoleUser:
        if not (code := request.query.get("code")):
            cause = request.query.get("error_description") or request.query.get("error") or "it gave no reason"
            raise ProviderError(f"the provider refused ({shortened(cause, 300)})")
        return person_of(await _run(self._for_provider, self._provider.finish, pending, code), self._settings)

    async def _sign_out(self, session_id: str, person: ConsoleUser | None) -> web.Response:
        if person:
            await _run(self._for_sessions, self._sessions.end, session_id)
            log.info("%s signed out", person.name)
        response = web.Response(status=204)
        self._set_cookie(response, self._session_cookie, "", 0)
        return response

    def _set_cookie(self, response: web.Response, name: str, value: str, seconds: int) -> None:
        # Lax, so that the cookie is sent after a click on a link in a chat, and on the way back from the provider.
        response.set_cookie(name, value, max_age=seconds, httponly=True, secure=self._secure, samesite="Lax")


async def _run(threads: ThreadPoolExecutor, work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
