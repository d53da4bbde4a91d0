"""A job on a remote executor. An adapter pod speaks to it, but only the executor's word counts as evidence."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from jobgate.core import judging, lifecycle
from jobgate.core.pods import Node, Pod
from jobgate.core.records import RemoteState, Run, Verdict
from jobgate.core.wire import Input
from jobgate.resources.base import Json, Model
from jobgate.resources.executors import RemoteSpec
from jobgate.resources.run import Phase

ADAPTER = "adapter"
SCRIPTS_FOLDER = "/remote/scripts"
SECRET_FOLDER = "/remote/secret"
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
        "command": ["python", "-m", "jobgate.adapter"],
        "env": [{"name": "JOBGATE_REMOTE", "value": settings.replace("$", "$$")}],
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


def hear(run: Run, news: AdapterNews, now: datetime) -> tuple[Run, AdapterOrders]:
    attempt = run.attempts[-1]
    state = attempt.remote
    may_start = news.starting and not attempt.stop and not (state and (state.uri or state.adapters > 1))
    if may_start or news.uri:
        state = state or RemoteState()
    if state:
        run = run.with_attempt(remote=state.but(uri=state.uri or news.uri, trouble=news.trouble))
    if not attempt.started_at:
        run = lifecycle.started(run, now)
    if news.verdict:
        outcome = attempt.stop or lifecycle.outcome_of(news.verdict, run)
        run = lifecycle.end_attempt(run, outcome.but(exit_code=news.exit_code), now)
    return run, AdapterOrders(may_start=may_start, stop=attempt.stop is not None)


def judge(run: Run, pod: Pod | None, node: Node | None, now: datetime) -> Run:
    """For an attempt whose start has been sent. Until then the adapter is judged like any pod."""
    attempt = run.attempts[-1]
    state = attempt.remote
    assert state
    adapter_lost = pod is None or pod.terminal or pod.meta.deleting or bool(pod.node and (node is None or node.silent))
    doubt = state.trouble or judging.overdue_stop(attempt, "the remote job", now)
    if adapter_lost and state.uri is None:
        doubt = state.trouble or "the start was sent to the executor, but its answer was lost"
    elif adapter_lost and attempt.pod:
        # Two adapters at once would only poll, so the old one need not be known to have stopped.
        pause = min(state.adapters - 1, 12) * _RELAUNCH_PAUSE
        run = run.with_attempt(
            pod=None, pod_uid=None, remote=state.but(adapters=state.adapters + 1, relaunch_at=now + pause)
        )

    if attempt.stop:
        run = run.saying(attempt.stop.reason, f"{attempt.stop.message}; waiting for the executor to report the end")
    else:
        stuck = f" (the adapter cannot start: {pod.stuck.reason})" if pod and pod.stuck else ""
        run = run.but(phase=Phase.RUNNING).saying(
            "Running", (run.latest_report.message or "running on the executor") + stuck
        )
    return judging.hold_or_release(run, doubt, now)
