"""Run, rerun, abort and release."""

from collections.abc import Callable, Iterator

from jobgate.client import slice_requests, states
from jobgate.client.client import Client
from jobgate.client.errors import AccessDenied, Unreachable, WrongState
from jobgate.client.times import local_time
from jobgate.client.views import RunView
from jobgate.console.actions import form
from jobgate.console.actions.form import Done
from jobgate.console.page_request import PageRequest
from jobgate.console.rendering import address
from jobgate.core.model import spans
from jobgate.resources.base import Model, Span
from jobgate.resources.run import Priority

_PARAMETER = "parameter."


class _RerunPlan(Model):
    run_id: str


def _requested(view: RunView) -> Done:
    ended = f" It has ended {view.phase}." if view.phase.final else ""
    return Done(f"Requested {view.name}.{ended}", address("runs", view.namespace, view.run_id))


def _priority(request: PageRequest) -> str:
    return request.text("priority") or Priority.CHECK_PRECONDITIONS


def run(request: PageRequest) -> Done:
    fields = request.fields.items()
    given = {name.removeprefix(_PARAMETER): text for name, text in fields if name.startswith(_PARAMETER)}
    view = request.client.submit(
        request.path["job"],
        priority=_priority(request),
        parameters=given,
        reason=form.reason(request),
        request_id=form.request_id(request),
    )
    return _requested(view)


def rerun(request: PageRequest) -> Done:
    if form.wants_preview(request):
        old = request.client.status(request.path["run"])
        return form.preview(*_rerun_in_words(request.client, old), plan=_RerunPlan(run_id=old.run_id))
    view = request.client.rerun(
        form.confirmed(request, _RerunPlan).run_id,
        priority=_priority(request),
        reason=form.reason(request),
        request_id=form.request_id(request),
    )
    return _requested(view)


def _rerun_in_words(client: Client, old: RunView) -> Iterator[str]:
    job = client.job(old.job)
    zone = states.trigger_summary(job).time_zone
    if old.slice_start and old.slice_end:
        span = (old.slice_start, old.slice_end)
        yield f"This would run the slice {local_time(span[0], zone)} to {local_time(span[1], zone)} ({zone}) again."
        # A rerun itself needs only Kubernetes, so it must stay possible without the operator's API.
        try:
            yield from _effects_on_slices(client, old.job, span)
        except (AccessDenied, Unreachable, WrongState) as error:
            yield f"Slices of other jobs that depend on it would run too. They cannot be counted: {error}"
    elif old.scheduled_time:
        yield f"This would run {old.job} again for {local_time(old.scheduled_time, zone)} ({zone})."
    else:
        work = states.run_origin(old).work
        yield f"This would run {old.job} again{f' ({work})' if work else ''}."


def _effects_on_slices(client: Client, job: str, span: Span) -> Iterator[str]:
    coverage = client.coverage(job)
    if spans.intersect(coverage.done, [span]):
        yield "The slice has succeeded before. If the new run fails, the slice becomes a gap."
    if span[0] < coverage.status.cursor:
        same_as_backfill = client.backfill(job, *span, mode="Rerun", dry_run=True)
        yield from slice_requests.dependent_in_words(same_as_backfill.downstream_slices)


def _unless_ended(request: PageRequest, act: Callable[[str], Done]) -> Done:
    """For an action that ends a run. If it has ended, as after an earlier send of this form, that is no refusal."""
    try:
        return act(request.path["run"])
    except WrongState:
        view = request.client.status(request.path["run"])
        if not view.phase.final:
            raise
        return Done(f"{view.name} has already ended {view.phase} ({view.reason}).")


def abort(request: PageRequest) -> Done:
    def act(run: str) -> Done:
        view = request.client.abort(run, reason=form.reason(request))
        return Done(f"{view.name} is {view.phase}.")

    return _unless_ended(request, act)


def release(request: PageRequest) -> Done:
    def act(run: str) -> Done:
        view = request.client.release(run, form.release_reason(request))
        return Done(f"Released {view.name}." if view.hold else f"Released the hold of {view.name}.")

    return _unless_ended(request, act)
