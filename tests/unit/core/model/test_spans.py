import random
from itertools import pairwise

import pytest

from jobgate.core.model import spans
from tests.unit.triggers import HOUR, T0, hours


def test_ranges_that_touch_merge_but_do_not_overlap():
    assert spans.union(hours((2, 3), (5, 5)), hours((0, 2))) == hours((0, 3))
    assert not spans.overlap(*hours((0, 2), (2, 3)))


def points(group):
    return {hour for start, end in group for hour in range((start - T0) // HOUR, (end - T0) // HOUR)}


@pytest.mark.parametrize("seed", range(5))
def test_against_sets_of_hours(seed):
    rng = random.Random(seed)

    def some():
        return hours(*((start := rng.randrange(30), start + rng.randrange(-1, 8)) for _ in range(rng.randrange(6))))

    for _ in range(100):
        one, two, three = some(), some(), some()
        low, high = rng.randrange(30), rng.randrange(30)
        for result, expected in [
            (spans.union(one, two), points(one) | points(two)),
            (spans.subtract(one, two, three), points(one) - points(two) - points(three)),
            (spans.clip(one, *hours((low, high))[0]), points(one) & set(range(low, high))),
            (spans.clip(one, end=T0 + high * HOUR), points(one) & set(range(high))),
        ]:
            assert points(result) == expected
            assert all(earlier < later for earlier, later in pairwise(edge for span in result for edge in span))
        for first, second in pairwise(span for span in one if span[0] < span[1]):
            assert spans.overlap(first, second) == bool(points([first]) & points([second]))
