"""A job on a remote executor. An adapter pod speaks to it, but only the executor's word counts as evidence."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from jobgate.core import judging, lifecycle
from jobgate.core.pods import Node, Pod
from jobgate.core.records import Attempt, RemoteState, Run, Verdict
from jobgate.core.wire import Input
from jobgate.resources.base import Json, Model, format_time
from jobgate.resources.executors import RemoteSpec
from jobgate.resources.run import Phase

ADAPTER = "adapter"
SCRIPTS_FOLDER = "/remote/scripts"
SECRET_FOLDER = "/remote/secret"
SETTINGS_VARIABLE = "JOBGATE_REMOTE"
_COMMAND = ["python", "-m", "jobgate.adapter"]
_RELAUNCH_PAUSE = timedelta(seconds=5)


class AdapterSettings(Model):
    """The adapter gets this as JSON in JOBGATE_REMOTE."""

    remote: RemoteSpec
    uri: str | None = None
    """Set for a later adapter of the same attempt, which must only poll or stop."""


class AdapterNews(Input):
    starting: bool = False
    """Asks leave to send the start. Send it only after an answer with `mayStart`."""
    uri: Annotated[str, Field(max_length=2000)] | None = None
    """The job's address on the executor. Repeat it each time."""
    trouble: Annotated[str, Field(max_length=500)] | None = None
    """Why the adapter cannot tell how the job stands. Leave it out once it can."""
    verdict: Verdict | None = None
    """The executor has reported the end, or has surely not started the job."""
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None


class AdapterOrders(Model):
    may_start: bool
    stop: bool


def adapter_template(remote: RemoteSpec, uri: str | None, image: str) -> Json:
    settings = AdapterSettings(remote=remote, uri=uri).model_dump_json(exclude_none=True)
    volumes = [
        *([("scripts", SCRIPTS_FOLDER, {"configMap": {"name": remote.scripts}})] if remote.scripts else []),
        *([("secret", SECRET_FOLDER, {"secret": {"secretName": remote.secret}})] if remote.secret else []),
    ]
    container = {
        "name": ADAPTER,
        "image": image,
        "command": _COMMAND,
        "env": [{"name": SETTINGS_VARIABLE, "value": settings.replace("$", "$$")}],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path, _ in volumes],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "spec": {
            "containers": [container],
            "volumes": [{"name": name, **source} for name, _, source in volumes],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        }
    }


def spec_in(pod_spec: Json) -> RemoteSpec | None:
    """What an adapter's pod was built from. None for any other pod."""
    container = pod_spec["containers"][0]
    if container.get("command") != _COMMAND:
        return None
    variables = {each["name"]: each.get("value", "") for each in container["env"]}
    return AdapterSettings.model_validate_json(variables[SETTINGS_VARIABLE].replace("$$", "$")).remote


def hear(run: Run, news: AdapterNews, now: datetime) -> tuple[Run, AdapterOrders]:
    state = run.attempts[-1].remote or RemoteState()
    # Leave may be asked for again, since the answer can be lost. Any later news shows that it was used.
    asks_first = news.starting and not (state.uri or state.trouble)
    if asks_first and run.start_by and now >= run.start_by:
        late = lifecycle.timed_out("StartByPassed", f"not started by {format_time(run.start_by)}")
        run = lifecycle.stop(run, late, now)
    attempt = run.attempts[-1]
    orders = AdapterOrders(may_start=asks_first and not attempt.stop, stop=attempt.stop is not None)
    if (news.starting and not orders.may_start) or (state.uri and news.uri != state.uri):
        # It does not speak of the job on record, so it cannot vouch for its end.
        return run, orders

    run = run.with_attempt(remote=state.but(uri=news.uri, trouble=news.trouble))
    if not attempt.started_at:
        run = lifecycle.started(run, now)
    if news.verdict:
        outcome = attempt.stop or lifecycle.outcome_of(news.verdict, run)
        run = lifecycle.end_attempt(run, outcome.but(exit_code=news.exit_code), now)
    return run, orders


def judge(run: Run, pod: Pod | None, node: Node | None, now: datetime) -> Run:
    """For an attempt whose start has been sent. Until then the adapter is judged like any pod."""
    attempt = run.attempts[-1]
    state = attempt.remote
    assert state
    adapter_lost = pod is None or pod.terminal or pod.meta.deleting or bool(pod.node and (node is None or node.silent))
    doubt = state.trouble or judging.overdue_stop(attempt, "the remote job", now)
    if adapter_lost and state.uri is None:
        doubt = state.trouble or "the start may have reached the executor, but the adapter was lost before the answer"
    elif adapter_lost and attempt.pod:
        # Two adapters at once would only poll, so the old one need not be known to have stopped.
        pause = min(state.adapters - 1, 12) * _RELAUNCH_PAUSE
        run = run.with_attempt(
            pod=None, pod_uid=None, node=None, remote=state.but(adapters=state.adapters + 1, relaunch_at=now + pause)
        )
    elif pod and attempt.pod:
        run = run.with_attempt(node=pod.node)

    note = _adapter_note(run.attempts[-1], pod)
    if stop := attempt.stop:
        run = run.saying(stop.reason, f"{stop.message}; waiting for the executor to report the end{note}")
    else:
        doing = run.latest_report.message or "running on the executor"
        run = run.but(phase=Phase.RUNNING).saying("Running", doing + note)
    return judging.hold_or_release(run, doubt, now)


def _adapter_note(attempt: Attempt, pod: Pod | None) -> str:
    if pod is None or attempt.pod is None:
        return " (its adapter was lost; launching another)"
    if pod.stuck:
        return f" (its adapter cannot start: {pod.stuck.reason})"
    return " (its adapter fits on no node)" if pod.scheduling.get("reason") == "Unschedulable" else ""


def is_leaving(pod: Pod, attempt: Attempt) -> bool:
    """Whether the pod is an adapter that has reported the end, and is about to exit by itself."""
    reported = attempt.remote and attempt.outcome and attempt.outcome.reason != "Released"
    return bool(reported and not pod.terminal and not pod.meta.deleting)
