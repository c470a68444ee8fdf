"""Sends each partition's records in order and in batches, until they are acknowledged."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, errors

from toolbus.bus.base import Partition, TooLarge, Unsendable, size_problem
from toolbus.bus.kafka.admin import Admin
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.defects import ReplaceableProducer, new_batch
from toolbus.errors import BusUnavailable, NotFound
from toolbus.wire.base import KIB
from toolbus.wire.topics import MAX_BATCH_BYTES

LONGEST_WAIT = 0.016
# One turn's calls make a round of about this many, and a lone run should not wait.
FEW_RECORDS = 5
WAIT_PER_RECORD = 0.002


class Pacer:
    def __init__(self, begin_round: Callable[[], None]) -> None:
        self.records = 0
        """Since the last round."""
        self._begin_round = begin_round
        self._loop = asyncio.get_running_loop()
        self._usual = 0.0
        self._last = 0.0
        self._next: asyncio.Handle | None = None
        self._stopped = False

    def request_round(self) -> None:
        if self._next is None and not self._stopped:
            gap = min((self._usual - FEW_RECORDS) * WAIT_PER_RECORD, LONGEST_WAIT)
            self._next = self._loop.call_later(self._last + gap - self._loop.time(), self._begin)

    def _begin(self) -> None:
        self._usual += (self.records - self._usual) / 4
        self.records, self._last, self._next = 0, self._loop.time(), None
        self._begin_round()

    def stop(self) -> None:
        self._stopped = True
        if self._next:
            self._next.cancel()


log = logging.getLogger(__name__)

BATCH_BYTES = 512 * KIB
# Less than this shrinks little, and costs the broker as much to unpack as more would.
COMPRESS_ABOVE = 8 * KIB
FLUSH_SECONDS = 3.0

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_PERMANENT = (errors.TopicAuthorizationFailedError, errors.InvalidTopicError, *_TOO_LARGE)


class _Pending(NamedTuple):
    key: bytes
    value: bytes | None
    ack: asyncio.Future[None]


class Sender:
    """Each partition has one batch in flight. Those that are ready leave together."""

    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self.backlog = 0
        self._cluster, self._admin = cluster, admin
        self._producer = ReplaceableProducer(self._new_producer)
        self._queues: dict[Partition, deque[_Pending]] = {}
        self._ready: list[Partition] = []
        self._working: set[Partition] = set()
        """Those whose last batch went through. Any other goes alone, and holds up nobody."""
        self._batch_bytes: dict[Partition, int] = {}
        """Lowered for a partition whose topic has refused a batch as too large."""
        self._requests: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()
        self._failing = False
        self._pacer = Pacer(self._begin_round)
        self._loop = asyncio.get_running_loop()

    def _new_producer(self) -> AIOKafkaProducer:
        return AIOKafkaProducer(
            **self._cluster.options,
            enable_idempotence=True,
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
            self._release(partition)
        queue.append(_Pending(key.encode(), value, ack))
        self.backlog += len(value or b"")
        self._pacer.records += 1
        return ack

    def _release(self, partition: Partition) -> None:
        self._ready.append(partition)
        self._pacer.request_round()

    def _move_on(self, partition: Partition) -> None:
        if self._queues[partition]:
            self._release(partition)
            return
        del self._queues[partition]
        if not self._queues:
            self._emptied.set()

    def _begin_round(self) -> None:
        ready, self._ready = self._ready, []
        together = [each for each in ready if each in self._working]
        requests = [self._send_alone(each) for each in ready if each not in self._working]
        for request in [self._send_together(together), *requests] if together else requests:
            task = self._loop.create_task(request)
            self._requests.add(task)
            task.add_done_callback(self._requests.discard)

    async def _send_together(self, partitions: list[Partition]) -> None:
        unsent = set(partitions)
        try:
            await self._send_batches(partitions, unsent)
        except Exception:
            # Each tries again by itself, which shows whose fault it was.
            self._working -= unsent
            while unsent:
                self._move_on(unsent.pop())

    async def _send_alone(self, partition: Partition) -> None:
        queue = self._queues[partition]
        try:
            # Asked first, because aiokafka takes a whole timeout to miss a topic.
            await self._admin.partition_count(partition.topic, at_least=partition.number + 1)
            await self._send_batches([partition], {partition})
            self._failing = False
            return
        except NotFound as error:
            self._answer(queue, len(queue), Unsendable(str(error)))
        except _PERMANENT as error:
            cause = f"Kafka refuses it for {self._cluster.qualify(partition.topic)}: {error!r}"
            if not isinstance(error, _TOO_LARGE):
                self._answer(queue, 1, Unsendable(cause))
            elif self._batch_of(partition).record_count() == 1:
                self._answer(queue, 1, TooLarge(cause))
            else:
                # No record is to blame until it has been refused alone.
                self._batch_bytes[partition] = self._batch_bytes.get(partition, BATCH_BYTES) // 2
        except Exception as error:
            self._admin.forget(partition.topic)
            if not self._failing:
                log.warning("Cannot send to %s, and will keep trying: %r", partition.topic, error)
            self._failing = True
            await asyncio.sleep(0.2)
        self._move_on(partition)

    async def _send_batches(self, partitions: list[Partition], unsent: set[Partition]) -> None:
        """Each partition leaves `unsent` as soon as its own broker has acknowledged it."""
        async with self._producer.use() as producer:
            waiting = {}
            for partition in partitions:
                batch = self._batch_of(partition)
                topic = self._cluster.qualify(partition.topic)
                ack = await producer.send_batch(batch, topic, partition=partition.number)
                ack.add_done_callback(_ignore_outcome)
                waiting[ack] = (partition, batch.record_count())
            while waiting:
                done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                for ack in [each for each in waiting if each in done and not each.exception()]:
                    partition, count = waiting.pop(ack)
                    unsent.remove(partition)
                    self._working.add(partition)
                    self._answer(self._queues[partition], count)
                    self._move_on(partition)
                for failed in done.intersection(waiting):
                    failed.result()

    def _batch_of(self, partition: Partition) -> Any:
        queue, limit = self._queues[partition], self._batch_bytes.get(partition, BATCH_BYTES)
        size = sum(len(pending.value or b"") for pending in islice(queue, 100))
        batch = new_batch(limit, compressed=size > COMPRESS_ABOVE)
        for pending in queue:
            if batch.append(key=pending.key, value=pending.value, timestamp=None) is None:
                break
        return batch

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
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                while self._queues:
                    self._emptied.clear()
                    await self._emptied.wait()
        self._pacer.stop()
        for request in self._requests:
            request.cancel()
        await asyncio.gather(*self._requests, return_exceptions=True)
        for queue in self._queues.values():
            unsent = BusUnavailable("The bus was closed before Kafka acknowledged a record.")
            self._answer(queue, len(queue), unsent)
        await self._producer.discard()


def _ignore_outcome(ack: asyncio.Future[object]) -> None:
    """A batch that is given up may still fail, which asyncio would otherwise log."""
    if not ack.cancelled():
        ack.exception()
