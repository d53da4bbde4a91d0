"""The metrics of each job. Most are computed during a scrape, so that an idle job takes no memory."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import accumulate, takewhile
from typing import TypeVar

from cachetools import TTLCache
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from jobgate.controller.manager import Manager
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.status import ready_condition
from jobgate.core.triggers.schedule import lateness
from jobgate.resources.base import Json
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, Phase

K = TypeVar("K")

# There are few buckets, because each is a series for every job that has run.
_BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, math.inf)
# Longer than a write can take.
_RECENT = timedelta(minutes=1)
_JOBS_AT_ONCE = 500
_LABELS = ["namespace", "job_name"]
# A key is never a label, because users choose its values and there is no limit to their number.
_JOB_HOLD_LABELS = ["namespace", "type", "job_name", "constraint"]
# These counters start at zero, because Prometheus's increase() misses the first increment of a new series.
_FROM_ZERO = dict.fromkeys((Phase.SUCCEEDED, *FAILURES), 0)
_BOUNDS = [floatToGoString(bound) for bound in _BUCKETS]  # type: ignore[no-untyped-call]


@dataclass(slots=True)
class Distribution:
    counts: list[int] = field(default_factory=lambda: [0] * len(_BUCKETS))
    total: float = 0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.total += max(seconds, 0)


@dataclass(slots=True)
class Tally:
    finished: Counter[Phase] = field(default_factory=Counter)
    waits: Distribution = field(default_factory=Distribution)
    durations: Distribution = field(default_factory=Distribution)


class Tallies:
    """Counts the runs of each job since this replica became the leader. A job has no entry until it runs."""

    def __init__(self, manager: Manager) -> None:
        self.by_job = defaultdict[ObjectKey, Tally](Tally)
        self._manager, self._began = manager, manager.now()
        self._counted = TTLCache[str, None](math.inf, 2 * _RECENT.total_seconds(), lambda: manager.now().timestamp())
        manager.records.listeners.append(self._record_changed)
        manager.cache.jobs.listeners.append(self._job_changed)

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        if old and not new:
            self.by_job.pop(old.meta.key, None)

    def _record_changed(self, old: Run | None, run: Run) -> None:
        if run.job_key not in self._manager.cache.jobs.items:
            return
        if old and old.queued_at and _last_started(run) > _last_started(old):
            self.by_job[run.job_key].waits.observe((run.attempts[-1].bound_at - old.queued_at).total_seconds())
        if self._has_just_finished(old, run):
            self._counted[run.id] = None
            self.by_job[run.job_key].finished[run.phase] += 1
            if run.seconds is not None:
                self.by_job[run.job_key].durations.observe(run.seconds)

    def _has_just_finished(self, old: Run | None, run: Run) -> bool:
        if not run.phase.final or run.id in self._counted:
            return False
        if old:
            return not old.phase.final
        # A rejection is finished when it is created. Only its time shows that it is new, and not an old record.
        return run.sorted_at >= max(self._began, self._manager.now() - _RECENT)


def _last_started(run: Run) -> int:
    return max((attempt.launch for attempt in run.attempts if attempt.started_at), default=0)


def gauge(name: str, meaning: str, labels: list[str], samples: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"jobgate_{name}", meaning, labels=labels)
    for label_values, value in samples:
        family.add_metric(label_values, value)
    return family


def _job_gauge(name: str, meaning: str, values: Iterable[tuple[ObjectKey, float | None]]) -> Metric:
    samples = (([key.namespace, key.name], value) for key, value in values if value is not None)
    return gauge(name, meaning, _LABELS, samples)


def _histogram(name: str, meaning: str, distributions: Mapping[ObjectKey, Distribution]) -> Metric:
    family = HistogramMetricFamily(f"jobgate_{name}", meaning, labels=_LABELS)
    for key, distribution in distributions.items():
        if any(counts := list(distribution.counts)):
            buckets = list(zip(_BOUNDS, accumulate(counts), strict=True))
            family.add_metric([key.namespace, key.name], buckets, distribution.total)
    return family


def _last_success(status: Json) -> float | None:
    time = status.get("lastSuccessAt")
    return datetime.fromisoformat(time).timestamp() if time else None


def _late_for(now: datetime, status: Json) -> float | None:
    since = status.get("late", {}).get("since")
    return max(0, (now - datetime.fromisoformat(since)).total_seconds()) if since else None


def _failures_in_a_row(status: Json) -> int | None:
    since_success = takewhile(lambda result: result != Phase.SUCCEEDED, status.get("recent", ()))
    return sum(result in FAILURES for result in since_success) or None


def _not_enforced(status: Json) -> int | None:
    return 1 if ready_condition(status).get("reason") == Reason.NOT_ENFORCED else None


def _job_hold_labels(run: Run) -> tuple[str, ...]:
    spec = run.hold
    assert spec
    if spec.after_failure:
        return run.namespace, "AfterFailure", spec.after_failure.job, ""
    return run.namespace, "Process" if spec.process else "Manual", "", spec.constraint or spec.cluster_constraint or ""


class JobMetrics:
    """Copies its data when it is created, so that another thread can collect while the controller keeps running."""

    def __init__(self, manager: Manager, tallies: Tallies) -> None:
        self._now = manager.now()
        self._jobs = dict(manager.cache.jobs.items)
        active = manager.records.active
        self._runs = [run for run in active.values() if not run.hold]
        self._job_holds = [run for run in active.values() if run.hold and run.current]
        self._failed_messages = manager.pruner.failed_messages
        self._tallies = dict(tallies.by_job)
        of_job_holds = {run.id for run in active.values() if run.hold}
        self._holds = [hold for hold in manager.semaphore.holds() if hold.places and hold.run not in of_job_holds]

    def collect(self) -> Iterator[Metric]:
        yield from self._of_tallies()
        yield from self._of_unfinished_runs()
        yield from self._of_holds()
        yield from self._of_job_holds()
        yield from self._of_statuses()
        late = lateness(self._jobs, self._runs, self._now)
        yield _job_gauge("tick_lateness_seconds", "How long the oldest tick has waited to start.", late.items())
        # These are labelled by topic, because failed messages remain after their job is deleted.
        meaning = "Messages in failed batches, which wait for a rerun or a discard."
        yield gauge("failed_messages", meaning, ["namespace", "topic"], self._failed_messages.items())

    def _of_tallies(self) -> Iterator[Metric]:
        # Every job has these samples, so they come in parts.
        keys = list(self._jobs)
        for first in range(0, max(len(keys), 1), _JOBS_AT_ONCE):
            finished = CounterMetricFamily("jobgate_runs_finished", "Runs that ended.", labels=[*_LABELS, "result"])
            for key in keys[first : first + _JOBS_AT_ONCE]:
                tally = self._tallies.get(key)
                for result, count in (_FROM_ZERO | dict(tally.finished) if tally else _FROM_ZERO).items():
                    finished.add_metric([key.namespace, key.name, str(result)], count)
            yield finished
        waits = {key: tally.waits for key, tally in self._tallies.items()}
        yield _histogram("queue_wait_seconds", "How long attempts waited to be launched.", waits)
        durations = {key: tally.durations for key, tally in self._tallies.items()}
        yield _histogram("run_duration_seconds", "How long the last attempts of finished runs took.", durations)

    def _of_unfinished_runs(self) -> Iterator[Metric]:
        running = Counter(run.job_key for run in self._runs if run.phase != Phase.QUEUED)
        yield _job_gauge("runs_running", "Runs that are starting, running or stopping.", running.items())
        # Count only admitted runs. A request can name a job that does not exist, and that must not create a series.
        queued = Counter(run.job_key for run in self._runs if run.waiting)
        yield _job_gauge("runs_queued", "Admitted runs that wait.", queued.items())

    def _of_holds(self) -> Iterator[Metric]:
        """A person's JobHold has the job name hold:CONSTRAINT here, so that it raises the same alerts as a run."""
        taken = [run for run in self._job_holds if run.hold and not run.hold.after_failure]
        holding = (run for run in self._runs + taken if run.current and not run.awaits_result)
        doubted = Counter(run.job_key for run in holding if run.reason == Reason.NO_EVIDENCE)
        doubted.update(hold.job for hold in self._holds if hold.worker and hold.worker.doubt)
        yield _job_gauge("holds_without_evidence", "Holds whose work may or may not have stopped.", doubted.items())
        starts = [(hold.job, hold.since) for hold in self._holds]
        starts += [(run.job_key, run.attempts[-1].bound_at) for run in taken]
        yield _job_gauge("oldest_hold_age_seconds", "The age of the oldest hold.", self._oldest(starts).items())

    def _of_job_holds(self) -> Iterator[Metric]:
        starts = [(_job_hold_labels(run), run.attempts[-1].bound_at) for run in self._job_holds]
        counts = Counter(labels for labels, _ in starts)
        yield gauge("job_holds", "JobHolds that are given.", _JOB_HOLD_LABELS, counts.items())
        meaning = "The age of the oldest JobHold that is given."
        yield gauge("oldest_job_hold_age_seconds", meaning, _JOB_HOLD_LABELS, self._oldest(starts).items())

    def _oldest(self, starts: Iterable[tuple[K, datetime]]) -> dict[K, float]:
        ages: dict[K, float] = {}
        for group, since in starts:
            ages[group] = max(ages.get(group, 0), (self._now - since).total_seconds())
        return ages

    def _of_statuses(self) -> Iterator[Metric]:
        """Kubernetes stores the statuses, so these metrics are correct after a restart of the operator."""

        def of_status(name: str, meaning: str, read: Callable[[Json], float | None]) -> Metric:
            return _job_gauge(name, meaning, ((key, read(job.status)) for key, job in self._jobs.items()))

        yield of_status("last_success_timestamp_seconds", "When a run last succeeded.", _last_success)
        meaning = "Failures since the last success, among the last ten results."
        yield of_status("consecutive_failures", meaning, _failures_in_a_row)
        meaning = "How far the watermark is behind the last slice that is due."
        yield of_status("slice_lag_seconds", meaning, lambda status: status.get("slices", {}).get("lagSeconds"))
        meaning = "Messages in the job's topic that no run has taken."
        yield of_status("message_backlog", meaning, lambda status: status.get("messages", {}).get("backlog"))
        meaning = "Slices that the cursor has passed, and that wait because of a parent's gap or repair."
        yield of_status("slices_waiting", meaning, lambda status: status.get("slices", {}).get("waiting") or None)
        meaning = "Events for the job that no run has taken."
        yield of_status("event_backlog", meaning, lambda status: status.get("events", {}).get("backlog"))
        yield of_status("job_late_seconds", "How long the job has been late.", partial(_late_for, self._now))
        meaning = "1 for a suspended job."
        yield of_status("job_suspended", meaning, lambda status: 1 if status.get("state") == "Suspended" else None)
        meaning = "1 for an invalid job."
        yield of_status("job_invalid", meaning, lambda status: 1 if status.get("state") == "Invalid" else None)
        yield of_status("job_not_enforced", "1 for a job whose existing work can start without waiting.", _not_enforced)
