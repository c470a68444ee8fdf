"""The consumer loop that model workers and executors share.

Many records are in flight and finish in any order. A worker with a full queue pauses that queue's
partitions, and stays in its group. Work that has started goes on through a rebalance.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from typing import Any, Generic, TypeVar

from toolbus.bus import Bus, Delivery, Member, Partition
from toolbus.errors import BusUnavailable, NotFound
from toolbus.fold.timers import SUSPECT_AFTER
from toolbus.roles.dead_letters import send_dead_letter
from toolbus.roles.role import Role
from toolbus.roles.slots import Lane, Slots
from toolbus.telemetry.logs import WORK
from toolbus.wire.base import KIB, MIB, Decoder, NewerFormat, Unreadable
from toolbus.wire.work import Job

log = logging.getLogger(__name__)

J = TypeVar("J", bound=Job)

# A worker can prefer only what it has fetched. This is more than the aggregators let out at once.
MAX_WAITING_RECORDS = 5000
MAX_WAITING_BYTES = 32 * MIB
MAX_UNSENT_ANSWER_BYTES = 256 * KIB
COMMIT_SECONDS = 0.5
# Time alone can let a waiting job start, as when a model turns out to be stalled.
CHOOSE_AGAIN_SECONDS = 0.5
# Long enough for running work to get its first lease in, so the next owner need not repeat it.
HANDOVER_SECONDS = 2.5
# Work that goes on for this long after its timeout is taken to hang.
HUNG_SECONDS = 5.0
# The lag that a full replica shows to an autoscaler. It is the chart's default `lagThreshold`.
LAG_THRESHOLD = 16


class OpenOffsets:
    """Records finish in any order, and a commit must not pass one that is still open."""

    def __init__(self) -> None:
        self.committable: int | None = None
        self._open: deque[int] = deque()
        self._handled: set[int] = set()

    def open(self, offset: int) -> None:
        self._open.append(offset)

    def mark_handled(self, offset: int) -> None:
        self._handled.add(offset)
        while self._open and self._open[0] in self._handled:
            first = self._open.popleft()
            self._handled.remove(first)
            self.committable = first + 1


@dataclass(eq=False, slots=True)
class OpenRecord:
    """A record that was delivered, until it need not be delivered again and has freed its slot."""

    record: Delivery
    offsets: OpenOffsets
    on_handled: Callable[[], None]
    on_done: Callable[["OpenRecord"], None]
    lane: Lane | None = None
    """Set once the job has started."""
    has_slot: bool = False
    is_handled: bool = False
    may_be_repeat: bool = False
    """The record was there before this worker got the partition, so another may have begun it."""
    stopping: asyncio.Task[Any] | None = None
    """Work that was told to stop. It keeps the slot until it really has."""
    deadline: float = float("inf")
    """When that work should have ended, by the event loop's clock."""

    def free_slot(self) -> None:
        """Call when only an acknowledgement is left to wait for."""
        self.on_done(self)

    def mark_handled(self) -> None:
        """Call once the inbox knows enough that the record need not be delivered again."""
        if not self.is_handled:
            self.is_handled = True
            self.offsets.mark_handled(self.record.offset)
            self.on_handled()


@dataclass(slots=True)
class TopicQueue:
    """One topic's limits, and its records that have not started."""

    slots: Slots[tuple[Any, OpenRecord]]
    rate: float | None = None
    most_bytes: int = MAX_WAITING_BYTES
    waiting_bytes: int = 0
    paused: bool = False
    next_start: float = 0
    timer: asyncio.TimerHandle | None = None
    """It has the queue looked at again, while jobs wait."""
    timer_at: float = 0

    @property
    def fullness(self) -> float:
        return max(self.slots.waiting / MAX_WAITING_RECORDS, self.waiting_bytes / self.most_bytes)


