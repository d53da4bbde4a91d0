"""Arguments that several commands take, how they are read, and their completion."""

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from jobgate.cli.session import Session
from jobgate.client.errors import InvalidRequest, JobError
from jobgate.resources.limits import MAX_FILE_BYTES, quoted

if TYPE_CHECKING:
    from jobgate.client.client import Client


def _completion(names: Callable[["Client"], Iterable[str]]) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        try:
            return [name for name in names(Session.of(ctx).client) if name.startswith(incomplete)]
        except JobError:
            return []

    return complete


job_names = _completion(lambda client: [job.name for job in client.jobs()])
run_names = _completion(lambda client: [run.name for run in client.runs()])
worker_ids = _completion(lambda client: [worker.meta.name for worker in client.job_workers()])
job_and_run_names = _completion(lambda client: [job.name for job in client.jobs()] + [r.name for r in client.runs()])

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or id.", autocompletion=run_names)]
Timeout = Annotated[
    str | None, typer.Option("--timeout", metavar="DURATION", help="Stop waiting after this long. The work goes on.")
]


def duration(flag: str, text: str | None) -> timedelta | None:
    from jobgate.resources.base import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise InvalidRequest(f"{flag}: {error}") from None


def wait_limit(timeout: str | None, waits: bool, needs: str = "--wait") -> timedelta | None:
    if timeout and not waits:
        raise InvalidRequest(f"--timeout limits {needs}")
    return duration("--timeout", timeout)


def _readings(text: str, ahead: bool, zone: str) -> list[datetime]:
    """Two, since a time on a local clock may come twice."""
    from jobgate.resources.base import parse_duration

    if text == "now":
        return [datetime.now(UTC)] * 2
    if text.endswith(tuple("dhms")):
        return [datetime.now(UTC) + parse_duration(text) * (1 if ahead else -1)] * 2
    # Python would read the offset in 2027-01-05+02:00 as the time of day.
    time = datetime.fromisoformat(re.sub(r"^(\d{4}-?\d\d-?\d\d) ?(?=[-+Z])", r"\1T00:00", text.upper()))
    return [time.replace(tzinfo=time.tzinfo or ZoneInfo(zone), fold=fold) for fold in (0, 1)]


def instant(flag: str, text: str | None, *, ahead: bool = False, zone: str = "UTC") -> datetime | None:
    """A time, in `zone` unless it says otherwise, or a duration from now."""
    from jobgate.resources.base import in_utc

    if text is None:
        return None
    try:
        readings = _readings(text, ahead, zone)
    except ValueError:
        raise InvalidRequest(
            f"{flag}: {quoted(text)} is not a duration such as 2h, or a time such as 2027-01-05T08:00Z"
        ) from None
    try:
        one, other = map(in_utc, readings)
    except ValueError as error:
        raise InvalidRequest(f"{flag}: {quoted(text)} {error}") from None
    if one != other and ":" in text:
        cause = "comes twice" if one < other else "does not exist"
        raise InvalidRequest(f"{flag}: {text} {cause} in {zone}, as clocks change; add an offset")
    return one


def file_content(file: str) -> tuple[bytes, str]:
    """The bytes of a file, or of stdin for -, and what to call it. It stops one byte past the limit."""
    source = "stdin" if file == "-" else file
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1), source
    except OSError as error:
        raise InvalidRequest(f"cannot read {source}: {error.strerror}") from None


def pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise InvalidRequest(f"{flag}: {quoted(text)} is not NAME=VALUE")
        if name in found:
            raise InvalidRequest(f"{flag}: {name} is given twice")
        found[name] = value
    return found
