"""The series of each job, worked out at scrape time, so that an idle job takes no memory."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import accumulate, takewhile

from cachetools import TTLCache
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from jobgate.controller.manager import Manager
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.triggers.schedule import lateness
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, Phase

# Few, since each is a series for every job that has run.
BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, math.inf)
# Longer than a write can take.
_NEWS = timedelta(minutes=1)
_LABELS = ["namespace", "job_name"]
# increase() misses the first step of a counter that did not exist before it.
_FROM_ZERO = dict.fromkeys((Phase.SUCCEEDED, *FAILURES), 0)
_BOUNDS = [floatToGoString(bound) for bound in BUCKETS]  # type: ignore[no-untyped-call]

Values = Iterable[tuple[ObjectKey, float | None]]


@dataclass(slots=True)
class Spread:
    counts: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))
    total: float = 0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += max(seconds, 0)


@dataclass(slots=True)
class Tally:
    finished: Counter[Phase] = field(default_factory=Counter)
    waits: Spread = field(default_factory=Spread)
    durations: Spread = field(default_factory=Spread)


class Tallies:
    def __init__(self, manager: Manager) -> None:
        self.by_job: dict[ObjectKey, Tally] = {}
        """A job has no entry until it runs."""
        self._manager, self._began = manager, manager.now()
        self._counted = TTLCache[str, None](math.inf, 2 * _NEWS.total_seconds(), lambda: manager.now().timestamp())
        manager.records.listeners.append(self._record_changed)
        manager.cache.jobs.listeners.append(self._job_changed)

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        if old and not new:
            self.by_job.pop(old.meta.key, None)

    def _record_changed(self, old: Run | None, run: Run) -> None:
        if run.job_key not in self._manager.cache.jobs.items:
            return
        if old and old.queued_at and _last_started(run) > _last_started(old):
            self._of(run).waits.observe((run.attempts[-1].bound_at - old.queued_at).total_seconds())
        if self._has_just_finished(old, run):
            self._counted[run.id] = None
            self._of(run).finished[run.phase] += 1
            if run.seconds is not None:
                self._of(run).durations.observe(run.seconds)

    def _of(self, run: Run) -> Tally:
        return self.by_job.get(run.job_key) or self.by_job.setdefault(run.job_key, Tally())

    def _has_just_finished(self, old: Run | None, run: Run) -> bool:
        if not run.phase.final or run.id in self._counted:
            return False
        if old:
            return not old.phase.final
        # A record that was born finished, such as a rejection, looks like one that is only read back from the store.
        return run.sorted_at >= max(self._began, self._manager.now() - _NEWS)


def _last_started(run: Run) -> int:
    return max((attempt.launch for attempt in run.attempts if attempt.started_at), default=0)


def _gauge(name: str, meaning: str, values: Values) -> Metric:
    family = GaugeMetricFamily(f"jobgate_{name}", meaning, labels=_LABELS)
    for job_key, value in values:
        if value is not None:
            family.add_metric([job_key.namespace, job_key.name], value)
    return family


def _histogram(name: str, meaning: str, spreads: Mapping[ObjectKey, Spread]) -> Metric:
    family = HistogramMetricFamily(f"jobgate_{name}", meaning, labels=_LABELS)
    for job_key, spread in spreads.items():
        if any(counts := list(spread.counts)):
            family.add_metric(
                [job_key.namespace, job_key.name], list(zip(_BOUNDS, accumulate(counts), strict=True)), spread.total
            )
    return family


def _last_success(job: JobDefinition) -> float | None:
    time = job.status.get("lastSuccessAt")
    return datetime.fromisoformat(time).timestamp() if time else None


def _failures_in_a_row(job: JobDefinition) -> int | None:
    since_success = takewhile(lambda result: result != Phase.SUCCEEDED, job.status.get("recent", ()))
    return sum(result in FAILURES for result in since_success) or None


class JobMetrics:
    """Copies what it needs when it is made, so that another thread can collect while the controller goes on."""

    def __init__(self, manager: Manager, tallies: Tallies) -> None:
        self._now = manager.now()
        self._jobs = dict(manager.cache.jobs.items)
        self._runs = list(manager.records.active.values())
        self._failed_messages = manager.pruner.failed_messages
        self._tallies = dict(tallies.by_job)
        self._holds = [hold for hold in manager.semaphore.holds() if hold.places]

    def collect(self) -> Iterator[Metric]:
        yield from self._of_tallies()
        yield from self._of_unfinished_runs()
        yield from self._of_statuses()
        late = lateness(self._jobs, self._runs, self._now)
        yield _gauge("tick_lateness_seconds", "How long the oldest tick has waited to start.", late.items())
        # By topic, since they outlast their job.
        meaning = "Messages in failed batches, which wait for a rerun or a discard."
        failed = GaugeMetricFamily("jobgate_failed_messages", meaning, labels=["namespace", "topic"])
        for topic, count in self._failed_messages.items():
            failed.add_metric(topic, count)
        yield failed

    def _of_tallies(self) -> Iterator[Metric]:
        finished = CounterMetricFamily("jobgate_runs_finished", "Runs that ended.", labels=[*_LABELS, "result"])
        for key, job in self._jobs.items():
            tally = self._tallies.get(key)
            for result, count in (_FROM_ZERO | dict(tally.finished) if tally else _FROM_ZERO).items():
                finished.add_metric([job.meta.namespace, job.meta.name, str(result)], count)
        yield finished
        waits = {key: tally.waits for key, tally in self._tallies.items()}
        yield _histogram("queue_wait_seconds", "How long attempts waited to be launched.", waits)
        durations = {key: tally.durations for key, tally in self._tallies.items()}
        yield _histogram("run_duration_seconds", "How long the last attempts of finished runs took.", durations)

    def _of_unfinished_runs(self) -> Iterator[Metric]:
        running = Counter(run.job_key for run in self._runs if run.phase != Phase.QUEUED)
        yield _gauge("runs_running", "Runs that are starting, running or stopping.", running.items())
        # A request may name any job, and must not make series for it.
        queued = Counter(run.job_key for run in self._runs if run.waiting)
        yield _gauge("runs_queued", "Admitted runs that wait.", queued.items())
        doubted = Counter(run.job_key for run in self._runs if run.current and run.reason == Reason.NO_EVIDENCE)
        doubted.update(hold.job for hold in self._holds if hold.worker and hold.worker.doubt)
        yield _gauge("holds_without_evidence", "Holds whose work cannot be seen to run or to stop.", doubted.items())
        ages = self._oldest((hold.job, hold.since) for hold in self._holds)
        yield _gauge("oldest_hold_age_seconds", "The age of the oldest hold.", ages.items())

    def _of_statuses(self) -> Iterator[Metric]:
        """Statuses outlive the operator, so these are right after a restart."""
        for name, meaning, read in (
            ("last_success_timestamp_seconds", "When a run last succeeded.", _last_success),
            ("consecutive_failures", "Failures since the last success, of the last ten results.", _failures_in_a_row),
            (
                "slice_lag_seconds",
                "How far the watermark is behind the last slice that is due.",
                lambda job: job.status.get("slices", {}).get("lagSeconds"),
            ),
            (
                "message_backlog",
                "Messages in the job's topic that no run has taken.",
                lambda job: job.status.get("messages", {}).get("backlog"),
            ),
            ("job_suspended", "1 for a suspended job.", lambda job: job.status.get("state") == "Suspended" or None),
            ("job_invalid", "1 for an invalid job.", lambda job: job.status.get("state") == "Invalid" or None),
        ):
            yield _gauge(name, meaning, ((key, read(job)) for key, job in self._jobs.items()))

    def _oldest(self, times: Iterable[tuple[JobKey, datetime]]) -> dict[JobKey, float]:
        ages: dict[JobKey, float] = {}
        for key, time in times:
            ages[key] = max(ages.get(key, 0), (self._now - time).total_seconds())
        return ages
