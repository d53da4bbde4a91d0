"""What is to be done with the log and the trace of a pod of existing work, once the record has been saved."""

from collections.abc import Collection
from enum import Enum, auto

from jobgate.core.executors import freeing_holds
from jobgate.core.executors.existing.results import main_containers
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Attempt, Run


class TraceAction(Enum):
    TAKE_BACK = auto()
    """The pod was never let go."""
    END = auto()
    END_ON_EVIDENCE = auto()
    """No open attempt follows the pod."""


def trace_action(pod: Pod, run: Run | None, cleared: Collection[str]) -> TraceAction | None:
    """`cleared` has the UIDs of the gated pods that are about to be let go."""
    entries = {each.uid: each for each in run.workload.pods} if run and run.workload else {}
    entry = entries.get(pod.meta.uid)
    if run and run.current and entry and not entry.ended:
        return None
    if pod.trace is None:
        # A copy of a governed pod has the finalizer too.
        return TraceAction.TAKE_BACK if pod.has_finalizer else None
    if pod.gated:
        return None if pod.meta.uid in cleared else TraceAction.TAKE_BACK
    if run and freeing_holds.is_accounted_for(pod, run):
        # The last trace keeps the hold through a wipe. It must not keep a deleted pod, and with it a node's drain.
        is_last = run.current is not None and all(each.ended for each in entries.values())
        return None if is_last and not pod.meta.deleting else TraceAction.END
    return TraceAction.END_ON_EVIDENCE if run and run.phase.final else None


def is_log_due(pod: Pod, attempt: Attempt) -> bool:
    """A deleted pod loses its log as soon as it has stopped, so the log is saved at each sign that this may follow."""
    exited = all(each.ran and not each.running for each in main_containers(pod))
    return pod.terminal or pod.meta.deleting or exited or attempt.stop is not None


def logged_containers(pod: Pod) -> list[str]:
    return [each.name for each in pod.containers.values() if each.ran and not each.sidecar]
