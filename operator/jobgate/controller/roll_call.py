"""The wait for workers to report their runs, when the store may have lost some."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from jobgate.core.ledger import AwaitedJob
from jobgate.core.records import Run
from jobgate.core.rules import LabelledJob
from jobgate.core.workers import Worker

# Once one worker has got through, the others will have within a heartbeat or two.
_AFTER_FIRST_CONTACT = timedelta(seconds=3)
_LOOK_AGAIN = timedelta(seconds=1)


class RollCall:
    def __init__(self, length: timedelta, now: Callable[[], datetime]) -> None:
        self.recorded_jobs: set[LabelledJob] = set()
        """The jobs that workers or their records had when it began. Their definitions may have changed or gone."""
        self.number = 0
        """Counts up each time that it begins."""
        self._length, self._now = length, now
        self._unheard: set[str] = set()
        self._heard: set[str] = set()
        self._under_way: list[tuple[str, datetime]] = []
        self._first_contact: datetime | None = None
        self._end: datetime | None = None

    def begin(self, workers: Collection[Worker], on_record: Iterable[Run], inherited: Iterable[AwaitedJob]) -> None:
        self.number += 1
        self.recorded_jobs = {
            *(self.recorded_jobs if self._end else ()),
            *((each.job, frozenset(each.labels.items())) for each in inherited),
            *((run.job_key, frozenset(run.labels.items())) for run in on_record),
            *((job, frozenset()) for each in workers for job in each.job_keys),
        }
        self._unheard, self._heard = {each.key for each in workers}, set()
        self._first_contact, self._end = None, self._now() + self._length

    def awaited(self) -> list[AwaitedJob]:
        # Not `until`, which would close a roll call that is about to be resumed.
        jobs = self.recorded_jobs if self._end else ()
        return [AwaitedJob(job=job, labels=dict(labels)) for job, labels in jobs]

    def resume(self) -> None:
        """After a time in which nobody could answer, those who have not get their full time again."""
        if self._end:
            self._end = self._now() + self._length
            self._first_contact = self._first_contact and self._now()

    @contextmanager
    def hearing(self, worker_key: str) -> Iterator[None]:
        """An answer that came in time is waited for, however long the store takes over it."""
        self._under_way.append(answer := (worker_key, self._now()))
        try:
            yield
        finally:
            self._under_way.remove(answer)

    def answered(self, worker_key: str) -> None:
        if self._end:
            self._heard.add(worker_key)
            self._unheard.discard(worker_key)
            self._first_contact = self._first_contact or self._now()

    def missed(self, worker_key: str) -> None:
        """The worker tried to answer, but the store was away or needs to be told more."""
        if self._end and worker_key not in self._heard:
            self._unheard.add(worker_key)
            self.resume()

    def until(self) -> datetime | None:
        end = self._end
        if end and self._first_contact and not self._unheard:
            end = min(end, self._first_contact + _AFTER_FIRST_CONTACT)
        if end and end <= self._now():
            if any(since < end and key not in self._heard for key, since in self._under_way):
                return self._now() + _LOOK_AGAIN
            self._end = end = None
        return end
