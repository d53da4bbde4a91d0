"""When a schedule fires, and what becomes of the ticks that are owed.

The id of each record, for a run or for a range of skipped ticks, comes from the first tick that has no record. The
cursor then moves to the last tick of the stored record. So no tick is missed or repeated, even with crashes or two
operators. Only an edit moves a cursor back, and only if it is ahead of the clock. The repeated ticks get new ids.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from jobgate.core.model.cursors import TickCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Outcome, Run
from jobgate.core.run import lifecycle
from jobgate.core.run.lifecycle import CLOCK_SKEW
from jobgate.core.triggers import drafts
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.cron import parse_cron
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from jobgate.resources.triggers import CatchUp, Schedule, ScheduleStatus

# With catchUp: None, a tick that is later than this counts as missed.
ON_TIME = timedelta(seconds=60)
_SECOND = timedelta(seconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COUNTED = 100


def next_tick(schedule: Schedule, after: datetime) -> datetime | None:
    if schedule.start:
        after = max(after, schedule.start - _SECOND)
    if schedule.every:
        anchor = schedule.start or _EPOCH
        tick: datetime | None = anchor + ((after - anchor) // schedule.every + 1) * schedule.every
    else:
        tick = parse_cron(schedule.cron or "").after(after, schedule.time_zone)
    return tick if tick and not (schedule.end and tick >= schedule.end) else None


def last_tick(schedule: Schedule, known: datetime, through: datetime) -> datetime:
    """The last tick up to `through`, given an earlier one. It uses bisection, so a year takes about 25 steps."""
    while (following := next_tick(schedule, known)) and following <= through:
        known = following
        middle = known + (through - known) / 2
        if (later := next_tick(schedule, middle)) and later <= through:
            known = later
        else:
            through = middle
    return known


def jitter(job_key: JobKey, schedule: Schedule) -> timedelta:
    seconds = int(schedule.jitter.total_seconds()) if schedule.jitter else 0
    digest = int.from_bytes(hashlib.sha256(job_key.encode()).digest()[:8])
    return timedelta(seconds=digest % seconds if seconds else 0)


def describe(schedule: Schedule) -> str:
    if schedule.every:
        return f"Every {format_duration(schedule.every)}"
    cron = parse_cron(schedule.cron or "")
    either = " (either day field is enough)" if cron.either_day else ""
    return f"{cron.words}{either}, {schedule.time_zone}"


def same_times(one: Schedule, other: Schedule) -> bool:
    fields = ("cron", "every", "time_zone", "start", "end")
    return all(getattr(one, field) == getattr(other, field) for field in fields)


def _postponed_to(cursor: TickCursor, new: Schedule | None) -> datetime | None:
    """The new start, if the only change is that the schedule starts later."""
    old = cursor.schedule
    # With `every`, the start also sets the times of the ticks. So a new start before the cursor changes the ticks.
    starts = [old.start, cursor.through if old.every else None]
    later = new and new.start and all(each < new.start for each in starts if each)
    return new.start if new and later and same_times(old.but(start=new.start), new) else None


def tick_id(job_key: JobKey, tick: datetime, rewound_from: Iterable[datetime] = ()) -> str:
    return drafts.run_id(job_key, "tick", format_time(tick), *("again" for each in rewound_from if tick <= each))


def tick_run(job: JobDefinition, tick: datetime, now: datetime, rewound_from: Iterable[datetime] = ()) -> Run:
    return drafts.draft(job, "Schedule", tick_id(job.key, tick, rewound_from), tick, now, scheduled_time=tick)


def _skipped(job: JobDefinition, cursor: TickCursor, first: datetime, last: datetime, why: str, now: datetime) -> Run:
    count, tick = 1, first
    while count <= _COUNTED and (following := next_tick(cursor.schedule, tick)) and following <= last:
        count, tick = count + 1, following
    number = count if count <= _COUNTED else f"more than {_COUNTED}"
    many = f"{number} ticks from {format_time(first)} to {format_time(last)}"
    message = f"skipped {many if count > 1 else f'the tick at {format_time(first)}'}: {why}"
    outcome = Outcome(phase=Phase.SKIPPED, reason=Reason.TICKS_SKIPPED, message=message)
    return lifecycle.finish(tick_run(job, first, now, cursor.rewound_from), outcome, now).but(skipped_through=last)


def moved_past(cursor: TickCursor, record: Run) -> TickCursor:
    last = record.skipped_through or record.scheduled_time
    return cursor.but(through=last, last_tick=last)


class Alignment(NamedTuple):
    cursor: TickCursor | None
    skipped: Run | None = None
    """Store this, move past it, and align again."""


def align(cursor: TickCursor | None, job: JobDefinition, now: datetime) -> Alignment:
    """Updates the cursor to match the definition. A new schedule owes no ticks from before it was seen."""
    schedule, meta = job.spec.schedule if job.spec else None, job.meta
    if cursor is None:
        if schedule is None:
            return Alignment(None)
        # If the store was wiped, the job's status still has the last tick.
        shown = job.status.get("schedule", {}).get("lastTime")
        last = datetime.fromisoformat(shown) if shown else None
        start = last or (meta.created_at if meta.generation == 1 else now)
        new = TickCursor(through=start, last_tick=last, schedule=schedule, job_uid=meta.uid, generation=meta.generation)
        return Alignment(new)

    recreated = cursor.job_uid != meta.uid
    if recreated or schedule is None or not same_times(cursor.schedule, schedule):
        change = meta.created_at if recreated and meta.generation == 1 else now
        why = "the JobDefinition was deleted" if recreated else "the schedule was changed"
        # Ticks from the new start on stay owed, so that a job can take over from another job at an exact tick.
        if not recreated and (postponed := _postponed_to(cursor, schedule)):
            change, why = min(now, postponed - _SECOND), f"the schedule now starts at {format_time(postponed)}"
        if (first := next_tick(cursor.schedule, cursor.through)) and first <= change:
            return Alignment(cursor, _skipped(job, cursor, first, last_tick(cursor.schedule, first, change), why, now))
        cursor = cursor.but(through=max(cursor.through, change))
    if schedule is None:
        return Alignment(None)
    if cursor.schedule == schedule and not recreated:
        return Alignment(cursor)
    cursor = cursor.but(schedule=schedule, job_uid=meta.uid, generation=meta.generation)
    if passed_over(cursor, now):
        cursor = cursor.but(through=now, last_tick=None, rewound_from=[*cursor.rewound_from, cursor.through])
    return Alignment(cursor)


def passed_over(cursor: TickCursor, now: datetime) -> datetime | None:
    """The next tick, if it will not run because a clock that was ahead has already moved the cursor past it."""
    tick = next_tick(cursor.schedule, now) if cursor.through > now + CLOCK_SKEW else None
    return tick if tick and tick <= cursor.through else None


class Owed(NamedTuple):
    skipped: Run | None
    run: Run | None
    newest: datetime


def owed(cursor: TickCursor, job: JobDefinition, now: datetime, refused_through: datetime | None = None) -> Owed | None:
    """What to store once the job can take a run. `refused_through` is the newest tick at which it could not."""
    schedule = cursor.schedule
    clock = now - jitter(job.key, schedule)
    first = next_tick(schedule, cursor.through)
    if first is None or first > clock:
        return None
    newest = last_tick(schedule, first, clock)

    limits = [schedule.starting_deadline, ON_TIME if schedule.catch_up == CatchUp.NONE else None]
    cutoffs = [(clock - limit - _SECOND, f"more than {format_duration(limit)} late") for limit in limits if limit]
    if schedule.catch_up != CatchUp.ALL:
        cutoffs.append((newest - _SECOND, f"a newer tick was due (catchUp: {schedule.catch_up})"))
    if schedule.catch_up == CatchUp.NONE and refused_through:
        cutoffs.append((refused_through, "the job was busy or paused (catchUp: None)"))
    cutoff, why = max(cutoffs, default=(cursor.through, ""))
    if cutoff < first:
        return Owed(None, tick_run(job, first, now, cursor.rewound_from), newest)

    last = last_tick(schedule, first, cutoff)
    following = next_tick(schedule, last) if last < newest else None
    run = tick_run(job, following, now, cursor.rewound_from) if following else None
    return Owed(_skipped(job, cursor, first, last, why, now), run, newest)


def next_due(schedule: Schedule, job_key: JobKey, now: datetime) -> datetime | None:
    delay = jitter(job_key, schedule)
    tick = next_tick(schedule, now - delay)
    return tick and tick + delay


def status(cursor: TickCursor, job_key: JobKey, now: datetime) -> ScheduleStatus:
    first, delay = next_tick(cursor.schedule, cursor.through), jitter(job_key, cursor.schedule)
    return ScheduleStatus(
        description=describe(cursor.schedule),
        next_time=next_due(cursor.schedule, job_key, max(now, cursor.through + delay)),
        last_time=cursor.last_tick,
        owed_since=first if first and first + delay + _SECOND <= now else None,
    )
