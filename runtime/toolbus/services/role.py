"""What every running role offers to whoever started it."""

import asyncio
from typing import Protocol

from toolbus.errors import BusUnavailable

JOIN_SECONDS = 60.0


class Role(Protocol):
    def problem(self) -> str | None:
        """Why it is not ready. None means announced and consuming."""


async def until_ready(role: Role) -> None:
    try:
        async with asyncio.timeout(JOIN_SECONDS):
            delay = 0.001
            while role.problem():
                await asyncio.sleep(delay)
                delay = min(2 * delay, 0.05)
    except TimeoutError:
        raise BusUnavailable(
            f"A role is not ready after {JOIN_SECONDS:g} s: {role.problem()}"
        ) from None
