import random

import pytest

from jobgate.core.model import spans
from jobgate.core.triggers import coverage, slices
from jobgate.protocol.errors import Denied
from jobgate.protocol.slices import BackfillRequest, CursorMove
from jobgate.resources.run import Phase
from tests.unit.triggers import HOUR, T0, Walk, at, hours

NOW = T0 + 100.5 * HOUR


def backfill(walk, start=None, end=None, mode="Missing"):
    start, end = (None if hour is None else T0 + hour * HOUR for hour in (start, end))
    request, id_ = BackfillRequest(start=start, end=end, mode=mode), f"b{len(walk.cursor.backfills)}"
    planned = coverage.plan_backfill(walk.cursor, walk.spec, request, id_, "ada", NOW)
    walk.cursor = coverage.add_backfill(walk.cursor, planned)
    return planned


def move(walk, hour, restart=False):
    walk.cursor = coverage.move(walk.cursor, CursorMove(to=T0 + hour * HOUR, restart=restart), "moved")


def test_coverage():
    walk = Walk().play("ssfrs")
    shown = coverage.coverage(walk.cursor, walk.spec, NOW)
    assert (shown.done, shown.gaps, shown.running) == (hours((0, 2), (4, 5)), hours((2, 3)), hours((3, 4)))
    assert shown.due_through == T0 + 100 * HOUR


@pytest.mark.parametrize(
    ("asked", "expected", "total"),
    [
        ({}, [(1, 2), (4, 5)], 2),
        ({"start": -2}, [(-2, 0), (1, 2), (4, 5)], 4),
        ({"start": -2, "mode": "Gaps"}, [(1, 2), (4, 5)], 2),
        ({"start": 0.5, "end": 2.5, "mode": "Rerun"}, [(0, 3)], 3),
        ({"start": 4, "end": 50, "mode": "Rerun"}, [(4, 6)], 2),
        ({"start": 2, "end": 4}, [], 0),
    ],
)
def test_what_a_backfill_takes(asked, expected, total):
    planned = backfill(Walk().play("sfsrfs"), **asked)
    assert (planned.remaining, planned.total) == (hours(*expected), total)


@pytest.mark.parametrize(("start", "end", "words"), [(1, 1, "end later"), (2, 9, "cursor is at 2026-01-01T02:00:00Z")])
def test_ranges_that_are_refused(start, end, words):
    with pytest.raises(Denied, match=words):
        backfill(Walk().play("ss"), start, end)


def test_a_backfill_never_runs_a_slice_before_it_is_due():
    walk = Walk(offset="2h")
    move(walk, 500)
    assert backfill(walk).remaining == hours((0, 98))


def test_two_years_are_one_range_and_asking_again_adds_nothing():
    walk = Walk()
    assert (backfill(walk, -17_520).total, backfill(walk, -17_520).total) == (17_520, 0)
    assert slices.pending(walk.cursor.backfills) == [(at("2024-01-02"), T0)]


def test_live_slices_come_first_and_none_overlaps_a_running_one():
    walk, now = Walk(), T0 + 2 * HOUR
    running = walk.cut(now)
    backfill(walk, 0, 1, "Rerun")
    assert (walk.cut(now).trigger, walk.cut(now)) == ("Slice", None)
    walk.end(running)
    again = walk.cut(now)
    assert (again.trigger, again.slice, again.requested_by) == ("Backfill", running.slice, "ada")
    assert again.id != running.id


def test_a_cancelled_backfill_lets_its_running_slice_finish():
    walk = Walk()
    backfill(walk, -5)
    run = walk.cut(T0)
    walk.cursor = coverage.cancel_backfills(walk.cursor, None)
    assert walk.cut(T0) is None
    assert not coverage.view(walk.cursor, walk.cursor.backfills[0]).finished
    walk.end(run)
    shown = coverage.view(walk.cursor, walk.cursor.backfills[0])
    assert (shown.finished, shown.cancelled, shown.succeeded, shown.total) == (True, True, 1, 5)
    with pytest.raises(Denied, match="no backfill other"):
        coverage.cancel_backfills(walk.cursor, "other")


