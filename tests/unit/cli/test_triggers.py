"""What the commands for schedules, slices and topics do without a cluster."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from jobgate import InvalidRequest
from jobgate.cli import app, arguments
from jobgate.cli.timeline import Timeline
from jobgate.client.times import local_time
from jobgate.core.triggers import coverage
from tests.unit.triggers import HOUR, T0, Walk, at


def jobgate(line, stdin=None):
    return CliRunner().invoke(app, shlex.split(line), stdin, {"KUBECONFIG": "/dev/null"}, catch_exceptions=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-01-01", "2025-12-31T23:00"),
        ("2026-07-01 08:30", "2026-07-01T06:30"),
        ("2026-01-01t08:30:00z", "2026-01-01T08:30"),
        ("2026-01-01 08:30 -05:00", "2026-01-01T13:30"),
        ("2026-01-01+02:00", "2025-12-31T22:00"),
    ],
)
def test_typed_times(text, expected):
    assert arguments.instant("--from", text, zone="Europe/Berlin") == at(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2026-10-25 02:30", "twice"),
        ("2026-03-29 02:30", "not exist"),
        ("01/02/2026", "such as"),
        ("0001-01-01", "1900"),
    ],
)
def test_times_that_would_need_a_guess(text, words):
    with pytest.raises(InvalidRequest, match=words):
        arguments.instant("--from", text, zone="Europe/Berlin")


@pytest.mark.parametrize(
    ("time", "text"),
    [
        ("2026-07-01T06:30", "2026-07-01 08:30:00"),
        ("2026-10-25T00:30", "2026-10-25 02:30:00+02:00"),
        ("2026-10-25T01:30", "2026-10-25 02:30:00+01:00"),
    ],
)
def test_a_time_that_is_shown_can_be_typed(time, text):
    assert local_time(at(time), "Europe/Berlin") == text
    assert arguments.instant("--from", text, zone="Europe/Berlin") == at(time)


def test_next_previews_an_expression():
    shown = json.loads(
        jobgate("next '30 2 * * *' --time-zone Europe/Berlin --after 2026-03-28 --count 2 -o json").stdout
    )
    assert shown["times"] == ["2026-03-28T01:30:00Z", "2026-03-29T01:00:00Z"]
    assert "02:30" in shown["description"]


@pytest.mark.parametrize(
    ("line", "stdin", "words"),
    [
        ("next '0 25 * * *'", None, "bad hour"),
        ("next @daily --time-zone Berlin", None, "not a time zone"),
        ("backfill load --rerun", None, "needs --from"),
        ("backfill load --cancel --from 2026-01-01", None, "--cancel takes no other"),
        ("cursor load --restart", None, "needs --set"),
        ("cursor load --dry-run", None, "--dry-run needs --set"),
        ("publish orders a b --key k", None, "one message"),
        ("publish orders \udcff", None, "not valid Unicode"),
        ("publish orders", b"a\n\xff\n", "line 2 is not UTF-8"),
    ],
)
def test_mistakes(line, stdin, words):
    result = jobgate(line, stdin)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def draw(walk, now):
    return Timeline(coverage.coverage(walk.cursor, walk.spec, now), walk.spec, None, None).line()


def test_few_slices_get_a_character_each():
    assert draw(Walk().play("ssfsr"), T0 + 7.5 * HOUR) == "##x#>--."
    assert draw(Walk(end=T0 + 1.5 * HOUR).play("sf"), T0 + 9 * HOUR) == "#x"
    assert draw(Walk(), T0 - 9 * HOUR) == "."


def test_one_gap_among_many_slices_is_not_hidden():
    line = draw(Walk().play("s" * 300 + "f" + "s" * 299), T0 + 600 * HOUR)
    assert (line.replace("#", ""), len(line)) == ("x.", 61)
