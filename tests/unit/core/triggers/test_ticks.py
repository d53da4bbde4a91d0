import random

import pytest

from jobgate.core.triggers import ticks
from jobgate.resources.triggers import Schedule
from tests.unit.triggers import CLOCK_CHANGES, DAY, HOUR, MINUTE, SECOND, T0, at, job

HOURLY = {"cron": "@hourly"}


def follow(cursor, definition, now, refused_through=None):
    """The cursor and the new records, once a job that is free to run has been given all that it is owed."""
    records = []
    while (aligned := ticks.align(cursor, definition, now)).skipped:
        records.append(aligned.skipped)
        cursor = ticks.moved_past(aligned.cursor, aligned.skipped)
    cursor = aligned.cursor
    while cursor and (owed := ticks.owed(cursor, definition, now, refused_through)):
        records += filter(None, (owed.skipped, owed.run))
        cursor = ticks.moved_past(cursor, records[-1])
    return cursor, records


def told(records, unit=HOUR):
    """A run as its time, and a skipped stretch as its first and last."""
    return [
        ((each.scheduled_time - T0) / unit, (each.skipped_through - T0) / unit)
        if each.phase == "Skipped"
        else (each.scheduled_time - T0) / unit
        for each in records
    ]


def new_cursor(schedule):
    return ticks.align(None, job(schedule=schedule), T0).cursor


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        ({"every": "10s"}, "2026-01-01T00:00:09.999", "2026-01-01T00:00:10"),
        ({"every": "10s"}, "2026-01-01T00:00:10", "2026-01-01T00:00:20"),
        ({"every": "7d"}, "2026-01-02", "2026-01-08"),  # The epoch was a Thursday.
        ({"every": "7m", "start": "2026-02-01T00:01:00Z"}, "2026-01-01", "2026-02-01T00:01"),
        ({"every": "7m", "start": "2026-02-01T00:01:00Z"}, "2026-02-01T00:01", "2026-02-01T00:08"),
        ({"cron": "@daily", "start": "2026-02-01T00:00:00Z"}, "2026-01-01", "2026-02-01"),
        ({"cron": "@daily", "end": "2026-01-02T00:00:01Z"}, "2026-01-01", "2026-01-02"),
        ({"cron": "@daily", "end": "2026-01-02T00:00:00Z"}, "2026-01-01", None),
        ({"cron": "@daily", "timeZone": "Asia/Kathmandu"}, "2026-01-01", "2026-01-01T18:15"),
    ],
)
def test_next_tick(schedule, after, expected):
    assert ticks.next_tick(Schedule.model_validate(schedule), at(after)) == (expected and at(expected))


@pytest.mark.parametrize(
    ("options", "late", "expected"),
    [
        ({}, 30 * MINUTE, [(1, 3), 4]),
        ({"catchUp": "All"}, 30 * MINUTE, [1, 2, 3, 4]),
        ({"catchUp": "None"}, 60 * SECOND, [(1, 3), 4]),
        ({"catchUp": "None"}, 61 * SECOND, [(1, 4)]),
        ({"startingDeadline": "10m"}, 10 * MINUTE, [(1, 3), 4]),
        ({"startingDeadline": "10m"}, 11 * MINUTE, [(1, 4)]),
        ({"catchUp": "All", "startingDeadline": "2h"}, 30 * MINUTE, [(1, 2), 3, 4]),
        ({"end": "2026-01-01T03:00:00Z"}, 30 * MINUTE, [(1, 1), 2]),
    ],
)
def test_catching_up_on_four_ticks(options, late, expected):
    _, records = follow(None, job(schedule=HOURLY | options), T0 + 4 * HOUR + late)
    assert told(records) == expected


@pytest.mark.parametrize(("mode", "expected"), [("None", [(1, 1)]), ("Latest", [1]), ("All", [1])])
def test_a_tick_that_found_the_job_busy(mode, expected):
    _, records = follow(None, job(schedule=HOURLY | {"catchUp": mode}), T0 + HOUR + 5 * SECOND, T0 + HOUR)
    assert told(records) == expected


def test_ticks_older_than_the_definition_are_never_owed():
    definition = job(created=T0 + 2.5 * HOUR, schedule=HOURLY | {"catchUp": "All", "start": "2020-01-01T00:00:00Z"})
    assert told(follow(None, definition, T0 + 4 * HOUR)[1]) == [3, 4]


def test_a_wiped_store_goes_on_from_the_status():
    definition = job(schedule=HOURLY | {"catchUp": "All"}, status={"schedule": {"lastTime": "2026-01-01T02:00:00Z"}})
    assert told(follow(None, definition, T0 + 4 * HOUR)[1]) == [3, 4]


