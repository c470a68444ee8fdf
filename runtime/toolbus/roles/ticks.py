"""Times at which a process sends what can wait.

A request to Kafka costs far more than a record. Work that waits for the same tick shares one, and
so do its readers, however many conversations it belongs to.
"""

import asyncio

TICK_SECONDS = 0.1
"""Every period is a multiple of this, so that all kinds of work meet at the same ticks."""


def until_tick(period: float = TICK_SECONDS, *, at_least: float = 0) -> float:
    """The seconds until the event loop's clock next shows a multiple of the period."""
    return at_least + -(asyncio.get_running_loop().time() + at_least) % period


async def sleep_for_about(period: float) -> None:
    """Sleep until a tick that is at least half a period away. A loop wakes once in each period."""
    await asyncio.sleep(until_tick(period, at_least=period / 2))
