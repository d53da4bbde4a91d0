"""Which JobRuns are admitted next. Namespaces take turns, but no run overtakes one that it could have to wait for."""

from collections import Counter
from collections.abc import Callable, Iterable

from jobgate.core.model.objects import Request
from jobgate.core.model.records import Run
from jobgate.core.scheduling.rules import Rules

# Bounds a namespace's part in a pass, so that a flood of requests does not hold up the others.
BATCH = 25


def next_batch(requests: Iterable[Request], rules: Rules) -> list[Request]:
    counts: Counter[str] = Counter()
    lowest: dict[str, int] = {}

    def fits(request: Request) -> bool:
        counts[request.meta.namespace] += 1
        rank = request.spec.priority.rank if request.spec else 0
        # An earlier request of the job must get its grant before one that outranks it is decided.
        outranks = rank > lowest.get(request.job_key, rank)
        lowest[request.job_key] = rank
        return counts[request.meta.namespace] <= BATCH and not outranks

    return in_order(requests, rules, fits)


def in_order(requests: Iterable[Request], rules: Rules, may_go: Callable[[Request], bool]) -> list[Request]:
    """Oldest first. One that may not go holds back its namespace, and each that is held back holds back its rivals."""
    chosen: list[Request] = []
    closed_namespaces: set[str] = set()
    closed: set[tuple[str, str]] = set()
    for request in sorted(requests, key=lambda each: (each.meta.created_at, each.meta.version)):
        namespace, job_key = request.meta.namespace, request.job_key
        if namespace in closed_namespaces:
            closed.update(("constraint", each.meta.key) for each in rules.cluster_constraints(job_key, ()))
            continue
        limits = {("job", job_key), *(("constraint", each.meta.key) for each in rules.constraints(job_key, ()))}
        if not closed.isdisjoint(limits):
            closed |= limits
        elif may_go(request):
            chosen.append(request)
        else:
            closed |= limits
            closed_namespaces.add(namespace)
    return chosen


def is_outranked(run: Run, pending: Iterable[Request], rules: Rules) -> bool:
    """Whether a request that is about to be admitted will go before the run under a constraint."""
    higher = [each for each in pending if each.spec and each.spec.priority.rank > run.priority.rank]
    own = {each.meta.key for each in rules.constraints(run.job_key, run.label_history)} if higher else set()
    return any(each.meta.key in own for request in higher for each in rules.constraints(request.job_key, ()))
