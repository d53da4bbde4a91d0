"""The trigger of a job that has `schedule`. ticks.py has the arithmetic."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import pairwise

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Outcome, Run
from jobgate.core.run.lifecycle import Deadline
from jobgate.core.triggers import ticks
from jobgate.core.triggers.base import BrokenSequence, CursorAhead, Trigger, consecutive, unsaved_cursor
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from jobgate.resources.triggers import Schedule


def _schedule(job: JobDefinition) -> Schedule:
    assert job.spec and job.spec.schedule
    return job.spec.schedule


class ScheduleTrigger(Trigger):
    names = ("Schedule",)

    def is_set(self, spec: JobSpec) -> bool:
        return spec.schedule is not None

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        schedule, shown = _schedule(job), cursors.ticks and ticks.status(cursors.ticks, job.key, now)
        if shown and view.state == "Suspended":
            shown = shown.but(next_time=None)
        trigger = schedule.cron or f"every {format_duration(schedule.every or timedelta(0))}"
        return view.but(trigger=trigger, schedule=shown)

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        due = ticks.next_due(_schedule(job), job.key, now)
        return f"its next tick is at {format_time(due)}" if due else "its schedule has no more ticks"

    def may_be_due_at(self, job: JobDefinition, now: datetime) -> datetime | None:
        is_current = job.status.get("observedGeneration") == job.meta.generation
        shown = job.status.get("schedule", {}) if is_current else {}
        # Someone else may have written the status, and one job must not keep the others from being woken.
        with suppress(ValueError, ArithmeticError):
            if time := shown.get("owedSince") or shown.get("nextTime"):
                return datetime.fromisoformat(time)
            return ticks.next_due(_schedule(job), job.key, job.meta.created_at)
        return now

    def cursor_ahead(self, job: JobDefinition, cursors: Cursors, now: datetime) -> CursorAhead | None:
        if not (cursors.ticks and (tick := ticks.passed_over(cursors.ticks, now))):
            return None
        # Setting `start` to the next tick counts as an edit, but does not change the times of the ticks.
        patch = f'{{"spec":{{"schedule":{{"start":"{format_time(tick)}"}}}}}}'
        return CursorAhead(
            f"no tick runs until after {format_time(cursors.ticks.through)}, because the schedule reached that time "
            "while a clock was ahead. If the clock is correct now, edit the schedule to resume it",
            f"kubectl patch jobdefinition {job.meta.name} -n {job.meta.namespace} --type merge -p '{patch}'",
        )

    def cursor_problem(self, job: JobDefinition, cursors: Cursors, refusal: str | None) -> str | None:
        return unsaved_cursor(refusal)

    def launch_deadline(self, run: Run) -> Deadline | None:
        schedule = run.spec.schedule
        if not (run.scheduled_time and schedule and schedule.starting_deadline) or run.has_run:
            return None
        limit, due = schedule.starting_deadline, run.scheduled_time + ticks.jitter(run.job_key, schedule)
        message = f"not launched within {format_duration(limit)} of its time: {run.message}"
        skipped = Outcome(phase=Phase.SKIPPED, reason=Reason.STARTING_DEADLINE, message=message)
        return Deadline(due + limit + timedelta(seconds=1), skipped)

    def audit(self, job: JobDefinition, runs: list[Run], complete_from: datetime) -> Iterator[BrokenSequence]:
        of_ticks = sorted((run for run in runs if run.trigger == "Schedule" and run.scheduled_time), key=_first_tick)
        # Ticks are repeated on purpose, with other ids, when an edit moves back a cursor that is ahead of the clock.
        firsts = [run for run in of_ticks if run.id == ticks.tick_id(job.key, _first_tick(run))]
        for earlier, later in pairwise(firsts):
            if (tick := _first_tick(later)) <= _last_tick(earlier):
                yield BrokenSequence("Repeat", later, f"and {earlier.name} both have the tick at {format_time(tick)}")
        for earlier, later in consecutive(firsts, complete_from) if job.spec and job.spec.schedule else ():
            due = ticks.next_tick(_schedule(job), _last_tick(earlier))
            if due and due < _first_tick(later) and not any(_first_tick(r) <= due <= _last_tick(r) for r in of_ticks):
                yield BrokenSequence("Gap", later, f"follows the tick at {format_time(due)}, which has no record")


def _first_tick(run: Run) -> datetime:
    assert run.scheduled_time
    return run.scheduled_time


def _last_tick(run: Run) -> datetime:
    return run.skipped_through or _first_tick(run)


def takes_tick(run: Run, displaced: Collection[Run], siblings: Collection[Run], newest: datetime) -> bool:
    """Whether a tick is admitted now, or stays owed. At most one tick of a job waits, so a long delay costs little."""
    if run.phase.final:
        return run.reason not in (Reason.SUSPENDED, Reason.ALREADY_QUEUED, Reason.QUEUE_FULL)
    if displaced and run.scheduled_time != newest:
        return False
    leaving = {each.id for each in displaced}
    waiting = (each for each in siblings if each.trigger == "Schedule" and each.waiting and not each.has_run)
    return all(each.id in leaving for each in waiting)


def lateness(jobs: Mapping[ObjectKey, JobDefinition], runs: Iterable[Run], now: datetime) -> dict[ObjectKey, float]:
    """By job, the seconds that its oldest tick has waited, either to be admitted or as a queued run."""
    unstarted = (run for run in runs if run.trigger == "Schedule" and not run.started_at and not run.delays)
    due: list[tuple[ObjectKey, datetime | None]] = [(run.job_key, run.scheduled_time) for run in unstarted]
    for key, job in jobs.items():
        if owed := job.status.get("schedule", {}).get("owedSince"):
            due.append((key, datetime.fromisoformat(owed)))
    late: dict[ObjectKey, float] = {}
    for key, time in due:
        if time and (known := jobs.get(key)) and known.spec and known.spec.schedule:
            waited = now - time - ticks.jitter(known.key, known.spec.schedule)
            late[key] = max(late.get(key, 0), waited.total_seconds())
    return late
