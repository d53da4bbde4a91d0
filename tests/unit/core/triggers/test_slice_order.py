from datetime import timedelta

import pytest

from jobgate.core.model.cursors import Cursors
from jobgate.core.scheduling import holds
from jobgate.core.triggers import slice_order
from jobgate.core.triggers.slice_parents import SliceProgress
from tests.unit.builders import NOW, job, queued, retrying, rules, running

DAY = timedelta(days=1)


def keeping(name, **fields):
    return retrying(name, keep_hold=True, **fields)


@pytest.mark.parametrize(
    ("own", "other", "waits"),
    [
        (queued, running, True),
        (queued, keeping, True),
        (queued, retrying, False),
        (queued, queued, False),
        (retrying, running, True),
        (retrying, keeping, True),
        # Two runs can both have a hold on one range if one of the records was damaged for a time.
        (keeping, running, True),
        (keeping, keeping, False),
        (keeping, queued, False),
    ],
)
@pytest.mark.parametrize(("others_start", "overlaps"), [(NOW, True), (NOW + DAY / 2, True), (NOW + DAY, False)])
def test_a_slice_waits_for_an_overlapping_slice_of_its_job(own, other, waits, others_start, overlaps):
    runs = [own("own", slice=(NOW, NOW + DAY)), other("other", slice=(others_start, others_start + DAY))]
    progress = SliceProgress(rules(job()), lambda key: Cursors(job=key), lambda _: runs)
    found = slice_order.waits(runs[:1], list(holds.of_records(runs, {})), progress)
    assert [each.blocker for each in found.values()] == [runs[1].id] * (waits and overlaps)
