"""Gives each record its job's log settings: the size to keep, and for each attempt the link to the user's log store."""

from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from jobgate.core.model.records import Attempt, Run
from jobgate.resources.base import format_time
from jobgate.resources.logs import DEFAULT_LOG_BYTES, IN_BRACES, Placeholder, size_in_bytes

MAX_LINK_LENGTH = 4000
# The clocks of a node and of a log store differ from the operator's.
_MARGIN = timedelta(minutes=1)
# A link that ended at the present time would need a new write of the record and the status every moment.
_WHILE_RUNNING = timedelta(days=7)
_ALLOWED_IN_URL = "%:/?#[]@!$&'()*+,;="


@dataclass(frozen=True)
class LogDefaults:
    """For the jobs that do not set logSize or logLink."""

    size: int = DEFAULT_LOG_BYTES
    link: str = ""


def with_log_settings(before: Run | None, run: Run, defaults: LogDefaults) -> Run:
    """`before` is the stored record that `run` replaces. A link is made again until its attempt's end is stored."""
    if run.definition is None or run.hold:
        return run
    spec = run.definition
    size = size_in_bytes(spec.log_size) if spec.log_size else defaults.size
    template = defaults.link if spec.log_link is None else spec.log_link
    settled = {each.token for each in before.attempts if each.outcome} if before else set()
    links = [each.log_link if each.token in settled else link_of(template, run, each) for each in run.attempts]
    if (size, links) == (run.log_bytes, [each.log_link for each in run.attempts]):
        return run
    attempts = [each.but(log_link=link) for each, link in zip(run.attempts, links, strict=True)]
    return run.but(log_bytes=size, attempts=attempts)


def link_of(template: str, run: Run, attempt: Attempt) -> str | None:
    """None if the attempt has no value for a placeholder, since such a link would show nothing or the wrong lines."""
    if not template:
        return None
    values: dict[str, object] = {name: value for name, value in _values(run, attempt).items() if value}
    parts = IN_BRACES.split(template)
    if not values.keys() >= set(parts[1::2]):
        return None
    parts[::2] = (quote(text, safe=_ALLOWED_IN_URL) for text in parts[::2])
    parts[1::2] = (quote(str(values[name]), safe="") for name in parts[1::2])
    return link if len(link := "".join(parts)) <= MAX_LINK_LENGTH else None


def _values(run: Run, attempt: Attempt) -> dict[Placeholder, object]:
    # Existing work may have started before jobgate found it.
    start = (min(attempt.bound_at, attempt.started_at or attempt.bound_at) - _MARGIN).replace(microsecond=0)
    end = (attempt.finished_at + _MARGIN).replace(microsecond=0) if attempt.finished_at else start + _WHILE_RUNNING
    return {
        "namespace": run.namespace,
        "job": run.job,
        "run": run.name,
        "runId": run.id,
        "attempt": attempt.number,
        "node": attempt.node,
        **attempt.log_source,
        "start": format_time(start),
        "end": format_time(end),
        "startMs": int(start.timestamp()) * 1000,
        "endMs": int(end.timestamp()) * 1000,
    }
