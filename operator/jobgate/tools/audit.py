"""Checks a reading of the records and the holds against the promises.

A reading is not taken in one instant, so what moved during it can look wrong. Believe only what two readings agree on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import dropwhile, pairwise
from typing import Literal, NamedTuple

from jobgate.core.model.objects import Constraint, JobDefinition, JobRun
from jobgate.core.model.records import Run, key_of
from jobgate.core.triggers import drafts, ticks
from jobgate.protocol.runs import HoldBody
from jobgate.resources.base import Json, Model, format_time
from jobgate.resources.reasons import Reason

Check = Literal["Overlap", "StartedTwice", "LeakedHold", "NoHold", "NoRecord", "Gap", "Repeat"]

_ADMISSION_TIME = timedelta(minutes=1)
_NEVER = datetime.max.replace(tzinfo=UTC)


class Violation(Model):
    check: Check
    job: str
    """namespace/name"""
    run_id: str
    message: str


@dataclass(frozen=True)
class Reading:
    now: datetime
    """When the reading ended."""
    since: datetime
    """Records that finished before this may be left out, except those of the holds and JobRuns."""
    runs: Mapping[str, Run]
    holds: Sequence[HoldBody]
    jobs: Mapping[str, JobDefinition]
    constraints: Sequence[Constraint]
    requests: Sequence[JobRun]
    edited: Mapping[str, datetime]
    """By UID: since when each job and constraint has been as it is now."""
    skew: timedelta
    """How far two clocks may differ."""

    def settled_at(self, rule: JobDefinition | Constraint) -> datetime:
        # Kubernetes rounds its times down to the second.
        return self.edited[rule.meta.uid] + timedelta(seconds=1) + self.skew

    def kept_from(self, job: JobDefinition) -> datetime:
        """No record that is younger can have been pruned."""
        assert job.spec
        return max(self.settled_at(job), self.now - job.spec.history.records + self.skew)


def last_edit(raw: Json) -> datetime:
    meta = raw["metadata"]
    edits = [each["time"] for each in meta.get("managedFields", []) if "time" in each and not each.get("subresource")]
    return max(map(datetime.fromisoformat, [meta["creationTimestamp"], *edits]))


def check(reading: Reading) -> list[Violation]:
    checks = (_overlaps, _double_starts, _leaked_holds, _missing_holds, _missing_records, _broken_ticks, _broken_slices)
    return [violation for each in checks for violation in each(reading)]


def confirmed(first: Iterable[Violation], second: Iterable[Violation]) -> list[Violation]:
    suspects = {(each.check, each.run_id) for each in first}
    return [each for each in second if (each.check, each.run_id) in suspects]


def _violation(check: Check, run: Run, message: str) -> Violation:
    return Violation(check=check, job=run.job_key, run_id=run.id, message=f"{run.name} {message}")


def _by_job(runs: Iterable[Run]) -> dict[str, list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.job_key].append(run)
    return grouped


class _Stay(NamedTuple):
    """A time during which an attempt surely had its hold."""

    start: datetime
    end: datetime
    granted_ms: int
    run: Run


def _stays(runs: Iterable[Run], skew: timedelta) -> list[_Stay]:
    stays = (
        _Stay(each.bound_at, each.finished_at - skew if each.finished_at else _NEVER, each.token, run)
        for run in runs
        for each in run.attempts
        # Its end is when a restore was noticed, and not when it stopped.
        if not (each.outcome and each.outcome.reason == Reason.RECORD_LOST)
    )
    return sorted(stays, key=lambda stay: stay.start)


def _crowding(stays: Iterable[_Stay], since: datetime, limit: int | None, rule: str) -> Iterator[Violation]:
    """With no limit, two different jobs must not meet. What was granted before `since` broke no rule."""
    present: list[_Stay] = []
    for stay in stays:
        present = [each for each in present if each.end > stay.start]
        rivals = [each.run for each in present if limit or each.run.job_key != stay.run.job_key]
        if len(rivals) >= (limit or 1) and stay.granted_ms > since.timestamp() * 1000:
            others = ", ".join(each.name for each in rivals[:3]) + (" and more" if rivals[3:] else "")
            yield _violation("Overlap", stay.run, f"began at {format_time(stay.start)} beside {others}, against {rule}")
        present.append(stay)


def _overlaps(reading: Reading) -> Iterator[Violation]:
    for key, runs in _by_job(reading.runs.values()).items():
        if (job := reading.jobs.get(key)) and job.spec:
            limit, stays = job.spec.max_concurrent, _stays(runs, reading.skew)
            yield from _crowding(stays, reading.settled_at(job), limit, f"maxConcurrent: {limit}")
    stays = _stays(reading.runs.values(), reading.skew)
    for constraint in reading.constraints:
        if constraint.problem is None:
            members = (each for each in stays if constraint.covers(each.run.job_key, each.run.labels))
            yield from _crowding(members, reading.settled_at(constraint), constraint.spec.max_running, constraint.title)


def _double_starts(reading: Reading) -> Iterator[Violation]:
    for run in reading.runs.values():
        for earlier, later in pairwise(run.attempts):
            if later.number <= earlier.number or later.launch <= earlier.launch:
                yield _violation("StartedTwice", run, f"started attempt {later.number} twice")
            elif earlier.finished_at is None:
                yield _violation("StartedTwice", run, f"started again before attempt {earlier.number} had ended")


def _leaked_holds(reading: Reading) -> Iterator[Violation]:
    for hold in reading.holds:
        if hold.worker:
            continue  # The worker may still be at work, whatever the records say.
        run = reading.runs.get(hold.run)
        if run is None:
            yield Violation(check="LeakedHold", job=hold.job, run_id=hold.run, message=f"{hold.name} has no record")
        elif run.is_closed(hold.launch) and not (run.keeps_hold and run.current is None):
            yield _violation("LeakedHold", run, f"is {run.phase}, and still has the hold of launch {hold.launch}")


def _missing_holds(reading: Reading) -> Iterator[Violation]:
    held = {(hold.run, hold.launch) for hold in reading.holds}
    for run in reading.runs.values():
        if run.current and (run.id, run.current.launch) not in held:
            yield _violation("NoHold", run, f"is {run.phase} with no hold")


def is_owed_a_record(request: JobRun, reading: Reading) -> bool:
    if not request.phase.final:
        return request.meta.created_at + _ADMISSION_TIME < reading.now
    job, ended = reading.jobs.get(request.job_key), request.status.get("finishedAt")
    if job is None or job.spec is None or ended is None or request.status.get("reason") == Reason.RESTORED:
        return False
    return datetime.fromisoformat(ended) > max(reading.since, reading.kept_from(job))


def _missing_records(reading: Reading) -> Iterator[Violation]:
    for request in reading.requests:
        if request.run_id not in reading.runs and is_owed_a_record(request, reading):
            message = f"JobRun {request.meta.name} has no record"
            yield Violation(check="NoRecord", job=request.job_key, run_id=request.run_id, message=message)


def _unbroken(runs: Iterable[Run], job: JobDefinition, reading: Reading) -> Iterator[Run]:
    """Those from which on every record must be in the reading, and made under the job's present spec."""
    horizon = max(reading.since + reading.skew, reading.kept_from(job))
    # A skipped stretch may close an earlier schedule, however late it was written.
    return dropwhile(lambda run: run.created_at <= horizon or run.skipped_through is not None, runs)


