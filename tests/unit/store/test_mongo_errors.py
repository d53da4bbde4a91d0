import asyncio
import inspect

import pytest
from pymongo.errors import AutoReconnect, WriteError

from jobgate.core.ports import Store, StoreUnavailable
from jobgate.protocol.errors import Unstorable
from jobgate.store.mongo import MongoStore
from jobgate.store.mongo_errors import translate_errors


def test_every_method_of_the_interface_is_translated():
    methods = [name for name, _ in inspect.getmembers(Store, inspect.iscoroutinefunction)]
    assert methods and [name for name in methods if not hasattr(getattr(MongoStore, name), "__wrapped__")] == []


@pytest.mark.parametrize(
    ("error", "raised", "counted"),
    [(AutoReconnect("gone"), StoreUnavailable, [1]), (WriteError("too large", 10334), Unstorable, [])],
)
async def test_only_an_error_that_no_document_caused_is_an_outage(error, raised, counted):
    errors = []

    @translate_errors
    class Failing(Store):
        def on_error(self):
            errors.append(1)

        async def prepare(self):
            raise error

    with pytest.raises(raised):
        await Failing().prepare()
    assert errors == counted


async def test_a_call_that_is_cancelled_just_as_the_drivers_wait_ends_is_cancelled():
    sent, waiting = asyncio.Future(), asyncio.Event()

    @translate_errors
    class Sending(Store):
        async def job_keys(self):
            waiting.set()
            return await asyncio.wait_for(sent, 60)

    call = asyncio.create_task(Sending().job_keys())
    await waiting.wait()
    sent.set_result([])
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled()
