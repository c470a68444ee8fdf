"""Sending the fold's commands, and knowing when the bus has them all.

If the bus refuses a record for good, the work that it was for is failed. A refused event is
replaced by an abridged one, so that readers meet no gap.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from toolbus.blobs import Blobs, BusBlobs
from toolbus.blobs.history import HistoryBlobs
from toolbus.bus import Partition, TooLarge, Unsendable
from toolbus.errors import BusUnavailable
from toolbus.fold.commands import (
    Command,
    CopyHistory,
    DeleteBlobs,
    Obeyed,
    SendAnswer,
    SendCall,
    SendSignal,
    StoreBlob,
)
from toolbus.namespace import Namespace, ToolCatalog
from toolbus.namespace.pools import Pools
from toolbus.roles.aggregator.forks import Forks
from toolbus.roles.aggregator.orders import Orders
from toolbus.roles.aggregator.references import LEFT_OUT, Sequencer
from toolbus.roles.ticks import until_tick
from toolbus.wire import events
from toolbus.wire.base import MIB, encode
from toolbus.wire.events import AddedEvent, CallFinished, Event, EventBase, EventBatch, RunFinished
from toolbus.wire.ids import is_call, run_of
from toolbus.wire.inbox import Abort, Input, Message, Undeliverable
from toolbus.wire.reports import CallReport, RunResult
from toolbus.wire.text import shorten
from toolbus.wire.topics import BLOB_TOPICS, EVENTS, SIGNALS
from toolbus.wire.work import ModelRequest, ScreenRequest

log = logging.getLogger(__name__)

DELETE_SECONDS = 30.0
# Nobody acts on these events, so they wait for a tick, and those of one run share a record.
_CAN_WAIT = frozenset(
    (
        events.RunSubmitted,
        events.TurnStarted,
        events.TurnFinished,
        events.CallRequested,
        events.CallStarted,
        events.CallUsage,
        events.CallFinished,
    )
)

KEPT_CHARS = 2000
KEPT_CALLS = 100


class Outbox:
    def __init__(
        self,
        namespace: Namespace,
        blobs: Blobs | None,
        tools: ToolCatalog,
        pools: Pools,
        orders: Orders,
    ) -> None:
        self._namespace, self._bus, self._blobs = namespace, namespace.bus, blobs
        self._tools, self._pools, self._orders = tools, pools, orders
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._pending: list[asyncio.Future[None]] = []
        self._held: dict[str, list[Event]] = {}
        self._releasing: asyncio.TimerHandle | None = None
        self._follow_ups: dict[asyncio.Future[None], Callable[[Unsendable], None]] = {}
        self._on_bus = {topic: BusBlobs(namespace, topic) for topic in BLOB_TOPICS}
        self._sequencer = Sequencer(HistoryBlobs(namespace, 0), lambda each: self._send([each]))
        self._forks = Forks(namespace, blobs)
        self._deleted: set[str] = set()
        self._last_events: asyncio.Future[None] | None = None
        """All of an owner's events go to one partition, so this one is acknowledged last."""

    def send(self, commands: Iterable[Command]) -> None:
        self._send(each for each in commands if not self._sequencer.holds_back(each))

    def _send(self, commands: Iterable[Command]) -> None:
        awaited: dict[str, None] = {}
        for command in commands:
            if isinstance(command, EventBase):
                self._held.setdefault(command.run, []).append(command)
                if type(command) not in _CAN_WAIT:
                    awaited[command.run] = None
            else:
                self._send_one(command)
        for run in awaited:
            self._send_events(run, self._held.pop(run, ()))
        if self._held and not self._releasing:
            self._releasing = asyncio.get_running_loop().call_later(until_tick(), self._release)

    def _send_one(self, command: Command) -> None:
        match command:
            case SendSignal(worker, signal):
                partition = Partition(SIGNALS.name, worker.partition)
                self.track(self._bus.send(partition, worker.key, encode(signal)))
            case ModelRequest() | ScreenRequest():
                ack = self._pools.send(command)
                self.track(ack, partial(self._fail_job, command.id, command.attempt))
            case SendCall(route, call, approved):
                place = self._tools.partition_for(route, call, approved)
                if isinstance(place, Partition):
                    ack = self._namespace.send_call(place, call)
                else:
                    ack = self._spawn(partial(self._route_afresh, command))
                self.track(ack, partial(self._fail_job, call.id, call.attempt))
            case Obeyed():
                self.track(self._spawn(partial(self._orders.confirm, command)))
            case SendAnswer():
                self._send_answer(command)
            case StoreBlob() | CopyHistory() | DeleteBlobs():
                self._change_blobs(command)
            case Input():
                # The record goes to a sub-agent or comes from one. If it is refused, the calling
                # agent's run is the one that would be left waiting.
                waiting = command.parent if isinstance(command, Message) else None
                self.track(
                    self._namespace.post(command), partial(self._abort, waiting or command.id)
                )

    async def _route_afresh(self, command: SendCall) -> None:
        """A call fails for good if its version is gone, so the catalog must be up to date."""
        await self._tools.sync()
        place = self._tools.partition_for(*command)
        if isinstance(place, Partition):
            await self._namespace.send_call(place, command.call)
        else:
            await self._namespace.post(place)

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def retry_until_done() -> None:
            while True:
                try:
                    return await job()
                except BusUnavailable as error:
                    log.warning("A command waits for the bus: %s", error)
                    await asyncio.sleep(1)

        task = asyncio.create_task(retry_until_done())
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def _send_answer(self, command: SendAnswer) -> None:
        """Whoever hears that a decision or a resolution has counted must see that in its run."""

        async def send_after(events_ack: asyncio.Future[None]) -> None:
            await asyncio.wait([events_ack])
            await self._namespace.send_answer(*command)

        if is_call(command.id):
            self._send_events(run := run_of(command.id), self._held.pop(run, ()))
        if is_call(command.id) and self._last_events and not self._last_events.done():
            self.track(asyncio.ensure_future(send_after(self._last_events)))
        else:
            self.track(self._namespace.send_answer(*command))

    def _change_blobs(self, command: StoreBlob | CopyHistory | DeleteBlobs) -> None:
        match command:
            case StoreBlob(topic, folder, reference, data):
                for ack in self._on_bus[topic].send(folder, reference, data):
                    self.track(ack, _raise)
                    self._sequencer.note_store(folder, ack)
            case CopyHistory():
                self._forks.start(command)
            case DeleteBlobs(folder, on_bus):
                if on_bus:
                    self._deleted.add(folder)
                if self._blobs:
                    self.track(asyncio.ensure_future(_delete(self._blobs, folder)))

    def take_deleted(self) -> set[str]:
        """The folders on the bus that the fold has given up since this was last called."""
        deleted, self._deleted = self._deleted, set()
        return deleted

    def _release(self) -> None:
        self._cancel_release()
        held, self._held = self._held, {}
        for run, batch in held.items():
            self._send_events(run, batch)

    def abandon(self) -> None:
        self._cancel_release()
        self._sequencer.abandon()
        self._forks.abandon()
        for task in self._tasks:
            task.cancel()

    def _cancel_release(self) -> None:
        if self._releasing:
            self._releasing.cancel()
            self._releasing = None

    def _send_events(self, run: str, events: Sequence[Event]) -> None:
        for _, group in groupby(events, lambda event: isinstance(event, AddedEvent)):
            batch = tuple(group)
            value = _encode_batch(batch)
            if len(value) > MIB and len(batch) > 1:
                self._send_halves(run, batch)
            else:
                ack = self._last_events = self._namespace.send_events(EVENTS, run, value)
                self.track(ack, partial(self._send_less, run, batch))

    def _send_halves(self, run: str, batch: Sequence[Event]) -> None:
        self._send_events(run, batch[: len(batch) // 2])
        self._send_events(run, batch[len(batch) // 2 :])

    def _send_less(self, run: str, batch: Sequence[Event], error: Unsendable) -> None:
        if not isinstance(error, TooLarge):
            raise error
        if len(batch) > 1:
            self._send_halves(run, batch)
            return
        # The run ends first, so that nobody can approve arguments that were left out.
        self._abort(run, error)
        self.track(self._namespace.send_events(EVENTS, run, _encode_batch((abridged(batch[0]),))))

    def _fail_job(self, id: str, attempt: int, error: Unsendable) -> None:
        self.track(self._namespace.post(Undeliverable(id=id, attempt=attempt, cause=str(error))))

    def _abort(self, id: str, error: Unsendable) -> None:
        self.track(self._namespace.post(Abort(id=id, cause=str(error))))

    def track(
        self, ack: asyncio.Future[None], if_refused: Callable[[Unsendable], None] | None = None
    ) -> None:
        self._pending.append(ack)
        if if_refused:
            self._follow_ups[ack] = if_refused

    async def flush(self) -> None:
        """Wait for what was sent before this call. What can never be sent fails its work.

        Raises `Unsendable` if `events` takes no record at all, since no run could then be seen,
        or if a blob is refused, since a snapshot would then refer to what does not exist.
        """
        await self._sequencer.flush()
        self._release()
        pending = list(self._pending)
        for ack in pending:
            try:
                await ack
            except Unsendable as error:
                log.error("A record can never be sent: %s", error)
                if if_refused := self._follow_ups.get(ack):
                    before = len(self._pending)
                    if_refused(error)
                    pending += self._pending[before:]
            self._follow_ups.pop(ack, None)
        done = set(pending)
        self._pending = [ack for ack in self._pending if ack not in done]


def _raise(error: Unsendable) -> None:
    raise error


def _encode_batch(batch: tuple[Event, ...]) -> bytes:
    is_added = isinstance(batch[0], AddedEvent)
    return encode(EventBatch(events=(), added=batch) if is_added else EventBatch(events=batch))


async def _delete(blobs: Blobs, folder: str) -> None:
    """A store that is down must not hold up checkpoints for long."""
    try:
        async with asyncio.timeout(DELETE_SECONDS):
            await blobs.delete(folder)
    except Exception as error:
        log.error("Cannot delete the blobs in %s, so delete them yourself: %r", folder, error)


def abridged(event: Event) -> Event:
    match event:
        case RunFinished():
            return event.model_copy(update={"result": _abridged_result(event.result)})
        case CallFinished():
            return event.model_copy(update={"report": _abridged_call(event.report), "output": None})
    return event.model_copy(update={name: _abridged_value(value) for name, value in event})


def _abridged_result(result: RunResult) -> RunResult:
    changes: dict[str, Any] = {"calls": list(map(_abridged_call, result.calls[-KEPT_CALLS:]))}
    if _abridged_value(result.output) != result.output:
        changes |= {
            "status": "failed",
            "reason": "undeliverable",
            "output": None,
            "message": (
                f"The run ended as {result.status}, but its result is too large for the events "
                "topic. What it did stays done. `toolbus doctor` checks the topics."
            ),
        }
    return result.model_copy(update=changes)


def _abridged_call(call: CallReport) -> CallReport:
    return call.model_copy(update={"arguments": _abridged_value(call.arguments)})


def _abridged_value(value: Any) -> Any:
    if isinstance(value, str):
        return shorten(value, KEPT_CHARS)
    return LEFT_OUT if isinstance(value, dict) and len(str(value)) > KEPT_CHARS else value
