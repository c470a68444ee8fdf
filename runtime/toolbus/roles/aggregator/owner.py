"""The owner of one `inbox` partition restores it, folds its records and checkpoints it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from toolbus.blobs import Blobs
from toolbus.bus import MAX_BACKLOG_BYTES, Delivery, Partition, Subscription, Unsendable
from toolbus.errors import BusUnavailable, NotFound
from toolbus.fold.commands import Command, FoldFailed
from toolbus.namespace import AgentCatalog, Namespace, ToolCatalog
from toolbus.namespace.catalogs import NEXT_STEP, Losses
from toolbus.namespace.pools import Pools
from toolbus.roles.aggregator import measuring
from toolbus.roles.aggregator.backlog import Backlog, holding_calls, split_jobs
from toolbus.roles.aggregator.checkpoints import Checkpoints, SnapshotsRefused
from toolbus.roles.aggregator.conversations import Conversations
from toolbus.roles.aggregator.erasure import Eraser
from toolbus.roles.aggregator.orders import Orders
from toolbus.roles.aggregator.outbox import Outbox
from toolbus.roles.aggregator.recovery import accept_loss
from toolbus.roles.aggregator.snapshots import Kept
from toolbus.roles.aggregator.timer_service import TimerService
from toolbus.roles.dead_letters import send_dead_letter
from toolbus.roles.ticks import sleep_for_about
from toolbus.wire.base import HOUR, NewerFormat, Unreadable, encode
from toolbus.wire.inbox import Lease, Result, Takeover, TimerFired
from toolbus.wire.topics import INBOX

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 1.0
RELEASE_SECONDS = 1.0
HANDOVER_SECONDS = 2.5
SWEEP_SECONDS = 6 * HOUR
# A broker that has just become the leader may for a moment show less than it has.
RECHECK_SECONDS = 2.0

_ACCEPT_LOSS = "To go on without what is lost, restart the aggregator with --accept-loss."


@dataclass(frozen=True, slots=True)
class Shared:
    """What the owners in one aggregator have in common."""

    namespace: Namespace
    losses: Losses
    accept_loss: bool
    blobs: Blobs | None
    stores_blobs: bool
    tools: ToolCatalog
    agents: AgentCatalog
    pools: Pools
    window: int
    """How many turns that have not started one line may have in a topic."""


class PartitionOwner:
    _conversations: Conversations

    def __init__(
        self,
        shared: Shared,
        subscription: Subscription,
        partition: Partition,
        replace: Callable[[], None],
    ) -> None:
        """`replace` abandons this owner, and gives the partition a new one."""
        self.problem: str | None = f"restoring inbox:{partition.number}"
        """Why nothing is being folded, or None if all is well."""
        self.by_key: dict[str, Kept] = {}
        self._shared, self._partition, self._replace = shared, partition, replace
        self._bus, self._subscription = shared.namespace.bus, subscription
        self._uncounted: list[Command] = []
        self._deleted: set[str] = set()
        """Folders to erase once the checkpoint that is being written is stored."""
        self._clock = asyncio.get_running_loop().time
        self._unsaved_since: float | None = self._clock()
        orders = Orders(
            shared.namespace, shared.tools, shared.agents, is_first=not partition.number
        )
        self._outbox = Outbox(shared.namespace, shared.blobs, shared.tools, shared.pools, orders)
        partitions = shared.namespace.partitions[INBOX.name]
        self.backlog = Backlog(shared.window, partitions, shared.pools)
        self._is_holding = asyncio.Event()
        self._timers = TimerService(self.by_key, shared.namespace.post)
        self._checkpoints = Checkpoints(self._bus, partition.number)
        self._eraser = Eraser(
            shared.namespace,
            partition.number,
            self.by_key,
            lambda folder: self._conversations.has_passed(folder),
        )
        self._checkpointing = asyncio.Lock()
        self._moved = asyncio.Event()
        self._is_restored = self._has_lost_data = False
        self._takeover_offset = 0
        """Records from here on were appended after the restore, so their times are recent."""
        self._measuring_log: asyncio.Task[None] | None = None
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._spawn(self._restore)

    @property
    def checkpoint_age(self) -> float:
        return 0 if self._unsaved_since is None else self._clock() - self._unsaved_since

    @property
    def bus_time(self) -> float | None:
        return self._timers.now

    def start_folding(self) -> None:
        """Go on from the state's own offset, if the log is still the one that it was folded from.

        The last record is read again to check that. Offsets alone miss a log that has grown back.
        """
        if self.problem:
            self._subscription.pause(self._partition)
            return
        overlap = 1 if self._conversations.last_record else 0
        self._subscription.seek(self._partition, self._conversations.offset - overlap)
        self._subscription.resume(self._partition)
        if self._measuring_log is None or self._measuring_log.done():
            self._measuring_log = self._spawn(self._check_length)

    async def hand_over(self) -> None:
        """A last checkpoint spares the next owner a replay. Nothing depends on it."""
        await asyncio.wait([self._spawn(self._finish)], timeout=HANDOVER_SECONDS)

    async def _finish(self) -> None:
        await self._checkpoint()
        await self._eraser.finish()

    def abandon(self) -> None:
        self._timers.cancel()
        self._outbox.abandon()
        for task in self._tasks:
            task.cancel()

    def fold(self, records: Iterable[Delivery]) -> None:
        commands: list[Command] = []
        for record in records:
            if self.problem:
                break
            if record.offset == self._conversations.offset:
                commands += self._fold_one(record)
            elif record.offset > self._conversations.offset:
                self._pause(f"checking a gap in inbox:{self._partition.number}")
                self._spawn(partial(self._cross_gap, record.offset))
            elif self._conversations.contradicts(record):
                self._stop_for_loss(f"record {record.offset} of {self._name} has been replaced")
        if self._is_restored:
            self._send(commands)
        self._uncounted += [each for each in commands if type(each) in measuring.COUNTED]
        self._unsaved_since = self._unsaved_since or self._clock()
        self._moved.set()
        if self._bus.backlog > MAX_BACKLOG_BYTES:
            self._subscription.pause(self._partition)

    def _send(self, commands: Sequence[Command]) -> None:
        """Turns and calls pass through the backlog. They go last, since they may refer to blobs."""
        now, backlog = self._clock(), self.backlog
        for key in self._conversations.take_touched():
            self._timers.update(key)
            backlog.see(key, self.by_key.get(key), now)
        jobs, others = split_jobs(commands)
        for id in jobs:
            backlog.hold(id)
        released = [
            jobs.get(id) or self._conversations.command_for(id) for id in backlog.release(now)
        ]
        if backlog.is_crowded_with_calls(now):
            others = list(map(holding_calls, others))
        self._outbox.send([*others, *released])
        if backlog.is_holding:
            self._is_holding.set()

    async def _keep_releasing(self) -> None:
        """Work is mostly released as records are folded. This covers what only time changes."""
        while True:
            await self._is_holding.wait()
            if self.backlog.lacks_a_topic:
                await self._shared.pools.look_for_topics()
            self._is_holding.clear()
            if not self.problem:
                self._send([])
            await asyncio.sleep(RELEASE_SECONDS)

    def _fold_one(self, delivery: Delivery) -> list[Command]:
        try:
            record = self._conversations.read(delivery)
        except NewerFormat as error:
            self._halt(str(error))
            return []
        except Unreadable as error:
            self._outbox.track(send_dead_letter(self._bus, delivery, str(error)))
            self._conversations.pass_record(delivery)
            return []
        if isinstance(record, Result | Lease):
            seconds = record.duration if isinstance(record, Result) else record.elapsed
            self.backlog.see_read(record.id, seconds, self._clock())
        commands = self._conversations.fold(record, delivery)
        self._conversations.pass_record(delivery)
        if delivery.offset >= self._takeover_offset:
            self._timers.see_time(delivery.at)
        if commands is None or isinstance(record, Takeover):
            if isinstance(record, TimerFired):
                self._timers.see_ignored(record, delivery.at)
            return []
        if commands and isinstance(commands[0], FoldFailed):
            self._outbox.track(send_dead_letter(self._bus, delivery, repr(commands[0].error)))
        return commands

    @property
    def _name(self) -> str:
        return f"inbox:{self._partition.number}"

    async def _restore(self) -> None:
        shared, number = self._shared, self._partition.number
        restored = await self._checkpoints.restore(accept_loss=shared.accept_loss)
        self.by_key.clear()
        self.by_key.update(restored)
        self._conversations = Conversations(
            shared.namespace, self._partition, self._checkpoints, self.by_key
        )
        if self._checkpoints.has_lost_snapshots:
            await shared.losses.notice(number, f"snapshots:{number} has lost some conversations")
        elif cause := await self._missing_records():
            await shared.losses.notice(number, cause)
        await shared.losses.sync()
        if (loss := shared.losses.of(number)) and not shared.accept_loss:
            self._halt(f"{loss.cause}. {NEXT_STEP}")
            return
        self._takeover_offset = (await self._bus.ends([self._partition]))[self._partition]
        takeover = encode(Takeover(stores_blobs=shared.stores_blobs))
        await self._bus.send(self._partition, "", shared.namespace.keyring.sign(takeover))
        if loss:
            log.error("Failing the open runs of %s, because %s", self._name, loss.cause)
            await accept_loss(
                shared.namespace, self._conversations, self._checkpoints, self._outbox, loss.end
            )
            await shared.losses.clear(number)
            self._replace()
            return
        for key, state in self.by_key.items():
            self.backlog.see(key, state, self._clock())
        for id in self._checkpoints.restored_as_held:
            self.backlog.hold(id)
        self._checkpoints.restored_as_held.clear()
        self._is_restored = True
        self._resume()
        self.check_declarations()
        self._spawn(self._keep_checkpointing)
        self._spawn(self._keep_sweeping)
        self._spawn(self._keep_releasing)
        if shared.stores_blobs:
            self._spawn(self._keep_erasing)

    async def _missing_records(self) -> str | None:
        """Describe the loss, if the partition has fewer records than have been folded."""
        for wait in (0, RECHECK_SECONDS):
            await asyncio.sleep(wait)
            folded = self._conversations.offset
            end = (await self._bus.ends([self._partition]))[self._partition]
            if end >= folded:
                return None
        return f"{self._name} has only {end} records, though {folded} had been read from it"

    async def _check_length(self) -> None:
        if cause := await self._missing_records():
            self._stop_for_loss(cause)

    def check_declarations(self) -> None:
        if self._is_restored and (loss := self._shared.losses.of(self._partition.number)):
            self._stop_for_loss(loss.cause)

    def _stop_for_loss(self, cause: str) -> None:
        if not self._has_lost_data:
            self._has_lost_data = True
            self._halt(f"{cause}. {NEXT_STEP}")
            self._spawn(partial(self._record_loss, cause))

    async def _record_loss(self, cause: str) -> None:
        """What this process remembers may be all that is left, so it stores all of it again."""
        conversations = self._conversations
        async with self._checkpointing:
            await self._shared.losses.notice(self._partition.number, cause)
            if conversations.offset > self._takeover_offset:
                await self._checkpoints.rewrite(
                    self.by_key, conversations.position, conversations.checkpoint
                )
        if self._shared.accept_loss:
            self._replace()

    async def _cross_gap(self, next_offset: int) -> None:
        """Another producer's transaction markers leave harmless gaps. Retention does not."""
        start, offset = (
            (await self._bus.spans(INBOX.name))[self._partition].start,
            self._conversations.offset,
        )
        if start <= offset:
            self._conversations.skip_to(next_offset)
            self._resume()
            return
        cause = f"retention has removed records {offset} to {start - 1} before their turn"
        if self._shared.accept_loss:
            await self._shared.losses.declare(cause, {self._partition.number: next_offset})
            self._stop_for_loss(cause)
        else:
            self._halt(f"{cause}. {_ACCEPT_LOSS}")

    async def _keep_checkpointing(self) -> None:
        while True:
            await self._moved.wait()
            await sleep_for_about(CHECKPOINT_SECONDS)
            self._moved.clear()
            await self._checkpoint()
            if self._bus.backlog > MAX_BACKLOG_BYTES:
                self._moved.set()
            elif not self.problem:
                self._subscription.resume(self._partition)

    async def _checkpoint(self) -> None:
        async with self._checkpointing:
            if not self._is_restored or self._has_lost_data:
                return
            offset, began = self._conversations.offset, self._clock()
            if (
                self._conversations.position > self._checkpoints.position
                and not await self._store()
            ):
                return
            if not self.problem:
                self._unsaved_since = began if self._conversations.offset > offset else None
            # Only so that the group's lag can be watched; a restore does not use it.
            if offset and not await self._subscription.commit({self._partition: offset}):
                self._moved.set()

    async def _store(self) -> bool:
        """Whether the checkpoint has moved."""
        conversations, covered = self._conversations, len(self._uncounted)
        position, facts = conversations.position, conversations.checkpoint
        changes = {key: (at, self.by_key.get(key)) for key, at in conversations.changed_at.items()}
        held = {key: self.backlog.held_in(key) for key in changes}
        self._deleted |= self._outbox.take_deleted()
        # Commands first: a snapshot says that its records need never be folded again.
        await self._outbox.flush()
        try:
            stored = await self._checkpoints.write(changes, held, position, facts)
        except SnapshotsRefused as refused:
            for abort in refused.aborts:
                log.error("Ending conversation %s: %s", abort.id, abort.cause)
                await self._shared.namespace.post(abort)
            return False
        # Cleared only now, so that no later checkpoint can pass a snapshot that failed.
        conversations.changed_at = {
            key: at for key, at in conversations.changed_at.items() if at >= position
        }
        self.by_key.update((k, stored[k]) for k in stored if k not in conversations.changed_at)
        measuring.count(self._uncounted[:covered], self._shared.tools.entries)
        del self._uncounted[:covered]
        self._eraser.report(self._deleted)
        self._deleted = set()
        return True

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await self._checkpoints.sweep(self._timers.now or 0)

    async def _keep_erasing(self) -> None:
        # Only what has been folded shows which conversations are gone.
        while self._conversations.offset <= self._takeover_offset:
            await asyncio.sleep(CHECKPOINT_SECONDS)
        await self._eraser.keep_sweeping()

    def _resume(self) -> None:
        if not self._has_lost_data:
            self.problem = None
            self.start_folding()

    def _pause(self, problem: str) -> None:
        self.problem = problem
        self._unsaved_since = self._unsaved_since or self._clock()
        self._subscription.pause(self._partition)

    def _halt(self, cause: str) -> None:
        self._pause(f"{self._name} is paused: {cause}")
        self._timers.cancel()
        log.error("%s", self.problem)

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._retry_until_done(job))
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    async def _retry_until_done(self, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await job()
            except (BusUnavailable, NotFound) as error:
                log.warning("%s waits for the bus: %s", self._name, error)
                await asyncio.sleep(1)
            except Unreadable as error:
                return self._halt(f"{error}. {_ACCEPT_LOSS}")
            except Exception as error:
                if not isinstance(error, NewerFormat | Unsendable):
                    log.exception("The aggregator failed")
                return self._halt(str(error))
