"""Commands for jobs that run in slices."""

import sys
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.facts import slice_facts
from jobgate.cli.session import Session, with_session
from jobgate.client.errors import InvalidRequest, WrongState

if TYPE_CHECKING:
    from jobgate.protocol.slices import BackfillView
    from jobgate.resources.base import Span
    from jobgate.resources.triggers import Slices

commands = typer.Typer()

Job = Annotated[str, typer.Argument(metavar="JOB", help="A job with slices.", autocompletion=arguments.job_names)]
_TIME = "A time, in the slices' zone unless it has an offset, or a duration back from now."
From = Annotated[str | None, typer.Option("--from", metavar="TIME", help=_TIME)]
To = Annotated[str | None, typer.Option("--to", metavar="TIME", help="The same. It is not part of the range.")]
_RANGES_SHOWN = 10


@commands.command()
@with_session
def coverage(session: Session, job: Job, start: From = None, end: To = None) -> None:
    """Draw which slices are done, running, failed and not yet due."""
    from jobgate.cli.timeline import MARKS, Timeline

    spec, found = _slices(session, job), session.client.coverage(job)
    zone = spec.time_zone
    drawn = Timeline(
        found, spec, arguments.instant("--from", start, zone=zone), arguments.instant("--to", end, zone=zone)
    )
    if drawn.start >= drawn.end and (start or end):
        raise InvalidRequest(f"the range must end later than it starts: {_range((drawn.start, drawn.end), zone)}")
    if session.printed_as_data(found):
        return
    output.say(f"Slices of {spec.step}, {_range((drawn.start, drawn.end), zone)}")
    output.say(f"[{drawn.line()}]")
    output.say("   ".join(f"{mark} {state}: {drawn.count(state)}" for state, mark in MARKS.items()))
    output.say("")
    output.details(slice_facts(found.status, zone))
    if gaps := drawn.states["gap"]:
        output.say("")
        output.say(f"To fill the gaps: jobgate backfill {job} --gaps -n {session.client.namespace}")
        _list(gaps, zone)
    if under_way := [each for each in found.backfills if not each.finished]:
        output.say("")
        for each in under_way:
            output.say(f"{_progress(each)}; {_range((each.start, each.end), zone)}, by {each.requested_by}")


@commands.command()
@with_session
def backfill(
    session: Session,
    job: Job,
    start: From = None,
    end: To = None,
    rerun: Annotated[bool, typer.Option("--rerun", help="Run slices that succeeded too. Needs --from.")] = False,
    gaps: Annotated[bool, typer.Option("--gaps", help="Only slices that failed or were passed over.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would run.")] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Issue no more backfill slices. Running ones go on.")
    ] = False,
    id_: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="With --cancel or --wait: only this one.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress to the end. Exits 1 if a slice fails.")] = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Run the slices of a range that have not succeeded. By default, from the first slice to the cursor."""
    planning = start or end or rerun or gaps or dry_run
    for wrong, why in (
        (cancel and (planning or wait), "--cancel takes no other option than --id"),
        (id_ and (planning or not (cancel or wait)), "--id goes with --cancel or --wait alone"),
        (rerun and gaps, "--rerun and --gaps exclude each other"),
        (rerun and not start, "--rerun needs --from"),
        (dry_run and wait, "--dry-run starts nothing to --wait for"),
    ):
        if wrong:
            raise InvalidRequest(why)
    limit, client = arguments.wait_limit(timeout, wait), session.client
    if cancel:
        _cancel(session, job, id_)
        return
    if id_:
        _wait(session, job, id_, limit)
        return

    zone = _slices(session, job).time_zone
    first, last = arguments.instant("--from", start, zone=zone), arguments.instant("--to", end, zone=zone)
    view = client.backfill(job, first, last, mode="Rerun" if rerun else "Gaps" if gaps else "Missing", dry_run=dry_run)
    if not view.total:
        others = [each.id for each in client.coverage(job).backfills if not each.finished]
        output.note("nothing to run: no slice of the range is missing, other than those under way")
        if wait and others:
            raise WrongState(f"to wait for a backfill under way, use --wait --id {' or '.join(others)}")
        session.printed_as_data(view)
        return
    if not session.wants_data:
        output.say(f"{'would run' if dry_run else f'backfill {view.id} runs'} {output.counted(view.total, 'slice')}:")
        _list(view.remaining, zone)
    if wait:
        _wait(session, job, view.id, limit)
    else:
        session.printed_as_data(view)


@commands.command()
@with_session
def cursor(
    session: Session,
    job: Job,
    to: Annotated[
        str | None, typer.Option("--set", metavar="TIME", help=f"Where the next slice begins. {_TIME}")
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="With --set: count the watermark from there, and forget the gaps.")
    ] = False,
) -> None:
    """Show or move the cursor. Moving it back runs those slices again; moving it forward leaves a gap."""
    if restart and not to:
        raise InvalidRequest("--restart needs --set")
    zone, found = _slices(session, job).time_zone, session.client.coverage(job)
    if time := arguments.instant("--set", to, zone=zone):
        was, found = found.status.cursor, session.client.move_cursor(job, time, restart=restart)
        output.note(f"moved the cursor from {_range((was, found.status.cursor), zone)}")
    if not session.printed_as_data(found.status):
        output.details(slice_facts(found.status, zone))


def _slices(session: Session, name: str) -> "Slices":
    spec = session.client.job(name).spec
    if spec is None or spec.slices is None:
        raise WrongState(f"job {name} {'has no slices' if spec else 'is invalid; jobgate status says why'}")
    return spec.slices


def _range(span: "Span", zone: str) -> str:
    return " to ".join(output.local(time, zone) for time in span)


def _list(ranges: list["Span"], zone: str) -> None:
    for span in ranges[:_RANGES_SHOWN]:
        output.say(f"  {_range(span, zone)}")
    if len(ranges) > _RANGES_SHOWN:
        output.say(f"  and {len(ranges) - _RANGES_SHOWN} more, which -o json lists")


def _progress(view: "BackfillView") -> str:
    counts = f"{view.succeeded} of {view.total} succeeded, {view.failed} failed, {view.running} running"
    return f"backfill {view.id}{' (cancelled)' if view.cancelled else ''}: {counts}"


def _cancel(session: Session, job: str, id_: str | None) -> None:
    before = {each.id for each in session.client.coverage(job).backfills if each.cancelled}
    after = session.client.cancel_backfills(job, id_).backfills
    cancelled = [each for each in after if each.cancelled and each.id not in before]
    if not cancelled:
        output.note("nothing to cancel: no slice is left to issue")
    if not session.printed_as_data(cancelled):
        for each in cancelled:
            output.say(_progress(each))


def _wait(session: Session, job: str, id_: str, limit: timedelta | None) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (BarColumn(20), TextColumn("{task.description}", markup=False), TimeRemainingColumn())
    try:
        with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("", total=None)
            for view in session.client.watch_backfill(job, id_, limit):
                bar.update(task, description=_progress(view), total=view.total, completed=view.succeeded + view.failed)
                if bar.disable:
                    output.note(_progress(view))
    except KeyboardInterrupt:
        stop = f"jobgate backfill {job} --cancel --id {id_} -n {session.client.namespace}"
        output.note(f"the backfill goes on. To stop it: {stop}")
        raise typer.Exit(130) from None
    session.printed_as_data(view)
    raise typer.Exit(exits.of_phase("Failed" if view.failed else "Aborted" if view.cancelled else "Succeeded"))
