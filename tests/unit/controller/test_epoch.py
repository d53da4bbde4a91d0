import asyncio

from jobgate.controller.epoch import Epoch


class SlowReads:
    """Each read returns the epoch that was stored when it was sent, once the test lets it answer."""

    def __init__(self):
        self.epoch, self.reads, self.sent, self.may_answer = "ours", 0, asyncio.Event(), asyncio.Event()

    async def get(self, *_):
        seen, self.reads = self.epoch, self.reads + 1
        self.sent.set()
        await self.may_answer.wait()
        return {"spec": {"epoch": seen}}


def test_callers_that_wait_for_a_turn_share_a_read_but_never_one_that_was_sent_before_they_called():
    async def play():
        cluster, turn = SlowReads(), asyncio.Lock()
        epoch = Epoch(cluster, [], "operator")
        first = asyncio.create_task(epoch.is_stored("ours", turn))
        await cluster.sent.wait()
        cluster.epoch = "theirs"
        later = [asyncio.create_task(epoch.is_stored("ours", turn)) for _ in range(3)]
        cluster.may_answer.set()
        return await asyncio.gather(first, *later), cluster.reads

    assert asyncio.run(play()) == ([True, False, False, False], 2)
