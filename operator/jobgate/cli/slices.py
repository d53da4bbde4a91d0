"""Commands for jobs that run in slices."""

import sys
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from jobgate.cli import arguments, exits, output
from jobgate.cli.arguments import argument, job_names
from jobgate.cli.session import Commands, Session, option
from jobgate.client import slice_requests
from jobgate.client.deadline import WaitLimit
from jobgate.client.errors import InvalidRequest, NotFound, WrongState
from jobgate.client.words import counted

if TYPE_CHECKING:
    from jobgate.protocol.slices import BackfillMode, BackfillView, Coverage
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
    """Draw which slices are done, running, failed, blocked by a parent and not yet due."""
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
    states = (state for state in MARKS if state != "blocked" or spec.after)
    legend = "   ".join(f"{MARKS[state]} {state}: {drawn.count(state)}" for state in states)
    output.say(f"Slices of {spec.step}, {_range((drawn.start, drawn.end), zone)}", f"[{drawn.line()}]", legend, "")
    output.details(slice_facts(found.status), zone)
    if gaps := drawn.states["gap"]:
        output.say("", f"To fill the gaps: jobgate backfill {job} --gaps -n {session.client.namespace}")
        _print_ranges(gaps, zone)
    _print_missing(session, found, spec, (drawn.start, drawn.end))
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
    downstream: Annotated[bool, option("--downstream", "With --wait: wait for the dependent slices too.")] = False,
    no_downstream: Annotated[
        bool, option("--no-downstream", "Do not run the dependent slices of other jobs again. They become gaps.")
    ] = False,
    reason: arguments.ActionReason = None,
    timeout: arguments.Timeout = None,
) -> None:
    """Run the slices of a range that have not succeeded. By default, from the first slice to the cursor."""
    planning = start or end or rerun or gaps or dry_run or no_downstream
    for wrong, why in (
        (cancel and (planning or wait), "--cancel takes no other options than --id and --reason"),
        (id_ and (planning or not (cancel or wait)), "--id requires --cancel or --wait, and takes no other option"),
        (rerun and gaps, "--rerun and --gaps exclude each other"),
        (dry_run and wait, "--dry-run and --wait exclude each other"),
        (downstream and no_downstream, "--downstream and --no-downstream exclude each other"),
        (downstream and not wait, "--downstream requires --wait. Dependent slices run again with or without it"),
    ):
        if wrong:
            raise InvalidRequest(why)
    mode: BackfillMode = "Rerun" if rerun else "Gaps" if gaps else "Missing"
    slice_requests.check_start(mode, start, mode_field="--rerun", start_field="--from")
    limit, client = arguments.wait_limit(timeout, wait), session.client
    if cancel:
        _cancel(session, job, id_, reason)
        return
    if id_:
        _wait(session, job, id_, limit, downstream)
        return

    zone = _slices(session, job).time_zone
    first, last = arguments.instant("--from", start, zone=zone), arguments.instant("--to", end, zone=zone)
    view = client.backfill(job, first, last, mode=mode, dry_run=dry_run, downstream=not no_downstream, reason=reason)
    if not view.total:
        others = [each.id for each in client.coverage(job).backfills if not each.finished]
        output.note(f"nothing to run: {slice_requests.NOTHING_TO_RUN}")
        if wait and others:
            raise WrongState(f"to wait for an unfinished backfill, use --wait --id {' or '.join(others)}")
        session.print_result(view)
        return
    if not session.wants_data:
        output.say(f"{'would run' if dry_run else f'backfill {view.id} runs'} {counted(view.total, 'slice')}:")
        _print_ranges(view.remaining, zone)
        _print_dependent(view, dry_run)
    if wait:
        _wait(session, job, view.id, limit, downstream, view.remaining)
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
    dry_run: Annotated[bool, option("--dry-run", "With --set: only say what would run again or be skipped.")] = False,
    reason: arguments.ActionReason = None,
) -> None:
    """Show or move the cursor. Moving it back runs those slices again; moving it forward leaves a gap."""
    from jobgate.client.states import slice_facts

    if (restart or dry_run) and not to:
        raise InvalidRequest(f"{'--restart' if restart else '--dry-run'} needs --set")
    spec, found = _slices(session, job), session.client.coverage(job)
    zone = spec.time_zone
    time = arguments.instant("--set", to, zone=zone)
    if time and dry_run:
        preview = session.client.preview_move(job, time, restart=restart)
        session.print_result(preview, *slice_requests.move_in_words(preview, lambda each: output.when(each, zone)))
        return
    if time:
        was, found = found.status.cursor, session.client.move_cursor(job, time, restart=restart, reason=reason)
        output.note(f"moved the cursor from {_range((was, found.status.cursor), zone)}")
    if not session.printed_as_data(found.status):
        output.details(slice_facts(found.status), zone)
        _print_missing(session, found, spec)


