"""Publishing messages, and looking into topics."""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from jobgate.core import messages as messaging
from jobgate.core.errors import OverLimit
from jobgate.core.messages import NewMessage, PendingMessage, PendingMessages, Publication, Published, Topic, Topics
from jobgate.sdk.base import Base
from jobgate.sdk.checks import listed, name_of, valid
from jobgate.sdk.errors import InvalidRequest, JobError, Unreachable

_RETRY_DELAYS = (0.5, 2)


class Publishing(Base):
    def publish(
        self,
        topic: str,
        messages: str | Iterable[str | NewMessage],
        *,
        key: str | None = None,
        delay: timedelta | str | None = None,
        request_id: str | None = None,
    ) -> Published:
        """Checks every message before it sends any. A call repeated with the same `request_id` stores none twice."""
        path, request_id = _path(topic), request_id or secrets.token_hex(8)
        given = listed(messages)
        if key is not None and (len(given) != 1 or not isinstance(given[0], str)):
            raise InvalidRequest(f"a key belongs to one message's text, and {len(given)} messages were given")
        new = [each if isinstance(each, NewMessage) else valid(NewMessage, body=each, key=key) for each in given]
        try:
            for number, message in enumerate(new, 1):
                messaging.check_size(message.body, f"message {number}")
        except OverLimit as error:
            raise InvalidRequest(str(error)) from None
        requests = [
            valid(Publication, messages=part, delay=delay or timedelta(0), request_id=f"{request_id}/{number}")
            for number, part in enumerate(messaging.in_requests(new))
        ]
        stored = duplicates = 0
        for request in requests:
            try:
                answer = self._publish(path, request)
            except JobError as error:
                if not (stored or isinstance(error, Unreachable)):
                    raise
                advice = f"to send the rest and none twice, repeat it with the request id {request_id}"
                raise type(error)(f"{error}; {stored + duplicates} of {len(new)} are confirmed; {advice}") from None
            stored, duplicates = stored + answer.stored, duplicates + answer.duplicates
        return Published(stored=stored, duplicates=duplicates)

    def topics(self, *, all_namespaces: bool = False) -> list[Topic]:
        """Those that have pending messages."""
        return self._ask(Topics, "GET", "/topics", all_namespaces=all_namespaces).topics

    def peek(self, topic: str, limit: int = 50) -> list[PendingMessage]:
        """The oldest messages that no run has taken. They stay in the topic."""
        return self._ask(PendingMessages, "GET", _path(topic), {"limit": limit}).messages

    def _publish(self, path: str, request: Publication) -> Published:
        def send() -> Published:
            # A job pod needs no role to publish in its own namespace.
            if self._namespace is None and self._api.speaks_as_job_pod:
                return self._api.call(Published, "POST", f"/v1{path}", "", body=request.to_json())
            return self._ask(Published, "POST", path, body=request.to_json())

        for delay in _RETRY_DELAYS:
            with suppress(Unreachable):
                return send()
            time.sleep(delay)
        return send()


def _path(topic: str) -> str:
    return f"/topics/{name_of('topic', topic)}/messages"
