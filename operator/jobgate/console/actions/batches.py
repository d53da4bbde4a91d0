"""Rerun or discard failed batches. A batch that fails after the preview is left alone."""

from jobgate.client.words import counted, some_of
from jobgate.console.actions import form
from jobgate.console.actions.form import Done
from jobgate.console.page_request import PageRequest
from jobgate.console.rendering import utc
from jobgate.protocol.messages import FailedBatch
from jobgate.resources.base import Model

_MOST_AT_ONCE = 500


class _Plan(Model):
    run_ids: list[str]


def _batches(count: int) -> str:
    return counted(count, "failed batch", "failed batches")


def _failed(request: PageRequest) -> list[FailedBatch]:
    found = request.client.failed_batches(request.path["topic"], _MOST_AT_ONCE)
    return [each for each in found if request.path.get("batch") in (None, each.run_id)]


def _preview(verb: str, chosen: list[FailedBatch], listed: int) -> Done:
    more = [f"Only the oldest {_MOST_AT_ONCE} failed batches are taken at once."] if listed == _MOST_AT_ONCE else []
    if not chosen:
        return form.preview(f"There is no failed batch to {verb}.", *more, plan=None)
    messages = counted(sum(len(each.messages) for each in chosen), "message")
    first, last = utc(min(each.finished_at for each in chosen)), utc(max(each.finished_at for each in chosen))
    return form.preview(
        f"This would {verb} {_batches(len(chosen))} with {messages}: {some_of([each.name for each in chosen])}.",
        f"The failure was at {first} UTC." if len(chosen) == 1 else f"The failures were from {first} to {last} UTC.",
        *more,
        plan=_Plan(run_ids=[each.run_id for each in chosen]),
    )


def _still_failed(request: PageRequest) -> list[str]:
    shown = set(form.confirmed(request, _Plan).run_ids)
    return [each.run_id for each in _failed(request) if each.run_id in shown]


def rerun(request: PageRequest) -> Done:
    if form.wants_preview(request):
        failed = _failed(request)
        return _preview("rerun", [each for each in failed if not each.rerun], len(failed))
    if not (run_ids := _still_failed(request)):
        return Done("No batch of the preview is still failed, so nothing more was requested.")
    requested = request.client.rerun_failed(
        request.path["topic"], run_ids, reason=form.reason(request), request_id=form.request_id(request)
    )
    if not requested:
        return Done(f"The rerun of {_batches(len(run_ids))} was requested already.")
    return Done(f"Requested {requested[0].name if len(requested) == 1 else counted(len(requested), 'rerun')}.")


def discard(request: PageRequest) -> Done:
    if form.wants_preview(request):
        failed = _failed(request)
        return _preview("discard", failed, len(failed))
    if not (run_ids := _still_failed(request)):
        return Done("No batch of the preview is still failed, so nothing more was discarded.")
    discarded = request.client.discard_failed(request.path["topic"], run_ids, reason=form.reason(request))
    return Done(f"Discarded {_batches(discarded)}.")
