"""Sends the fold's commands, and knows when all so far are acknowledged."""

import asyncio
import logging
from collections.abc import Iterable, Sequence

from toolbus.blobs import Blobs
from toolbus.bus import Partition, Unsendable
from toolbus.catalog import Deployment
from toolbus.core.commands import Command, DeleteBlobs, SendCall, SendSignal
from toolbus.wire import events
from toolbus.wire.base import MIB, encode
from toolbus.wire.events import Event, EventBase, EventBatch
from toolbus.wire.ids import conversation_key
from toolbus.wire.inbox import Input, Undeliverable
from toolbus.wire.topics import EVENTS, MODEL_REQUESTS, SIGNALS
from toolbus.wire.work import ModelRequest, ScreenRequest

log = logging.getLogger(__name__)

DELETE_SECONDS = 30.0
# Nobody acts on these events, so they wait for others of their run, and share a record.
_CAN_WAIT = frozenset(
    (
        events.RunSubmitted,
        events.TurnStarted,
        events.TurnFinished,
        events.CallRequested,
        events.CallStarted,
        events.CallFinished,
    )
)
HOLD_SECONDS = 0.1

# An acknowledgement, and the work and attempt that fail if it is refused.
Pending = tuple[asyncio.Future[None], tuple[str, int] | None]


class Outbox:
    def __init__(self, deployment: Deployment, blobs: Blobs | None) -> None:
        self._deployment, self._bus, self._blobs = deployment, deployment.bus, blobs
        self._pending: list[Pending] = []
        self._held: dict[str, list[Event]] = {}
        self._releasing: asyncio.TimerHandle | None = None

    def send(self, commands: Iterable[Command]) -> None:
        awaited: dict[str, None] = {}
        for command in commands:
            if isinstance(command, EventBase):
                self._held.setdefault(command.run, []).append(command)
                if type(command) not in _CAN_WAIT:
                    awaited[command.run] = None
            else:
                self._send_one(command)
        for run in awaited:
            self._send_events(run, self._held.pop(run))
        if self._held and not self._releasing:
            self._releasing = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._release)

    def _send_one(self, command: Command) -> None:
        match command:
            case SendSignal(worker, signal):
                partition = Partition(SIGNALS.name, worker.partition)
                self.track(self._bus.send(partition, worker.key, encode(signal)))
            case ModelRequest() | ScreenRequest():
                partition = self._deployment.partition(MODEL_REQUESTS, command.id)
                ack = self._bus.send(partition, conversation_key(command.id), encode(command))
                self._pending.append((ack, (command.id, command.attempt)))
            case SendCall(route, call):
                ack = self._deployment.send_call(route, call)
                self._pending.append((ack, (call.id, call.attempt)))
            case DeleteBlobs(folder) if self._blobs:
                self.track(asyncio.ensure_future(_delete(self._blobs, folder)))
            case Input():
                self.track(self._deployment.post(command))

    def _release(self) -> None:
        self.abandon()
        held, self._held = self._held, {}
        for run, batch in held.items():
            self._send_events(run, batch)

    def abandon(self) -> None:
        if self._releasing:
            self._releasing.cancel()
            self._releasing = None

    def _send_events(self, run: str, batch: Sequence[Event]) -> None:
        value = encode(EventBatch(events=tuple(batch)))
        if len(value) > MIB and len(batch) > 1:
            half = len(batch) // 2
            self._send_events(run, batch[:half])
            self._send_events(run, batch[half:])
        else:
            self.track(self._deployment.send_events(EVENTS, run, value))

    def track(self, ack: asyncio.Future[None]) -> None:
        self._pending.append((ack, None))

    async def flush(self) -> None:
        """Wait for what was sent before this call. What can never be sent fails its work."""
        self._release()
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
