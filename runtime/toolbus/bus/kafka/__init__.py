"""The bus on Apache Kafka."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from weakref import WeakSet

from toolbus.bus.base import (
    LONG_BACKLOG_BYTES,
    Delivery,
    Follower,
    Member,
    Partition,
    Reader,
    Replica,
    Span,
    Subscription,
    TopicFacts,
)
from toolbus.bus.kafka.admin import Admin
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.consumers import KafkaFollower, KafkaSubscription
from toolbus.bus.kafka.security import Security
from toolbus.bus.kafka.sender import Sender
from toolbus.wire.base import KIB, MIB
from toolbus.wire.topics import Topic, read_config_changes

# A broker answers a fetch within a second, also when it has no record to give.
SILENCE_SECONDS = 5.0
# What a scan looks for is usually among its first records, so its fetches start small.
FIRST_FETCH_BYTES = 32 * KIB
LARGEST_FETCH_BYTES = 4 * MIB


class KafkaBus:
    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self._cluster, self._admin = cluster, admin
        self.namespace = cluster.namespace
        self._sender = Sender(cluster, admin)
        self._spare_sender = Sender(cluster, admin)
        """It connects only when a record has to get past the other's backlog."""
        self._consumers: WeakSet[KafkaFollower | KafkaSubscription] = WeakSet()

    @classmethod
    async def connect(cls, servers: str, namespace: str) -> "KafkaBus":
        security, changes = Security.read(os.environ).options(), read_config_changes(os.environ)
        cluster = Cluster(servers, namespace, security, changes)
        admin = Admin(cluster)
        await admin.connect()
        return cls(cluster, admin)

    @property
    def backlog(self) -> int:
        return self._sender.backlog

    def problem(self) -> str | None:
        now = time.time()
        silence = min((now - each.answered_at() for each in self._consumers), default=0)
        if silence < SILENCE_SECONDS:
            return None
        return f"Kafka at {self._cluster.servers} has not answered for {silence:.0f} s"

    async def create(self, topics: Sequence[Topic], partitions: int) -> dict[str, int]:
        return await self._admin.create(topics, partitions)

    async def topics(self) -> dict[str, int]:
        return await self._admin.topics()

    async def cluster_id(self) -> str:
        return await self._admin.cluster_id()

    async def describe(self) -> dict[str, TopicFacts]:
        return await self._admin.describe()

    async def spans(self, topic: str) -> dict[Partition, Span]:
        return await self._admin.spans(topic)

    async def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await self._admin.ends(partitions)

    async def committed(self, group: str) -> dict[Partition, int]:
        return await self._admin.committed(group)

    async def members(self, group: str) -> list[str | None]:
        return await self._admin.members(group)

    async def replicas(self, group: str) -> list[Replica] | None:
        return await self._admin.replicas(group)

    def send(self, partition: Partition, key: str, value: bytes | None) -> asyncio.Future[None]:
        return self._sender.send(partition, key, value)

    def send_ahead(self, partition: Partition, key: str, value: bytes) -> asyncio.Future[None]:
        sender = self._spare_sender if self.backlog > LONG_BACKLOG_BYTES else self._sender
        return sender.send(partition, key, value)

    def follow(self, starts: Mapping[Partition, int], reader: Reader) -> Follower:
        self._consumers.add(follower := KafkaFollower(self._cluster, self._admin, starts, reader))
        return follower

    async def scan(
        self, partition: Partition, prefix: str, since: float, until: float
    ) -> AsyncGenerator[Delivery]:
        offset, size = await self._admin.offset_at(partition, since), FIRST_FETCH_BYTES
        while offset is not None:
            records, offset = await self._admin.fetch(partition, offset, size)
            for record in records:
                if record.at > until:
                    return
                if record.key.startswith(prefix):
                    yield record
            size = min(size * 4, LARGEST_FETCH_BYTES)

    def subscribe(
        self, group: str, topics: Sequence[str], member: Member, label: str | None = None
    ) -> Subscription:
        subscription = KafkaSubscription(self._cluster, self._admin, group, topics, member, label)
        self._consumers.add(subscription)
        return subscription

    async def close(self) -> None:
        await asyncio.gather(self._sender.close(), self._spare_sender.close())
        await self._admin.close()
