"""What calls to Kubernetes and to the operator share: brief retries, and replies turned into errors."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx
import socksio

from jobgate.client.errors import AccessDenied, InvalidRequest, JobError, NotFound, Unreachable, WrongState
from jobgate.connection.replies import decode, retry_after
from jobgate.resources.base import Json

# A little longer than an admission webhook may take.
TIMEOUT = httpx.Timeout(35, connect=5)
_RETRY_DELAYS = (0.2, 0.5, 1, 2)
# No retry starts after this time. The API server needs this long to give up on a Service that it cannot reach.
_RETRY_SECONDS = 30
_ERROR_BY_STATUS: dict[int, type[JobError]] = {
    **dict.fromkeys((400, 413, 422), InvalidRequest),
    **dict.fromkeys((401, 403), AccessDenied),
    404: NotFound,
    409: WrongState,
}


@contextmanager
def reaching(server: str, *other_errors: type[Exception]) -> Iterator[None]:
    errors: tuple[type[Exception], ...] = (httpx.RequestError, httpx.InvalidURL, socksio.SOCKSError, *other_errors)
    try:
        yield
    except errors as error:
        raise Unreachable(f"cannot reach {server}: {describe(error)}") from error


def describe(error: Exception) -> str:
    return str(error) or type(error).__name__


def with_retries(send: Callable[[], httpx.Response]) -> httpx.Response:
    """Retries after a 429 or a 503, which a brief overload or a change of leader causes."""
    deadline = time.monotonic() + _RETRY_SECONDS
    for delay in _RETRY_DELAYS:
        reply = send()
        wait = max(delay, retry_after(reply.headers))
        if reply.status_code not in (429, 503) or time.monotonic() + wait > deadline:
            return reply
        time.sleep(wait)
    return send()


def problem_of(reply: httpx.Response) -> Json:
    """A Kubernetes Status, with `message`, or the operator's answer, with `error`. Empty if it is neither."""
    try:
        body = decode(reply.content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def error_of(reply: httpx.Response) -> JobError:
    problem = problem_of(reply)
    message = problem.get("error") or problem.get("message") or f"HTTP {reply.status_code} {reply.reason_phrase}"
    return _ERROR_BY_STATUS.get(reply.status_code, Unreachable)(str(message))


def json_of(reply: httpx.Response, server: str | None = None) -> Json:
    if not (body := problem_of(reply)):
        raise Unreachable(f"{server or reply.url.host} does not answer with JSON; check the address")
    return body
