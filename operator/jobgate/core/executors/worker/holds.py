"""What one worker may be running: the jobs in its JobWorker and the runs given to it, corrected by its reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from jobgate.core.executors.freeing_holds import is_timer_over
from jobgate.core.model import labels
from jobgate.core.model.labels import Labels
from jobgate.core.model.records import Run
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.snapshot import OnWorker
from jobgate.protocol.workers import Reports
from jobgate.resources.keys import JobKey
from jobgate.resources.worker import ListedJob, ListedRun

# A job stays listed this long after a grant, so that many short runs do not each need a write.
LINGER = timedelta(seconds=15)

RunKey = tuple[str, int]
"""A run's id, and the token of its launch."""


@dataclass(frozen=True)
class WorkerRun:
    job: ListedJob
    launch: int
    claim: int
    """It came with this claim, or with an earlier one."""
    since: datetime
    given: bool
    """Whether this operator assigned it in this epoch."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Known only for a run that was given. A worker's word could free other keys, so it is not used."""


def listing_for(run: Run, max_runs: int, token: int) -> ListedJob:
    limit = run.spec.worker.release_after if run.spec.worker else None
    # This costs a write for each run, so only the jobs that need it name their runs.
    runs = [ListedRun(id=run.id, token=token)] if run.spec.hold_after_failure else []
    return ListedJob(name=run.job, labels=run.label_history, max_runs=max_runs, release_after=limit, runs=runs)


def combined(listings: Iterable[ListedJob]) -> list[ListedJob]:
    """One entry for each job. It blocks at least as much as each of the job's given entries."""
    jobs: dict[str, ListedJob] = {}
    for job in listings:
        first = jobs.setdefault(job.name, job)
        if not _covers(first, job):
            limits = (first.release_after, job.release_after)
            release_after = max(filter(None, limits)) if all(limits) else None
            history, max_runs = labels.merged(first.labels, job.labels), max(first.max_runs, job.max_runs)
            runs = list(dict.fromkeys([*first.runs, *job.runs]))
            jobs[job.name] = first.but(labels=history, max_runs=max_runs, release_after=release_after, runs=runs)
    return [jobs[name] for name in sorted(jobs)]


def _covers(one: ListedJob, other: ListedJob) -> bool:
    outlasts = one.release_after is None or (other.release_after or timedelta.max) <= one.release_after
    has_runs = all(each in one.runs for each in other.runs)
    return outlasts and has_runs and one.max_runs >= other.max_runs and labels.includes(one.labels, other.labels)


def covers(listed: Iterable[ListedJob], needed: Iterable[ListedJob]) -> bool:
    by_name = {job.name: job for job in listed}
    return all(job.name in by_name and _covers(by_name[job.name], job) for job in needed)


