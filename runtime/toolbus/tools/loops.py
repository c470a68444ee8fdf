"""Running a coroutine on another thread's event loop.

The user's async code stays on the loop that it was started on, the app loop. A role that calls
such code has a thread and a loop of its own, so that code which blocks cannot stop its heartbeats
and leases. Where the two loops are one, nothing here costs anything.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

APP_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("app_loop", default=None)


def on_app_loop(work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
    return on_loop(APP_LOOP.get(), work)


def on_loop(
    loop: asyncio.AbstractEventLoop | None, work: Callable[[], Awaitable[T]]
) -> Awaitable[T]:
    """Run the work on `loop` (here if None), with this task's name and context variables."""
    if loop is None or loop is asyncio.get_running_loop():
        return work()
    return _run_on_other_loop(loop, work)


async def _run_on_other_loop(
    loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[T]]
) -> T:
    """Run the work on another loop. Forward each cancellation, and wait for the work to end."""
    here, caller = asyncio.get_running_loop(), asyncio.current_task()
    ended = asyncio.Event()
    started: list[asyncio.Task[T]] = []

    async def awaiting() -> T:
        return await work()

    def report(_: object) -> None:
        with suppress(RuntimeError):  # This loop has closed.
            here.call_soon_threadsafe(ended.set)

    def start() -> None:
        started.append(loop.create_task(awaiting(), name=caller.get_name() if caller else None))
        started[0].add_done_callback(report)

    loop.call_soon_threadsafe(start)
    while not ended.is_set():
        try:
            await ended.wait()
        except asyncio.CancelledError:
            if loop.is_closed():
                raise
            loop.call_soon_threadsafe(lambda: started[0].cancel())
    return started[0].result()


def entered_on(
    loop: asyncio.AbstractEventLoop | None, manager: Callable[[], AbstractAsyncContextManager[T]]
) -> AbstractAsyncContextManager[T]:
    return manager() if loop is None else _entered_on_other_loop(loop, manager)


@asynccontextmanager
async def _entered_on_other_loop(
    loop: asyncio.AbstractEventLoop, manager: Callable[[], AbstractAsyncContextManager[T]]
) -> AsyncIterator[T]:
    """Enter and exit the manager in one task on `loop`. It never sees the block's exceptions."""
    entered: Future[T] = Future()
    leave: Future[None] = Future()

    async def stay() -> None:
        async with manager() as value:
            entered.set_result(value)
            await asyncio.shield(asyncio.wrap_future(leave))

    staying = asyncio.ensure_future(on_loop(loop, stay))
    try:
        either: list[asyncio.Future[Any]] = [asyncio.wrap_future(entered), staying]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            staying.result()
        yield entered.result()
    finally:
        leave.set_result(None)
        if not entered.done():
            staying.cancel()
        await staying
