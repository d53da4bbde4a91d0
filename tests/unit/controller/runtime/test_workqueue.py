import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.workqueue import WorkQueue, together
from jobgate.core.ports import Unavailable

pytestmark = pytest.mark.timeout(30)
NEVER = 3600


@asynccontextmanager
async def working(queue, handle=None, per_namespace=1):
    """Gives a function that waits for the next keys to be taken up."""
    taken = asyncio.Queue()

    async def note(key):
        taken.put_nowait(key)
        if handle:
            await handle(key)

    async def following(count):
        return [await taken.get() for _ in range(count)]

    task = asyncio.create_task(queue.run(note, per_namespace))
    try:
        yield following
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


@pytest.fixture
def queue():
    return WorkQueue("test")


async def test_keys_come_in_order_and_once(queue):
    for key in "abacb":
        queue.add(key)
    async with working(queue) as following:
        assert await following(3) == ["a", "b", "c"]
        queue.add("end")
        assert await following(1) == ["end"]


async def test_a_key_woken_during_its_turn_gets_another_but_never_two_at_once(queue):
    go_on = asyncio.Event()
    queue.add("a")
    async with working(queue, lambda key: go_on.wait(), per_namespace=4) as following:
        assert await following(1) == ["a"]
        for key in "aab":
            queue.add(key)
        assert await following(1) == ["b"]
        go_on.set()
        assert await following(1) == ["a"]


@pytest.mark.parametrize("delays", [(NEVER, 0.01), (0.01, NEVER), (NEVER, 0), (0, NEVER)])
async def test_the_earliest_time_counts_and_the_key_can_be_timed_again(queue, delays):
    queue.add("later", after=NEVER)
    for delay in delays:
        queue.add("a", after=delay)
    async with working(queue) as following:
        assert await following(1) == ["a"]
        queue.add("a", after=0.02)
        assert await following(1) == ["a"]


@pytest.mark.parametrize(
    ("error", "levels"), [(Conflict(), []), (Unavailable("away"), ["WARNING"]), (KeyError("bug"), ["ERROR"])]
)
async def test_a_failure_is_tried_again_behind_the_others(queue, caplog, error, levels):
    errors = [error]

    async def fail_once(key):
        if errors:
            raise errors.pop()

    queue.add("bad")
    queue.add("good")
    async with working(queue, fail_once) as following:
        assert await following(3) == ["bad", "good", "bad"]
    assert [each.levelname for each in caplog.records if each.name.startswith("jobgate")] == levels


async def test_a_key_that_keeps_waking_itself_starves_nothing(queue):
    async def again(key):
        queue.add(key)

    queue.add("a")
    queue.add("b")
    async with working(queue, again) as following:
        assert await following(4) == ["a", "b", "a", "b"]


async def test_together_lets_all_finish_before_it_raises():
    finished = []

    async def fail():
        raise Conflict

    async def write():
        for _ in range(10):
            await asyncio.sleep(0)
        finished.append(True)

    with pytest.raises(Conflict):
        await together(fail(), write())
    assert finished


async def test_it_stops_even_if_a_handler_swallows_the_cancellation():
    queue, busy, taken = WorkQueue("test"), asyncio.Event(), []

    async def handle(key):
        taken.append(key)
        if key == "second":
            raise asyncio.CancelledError  # Ends a worker that went on, so that the test fails and does not hang.
        busy.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(NEVER)

    queue.add("first")
    queue.add("second")
    running = asyncio.create_task(queue.run(handle))
    await busy.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (running.cancelled(), taken) == (True, ["first"])


async def test_namespaces_take_turns_and_each_keeps_its_order():
    queue = WorkQueue("test", lambda key: key[0])
    for key in ("a1", "a2", "a3", "a4", "b1", "b2", "c1"):
        queue.add(key)
    async with working(queue, per_namespace=2) as following:
        assert await following(7) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


async def test_a_namespace_whose_calls_hang_takes_only_its_share_of_the_workers():
    queue, go_on = WorkQueue("test", lambda key: key[0]), asyncio.Event()
    for number in range(100):
        queue.add(f"a{number}")
    async with working(queue, lambda key: go_on.wait(), per_namespace=2) as following:
        assert await following(2) == ["a0", "a1"]
        queue.add("b0")
        assert await following(1) == ["b0"]
        go_on.set()
        assert await following(98) == [f"a{number}" for number in range(2, 100)]


async def test_no_key_waits_behind_the_backlog_and_none_is_handled_twice_at_once(queue):
    go_on = asyncio.Event()

    async def handle(key):
        if key == "slow":
            await go_on.wait()

    queue.add_to_backlog(["slow", "idle", "woken", "idle", "last"])
    async with working(queue, handle) as following:
        assert await following(1) == ["slow"]
        queue.add("slow")
        queue.add("woken")
        assert await following(1) == ["woken"]
        go_on.set()
        assert sorted(await following(3)) == ["idle", "last", "slow"]