def test_only_finished_backfills_make_room_for_new_ones():
    walk = Walk()
    for hour in range(-20, 0):
        backfill(walk, hour, hour + 1)
    with pytest.raises(Denied, match="at most 20"):
        backfill(walk, -30)
    walk.cursor = coverage.cancel_backfills(walk.cursor, "b7")
    backfill(walk, -30)
    assert [each.id for each in walk.cursor.backfills] == [f"b{number}" for number in range(21) if number != 7]


@pytest.mark.parametrize(
    ("to", "restart", "watermark", "gaps"),
    [
        (6, False, 1, [(1, 2), (3, 6)]),
        (6, True, 6, []),
        (2, False, 1, [(1, 2)]),
        (0, False, 0, []),
        (-4, False, -4, []),
    ],
)
def test_moving_the_cursor(to, restart, watermark, gaps):
    walk = Walk().play("sfs")
    move(walk, to, restart)
    assert (walk.cursor.watermark, walk.cursor.gaps) == (T0 + watermark * HOUR, hours(*gaps))
    assert [walk.cut().slice] == hours((to, to + 1))


@pytest.mark.parametrize(
    ("to", "restart", "rerun", "skipped", "forgotten"),
    [
        (3, False, [], [], []),
        (6, False, [], [(3, 6)], []),
        (6, True, [], [(3, 6)], [(1, 2)]),
        (1, True, [(1, 3)], [], []),
        (-4, False, [(-4, 3)], [], []),
        (500, False, [], [(3, 500)], []),
    ],
)
def test_the_preview_of_a_move_says_what_the_move_does(to, restart, rerun, skipped, forgotten):
    walk = Walk().play("sfs")
    shown = coverage.preview_move(walk.cursor, walk.spec, CursorMove(to=T0 + to * HOUR, restart=restart), NOW)
    for found, expected in ((shown.rerun, rerun), (shown.skipped, skipped), (shown.forgotten, forgotten)):
        assert (found.ranges, found.total) == (hours(*expected), sum(end - start for start, end in expected))
    assert shown.in_future == (to == 500)
    gaps = spans.clip(walk.cursor.gaps, end=shown.to)
    move(walk, to, restart)
    assert walk.cursor.gaps == ([] if restart else spans.union(gaps, shown.skipped.ranges))


def test_a_move_back_from_the_future_runs_only_the_slices_that_are_due():
    walk = Walk()
    move(walk, 500)
    shown = coverage.preview_move(walk.cursor, walk.spec, CursorMove(to=T0 + 90 * HOUR), NOW)
    assert shown.rerun.ranges == hours((90, 100))


def test_slices_run_again_under_new_ids_and_only_once_after_a_move_back():
    walk = Walk()
    walk.end(first := walk.cut(), Phase.FAILED)
    backfill(walk)
    move(walk, 0)
    assert walk.cut(T0 + HOUR).id != first.id
    assert slices.pending(walk.cursor.backfills) == []


@pytest.mark.parametrize("seed", range(10))
def test_against_a_result_for_each_hour(seed):
    rng, walk, running, succeeded, now = random.Random(seed), Walk(), [], {}, T0 + 12 * HOUR
    for _ in range(120):
        if rng.random() < 0.1:
            backfill(walk, start := rng.randrange(-6, 0), start + rng.randint(1, 18), rng.choice(["Missing", "Rerun"]))
        elif running and rng.random() < 0.5:
            run, success = running.pop(rng.randrange(len(running))), rng.random() < 0.7
            walk.end(run, Phase.SUCCEEDED if success else Phase.FAILED)
            succeeded[run.slice] = success
        elif run := walk.cut(now):
            assert run.slice not in [each.slice for each in running]
            running.append(run)
        shown, busy = coverage.coverage(walk.cursor, walk.spec, now), [each.slice for each in running]
        for span in hours(*((hour, hour + 1) for hour in range(-6, 12))):
            expected = ["running"] if span in busy else {True: ["done"], False: ["gaps"], None: []}[succeeded.get(span)]
            kinds = ("done", "running", "gaps")
            assert [kind for kind in kinds if any(a <= span[0] < b for a, b in getattr(shown, kind))] == expected
