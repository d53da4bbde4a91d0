"""Pause, resume, exclude a node and lift a policy."""

from typing import Any

from jobgate.client.errors import NotFound, WrongState
from jobgate.client.views import PolicyView
from jobgate.console.actions import form
from jobgate.console.actions.form import Done
from jobgate.console.page_request import PageRequest


def _policy_fields(request: PageRequest) -> dict[str, Any]:
    duration = request.text("duration") or None
    return {"duration": duration, "reason": form.reason(request), "request_id": form.request_id(request)}


def pause(request: PageRequest) -> Done:
    request.client.pause(request.path["job"], **_policy_fields(request))
    return Done(f"Paused {request.path['job']}. Running runs finish.")


def _pause_in_words(policy: PolicyView) -> str:
    user = f" of {policy.maker}" if policy.made_by else ""
    return f"policy {policy.name}{user}" + (f" ({policy.spec.reason})" if policy.spec.reason else "")


def resume(request: PageRequest) -> Done:
    client, job = request.client, request.path["job"]
    # A form that is sent late or twice must not lift a pause that was made since.
    shown = request.text("pauses").split()
    for policy in client.policies() + client.scheduled_policies():
        if policy.is_pause_of(job) and policy.name not in shown:
            raise WrongState(f"{_pause_in_words(policy)} was made after you opened this form; close it and look again")
    lifted = client.resume(job, all_users=bool(request.text("all_users")), reason=form.reason(request))
    causes = [_pause_in_words(each) for each in lifted.policies if each.spec.suspend]
    causes += ["suspend: true in its definition"] if lifted.jobs else []
    if lifted.blocked:
        removed = "a pause is lifted, but " if lifted.removed else ""
        raise WrongState(f"{removed}{job} is still suspended by {' and '.join(causes) or 'a cluster policy'}")
    return Done(f"Resumed {job}." if lifted.removed else f"{job} is no longer paused.")


def pause_all(request: PageRequest) -> Done:
    request.client.pause_all(all_namespaces=request.all_namespaces, **_policy_fields(request))
    return Done(f"Paused every job in {request.namespace or 'the cluster'}. Running runs finish.")


def exclude_node(request: PageRequest) -> Done:
    node, job, fields = request.text("node"), request.path.get("job"), _policy_fields(request)
    request.client.exclude_node(node, jobs=[job] if job else [], all_namespaces=request.all_namespaces, **fields)
    return Done(f"New pods of {job or 'every job in ' + (request.namespace or 'the cluster')} stay off {node}.")


def lift(request: PageRequest) -> Done:
    name = request.path["policy"]
    try:
        request.client.lift_policy(name, cluster="namespace" not in request.path, reason=form.reason(request))
    except NotFound:
        return Done(f"The policy {name} no longer exists.")
    return Done(f"Lifted {name}.")
