"""One partition of `snapshots`: restoring from it, writing to it, and tidying it."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping

from toolbus.bus import Bus, Delivery, Partition, read_spans
from toolbus.core.snapshots import (
    CHECKPOINT,
    SNAPSHOTS_SHAPE,
    Checkpoint,
    Snapshot,
    SnapshotIndex,
    can_forget,
    snapshot_key,
)
from toolbus.core.state import Conversation, Resting
from toolbus.wire.base import Decoder, Unreadable, encode
from toolbus.wire.topics import SNAPSHOTS

log = logging.getLogger(__name__)

_decode: Decoder[Snapshot | Checkpoint] = Decoder(SNAPSHOTS_SHAPE)
_EMPTY = encode(Snapshot())


class Checkpoints:
    def __init__(self, bus: Bus, number: int) -> None:
        self.offset = 0
        """Of the first inbox record that the last checkpoint does not cover."""
        self._bus, self._partition = bus, Partition(SNAPSHOTS.name, number)
        self._stored_at: dict[str, int] = {}

    def covers(self, conversation: str, offset: int) -> bool:
        """A snapshot can be ahead of the checkpoint, when an owner died between the two."""
        return offset <= self._stored_at.get(conversation, -1)

    async def _read(self, keep_bytes: int | None = None) -> SnapshotIndex:
        index = SnapshotIndex()

        def take(record: Delivery) -> None:
            index.add(record.key, record.value and record.value[:keep_bytes], record.at)

        span = (await self._bus.spans(SNAPSHOTS.name))[self._partition]
        await read_spans(self._bus, {self._partition: span}, take)
        return index

    async def restore(self, *, accept_loss: bool) -> dict[str, Conversation | Resting]:
        """Raises `NewerFormat` or `Unreadable` rather than go on without some of the state."""
        index = await self._read()
        latest = index.latest()
        self.offset = latest[CHECKPOINT].offset if CHECKPOINT in latest else 0
        conversations: dict[str, Conversation | Resting] = {}
        for count, (name, stored) in enumerate(latest.items(), 1):
            try:
                record = _decode(stored.value)
            except Unreadable as error:
                if not accept_loss:
                    raise Unreadable(f"snapshot {name!r} is unreadable ({error})") from None
                log.error("Dropping the unreadable snapshot %r: %s", name, error)
                await self._send(name, stored.offset, _EMPTY)
                continue
            if isinstance(record, Snapshot) and record.state:
                conversations[name] = _lightest(record.state, stored.value)
            if name in conversations or stored.offset >= self.offset:
                self._stored_at[name] = stored.offset
            if count % 200 == 0:
                # Heartbeats share the event loop.
                await asyncio.sleep(0)
        await self._tidy(index)
        return conversations

    async def write(
        self, changed: Mapping[str, tuple[int, Conversation | None]], offset: int
    ) -> dict[str, Conversation | Resting]:
        """The commands of every record before `offset` must already be acknowledged.

        Returns the form in which to keep each conversation, if it has not changed again.
        """
        values = {key: encode(Snapshot(state=state)) for key, (_, state) in changed.items()}
        await _all(self._send(key, at, values[key]) for key, (at, _) in changed.items())
        await self._send(CHECKPOINT, offset, encode(Checkpoint()))
        self.offset = offset
        written = {key: at for key, (at, _) in changed.items()} | {CHECKPOINT: offset}
        lower = {key: self._stored_at[key] for key in written if key in self._stored_at}
        self._stored_at.update(written)
        for key, (_, state) in changed.items():
            if state is None:
                del self._stored_at[key]
        await _all(self._send(key, at, None) for key, at in lower.items() if at < written[key])
        return {key: _lightest(state, values[key]) for key, (_, state) in changed.items() if state}

    async def sweep(self) -> None:
        await self._tidy(await self._read(keep_bytes=len(_EMPTY) + 1))

    async def _tidy(self, index: SnapshotIndex) -> None:
        """Only a read finds what a frozen former owner wrote late. Were an empty snapshot removed
        without one, such a leftover would bring its conversation back."""
        await _all(self._bus.send(self._partition, key, None) for key in index.superseded())
        now = time.time()
        await _all(
            self._send(name, stored.offset, None)
            for name, stored in index.latest().items()
            if stored.value == _EMPTY and can_forget(stored, self.offset, now)
        )

    def _send(self, name: str, offset: int, value: bytes | None) -> asyncio.Future[None]:
        return self._bus.send(self._partition, snapshot_key(name, offset), value)


def _lightest(state: Conversation, snapshot: bytes) -> Conversation | Resting:
    return state if state.run else Resting(state.key, state.expires_at, snapshot)


def awake(kept: Conversation | Resting | None) -> Conversation | None:
    return Snapshot.model_validate_json(kept.snapshot).state if isinstance(kept, Resting) else kept


async def _all(sends: Iterable[asyncio.Future[None]]) -> None:
    for ack in list(sends):
        await ack
