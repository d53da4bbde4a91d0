import pytest

from jobgate.client.dependent_slices import dependent_slices
from jobgate.protocol.slices import Coverage
from jobgate.resources.triggers import Slices, SlicesStatus
from tests.unit.triggers import HOUR, T0, hours


def sliced(step, *parents, cursor=8, due=8, **states):
    """Every hour before the cursor is done, unless `states` has it."""
    spec = Slices(start=T0, step=f"{step}h", after=list(parents))
    status = SlicesStatus(cursor=T0 + cursor * HOUR, watermark=T0, lag="0s", lag_seconds=0, gaps=0)
    done = hours(*((n, n + 1) for n in range(cursor) if not any(a <= n < b for a, b in states.values())))
    ranges = {"running": [], "gaps": []} | {name: hours(span) for name, span in states.items()}
    return spec, Coverage(status=status, origin=T0, due_through=T0 + due * HOUR, done=done, backfills=[], **ranges)


DONE = sliced(1)


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ({"b": sliced(4, "a")}, {"b": "done"}),
        ({"b": sliced(4, "a", waiting=(0, 4))}, {"b": "left"}),
        ({"b": sliced(4, "a", running=(0, 4))}, {"b": "left"}),
        ({"b": sliced(4, "a", cursor=0)}, {"b": "left"}),
        ({"b": sliced(4, "a", gaps=(0, 4))}, {"b": "gaps"}),
        ({"b": sliced(4, "a", gaps=(4, 8))}, {"b": "done"}),
        ({"b": sliced(24, "a", cursor=0, due=0)}, {"b": ""}),
        ({"a": sliced(1, gaps=(3, 4)), "b": sliced(4, "a", waiting=(0, 4))}, {"b": "blocked"}),
        ({"a": sliced(1, gaps=(3, 4)), "b": sliced(4, "a", running=(0, 4))}, {"b": "blocked"}),
        ({"a": sliced(1, running=(3, 4)), "b": sliced(4, "a", waiting=(0, 4))}, {"b": "left"}),
        ({"b": sliced(4, "a", "missing", waiting=(0, 4))}, {"b": "blocked"}),
        ({"other": sliced(1, cursor=2), "b": sliced(4, "a", "other", cursor=0)}, {"b": "left"}),
        ({"b": sliced(4, "a", waiting=(0, 4)), "c": sliced(8, "b", waiting=(0, 8))}, {"b": "left", "c": "left"}),
        ({"b": sliced(4, "a", gaps=(4, 8)), "c": sliced(8, "b", waiting=(0, 8))}, {"b": "done", "c": "blocked"}),
    ],
)
def test_the_slice_that_depends_on_the_second_hour(jobs, expected):
    found = dependent_slices("a", hours((1, 2)), {"a": DONE} | jobs)
    counts = {each.job: each.model_dump(exclude={"job"}) for each in found}
    assert {job: "".join(state * count for state, count in each.items()) for job, each in counts.items()} == expected
