"""The command that lists who did what."""

from typing import TYPE_CHECKING, Annotated, get_args

from jobgate.cli import arguments, output
from jobgate.cli.arguments import AllNamespaces, argument, job_names, run_names
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import InvalidRequest

if TYPE_CHECKING:
    from jobgate.protocol.activity import ActivityEntry

commands = Commands()


@commands.add()
def activity(
    session: Session,
    job: Annotated[str | None, argument("JOB", "Only the actions that name this job.", job_names)] = None,
    run: Annotated[
        str | None, option("--run RUN", "Only the actions on this run or JobHold.", autocompletion=run_names)
    ] = None,
    user: Annotated[str | None, option("--by NAME", "Only what this person did.")] = None,
    actions: Annotated[list[str] | None, option("--action ACTION", "Such as Abort. May be repeated.")] = None,
    since: Annotated[str | None, option("--since TIME", "A time, or a duration before now.")] = None,
    until: Annotated[str | None, option("--until TIME", "A time, or a duration before now.")] = None,
    limit: Annotated[int, option("--limit N", "Show at most this many. 0 shows all.", min=0)] = 20,
    all_namespaces: AllNamespaces = False,
) -> None:
    """List who requested, aborted, released, paused, resumed, backfilled or held what, newest first."""
    from jobgate.protocol.activity import Action

    known = {action.lower(): action for action in get_args(Action)}
    if unknown := [each for each in actions or [] if each.lower() not in known]:
        raise InvalidRequest(f"--action: {unknown[0]!r} is not one of {', '.join(known.values())}")
    entries = session.client.activity(
        job,
        run=run,
        user=user,
        actions=[known[each.lower()] for each in actions or []],
        since=arguments.instant("--since", since),
        until=arguments.instant("--until", until),
        limit=limit + 1 if limit else None,
        all_namespaces=all_namespaces,
    )
    if limit and len(entries) > limit:
        output.note(f"showing the newest {limit}; --limit shows more")
    session.print_list(entries[: limit or None], _row, f"no activity matches{session.scope}")


def _row(entry: "ActivityEntry") -> output.Row:
    return {
        "NAMESPACE": entry.namespace or "(cluster)",
        "TIME": output.when(entry.at),
        "WHO": entry.by.label,
        "ACTION": entry.action,
        "OBJECT": f"{entry.kind}/{entry.name}",
        "DETAIL": "; ".join(filter(None, (entry.detail, entry.reason and f"reason: {entry.reason}"))),
    }
