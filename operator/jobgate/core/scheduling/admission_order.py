"""Which JobRuns are admitted next. Namespaces take turns, but no run passes an earlier run that it conflicts with."""

from collections import Counter
from collections.abc import Callable, Iterable

from jobgate.core.model.objects import JobRun
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.snapshot import Candidate

# The most JobRuns of one namespace in a pass, so that its requests do not delay other namespaces.
BATCH = 25


def next_batch(job_runs: Iterable[JobRun], rules: Rules) -> list[JobRun]:
    counts: Counter[str] = Counter()
    lowest: dict[str, int] = {}

    def fits(job_run: JobRun) -> bool:
        counts[job_run.meta.namespace] += 1
        rank = job_run.spec.priority.rank if job_run.spec else 0
        # An earlier request of the job must get its grant before a request with a higher priority is admitted.
        outranks = rank > lowest.get(job_run.job_key, rank)
        lowest[job_run.job_key] = rank
        return counts[job_run.meta.namespace] <= BATCH and not outranks

    return in_order(job_runs, rules, fits)


def in_order(job_runs: Iterable[JobRun], rules: Rules, may_go: Callable[[JobRun], bool]) -> list[JobRun]:
    """Oldest first. A JobRun that may not go blocks its namespace. A blocked JobRun blocks conflicting ones too."""
    chosen: list[JobRun] = []
    closed_namespaces: set[str] = set()
    closed: set[tuple[str, str]] = set()
    for job_run in sorted(job_runs, key=lambda each: (each.meta.created_at, each.meta.version)):
        namespace, job_key = job_run.meta.namespace, job_run.job_key
        if namespace in closed_namespaces:
            closed.update(("constraint", each.meta.key) for each in rules.cluster_constraints(job_key, ()))
            continue
        limits = {("job", job_key), *(("constraint", each.meta.key) for each in rules.constraints(job_key, ()))}
        if not closed.isdisjoint(limits):
            closed |= limits
        elif may_go(job_run):
            chosen.append(job_run)
        else:
            closed |= limits
            closed_namespaces.add(namespace)
    return chosen


def is_outranked(run: Candidate, pending: Iterable[JobRun], rules: Rules) -> bool:
    """Whether a JobRun that is about to be admitted will go before the run under a constraint."""
    higher = (each for each in pending if each.spec and each.spec.priority.rank > run.priority)
    own = {limit.key for limit in run.limits}
    return any(each.meta.key in own for job_run in higher for each in rules.constraints(job_run.job_key, ()))
