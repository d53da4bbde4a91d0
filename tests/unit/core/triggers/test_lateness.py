from dataclasses import replace

import pytest

from jobgate.core.model.cursors import Cursors, SliceCursor
from jobgate.core.triggers import lateness
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from tests.unit.builders import NOW, job, queued, rules
from tests.unit.triggers import HOUR

# The jobs are created at noon. The first tick is at 14:00, and the next one a day later.
NIGHTLY = job(schedule={"cron": "0 14 * * *"}, lateAfter="3h")


def hour(number):
    return NOW + number * HOUR


def result(tick=None, created=2, phase=Phase.SUCCEEDED, reason=Reason.COMPLETED):
    return queued().but(scheduled_time=tick and hour(tick), created_at=hour(created), phase=phase, reason=reason)


def advanced(state, now, *results, root=NIGHTLY):
    state = lateness.begun(state, NIGHTLY, Cursors(job=NIGHTLY.key), root)
    return lateness.with_schedule(lateness.with_results(state, results, hour(now)), NIGHTLY, root, hour(now))


@pytest.mark.parametrize(
    ("results", "deadline"),
    [
        ([], 5),
        ([result(2)], 29),
        ([result(2, phase=Phase.FAILED)], 5),
        ([result(2, phase=Phase.SKIPPED, reason=Reason.PRECONDITION_NOT_MET)], 29),
        ([result(2, phase=Phase.SKIPPED, reason=Reason.PARENT_FAILED)], 5),
        ([result(created=3)], 29),
        ([result(created=1)], 5),
        ([result(-22, created=3)], 5),
        ([result(500)], 5),
    ],
    ids=["never", "done", "failed", "nothing to do", "parent", "by hand", "too early", "old tick", "wrong clock"],
)
def test_what_counts_as_done(results, deadline):
    assert lateness.deadline(advanced(None, 4, *results), NIGHTLY) == hour(deadline)


def test_an_edit_keeps_the_missed_tick_and_expects_no_tick_from_before_it():
    edited = job(schedule={"cron": "0 15 * * *"})
    state = advanced(advanced(None, 1), 4, root=replace(edited, meta=replace(edited.meta, generation=2)))
    assert state.expected == hour(2)
    assert advanced(state, 4, result(2), root=edited).expected == hour(27)


def test_a_job_that_is_edited_to_follow_a_root_owes_none_of_its_earlier_ticks():
    edited = replace(NIGHTLY, meta=replace(NIGHTLY.meta, generation=2))
    state = lateness.begun(None, edited, Cursors(job=edited.key), NIGHTLY)
    assert lateness.with_schedule(state, edited, NIGHTLY, hour(9)).expected == hour(26)


def test_lateness_below_a_subscriber_makes_no_loop():
    root, child = job("tell", events={"selector": {}}), job(after={"jobs": ["tell"]}, lateAfter="1h")
    state = lateness.with_root_runs(advanced(None, 9, root=root), [result().but(event_depth=1)])
    (told,) = lateness.judged(state, child, "it is slow", rules(root, child).graph, hour(9)).unsent
    assert told.event.from_event
    assert lateness.with_root_runs(state, [result().but(event_depth=2)]).expected is None


def test_a_deleted_root_leaves_its_children_late():
    assert advanced(advanced(None, 1), 4, result(2), root=None).expected == hour(26)


def test_a_root_with_no_schedule_counts_from_its_oldest_open_run():
    state = advanced(None, 9, result(created=1), root=job("root"))
    assert state.expected is None
    assert lateness.with_root_runs(state, [result(created=n) for n in (1, 5, 3)]).expected == hour(3)


def test_a_repair_does_not_make_slices_late_again():
    hourly = job(slices={"start": NOW, "step": "1h"}, lateAfter="1h")

    def expected(state, *done):
        cursor = SliceCursor(origin=NOW, position=hour(6), done=[(hour(a), hour(b)) for a, b in done])
        cursors = Cursors(job=hourly.key, slices=cursor)
        return lateness.of_slices(lateness.begun(state, hourly, cursors, hourly), hourly, cursors)

    state = expected(None, (0, 3), (4, 6))
    assert state.expected == hour(4)
    assert expected(state, (0, 1), (2, 6)).expected == hour(7)


def test_people_are_told_once_a_day_and_when_it_is_over():
    graph, state = rules(NIGHTLY, job("tell", events={"jobs": ["a"]})).graph, advanced(None, 5)
    for now, cause in ((5, "it failed"), (6, "it waits"), (28, "it waits"), (29, "it waits"), (30, None), (31, None)):
        state = lateness.judged(state, NIGHTLY, cause, graph, hour(now))
        assert bool(state.late) == bool(cause)
    told = [(each.event.type, each.event.at) for each in state.unsent]
    assert told == [("Late", hour(5)), ("Late", hour(29)), ("Recovered", hour(30))]
    assert len({each.event.id for each in state.unsent}) == 3
