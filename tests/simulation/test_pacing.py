import asyncio

import pytest

from jobgate.controller.runtime.throttle import WriteThrottle
from tests.simulation.clock import VirtualLoop


def starts(*callers, until=20):
    """Each caller has the arguments of `call_again`. Returns when each namespace's calls began."""

    async def main():
        loop, throttle, seen = asyncio.get_running_loop(), WriteThrottle(), {}

        async def call_again(namespace, begin, seconds, gap, large):
            await asyncio.sleep(begin)
            while loop.time() < until:
                async with throttle.urgent(namespace, large=large):
                    seen.setdefault(namespace, []).append(loop.time())
                    await asyncio.sleep(seconds)
                await asyncio.sleep(gap)

        await asyncio.gather(*(call_again(*each) for each in callers))
        return seen

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


FLOOD = [("heavy", 0, 0.05, 0, False)] * 16


def count(times, start, end):
    return sum(start < each <= end for each in times)


@pytest.mark.parametrize(
    ("callers", "a_second"),
    [
        (FLOOD, 80),
        (FLOOD + [("twin", 0, 0.05, 0, False)] * 16, 80),
        ([*FLOOD, ("light", 0, 0.001, 0.05, False)], 4 / 0.45),
        ([("heavy", 0, 0.1, 0, True)] * 16, 1 / 0.3),
        ([("heavy", 0, 30, 0, False)] * 100, 2),
    ],
    ids=["alone", "beside its like", "beside a light user that never rests", "large objects", "calls that hang"],
)
def test_how_many_calls_a_heavy_user_makes(callers, a_second):
    assert count(starts(*callers)["heavy"], 5, 15) == pytest.approx(10 * a_second, rel=0.12)


def test_a_heavy_user_begins_no_call_while_a_light_one_launches_a_pod():
    seen = starts(*FLOOD, *[("light", 10 + step * 0.06, 0.03, 99, False) for step in range(4)])
    assert seen["light"] == pytest.approx([10, 10.06, 10.12, 10.18])
    assert (count(seen["heavy"], 10.001, 10.3), count(seen["heavy"], 10.3, 10.35)) == (0, 4)
