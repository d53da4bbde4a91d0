"""Workers, constraints, policies, topics and errors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from jobgate.client.client import Client
from jobgate.client.views import JobView
from jobgate.console.page_request import PageRequest
from jobgate.console.pages.job import history
from jobgate.core.model.labels import Labels
from jobgate.core.model.objects import Constraint, JobWorker
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.run import FAILURES, Phase

_FAILED_SHOWN = 20


def workers(request: PageRequest) -> str:
    found = request.from_operator(lambda: request.read(Client.workers))
    # Other pages link to the workers that need attention, so those must be on the first page.
    ordered = sorted(found or [], key=lambda each: (not each.no_evidence, not each.problem))
    return request.render("workers.html", page=request.paginate(ordered), known=found is not None)


@dataclass
class _WorkerHold:
    """A job that a worker may be running, although no record shows it."""

    job: JobKey
    worker_id: str
    labels: list[Labels]
    stored: JobWorker | None


def _worker_holds(request: PageRequest) -> Iterator[_WorkerHold]:
    holds = request.from_operator(lambda: request.read(Client.holds)) or []
    listed = {each.meta.key: each for each in request.read_if_allowed(Client.job_workers)}
    for (worker_id, job), labels in {(hold.worker, hold.job): hold.labels for hold in holds if hold.worker}.items():
        stored = listed.get(ObjectKey.of(job.namespace, worker_id))
        # A hold has only the job's first set of labels. The JobWorker has the later sets.
        entries = stored.spec.jobs if stored else []
        later = [each for entry in entries if entry.name == job.name for each in entry.labels]
        yield _WorkerHold(job, worker_id, [labels, *later], stored)


def constraints(request: PageRequest) -> str:
    page = request.paginate(request.read(Client.constraints), 25)
    current = {job.key: job.labels for job in request.read(Client.jobs)}

    def covers(rule: Constraint, job_key: JobKey, history: Sequence[Labels]) -> bool:
        """As in the scheduler, both the job's current labels and all its earlier labels count."""
        if job_key not in current:
            return rule.covers(job_key, *history)
        # A run that is read from its JobRun has no labels, even if its job had some.
        return rule.covers(job_key, current[job_key], *(history if any(history) else []))

    active, on_workers, rows = request.active_runs(), list(_worker_holds(request)), []
    for rule in page.rows:
        runs = [run for run in active if covers(rule, run.job_key, run.label_history)]
        holders = [run for run in runs if run.phase != Phase.QUEUED or run.keeps_hold]
        workers = [each for each in on_workers if covers(rule, each.job, each.labels)]
        rows.append((rule, holders, workers, [run for run in runs if run.phase == Phase.QUEUED and not run.keeps_hold]))
    return request.render("constraints.html", page=page, rows=rows)


def policies(request: PageRequest) -> str:
    return request.render("policies.html", page=request.paginate(request.read(Client.policies)))


@dataclass
class _Topic:
    backlog: int = 0
    failed: int | None = None
    """None if the operator did not answer."""
    consumers: list[JobView] = field(default_factory=list)


def _topics(request: PageRequest) -> dict[tuple[str, str], _Topic]:
    """The operator lists only topics with pending or failed messages. The jobs give the other topics."""
    pending = request.from_operator(lambda: request.client.topics(all_namespaces=request.all_namespaces))
    found: dict[tuple[str, str], _Topic] = defaultdict(lambda: _Topic(failed=None if pending is None else 0))
    for job in request.read(Client.jobs):
        if job.spec and job.spec.messages:
            entry = found[job.namespace, job.spec.messages.topic]
            entry.consumers.append(job)
            if pending is None and job.status and job.status.messages:
                entry.backlog = job.status.messages.backlog
    for each in pending or []:
        found[each.namespace, each.name].backlog = each.backlog
        found[each.namespace, each.name].failed = each.failed
    return found


def topics(request: PageRequest) -> str:
    return request.render("topics.html", page=request.paginate(sorted(_topics(request).items())))


def topic(request: PageRequest) -> str:
    name = request.path["topic"]
    messages = request.from_operator(lambda: request.client.peek(name))
    failed = request.from_operator(lambda: request.client.failed_batches(name, _FAILED_SHOWN))
    summary = _topics(request)[request.path["namespace"], name]
    return request.render("topic.html", name=name, topic=summary, messages=messages, failed=failed)


def errors(request: PageRequest) -> str:
    return request.render("errors.html", history=history(request, None, FAILURES), phases=FAILURES)
