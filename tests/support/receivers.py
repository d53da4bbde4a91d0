"""Real HTTP and SMTP servers that keep the notifications they get. They listen on loopback unless told otherwise."""

import asyncio
import email
import email.policy
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP, AuthResult


@dataclass
class Request:
    path: str
    """With the query."""
    headers: dict
    body: bytes
    status: int | None

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status = self.server.statuses.pop(0) if self.server.statuses else self.server.status
            self.server.requests.append(Request(self.path, dict(self.headers), body, status))
        if status is None:
            self.server.ended.wait()
            return
        # Slack's webhooks answer "ok". An error repeats the request, as many servers' errors do.
        reply = b"ok" if status < 300 else f"cannot POST {self.path}\n{self.headers}".encode()
        self.send_response(status, None if status < 300 else f"No {self.path}")
        self.send_header("Content-Length", str(len(reply)))
        if 300 <= status < 400:
            self.send_header("Location", "/moved")
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class HttpReceiver(ThreadingHTTPServer):
    """Answers with each of `statuses` once, and then with `status`. None means no answer. A test may change both."""

    def __init__(self, host, statuses, status, tls):
        super().__init__((host, 0), _Handler)
        self.statuses, self.status, self.tls = list(statuses), status, tls
        self.requests, self.lock, self.ended = [], threading.Lock(), threading.Event()
        self.port = self.server_address[1]
        self.address = f"{host}:{self.port}"

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as secured:
            super().finish_request(secured, address)

    @property
    def accepted(self):
        """The JSON bodies of the requests that were answered with success."""
        return [each.json for each in self.requests if each.status and each.status < 300]


@contextmanager
def http_receiver(*statuses, status=200, host="127.0.0.1", tls=None):
    """Its Apprise URL is f"json://{receiver.address}/any/path". The bodies then have title, message and type."""
    with HttpReceiver(host, statuses, status, tls) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()


class SmtpReceiver:
    def __init__(self, refusals, password):
        self.mails, self.recipients = [], []
        self.refusals, self.password = refusals, password

    def authenticate(self, server, session, envelope, mechanism, login):
        return AuthResult(success=login.password.decode() == self.password, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals.get(address):
            return f"{self.refusals[address].pop(0)} cannot deliver to {address}"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients += envelope.rcpt_tos
        return "250 OK"


@contextmanager
def smtp_receiver(refusals=None, password=None, host="127.0.0.1", tls=None):
    """Its Apprise URL is f"mailto://{receiver.address}?from=a@example.test&to=b@example.test".

    `refusals` has, by recipient, the codes with which it is refused before it is accepted. `tls` is for STARTTLS.
    """
    receiver, loop = SmtpReceiver(refusals or {}, password), asyncio.new_event_loop()
    options = {"authenticator": receiver.authenticate, "auth_require_tls": False, "tls_context": tls}
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listening = loop.create_server(lambda: SMTP(receiver, hostname="receiver", loop=loop, **options), host, 0)
    server = asyncio.run_coroutine_threadsafe(listening, loop).result()
    receiver.port = server.sockets[0].getsockname()[1]
    receiver.address = f"{host}:{receiver.port}"
    try:
        yield receiver
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
