"""Arguments that several commands take, with their parsing and completion."""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jobgate.cli.session import Session, option
from jobgate.client.errors import InvalidRequest, JobError
from jobgate.client.times import instant as instant
from jobgate.resources.limits import MAX_FILE_BYTES, quoted

if TYPE_CHECKING:
    from jobgate.client.client import Client


def argument(metavar: str, help: str, autocompletion: Callable[..., list[str]] | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=autocompletion)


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

AllNamespaces = Annotated[bool, option("--all-namespaces -A", "Across all namespaces.")]
Run = Annotated[str | None, argument("RUN", "A run's name or id.", run_names)]
Selector = Annotated[
    str | None, option("--selector -l SELECTOR", "Select runs by the labels of their JobRun or their job.")
]
Key = Annotated[str | None, option("--key VALUE", "Only runs with this value of the job's concurrencyKey.")]
ActionReason = Annotated[str | None, option("--reason TEXT", "Why you do this. jobgate activity shows it.")]
Timeout = Annotated[str | None, option("--timeout DURATION", "Stop waiting after this long. The work continues.")]


def duration(flag: str, text: str | None) -> timedelta | None:
    from jobgate.resources.base import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise InvalidRequest(f"{flag}: {error}") from None


def wait_limit(timeout: str | None, waits: bool, needs: str = "--wait") -> timedelta | None:
    if timeout and not waits:
        raise InvalidRequest(f"--timeout requires {needs}")
    return duration("--timeout", timeout)


def file_content(file: str) -> tuple[bytes, str]:
    """The bytes of a file, or of stdin for -, and a name for messages. Reads at most one byte more than the limit."""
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
