"""Finding a run in the topics, by the partition that its id leads to."""

import asyncio
import logging
from collections import OrderedDict

from toolbus.bus import Bus, Delivery, Partition, Span, read_spans
from toolbus.namespace import Namespace
from toolbus.runs.view import latest_run
from toolbus.wire.base import MIB, NewerFormat, Unreadable
from toolbus.wire.events import AnyEvent, CallProgress, RunSubmitted, TextDelta, read_events
from toolbus.wire.ids import conversation_key
from toolbus.wire.topics import DELTAS, EVENTS

log = logging.getLogger(__name__)

FIRST_WINDOW = 500
# How far the clocks of the brokers that lead `inbox` and `events` may differ.
CLOCK_SLACK = 5.0
# Lookups come in bursts, as when a batch is submitted again. What one learns is kept for the next.
KEEP_SECONDS = 60.0
MAX_KEPT_BYTES = 64 * MIB
MAX_KEPT_RUNS = 1_000_000


def events_in(record: Delivery) -> tuple[AnyEvent, ...]:
    try:
        events = read_events(record.value)
    except (Unreadable, NewerFormat) as error:
        log.error("Skipping events of run %r: %s", record.key[:100], error)
        return ()
    if record.partition.topic != DELTAS.name:
        return events
    # Executors write here, and must not be able to pass off a run's result.
    return tuple(e for e in events if isinstance(e, TextDelta | CallProgress) and not e.seq)


class RunHistories:
    """Reads runs' events from the topic. Many lookups cost about as much as one pass over it."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._scans: dict[Partition, _Scan] = {}
        self._noted: dict[Partition, int] = {}
        self._expiries: dict[Partition, asyncio.TimerHandle] = {}

    async def of(self, run: str, end: int | None = None) -> list[AnyEvent]:
        """The run's events in order, up to the offset `end` at least, or else up to now."""
        bus, partition = self._namespace.bus, self._namespace.partition(EVENTS, run)
        known_end = self._scans[partition].end if partition in self._scans else 0
        if end is None:
            end = (await bus.ends([partition]))[partition]
            # A log that has become shorter has lost data, and what was kept of it is void.
            if end < known_end:
                self._scans.pop(partition, None)
        scan = self._scans.get(partition)
        share = self._namespace.partitions[EVENTS.name]
        if not scan or scan.runs > MAX_KEPT_RUNS / share:
            # The scan begins after the last record that was noted, so it misses no later one.
            start = max(end, self._noted.get(partition, 0))
            scan = self._scans[partition] = _Scan(bus, partition, start, MAX_KEPT_BYTES // share)
        self._keep_for_a_while(partition)
        return await scan.events_of(run, end)

    def note(self, record: Delivery) -> None:
        """Take a record that is being read anyway, which spares a later lookup from reading it."""
        self._noted[record.partition] = record.offset + 1
        if scan := self._scans.get(record.partition):
            scan.extend(record)

    def _keep_for_a_while(self, partition: Partition) -> None:
        if expiry := self._expiries.get(partition):
            expiry.cancel()
        later = asyncio.get_running_loop().call_later
        self._expiries[partition] = later(KEEP_SECONDS, self._scans.pop, partition, None)


class _Scan:
    """Where each run's records lie in a stretch of one partition, which grows at both ends."""

    def __init__(self, bus: Bus, partition: Partition, end: int, max_bytes: int) -> None:
        self._bus, self._partition, self._max_bytes = bus, partition, max_bytes
        self._start = self.end = end
        self._oldest_at, self._window = float("inf"), FIRST_WINDOW
        self._offsets: dict[str, list[int]] = {}
        self._records: OrderedDict[int, Delivery] = OrderedDict()
        self._bytes = self._scanned_bytes = 0
        self._has_oldest = False
        self._reading = asyncio.Lock()

    @property
    def runs(self) -> int:
        return len(self._offsets)

    @property
    def _records_that_fit(self) -> int:
        return self._max_bytes * (self.end - self._start) // max(self._scanned_bytes, 1)

    def extend(self, record: Delivery) -> None:
        if record.offset == self.end:
            self._add_newer(record)

    async def events_of(self, run: str, end: int) -> list[AnyEvent]:
        async with self._reading:
            await read_spans(self._bus, {self._partition: Span(self.end, end)}, self._add_newer)
            while True:
                found = await self._found(run)
                # A first event may be a replay, with the rest of the run before it in the topic.
                # None of them precedes the time of the submit.
                since = max((e.at for e in found if isinstance(e, RunSubmitted)), default=0)
                if self._oldest_at <= since - CLOCK_SLACK or not await self._read_older():
                    return latest_run(found)

    async def _read_older(self) -> bool:
        """Read an older stretch of the partition, and say whether there was one."""
        if self._has_oldest:
            return False
        first = (await self._bus.spans(EVENTS.name))[self._partition].start
        span = Span(max(first, self._start - self._window), self._start)
        await read_spans(self._bus, {self._partition: span}, self._add)
        self._start, self._window, self._has_oldest = (
            span.start,
            4 * self._window,
            span.start == first,
        )
        return True

    async def _found(self, run: str) -> list[AnyEvent]:
        offsets = {*self._offsets.get(run, ()), *self._offsets.get(conversation_key(run), ())}
        wanted = {offset: self._records.get(offset) for offset in sorted(offsets)}

        def take(record: Delivery) -> None:
            self._keep(record)
            if record.offset in wanted:
                wanted[record.offset] = record

        for offset in wanted:
            if wanted[offset] is None:
                # The runs that are looked up next are most likely the ones that follow. A run's
                # records lie in several places, so each place gets only a share of what is kept.
                ahead = Span(offset, min(offset + self._records_that_fit // 4 + 1, self.end))
                await read_spans(self._bus, {self._partition: ahead}, take)
        return [event for record in wanted.values() if record for event in events_in(record)]

    def _add_newer(self, record: Delivery) -> None:
        if record.offset >= self.end:
            self.end = record.offset + 1
            self._add(record)

    def _add(self, record: Delivery) -> None:
        self._oldest_at = min(self._oldest_at, record.at)
        self._scanned_bytes += len(record.value or b"")
        self._offsets.setdefault(record.key, []).append(record.offset)
        self._keep(record)

    def _keep(self, record: Delivery) -> None:
        if record.offset in self._records:
            self._records.move_to_end(record.offset)
        else:
            self._records[record.offset] = record
            self._bytes += len(record.value or b"")
        while self._bytes > self._max_bytes:
            self._bytes -= len(self._records.popitem(last=False)[1].value or b"")
