"""Start or cancel a backfill, and move a cursor."""

from functools import partial
from typing import cast, get_args

from jobgate.client import slice_requests
from jobgate.client.errors import InvalidRequest
from jobgate.client.times import instant, local_time
from jobgate.client.words import counted
from jobgate.console.actions import form
from jobgate.console.actions.form import Done
from jobgate.console.page_request import PageRequest
from jobgate.protocol.slices import BackfillMode, BackfillRequest, CursorMove


def _zone(request: PageRequest) -> str:
    return slice_requests.slices_of(request.client.job(request.path["job"])).time_zone


def backfill(request: PageRequest) -> Done:
    zone = _zone(request)
    if form.wants_preview(request):
        return _preview_backfill(request, zone)
    shown = form.confirmed(request, BackfillRequest)
    made = request.client.backfill(
        request.path["job"],
        shown.start,
        shown.end,
        mode=shown.mode,
        downstream=shown.downstream,
        plan=shown.plan,
        reason=form.reason(request),
        request_id=form.request_id(request),
    )
    span = f"{local_time(made.start, zone)} to {local_time(made.end, zone)} ({zone})"
    state = "Cancelled since: the backfill of" if made.cancelled else "Backfilled" if made.finished else "Backfilling"
    return Done(f"{state} {counted(made.total, 'slice')} from {span}.")


def _preview_backfill(request: PageRequest, zone: str) -> Done:
    mode = cast(BackfillMode, request.choice("mode", get_args(BackfillMode), "Missing"))
    first, last = request.text("start") or None, request.text("end") or None
    slice_requests.check_start(mode, first, mode_field="a rerun of slices that succeeded", start_field="a time in From")
    start, end = instant("From", first, zone=zone), instant("To", last, zone=zone)
    downstream = not request.text("no_downstream")
    found = request.client.backfill(request.path["job"], start, end, mode=mode, downstream=downstream, dry_run=True)
    if not found.total:
        return form.preview(f"There is nothing to run: {slice_requests.NOTHING_TO_RUN}.", plan=None)
    ranges = slice_requests.ranges_in_words(found.remaining, partial(local_time, zone=zone))
    return form.preview(
        f"This would run {counted(found.total, 'slice')}: {ranges} ({zone}).",
        *slice_requests.dependent_in_words(found.downstream_slices, run_too=downstream),
        # The plan has the end that was found, so that it stays valid while the cursor goes on.
        plan=BackfillRequest(start=start, end=found.end, mode=mode, downstream=downstream, plan=found.plan),
    )


def cancel_backfill(request: PageRequest) -> Done:
    id_ = request.path["backfill"]
    after = request.client.cancel_backfills(request.path["job"], id_, reason=form.reason(request))
    if any(each.id == id_ and each.cancelled for each in after.backfills):
        return Done("Cancelled the backfill. Slices that were issued continue.")
    return Done("Nothing was cancelled, because the backfill has no slice left to issue.")


def move_cursor(request: PageRequest) -> Done:
    zone = _zone(request)
    if form.wants_preview(request):
        return _preview_move(request, zone)
    shown = form.confirmed(request, CursorMove)
    request.client.move_cursor(
        request.path["job"],
        shown.to,
        restart=shown.restart,
        plan=shown.plan,
        reason=form.reason(request),
        request_id=form.request_id(request),
    )
    return Done(f"Moved the cursor to {local_time(shown.to, zone)} ({zone}).")


def _preview_move(request: PageRequest, zone: str) -> Done:
    if (to := instant("the new position", request.text("to") or None, zone=zone)) is None:
        raise InvalidRequest("give the new position of the cursor")
    found = request.client.preview_move(request.path["job"], to, restart=bool(request.text("restart")))
    return form.preview(
        *slice_requests.move_in_words(found, partial(local_time, zone=zone)),
        f"These times are in {zone}.",
        plan=CursorMove(to=found.to, restart=found.restart, plan=found.plan),
    )
