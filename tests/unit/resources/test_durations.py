import random
from datetime import timedelta

import pytest
from pydantic import TypeAdapter

from jobgate.resources.base import Instant, format_duration, parse_duration
from jobgate.resources.definition import Timeouts
from tests.unit.builders import NOW


@pytest.mark.parametrize(
    ("text", "seconds", "shown"),
    [("90s", 90, "1m30s"), ("1h30m", 5400, "1h30m"), ("7d", 604800, "7d"), ("0s", 0, "0s"), ("25h1s", 90001, "1d1h1s")],
)
def test_durations(text, seconds, shown):
    assert parse_duration(text) == timedelta(seconds=seconds)
    assert format_duration(timedelta(seconds=seconds)) == shown


@pytest.mark.parametrize(
    "value", ["", "10", 10, None, "1.5h", "-1s", "1m1h", "1 h", "1H", "5ms", "1s\n", "9" * 20 + "d"]
)
def test_anything_else_is_refused_with_an_example(value):
    with pytest.raises(ValueError, match="such as 90s"):
        parse_duration(value)


def test_a_duration_reads_back_as_it_was_written():
    rng = random.Random(0)
    for duration in (timedelta(seconds=rng.randrange(10 ** rng.randint(1, 9))) for _ in range(300)):
        assert parse_duration(format_duration(duration)) == duration


def test_the_longest_duration_can_be_stored_and_added_to_a_time():
    longest = parse_duration("99999d999999h9999999m999999999s")
    assert NOW + parse_duration(format_duration(longest)) == NOW + longest


def test_a_timeout_cannot_be_zero():
    with pytest.raises(ValueError, match="at least 1s"):
        Timeouts(execution="0s")


@pytest.mark.parametrize(
    "text", ["1900-01-01T00:00:00+01:00", "9000-12-31T23:59:59-05:00", "0001-01-01T00:00:00+01:00"]
)
def test_a_time_is_refused_if_it_could_not_be_read_back_in_utc(text):
    with pytest.raises(ValueError, match="between the years"):
        TypeAdapter(Instant).validate_python(text)
