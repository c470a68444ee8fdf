"""One inbox partition in the aggregator's care: its conversations, timers and checkpoints."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial

from toolbus.blobs import Blobs
from toolbus.bus import MAX_BACKLOG_BYTES, Delivery, Partition, Subscription, Unsendable
from toolbus.catalog import Deployment
from toolbus.core.commands import Command
from toolbus.core.fold import step
from toolbus.core.state import Conversation, Resting
from toolbus.errors import BusUnavailable, NotFound
from toolbus.services.aggregator import measuring
from toolbus.services.aggregator.alarms import Alarms
from toolbus.services.aggregator.checkpoints import Checkpoints, awake
from toolbus.services.aggregator.outbox import Outbox
from toolbus.services.dead_letters import send_dead_letter
from toolbus.wire.base import HOUR, Decoder, NewerFormat, Unreadable
from toolbus.wire.ids import conversation_key
from toolbus.wire.inbox import INBOX_SHAPE, InboxRecord
from toolbus.wire.topics import INBOX

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 1.0
HANDOVER_SECONDS = 2.5
SWEEP_SECONDS = 6 * HOUR

_decode: Decoder[InboxRecord] = Decoder(INBOX_SHAPE)
_ACCEPT_LOSS = "To go on without what is lost, restart the aggregator with --accept-loss."


class PartitionOwner:
    def __init__(
        self,
        deployment: Deployment,
        subscription: Subscription,
        partition: Partition,
        accept_loss: bool,
        blobs: Blobs | None,
        tools: Collection[str],
    ) -> None:
        self.problem: str | None = f"restoring inbox:{partition.number}"
        """Why nothing is being folded."""
        self._deployment, self._bus = deployment, deployment.bus
        self._subscription, self._partition = subscription, partition
        self._accept_loss, self._tools = accept_loss, tools
        self._uncounted: list[Command] = []
        self._clock = asyncio.get_running_loop().time
        self._unsaved_since: float | None = self._clock()
        self.conversations: dict[str, Conversation | Resting] = {}
        self._offset = 0
        self._changed_at: dict[str, int] = {}
        self._outbox = Outbox(deployment, blobs)
        self._alarms = Alarms(self.conversations, deployment.post)
        self._checkpoints = Checkpoints(self._bus, partition.number)
        self._checkpointing = asyncio.Lock()
        self._moved = asyncio.Event()
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._spawn(self._restore)

    @property
    def checkpoint_age(self) -> float:
        return 0 if self._unsaved_since is None else self._clock() - self._unsaved_since

    def take_up(self) -> None:
        """State that was kept through a rebalance goes on from its own offset."""
        if self.problem:
            self._subscription.pause(self._partition)
        else:
            self._subscription.seek(self._partition, self._offset)
            self._subscription.resume(self._partition)

    async def hand_over(self) -> None:
        """A last checkpoint spares the next owner a replay. Nothing depends on it."""
        await asyncio.wait([self._spawn(self._checkpoint)], timeout=HANDOVER_SECONDS)

    def abandon(self) -> None:
        self._alarms.cancel()
        self._outbox.abandon()
        for task in self._tasks:
            task.cancel()

    def fold(self, records: Iterable[Delivery]) -> None:
        commands: list[Command] = []
        for record in records:
            if self.problem or record.offset < self._offset:
                continue
            if record.offset > self._offset:
                self._hold(f"checking a gap in inbox:{self._partition.number}")
                self._spawn(partial(self._cross_gap, record.offset))
                continue
            try:
                commands += self._fold_one(record)
            except NewerFormat as error:
                self._halt(str(error))
                continue
            self._offset += 1
        self._outbox.send(commands)
        self._uncounted += [each for each in commands if type(each) in measuring.COUNTED]
        self._unsaved_since = self._unsaved_since or self._clock()
        self._moved.set()
        if self._bus.backlog > MAX_BACKLOG_BYTES:
            self._subscription.pause(self._partition)

    def _fold_one(self, delivery: Delivery) -> list[Command]:
        try:
            record = _decode(delivery.value)
            if self._deployment.partition(INBOX, record.id) != self._partition:
                raise Unreadable("its conversation belongs on another partition")
            if not self._deployment.keyring.admits(record, delivery.value or b""):
                raise Unreadable(f"a {record.kind} must be signed with the aggregator's key")
            key = conversation_key(record.id)
            if self._checkpoints.covers(key, delivery.offset):
                return []
            before = awake(self.conversations.get(key))
            after, commands = step(before, record, delivery.at, self._partition.number)
        except NewerFormat:
            raise
        except Exception as error:
            # The fold is pure, so its state is intact and every replay fails the same way.
            if not isinstance(error, Unreadable):
                log.exception("The fold failed on a record")
            self._outbox.track(send_dead_letter(self._bus, delivery, str(error) or repr(error)))
            return []
        if after is not before:
            if after is None:
                del self.conversations[key]
            else:
                self.conversations[key] = after
            self._changed_at[key] = delivery.offset
            self._alarms.update(key)
        return commands

    async def _restore(self) -> None:
        restored = await self._checkpoints.restore(accept_loss=self._accept_loss)
        self._offset = self._checkpoints.offset
        if self._offset > (await self._bus.spans(INBOX.name))[self._partition].end:
            self._halt("the topic is shorter than its checkpoint. Move to a new namespace.")
            return
        self.conversations.update(restored)
        for key in restored:
            self._alarms.update(key)
        self._go_on()
        self._moved.set()
        self._spawn(self._keep_checkpointing)
        self._spawn(self._keep_sweeping)

    async def _cross_gap(self, next_offset: int) -> None:
        """Another producer's transaction markers leave harmless gaps. Retention does not."""
        start = (await self._bus.spans(INBOX.name))[self._partition].start
        if start > self._offset:
            loss = f"retention has removed records {self._offset} to {start - 1} before their turn."
            if not self._accept_loss:
                self._halt(f"{loss} {_ACCEPT_LOSS}")
                return
            log.error("Going on with inbox:%d although %s", self._partition.number, loss)
        self._offset = next_offset
        self._go_on()

    async def _keep_checkpointing(self) -> None:
        while True:
            await self._moved.wait()
            await asyncio.sleep(CHECKPOINT_SECONDS)
            self._moved.clear()
            await self._checkpoint()
            if self._bus.backlog > MAX_BACKLOG_BYTES:
                self._moved.set()
            elif not self.problem:
                self._subscription.resume(self._partition)

    async def _checkpoint(self) -> None:
        async with self._checkpointing:
            offset, covered, began = self._offset, len(self._uncounted), self._clock()
            if offset > self._checkpoints.offset:
                changed = {
                    key: (at, awake(self.conversations.get(key)))
                    for key, at in self._changed_at.items()
                }
                # Commands first: a snapshot says that its records need never be folded again.
                await self._outbox.flush()
                stored = await self._checkpoints.write(changed, offset)
                # Cleared only now, so that no later checkpoint can pass a snapshot that failed.
                self._changed_at = {key: at for key, at in self._changed_at.items() if at >= offset}
                self.conversations.update(
                    (k, stored[k]) for k in stored if k not in self._changed_at
                )
                measuring.count(self._uncounted[:covered], self._tools)
                del self._uncounted[:covered]
            if not self.problem:
                self._unsaved_since = began if self._offset > offset else None
            # Only so that the group's lag can be watched; a restore does not use it.
            if offset and not await self._subscription.commit({self._partition: offset}):
                self._moved.set()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await self._checkpoints.sweep()

    def _go_on(self) -> None:
        self.problem = None
        self.take_up()

    def _hold(self, problem: str) -> None:
        self.problem = problem
        self._unsaved_since = self._unsaved_since or self._clock()
        self._subscription.pause(self._partition)

    def _halt(self, cause: str) -> None:
        self._hold(f"inbox:{self._partition.number} is paused: {cause}")
        log.error("%s", self.problem)

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._see_through(job))
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    async def _see_through(self, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await job()
            except (BusUnavailable, NotFound) as error:
                log.warning("inbox:%d waits for the bus: %s", self._partition.number, error)
                await asyncio.sleep(1)
            except Unreadable as error:
                return self._halt(f"{error}. {_ACCEPT_LOSS}")
            except Exception as error:
                if not isinstance(error, NewerFormat | Unsendable):
                    log.exception("The aggregator failed")
                return self._halt(str(error))
