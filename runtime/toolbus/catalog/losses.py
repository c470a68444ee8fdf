"""The declarations that a namespace has lost data. They outlast the process that noticed it."""

import asyncio
from collections.abc import Callable, Mapping

from toolbus.bus import Bus
from toolbus.catalog.table import Table
from toolbus.wire.agents import Loss
from toolbus.wire.base import Decoder
from toolbus.wire.topics import AGENTS, INBOX

NEXT_STEP = (
    "Stop every role, and start the aggregators once with --accept-loss, which fails the runs that "
    "were open. See 'After a loss of data' in docs/operations.md."
)

_PREFIX = "@loss/"


class Losses(Table[Loss]):
    """They are kept in `agents`, which executors cannot write to."""

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, AGENTS, Decoder(Loss))
        self.on_declared: Callable[[], None] = lambda: None
        self._declaring = asyncio.Lock()

    def _is_entry(self, key: str) -> bool:
        return key.startswith(_PREFIX)

    def _put(self, key: str, entry: Loss) -> None:
        self.entries[key] = entry
        self.on_declared()

    def of(self, partition: int) -> Loss | None:
        return self.entries.get(f"{_PREFIX}{partition}")

    async def declare(self, cause: str, ends: Mapping[int, int] | None = None) -> None:
        """For the given partitions and offsets, or else for every partition as it is now."""
        if ends is None:
            spans = await self._bus.spans(INBOX.name)
            ends = {partition.number: span.end for partition, span in spans.items()}
        losses = {f"{_PREFIX}{number}": Loss(cause=cause, end=end) for number, end in ends.items()}
        await self.write({**losses})
        # After a rollback this reader may be ahead of the topic, and miss what was just written.
        self.entries.update(losses)

    async def notice(self, partition: int, cause: str) -> None:
        """What one partition has lost, the others may have lost where nobody can see it."""
        async with self._declaring:
            await self.sync()
            if not self.of(partition):
                await self.declare(cause)

    async def clear(self, partition: int) -> None:
        await self.write({f"{_PREFIX}{partition}": None})
        self.entries.pop(f"{_PREFIX}{partition}", None)
