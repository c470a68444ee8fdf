"""Consumers that fetch by themselves, and are rebuilt after any failure."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.client import AIOKafkaClient

from toolbus.bus.base import Delivery, Member, Partition, Progress, Reader
from toolbus.bus.kafka import defects
from toolbus.bus.kafka.admin import Admin
from toolbus.bus.kafka.cluster import HANDLED, Cluster
from toolbus.bus.kafka.connections import Link
from toolbus.bus.kafka.fetcher import STUCK_SECONDS, Fetcher, Offsets, Stuck
from toolbus.errors import BusUnavailable, ConfigError, NotFound

log = logging.getLogger(__name__)

# How long a dead member keeps its partitions.
SESSION_TIMEOUT_MS = 8_000
REBALANCE_TIMEOUT_MS = 10_000
COMMIT_SECONDS = 3.0
CHECK_SECONDS = 1.0
# An idle follower asks this often. It must stay well below `SILENCE_SECONDS`.
FOLLOWER_WAIT_MS = 1000
# A partition that is resumed has to wait out the fetch in flight.
MEMBER_WAIT_MS = 200


class _Consumer(ABC):
    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self._cluster, self._admin = cluster, admin
        self._fetcher: Fetcher | None = None
        self._answered_at, self._is_closed = time.time(), False
        self._task = asyncio.create_task(self._keep_consuming())

    def answered_at(self) -> float:
        """Return when a broker last answered one of this consumer's fetches, by the local clock."""
        return max(self._answered_at, self._fetcher.answered_at if self._fetcher else 0)

    @abstractmethod
    async def _consume(self) -> None:
        """Connect, and fetch until that fails."""

    @abstractmethod
    async def _take(self, records: list[Delivery], positions: Offsets) -> None: ...

    def _on_forbidden(self, error: Exception) -> None:
        log.error("%s", error)

    def _new_fetcher(self, client: AIOKafkaClient, wait_ms: int) -> Fetcher:
        self._answered_at = self.answered_at()
        self._fetcher = Fetcher(self._cluster, client, wait_ms, self._take, self._admin.spans)
        return self._fetcher

    async def _keep_consuming(self) -> None:
        while True:
            try:
                await self._consume()
            except Exception as error:
                self._report(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
            # A task group that fails while it is being cancelled raises only the failure.
            if self._is_closed:
                return
            await asyncio.sleep(1)

    def _report(self, error: Exception) -> None:
        if isinstance(error, defects.FORBIDDEN):
            self._on_forbidden(self._cluster.forbidden(error))
        elif isinstance(error, ConfigError):
            self._on_forbidden(error)
        elif isinstance(error, errors.KafkaError | OSError | Stuck | BusUnavailable | NotFound):
            log.warning("Reconnecting a consumer to %s: %r", self._cluster.servers, error)
        else:
            log.error("A consumer failed, and starts again", exc_info=error)

    async def close(self) -> None:
        self._is_closed = True
        self._task.cancel()
        await asyncio.wait([self._task])


class KafkaFollower(_Consumer):
    def __init__(
        self, cluster: Cluster, admin: Admin, starts: Mapping[Partition, int], reader: Reader
    ) -> None:
        super().__init__(cluster, admin)
        self._reader = reader
        self._progress = Progress(starts)

    async def _consume(self) -> None:
        client, positions = AIOKafkaClient(**self._cluster.options), self._progress.positions
        Link(self._cluster).serve(client)
        try:
            await defects.start_whole(client.bootstrap())
            await client.set_topics([self._cluster.qualify(each.topic) for each in positions])
            fetcher = self._new_fetcher(client, FOLLOWER_WAIT_MS)
            for partition, offset in positions.items():
                fetcher.seek(partition, offset)
            async with asyncio.TaskGroup() as tasks:
                await fetcher.run(tasks)
        finally:
            await defects.discard_client(client)

    async def _take(self, records: list[Delivery], positions: Offsets) -> None:
        if records:
            await self._reader(records)
        # Compaction and retention leave offsets at which no record will ever come.
        self._progress.advance(positions)

    def _on_forbidden(self, error: Exception) -> None:
        if not self._progress.fail(error):
            super()._on_forbidden(error)

    async def reach(self, ends: Mapping[Partition, int]) -> None:
        await self._progress.reach(ends)


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, subscription: "KafkaSubscription") -> None:
        self.subscription: KafkaSubscription | None = subscription

    async def on_partitions_revoked(self, revoked: object) -> None:
        if self.subscription:
            await self.subscription.revoke()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        if self.subscription:
            self.subscription.assign(assigned)


