"""What a notification says, as plain text."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from jobgate.notify import markup
from jobgate.protocol.context import JobEvent, RunContext
from jobgate.resources import links
from jobgate.resources.base import format_time
from jobgate.resources.triggers import EventType

Severity = Literal["failure", "warning", "success", "info"]

# Worst first, with the words for one event and for a count of them.
_TYPES: dict[EventType, tuple[Severity, str, str]] = {
    EventType.FAILED: ("failure", "failed", "failed"),
    EventType.NO_EVIDENCE: ("warning", "is stuck with no evidence", "with no evidence"),
    EventType.LATE: ("warning", "is late", "late"),
    EventType.RECOVERED: ("success", "recovered", "recovered"),
    EventType.SUCCEEDED: ("success", "succeeded", "succeeded"),
}
_MOST_IN_FULL = 3
_MOST_LINES = 10


@dataclass(frozen=True)
class Notification:
    severity: Severity
    title: str
    """It has only names and counts, and never a job's own text."""
    body: str


def notifications(context: RunContext) -> Iterator[Notification]:
    """The same news in ever shorter forms. A service gets the first one that it has room for."""
    namespace, events = context.namespace, context.events
    if not events:
        body = f"The job {context.job} can send its events here. This is only a test, from the run {context.run}."
        body = "\n".join([body, *_link(links.run_url(_console(), namespace, context.run_id))])
        yield Notification("info", f"{namespace}/{context.job}: test message from jobgate", body)
        return
    worst_first = sorted(events, key=lambda each: list(_TYPES).index(each.type))
    total = max(context.event_count or 0, sum(each.count for each in events))
    severity, title = _TYPES[worst_first[0].type][0], _title(namespace, worst_first, total)

    def rest(shown: list[JobEvent]) -> list[str]:
        count = total - sum(each.count for each in shown)
        return [f"And {count} more {'event' if count == 1 else 'events'}."] if count else []

    if len(events) <= _MOST_IN_FULL:
        # Links to logs are long. A service that has no room for them still gets the rest in full.
        for linked in (True, False) if any(each.log_link for each in events) else (False,):
            for length in (1000, 500, 200):
                paragraphs = [_in_full(namespace, each, length) + _log_line(each) * linked for each in events]
                yield Notification(severity, title, "\n\n".join([*paragraphs, *rest(events)]))
    overview = [f"jobgate status -n {namespace}"] if len({each.job for each in events}) > 1 else []
    link = _link(page_of(namespace, worst_first[0]))
    commands = [*_commands(worst_first[0])[:1], *overview]
    for count in range(min(len(events), _MOST_LINES), 0, -1):
        # In the order of time, so that a recovery comes after the failure that it ends.
        shown = [each for each in events if each in worst_first[:count]]
        lines = [f"{_headline(each)}: {_cause(each, 120)}" for each in shown]
        body = "\n".join([*lines, *rest(shown), *link, *commands])
        if log := _log_line(worst_first[0], of_several=True):
            yield Notification(severity, title, body + log)
        yield Notification(severity, title, body)
    for ending in [link, commands[:1]] if link else [commands[:1]]:
        yield Notification(severity, title, "\n".join([_cause(worst_first[0], 50), *ending]))


def page_of(namespace: str, event: JobEvent) -> str | None:
    """In the hosted console: the page of the event's run, or else of its job."""
    if event.run_id:
        return links.run_url(_console(), namespace, event.run_id)
    return links.job_url(_console(), namespace, event.job)


def _console() -> str | None:
    return os.environ.get(links.CONSOLE_URL_VARIABLE) or None


def _link(url: str | None) -> list[str]:
    return [url] if url else []


def _title(namespace: str, worst_first: list[JobEvent], total: int) -> str:
    if total == worst_first[0].count:
        return f"{namespace}/{_headline(worst_first[0])}"
    counts = Counter[str]()
    for event in worst_first:
        counts[_TYPES[event.type][2]] += event.count
    counts["more"] = total - counts.total()
    jobs = {each.job for each in worst_first}
    subject = f"{namespace}/{_one_line(jobs.pop(), 100)}" if len(jobs) == 1 and not counts["more"] else namespace
    return f"{subject}: {total} events ({', '.join(f'{count} {words}' for words, count in counts.items() if count)})"


def _headline(event: JobEvent) -> str:
    return f"{_one_line(event.job, 100)} {_TYPES[event.type][1]}" + (f" ({event.count} times)" * (event.count > 1))


def _in_full(namespace: str, event: JobEvent, length: int) -> str:
    facts = {
        "run": event.run,
        "key": event.key,
        "slice": event.slice and " to ".join(map(format_time, event.slice)),
        "scheduled for": event.scheduled_time and not event.slice and format_time(event.scheduled_time),
    }
    about = ", ".join(f"{name} {_one_line(value, 100)}" for name, value in facts.items() if value)
    when = f"{', last' * (event.count > 1)} at {format_time(event.at.replace(microsecond=0))}"
    first = f"{namespace}/{_headline(event)}{when}" + (f": {about}" if about else "")
    return "\n".join([first, _cause(event, length), *_link(page_of(namespace, event)), *_commands(event)])


def _cause(event: JobEvent, length: int) -> str:
    reason = "" if event.reason == event.type and event.message else event.reason
    return _one_line(": ".join(filter(None, [reason, event.message])), length)


def _log_line(event: JobEvent, *, of_several: bool = False) -> str:
    title = f"Log of {_one_line(event.run or event.job, 100)}" if of_several else "Log"
    return f"\n{title}: {markup.plain_url(event.log_link)}" if event.log_link else ""


def _commands(event: JobEvent) -> list[str]:
    return [_one_line(each, 400) for each in event.commands[:3]]


def _one_line(text: str, length: int) -> str:
    """A job's text gets no line of its own, where it could pass for a command. A long error keeps both of its ends."""
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"
