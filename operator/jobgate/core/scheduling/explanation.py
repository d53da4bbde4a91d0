"""Why a run is not running: the chain to the root blocker, and what would unblock it."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from jobgate.core.executors.freeing_holds import release_command
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition, Policy
from jobgate.core.model.records import Run
from jobgate.core.scheduling.policies import undo_command
from jobgate.core.scheduling.rules import Rules, Wait, quiet_window
from jobgate.core.triggers import cursor_ahead, slices, ticks
from jobgate.protocol.runs import ChainLink, Explanation
from jobgate.resources import names
from jobgate.resources.base import format_time
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

_SHOWN_LINKS = 6


def chain_of(run: Run, active: Mapping[str, Run], waits: Mapping[str, Wait]) -> list[Run]:
    chain: dict[str, Run] = {}
    link: Run | None = run
    while link and link.id not in chain:
        if link.waiting and (wait := waits.get(link.id)):
            link = link.with_reason(wait.reason, wait.message, wait.blocker)
        chain[link.id] = link
        link = active.get(link.blocker or "")
    return list(chain.values())


def _link(run: Run, readable: Collection[str]) -> ChainLink:
    if run.namespace not in readable:
        return ChainLink(
            phase=run.phase, reason=Reason.OTHER_NAMESPACE, message="a run in a namespace that you may not read"
        )
    return ChainLink(
        phase=run.phase,
        reason=run.reason,
        message=run.message,
        id=run.id,
        namespace=run.namespace,
        job=run.job,
        name=run.name,
    )


def explain_run(
    chain: list[Run], readable: Collection[str], rules: Rules, now: datetime, worker: str | None = None
) -> Explanation:
    """`worker` is the one that the last run of the chain waits for, as namespace/id."""
    run, root = chain[0], chain[-1]
    if worker:
        commands = _worker_commands(worker, root, readable)
    else:
        commands = _commands(root, root is run, rules, now) if root.namespace in readable else []
    shown = chain if len(chain) <= _SHOWN_LINKS else [*chain[: _SHOWN_LINKS - 1], root]
    return Explanation(
        summary=f"{run.name} is {run.phase}: {run.message}",
        position=sum(each.phase == Phase.QUEUED for each in chain) if run.waiting else None,
        chain=[_link(each, readable) for each in shown],
        omitted=len(chain) - len(shown),
        commands=commands,
    )


def explain_unrecorded_work(job_key: str) -> Explanation:
    namespace, _, name = job_key.partition("/")
    return Explanation(
        summary=f"{name} may be running on a worker or in a pod, although no record shows it",
        commands=[
            f"kubectl get jobworkers -n {namespace}",
            f"kubectl get pods -n {namespace} -l {names.JOB_LABEL}={name}",
        ],
    )


def explain_idle_job(job_key: str, rules: Rules, now: datetime, cursors: Cursors | None = None) -> Explanation:
    namespace, _, name = job_key.partition("/")
    if job_key not in rules.jobs:
        return Explanation(summary=f"there is no JobDefinition {name} in namespace {namespace}")
    if pause := rules.pause(job_key, now):
        return Explanation(summary=f"{name} cannot start: {pause.message}", commands=_unpause(job_key, rules, now))
    if cursors and (ahead := cursor_ahead.cursor_ahead(rules.jobs[job_key], cursors, now)):
        return Explanation(summary=f"{name} waits: {ahead.message}", commands=[ahead.command])
    return Explanation(
        summary=f"{name} is idle: {_next_cause(rules.jobs[job_key], now)}",
        commands=[f"jobgate run {name} -n {namespace}"],
    )


def _next_cause(job: JobDefinition, now: datetime) -> str:
    spec = job.spec
    if spec and spec.schedule:
        due = ticks.next_due(spec.schedule, job.meta.key, now)
        return f"its next tick is at {format_time(due)}" if due else "its schedule has no more ticks"
    if spec and spec.slices:
        cursor = job.status.get("slices", {}).get("cursor")
        start = datetime.fromisoformat(cursor) if cursor else spec.slices.start
        due = slices.next_due(spec.slices, max(now, start + spec.slices.offset))
        return f"its next slice is due at {format_time(due)}" if due else "its slices have reached their end"
    if spec and spec.messages:
        return f"no message is due in topic {spec.messages.topic}"
    return "nothing has asked for a run"


def _remove(policy: Policy) -> str:
    meta, spec = policy.meta, policy.spec
    where = f"-n {meta.namespace}" if meta.namespace else "-A"
    if names.CREATED_BY_LABEL in meta.labels and (command := undo_command(meta.namespace, spec)):
        return command
    if meta.namespace:
        return f"kubectl delete jobpolicy {meta.name} {where}"
    return f"kubectl delete clusterjobpolicy {meta.name}"


def _remove_all(policies: Iterable[Policy]) -> list[str]:
    """One command may undo several."""
    return list(dict.fromkeys(map(_remove, policies)))


def _unpause(job_key: str, rules: Rules, now: datetime) -> list[str]:
    namespace, _, name = job_key.partition("/")
    job, commands = rules.jobs.get(job_key), []
    if job and job.problem:
        commands.append(f"kubectl edit jobdefinition {name} -n {namespace}")
    if job and job.spec and job.spec.suspend:
        commands.append(
            f"""kubectl patch jobdefinition {name} -n {namespace} --type merge -p '{{"spec":{{"suspend":false}}}}'"""
        )
    return commands + _remove_all(
        each
        for each in rules.policies(job_key, now)
        if each.spec.suspend or (each.spec.quiet_hours and quiet_window(each.spec.quiet_hours, now))
    )


def _worker_commands(worker: str, waiting: Run, readable: Collection[str]) -> list[str]:
    namespace, _, worker_id = worker.partition("/")
    look = f"kubectl get jobworker {worker_id} -n {namespace} -o wide"
    release = [release_command(namespace, worker_id)] if waiting.reason == Reason.NO_EVIDENCE else []
    return [look, *release] if namespace in readable else []


def _commands(root: Run, itself: bool, rules: Rules, now: datetime) -> list[str]:
    where = f"-n {root.namespace}"
    abort = [] if itself or (root.current and not root.spec.abortable) else [f"jobgate abort {root.name} {where}"]
    if root.damage and not root.phase.final:
        return [
            f"jobgate release {root.id} {where} --reason '...'"
            if root.keeps_hold
            else f"jobgate abort {root.id} {where}"
        ]
    if root.reason == Reason.NO_EVIDENCE and root.current:
        return [f"jobgate release {root.name} {where} --reason '...'"]
    if root.reason in (Reason.SUSPENDED, Reason.QUIET_HOURS, Reason.INVALID_DEFINITION):
        return _unpause(root.job_key, rules, now)
    if root.reason == Reason.JOB_NOT_FOUND:
        return [f"kubectl get jobdefinitions {where}"]
    if root.reason == Reason.QUOTA_EXCEEDED:
        return [f"kubectl describe resourcequota {where}"]
    if root.phase == Phase.STARTING and root.current and root.current.pod:
        excluding = [
            each
            for each in rules.policies(root.job_key, now)
            if each.spec.excluded_nodes or each.spec.excluded_node_selector
        ]
        lifts = _remove_all(excluding) if root.reason == Reason.UNSCHEDULABLE else []
        return [f"kubectl describe pod {root.current.pod} {where}", *lifts, *abort]
    if root.phase.final:
        return [f"jobgate logs {root.name} {where}"] if root.attempts and root.phase != Phase.SUCCEEDED else []
    return [] if root.phase == Phase.STOPPING else abort
