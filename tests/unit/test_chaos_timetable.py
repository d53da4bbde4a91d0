"""The chaos test's checks of ticks, slices and notifications must be able to fail."""

import pytest

from tests.chaos.journal import Journal
from tests.chaos.timetable import CHILD, NOTIFY, PARENT, POLL, unsent_notifications, wrong_slices, wrong_ticks
from tests.unit.builders import at, stamp


def kinds(problems):
    return [problem.partition(":")[0] for problem in problems]


@pytest.mark.parametrize(
    ("ranges", "problems"),
    [
        ([(3, None), (6, 12), (15, None)], []),
        ([(3, None), (9, None)], ["lost tick"]),
        ([(6, None)], ["lost tick"]),
        ([(3, 9), (9, None)], ["doubled tick"]),
        ([(-9, None), (3, None)], []),
    ],
)
def test_each_tick_since_the_last_loss_has_one_record(ranges, problems):
    records = [{"job": POLL, "scheduledTime": at(first), "skippedThrough": last and at(last)} for first, last in ranges]
    assert kinds(wrong_ticks(records, since=at(1))) == problems


@pytest.mark.parametrize(
    ("story", "problems"),
    [
        ("+p0 -p0 +p30 -p30 +c0 -c0", []),
        ("+p0 -p0 +p30 +c0 -p30 -c0", ["early slice"]),
        ("+p0 -p0 +p30 !p30 +c0 -c0", ["lost slice", "early slice"]),
        ("+p0 -p0 +p30 -p30", ["lost slice"]),
    ],
)
def test_each_slice_succeeds_and_a_child_follows_its_parents(story, problems):
    """`+p30` is the start of the parent's slice at second 30, `-p30` its success, and `!p30` its failure."""
    journal = Journal()
    for word in story.split():
        event, job = {"+": "alive", "-": "end", "!": "fail"}[word[0]], {"p": PARENT, "c": CHILD}[word[1]]
        journal.add(f"{event} {word[1:]} {job} {word[1:]} 1 1 worker {stamp(int(word[2:]))}")
    assert kinds(wrong_slices(journal.work, at(0), at(45))) == problems


def test_a_notify_run_that_succeeded_has_sent_something():
    records = [{"job": NOTIFY, "phase": "Succeeded"}, {"job": NOTIFY, "phase": "Aborted"}]
    assert kinds(unsent_notifications(records, [{}])) == []
    assert kinds(unsent_notifications(records, [])) == ["lost notification"]
