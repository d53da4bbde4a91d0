"""Tries each URL until it has the message, or the time is over."""

import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from jobgate.notify.causes import cause_of
from jobgate.notify.destinations import BadUrl, Destination, destination_of
from jobgate.protocol.context import RunContext
from jobgate.protocol.reports import JobResult

_LONGEST_PAUSE = 60
# For the first and the last try. A server that answers byte by byte never exceeds a socket's timeout.
_MARGIN_SECONDS = 120


def pauses(seconds_left: Callable[[], float]) -> Iterator[float]:
    """The waits between tries. The last try comes when the time is over."""
    pause = 1
    while (left := seconds_left()) > 0:
        yield min(pause, left)
        pause = min(pause * 2, _LONGEST_PAUSE)


class Delivery:
    """The message's way to one URL."""

    def __init__(self, line: int, url: str, context: RunContext, log: Callable[[str], None]) -> None:
        self.name, self._log, self._tries = f"line {line}", log, 0
        self.destination: Destination | None = None
        self.problem: str | None = "no answer"
        try:
            self.destination = destination_of(url, context)
            self.name = f"line {line} ({self.destination.service})"
        except Exception as error:
            # Apprise's parsers raise all sorts of errors.
            self.problem = str(error) if isinstance(error, BadUrl) else "it is not a valid URL"
            log(f"{self.name}: {self.problem}")

    def run(self, retry_for: float) -> None:
        if self.destination is None:
            return
        cause = self._try(self.destination)
        deadline = time.monotonic() + retry_for
        waits = pauses(lambda: deadline - time.monotonic())
        while cause and (pause := next(waits, None)):
            self._log(f"{self.name}: {cause}; trying again in {pause:.0f}s")
            time.sleep(pause)
            cause = self._try(self.destination)
        sent = "sent" if self.destination.is_wanted else "nothing to send"
        self._log(f"{self.name}: {f'{cause}; giving up' if cause else sent}")

    def _try(self, destination: Destination) -> str | None:
        self._tries += 1
        try:
            cause = destination.send()
        except Exception as error:
            cause = cause_of(error)
        self.problem = cause and cause + f" ({self._tries} tries)" * (self._tries > 1)
        return cause


def deliver(deliveries: list[Delivery], retry_for: timedelta) -> None:
    """Side by side, so that a slow service does not delay the others."""
    seconds = retry_for.total_seconds()
    end = time.monotonic() + seconds + _MARGIN_SECONDS
    threads = [threading.Thread(target=each.run, args=[seconds], daemon=True) for each in deliveries]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(min(max(0, end - time.monotonic()), threading.TIMEOUT_MAX))


def result_of(deliveries: list[Delivery], secret: str, context: RunContext) -> JobResult:
    problems = [f"{each.name}: {each.problem}" for each in deliveries if each.problem]
    sent = ", ".join(
        each.name for each in deliveries if not each.problem and each.destination and each.destination.is_wanted
    )
    if problems:
        text = f"could not send to a URL in the Secret {secret}: {'; '.join(problems)}" + (
            f". Sent to {sent}" if sent else ""
        )
        return JobResult(result="Failed", message=text[:1000])
    count = context.event_count or len(context.events or [])
    what = {0: "a test message", 1: "1 event"}.get(count, f"{count} events")
    text = f"sent {what} to {sent}" if sent else "sent nothing, since no event opens or resolves an incident"
    return JobResult(result="Succeeded", message=text[:1000])
