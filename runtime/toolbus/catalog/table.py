"""A compacted topic, kept in memory as a dictionary that follows it."""

import logging
from collections.abc import Sequence
from typing import Generic, Self, TypeVar

from toolbus.bus import Bus, Delivery, Follower, Partition, acknowledged
from toolbus.wire.base import Decoder, NewerFormat, Record, Unreadable, encode
from toolbus.wire.topics import Topic

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)


class Table(Generic[R]):
    _follower: Follower

    def __init__(self, bus: Bus, topic: Topic, decode: Decoder[R]) -> None:
        self.entries: dict[str, R] = {}
        self.changes = 0
        """Rises whenever `entries` may have changed."""
        self._bus, self._decode = bus, decode
        self._partition = Partition(topic.name, 0)

    async def __aenter__(self) -> Self:
        self._follower = self._bus.follow({self._partition: 0}, self._read)
        try:
            await self.sync()
        except BaseException:
            await self._follower.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._follower.close()

    async def sync(self) -> None:
        """Catch up with everything that was written before now."""
        span = (await self._bus.spans(self._partition.topic))[self._partition]
        await self._follower.reach({self._partition: span.end})

    async def write(self, entries: dict[str, R | None]) -> None:
        await acknowledged(
            self._bus.send(self._partition, key, encode(entry) if entry else None)
            for key, entry in entries.items()
        )
        await self.sync()

    async def _read(self, records: Sequence[Delivery]) -> None:
        self.changes += 1
        for record in records:
            if not self._is_entry(record.key):
                self._read_other(record)
                continue
            if record.value is None:
                self.entries.pop(record.key, None)
                continue
            try:
                self._put(record.key, self._decode(record.value))
            except (Unreadable, NewerFormat) as error:
                log.warning("Ignoring %r in %s: %s", record.key, record.partition.topic, error)

    def _is_entry(self, key: str) -> bool:
        return not key.startswith("@")

    def _read_other(self, record: Delivery) -> None:
        return

    def _put(self, key: str, entry: R) -> None:
        self.entries[key] = entry