@pytest.mark.parametrize("schedule", [{"every": "1s"}, {"cron": "* * * * * *", "timeZone": "Europe/Berlin"}])
def test_a_year_of_seconds_takes_few_steps_and_two_records(schedule, monkeypatch):
    steps, real = [], ticks.next_tick
    monkeypatch.setattr(ticks, "next_tick", lambda *arguments: steps.append(1) or real(*arguments))
    _, records = follow(None, job(schedule=schedule), T0 + 365 * DAY)
    assert told(records, SECOND) == [(1, 31_535_999), 31_536_000]
    assert "more than 100 ticks" in records[0].message
    assert len(steps) < 300


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"schedule": {"cron": "15 * * * *"}}, [(1, 3)]),
        ({"schedule": HOURLY | {"timeZone": "Asia/Kolkata"}}, [(1, 3)]),
        ({}, [(1, 3)]),
        ({"schedule": HOURLY | {"catchUp": "All"}}, [1, 2, 3]),
        ({"schedule": HOURLY | {"catchUp": "All", "start": "2026-01-01T02:00:00Z"}}, [(1, 1), 2, 3]),
        ({"schedule": HOURLY | {"catchUp": "All", "start": "2020-01-01T00:00:00Z"}}, [1, 2, 3]),
        ({"schedule": HOURLY | {"start": "2026-01-01T04:00:00Z"}}, [(1, 3)]),
        ({"schedule": HOURLY, "uid": "new", "generation": 1, "created": T0 + 2.5 * HOUR}, [(1, 2), 3]),
    ],
)
def test_an_edit_while_three_ticks_are_owed(edit, expected):
    _, records = follow(new_cursor(HOURLY), job(**{"generation": 2} | edit), T0 + 3.75 * HOUR)
    assert told(records) == expected


def test_an_earlier_start_owes_nothing_from_before_the_edit():
    cursor = new_cursor(HOURLY | {"start": "2026-06-01T00:00:00Z"})
    assert follow(cursor, job(generation=2, schedule=HOURLY), T0 + 3.5 * HOUR)[1] == []


def test_operators_whose_clocks_differ_write_under_one_id():
    definition = job(schedule=HOURLY)
    early, late = (follow(None, definition, T0 + count * HOUR)[1][0] for count in (1, 5))
    assert (early.phase, late.phase, early.id) == ("Queued", "Skipped", late.id)
    assert follow(None, job("other", schedule=HOURLY), T0 + HOUR)[1][0].id != early.id


def test_jitter_spreads_jobs_and_delays_the_run_but_not_its_tick():
    definition = job(schedule=HOURLY | {"jitter": "10m", "catchUp": "None"})
    schedule = definition.spec.schedule
    assert {ticks.jitter(f"shop/job-{number}", schedule) // MINUTE for number in range(200)} == set(range(10))

    due = ticks.next_due(schedule, "shop/job", T0 + 30 * MINUTE)
    assert T0 + HOUR < due < T0 + 70 * MINUTE
    assert ticks.next_due(schedule, "shop/job", due) == due + HOUR
    assert follow(None, definition, due - SECOND)[1] == []
    assert told(follow(None, definition, due)[1]) == [1]


def test_status():
    cursor, _ = follow(None, job(schedule=HOURLY), T0 + HOUR)
    status = ticks.status(cursor, "shop/job", T0 + 3.5 * HOUR)
    assert (status.last_time, status.owed_since, status.next_time) == (T0 + HOUR, T0 + 2 * HOUR, T0 + 4 * HOUR)
    assert ticks.status(cursor, "shop/job", T0 + 1.5 * HOUR).owed_since is None


def test_the_words_warn_when_either_day_field_is_enough():
    assert "either day field" in ticks.describe(Schedule(cron="0 0 13 * 5"))
    assert "either" not in ticks.describe(Schedule(cron="0 0 13 * *"))


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_each_tick_is_in_one_record_whatever_the_outages(zone, day):
    rng = random.Random(zone + day)
    for mode in ("Latest", "All", "None"):
        times = rng.choice(
            [{"every": "47m"}, *({"cron": each} for each in ("30 2 * * *", "7 */30 * * * *", "@hourly"))]
        )
        limits = {"jitter": rng.choice(["0s", "2h"]), "startingDeadline": rng.choice([None, "90m"])}
        begin, end = at(day) - DAY, at(day) + 2 * DAY
        definition = job(created=begin, schedule=times | limits | {"timeZone": zone, "catchUp": mode, "end": end})
        expected = [begin]
        while tick := ticks.next_tick(definition.spec.schedule, expected[-1]):
            expected.append(tick)

        cursor, now, stored = None, begin, {}
        while now < end + DAY:
            now += rng.choice([MINUTE, HOUR, 12 * HOUR]) * rng.random()
            cursor = ticks.align(cursor, definition, now).cursor
            while owed := ticks.owed(cursor, definition, now):
                draft = owed.skipped or owed.run
                record = stored.setdefault(draft.id, draft)
                if now < end and rng.random() < 0.2:
                    break  # A crash between the record and the cursor.
                cursor = ticks.moved_past(cursor, record)
        covered = [
            tick
            for record in stored.values()
            for tick in expected
            if record.scheduled_time <= tick <= (record.skipped_through or record.scheduled_time)
        ]
        assert covered == expected[1:]
