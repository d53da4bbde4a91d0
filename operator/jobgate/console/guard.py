"""Blocks requests from other sites and other local users, because every request acts with the user's rights."""

import secrets
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from jobgate.console.rendering import render
from jobgate.console.source import Source

LOOPBACK = "127.0.0.1"
ENTRY = "/enter"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Visit:
    """What a request gets once it is let in. A page or an action has no other way to the cluster."""

    source: Source
    csrf: str


VISIT = web.RequestKey("visit", Visit)


def is_static(request: web.Request) -> bool:
    """Checks the route and not the path, because a path such as /static/../a leads to a page."""
    return isinstance(request.match_info.route.resource, web.StaticResource)


def is_same_secret(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)


def _sign_in_page(status: int, text: str, *, signed_in: bool = False) -> web.Response:
    html = render("sign_in.html", text=text, signed_in=signed_in, link=None)
    return web.Response(status=status, text=html, content_type="text/html")


class Guard:
    def __init__(self, port: int) -> None:
        self._token: str | None = secrets.token_urlsafe(32)
        self._session = secrets.token_urlsafe(32)
        self._hosts = (f"{LOOPBACK}:{port}", f"localhost:{port}")
        # A browser shares cookies among ports, so two consoles need two names.
        self._cookie = f"jobgate-{port}"
        self.csrf = secrets.token_urlsafe(32)
        self.link = f"http://{self._hosts[0]}{ENTRY}?token={self._token}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host")
        if host not in self._hosts:
            raise web.HTTPForbidden(text=f"this console answers only at {self._hosts[0]}")
        if is_static(request):
            return await handler(request)
        has_session = is_same_secret(request.cookies.get(self._cookie, ""), self._session)
        if (request.method, request.path) == ("GET", ENTRY):
            return self._sign_in(request.query.get("token", ""), has_session)
        if not has_session:
            return _sign_in_page(403, "Open the link that jobgate console printed. For a new link, start it again.")
        if request.method not in ("GET", "HEAD") and not (
            request.headers.get("Origin") == f"http://{host}"
            and is_same_secret(request.headers.get("X-CSRF-Token", ""), self.csrf)
        ):
            raise web.HTTPForbidden(text="this request did not come from one of the console's pages")
        return await handler(request)

    def _sign_in(self, token: str, has_session: bool) -> web.Response:
        if self._token and is_same_secret(token, self._token):
            self._token = None
        elif not has_session:
            return _sign_in_page(403, "This link is wrong or has been used. For a new one, restart jobgate console.")
        # Do not redirect. After a click on another site, the browser would not send a Strict cookie with it.
        response = _sign_in_page(200, "Opening the console.", signed_in=True)
        response.set_cookie(self._cookie, self._session, httponly=True, samesite="Strict")
        return response


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
