"""Sends each partition's records in order and in batches, until they are acknowledged."""

import asyncio
import logging
from collections import deque
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, errors

from toolbus.bus.base import Partition, Unsendable, size_problem
from toolbus.bus.kafka.admin import Admin
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.defects import ReplaceableProducer
from toolbus.errors import BusUnavailable, NotFound
from toolbus.wire.base import KIB
from toolbus.wire.topics import MAX_BATCH_BYTES

log = logging.getLogger(__name__)

BATCH_BYTES = 512 * KIB
FLUSH_SECONDS = 3.0

_PERMANENT = (
    errors.TopicAuthorizationFailedError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidTopicError,
)


class _Pending(NamedTuple):
    key: bytes
    value: bytes | None
    ack: asyncio.Future[None]


class Sender:
    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self.backlog = 0
        self._cluster, self._admin = cluster, admin
        self._producer = ReplaceableProducer(self._new_producer)
        self._queues: dict[Partition, deque[_Pending]] = {}
        self._drains: set[asyncio.Task[None]] = set()
        self._failing = False
        self._loop = asyncio.get_running_loop()

    def _new_producer(self) -> AIOKafkaProducer:
        return AIOKafkaProducer(
            **self._cluster.options,
            enable_idempotence=True,
            compression_type="lz4",
            max_batch_size=BATCH_BYTES,
            max_request_size=MAX_BATCH_BYTES,
        )

    def send(self, partition: Partition, key: str, value: bytes | None) -> asyncio.Future[None]:
        ack: asyncio.Future[None] = self._loop.create_future()
        if problem := size_problem(key, value):
            ack.set_exception(problem)
            return ack
        queue = self._queues.get(partition)
        if queue is None:
            queue = self._queues[partition] = deque()
            drain = self._loop.create_task(self._drain(partition, queue))
            self._drains.add(drain)
            drain.add_done_callback(self._drains.discard)
        queue.append(_Pending(key.encode(), value, ack))
        self.backlog += len(value or b"")
        return ack

    async def _drain(self, partition: Partition, queue: deque[_Pending]) -> None:
        while queue:
            try:
                self._answer(queue, await self._send_batch(partition, queue))
                self._failing = False
            except NotFound as error:
                self._answer(queue, len(queue), Unsendable(str(error)))
            except _PERMANENT as error:
                cause = f"Kafka refuses it for {self._cluster.qualify(partition.topic)}: {error!r}"
                self._answer(queue, 1, Unsendable(cause))
            except Exception as error:
                self._admin.forget(partition.topic)
                if not self._failing:
                    log.warning(
                        "Cannot send to %s, and will keep trying: %r", partition.topic, error
                    )
                self._failing = True
                await asyncio.sleep(0.2)
        del self._queues[partition]

    async def _send_batch(self, partition: Partition, queue: deque[_Pending]) -> int:
        topic, number = partition
        # Asked first, because aiokafka takes a whole timeout to miss a topic.
        await self._admin.partition_count(topic, at_least=number + 1)
        async with self._producer.use() as producer:
            batch = producer.create_batch()
            for pending in queue:
                if batch.append(key=pending.key, value=pending.value, timestamp=None) is None:
                    break
            count: int = batch.record_count()
            await (await producer.send_batch(batch, self._cluster.qualify(topic), partition=number))
        return count

    def _answer(self, queue: deque[_Pending], count: int, error: Exception | None = None) -> None:
        for _ in range(count):
            pending = queue.popleft()
            self.backlog -= len(pending.value or b"")
            if pending.ack.done():
                continue
            if error:
                pending.ack.set_exception(error)
            else:
                pending.ack.set_result(None)

    async def close(self) -> None:
        if self._drains:
            await asyncio.wait(self._drains, timeout=FLUSH_SECONDS)
        for drain in self._drains:
            drain.cancel()
        await asyncio.gather(*self._drains, return_exceptions=True)
        for queue in self._queues.values():
            unsent = BusUnavailable("The bus was closed before Kafka acknowledged a record.")
            self._answer(queue, len(queue), unsent)
        await self._producer.discard()
