import asyncio

from pymongo import lock

from jobgate.store.mongo import MongoStore
from tests.simulation.clock import VirtualLoop


def test_a_call_that_is_cancelled_after_its_wait_timed_out_leaves_the_drivers_lock_free():
    async def main():
        await MongoStore("mongodb://127.0.0.1:1", "unused").close()
        condition = lock._async_create_condition(lock._async_create_lock())

        async def wait_for_a_server():
            async with condition:
                await lock._async_cond_wait(condition, 2)

        call = asyncio.create_task(wait_for_a_server())
        await asyncio.sleep(1)
        # Another call has the lock when the wait times out.
        async with condition:
            await asyncio.sleep(2)
            call.cancel()
        await asyncio.sleep(1)
        assert (call.cancelled(), condition.locked()) == (True, False)

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
