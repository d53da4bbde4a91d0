"""Commands that publish messages and look into topics."""

import sys
from datetime import UTC, datetime
from typing import Annotated

import typer

from jobgate.cli import arguments, output
from jobgate.cli.session import AllNamespaces, Session, with_session
from jobgate.client.errors import InvalidRequest

commands = typer.Typer()

_BODY_SHOWN = 200


@commands.command()
@with_session
def publish(
    session: Session,
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="It needs no creating.")],
    messages: Annotated[
        list[str] | None, typer.Argument(metavar="MESSAGE...", help="Default: each line of stdin that is not empty.")
    ] = None,
    delay: Annotated[str | None, typer.Option(metavar="DURATION", help="No run gets them before this is over.")] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="For one message: drop it if the topic has had this key.")
    ] = None,
    request_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Repeating the command with the same id stores nothing twice.")
    ] = None,
) -> None:
    """Publish messages to a topic. If one is too large, none is stored."""
    wait = arguments.duration("--delay", delay)
    bodies = _lines() if not messages or messages == ["-"] else messages
    done = session.client.publish(topic, bodies, key=key, delay=wait, request_id=request_id)
    if not session.printed_as_data(done):
        dropped = f", and dropped {output.counted(done.duplicates, 'duplicate')}" if done.duplicates else ""
        output.say(f"stored {output.counted(done.stored, 'message')} in {topic}{dropped}")


@commands.command()
@with_session
def topics(
    session: Session,
    topic: Annotated[str | None, typer.Argument(metavar="TOPIC", help="Show its oldest messages.")] = None,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN...", help="The failed batches to rerun or discard.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="List the batches that ended without success.")] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Run failed batches again.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Give up the messages of failed batches.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Rerun or discard all of the topic's failed batches.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=500, metavar="N", help="How many messages or batches to show.")] = 20,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List the topics that have pending or failed messages, look into one, or rerun or discard its failed batches."""
    if failed + rerun + discard > 1:
        raise InvalidRequest("give only one of --failed, --rerun and --discard")
    if (runs or every) and not (rerun or discard):
        raise InvalidRequest("say what to do with the batches: --rerun or --discard")
    if topic is None and (failed or rerun or discard):
        raise InvalidRequest("name the topic; jobgate topics lists them")
    if (rerun or discard) and bool(runs) == every:
        raise InvalidRequest(f"either name the batches, or give --all; jobgate topics {topic} --failed lists them")
    if topic is None:
        _list(session, all_namespaces)
    elif all_namespaces:
        raise InvalidRequest("a topic belongs to one namespace: use -n, not -A")
    elif rerun:
        _rerun(session, topic, runs or [])
    elif discard:
        count = session.client.discard_failed(topic, runs or [], all=every)
        if not session.printed_as_data({"batches": count}):
            output.say(f"discarded {count} failed {'batch' if count == 1 else 'batches'} of {topic}")
    elif failed:
        _list_failed(session, topic, limit)
    else:
        _peek(session, topic, limit)


def _lines() -> list[str]:
    from jobgate.protocol.errors import OverLimit
    from jobgate.protocol.messages import check_size

    if sys.stdin.isatty():
        raise InvalidRequest("give the messages as arguments, or pipe them in, one on each line")
    try:
        lines = [line.removesuffix("\r") for line in sys.stdin.buffer.read().decode("utf-8-sig").split("\n")]
        for number, line in enumerate(lines, 1):
            check_size(line, f"line {number}")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"line {number} is not UTF-8; none was stored") from None
    except OverLimit as error:
        raise InvalidRequest(str(error)) from None
    return [line for line in lines if line]


def _list(session: Session, all_namespaces: bool) -> None:
    from jobgate.core.triggers.messages import MAX_COUNTED

    found = session.client.topics(all_namespaces=all_namespaces)
    if not found:
        session.require_namespace(all_namespaces)
    if session.printed_as_data(found):
        return
    if not found:
        output.note("no topic has pending or failed messages")
        return
    output.table(
        [
            ({"NAMESPACE": each.namespace} if all_namespaces else {})
            | {"TOPIC": each.name, "BACKLOG": f"{each.backlog}{'+' if each.backlog >= MAX_COUNTED else ''}"}
            | {"FAILED": str(each.failed)}
            for each in found
        ]
    )


def _peek(session: Session, topic: str, limit: int) -> None:
    found, now = session.client.peek(topic, limit), datetime.now(UTC)
    if not found:
        session.require_namespace(all_namespaces=False)
    if session.printed_as_data(found):
        return
    if not found:
        output.note(f"topic {topic} has no pending messages")
        return
    output.table(
        [
            {
                "PUBLISHED": output.when(each.published_at),
                "DUE": f"in {output.briefly(each.due_at - now)}" if each.due_at > now else "now",
                "KEY": each.key,
                "BODY": each.damage or _start_of(each.body),
            }
            for each in found
        ]
    )


def _start_of(body: str) -> str:
    return body if len(body) <= _BODY_SHOWN else f"{body[:_BODY_SHOWN]}..."


def _list_failed(session: Session, topic: str, limit: int) -> None:
    found = session.client.failed_batches(topic, limit + 1)
    if len(found) > limit:
        output.note(f"these are the oldest {limit}; --limit shows more")
    if session.printed_as_data(found[:limit]):
        return
    if not found:
        output.note(f"topic {topic} has no failed batches")
        return
    output.table(
        [
            {
                "RUN": each.name,
                "ENDED": output.when(each.finished_at),
                "RESULT": each.phase,
                "MESSAGES": str(len(each.messages)),
                "RERUN": each.rerun,
                "CAUSE": _start_of(each.message),
            }
            for each in found[:limit]
        ]
    )


def _rerun(session: Session, topic: str, runs: list[str]) -> None:
    requested = session.client.rerun_failed(topic, runs, all=not runs)
    if session.printed_as_data(requested):
        return
    if not requested:
        output.note("nothing was requested: no such batch is left that is not being run again already")
    for run in requested:
        output.say(run.name)
