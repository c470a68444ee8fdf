"""Fetches records from the leaders of their partitions, over an aiokafka client's connections.

aiokafka's own fetcher names every partition in every request, and goes through all of them again
in every answer. An executor of 20 tools has 160, and spent half of its time on that. This one uses
Kafka's fetch sessions, in which both sides mention only the partitions that have changed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any, cast

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.consumer.fetcher import READ_UNCOMMITTED
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from toolbus.bus.base import Delivery, Partition, Span
from toolbus.bus.kafka.cluster import Cluster
from toolbus.wire.base import MIB

FETCH_BYTES = 16 * MIB
PARTITION_BYTES = MIB
# Heartbeats share the event loop, so it gets a turn after about this many records.
RECORDS_AT_ONCE = 1000
RETRY_SECONDS = 0.1
STUCK_SECONDS = 30.0
# A broker keeps a session for minutes and has room for few, so a brief read opens none.
FETCHES_BEFORE_SESSION = 5

_NO_SESSION = -1

Offsets = dict[Partition, int]


class Stuck(Exception):
    """Retries have not helped, so the client must be rebuilt from the bootstrap servers."""


def read_batches(
    partition: Partition, data: bytes, offset: int
) -> Iterator[tuple[list[Delivery], int]]:
    """Yield each batch's records from `offset` on, with the offset that follows the batch."""
    batches = MemoryRecords(data)
    while batches.has_next():
        batch = batches.next_batch()
        if not batch.validate_crc():
            raise errors.CorruptRecordException(f"{partition.topic}:{partition.number}")
        records = [
            Delivery(partition, each.offset, _text(each.key), each.value, each.timestamp / 1000)
            for each in (() if batch.is_control_batch else batch)
            if each.offset >= offset
        ]
        yield records, max(batch.next_offset, offset)


def _text(key: bytes | None) -> str:
    return (key or b"").decode(errors="replace")


class _SessionRequest(FetchRequest):  # type: ignore[misc]
    session: tuple[int, int, list[tuple[str, list[int]]]]

    def build(self, version: Any) -> Any:
        built = super().build(version)
        # A version that is too old for sessions leaves these out, and its answer opens none.
        built.session_id, built.session_epoch, built.forgotten_topics_data = self.session
        return built


class Session:
    """What one broker remembers of a consumer's fetches."""

    def __init__(self, cluster: Cluster, wait_ms: int) -> None:
        self._cluster, self._wait_ms = cluster, wait_ms
        self._id = self._epoch = self._fetches = 0
        self._known: Offsets = {}

    def request(self, wanted: Offsets) -> FetchRequest:
        changed, dropped = defaultdict(list), defaultdict(list)
        for partition, offset in wanted.items():
            if self._known.get(partition) != offset:
                fields = (partition.number, offset, PARTITION_BYTES)
                changed[self._cluster.qualify(partition.topic)].append(fields)
        for partition in self._known.keys() - wanted.keys():
            dropped[self._cluster.qualify(partition.topic)].append(partition.number)
        topics = list(changed.items())
        # A broker fills its answer in this order, so with no session each topic gets to be first.
        first = self._fetches % len(topics) if topics else 0
        request = _SessionRequest(
            self._wait_ms, 1, FETCH_BYTES, READ_UNCOMMITTED, topics[first:] + topics[:first]
        )
        epoch = self._epoch if self._fetches >= FETCHES_BEFORE_SESSION else _NO_SESSION
        request.session = (self._id, epoch, list(dropped.items()))
        return request

    def note_answer(self, wanted: Offsets, session_id: int) -> None:
        """An id of 0 means that the broker remembers nothing, so the next request says it all."""
        self._id, self._fetches = session_id, self._fetches + 1
        self._known = wanted if session_id else {}
        self._epoch = self._epoch % (2**31 - 1) + 1 if session_id else 0


