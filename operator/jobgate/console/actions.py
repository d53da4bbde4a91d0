"""What the forms do. Each is one call of the Client."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict, cast, get_args

from jobgate.client.errors import InvalidRequest, WrongState
from jobgate.client.views import PolicyView, RunView
from jobgate.console.page_request import PageRequest
from jobgate.console.rendering import address, utc
from jobgate.protocol.slices import BackfillMode
from jobgate.resources.run import Priority

_JOB = "/jobs/{namespace}/{job}"
_RUN = "/runs/{namespace}/{run}"
_TOPIC = "/topics/{namespace}/{topic}"
_PARAMETER = "parameter."


@dataclass(frozen=True)
class Done:
    message: str
    location: str | None = None
    preview: bool = False
    """Nothing was changed, and the form stays open."""


def _requested(view: RunView) -> Done:
    return Done(f"Requested {view.name}.", address("runs", view.namespace, view.run_id))


def _priority(visit: PageRequest) -> str:
    return visit.text("priority") or Priority.CHECK_PRECONDITIONS


class _Terms(TypedDict):
    duration: str | None
    reason: str | None


def _terms(visit: PageRequest) -> _Terms:
    return {"duration": visit.text("duration") or None, "reason": visit.text("reason") or None}


def run(visit: PageRequest) -> Done:
    given = {name.removeprefix(_PARAMETER): text for name, text in visit.fields.items() if name.startswith(_PARAMETER)}
    return _requested(visit.client.submit(visit.path["job"], priority=_priority(visit), parameters=given))


def rerun(visit: PageRequest) -> Done:
    return _requested(visit.client.rerun(visit.path["run"], priority=_priority(visit)))


def abort(visit: PageRequest) -> Done:
    view = visit.client.abort(visit.path["run"])
    return Done(f"{view.name} is {view.phase}.")


def _release_reason(visit: PageRequest) -> str:
    if not visit.text("stopped"):
        raise InvalidRequest("confirm that the work has stopped")
    return visit.text("reason")


def release(visit: PageRequest) -> Done:
    return Done(f"Released the hold of {visit.client.release(visit.path['run'], _release_reason(visit)).name}.")


def release_worker(visit: PageRequest) -> Done:
    before = visit.client.release_worker(visit.path["worker"], _release_reason(visit))
    return Done(f"Released {before.identity.host}, which held {', '.join(before.holding)}.")


def pause(visit: PageRequest) -> Done:
    visit.client.pause(visit.path["job"], **_terms(visit))
    return Done(f"Paused {visit.path['job']}. Running runs finish.")


def _pause_in_words(policy: PolicyView) -> str:
    user = f" of {policy.made_by}" if policy.made_by else ""
    return f"policy {policy.name}{user}" + (f" ({policy.spec.reason})" if policy.spec.reason else "")


def resume(visit: PageRequest) -> Done:
    job = visit.path["job"]
    lifted = visit.client.resume(job, all_users=bool(visit.text("all_users")))
    causes = [_pause_in_words(each) for each in lifted.policies if each.spec.suspend]
    causes += ["suspend: true in its definition"] if lifted.jobs else []
    if lifted.blocked:
        removed = "a pause is lifted, but " if lifted.removed else ""
        raise WrongState(f"{removed}{job} is still suspended by {' and '.join(causes) or 'a cluster policy'}")
    if not lifted.removed:
        raise WrongState(f"{job} has no pause{'' if lifted.complete else ' that you may see'}")
    return Done(f"Resumed {job}.")


def pause_all(visit: PageRequest) -> Done:
    visit.client.pause_all(all_namespaces=visit.wide, **_terms(visit))
    return Done(f"Paused every job in {visit.namespace or 'the cluster'}. Running runs finish.")


def exclude_node(visit: PageRequest) -> Done:
    node, job = visit.text("node"), visit.path.get("job")
    visit.client.exclude_node(node, jobs=[job] if job else [], all_namespaces=visit.wide, **_terms(visit))
    return Done(f"New pods of {job or 'every job in ' + (visit.namespace or 'the cluster')} stay off {node}.")


def lift(visit: PageRequest) -> Done:
    policy = visit.client.lift_policy(visit.path["policy"], cluster="namespace" not in visit.path)
    return Done(f"Lifted {policy.name}.")


def backfill(visit: PageRequest) -> Done:
    mode = cast(BackfillMode, visit.choice("mode", get_args(BackfillMode), "Missing"))
    preview = bool(visit.text("preview"))
    made = visit.client.backfill(visit.path["job"], visit.time("start"), visit.time("end"), mode=mode, dry_run=preview)
    if not made.total:
        return Done("There is nothing to run in that range.", preview=True)
    slices = f"{made.total:,} slice{'s' * (made.total != 1)} from {utc(made.start)} to {utc(made.end)} UTC"
    return Done(f"{'This would run' if preview else 'Backfilling'} {slices}.", preview=preview)


def cancel_backfill(visit: PageRequest) -> Done:
    visit.client.cancel_backfills(visit.path["job"], visit.path["backfill"])
    return Done("Cancelled the backfill. Slices that were issued run on.")


def move_cursor(visit: PageRequest) -> Done:
    if (to := visit.time("to")) is None:
        raise InvalidRequest("say where the cursor is to go")
    visit.client.move_cursor(visit.path["job"], to, restart=bool(visit.text("restart")))
    return Done(f"Moved the cursor to {utc(to)} UTC.")


def _batches(visit: PageRequest) -> list[str]:
    return [visit.path["batch"]] if "batch" in visit.path else []


def rerun_failed(visit: PageRequest) -> Done:
    requested = visit.client.rerun_failed(visit.path["topic"], _batches(visit), all=not _batches(visit))
    if not requested:
        raise WrongState("no such batch is left that is not being run again already")
    return Done(f"Requested {requested[0].name if len(requested) == 1 else f'{len(requested):,} reruns'}.")


def discard_failed(visit: PageRequest) -> Done:
    count = visit.client.discard_failed(visit.path["topic"], _batches(visit), all=not _batches(visit))
    return Done(f"Discarded {count:,} failed {'batch' if count == 1 else 'batches'}.")


def disable_worker(visit: PageRequest) -> Done:
    return Done(f"Disabled {visit.client.disable_worker(visit.path['worker']).identity.host}. It finishes what it has.")


def enable_worker(visit: PageRequest) -> Done:
    return Done(f"Enabled {visit.client.enable_worker(visit.path['worker']).identity.host}.")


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
