"""Disable, enable and release a worker."""

from jobgate.client.errors import NotFound, WrongState
from jobgate.console.actions import form
from jobgate.console.actions.form import Done
from jobgate.console.page_request import PageRequest


def disable(request: PageRequest) -> Done:
    worker = request.client.disable_worker(request.path["worker"], reason=form.reason(request))
    return Done(f"Disabled {worker.identity.host}. It finishes its current runs.")


def enable(request: PageRequest) -> Done:
    worker = request.client.enable_worker(request.path["worker"], reason=form.reason(request))
    return Done(f"Enabled {worker.identity.host}.")


def release(request: PageRequest) -> Done:
    id_ = request.path["worker"]
    try:
        before = request.client.release_worker(id_, form.release_reason(request))
    except (NotFound, WrongState):
        if any(each.identity.id == id_ and each.holding for each in request.client.workers()):
            raise
        return Done(f"Worker {id_} no longer holds anything.")
    return Done(f"Released {before.identity.host}, which held {', '.join(before.holding)}.")
