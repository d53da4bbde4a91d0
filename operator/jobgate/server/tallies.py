"""What each job's runs have done since this replica began to lead."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

from cachetools import TTLCache

from jobgate.controller.manager import Manager
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import Phase

# Few, since each is a series for every job that has run.
BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, math.inf)
# Longer than a write can take.
_NEWS = timedelta(minutes=1)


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
