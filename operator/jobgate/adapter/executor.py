"""The client's side of Otto's executor protocol."""

import codecs
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from pydantic import ValidationError

from jobgate.adapter import mounts
from jobgate.adapter.status import Status, TooLong, read_status
from jobgate.client.transport import describe
from jobgate.resources.base import Json, describe_errors

_MAX_REFUSAL = 2**16
_MAX_URI = 2000
_TIMEOUT = httpx.Timeout(60, connect=10)
# A long log gets more time. There is a limit, because the adapter cannot learn of an abort while it reads.
_BODY_SECONDS, _SECONDS_PER_BYTE, _MAX_BODY_SECONDS = 60, 1 / 2**20, 600


class ExecutorError(Exception):
    """A call failed, and the job's state is unknown."""


class Outage(ExecutorError):
    """The failure may be temporary."""


class NotStarted(Exception):
    """The job has certainly not been started."""


class Started(NamedTuple):
    uri: str
    already_running: bool


class ExecutorClient:
    def __init__(self, base: str, scripts: Path | None = None, secret: Path | None = None) -> None:
        self._base = base.removesuffix("/") + "/"
        self._scripts, self._secret = scripts, secret

    def start(self, name: str, client_id: str, parameters: dict[str, str]) -> Started:
        """Sends one request, and never repeats it. After an ExecutorError the job may be running."""
        body = {"name": name, "client_id": client_id, "parameters": parameters}
        try:
            with self._call("POST", f"{self._base}{name}/start", **self._start_content(body)) as reply:
                return self._read_start(reply)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise NotStarted(f"cannot connect to {self._base}: {describe(error)}") from error
        except (httpx.InvalidURL, mounts.BadSecret) as error:
            raise NotStarted(f"the start cannot be sent: {error}") from error
        except httpx.HTTPError as error:
            raise ExecutorError(f"the start was sent, but its answer was lost ({describe(error)})") from error

    def _start_content(self, body: Json) -> Json:
        if self._scripts is None:
            return {"json": body}
        scripts = ("scripts.tar.gz", mounts.archive(self._scripts), "application/octet-stream")
        return {"files": {"scripts": scripts, "params": (None, json.dumps(body), "application/json")}}

    def _read_start(self, reply: httpx.Response) -> Started:
        code = reply.status_code
        if code in (201, 303) or (code == 200 and self._scripts):
            return Started(self._resolve(reply.headers.get("Link", "")), already_running=code != 201)
        if 300 <= code < 500 or code == 501:
            raise NotStarted(f"the executor refused the start with {code}{_explanation(reply)}")
        # Otto's executor sends 500 for a fault after the start too, and a proxy 503 for a connection that broke.
        unclear = f"the start was answered with {code}, which does not say whether the job is running"
        raise ExecutorError(unclear + _explanation(reply))

    def _resolve(self, link: str) -> str:
        # Otto's executor sends a bare path. The standard form is <path>; rel=...
        target = match[1] if (match := re.match(r"<([^>]*)>", link)) else link
        if not target:
            raise ExecutorError("the executor accepted the start, but sent no Link to the job")
        with suppress(httpx.InvalidURL, ValueError):
            uri = str(httpx.URL(self._base).join(target))
            if self._is_own(uri) and len(uri) <= _MAX_URI:
                return uri
        raise ExecutorError(
            f"the executor accepted the start, but its Link is not an address on the same scheme, host and port: {link}"
        )

    def _is_own(self, uri: str) -> bool:
        ours, theirs = ((url.scheme, url.netloc, url.userinfo) for url in map(httpx.URL, (self._base, uri)))
        return ours == theirs

    def status(self, uri: str) -> tuple[Status, int]:
        """Also returns the number of lines that were dropped from the start of a long log."""
        with self._call_job("GET", uri) as reply:
            if reply.status_code != 200:
                kind = Outage if reply.is_server_error or reply.status_code in (408, 429) else ExecutorError
                raise kind(f"the executor answers {reply.status_code} for {uri}")
            try:
                return read_status(_text(reply))
            except TooLong as error:
                raise ExecutorError(f"the executor's answer for {uri} cannot be read: {error}") from error
            except (ValueError, RecursionError) as error:
                cause = describe_errors(error) if isinstance(error, ValidationError) else "it is not JSON"
                raise ExecutorError(f"the executor's answer for {uri} is not a job's status: {cause}") from error

    def stop(self, uri: str) -> bool:
        """Returns whether the executor says that it has ended the job. A 403 does not count: it may be a guess."""
        path, mark, query = uri.partition("#")[0].partition("?")
        with self._call_job("POST", f"{path.removesuffix('/')}/stop{mark}{query}") as reply:
            if not reply.is_success and reply.status_code != 403:
                raise ExecutorError(f"the executor refused the stop with {reply.status_code}{_explanation(reply)}")
            with suppress(TooLong, ValueError, RecursionError):
                return reply.is_success and read_status(_text(reply))[0].status == "FINISHED"
            return False

    @contextmanager
    def _call_job(self, method: str, uri: str) -> Iterator[httpx.Response]:
        try:
            if not self._is_own(uri):
                raise ExecutorError(f"{uri} is not on the executor at {self._base}")
            with self._call(method, uri) as reply:
                yield reply
        except httpx.HTTPError as error:
            raise Outage(f"the executor does not answer for {uri} ({describe(error)})") from error
        except (httpx.InvalidURL, mounts.BadSecret) as error:
            raise ExecutorError(str(error)) from error

    @contextmanager
    def _call(self, method: str, url: str, **content: Any) -> Iterator[httpx.Response]:
        credentials, trust = mounts.access(self._secret)
        # Ask for no compression, so that the limit on bytes read also limits memory.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", **credentials}
        with (
            httpx.Client(verify=trust, timeout=_TIMEOUT, trust_env=False, follow_redirects=False) as http,
            http.stream(method, url, headers=headers, **content) as reply,
        ):
            yield reply


def _text(reply: httpx.Response) -> Iterator[str]:
    began = time.monotonic()
    for chunk in codecs.iterdecode(reply.iter_raw(), "utf-8", errors="replace"):
        allowed = min(_BODY_SECONDS + reply.num_bytes_downloaded * _SECONDS_PER_BYTE, _MAX_BODY_SECONDS)
        if time.monotonic() > began + allowed:
            raise Outage(f"the executor's answer takes longer than {allowed:.0f}s")
        yield chunk


def _explanation(reply: httpx.Response) -> str:
    """Never raises, because a refusal counts even if its body cannot be read."""
    text = ""
    with suppress(httpx.HTTPError, ExecutorError, ValueError, RecursionError):
        for chunk in _text(reply):
            if len(text := text + chunk) > _MAX_REFUSAL:
                break
        match json.loads(text):
            case {"result": {"message": str(message)}} | {"message": str(message)}:
                text = message
    return f": {text[:300]}" if text else ""
