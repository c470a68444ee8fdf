"""What every running role offers to whoever started it."""

import asyncio
from abc import ABC, abstractmethod

from toolbus.errors import BusUnavailable
from toolbus.tools.guarding import GUARD_SECONDS

JOIN_SECONDS = 60.0


class Role(ABC):
    @abstractmethod
    def problem(self) -> str | None:
        """Why the role is not ready, or None if it is."""

    def failure(self) -> str | None:
        """Why the role needs a restart, or None if it does not."""
        return None

    def longest_stall(self) -> float:
        """For how many seconds the user's code may rightly keep the app loop to itself."""
        return GUARD_SECONDS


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
