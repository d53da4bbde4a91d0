"""Why a run is not running: the chain to the root blocker, and what would unblock it."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from jobgate.core.executors.freeing_holds import release_run_command, release_worker_command
from jobgate.core.model.bodies import body_of
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import Policy
from jobgate.core.model.records import Run
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.calendars import quiet_window
from jobgate.core.scheduling.policies import undo_command
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.triggers.registry import trigger_of
from jobgate.protocol.records import WaitBody
from jobgate.protocol.runs import ChainLink, Explanation
from jobgate.resources import names
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey, ObjectKey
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
    if run.namespace in readable:
        return body_of(ChainLink, run)
    message = "a run in a namespace that you may not read"
    return ChainLink(phase=run.phase, reason=Reason.OTHER_NAMESPACE, message=message)


def explain_run(
    chain: list[Run], readable: Collection[str], rules: Rules, now: datetime, worker: ObjectKey | None = None
) -> Explanation:
    """`worker` is the one that the last run of the chain waits for."""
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
        waits=[body_of(WaitBody, each) for each in run.waits if each.until],
        omitted_waits=run.omitted_waits,
    )


def explain_unrecorded_work(job_key: JobKey) -> Explanation:
    namespace, name = job_key.namespace, job_key.name
    summary = f"{name} may be running on a worker or in a pod, although no record shows it"
    pods = f"kubectl get pods -n {namespace} -l {names.JOB_LABEL}={name}"
    return Explanation(summary=summary, commands=[f"kubectl get jobworkers -n {namespace}", pods])


def explain_idle_job(job_key: JobKey, rules: Rules, now: datetime, cursors: Cursors | None = None) -> Explanation:
    namespace, name = job_key.namespace, job_key.name
    if job_key not in rules.jobs:
        return Explanation(summary=f"there is no JobDefinition {name} in namespace {namespace}")
    if pause := why_waiting.pause(rules, job_key, now):
        return Explanation(summary=f"{name} cannot start: {pause.message}", commands=_unpause(job_key, rules, now))
    job = rules.jobs[job_key]
    if cursors and (ahead := trigger_of(job.spec).cursor_ahead(job, cursors, now)):
        return Explanation(summary=f"{name} waits: {ahead.message}", commands=[ahead.command])
    summary = f"{name} is idle: {trigger_of(job.spec).next_run(job, now)}"
    return Explanation(summary=summary, commands=list(filter(None, [trigger_of(job.spec).start_command(job)])))


def with_skipped_run(idle: Explanation, last: Run | None) -> Explanation:
    """For an idle job whose last result is `last`."""
    if last is None or last.reason != Reason.PARENT_FAILED:
        return idle
    summary = f"{idle.summary}. Its last run, {last.name}, was skipped: {last.message}"
    # Starting the job itself is no repair, since that run would have no parents.
    return Explanation(summary=summary, commands=_repair_commands(last) or idle.commands)


def _repair_commands(skipped: Run) -> list[str]:
    return [f"jobgate rerun {skipped.blocker} -n {skipped.namespace}"] if skipped.blocker else []


def _remove(policy: Policy) -> str:
    meta = policy.meta
    if names.CREATED_BY_LABEL in meta.labels and (command := undo_command(meta.namespace, policy.spec)):
        return command
    if meta.namespace:
        return f"kubectl delete jobpolicy {meta.name} -n {meta.namespace}"
    return f"kubectl delete clusterjobpolicy {meta.name}"


def _remove_all(policies: Iterable[Policy]) -> list[str]:
    """One command may undo several policies."""
    return list(dict.fromkeys(map(_remove, policies)))


def _unpause(job_key: JobKey, rules: Rules, now: datetime) -> list[str]:
    namespace, name = job_key.namespace, job_key.name
    job, commands = rules.jobs.get(job_key), []
    if rules.graph.problem(job_key):
        commands.append(f"kubectl edit jobdefinition {name} -n {namespace}")
    if job and job.spec and job.spec.suspend:
        patch = '{"spec":{"suspend":false}}'
        commands.append(f"kubectl patch jobdefinition {name} -n {namespace} --type merge -p '{patch}'")
    policies = rules.policies(job_key, now)
    pausing = (each for each in policies if each.spec.suspend or quiet_window(each.spec.quiet_hours, now))
    return commands + _remove_all(pausing)


def _worker_commands(worker: ObjectKey, waiting: Run, readable: Collection[str]) -> list[str]:
    namespace, worker_id = worker.namespace, worker.name
    look = f"kubectl get jobworker {worker_id} -n {namespace} -o wide"
    release = [release_worker_command(namespace, worker_id)] if waiting.reason == Reason.NO_EVIDENCE else []
    return [look, *release] if namespace in readable else []


def _hold_commands(root: Run, hold: JobHoldSpec, abort: list[str]) -> list[str]:
    if root.reason == Reason.CONSTRAINT_NOT_FOUND and root.current is None:
        return [
            f"kubectl get jobconstraints -n {root.namespace}"
            if hold.constraint
            else "kubectl get clusterjobconstraints"
        ]
    if root.current is None or hold.process:
        return [] if root.phase == Phase.STOPPING or root.phase.final else abort
    repair = [f"jobgate rerun {hold.after_failure.run} -n {root.namespace}"] if hold.after_failure else []
    return [*repair, release_run_command(root.namespace, root.name)]


def _commands(root: Run, itself: bool, rules: Rules, now: datetime) -> list[str]:
    where = f"-n {root.namespace}"
    abort = [] if itself or (root.current and not root.spec.abortable) else [f"jobgate abort {root.name} {where}"]
    if root.damage and not root.phase.final:
        return [release_run_command(root.namespace, root.id) if root.keeps_hold else f"jobgate abort {root.id} {where}"]
    if root.reason == Reason.NO_EVIDENCE and root.current:
        return [release_run_command(root.namespace, root.name)]
    if root.hold:
        return _hold_commands(root, root.hold, abort)
    if root.reason in (Reason.SUSPENDED, Reason.QUIET_HOURS, Reason.INVALID_DEFINITION):
        return _unpause(root.job_key, rules, now)
    if root.reason == Reason.PARENT_FAILED:
        return _repair_commands(root)
    if root.reason == Reason.WAITING_FOR_PARENT:
        return [f"jobgate coverage {each.name} {where}" for each in rules.graph.parents(root.job_key)] + abort
    if root.reason == Reason.JOB_NOT_FOUND:
        return [f"kubectl get jobdefinitions {where}"]
    if root.workload and root.reason in (Reason.WORKLOAD_SUSPENDED, Reason.NO_POD, Reason.SCHEDULING_GATED):
        return [f"kubectl describe {root.workload.kind.lower()} {root.workload.name} {where}", *abort]
    if root.reason == Reason.QUOTA_EXCEEDED:
        return [f"kubectl describe resourcequota {where}"]
    if root.phase == Phase.STARTING and root.current and root.current.pod:
        policies = rules.policies(root.job_key, now) if root.reason == Reason.UNSCHEDULABLE else []
        excluding = (each for each in policies if each.spec.excluded_nodes or each.spec.excluded_node_selector)
        return [f"kubectl describe pod {root.current.pod} {where}", *_remove_all(excluding), *abort]
    if root.phase.final:
        return [f"jobgate logs {root.name} {where}"] if root.attempts and root.phase != Phase.SUCCEEDED else []
    return [] if root.phase == Phase.STOPPING else abort