class Fetcher:
    def __init__(
        self,
        cluster: Cluster,
        client: AIOKafkaClient,
        wait_ms: int,
        take: Callable[[list[Delivery], Offsets], Awaitable[None]],
        spans: Callable[[str], Awaitable[Mapping[Partition, Span]]],
    ) -> None:
        """`take` gets records, and the positions that follow them. It never runs twice at once."""
        self.answered_at = 0.0
        """When a broker last answered a fetch, by the local clock."""
        self._cluster, self._client, self._wait_ms = cluster, client, wait_ms
        self._take, self._spans, self._taking = take, spans, asyncio.Lock()
        self._positions: Offsets = {}
        self._paused: set[Partition] = set()
        self._by_leader: dict[int, list[Partition]] = {}
        self._needs_leaders = asyncio.Event()
        self._wakers: dict[int, asyncio.Event] = {}
        client.cluster.add_listener(lambda _: self._needs_leaders.set())

    def seek(self, partition: Partition, offset: int) -> None:
        """A partition is fetched from its first seek on."""
        if partition not in self._positions:
            self._needs_leaders.set()
        self._positions[partition] = offset

    def without_position(self, partitions: Collection[Partition]) -> list[Partition]:
        return [each for each in partitions if each not in self._positions]

    def pause(self, partition: Partition) -> None:
        self._paused.add(partition)

    def resume(self, partition: Partition) -> None:
        self._paused.discard(partition)
        self._wake()

    def clear(self) -> None:
        """Give up every partition, with whatever has been fetched from it."""
        self._positions, self._paused, self._by_leader = {}, set(), {}

    def _wake(self) -> None:
        for waker in self._wakers.values():
            waker.set()

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        """Keep a task for each leader in the group. They raise what a retry cannot mend."""
        healthy_at = time.monotonic()
        while True:
            self._needs_leaders.clear()
            leaderless = self._find_leaders()
            for leader in self._by_leader.keys() - self._wakers.keys():
                self._wakers[leader] = asyncio.Event()
                tasks.create_task(self._keep_fetching(leader))
            self._wake()
            if leaderless:
                await self._back_off(healthy_at, f"{leaderless[0].topic} has had no leader")
            else:
                await self._needs_leaders.wait()
                healthy_at = time.monotonic()

    def _find_leaders(self) -> list[Partition]:
        """Return the partitions that have none."""
        self._by_leader, leaderless = {}, []
        for partition in self._positions:
            leader = self._cluster.leader_of(partition, self._client)
            if leader is None:
                leaderless.append(partition)
            else:
                self._by_leader.setdefault(leader, []).append(partition)
        return leaderless

    async def _back_off(self, healthy_at: float, problem: str) -> None:
        if time.monotonic() > healthy_at + STUCK_SECONDS:
            raise Stuck(f"{problem} for {STUCK_SECONDS:g} s")
        self._client.force_metadata_update()
        await asyncio.sleep(RETRY_SECONDS)

    async def _keep_fetching(self, leader: int) -> None:
        session, healthy_at = Session(self._cluster, self._wait_ms), time.monotonic()
        while True:
            led = self._by_leader.get(leader, ())
            wanted = {each: self._positions[each] for each in led if each not in self._paused}
            if not wanted:
                self._wakers[leader].clear()
                await self._wakers[leader].wait()
            elif error := await self._fetch(leader, session, wanted):
                await self._back_off(healthy_at, f"fetching has failed ({error!r})")
                continue
            healthy_at = time.monotonic()

    async def _fetch(self, leader: int, session: Session, wanted: Offsets) -> Exception | None:
        """Return an error that is worth a retry."""
        try:
            answer = await self._client.send(leader, session.request(wanted))
            if code := getattr(answer, "error_code", 0):
                raise errors.for_code(code)()
        except errors.KafkaError as error:
            session.note_answer(wanted, 0)
            return cast(Exception, error)
        session.note_answer(wanted, getattr(answer, "session_id", 0))
        self.answered_at = time.time()
        fetched, failed = {}, {}
        for topic, partitions in answer.topics:
            for number, code, *_, data in partitions:
                if code:
                    failed[Partition(self._cluster.shorten(topic), number)] = code
                elif data:
                    fetched[Partition(self._cluster.shorten(topic), number)] = data
        if fetched:
            async with self._taking:
                await self._deliver(fetched, wanted)
        problem: Exception | None = None
        for partition, code in failed.items():
            problem = await self._mend(partition, wanted[partition], code) or problem
        return problem

    def _is_at(self, partition: Partition, offset: int) -> bool:
        """Whether records from there are still wanted. A seek or a pause may have come since."""
        return self._positions.get(partition) == offset and partition not in self._paused

    async def _deliver(self, fetched: Mapping[Partition, bytes], asked: Offsets) -> None:
        records, positions = list[Delivery](), Offsets()
        for partition, data in fetched.items():
            offset = asked[partition]
            for batch, end in read_batches(partition, data, offset):
                if not self._is_at(partition, offset):
                    break
                records += batch
                self._positions[partition] = positions[partition] = offset = end
                if len(records) >= RECORDS_AT_ONCE:
                    await self._take(records, positions)
                    await asyncio.sleep(0)
                    records, positions = [], {}
        if positions:
            await self._take(records, positions)

    async def _mend(self, partition: Partition, offset: int, code: int) -> Exception | None:
        error: Exception = errors.for_code(code)(self._cluster.qualify(partition.topic))
        if isinstance(error, errors.TopicAuthorizationFailedError):
            raise error
        if not isinstance(error, errors.OffsetOutOfRangeError):
            return error
        start = (await self._spans(partition.topic))[partition].start
        async with self._taking:
            if self._is_at(partition, offset):
                self._positions[partition] = start
                await self._take([], {partition: start})
        return None