class KafkaSubscription(_Consumer):
    """aiokafka's consumer keeps the membership and commits, and a `Fetcher` gets the records."""

    def __init__(
        self,
        cluster: Cluster,
        admin: Admin,
        group: str,
        topics: Sequence[str],
        member: Member,
        label: str | None,
    ) -> None:
        super().__init__(cluster, admin)
        self.joined = False
        self._group, self._topics, self._member, self._label = group, topics, member, label
        self._consumer: Any = None
        self._assigned: dict[Partition, TopicPartition] | None = None
        self._was_assigned = asyncio.Event()
        self._revoking = asyncio.Lock()
        self._uncommitted: dict[TopicPartition, object] = {}
        self._next_commit: asyncio.Task[bool] | None = None

    def _new_consumer(self) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **self._cluster.options | {"client_id": self._cluster.client_id(self._label)},
            group_id=self._cluster.qualify(self._group),
            enable_auto_commit=False,
            session_timeout_ms=SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=REBALANCE_TIMEOUT_MS,
            # It is never polled, and must not leave the group for that.
            max_poll_interval_ms=float("inf"),
        )

    async def _consume(self) -> None:
        consumer, listener = self._new_consumer(), _Listener(self)
        client = defects.client_of(consumer)
        Link(self._cluster).serve(client)
        defects.on_connection_closed(client, self._reconnecting)
        try:
            await defects.start_whole(consumer.start())
            await defects.stop_fetcher(consumer)
            defects.quieten_late_commits(consumer)
            self._consumer, fetcher = consumer, self._new_fetcher(client, MEMBER_WAIT_MS)
            consumer.subscribe(list(map(self._cluster.qualify, self._topics)), listener=listener)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_checking(fetcher))
                await fetcher.run(tasks)
        finally:
            self.joined, listener.subscription = False, None
            try:
                await self.revoke()
            finally:
                await defects.discard_consumer(consumer)

    async def _keep_checking(self, fetcher: Fetcher) -> None:
        """Raise if the membership has failed, and start new partitions at their commits."""
        assigned_at = time.monotonic()
        while True:
            self._was_assigned.clear()
            defects.raise_group_error(self._consumer)
            if (assigned := self._assigned) is not None:
                if fetcher.without_position(assigned):
                    await self._start_at_commits(fetcher, assigned)
                assigned_at = time.monotonic()
            elif time.monotonic() > assigned_at + STUCK_SECONDS:
                raise Stuck(f"its group has assigned nothing for {STUCK_SECONDS:g} s")
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS):
                    await self._was_assigned.wait()

    async def _start_at_commits(self, fetcher: Fetcher, assigned: Collection[Partition]) -> None:
        committed = await self._admin.committed(self._group)
        if assigned is self._assigned and not self._revoking.locked():
            for partition in fetcher.without_position(assigned):
                # Where retention has removed offset 0, the fetcher goes on to the oldest record.
                fetcher.seek(partition, committed.get(partition, 0))

    def _reconnecting(self) -> None:
        if self._assigned and self.joined and not self._revoking.locked():
            self._member.reconnected()

    async def _take(self, records: list[Delivery], positions: Offsets) -> None:
        if records and self._assigned and not self._revoking.locked():
            self._member.deliver(records)

    def assign(self, partitions: Collection[TopicPartition]) -> None:
        self._assigned = {self._cluster.from_kafka(each): each for each in partitions}
        self.joined = True
        self._was_assigned.set()
        self._member.assigned(list(self._assigned))

    async def revoke(self) -> None:
        async with self._revoking:
            if self._assigned is not None:
                try:
                    await self._member.revoked()
                finally:
                    self._assigned = None
                    assert self._fetcher is not None
                    self._fetcher.clear()

    def _fetcher_of(self, partition: Partition) -> Fetcher | None:
        return self._fetcher if self._assigned and partition in self._assigned else None

    def pause(self, partition: Partition) -> None:
        if fetcher := self._fetcher_of(partition):
            fetcher.pause(partition)

    def resume(self, partition: Partition) -> None:
        if fetcher := self._fetcher_of(partition):
            fetcher.resume(partition)

    def seek(self, partition: Partition, offset: int) -> None:
        if fetcher := self._fetcher_of(partition):
            fetcher.seek(partition, offset)

    async def commit(
        self, offsets: Mapping[Partition, int], held: Mapping[Partition, int] | None = None
    ) -> bool:
        assigned, held = self._assigned or {}, held or {}
        ours = {
            assigned[each]: (offset - held[each], f"{HANDLED}{offset}")
            if held.get(each)
            else offset
            for each, offset in offsets.items()
            if each in assigned
        }
        if not ours:
            return False
        self._uncommitted |= ours
        self._next_commit = self._next_commit or asyncio.create_task(self._commit_together())
        return await asyncio.shield(self._next_commit)

    async def _commit_together(self) -> bool:
        """An aggregator's partitions commit at the same moment, and so share a request."""
        offsets, self._uncommitted, self._next_commit = self._uncommitted, {}, None
        try:
            async with asyncio.timeout(COMMIT_SECONDS):
                await self._consumer.commit(offsets)
        except (errors.KafkaError, TimeoutError) as error:
            log.debug("A commit failed: %r", error)
            return False
        return True
