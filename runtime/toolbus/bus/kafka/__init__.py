"""The bus on Apache Kafka."""

import asyncio
import os
from collections.abc import Mapping, Sequence

from toolbus.bus.base import Follower, Member, Partition, Reader, Span, Subscription, TopicFacts
from toolbus.bus.kafka.admin import Admin
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.consumers import KafkaFollower, KafkaSubscription
from toolbus.bus.kafka.security import Security
from toolbus.bus.kafka.sender import Sender
from toolbus.wire.topics import Topic


class KafkaBus:
    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self._cluster, self._admin = cluster, admin
        self.namespace = cluster.namespace
        self._sender = Sender(cluster, admin)

    @classmethod
    async def connect(cls, servers: str, namespace: str) -> "KafkaBus":
        cluster = Cluster(servers, namespace, Security.read(os.environ).options())
        admin = Admin(cluster)
        await admin.connect()
        return cls(cluster, admin)

    @property
    def backlog(self) -> int:
        return self._sender.backlog

    async def create(self, topics: Sequence[Topic], partitions: int) -> dict[str, int]:
        return await self._admin.create(topics, partitions)

    async def topics(self) -> dict[str, int]:
        return await self._admin.topics()

    async def describe(self) -> dict[str, TopicFacts]:
        return await self._admin.describe()

    async def spans(self, topic: str) -> dict[Partition, Span]:
        return await self._admin.spans(topic)

    async def committed(self, group: str) -> dict[Partition, int]:
        return await self._admin.committed(group)

    async def members(self, group: str) -> int:
        return await self._admin.members(group)

    def send(self, partition: Partition, key: str, value: bytes | None) -> asyncio.Future[None]:
        return self._sender.send(partition, key, value)

    def follow(self, starts: Mapping[Partition, int], reader: Reader) -> Follower:
        return KafkaFollower(self._cluster, starts, reader)

    def subscribe(self, group: str, topics: Sequence[str], member: Member) -> Subscription:
        return KafkaSubscription(self._cluster, group, topics, member)

    async def close(self) -> None:
        await self._sender.close()
        await self._admin.close()