def held_back(
    offsets: Mapping[Partition, int], queues: Mapping[str, TopicQueue], lag_threshold: int
) -> dict[Partition, int]:
    """How many handled records to show as lag in each partition.

    Running work is committed, so an autoscaler would take a replica that is full of it for idle.
    This makes such a replica show the lag that calls for one replica, and a half-full one half.
    """
    left = {
        topic: ceil(lag_threshold * min(queue.slots.running / queue.slots.concurrency, 1))
        for topic, queue in queues.items()
    }
    held = {}
    for partition, offset in offsets.items():
        held[partition] = min(left[partition.topic], offset)
        left[partition.topic] -= held[partition]
    return held


class WorkLoop(Role, Member, Generic[J]):
    def __init__(
        self,
        bus: Bus,
        group: str,
        queues: Mapping[str, TopicQueue],
        decode: Decoder[J],
        handle: Callable[[J, OpenRecord], Awaitable[None]],
        earliest_bus_time: Callable[[], float],
        lag_threshold: int,
        *,
        lane_of: Callable[[J], Lane] = lambda job: Lane(job.share()),
        label: str | None = None,
        on_assigned: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """The role is not ready after a rebalance until `on_assigned` has returned."""
        self._earliest_bus_time, self._on_assigned = earliest_bus_time, on_assigned
        self._group, self._lag_threshold, self._lane_of = group, lag_threshold, lane_of
        self._joining, self._is_closed = asyncio.Lock(), False
        self._bus, self._queues, self._decode, self._handle = bus, queues, decode, handle
        self._loop = asyncio.get_running_loop()
        self._offsets: dict[Partition, OpenOffsets] = {}
        self._committed: dict[Partition, tuple[int, int]] = {}
        """The last commit of each partition, and how many records it held back."""
        self._halted: dict[Partition, str] = {}
        self._tasks: dict[asyncio.Task[None], OpenRecord] = {}
        self._stopping: dict[asyncio.Task[Any], OpenRecord] = {}
        self._suspect: OpenRecord | None = None
        self._ends_at_start: dict[Partition, int] = {}
        self._taking_up: asyncio.Task[None] | None = None
        self._progress = asyncio.Event()
        self._uncommitted = asyncio.Event()
        self._committer = asyncio.create_task(self._keep_committing())
        self._subscription = bus.subscribe(group, list(queues), self, label)

    async def relabel(self, label: str) -> None:
        """A member cannot change its label, so it leaves its group and joins it again."""
        async with self._joining:
            if not self._is_closed:
                await self._subscription.close()
                self._subscription = self._bus.subscribe(self._group, [*self._queues], self, label)

    def problem(self) -> str | None:
        """Why the role is not ready, if it is not."""
        if not self._subscription.joined:
            return "not in its consumer group"
        if self._taking_up and not self._taking_up.done():
            return "taking up its partitions"
        return next(iter(self._halted.values()), None)

    def failure(self) -> str | None:
        """A thread cannot be stopped, so only a restart frees the slots of calls that hang."""
        overdue = self._loop.time() - HUNG_SECONDS
        hung = Counter(
            entry.record.partition.topic
            for entry in self._stopping.values()
            if entry.deadline < overdue
        )
        for topic, count in hung.items():
            if count >= self._queues[topic].slots.concurrency:
                return f"all {count} slots of {topic} hold calls that hang past their timeout"
        return None

    def assigned(self, partitions: Collection[Partition]) -> None:
        self._offsets = {partition: OpenOffsets() for partition in partitions}
        self._committed, self._halted, self._ends_at_start = {}, {}, {}
        if self._taking_up:
            self._taking_up.cancel()
        self._taking_up = self._loop.create_task(self._take_up(self._offsets))

    async def _take_up(self, partitions: Mapping[Partition, OpenOffsets]) -> None:
        # Without an answer, every record counts as a possible repeat, which is only slower.
        with suppress(BusUnavailable, NotFound):
            self._ends_at_start = await self._bus.ends(list(partitions))
            for partition, start in (await self._starts(partitions)).items():
                offsets = partitions[partition]
                offsets.committable = offsets.committable or start
            self._uncommitted.set()
        if self._on_assigned:
            await self._on_assigned()

    async def _starts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """An idle partition gets a commit too, or KEDA could not tell that it has no lag."""
        starts = await self._bus.committed(self._group)
        for partition in (each for each in partitions if each not in starts):
            if self._ends_at_start[partition]:
                spans = await self._bus.spans(partition.topic)
                starts = {each: span.start for each, span in spans.items()} | starts
        return {partition: starts.get(partition, 0) for partition in partitions}

    def deliver(self, records: Sequence[Delivery]) -> None:
        for record in records:
            if record.partition not in self._halted:
                self._admit(record)
        for topic in dict.fromkeys(record.partition.topic for record in records):
            self._start_waiting(topic)

    async def revoked(self) -> None:
        for queue in self._queues.values():
            queue.slots.clear()
            queue.waiting_bytes, queue.paused = 0, False
        try:
            async with asyncio.timeout(HANDOVER_SECONDS):
                while not all(entry.is_handled for entry in self._tasks.values()):
                    self._progress.clear()
                    await self._progress.wait()
        except TimeoutError:
            log.info("Handing over records that are still open; they will be delivered again")
        await self._commit(lag_threshold=0)
        self._offsets = {}

    def _admit(self, record: Delivery) -> None:
        entry = OpenRecord(record, self._offsets[record.partition], self._on_handled, self._on_done)
        try:
            job = self._decode(record.value)
        except NewerFormat as error:
            topic, number = record.partition
            self._halted[record.partition] = problem = f"{topic}:{number} is paused: {error}"
            self._subscription.pause(record.partition)
            log.error("%s", problem)
            return
        except Unreadable as error:
            self._spawn(self._dead_letter(entry, str(error)), entry)
        else:
            queue = self._queues[record.partition.topic]
            lane = self._lane_of(job)
            if (job.workers_lost or 0) >= SUSPECT_AFTER:
                lane = lane._replace(is_suspect=True)
            queue.slots.add(lane, (job, entry), self._loop.time())
            queue.waiting_bytes += len(record.value or b"")
        entry.offsets.open(record.offset)

    def _start_waiting(self, topic: str) -> None:
        queue, now = self._queues[topic], self._loop.time()
        again_at = now + CHOOSE_AGAIN_SECONDS
        while lane := queue.slots.choose(now, may_start_suspect=self._suspect is None):
            job, entry = queue.slots.first(lane)
            if job.expires_at is not None and job.expires_at < self._earliest_bus_time():
                # The aggregator answers it with a timeout; running it would only slow the rest.
                queue.slots.drop_first(lane)
                entry.mark_handled()
            elif queue.rate and queue.next_start > now:
                again_at = queue.next_start
                break
            else:
                queue.next_start = now + 1 / queue.rate if queue.rate else 0
                queue.slots.start_first(lane, now)
                self._start(job, entry, lane)
            queue.waiting_bytes -= len(entry.record.value or b"")
        if queue.slots.waiting and (queue.timer is None or queue.timer_at > again_at):
            if queue.timer:
                queue.timer.cancel()
            queue.timer = self._loop.call_later(again_at - now, self._on_timer, topic)
            queue.timer_at = again_at
        self._pause_if_full(topic, queue)

    def _start(self, job: J, entry: OpenRecord, lane: Lane) -> None:
        entry.lane, entry.has_slot = lane, True
        end = self._ends_at_start.get(entry.record.partition, float("inf"))
        entry.may_be_repeat = entry.record.offset < end
        self._suspect = entry if lane.is_suspect else self._suspect
        self._spawn(self._work(job, entry), entry)

    def _on_timer(self, topic: str) -> None:
        self._queues[topic].timer = None
        self._start_waiting(topic)

    def _pause_if_full(self, topic: str, queue: TopicQueue) -> None:
        paused = queue.fullness >= (0.5 if queue.paused else 1)
        if paused == queue.paused:
            return
        queue.paused = paused
        for partition in self._offsets:
            if partition.topic == topic and partition not in self._halted:
                (self._subscription.pause if paused else self._subscription.resume)(partition)

    def _spawn(self, work: Coroutine[Any, Any, None], entry: OpenRecord) -> None:
        task = self._loop.create_task(work)
        self._tasks[task] = entry
        task.add_done_callback(self._tasks.pop)

    async def _work(self, job: J, entry: OpenRecord) -> None:
        WORK.set(job.id)
        try:
            await self._handle(job, entry)
            entry.mark_handled()
        except Exception as error:
            log.exception("Handling %s failed", job.id)
            await self._dead_letter(entry, repr(error))
        finally:
            self._leave(entry)
            if self._suspect is entry:
                self._suspect = None
                for topic in self._queues:
                    self._start_waiting(topic)

    def _on_done(self, entry: OpenRecord) -> None:
        # If the bus falls behind, slots stay taken, so that answers do not pile up.
        if self._bus.backlog < MAX_UNSENT_ANSWER_BYTES:
            self._leave(entry)

    def _leave(self, entry: OpenRecord) -> None:
        if not entry.has_slot:
            return
        entry.has_slot = False
        if entry.stopping and not entry.stopping.done():
            self._stopping[entry.stopping] = entry
            entry.stopping.add_done_callback(lambda _: self._free_slot(entry))
        else:
            self._free_slot(entry)

    def _free_slot(self, entry: OpenRecord) -> None:
        assert entry.lane is not None
        topic = entry.record.partition.topic
        if stopping := entry.stopping:
            self._stopping.pop(stopping, None)
            if not stopping.cancelled() and (error := stopping.exception()):
                log.warning("Work that was told to stop then failed", exc_info=error)
        self._queues[topic].slots.end(entry.lane, self._loop.time())
        self._uncommitted.set()
        self._start_waiting(topic)

    async def _dead_letter(self, entry: OpenRecord, cause: str) -> None:
        await send_dead_letter(self._bus, entry.record, cause)
        entry.mark_handled()

    def _on_handled(self) -> None:
        self._progress.set()
        self._uncommitted.set()

    async def _keep_committing(self) -> None:
        while True:
            await self._uncommitted.wait()
            await asyncio.sleep(COMMIT_SECONDS)
            self._uncommitted.clear()
            await self._commit(self._lag_threshold)

    async def _commit(self, lag_threshold: int) -> None:
        handled = {
            partition: offsets.committable
            for partition, offsets in self._offsets.items()
            if offsets.committable is not None
        }
        held = held_back(handled, self._queues, lag_threshold)
        ready = {p: at for p, at in handled.items() if (at, held[p]) != self._committed.get(p)}
        if not ready:
            return
        if await self._subscription.commit(ready, held):
            self._committed |= {partition: (at, held[partition]) for partition, at in ready.items()}
        else:
            self._uncommitted.set()

    async def close(self, drain_seconds: float) -> None:
        """Leave the group, let running work finish, and interrupt what is left after the wait."""
        try:
            self._is_closed = True
            async with self._joining:
                await self._subscription.close()
            if self._tasks:
                await asyncio.wait(list(self._tasks), timeout=drain_seconds)
        finally:
            unfinished = [self._committer, *self._tasks, *filter(None, [self._taking_up])]
            for task in unfinished:
                task.cancel()
            await asyncio.wait(unfinished)
            if self._stopping:
                # Gives them a moment to clean up. A thread cannot be stopped, only left behind.
                await asyncio.wait(list(self._stopping), timeout=0.2)
            for stopping in list(self._stopping):
                stopping.cancel()
