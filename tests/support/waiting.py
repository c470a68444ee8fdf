"""Waiting on conditions."""

import asyncio
import inspect


async def eventually(condition, seconds=30.0):
    """Return the first true value of `condition`, which may be async."""
    loop = asyncio.get_running_loop()
    give_up = loop.time() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if loop.time() > give_up:
            raise AssertionError(f"still false after {seconds} s: {inspect.getsource(condition)}")
        await asyncio.sleep(0.02)


async def next_event(handle, type, **fields):
    """The run's first event of that type with those fields."""
    async for event in handle.events():
        if event.type == type and all(getattr(event, k) == v for k, v in fields.items()):
            return event
    raise AssertionError(f"the run ended with no {type}: {await handle.result()}")
