"""Workers, constraints, policies, topics and errors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobgate.client.views import JobView
from jobgate.console.page_request import PageHandler, PageRequest
from jobgate.console.pages.job import history
from jobgate.core.model.labels import Labels
from jobgate.core.model.objects import Constraint, JobWorker
from jobgate.protocol.runs import HoldBody
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.run import FAILURES, Phase

_FAILED_SHOWN = 20


def workers(request: PageRequest) -> PageHandler:
    found = request.from_operator(lambda: request.source.workers(request.namespace))
    # Those that other pages link to come first, so that they are on the first page.
    ordered = sorted(
        found or [],
        key=lambda each: (
            not each.no_evidence,
            not each.problem,
            each.namespace,
            each.identity.app,
            each.identity.host,
            each.key,
        ),
    )
    return PageHandler("workers.html", page=request.paginate(ordered), known=found is not None)


@dataclass
class _WorkerHold:
    """A job that a worker may be running, although no record shows it."""

    namespace: str
    worker_id: str
    job: str
    labels: list[Labels]
    stored: JobWorker | None

    @classmethod
    def of(cls, hold: HoldBody, listed: dict[ObjectKey, JobWorker]) -> "_WorkerHold":
        assert hold.worker
        namespace, job = hold.job.namespace, hold.job.name
        stored = listed.get(ObjectKey.of(namespace, hold.worker))
        # A hold has only the first of the job's sets of labels.
        later = [each for entry in stored.spec.jobs if entry.name == job for each in entry.labels] if stored else []
        return cls(namespace, hold.worker, job, [hold.labels, *later], stored)


def _worker_holds(request: PageRequest) -> list[_WorkerHold]:
    holds = request.from_operator(lambda: request.source.holds(request.namespace)) or []
    listed = {
        each.meta.key: each for each in request.if_allowed(lambda: request.source.job_workers(request.namespace)) or []
    }
    one_for_each_job = {(hold.worker, hold.job): hold for hold in holds if hold.worker}
    return [_WorkerHold.of(hold, listed) for hold in one_for_each_job.values()]


def constraints(request: PageRequest) -> PageHandler:
    page = request.paginate(request.source.constraints(request.namespace), 25)
    current = {job.key: job.labels for job in request.source.jobs(request.namespace)}

    def covers(rule: Constraint, job_key: JobKey, history: Sequence[Labels]) -> bool:
        """As at the gate, work counts by every set of labels that its job has had, and by those that it has now."""
        if job_key not in current:
            return rule.covers(job_key, *history)
        # A run that is read from its JobRun shows no labels, whatever it has had.
        return rule.covers(job_key, current[job_key], *(history if any(history) else []))

    active, on_workers, rows = request.active_runs(), _worker_holds(request), []
    for rule in page.rows:
        runs = [run for run in active if covers(rule, run.job_key, run.label_history)]
        holders = [run for run in runs if run.phase != Phase.QUEUED or run.keeps_hold]
        workers = [each for each in on_workers if covers(rule, JobKey.of(each.namespace, each.job), each.labels)]
        rows.append((rule, holders, workers, [run for run in runs if run.phase == Phase.QUEUED and not run.keeps_hold]))
    return PageHandler("constraints.html", page=page, rows=rows)


def policies(request: PageRequest) -> PageHandler:
    return PageHandler("policies.html", page=request.paginate(request.source.policies(request.namespace)))


@dataclass
class _Topic:
    backlog: int = 0
    failed: int | None = None
    """None while the operator cannot be asked."""
    consumers: list[JobView] = field(default_factory=list)


def _topics(request: PageRequest) -> dict[tuple[str, str], _Topic]:
    """The operator lists only those with pending or failed messages. The jobs name the rest, and their last backlog."""
    pending = request.from_operator(lambda: request.client.topics(all_namespaces=request.all_namespaces))
    found: dict[tuple[str, str], _Topic] = defaultdict(lambda: _Topic(failed=None if pending is None else 0))
    for job in request.source.jobs(request.namespace):
        if job.spec and job.spec.messages:
            entry = found[job.namespace, job.spec.messages.topic]
            entry.consumers.append(job)
            if pending is None and job.status and job.status.messages:
                entry.backlog = job.status.messages.backlog
    for each in pending or []:
        found[each.namespace, each.name].backlog = each.backlog
        found[each.namespace, each.name].failed = each.failed
    return found


def topics(request: PageRequest) -> PageHandler:
    return PageHandler("topics.html", page=request.paginate(sorted(_topics(request).items())))


def topic(request: PageRequest) -> PageHandler:
    name = request.path["topic"]
    messages = request.from_operator(lambda: request.client.peek(name))
    failed = request.from_operator(lambda: request.client.failed_batches(name, _FAILED_SHOWN))
    summary = _topics(request)[request.path["namespace"], name]
    return PageHandler("topic.html", name=name, topic=summary, messages=messages, failed=failed)


def errors(request: PageRequest) -> PageHandler:
    return PageHandler("errors.html", history=history(request, None, FAILURES), phases=FAILURES)
