"""Runs async steps on an event loop in a separate thread, so that a step that blocks cannot delay heartbeats."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import ParamSpec, TypeVar

from jobgate.sdk.context import Stop

P = ParamSpec("P")
T = TypeVar("T")

THREAD_PREFIX = "jobgate-"
_STARTING = threading.Lock()
_THREADS_OF_STEP: ContextVar[set[Future[object]]] = ContextVar("threads_of_step")


class _Executor(ThreadPoolExecutor):
    """Cancelling `asyncio.to_thread` does not stop the thread, so each step's threads are tracked."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        threads = _THREADS_OF_STEP.get(set())
        threads.add(future)  # type: ignore[arg-type]
        future.add_done_callback(threads.discard)
        return future


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Executor(64, f"{THREAD_PREFIX}to-thread"))

    def serve() -> None:
        while True:
            # One job's task that calls sys.exit must not end the loop for all the others.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=serve, name=f"{THREAD_PREFIX}async", daemon=True).start()
    return loop


def wait_for(step: Awaitable[T], stop: Stop) -> T:
    """A stop cancels the step. This returns only after the step and its cleanup have ended."""
    with _STARTING:
        loop = _shared_loop()
    outcome: Future[T] = Future()
    threads: set[Future[object]] = set()

    async def run() -> None:
        _THREADS_OF_STEP.set(threads)
        uncancelled = [asyncio.current_task()]

        def cancel_once() -> None:
            if uncancelled and (task := uncancelled.pop()):
                task.cancel()

        stop.interrupt = lambda: loop.call_soon_threadsafe(cancel_once)
        if stop.reason is not None:
            loop.call_soon(cancel_once)
        try:
            outcome.set_result(await step)
        except BaseException as error:
            outcome.set_exception(error)

    asyncio.run_coroutine_threadsafe(run(), loop).result()
    if stop.reason is not None:
        wait(threads.copy())
    return outcome.result()
