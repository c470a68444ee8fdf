"""Produces batches idempotently, over an aiokafka client's connections.

aiokafka's own producer queues and paces batches again, which `Sender` has done already, at more
cost than the request itself. It also refuses a partition's later batches once one has failed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from toolbus.bus.base import Partition
from toolbus.bus.kafka import defects
from toolbus.bus.kafka.cluster import REQUEST_TIMEOUT_MS, Cluster
from toolbus.bus.kafka.connections import Link

CONNECT_SECONDS = 15.0
METADATA_SECONDS = 2.0
# If nothing has been acknowledged for this long, the brokers may have moved or been replaced.
REBUILD_SECONDS = 15.0

_ALL_REPLICAS = -1
_RECORD_FORMAT = 2
_STORED = (0, errors.DuplicateSequenceNumber.errno)


class Batch(NamedTuple):
    data: bytes
    records: int


class Producer:
    """A partition has one batch at a time, which is sent again unchanged until it is settled.

    By its producer id and sequence number, a broker knows a batch that it has already stored.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client: AIOKafkaClient | None = None
        self._identity: tuple[int, int] | None = None
        """The producer id and its epoch."""
        self._sequences: dict[Partition, int] = {}
        self._unsettled: dict[Partition, Batch] = {}
        self._connecting = asyncio.Lock()
        self._failing_since: float | None = None

    def leader_of(self, partition: Partition) -> int | None:
        """None means that `prepare` has to come first."""
        if self._client is None or self._identity is None:
            return None
        return self._cluster.leader_of(partition, self._client)

    async def prepare(self, partition: Partition) -> None:
        """Connect if need be, and find the partition's leader."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS), self._connecting:
                client = self._client or await self._connect()
                self._identity = self._identity or await _new_identity(client)
            client.add_topic(self._cluster.qualify(partition.topic))
            if self._cluster.leader_of(partition, client) is None:
                # The update never ends if the client is closed meanwhile.
                await asyncio.wait([client.force_metadata_update()], timeout=METADATA_SECONDS)
            if self._cluster.leader_of(partition, client) is None:
                raise errors.LeaderNotAvailableError(partition.topic)
        except Exception:
            await self._note_failure()
            raise

    async def _connect(self) -> AIOKafkaClient:
        Link(self._cluster).serve(client := AIOKafkaClient(**self._cluster.options))
        try:
            await defects.start_whole(client.bootstrap())
        except BaseException:
            await defects.discard_client(client)
            raise
        self._client = client
        return client

    def batch_for(
        self,
        partition: Partition,
        records: Iterable[tuple[bytes, bytes | None]],
        most_bytes: int,
        *,
        compressed: bool,
    ) -> Batch:
        """Return the partition's unsettled batch, or else make one of the first records."""
        if partition not in self._unsettled:
            assert self._identity is not None
            codec = DefaultRecordBatch.CODEC_LZ4 if compressed else DefaultRecordBatch.CODEC_NONE
            sequence, count = self._sequences.get(partition, 0), 0
            builder = DefaultRecordBatchBuilder(
                _RECORD_FORMAT, codec, False, *self._identity, sequence, most_bytes
            )
            for key, value in records:
                if builder.append(count, None, key, value, []) is None:
                    break
                count += 1
            self._sequences[partition] = (sequence + count) % 2**31
            self._unsettled[partition] = Batch(bytes(builder.build()), count)
        return self._unsettled[partition]

    async def send(
        self, leader: int, batches: Mapping[Partition, Batch]
    ) -> dict[Partition, Exception]:
        """Return the error of each batch that is not acknowledged."""
        try:
            failures = await self._request(leader, batches)
        except Exception as error:
            failures = dict.fromkeys(batches, error)
        else:
            self._settle(batches, failures)
        if failures and self._client:
            self._client.force_metadata_update()
        if len(failures) < len(batches):
            self._failing_since = None
        else:
            await self._note_failure()
        return failures

    async def _request(
        self, leader: int, batches: Mapping[Partition, Batch]
    ) -> dict[Partition, Exception]:
        if self._client is None:
            raise errors.NodeNotReadyError()
        topics = defaultdict(list)
        for partition, batch in batches.items():
            topics[self._cluster.qualify(partition.topic)].append((partition.number, batch.data))
        request = ProduceRequest(None, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, list(topics.items()))
        codes = {
            Partition(self._cluster.shorten(topic), number): code
            for topic, partitions in (await self._client.send(leader, request)).topics
            for number, code, *_ in partitions
        }
        return {p: errors.for_code(codes[p])() for p in batches if codes[p] not in _STORED}

    def _settle(
        self, partitions: Iterable[Partition], failures: Mapping[Partition, Exception]
    ) -> None:
        for partition in partitions:
            if partition not in failures:
                self._unsettled.pop(partition, None)
            elif not getattr(failures[partition], "retriable", False):
                self.give_up(partition)

    def give_up(self, partition: Partition) -> None:
        """Drop the partition's unsettled batch, if it has one."""
        if self._unsettled.pop(partition, None):
            # An earlier try may have been stored, so the next sequence number is unknown.
            self._identity, self._sequences = None, {}

    async def _note_failure(self) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() > self._failing_since + REBUILD_SECONDS:
            await self.close()

    async def close(self) -> None:
        """It can be prepared again, and is then another producer to the brokers."""
        client, self._client, self._failing_since = self._client, None, None
        self._identity, self._sequences, self._unsettled = None, {}, {}
        if client:
            await defects.discard_client(client)


async def _new_identity(client: AIOKafkaClient) -> tuple[int, int]:
    answer = await client.send(client.get_random_node(), InitProducerIdRequest(None, 0))
    if answer.error_code:
        raise errors.for_code(answer.error_code)()
    return answer.producer_id, answer.producer_epoch
