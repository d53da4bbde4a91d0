import random
from itertools import pairwise

import pytest

from jobgate.core.triggers import slices
from jobgate.resources.run import Phase
from tests.unit.triggers import CLOCK_CHANGES, DAY, HOUR, MINUTE, SECOND, T0, Walk, at, hours


def test_a_slice_is_due_once_its_end_is_offset_behind_the_clock():
    walk, due = Walk(offset="15s"), T0 + HOUR + 15 * SECOND
    assert slices.next_due(walk.spec, T0 + HOUR) == due
    assert walk.cut(due - SECOND) is None
    assert [walk.cut(due).slice] == hours((0, 1))
    assert walk.cut(due) is None


def test_the_last_slice_stops_at_the_end():
    end = T0 + 1.5 * HOUR
    walk = Walk(end=end)
    assert slices.next_due(walk.spec, T0 + HOUR) == end
    assert [walk.cut(end).slice, walk.cut(end).slice] == hours((0, 1), (1, 1.5))
    assert (walk.cut(), slices.next_due(walk.spec, end)) == (None, None)


@pytest.mark.parametrize(
    ("results", "watermark", "gaps"),
    [("", 0, 0), ("sss", 3, 0), ("sfs", 1, 1), ("srs", 1, 0), ("ffsf", 0, 3), ("ssssss", 6, 0)],
)
def test_status(results, watermark, gaps):
    walk = Walk().play(results)
    status = slices.status(walk.cursor, walk.spec, T0 + 6.5 * HOUR)
    assert (status.cursor, status.watermark) == (T0 + len(results) * HOUR, T0 + watermark * HOUR)
    assert (status.gaps, status.lag_seconds) == (gaps, (6 - watermark) * 3600)


@pytest.mark.parametrize("phase", [Phase.FAILED, Phase.TIMED_OUT, Phase.ABORTED, Phase.SKIPPED])
def test_anything_but_success_is_a_gap(phase):
    walk = Walk()
    walk.end(walk.cut(), phase)
    assert walk.cursor.gaps == hours((0, 1))


def test_a_slice_whose_record_is_gone_is_a_gap():
    walk = Walk()
    run = walk.cut()
    assert slices.settle(walk.cursor, run.id, None).gaps == hours((0, 1))


@pytest.mark.parametrize(("started", "gaps"), [(True, hours((0, 1))), (False, [])])
def test_a_second_run_undoes_a_success_only_if_it_started(started, gaps):
    walk = Walk()
    walk.end(first := walk.cut())
    walk.cursor = slices.watching(walk.cursor, again := first.but(id="again"))
    walk.end(again, Phase.ABORTED, started)
    assert walk.cursor.gaps == gaps


def test_a_wiped_store_goes_on_from_the_watermark():
    walk = Walk(status={"slices": {"watermark": "2026-01-01T05:00:00Z", "cursor": "2026-01-01T09:00:00Z"}})
    assert ([walk.cut().slice], walk.cursor.done) == (hours((5, 6)), hours((0, 5)))


def test_a_cursor_stays_small_and_never_hides_a_failure(monkeypatch):
    monkeypatch.setattr(slices, "MAX_DONE_SPANS", 3)
    cursor = Walk().play("sfsfssfs").cursor
    assert (cursor.done, cursor.gaps) == (hours((0, 1), (4, 6), (7, 8)), hours((1, 4), (6, 7)))


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_each_slice_begins_where_the_last_ended_through_edits_and_crashes(zone, day):
    rng, start = random.Random(zone + day), at(day) - 3 * DAY
    walk, now, stored, failed = Walk(start=start, timeZone=zone), start, {}, []
    for _ in range(150):
        now += rng.random() * 4 * HOUR
        if rng.random() < 0.2:
            step, moved = rng.choice(["47m", "1h", "5h", "1d"]), start + rng.randint(-3000, 3000) * MINUTE
            walk.spec = walk.spec.but(step=step, start=moved, offset=rng.choice([SECOND, HOUR]))
        if draft := slices.next_slice(walk.cursor, walk.job, walk.spec, now):
            assert draft.slice[0] < draft.slice[1] <= now - walk.spec.offset
            record = stored.setdefault(draft.id, draft)
            if rng.random() < 0.8:  # Or else a crash comes between the record and the cursor.
                walk.cursor = slices.moved_past(walk.cursor, record)
                phase = rng.choices([Phase.SUCCEEDED, Phase.FAILED], [9, 1])[0]
                walk.end(record, phase)
                failed += [record.slice] * (phase == Phase.FAILED)

    chain = [record.slice for record in stored.values()]
    assert chain[0][0] == start
    assert all(earlier[1] == later[0] for earlier, later in pairwise(chain))
    assert walk.cursor.watermark == (failed[0][0] if failed else walk.cursor.position)
    assert [span for span in chain if any(low <= span[0] < high for low, high in walk.cursor.gaps)] == failed