class WorkerHolds:
    """For one epoch. It is not derived from the records, so a restore cannot remove anything from it."""

    def __init__(self, listed: Iterable[ListedJob], now: datetime) -> None:
        self.unanswered = {job.name: job for job in listed}
        """What the JobWorker listed when the epoch began, until the worker reports its runs."""
        self.runs: dict[RunKey, WorkerRun] = {}
        self.began = now
        self.unsent: set[RunKey] = set()
        """Runs that were not sent because their bind seemed to fail. Their records may still show them as bound."""
        self.revision: str | None = None
        """The JobWorker's revision, if this epoch's last write to it is known to have succeeded."""
        self._recent: dict[str, tuple[ListedJob, datetime]] = {}
        self._believed: dict[str, set[RunKey]] = defaultdict(set)
        self._counted: tuple[object, list[Hold]] = (None, [])

    def __bool__(self) -> bool:
        return bool(self.unanswered or self.runs)

    def jobs(self) -> set[str]:
        return {*self.unanswered, *(each.job.name for each in self.runs.values())}

    def possible_runs(self) -> dict[RunKey, WorkerRun]:
        """The worker's runs, and those that its JobWorker names while it has not reported."""
        named = {
            (run.id, run.token): WorkerRun(job, 0, 0, self.began, given=False)
            for job in self.unanswered.values()
            for run in job.runs
        }
        return named | self.runs

    def sent_with(self, claim: int) -> set[RunKey]:
        return {key for key, each in self.runs.items() if each.given and each.claim == claim}

    def give(self, grants: Iterable[tuple[Run, Grant]], claim: int, slots: int) -> None:
        had = Counter(self.runs[key].job.name for key in self._within_limits())
        for run, grant in grants:
            had[run.job] += 1
            # A worker claims again before its last results are in, so it can have more runs than slots.
            job = listing_for(run, max(run.spec.most_at_once(slots), had[run.job]), grant.token)
            given = WorkerRun(job, grant.launch, claim, grant.since, given=True, parameters=run.parameters)
            self.runs[run.id, grant.token] = given
            self._recent[run.job] = (job, grant.since + LINGER)

    def answer(self, reports: Reports) -> None:
        """For a report with the current epoch. Only the first report can add holds, and only for listed jobs."""
        for report in reports.runs:
            if job := self.unanswered.get(report.job or ""):
                held = WorkerRun(job, report.launch, reports.settled, self.began, given=False)
                self.runs.setdefault((report.run_id, report.token), held)
        self.unanswered = {}

    def believe(self, key: RunKey, job: ListedJob) -> bool:
        """Whether a record may be bound to a run on the worker's report alone. At most `max_runs` runs are accepted."""
        believed = self._believed[job.name]
        if len(believed) < job.max_runs:
            believed.add(key)
        return key in believed

    def drop_absent(self, reports: Reports) -> bool:
        """A run from a settled claim that is not listed has ended, or never arrived. Returns whether there was one."""
        listed = {(each.run_id, each.token) for each in reports.runs}
        absent = [key for key, each in self.runs.items() if each.claim <= reports.settled and key not in listed]
        return self.drop(absent)

    def drop(self, keys: Iterable[RunKey]) -> bool:
        return any([self.runs.pop(key, None) for key in keys])  # noqa: C419

    def clear(self) -> None:
        """Call this only on evidence that the worker has ended, or when a person releases it."""
        self.unanswered, self.runs, self._recent = {}, {}, {}

    def relabel(self, job_name: str, history: Sequence[Labels]) -> None:
        def extended(job: ListedJob) -> ListedJob:
            return job.but(labels=labels.merged(job.labels, history)) if job.name == job_name else job

        self.unanswered = {name: extended(job) for name, job in self.unanswered.items()}
        self.runs = {key: replace(each, job=extended(each.job)) for key, each in self.runs.items()}

    def expire(self, heard_at: datetime, now: datetime) -> None:
        """Applies releaseAfter."""

        def stays(job: ListedJob, since: datetime) -> bool:
            return not is_timer_over(job.release_after, max(heard_at, since), now)

        self.unanswered = {name: job for name, job in self.unanswered.items() if stays(job, self.began)}
        self.runs = {key: each for key, each in self.runs.items() if stays(each.job, each.since)}

    def forget_recent(self, now: datetime, *, leaving: bool) -> None:
        """Stops listing the jobs that the worker has no run of, unless it is likely to get another soon."""
        self._recent = {name: each for name, each in self._recent.items() if now < each[1] and not leaving}

    def review_at(self, heard_at: datetime) -> list[datetime]:
        held = [(job, self.began) for job in self.unanswered.values()]
        held += [(each.job, each.since) for each in self.runs.values()]
        releases = [max(heard_at, since) + job.release_after for job, since in held if job.release_after]
        return [*releases, *(until for _, until in self._recent.values())]

    def listing(self) -> list[ListedJob]:
        """What the JobWorker must list."""
        recent = [job for job, _ in self._recent.values()]
        return combined([*self.unanswered.values(), *(each.job for each in self.runs.values()), *recent])

    def _within_limits(self) -> set[RunKey]:
        """The runs that count. Whatever the worker reports, it takes no more places than it could have been given."""
        room: Counter[str] = Counter()
        for each in self.runs.values():
            room[each.job.name] = max(room[each.job.name], each.job.max_runs)
        counted = set()
        for key, each in reversed(self.runs.items()):
            room[each.job.name] -= 1
            if room[each.job.name] >= 0:
                counted.add(key)
        return counted

    def holds(self, namespace: str, worker: OnWorker) -> list[Hold]:
        """The same objects while nothing has changed, since the semaphore compares them in every pass."""
        sources = (namespace, worker, list(self.unanswered.values()), list(self.runs), list(self.runs.values()))
        if sources != self._counted[0]:
            self._counted = (sources, list(self._holds(namespace, worker)))
        return self._counted[1]

    def _holds(self, namespace: str, worker: OnWorker) -> Iterator[Hold]:
        name = f"worker {worker.id}"
        for job in self.unanswered.values():
            job_key = JobKey.of(namespace, job.name)
            yield Hold(job_key, "", 0, 0, name, job.labels, self.began, job.max_runs, worker=worker)
        counted = self._within_limits()
        for (run_id, token), each in self.runs.items():
            job_key, places = JobKey.of(namespace, each.job.name), int((run_id, token) in counted)
            facts = (job_key, run_id, each.launch, token, name, each.job.labels, each.since, places)
            yield Hold(*facts, worker=worker, parameters=each.parameters)
