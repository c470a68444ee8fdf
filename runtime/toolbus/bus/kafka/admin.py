"""Connects to a cluster, queries its topics, offsets and groups, and creates topics."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from toolbus.bus.base import Delivery, Partition, Replica, Span, TopicFacts
from toolbus.bus.kafka import defects
from toolbus.bus.kafka.cluster import Cluster, handled_offset
from toolbus.bus.kafka.connections import Link, NoServerAnswers, diagnose, first_to_answer
from toolbus.bus.kafka.fetcher import read_batches
from toolbus.errors import BusUnavailable, ConfigError, NotFound
from toolbus.wire.topics import CONFIG_VARIABLE, Topic, changed_config

T = TypeVar("T")
ANSWER_SECONDS = 20.0
ATTEMPT_SECONDS = 8.0
MOST_REPLICAS = 3
_REFUSED_SETTINGS = (errors.InvalidConfigurationError, errors.PolicyViolationError)

_OffsetQuery = Callable[
    [AIOKafkaConsumer, list[TopicPartition]], Awaitable[dict[TopicPartition, int]]
]


@dataclass(frozen=True, slots=True)
class _Clients:
    admin: AIOKafkaAdminClient
    offsets: AIOKafkaConsumer
    """A consumer with no partitions, so that its offset queries never wait behind a long poll."""

    async def close(self) -> None:
        await self.admin.close()
        await defects.discard_consumer(self.offsets)


class Admin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._link = cluster, Link(cluster)
        self._clients: _Clients | None = None
        self._connecting = asyncio.Lock()
        self._counts: dict[str, int] = {}

    async def connect(self) -> None:
        try:
            await first_to_answer(self._cluster)
        except NoServerAnswers as error:
            raise await diagnose(self._cluster, error.causes) from error

    async def _connected(self) -> _Clients:
        async with self._connecting:
            if self._clients is None:
                options = self._cluster.options
                clients = _Clients(AIOKafkaAdminClient(**options), AIOKafkaConsumer(**options))
                self._link.serve(defects.client_of(clients.admin))
                self._link.serve(defects.client_of(clients.offsets))
                try:
                    await clients.admin.start()
                    await clients.offsets.start()
                except BaseException:
                    await clients.close()
                    raise
                self._clients = clients
            return self._clients

    async def close(self) -> None:
        clients, self._clients = self._clients, None
        if clients:
            await clients.close()

    async def _query(self, query: Callable[[_Clients], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + ANSWER_SECONDS
        while True:
            clients = None
            try:
                async with self._link.timeout(ATTEMPT_SECONDS):
                    clients = await self._connected()
                    return await query(clients)
            except defects.FORBIDDEN as error:
                raise self._cluster.forbidden(error) from None
            except (errors.KafkaError, OSError) as error:
                # New clients learn afresh which brokers are alive.
                if clients is self._clients:
                    await self.close()
                if loop.time() > give_up:
                    raise BusUnavailable(
                        f"Kafka at {self._cluster.servers} gave no answer in {ANSWER_SECONDS:g} s "
                        f"({error!r}). Check that the brokers are up."
                    ) from error
                await asyncio.sleep(0.2)

    async def topics(self, names: Sequence[str] | None = None) -> dict[str, int]:
        # List all topics, because a broker with auto-creation would create any that is named.
        described = await self._query(lambda clients: clients.admin.describe_topics())
        counts = {
            self._cluster.shorten(topic["topic"]): len(topic["partitions"])
            for topic in described
            if self._cluster.holds(topic["topic"]) and topic["partitions"]
        }
        self._counts = dict(counts)
        return counts if names is None else {name: counts[name] for name in names if name in counts}

    async def cluster_id(self) -> str:
        described = await self._query(lambda clients: clients.admin.describe_cluster())
        return str(described["cluster_id"])

    async def describe(self) -> dict[str, TopicFacts]:
        described = await self._query(lambda clients: clients.admin.describe_topics())
        ours = {t["topic"]: t["partitions"] for t in described if self._cluster.holds(t["topic"])}
        configs = await self._query(
            lambda clients: defects.topic_configs(clients.admin, list(ours))
        )
        return {
            self._cluster.shorten(name): TopicFacts(
                min(len(each["replicas"]) for each in partitions),
                min(len(each["isr"]) for each in partitions),
                configs.get(name, {}),
            )
            for name, partitions in ours.items()
        }

    async def create(self, topics: Sequence[Topic], partitions: int) -> dict[str, int]:
        names = [topic.name for topic in topics]
        counts = await self.topics(names)
        missing = [topic for topic in topics if topic.name not in counts]
        if not missing:
            return counts
        await self._query(lambda clients: self._create(clients.admin, missing, partitions))
        # The broker that answers next may not know of the new topics yet.
        for _ in range(int(ANSWER_SECONDS / 0.05)):
            counts = await self.topics(names)
            if counts.keys() == set(names):
                return counts
            await asyncio.sleep(0.05)
        raise BusUnavailable("Kafka accepted new topics but does not list them. Check its logs.")

    async def _create(
        self, admin: AIOKafkaAdminClient, topics: Sequence[Topic], partitions: int
    ) -> None:
        # Only a refusal tells how many brokers there are. Kafka lists none that is down, and a
        # topic would keep the fewer replicas for good.
        for replicas in range(MOST_REPLICAS, 0, -1):
            wanted = [self._new_topic(topic, partitions, replicas) for topic in topics]
            refused = defects.creation_failures(await admin.create_topics(wanted))
            too_many = errors.InvalidReplicationFactorError
            if not any(isinstance(error, too_many) for error in refused.values()):
                break
        for name, error in refused.items():
            or_change = f"Change or leave out a setting with {CONFIG_VARIABLE}, or have"
            raise ConfigError(
                f"Kafka refused to create topic {name}: {error.args[0].rstrip('.')}. "
                f"{or_change if isinstance(error, _REFUSED_SETTINGS) else 'Have'} an administrator "
                "apply `toolbus topics plan APP`, and give --no-create-topics."
            )

    def _new_topic(self, topic: Topic, partitions: int, replicas: int) -> NewTopic:
        safety = {"min.insync.replicas": str(replicas - 1)} if replicas > 1 else {}
        return NewTopic(
            self._cluster.qualify(topic.name),
            topic.partitions or partitions,
            replicas,
            topic_configs=changed_config(topic.config | safety, self._cluster.config_changes),
        )

    async def spans(self, topic: str) -> dict[Partition, Span]:
        count = await self.partition_count(topic)
        partitions = [Partition(topic, number) for number in range(count)]
        starts = await self._offsets(AIOKafkaConsumer.beginning_offsets, partitions)
        ends = await self.ends(partitions)
        return {each: Span(starts[each], ends[each]) for each in partitions}

    async def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await self._offsets(AIOKafkaConsumer.end_offsets, partitions) if partitions else {}

    async def _offsets(
        self, ask: _OffsetQuery, partitions: Collection[Partition]
    ) -> dict[Partition, int]:
        asked = list(map(self._cluster.to_kafka, partitions))

        async def query(clients: _Clients) -> dict[TopicPartition, int]:
            await defects.find_leaders(clients.offsets, asked)
            return await ask(clients.offsets, asked)

        found = await self._query(query)
        return {self._cluster.from_kafka(each): offset for each, offset in found.items()}

    async def offset_at(self, partition: Partition, time: float) -> int | None:
        """Return the offset of the first record from that time on, or None if there is none."""
        await self.partition_count(partition.topic, at_least=partition.number + 1)
        asked = {(source := self._cluster.to_kafka(partition)): int(max(time, 0) * 1000)}
        found = await self._query(lambda clients: clients.offsets.offsets_for_times(asked))
        return found[source].offset if found[source] else None

    async def fetch(
        self, partition: Partition, offset: int, size: int
    ) -> tuple[list[Delivery], int | None]:
        """Return about `size` bytes of records, and the next offset unless they were the last."""
        source = self._cluster.to_kafka(partition)

        async def fetch_and_read(clients: _Clients) -> tuple[list[Delivery], int | None]:
            data, end = await defects.fetch_once(clients.offsets, source, offset, size)
            batches = list(read_batches(partition, data, offset))
            records = [record for batch, _ in batches for record in batch]
            after = batches[-1][1] if batches else offset
            return records, after if offset < after < end else None

        return await self._query(fetch_and_read)

    async def partition_count(self, topic: str, at_least: int = 1) -> int:
        """Count the topic's partitions. Retry briefly, as brokers learn of new topics late."""
        if self._counts.get(topic, 0) >= at_least:
            return self._counts[topic]
        for _ in range(10):
            if (count := (await self.topics()).get(topic, 0)) >= at_least:
                return count
            await asyncio.sleep(0.2)
        lacks = f"has no partition {at_least - 1}" if count else "does not exist"
        raise NotFound(f"Topic {self._cluster.qualify(topic)} {lacks}.")

    def forget(self, topic: str) -> None:
        self._counts.pop(topic, None)

    async def committed(self, group: str) -> dict[Partition, int]:
        qualified = self._cluster.qualify(group)
        offsets = await self._query(lambda each: defects.committed_offsets(each.admin, qualified))
        return {
            self._cluster.from_kafka(each): handled_offset(*commit)
            for each, commit in offsets.items()
        }

    async def members(self, group: str) -> list[str | None]:
        members = (await self._describe_group(group)).members
        return [self._cluster.label_of(client) for client, _ in members]

    async def replicas(self, group: str) -> list[Replica] | None:
        described = await self._describe_group(group)
        if described.members and described.state != "Stable":
            return None
        return [
            Replica(self._cluster.label_of(client), frozenset(map(self._cluster.from_kafka, held)))
            for client, held in described.members
        ]

    async def _describe_group(self, group: str) -> defects.Group:
        qualified = self._cluster.qualify(group)
        return await self._query(lambda clients: defects.describe_group(clients.admin, qualified))
