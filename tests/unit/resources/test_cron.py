import random
from bisect import bisect_right
from zoneinfo import ZoneInfo

import pytest

from jobgate.resources.cron import Cron
from jobgate.resources.triggers import Schedule
from tests.unit.triggers import CLOCK_CHANGES, DAY, MINUTE, SECOND, at

NEW_YORK, BERLIN, LORD_HOWE = "America/New_York", "Europe/Berlin", "Australia/Lord_Howe"


def following(expression, start, count, zone="UTC"):
    cron, times = Cron(expression), [at(start)]
    for _ in range(count):
        times.append(cron.after(times[-1], zone))
    return [time.astimezone(ZoneInfo(zone)) for time in times[1:]]


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 13 * 5", "01-02 01-09 01-13 01-16"),
        ("0 0 */2 * 1", "01-03 01-05 01-07 01-09 01-11 01-12 01-13"),
        ("0 0 10 * */3", "01-03 01-04 01-07 01-10 01-11"),
        ("0 0 */2 * *", "01-03 01-05"),
        ("0 0 */1 * 1", "01-05 01-12"),
        ("0 0 1-31 * 1", "01-02 01-03"),
        ("0 0 ? * mon", "01-05 01-12"),
        ("0 0 * * 1/2", "01-02 01-05 01-07 01-09"),
        ("0 0 * * 7", "01-04 01-11"),
        ("0 0 31 * *", "01-31 03-31 05-31"),
        ("0 0 L * *", "01-31 02-28 03-31 04-30"),
        ("0 0 * * 5#2", "01-09 02-13"),
        ("0 0 30 2 1", "02-02 02-09"),
        ("0, 0, 5,,7, *, *,", "01-05 01-07 02-05"),
        ("0 0 * * ,1/2,", "01-02 01-05 01-07 01-09"),
        ("@daily", "01-02 01-03"),
        (" @MIDNIGHT ", "01-02"),
        ("@weekly", "01-04 01-11"),
        ("@monthly", "02-01 03-01"),
    ],
)
def test_day_fields_mean_what_they_mean_in_a_cronjob(expression, days):
    found = following(expression, "2026-01-01", len(days.split()))  # A Thursday.
    assert [f"{time:%m-%d %T}" for time in found] == [f"{day} 00:00:00" for day in days.split()]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@yearly", "2027-01-01"),
        ("@annually", "2027-01-01"),
        ("@hourly", "2026-01-01T01:00"),
        ("0 0 29 2 *", "2028-02-29"),
        ("15 30 4 * * *", "2026-01-01T04:30:15"),
        ("* * * * * *", "2026-01-01T00:00:01"),
    ],
)
def test_the_next_time(expression, expected):
    assert Cron(expression).after(at("2026-01-01T00:00:00.5"), "UTC") == at(expected)


@pytest.mark.parametrize(
    ("expression", "zone", "start", "expected"),
    [
        ("30 2 * * *", NEW_YORK, "2026-03-08T00:00-05:00", "03:00:00-0400 02:30:00-0400"),
        ("15 30 2 * * *", NEW_YORK, "2026-03-08T00:00-05:00", "03:00:15-0400 02:30:15-0400"),
        ("0 2,3 * * *", NEW_YORK, "2026-03-08T00:00-05:00", "03:00:00-0400 02:00:00-0400"),
        ("30 * * * *", NEW_YORK, "2026-03-08T01:00-05:00", "01:30:00-0500 03:30:00-0400"),
        ("30 1 * * *", NEW_YORK, "2026-11-01T00:00-04:00", "01:30:00-0400 01:30:00-0500"),
        ("0 * * * *", NEW_YORK, "2026-11-01T00:30-04:00", "01:00:00-0400 01:00:00-0500 02:00:00-0500"),
        ("0 0-23 * * *", NEW_YORK, "2026-11-01T00:30-04:00", "01:00:00-0400 01:00:00-0500 02:00:00-0500"),
        ("5 0 * * * *", BERLIN, "2026-10-25T01:30+02:00", "02:00:05+0200 02:00:05+0100 03:00:05+0100"),
        ("15 2 * * *", LORD_HOWE, "2026-10-04T00:00+10:30", "02:30:00+1100 02:15:00+1100"),
        ("0 * * * *", LORD_HOWE, "2026-04-05T00:30+11:00", "01:00:00+1100 02:00:00+1030"),
        ("45 * * * *", LORD_HOWE, "2026-04-05T01:00+11:00", "01:45:00+1100 01:45:00+1030 02:45:00+1030"),
        ("0 */3 * * *", LORD_HOWE, "2026-10-04T00:10+10:30", "03:00:00+1100 06:00:00+1100"),
        ("@daily", "America/Santiago", "2025-09-06T12:00-04:00", "01:00:00-0300 00:00:00-0300"),
        ("0 */24 * * *", "America/Santiago", "2025-09-06T12:00-04:00", "01:00:00-0300 00:00:00-0300"),
    ],
)
def test_clock_changes(expression, zone, start, expected):
    assert [f"{time:%T%z}" for time in following(expression, start, len(expected.split()), zone)] == expected.split()


