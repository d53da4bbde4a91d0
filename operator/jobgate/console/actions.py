"""The actions behind the forms. Each action is one call of the Client."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast, get_args

from jobgate.client.errors import InvalidRequest, WrongState
from jobgate.client.views import PolicyView, RunView
from jobgate.client.words import counted
from jobgate.console.page_request import PageRequest
from jobgate.console.rendering import address, utc
from jobgate.protocol.slices import BackfillMode, BackfillView
from jobgate.resources.run import Priority

_JOB = "/jobs/{namespace}/{job}"
_RUN = "/runs/{namespace}/{run}"
_TOPIC = "/topics/{namespace}/{topic}"
_PARAMETER = "parameter."
_MOST_NAMED = 10


@dataclass(frozen=True)
class Done:
    message: str
    location: str | None = None
    preview: bool = False
    """Nothing was changed, and the form stays open."""


def _requested(view: RunView) -> Done:
    return Done(f"Requested {view.name}.", address("runs", view.namespace, view.run_id))


def _priority(request: PageRequest) -> str:
    return request.text("priority") or Priority.CHECK_PRECONDITIONS


def _policy_fields(request: PageRequest) -> dict[str, Any]:
    return {"duration": request.text("duration") or None, "reason": request.text("reason") or None}


def run(request: PageRequest) -> Done:
    fields = request.fields.items()
    given = {name.removeprefix(_PARAMETER): text for name, text in fields if name.startswith(_PARAMETER)}
    return _requested(request.client.submit(request.path["job"], priority=_priority(request), parameters=given))


def rerun(request: PageRequest) -> Done:
    return _requested(request.client.rerun(request.path["run"], priority=_priority(request)))


def abort(request: PageRequest) -> Done:
    view = request.client.abort(request.path["run"])
    return Done(f"{view.name} is {view.phase}.")


def _release_reason(request: PageRequest) -> str:
    if not request.text("stopped"):
        raise InvalidRequest("confirm that the work has stopped")
    return request.text("reason")


def release(request: PageRequest) -> Done:
    view = request.client.release(request.path["run"], _release_reason(request))
    return Done(f"Released {view.name}." if view.hold else f"Released the hold of {view.name}.")


def release_worker(request: PageRequest) -> Done:
    before = request.client.release_worker(request.path["worker"], _release_reason(request))
    return Done(f"Released {before.identity.host}, which held {', '.join(before.holding)}.")


def pause(request: PageRequest) -> Done:
    request.client.pause(request.path["job"], **_policy_fields(request))
    return Done(f"Paused {request.path['job']}. Running runs finish.")


def _pause_in_words(policy: PolicyView) -> str:
    user = f" of {policy.made_by}" if policy.made_by else ""
    return f"policy {policy.name}{user}" + (f" ({policy.spec.reason})" if policy.spec.reason else "")


def resume(request: PageRequest) -> Done:
    job = request.path["job"]
    lifted = request.client.resume(job, all_users=bool(request.text("all_users")))
    causes = [_pause_in_words(each) for each in lifted.policies if each.spec.suspend]
    causes += ["suspend: true in its definition"] if lifted.jobs else []
    if lifted.blocked:
        removed = "a pause is lifted, but " if lifted.removed else ""
        raise WrongState(f"{removed}{job} is still suspended by {' and '.join(causes) or 'a cluster policy'}")
    if not lifted.removed:
        raise WrongState(f"{job} has no pause{'' if lifted.complete else ' that you may see'}")
    return Done(f"Resumed {job}.")


def pause_all(request: PageRequest) -> Done:
    request.client.pause_all(all_namespaces=request.all_namespaces, **_policy_fields(request))
    return Done(f"Paused every job in {request.namespace or 'the cluster'}. Running runs finish.")


def exclude_node(request: PageRequest) -> Done:
    node, job, fields = request.text("node"), request.path.get("job"), _policy_fields(request)
    request.client.exclude_node(node, jobs=[job] if job else [], all_namespaces=request.all_namespaces, **fields)
    return Done(f"New pods of {job or 'every job in ' + (request.namespace or 'the cluster')} stay off {node}.")


def lift(request: PageRequest) -> Done:
    policy = request.client.lift_policy(request.path["policy"], cluster="namespace" not in request.path)
    return Done(f"Lifted {policy.name}.")


def _dependent(made: BackfillView, preview: bool) -> str:
    counts = sorted(made.downstream_slices.items(), key=lambda each: -each[1])
    if not (total := sum(count for _, count in counts)):
        return ""
    named = [f"{count:,} of {job}" for job, count in counts[:_MOST_NAMED]]
    named += [f"those of {counted(len(rest), 'more job')}"] if (rest := counts[_MOST_NAMED:]) else []
    effect = "run too" if made.downstream else "be left as a gap" if total == 1 else "be left as gaps"
    return (
        f" {total:,} dependent slice{'s' * (total != 1)} {'would' if preview else 'will'} {effect}: {', '.join(named)}."
    )


def backfill(request: PageRequest) -> Done:
    mode = cast(BackfillMode, request.choice("mode", get_args(BackfillMode), "Missing"))
    start, end, preview = request.time("start"), request.time("end"), bool(request.text("preview"))
    downstream = not request.text("no_downstream")
    made = request.client.backfill(request.path["job"], start, end, mode=mode, dry_run=preview, downstream=downstream)
    if not made.total:
        return Done("There is nothing to run in that range.", preview=True)
    slices = f"{made.total:,} slice{'s' * (made.total != 1)} from {utc(made.start)} to {utc(made.end)} UTC"
    return Done(
        f"{'This would run' if preview else 'Backfilling'} {slices}.{_dependent(made, preview)}", preview=preview
    )


def cancel_backfill(request: PageRequest) -> Done:
    request.client.cancel_backfills(request.path["job"], request.path["backfill"])
    return Done("Cancelled the backfill. Slices that were issued continue.")


def move_cursor(request: PageRequest) -> Done:
    if (to := request.time("to")) is None:
        raise InvalidRequest("give the new position of the cursor")
    request.client.move_cursor(request.path["job"], to, restart=bool(request.text("restart")))
    return Done(f"Moved the cursor to {utc(to)} UTC.")


def rerun_failed(request: PageRequest) -> Done:
    batch = request.path.get("batch")
    requested = request.client.rerun_failed(request.path["topic"], batch or [], all=not batch)
    if not requested:
        raise WrongState("there is no such failed batch, or it is being run again already")
    return Done(f"Requested {requested[0].name if len(requested) == 1 else f'{len(requested):,} reruns'}.")


def discard_failed(request: PageRequest) -> Done:
    batch = request.path.get("batch")
    count = request.client.discard_failed(request.path["topic"], batch or [], all=not batch)
    return Done(f"Discarded {count:,} failed {'batch' if count == 1 else 'batches'}.")


def disable_worker(request: PageRequest) -> Done:
    worker = request.client.disable_worker(request.path["worker"])
    return Done(f"Disabled {worker.identity.host}. It finishes its current runs.")


def enable_worker(request: PageRequest) -> Done:
    return Done(f"Enabled {request.client.enable_worker(request.path['worker']).identity.host}.")


ALL: dict[str, Callable[[PageRequest], Done]] = {
    f"{_JOB}/run": run,
    f"{_JOB}/pause": pause,
    f"{_JOB}/resume": resume,
    f"{_JOB}/exclude": exclude_node,
    f"{_JOB}/backfill": backfill,
    f"{_JOB}/backfills/{{backfill}}/cancel": cancel_backfill,
    f"{_JOB}/cursor": move_cursor,
    f"{_RUN}/rerun": rerun,
    f"{_RUN}/abort": abort,
    f"{_RUN}/release": release,
    f"{_TOPIC}/rerun": rerun_failed,
    f"{_TOPIC}/discard": discard_failed,
    f"{_TOPIC}/failed/{{batch}}/rerun": rerun_failed,
    f"{_TOPIC}/failed/{{batch}}/discard": discard_failed,
    "/policies/pause": pause_all,
    "/policies/exclude": exclude_node,
    "/policies/{policy}/lift": lift,
    "/policies/{namespace}/{policy}/lift": lift,
    "/workers/{namespace}/{worker}/disable": disable_worker,
    "/workers/{namespace}/{worker}/enable": enable_worker,
    "/workers/{namespace}/{worker}/release": release_worker,
}