def _slices(session: Session, name: str) -> "Slices":
    return slice_requests.slices_of(session.client.job(name))


def _range(span: "Span", zone: str) -> str:
    return " to ".join(output.when(time, zone) for time in span)


def _print_ranges(ranges: list["Span"], zone: str) -> None:
    output.say(*(f"  {_range(span, zone)}" for span in ranges[:_RANGES_SHOWN]))
    if len(ranges) > _RANGES_SHOWN:
        output.say(f"  and {len(ranges) - _RANGES_SHOWN} more, which -o json lists")


def _print_dependent(view: "BackfillView", dry_run: bool) -> None:
    if counts := {job: count for job, count in view.downstream_slices.items() if count}:
        slices = counted(sum(counts.values()), "dependent slice")
        if view.downstream:
            output.say(f"{'and then' if dry_run else 'and then it runs'} {slices}:")
        else:
            output.say(f"and {'would leave' if dry_run else 'leaves'} a gap for {slices}:")
        output.say(*(f"  {job}: {count}" for job, count in counts.items()))


def _print_missing(session: Session, found: "Coverage", spec: "Slices", shown: "Span | tuple[()]" = ()) -> None:
    """Names what the parents lack for the blocked slices."""
    from jobgate.core.model import spans
    from jobgate.core.triggers.grid import Grid

    grid, zone = Grid(spec), spec.time_zone
    bounds = (grid.floor(shown[0]), grid.ceiling(shown[1])) if shown else ()
    if blocked := spans.clip(found.blocked, *bounds):
        output.say("", f"Blocked by a parent: {counted(grid.count(blocked), 'slice')}")
        _print_ranges(blocked, zone)
    for each in found.missing:
        if ranges := spans.clip(each.ranges, *bounds):
            output.say("", f"{each.parent} has not succeeded for:")
            _print_ranges(ranges, zone)
            output.say(_repair(session, each.parent, ranges, zone))


def _repair(session: Session, parent: str, missing: list["Span"], zone: str) -> str:
    from jobgate.client.states import slices_by_state
    from jobgate.core.model import spans

    try:
        found = session.client.coverage(parent)
    except (NotFound, WrongState, InvalidRequest) as error:
        return f"{parent} cannot run: {error}"
    states = slices_by_state(found)
    # A backfill adds nothing to what is already planned, and cannot go past the cursor.
    # A slice is done if it has succeeded since the child's coverage was read.
    left = spans.subtract(missing, states["running"], states["waiting"], states["done"])
    unplanned = spans.clip(left, end=found.status.cursor)
    if not unplanned:
        return f"{parent} has yet to run this. To see how far it is: {session.command('coverage', parent)}"
    start, end = output.when(unplanned[0][0], zone), output.when(unplanned[-1][1], zone)
    return f"To repair it: {session.command('backfill', parent, '--from', start, '--to', end)}"


def _progress(view: "BackfillView") -> str:
    counts = f"{view.succeeded} of {view.total} succeeded, {view.failed} failed, {view.running} running"
    return f"backfill {view.id}{' (cancelled)' if view.cancelled else ''}: {counts}"


def _cancel(session: Session, job: str, id_: str | None, reason: str | None) -> None:
    before = {each.id for each in session.client.coverage(job).backfills if each.cancelled}
    after = session.client.cancel_backfills(job, id_, reason=reason).backfills
    cancelled = [each for each in after if each.cancelled and each.id not in before]
    if not cancelled:
        output.note("nothing to cancel: no slice is left to issue")
    session.print_result(cancelled, *map(_progress, cancelled))


def _wait(
    session: Session, job: str, id_: str, limit: timedelta | None, downstream: bool, ranges: list["Span"] | None = None
) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    deadline = WaitLimit(limit)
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
    if view.failed:
        output.note(f"to see the slices that did not succeed: jobgate history {job} -n {session.client.namespace}")
    code = exits.of_phase("Failed" if view.failed else "Aborted" if view.cancelled else "Succeeded")
    if downstream:
        from jobgate.cli.downstream import wait_for_slices

        of_dependent = wait_for_slices(session, job, ranges or [(view.start, view.end)], deadline)
        code = of_dependent if of_dependent == exits.INTERRUPTED else code or of_dependent
    raise typer.Exit(code)
