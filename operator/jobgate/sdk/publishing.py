"""Checks and delivers messages, with the same limits wherever a job runs."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from jobgate.client.checks import seconds_of, valid
from jobgate.client.deadline import WaitLimit
from jobgate.client.errors import InvalidRequest, Unreachable
from jobgate.core.triggers import messages
from jobgate.protocol.base import MAX_BODY_BYTES
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.messages import Publication, Published
from jobgate.resources.triggers import Messages

Publisher = Callable[[str, Publication], Published]

# Long enough for another operator to take over.
_TIMEOUT_SECONDS = 30
_RETRY_SECONDS = 0.5


def publish(
    publisher: Publisher, topic: str, bodies: Sequence[str], key: str | None, delay: str | float | timedelta
) -> int:
    valid(Messages, topic=topic)
    if key is not None and len(bodies) > 1:
        raise InvalidRequest("a key belongs to one message; publish them one by one")
    publication = valid(
        Publication,
        messages=[{"body": body, "key": key} for body in bodies],
        delay=seconds_of("delay", delay),
        request_id=secrets.token_hex(16),
    )
    try:
        messages.to_store(publication, "", topic, "", 0, datetime.now(UTC))
    except OverLimit as error:
        raise InvalidRequest(str(error)) from None
    except UnicodeError:
        raise InvalidRequest("a message is not valid Unicode; none was stored") from None
    if len(publication.model_dump_json().encode()) > MAX_BODY_BYTES:
        raise InvalidRequest(f"one call publishes at most {MAX_BODY_BYTES} bytes; none was stored")
    return publisher(topic, publication).stored if bodies else 0


def from_other_threads(send: Callable[[str, Publication], Coroutine[Any, Any, Published]]) -> Publisher:
    """Wraps `send` so that job threads can call it. Call this function on the event loop that `send` uses."""
    loop = asyncio.get_running_loop()

    def deliver(topic: str, publication: Publication) -> Published:
        deadline = WaitLimit(_TIMEOUT_SECONDS)
        while True:
            try:
                return asyncio.run_coroutine_threadsafe(send(topic, publication), loop).result()
            except Unreachable:
                if not deadline.left:
                    raise
            time.sleep(_RETRY_SECONDS)

    return deliver
