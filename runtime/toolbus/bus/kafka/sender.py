"""Sends each partition's records in order and in batches, until they are acknowledged.

A request costs far more than a record, so batches go out in rounds, and a busy sender waits longer
between rounds to gather more records.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from aiokafka import errors

from toolbus.bus.base import Partition, TooLarge, Unsendable, size_problem
from toolbus.bus.kafka.admin import Admin
from toolbus.bus.kafka.cluster import Cluster
from toolbus.bus.kafka.producer import Batch, Producer
from toolbus.errors import BusUnavailable, NotFound
from toolbus.wire.base import KIB

log = logging.getLogger(__name__)

LONGEST_WAIT = 0.016
# One turn's calls make a round of about this many, and a lone run should not wait.
FEW_RECORDS = 5
WAIT_PER_RECORD = 0.002

BATCH_BYTES = 512 * KIB
# A smaller batch shrinks little, and costs the broker as much to decompress as a larger one. A
# higher threshold would make a quiet deployment, whose batches are small, store far more.
COMPRESS_ABOVE = 512
RETRY_SECONDS = 0.1
# A new topic or a leader that moves fails a few tries, which is nothing to warn of.
WARN_SECONDS = 3.0
FLUSH_SECONDS = 3.0

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_PERMANENT = (
    errors.TopicAuthorizationFailedError,
    errors.InvalidTopicError,
    errors.InvalidTimestampError,
    errors.PolicyViolationError,
    errors.UnsupportedForMessageFormatError,
    *_TOO_LARGE,
)


class Pacer:
    """Schedules rounds. The more records recent rounds had, the longer the gap between them."""

    def __init__(self, begin_round: Callable[[], None]) -> None:
        self.records = 0
        """The number of records queued since the last round."""
        self._begin_round = begin_round
        self._loop = asyncio.get_running_loop()
        self._average = 0.0
        self._last = 0.0
        self._next: asyncio.Handle | None = None
        self._stopped = False

    def request_round(self) -> None:
        if self._next is None and not self._stopped:
            gap = min((self._average - FEW_RECORDS) * WAIT_PER_RECORD, LONGEST_WAIT)
            self._next = self._loop.call_later(self._last + gap - self._loop.time(), self._begin)

    def _begin(self) -> None:
        self._average += (self.records - self._average) / 4
        self.records, self._last, self._next = 0, self._loop.time(), None
        self._begin_round()

    def stop(self) -> None:
        self._stopped = True
        if self._next:
            self._next.cancel()


class _Pending(NamedTuple):
    key: bytes
    value: bytes | None
    ack: asyncio.Future[None]


class Sender:
    """Keeps one request in flight to each broker, with a batch for each partition that is ready."""

    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self.backlog = 0
        self._cluster, self._admin = cluster, admin
        self._producer = Producer(cluster)
        self._queues: dict[Partition, deque[_Pending]] = {}
        self._ready: list[Partition] = []
        self._busy_leaders: set[int] = set()
        self._batch_bytes: dict[Partition, int] = {}
        """A lower batch size for each partition whose topic has refused a batch as too large."""
        self._requests: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()
        self._failing_since: dict[Partition, float] = {}
        self._has_warned = False
        self._pacer = Pacer(self._begin_round)
        self._loop = asyncio.get_running_loop()

    def send(self, partition: Partition, key: str, value: bytes | None) -> asyncio.Future[None]:
        ack: asyncio.Future[None] = self._loop.create_future()
        if problem := size_problem(key, value):
            ack.set_exception(problem)
            return ack
        queue = self._queues.get(partition)
        if queue is None:
            queue = self._queues[partition] = deque()
            self._mark_ready(partition)
        queue.append(_Pending(key.encode(), value, ack))
        self.backlog += len(value or b"")
        self._pacer.records += 1
        return ack

    def _mark_ready(self, partition: Partition) -> None:
        self._ready.append(partition)
        self._pacer.request_round()

    def _schedule_next_batch(self, partition: Partition) -> None:
        if self._queues[partition]:
            self._mark_ready(partition)
            return
        del self._queues[partition]
        if not self._queues:
            self._emptied.set()

    def _begin_round(self) -> None:
        ready, self._ready = self._ready, []
        requests: dict[int, dict[Partition, Batch]] = {}
        for partition in ready:
            leader = self._producer.leader_of(partition)
            if leader is None:
                self._spawn(self._prepare(partition))
            elif leader in self._busy_leaders:
                self._ready.append(partition)
            else:
                requests.setdefault(leader, {})[partition] = self._batch_of(partition)
        for leader, batches in requests.items():
            self._busy_leaders.add(leader)
            self._spawn(self._send_batches(leader, batches))

    def _spawn(self, request: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(request)
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)

    def _batch_of(self, partition: Partition) -> Batch:
        queue, limit = self._queues[partition], self._batch_bytes.get(partition, BATCH_BYTES)
        size = sum(len(pending.value or b"") for pending in islice(queue, 100))
        records = ((pending.key, pending.value) for pending in queue)
        return self._producer.batch_for(partition, records, limit, compressed=size > COMPRESS_ABOVE)

    async def _prepare(self, partition: Partition) -> None:
        try:
            # A broker with auto-creation would create a missing topic that the producer asked for.
            await self._admin.partition_count(partition.topic, at_least=partition.number + 1)
            await self._producer.prepare(partition)
        except NotFound as error:
            self._producer.give_up(partition)
            self._resolve(partition, len(self._queues[partition]), Unsendable(str(error)))
        except Exception as error:
            await self._back_off(partition, error)
            return
        self._schedule_next_batch(partition)

    async def _send_batches(self, leader: int, batches: Mapping[Partition, Batch]) -> None:
        failures = await self._producer.send(leader, batches)
        self._busy_leaders.remove(leader)
        for partition, batch in batches.items():
            if (error := failures.get(partition)) is None:
                self._resolve(partition, batch.records)
            elif isinstance(error, _PERMANENT):
                self._on_refused(partition, batch, error)
            else:
                self._spawn(self._back_off(partition, error))
                continue
            self._schedule_next_batch(partition)
        if self._ready:
            self._pacer.request_round()

    def _on_refused(self, partition: Partition, batch: Batch, error: Exception) -> None:
        cause = f"Kafka refuses it for {self._cluster.qualify(partition.topic)}: {error!r}"
        if not isinstance(error, _TOO_LARGE):
            self._resolve(partition, 1, Unsendable(cause))
        elif batch.records == 1:
            self._resolve(partition, 1, TooLarge(cause))
        else:
            # Try smaller batches. A record fails only once Kafka has refused it alone.
            self._batch_bytes[partition] = self._batch_bytes.get(partition, BATCH_BYTES) // 2

    async def _back_off(self, partition: Partition, error: Exception) -> None:
        self._admin.forget(partition.topic)
        since = self._failing_since.setdefault(partition, self._loop.time())
        if self._loop.time() >= since + WARN_SECONDS and not self._has_warned:
            log.warning("Cannot send to %s, and will keep trying: %r", partition.topic, error)
            self._has_warned = True
        await asyncio.sleep(RETRY_SECONDS)
        self._schedule_next_batch(partition)

    def _resolve(self, partition: Partition, count: int, error: Exception | None = None) -> None:
        self._failing_since.pop(partition, None)
        self._has_warned = self._has_warned and bool(self._failing_since)
        for _ in range(count):
            pending = self._queues[partition].popleft()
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
        for partition, queue in self._queues.items():
            unsent = BusUnavailable("The bus was closed before Kafka acknowledged a record.")
            self._resolve(partition, len(queue), unsent)
        await self._producer.close()
