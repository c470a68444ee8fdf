"""An index that follows the bus, and the timelines of the runs that somebody is watching."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from toolbus.bus import Delivery
from toolbus.client.messages import check_run_id
from toolbus.errors import BusUnavailable
from toolbus.namespace import Namespace
from toolbus.runs import RunIndex
from toolbus.runs.history import events_in, unfolded_message
from toolbus.runs.timeline import Timeline
from toolbus.runs.view import RunView
from toolbus.wire.base import HOUR
from toolbus.wire.events import AnyEvent, Event, RunFinished, RunRepeated, RunSubmitted
from toolbus.wire.topics import DELTAS, EVENTS

CATCH_UP_SECONDS = 10.0
MAX_WATCHERS = 10_000
# Streamed text is kept, so that a reader who comes in mid-turn gets its start.
RUNS_WITH_TEXT = 2000
RECORDS_OF_TEXT = 2000
REMEMBERED_ANSWERS = 10_000


class Watch:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self.news = asyncio.Event()
        self.closed = False
        self._stamp = 0

    def add(self, events: Sequence[AnyEvent]) -> None:
        for event in events:
            self._stamp = self._stamp or (event.stamp if event.seq else 0)
            # An earlier run may have had the same id, and a replay can repeat its events.
            if event.stamp == self._stamp or not (self._stamp and (event.stamp or event.seq)):
                self.timeline.add(event)
        self.news.set()

    async def events(self) -> AsyncIterator[Event]:
        """From the run's first until its last, or until the gateway stops."""
        position = 0
        while not self.closed:
            for event in self.timeline.events[position:]:
                position += 1
                yield event
                if isinstance(event, RunFinished):
                    return
            if position == len(self.timeline.events) and not self.closed:
                self.news.clear()
                await self.news.wait()


class Mirror:
    def __init__(self, deployment: Namespace) -> None:
        self.index = RunIndex()
        self.is_filled = False
        self._deployment, self._bus = deployment, deployment.bus
        self._watches: dict[str, set[Watch]] = {}
        self._watchers = 0
        self._text: OrderedDict[str, deque[Delivery]] = OrderedDict()
        self._pruned_at = 0.0
        self._answered: OrderedDict[tuple[str, int], None] = OrderedDict()
        self._news = asyncio.Event()

    async def __aenter__(self) -> Self:
        events, deltas = await self._bus.spans(EVENTS.name), await self._bus.spans(DELTAS.name)
        starts = {each: span.start for each, span in events.items()}
        starts |= {each: span.end for each, span in deltas.items()}
        self._follower = self._bus.follow(starts, self._read)
        self._filling = asyncio.create_task(self._fill())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._filling.cancel()
        await self._follower.close()
        self.index.close()

    async def _fill(self) -> None:
        while not self.is_filled:
            try:
                await self._reach_end()
                self.is_filled = True
            except BusUnavailable:
                continue

    async def _reach_end(self, run: str | None = None) -> None:
        ends = {each: span.end for each, span in (await self._bus.spans(EVENTS.name)).items()}
        if run:
            partition = self._deployment.partition(EVENTS, run)
            ends = {partition: ends[partition]}
        await self._follower.reach(ends)

    async def catch_up(self, run: str | None = None) -> None:
        """With all that any replica could have seen before now, of one run or of all."""
        try:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await self._reach_end(run)
        except TimeoutError:
            raise BusUnavailable(
                "The gateway is behind the bus: it is still starting, or the brokers are down. "
                "Try again."
            ) from None

    async def view(self, run: str) -> RunView | None:
        await self.catch_up(check_run_id(run))
        if (view := self.index.view(run)).seq:
            return view
        if message := await unfolded_message(self._deployment, run):
            fields = message.model_dump(include={"conversation", "input", "context", "parent"})
            first = RunSubmitted(run=run, seq=0, at=time.time(), agent=message.agent.name, **fields)
            return RunView(submitted=first)
        # The aggregator may have got to it between the two looks.
        await self.catch_up(run)
        return view if (view := self.index.view(run)).seq else None

    async def answer_to(self, run: str, stamp: int) -> None:
        """Wait until an aggregator has taken that submit as a new run, or as a repeat."""
        while (run, stamp) not in self._answered and (run, 0) not in self._answered:
            self._news.clear()
            await self._news.wait()

    def check_room(self) -> None:
        if self._watchers >= MAX_WATCHERS:
            raise BusUnavailable(
                f"{MAX_WATCHERS:,} requests are already waiting on this gateway. Add a replica."
            )

    @contextmanager
    def watch(self, run: str) -> Iterator[Watch]:
        watch = Watch()
        watch.add(self.index.events(run))
        watch.timeline.begin_at_oldest()
        for record in self._text.get(run, ()):
            watch.add(events_in(record))
        self._watches.setdefault(run, set()).add(watch)
        self._watchers += 1
        try:
            yield watch
        finally:
            self._watchers -= 1
            self._watches[run].discard(watch)
            if not self._watches[run]:
                del self._watches[run]

    def end_watches(self) -> None:
        for watch in (each for watches in self._watches.values() for each in watches):
            watch.closed = True
            watch.news.set()

    async def _read(self, records: Sequence[Delivery]) -> None:
        numbered: list[AnyEvent] = []
        # A call's last progress is sent before its result, and would be dropped after it.
        for record in sorted(records, key=lambda each: each.partition.topic != DELTAS.name):
            is_text, watches = record.partition.topic == DELTAS.name, self._watches.get(record.key)
            events = events_in(record) if watches or not is_text else ()
            for watch in watches or ():
                watch.add(events)
            if is_text:
                self._keep_text(record)
            else:
                numbered += events
        self.index.add(numbered)
        for event in numbered:
            if isinstance(event, RunFinished):
                self._text.pop(event.run, None)
            elif isinstance(event, RunSubmitted | RunRepeated):
                self._note_answer(event)
        if (now := records[-1].at) > self._pruned_at + HOUR and EVENTS.retention:
            self._pruned_at = now
            self.index.forget_before(now - EVENTS.retention)

    def _note_answer(self, event: RunSubmitted | RunRepeated) -> None:
        # The answer of an aggregator of format version 1 has no stamp, and is always a repeat here.
        if event.stamp or isinstance(event, RunRepeated):
            self._answered[event.run, event.stamp] = None
            if len(self._answered) > REMEMBERED_ANSWERS:
                self._answered.popitem(last=False)
            self._news.set()

    def _keep_text(self, record: Delivery) -> None:
        self._text.setdefault(record.key, deque(maxlen=RECORDS_OF_TEXT)).append(record)
        self._text.move_to_end(record.key)
        if len(self._text) > RUNS_WITH_TEXT:
            self._text.popitem(last=False)
