"""Commands that publish messages and inspect topics."""

import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from jobgate.cli import arguments, output
from jobgate.cli.arguments import AllNamespaces, argument
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import InvalidRequest
from jobgate.client.words import counted

if TYPE_CHECKING:
    from jobgate.protocol.messages import FailedBatch, MessageBody, Topic

commands = Commands()

_BODY_SHOWN = 200


@commands.add()
def publish(
    session: Session,
    topic: Annotated[str, argument("TOPIC", "A topic does not have to be created first.")],
    messages: Annotated[list[str] | None, argument("MESSAGE...", "Default: the non-empty lines of stdin.")] = None,
    delay: Annotated[str | None, option("--delay DURATION", "No run gets the messages for this long.")] = None,
    key: Annotated[str | None, option("--key KEY", "For one message: drop it if this key was used before.")] = None,
    request_id: Annotated[str | None, option("--request-id ID", "A retry with this id stores nothing twice.")] = None,
) -> None:
    """Publish messages to a topic. If one is too large, none is stored."""
    wait = arguments.duration("--delay", delay)
    bodies = _lines() if not messages or messages == ["-"] else messages
    done = session.client.publish(topic, bodies, key=key, delay=wait, request_id=request_id)
    dropped = f", and dropped {counted(done.duplicates, 'duplicate')}" if done.duplicates else ""
    session.print_result(done, f"stored {counted(done.stored, 'message')} in {topic}{dropped}")


@commands.add()
def topics(
    session: Session,
    topic: Annotated[str | None, argument("TOPIC", "Show its oldest messages.")] = None,
    runs: Annotated[list[str] | None, argument("RUN...", "The failed batches to rerun or discard.")] = None,
    failed: Annotated[bool, option("--failed", "List the batches that ended without success.")] = False,
    rerun: Annotated[bool, option("--rerun", "Run failed batches again.")] = False,
    discard: Annotated[bool, option("--discard", "Discard the messages of failed batches.")] = False,
    every: Annotated[bool, option("--all", "Rerun or discard all of the topic's failed batches.")] = False,
    reason: arguments.ActionReason = None,
    limit: Annotated[int, option("--limit N", "How many messages or batches to show.", min=1, max=500)] = 20,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List the topics that have pending or failed messages, inspect a topic, or rerun or discard its failed batches."""
    if failed + rerun + discard > 1:
        raise InvalidRequest("give only one of --failed, --rerun and --discard")
    if (runs or every) and not (rerun or discard):
        raise InvalidRequest("say what to do with the batches: --rerun or --discard")
    if topic is None and (failed or rerun or discard):
        raise InvalidRequest("name the topic; jobgate topics lists them")
    if (rerun or discard) and bool(runs) == every:
        raise InvalidRequest(f"either name the batches, or give --all; jobgate topics {topic} --failed lists them")
    client = session.client
    if topic is None:
        found = client.topics(all_namespaces=all_namespaces)
        session.print_list(found, _topic_row, "no topic has pending or failed messages")
    elif all_namespaces:
        raise InvalidRequest("a topic belongs to one namespace: use -n, not -A")
    elif rerun:
        requested = client.rerun_failed(topic, runs or [], all=every, reason=reason)
        session.print_result(requested, *(run.name for run in requested))
        if not requested and not session.wants_data:
            output.note("nothing was requested: there is no such failed batch, or it is being run again already")
    elif discard:
        count = client.discard_failed(topic, runs or [], all=every, reason=reason)
        discarded = counted(count, "failed batch", "failed batches")
        session.print_result({"batches": count}, f"discarded {discarded} of {topic}")
    elif failed:
        batches = client.failed_batches(topic, limit + 1)
        if len(batches) > limit:
            output.note(f"these are the oldest {limit}; --limit shows more")
        session.print_list(batches[:limit], _batch_row, f"topic {topic} has no failed batches")
    else:
        session.print_list(client.peek(topic, limit), _message_row, f"topic {topic} has no pending messages")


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


def _topic_row(topic: "Topic") -> output.Row:
    from jobgate.core.triggers.messages import MAX_COUNTED

    backlog = f"{topic.backlog}{'+' if topic.backlog >= MAX_COUNTED else ''}"
    return {"NAMESPACE": topic.namespace, "TOPIC": topic.name, "BACKLOG": backlog, "FAILED": topic.failed}


def _message_row(message: "MessageBody") -> output.Row:
    now = datetime.now(UTC)
    due = f"in {output.briefly(message.due_at - now)}" if message.due_at > now else "now"
    body = message.damage or _start_of(message.body)
    return {"PUBLISHED": output.when(message.published_at), "DUE": due, "KEY": message.key, "BODY": body}


def _batch_row(batch: "FailedBatch") -> output.Row:
    return {
        "RUN": batch.name,
        "ENDED": output.when(batch.finished_at),
        "RESULT": batch.phase,
        "MESSAGES": len(batch.messages),
        "RERUN": batch.rerun,
        "CAUSE": _start_of(batch.message),
    }


def _start_of(body: str) -> str:
    return body if len(body) <= _BODY_SHOWN else f"{body[:_BODY_SHOWN]}..."
