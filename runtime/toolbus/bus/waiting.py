"""Waits, with a time limit, for a read to reach a known offset or a send to be acknowledged."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence

from toolbus.bus.base import Bus, Delivery, Partition, Span, Unsendable
from toolbus.errors import BusUnavailable

STALL_SECONDS = 30.0
ACKNOWLEDGE_SECONDS = 30.0


class Progress:
    """Tracks a follower's position in each partition, so that callers can wait for an offset."""

    def __init__(self, starts: Mapping[Partition, int]) -> None:
        self.positions = dict(starts)
        self.waiting = 0
        self._moved = asyncio.Event()
        self._error: Exception | None = None

    def fail(self, error: Exception) -> bool:
        """Raise the error in every caller that waits in `reach`, and return whether any does."""
        if self.waiting:
            self._error = error
            self._moved.set()
        return bool(self.waiting)

    def advance(self, positions: Mapping[Partition, int]) -> None:
        if any(offset > self.positions[partition] for partition, offset in positions.items()):
            self._moved.set()
        self.positions.update(positions)

    def passed(self, records: Sequence[Delivery]) -> None:
        self.advance({record.partition: record.offset + 1 for record in records})

    async def reach(self, ends: Mapping[Partition, int]) -> None:
        self.waiting += 1
        try:
            while any(self.positions[partition] < end for partition, end in ends.items()):
                self._moved.clear()
                async with asyncio.timeout(STALL_SECONDS):
                    await self._moved.wait()
                if self._error:
                    raise self._error
        except TimeoutError:
            raise BusUnavailable(
                f"Reading {next(iter(ends)).topic} made no progress for {STALL_SECONDS:g} s. "
                "Check that the brokers are up."
            ) from None
        finally:
            self.waiting -= 1
            if not self.waiting:
                self._error = None


async def read_spans(
    bus: Bus, spans: Mapping[Partition, Span], take: Callable[[Delivery], None]
) -> None:
    wanted = {partition: span for partition, span in spans.items() if span.start < span.end}
    if not wanted:
        return

    async def reader(records: Sequence[Delivery]) -> None:
        for record in records:
            if record.offset < wanted[record.partition].end:
                take(record)

    follower = bus.follow({partition: span.start for partition, span in wanted.items()}, reader)
    try:
        await follower.reach({partition: span.end for partition, span in wanted.items()})
    finally:
        await follower.close()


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
