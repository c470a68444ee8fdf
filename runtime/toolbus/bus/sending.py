"""Waiting for acknowledgements, for callers who cannot wait for ever."""

import asyncio
from collections.abc import Iterable

from toolbus.bus.base import Unsendable
from toolbus.errors import BusUnavailable

ACKNOWLEDGE_SECONDS = 30.0


async def acknowledged(sends: Iterable[asyncio.Future[None]]) -> None:
    try:
        async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
            for ack in list(sends):
                await ack
    except TimeoutError:
        raise BusUnavailable(
            f"The bus did not acknowledge a record within {ACKNOWLEDGE_SECONDS:g} s, and may "
            "still take it. Check that the brokers are up."
        ) from None
    except Unsendable as error:
        raise BusUnavailable(f"The bus refused a record: {error}") from None