def _chains(reading: Reading, wanted: Callable[[Run], object]) -> Iterator[tuple[JobDefinition, list[Run]]]:
    for key, runs in _by_job(filter(wanted, reading.runs.values())).items():
        if (job := reading.jobs.get(key)) and job.spec:
            yield job, sorted(runs, key=lambda run: _covered(run)[0])


def _covered(run: Run) -> tuple[datetime, datetime]:
    if run.slice:
        return run.slice
    assert run.scheduled_time
    return run.scheduled_time, run.skipped_through or run.scheduled_time


def _is_first_record_of_tick(run: Run) -> bool:
    """Ticks come again on purpose when an edit moves back a cursor that is ahead of the clock."""
    tick = run.scheduled_time if run.trigger == "Schedule" else None
    return tick is not None and run.id == ticks.tick_id(run.job_key, tick)


def _has_record_of_tick(reading: Reading, job: JobDefinition, tick: datetime) -> bool:
    runs = (run for run in reading.runs.values() if run.job_key == job.meta.key and run.trigger == "Schedule")
    return any(_covered(run)[0] <= tick <= _covered(run)[1] for run in runs if run.scheduled_time)


def _broken_ticks(reading: Reading) -> Iterator[Violation]:
    for job, runs in _chains(reading, _is_first_record_of_tick):
        for earlier, later in pairwise(runs):
            if (tick := _covered(later)[0]) <= _covered(earlier)[1]:
                yield _violation("Repeat", later, f"and {earlier.name} both have the tick at {format_time(tick)}")
        if job.spec and (schedule := job.spec.schedule):
            for earlier, later in pairwise(_unbroken(runs, job, reading)):
                due = ticks.next_tick(schedule, _covered(earlier)[1])
                if due and due < _covered(later)[0] and not _has_record_of_tick(reading, job, due):
                    yield _violation("Gap", later, f"follows the tick at {format_time(due)}, which has no record")


def _is_of_unmoved_cursor(run: Run, job: JobDefinition) -> bool:
    """Moving a cursor skips or repeats slices on purpose. It shows only in the ids of the records that follow."""
    return run.id == drafts.run_id(job.meta.key, "slice", "", format_time(_covered(run)[0]))


def _is_live_slice(run: Run) -> bool:
    return run.trigger == "Slice" and run.slice is not None


def _broken_slices(reading: Reading) -> Iterator[Violation]:
    for job, runs in _chains(reading, _is_live_slice):
        unmoved = (run for run in runs if _is_of_unmoved_cursor(run, job))
        for earlier, later in pairwise(_unbroken(unmoved, job, reading)):
            end, start = _covered(earlier)[1], _covered(later)[0]
            if end < start:
                yield _violation("Gap", later, f"leaves {format_time(end)} to {format_time(start)} with no record")
            elif start < end:
                yield _violation("Repeat", later, f"and {earlier.name} both have {format_time(start)}")


def unrecorded_work(reading: Reading) -> dict[str, list[str]]:
    """By worker, as namespace/id, the jobs that it holds with no record to check the hold against."""
    jobs = defaultdict(set)
    for hold in reading.holds:
        if hold.worker:
            namespace, _, job = hold.job.partition("/")
            jobs[key_of(namespace, hold.worker)].add(job)
    return {worker: sorted(jobs[worker]) for worker in sorted(jobs)}


def moved_cursors(reading: Reading) -> list[str]:
    """The jobs with slices that cannot be checked."""
    chains = _chains(reading, _is_live_slice)
    return sorted(job.meta.key for job, runs in chains if not all(_is_of_unmoved_cursor(run, job) for run in runs))
