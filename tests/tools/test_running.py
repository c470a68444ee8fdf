import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from toolbus.tools import Context, ToolError, tool

HUNG_AT_EXIT = """
import asyncio, threading
from toolbus.tools import Context, tool

async def main():
    hang = tool(lambda: threading.Event().wait(), name="hang")
    task = asyncio.create_task(hang.prepare({})(Context()))
    while threading.active_count() < 2:
        await asyncio.sleep(0)

asyncio.run(main())
"""


def start(function) -> asyncio.Task:
    return asyncio.create_task(tool(function, name="test").prepare({})(Context()))


@pytest.fixture
async def held():
    """A sync call that is running, and the event that lets it return."""
    entered, release = threading.Event(), threading.Event()
    task = start(lambda: (entered.set(), release.wait()))
    await asyncio.to_thread(entered.wait)
    yield task, release
    release.set()


async def test_sync_calls_all_run_at_once_and_see_contextvars():
    user = contextvars.ContextVar("user")
    user.set("ann")
    together = threading.Barrier(64, timeout=30)

    def meet():
        together.wait()
        return user.get()

    assert await asyncio.gather(*(start(meet) for _ in range(64))) == ["ann"] * 64


async def test_cancel_waits_for_the_thread(held):
    task, release = held
    task.cancel()
    await start(lambda: "a whole other call comes and goes")
    assert not task.done()

    release.set()

    with pytest.raises(asyncio.CancelledError):
        await task


async def test_second_cancel_ends_the_wait(held):
    task, _ = held
    task.cancel()
    await start(lambda: "a whole other call comes and goes")

    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task


def test_hung_thread_does_not_block_exit():
    exited = subprocess.run([sys.executable, "-c", HUNG_AT_EXIT], capture_output=True, timeout=60)

    assert (exited.returncode, exited.stderr) == (0, b"")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (SystemExit, RuntimeError),
        (StopIteration, RuntimeError),
        (asyncio.CancelledError, RuntimeError),
        (ToolError, ToolError),
        (TimeoutError, TimeoutError),
    ],
)
async def test_whatever_a_tool_raises_is_an_ordinary_exception(raised, seen, is_async):
    def fail():
        raise raised("no")

    async def fail_async():
        fail()

    with pytest.raises(seen):
        await start(fail_async if is_async else fail)


async def test_plain_wrapper_around_an_async_function_is_awaited():
    assert await start(lambda: asyncio.sleep(0, "done")) == "done"
