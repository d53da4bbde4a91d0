"""Limits on one namespace's workers. Each worker uses the operator's memory, and time in each scheduler pass."""

from collections import Counter
from collections.abc import Collection, Iterable

from jobgate.core.model.workers import Worker
from jobgate.protocol.workers import Identity

MAX_WORKERS = 1000
MAX_JOBS_OF_WORKERS = 10_000


def refusal(namespace: str, others: Collection[Identity], worker: Identity) -> str | None:
    if len(others) >= MAX_WORKERS:
        excess = f"already has {MAX_WORKERS} workers, which is the limit"
    elif sum(len(each.jobs) for each in [*others, worker]) > MAX_JOBS_OF_WORKERS:
        excess = f"has no room for this worker: its workers may list {MAX_JOBS_OF_WORKERS} jobs in all"
    else:
        return None
    return f"namespace {namespace} {excess}. A worker that has ended and holds nothing counts for up to two minutes"


def crowded(workers: Iterable[Worker]) -> set[str]:
    """The namespaces that have used half of a limit. Their ended workers are removed sooner."""
    counts, jobs = Counter[str](), Counter[str]()
    for worker in workers:
        counts[worker.namespace] += 1
        jobs[worker.namespace] += len(worker.identity.jobs)
    return {name for name in counts if 2 * counts[name] >= MAX_WORKERS or 2 * jobs[name] >= MAX_JOBS_OF_WORKERS}