@pytest.mark.parametrize("expression", ["30 1 * * *", "0 30 1 * * *"])
@pytest.mark.parametrize("start", ["01:30-04:00", "01:10-05:00"])
def test_a_daily_job_does_not_fire_again_in_the_hour_that_repeats(expression, start):
    assert Cron(expression).after(at(f"2026-11-01T{start}"), NEW_YORK) == at("2026-11-02T01:30-05:00")


def test_an_expression_that_only_names_missing_times_never_fires():
    assert Cron("*/30 2 * 3 0#2").after(at("2026-01-01"), NEW_YORK) is None


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("", "five fields"),
        ("* * * *", "five fields"),
        ("* * * * * * *", "five fields"),
        ("@reboot", "@daily"),
        ("60 * * * *", "bad minute"),
        ("*/0 * * * *", "bad minute"),
        ("0 24 * * *", "bad hour"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("0 0 * * 8", "bad day-of-week"),
    ],
)
def test_refusals_name_the_cause(expression, words):
    with pytest.raises(ValueError, match=words):
        Cron(expression)


MINUTES = {"0": [0], "45": [45], "15,30": [15, 30], "*/20": [0, 20, 40], "*": range(60)}
HOURS = {"0": [0], "2": [2], "3": [3], "23": [23], "1-3": [1, 2, 3], "*/3": range(0, 24, 3), "*": range(24)}
SECONDS = {"": [0], "30": [30], "0,59": [0, 59]}


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_against_watching_the_clock_minute_by_minute(zone, day):
    rng, begin = random.Random(zone + day), at(day) - DAY
    minutes = [begin + count * MINUTE for count in range(4 * 24 * 60)]
    walls = [minute.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for minute in minutes]
    # At each minute, the times of day that the clock reaches or jumps over for the first time.
    reached, latest = [], walls[0] - MINUTE
    for wall in walls:
        reached.append([latest + (count + 1) * MINUTE for count in range((wall - latest) // MINUTE)])
        latest = max(latest, wall)
    change = next(minute for minute, new in zip(minutes, reached, strict=True) if len(new) != 1)

    for _ in range(12):
        second, minute, hour = (rng.choice(list(field)) for field in (SECONDS, MINUTES, HOURS))
        seen = [[wall] for wall in walls] if "*" in minute + hour else reached
        expected = [
            time + offset * SECOND
            for time, shown in zip(minutes, seen, strict=True)
            if any(wall.minute in MINUTES[minute] and wall.hour in HOURS[hour] for wall in shown)
            for offset in SECONDS[second]
        ]
        expression = f"{second} {minute} {hour} * * *"
        cron = Cron(expression)
        for reach in (60, 3600, 4 * 3600) * 8:
            time = change + rng.randint(-reach, reach) * SECOND
            assert cron.after(time, zone) == expected[bisect_right(expected, time)], (expression, time)


def test_a_field_of_commas_alone_is_refused():
    with pytest.raises(ValueError, match="bad hour"):
        Cron("0 , * * *")


@pytest.mark.parametrize("fields", [{}, {"cron": "@daily", "every": "1h"}])
def test_a_schedule_has_one_of_cron_and_every(fields):
    with pytest.raises(ValueError, match="either cron or every"):
        Schedule(**fields)
