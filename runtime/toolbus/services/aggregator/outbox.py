"""Sends the fold's commands, and knows when all so far are acknowledged."""

import asyncio
import logging
from collections.abc import Iterable, Sequence

from toolbus.blobs import Blobs
from toolbus.bus import Partition, Unsendable
from toolbus.catalog import Deployment
from toolbus.core.commands import Bundled, Command, DeleteBlobs, SendCall, SendSignal
from toolbus.wire.base import MIB, encode
from toolbus.wire.events import Event, EventBatch
from toolbus.wire.ids import conversation_key
from toolbus.wire.inbox import Input, Undeliverable
from toolbus.wire.topics import EVENTS, MODEL_REQUESTS, SIGNALS
from toolbus.wire.work import ModelRequest, ScreenRequest

log = logging.getLogger(__name__)

DELETE_SECONDS = 30.0

# An acknowledgement, and the work and attempt that fail if it is refused.
Pending = tuple[asyncio.Future[None], tuple[str, int] | None]


class Outbox:
    def __init__(self, deployment: Deployment, blobs: Blobs | None) -> None:
        self._deployment, self._bus, self._blobs = deployment, deployment.bus, blobs
        self._pending: list[Pending] = []

    def send(self, commands: Iterable[Command]) -> None:
        events: dict[str, list[Event]] = {}
        for command in commands:
            match command:
                case ModelRequest() | ScreenRequest():
                    partition = self._deployment.partition(MODEL_REQUESTS, command.id)
                    ack = self._bus.send(partition, conversation_key(command.id), encode(command))
                    self._pending.append((ack, (command.id, command.attempt)))
                case SendCall(route, call):
                    ack = self._deployment.send_call(route, call)
                    self._pending.append((ack, (call.id, call.attempt)))
                case SendSignal(worker, signal):
                    partition = Partition(SIGNALS.name, worker.partition)
                    self.track(self._bus.send(partition, worker.key, encode(signal)))
                case DeleteBlobs(folder):
                    if self._blobs:
                        self.track(asyncio.ensure_future(_delete(self._blobs, folder)))
                case Bundled():
                    continue
                case Input():
                    self.track(self._deployment.post(command))
                case _:
                    events.setdefault(command.run, []).append(command)
        for run, batch in events.items():
            self._send_events(run, batch)

    def _send_events(self, run: str, events: Sequence[Event]) -> None:
        value = encode(EventBatch(events=tuple(events)))
        if len(value) > MIB and len(events) > 1:
            half = len(events) // 2
            self._send_events(run, events[:half])
            self._send_events(run, events[half:])
        else:
            self.track(self._deployment.send_events(EVENTS, run, value))

    def track(self, ack: asyncio.Future[None]) -> None:
        self._pending.append((ack, None))

    async def flush(self) -> None:
        """Wait for what was sent before this call. What can never be sent fails its work."""
        pending = list(self._pending)
        for ack, work in pending:
            try:
                await ack
            except Unsendable as error:
                log.error("A record can never be sent: %s", error)
                if work:
                    failure = Undeliverable(id=work[0], attempt=work[1], cause=str(error))
                    await self._deployment.post(failure)
        del self._pending[: len(pending)]


async def _delete(blobs: Blobs, folder: str) -> None:
    """A store that is down must not hold up checkpoints for long."""
    try:
        async with asyncio.timeout(DELETE_SECONDS):
            await blobs.delete(folder)
    except Exception as error:
        log.error("Cannot delete the blobs in %s, so delete them yourself: %r", folder, error)
