"""What the controller cannot read or process, for the statuses and the metrics."""

from collections import Counter

from jobgate.controller.reconcilers import damage
from jobgate.controller.state import State
from jobgate.core.model.objects import namespace_of
from jobgate.core.model.records import Run, key_of
from jobgate.core.scheduling.rules import Wait
from jobgate.resources.reasons import Reason


def _stuck(cause: str | None, what: str) -> Wait | None:
    return Wait(Reason.STUCK, f"jobgate cannot {what}, and keeps trying: {cause}") if cause else None


def _of_rules(state: State, namespace: str) -> Wait | None:
    return _stuck(state.queues.refresh.failures.problem(namespace), "read the constraints and policies")


def of_request(state: State, key: str) -> Wait | None:
    """For a JobRun that has no record yet."""
    return _stuck(state.unadmitted.get(key), "admit this run") or _of_rules(state, namespace_of(key))


def of_run(state: State, run: Run) -> Wait | None:
    if run.phase.final:
        return None
    pod = key_of(run.namespace, run.current.pod) if run.current and run.current.pod else ""
    return (
        _stuck(state.queues.runs.failures.problem(run.id), "go on with this run")
        or _stuck(state.cache.pods.unreadable.get(pod), "read the status of its pod")
        or (of_request(state, key_of(run.namespace, run.name)) if run.waiting or not run.definition else None)
    )


def of_job(state: State, key: str) -> Wait | None:
    return _stuck(state.queues.triggers.failures.problem(key), "make this job's runs")


def by_namespace(state: State) -> Counter[str]:
    """Objects of the whole cluster count under the empty name."""
    counts = Counter(each.namespace for queue in state.queues.all() for each in queue.failures.stuck.values())
    counts.update(namespace_of(key) for cache in state.cache.informers.values() for key in cache.unreadable)
    counts.update(map(namespace_of, state.unadmitted))
    return counts + damage.count_by_namespace(state)
