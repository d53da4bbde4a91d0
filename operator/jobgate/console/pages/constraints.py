"""The constraints page: who holds each constraint and who waits for it, for each key."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobgate.client import states
from jobgate.client.client import Client
from jobgate.client.views import JobView
from jobgate.console.job_holds import after_failures, subject_of
from jobgate.console.page_request import Page, PageRequest
from jobgate.console.records import is_queue_cut
from jobgate.core.model.labels import Labels
from jobgate.core.model.objects import Constraint, JobWorker
from jobgate.core.model.records import Run
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.run import Phase

_CONSTRAINTS_PER_PAGE = 25
_KEYS_IN_LIST, _KEYS_PER_PAGE = 8, 50
Jobs = Mapping[JobKey, JobView]


@dataclass
class WorkerHold:
    """A job that a worker may be running, although no record shows it."""

    job: JobKey
    worker_id: str
    labels: list[Labels]
    parameters: Mapping[str, str]
    stored: JobWorker | None


class Member(NamedTuple):
    """A run, as it counts under one constraint."""

    run: Run
    value: str
    shared: bool


@dataclass
class KeyUse:
    """Who uses one value of a constraint's key. The empty value stands for all values."""

    value: str
    holders: list[Member] = field(default_factory=list)
    workers: list[WorkerHold] = field(default_factory=list)
    waiters: list[Member] = field(default_factory=list)

    @property
    def is_held(self) -> bool:
        return bool(self.holders or self.workers)

    def order(self) -> tuple[bool, bool, bool, bool, str]:
        """Only the first few are listed, so those that keep others waiting come first."""
        runs = [each.run for each in self.holders]
        needs_person = after_failures(runs) or any(map(states.is_stuck, runs)) or self.workers
        return (bool(self.value), not needs_person, not self.is_held, not self.waiters, self.value)


def _worker_holds(request: PageRequest) -> Iterator[WorkerHold]:
    holds = request.from_operator(lambda: request.read(Client.holds)) or []
    listed = {each.meta.key: each for each in request.read_if_allowed(Client.job_workers)}
    for hold in holds:
        if hold.worker:
            stored = listed.get(ObjectKey.of(hold.job.namespace, hold.worker))
            # A hold has only the job's first set of labels. The JobWorker has the later sets.
            entries = stored.spec.jobs if stored else []
            later = [each for entry in entries if entry.name == hold.job.name for each in entry.labels]
            yield WorkerHold(hold.job, hold.worker, [hold.labels, *later], hold.parameters, stored)


def _labels(jobs: Jobs, job_key: JobKey, history: Sequence[Labels]) -> Sequence[Labels]:
    """As in the scheduler, both the job's current labels and all its earlier labels count."""
    if job_key not in jobs:
        return history
    # A run that is read from its JobRun has no labels, even if its job had some.
    return [jobs[job_key].labels, *(history if any(history) else [])]


def _member(rule: Constraint, run: Run, jobs: Jobs) -> Member | None:
    parameter, failed = rule.spec.concurrency_key or "", run.hold and run.hold.after_failure
    if run.hold and not failed:
        held = subject_of(run).key == rule.meta.key
        return Member(run, (parameter and run.hold.key) or "", run.hold.shared) if held else None
    if failed and not (rule.spec.is_exclusive or rule.spec.max_running == 1):
        return None
    job_key = JobKey.of(run.namespace, failed.job) if failed else run.job_key
    labels = _labels(jobs, job_key, failed.labels if failed else run.label_history)
    if not rule.covers(job_key, *labels):
        return None
    parameters = failed.parameters if failed else run.parameters
    # A JobRun has neither the defaults nor the parameters of the run that it repeats, but its status has the key.
    if run.revision is None and run.key and job_key in jobs and (spec := jobs[job_key].spec) and spec.concurrency_key:
        parameters = {spec.concurrency_key: run.key, **parameters}
    return Member(run, parameters.get(parameter, ""), rule.shares(job_key, *labels))


def uses_of(rule: Constraint, active: Sequence[Run], on_workers: Sequence[WorkerHold], jobs: Jobs) -> list[KeyUse]:
    holders: dict[str, list[Member]] = defaultdict(list)
    waiters: dict[str, list[Member]] = defaultdict(list)
    for run in active:
        if member := _member(rule, run, jobs):
            (waiters if run.phase == Phase.QUEUED and not run.keeps_hold else holders)[member.value].append(member)
    workers: dict[str, dict[object, WorkerHold]] = defaultdict(dict)
    for each in on_workers:
        if rule.covers(each.job, *_labels(jobs, each.job, each.labels)):
            workers[each.parameters.get(rule.spec.concurrency_key or "", "")][each.worker_id, each.job] = each
    values = {*holders, *waiters, *workers}
    uses = (KeyUse(value, holders[value], [*workers[value].values()], waiters[value]) for value in values)
    return sorted(uses, key=KeyUse.order)


def show(request: PageRequest) -> str:
    only, search = request.text("constraint"), request.text("key").casefold()
    rules = [each for each in request.read(Client.constraints) if only in ("", each.meta.key)]
    page = request.paginate(rules, _CONSTRAINTS_PER_PAGE)
    jobs = {job.key: job for job in request.read(Client.jobs)}
    active = request.active_runs()
    on_workers, rows = list(_worker_holds(request)), []
    for rule in page.rows:
        uses = uses_of(rule, active, on_workers, jobs)
        found = [each for each in uses if not each.value or search in each.value.casefold()]
        shown = request.paginate(found, _KEYS_PER_PAGE) if only else Page(found[:_KEYS_IN_LIST], 1, 1, len(found))
        rows.append((rule, uses, shown))
    return request.render(
        "constraints.html",
        page=page,
        rows=rows,
        only=only,
        any_keys=any(each.spec.concurrency_key for each in rules),
        queue_is_cut=is_queue_cut(active),
    )
