import random
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest

from jobgate.core.triggers.grid import Grid
from jobgate.resources.triggers import Slices
from tests.unit.triggers import CLOCK_CHANGES, DAY, HOUR, MINUTE, SECOND, T0, at, hours


def grid(start, step, zone="UTC"):
    return Grid(Slices(start=start, step=step, time_zone=zone))


@pytest.mark.parametrize(
    ("zone", "start", "step", "lengths"),
    [
        ("Europe/Berlin", "2026-03-28T00:00+01:00", "1d", [24, 23, 24]),
        ("Europe/Berlin", "2026-10-24T00:00+02:00", "1d", [24, 25, 24]),
        ("Europe/Berlin", "2026-10-24T00:00+02:00", "24h", [24, 24, 24]),
        ("Europe/Berlin", "2026-10-25T01:00+02:00", "1h", [1, 1, 1]),
        ("Europe/Berlin", "2026-03-23T00:00+01:00", "7d", [167, 168]),
        ("Europe/Berlin", "2026-03-01T00:00+01:00", "1mo", [743, 720]),
        ("Europe/Berlin", "2026-03-28T02:30+01:00", "1d", [24, 23, 24]),
        ("Europe/Berlin", "2026-10-25T02:30+01:00", "1d", [24, 24]),
        ("Australia/Lord_Howe", "2026-10-03T00:00+10:30", "1d", [24, 23.5, 24]),
        ("America/Santiago", "2025-09-06T00:00-04:00", "1d", [24, 23, 24]),
    ],
)
def test_days_follow_the_calendar_and_hours_do_not(zone, start, step, lengths):
    edge = at(start)
    slices = grid(edge, step, zone)
    for length in lengths:
        assert slices.after(edge) == edge + length * HOUR
        edge += length * HOUR


@pytest.mark.parametrize(
    ("step", "edges"),
    [
        ("1mo", "2026-01-31 2026-02-28 2026-03-31 2026-04-30 2026-05-31"),
        ("1mo", "2027-12-30 2028-01-30 2028-02-29 2028-03-30"),
        ("3mo", "2026-08-31 2026-11-30 2027-02-28 2027-05-31"),
        ("12mo", "2024-02-29 2025-02-28 2026-02-28 2027-02-28 2028-02-29"),
    ],
)
def test_a_short_month_does_not_shift_later_ones(step, edges):
    edges = list(map(at, edges.split()))
    slices = grid(edges[0], step)
    assert [slices.after(edge) for edge in edges[:-1]] == edges[1:]
    assert [slices.floor(edge - SECOND) for edge in edges[1:]] == edges[:-1]


def test_counting():
    assert grid(T0, "1h").count([(at("2024-01-02"), T0)]) == 17_520
    assert grid(T0, "1h").count(hours((0.5, 1.5), (3, 3.25))) == 3
    assert grid(T0, "1mo").count([(at("1926-01-01"), at("2126-01-01"))]) == 2400


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_daily_slices_against_the_local_date(zone, day):
    rng, local = random.Random(zone + day), ZoneInfo(zone)
    moments = [at(day) + quarter * 15 * MINUTE for quarter in range(-5 * 96, 5 * 96)]
    edges = [each for each in moments if each.astimezone(local).date() > (each - SECOND).astimezone(local).date()]
    for days_away in (-400, -3, 3, 400):
        start = datetime.combine((at(day) + days_away * DAY).date(), time(), local).astimezone(UTC)
        slices = grid(start, "1d", zone)
        for moment in rng.sample(moments[2 * 96 : -2 * 96], 30) + edges[1:-1]:
            assert slices.floor(moment) == edges[bisect_right(edges, moment) - 1]
            assert slices.after(moment) == edges[bisect_right(edges, moment)]
            assert slices.ceiling(moment) == edges[bisect_left(edges, moment)]
