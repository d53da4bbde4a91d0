"""Arguments that several commands take, how they are read, and their completion."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli.session import Session
from jobgate.sdk.errors import InvalidRequest, JobError

if TYPE_CHECKING:
    from jobgate.sdk.client import Client


def _completion(names: Callable[["Client"], Iterable[str]]) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        try:
            return [name for name in names(Session.of(ctx).client) if name.startswith(incomplete)]
        except JobError:
            return []

    return complete


job_names = _completion(lambda client: [job.name for job in client.jobs()])
run_names = _completion(lambda client: [run.name for run in client.runs()])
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


def instant(flag: str, text: str | None, *, ahead: bool = False) -> datetime | None:
    """A time, in UTC unless it says otherwise, or a duration from now."""
    from jobgate.resources.base import parse_duration

    if text is None:
        return None
    try:
        if text.endswith(tuple("dhms")):
            return datetime.now(UTC) + parse_duration(text) * (1 if ahead else -1)
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidRequest(
            f"{flag}: {text!r} is not a duration such as 2h, or a time such as 2027-01-05T08:00Z"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise InvalidRequest(f"{flag}: {text!r} is not NAME=VALUE")
        if name in found:
            raise InvalidRequest(f"{flag}: {name} is given twice")
        found[name] = value
    return found
