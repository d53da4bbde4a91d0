"""Commands for jobs that run in slices."""

import sys
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.arguments import argument, job_names
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import InvalidRequest, WrongState
from jobgate.client.words import counted

if TYPE_CHECKING:
    from jobgate.protocol.slices import BackfillView
    from jobgate.resources.base import Span
    from jobgate.resources.triggers import Slices

commands = Commands()

Job = Annotated[str, argument("JOB", "A job with slices.", job_names)]
_TIME = "A time, in the slices' zone unless it has an offset, or a duration before now."
From = Annotated[str | None, option("--from TIME", _TIME)]
To = Annotated[str | None, option("--to TIME", "Like --from. This time is not part of the range.")]
_RANGES_SHOWN = 10


@commands.add()
def coverage(session: Session, job: Job, start: From = None, end: To = None) -> None:
    """Draw which slices are done, running, failed and not yet due."""
    from jobgate.cli.timeline import MARKS, Timeline
    from jobgate.client.states import slice_facts

    spec, found = _slices(session, job), session.client.coverage(job)
    zone = spec.time_zone
    first, last = arguments.instant("--from", start, zone=zone), arguments.instant("--to", end, zone=zone)
    drawn = Timeline(found, spec, first, last)
    if drawn.start >= drawn.end and (start or end):
        raise InvalidRequest(f"the range must end later than it starts: {_range((drawn.start, drawn.end), zone)}")
    if session.printed_as_data(found):
        return
    legend = "   ".join(f"{mark} {state}: {drawn.count(state)}" for state, mark in MARKS.items())
    output.say(f"Slices of {spec.step}, {_range((drawn.start, drawn.end), zone)}", f"[{drawn.line()}]", legend, "")
    output.details(slice_facts(found.status), zone)
    if gaps := drawn.states["gap"]:
        output.say("", f"To fill the gaps: jobgate backfill {job} --gaps -n {session.client.namespace}")
        _print_ranges(gaps, zone)
    if unfinished := [each for each in found.backfills if not each.finished]:
        output.say("")
        for each in unfinished:
            output.say(f"{_progress(each)}; {_range((each.start, each.end), zone)}, by {each.requested_by}")


@commands.add()
def backfill(
    session: Session,
    job: Job,
    start: From = None,
    end: To = None,
    rerun: Annotated[bool, option("--rerun", "Run slices that succeeded too. Needs --from.")] = False,
    gaps: Annotated[bool, option("--gaps", "Only slices that failed or were skipped by the cursor.")] = False,
    dry_run: Annotated[bool, option("--dry-run", "Only say what would run.")] = False,
    cancel: Annotated[bool, option("--cancel", "Start no more backfill slices. Running slices finish.")] = False,
    id_: Annotated[str | None, option("--id ID", "With --cancel or --wait: only this backfill.")] = None,
    wait: Annotated[bool, option("--wait", "Show progress to the end. Exits 1 if a slice fails.")] = False,
    timeout: arguments.Timeout = None,
) -> None:
    """Run the slices of a range that have not succeeded. By default, from the first slice to the cursor."""
    planning = start or end or rerun or gaps or dry_run
    for wrong, why in (
        (cancel and (planning or wait), "--cancel takes no other option than --id"),
        (id_ and (planning or not (cancel or wait)), "--id requires --cancel or --wait, and takes no other option"),
        (rerun and gaps, "--rerun and --gaps exclude each other"),
        (rerun and not start, "--rerun needs --from"),
        (dry_run and wait, "--dry-run and --wait exclude each other"),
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
        output.note("nothing to run: no slice of the range is missing, except those that are running or planned")
        if wait and others:
            raise WrongState(f"to wait for an unfinished backfill, use --wait --id {' or '.join(others)}")
        session.print_result(view)
        return
    if not session.wants_data:
        output.say(f"{'would run' if dry_run else f'backfill {view.id} runs'} {counted(view.total, 'slice')}:")
        _print_ranges(view.remaining, zone)
    if wait:
        _wait(session, job, view.id, limit)
    else:
        session.print_result(view)


@commands.add()
def cursor(
    session: Session,
    job: Job,
    to: Annotated[str | None, option("--set TIME", f"Where the next slice begins. {_TIME}")] = None,
    restart: Annotated[
        bool, option("--restart", "With --set: count the watermark from there, and forget the gaps.")
    ] = False,
) -> None:
    """Show or move the cursor. Moving it back runs those slices again; moving it forward leaves a gap."""
    from jobgate.client.states import slice_facts

    if restart and not to:
        raise InvalidRequest("--restart needs --set")
    zone, found = _slices(session, job).time_zone, session.client.coverage(job)
    if time := arguments.instant("--set", to, zone=zone):
        was, found = found.status.cursor, session.client.move_cursor(job, time, restart=restart)
        output.note(f"moved the cursor from {_range((was, found.status.cursor), zone)}")
    if not session.printed_as_data(found.status):
        output.details(slice_facts(found.status), zone)


def _slices(session: Session, name: str) -> "Slices":
    spec = session.client.job(name).spec
    if spec is None or spec.slices is None:
        raise WrongState(f"job {name} {'has no slices' if spec else 'is invalid; jobgate status says why'}")
    return spec.slices


def _range(span: "Span", zone: str) -> str:
    return " to ".join(output.when(time, zone) for time in span)


def _print_ranges(ranges: list["Span"], zone: str) -> None:
    output.say(*(f"  {_range(span, zone)}" for span in ranges[:_RANGES_SHOWN]))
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
    session.print_result(cancelled, *map(_progress, cancelled))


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
        output.note(f"the backfill continues. To stop it: {stop}")
        raise typer.Exit(130) from None
    session.print_result(view)
    raise typer.Exit(exits.of_phase("Failed" if view.failed else "Aborted" if view.cancelled else "Succeeded"))
