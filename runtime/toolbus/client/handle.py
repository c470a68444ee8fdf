"""One submitted run, as its caller holds it."""

import asyncio
import logging
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from weakref import ref

from toolbus.bus import Delivery, acknowledged
from toolbus.errors import BusUnavailable, NotFound
from toolbus.namespace import Namespace
from toolbus.runs.history import RunHistories, events_in
from toolbus.runs.timeline import Timeline
from toolbus.wire.events import AnyEvent, Event, RunFinished, RunRepeated, RunSubmitted
from toolbus.wire.inbox import Cancel, Message
from toolbus.wire.reports import RunResult

log = logging.getLogger(__name__)

STRAGGLER_SECONDS = 15.0
MAX_UNREAD_RECORDS = 1000
MAX_UNANSWERED = 10_000


class RunHandle:
    """Dropping a handle does not stop its run."""

    def __init__(self, deployment: Namespace, histories: RunHistories, message: Message) -> None:
        self.id, self.conversation = message.id, message.conversation
        self._deployment, self._histories = deployment, histories
        self._asked = hash((message.agent.name, message.input))
        self._own_stamp = message.stamp
        self._stamp = message.stamp
        """Of the run that it follows. For a repeated submit it is None until that run is found."""
        self._of_other_runs: deque[AnyEvent] = deque(maxlen=MAX_UNREAD_RECORDS)
        self._timeline = Timeline()
        self._unread: list[Delivery] | None = []
        """Until somebody asks for the events. Most callers want only the result."""
        self._result: RunResult | None = None
        self._news = asyncio.Event()
        self._closed = False
        self._repeated_at: int | None = None
        """The offset of the notice that the run began earlier, until its events have been read."""
        self._lookup: asyncio.Task[None] | None = None
        self._give_up_at: float | None = None

    def __repr__(self) -> str:
        return f"RunHandle({self.id!r})"

    async def events(self) -> AsyncIterator[Event]:
        """The run's events from its first, once each and in order, ending with the run.

        Streamed text and tool progress come among them, from the time of the submit.
        """
        self._read_all()
        events = self._timeline.events
        for position in count():
            while position >= len(events):
                await self._wait()
            yield events[position]
            if isinstance(events[position], RunFinished):
                return

    async def result(self) -> RunResult:
        """Wait for the run to end. A run that fails is a result too, not an exception."""
        while self._result is None:
            await self._wait()
        return self._result

    async def cancel(self) -> None:
        """Ask for the run to end. `result()` says whether it was in time."""
        # Until the aggregator has answered, this may turn out to be a run with another stamp.
        stamp = self._stamp if self._result or self._timeline.has_begun else None
        await acknowledged([self._deployment.post(Cancel(id=self.id, stamp=stamp or None))])

    async def _wait(self) -> None:
        if self._closed:
            raise BusUnavailable(
                f"The client was closed before run {self.id} ended. Wait for the result inside "
                "the `async with` block, or look the run up later with client.get()."
            )
        if self._repeated_at is not None:
            lookup = self._start_lookup()
            await asyncio.wait([lookup])
            if not lookup.cancelled():
                lookup.result()
        elif self._give_up_at is not None:
            await self._wait_for_first_event()
        else:
            self._news.clear()
            await self._news.wait()

    def _start_lookup(self) -> asyncio.Task[None]:
        if self._lookup is None or self._lookup.done():
            self._lookup = asyncio.create_task(self._look_up())
            # If it fails, whoever waits next tries again and gets the error.
            self._lookup.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._lookup

    async def _look_up(self) -> None:
        earlier = await self._histories.of(self.id, self._repeated_at)
        if earlier and isinstance(first := earlier[0], RunSubmitted):
            self._warn_if_different(first)
        self._repeated_at, self._stamp = None, earlier[0].stamp if earlier else None
        self._give_up_at = asyncio.get_running_loop().time() + STRAGGLER_SECONDS
        meanwhile, self._of_other_runs = self._of_other_runs, deque(maxlen=MAX_UNREAD_RECORDS)
        self._receive([*earlier, *(event for event in meanwhile if event.stamp == self._stamp)])

    def _warn_if_different(self, first: RunSubmitted) -> None:
        if hash((first.agent, first.input)) != self._asked:
            log.warning(
                "The `id` of this submit was already used for run %s, with another agent or "
                "input. That run is returned, and the new input is ignored. Use a new `id`.",
                self.id,
            )

    async def _wait_for_first_event(self) -> None:
        """Events that are not in the topic are either still on their way, or gone for good."""
        if not self._timeline.has_begun:
            self._news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._give_up_at):
                    await self._news.wait()
                return
            self._timeline.begin_at_oldest()
        if not self._timeline.has_begun:
            raise NotFound(
                f"Run {self.id} was submitted before, and its events have passed their retention "
                "or were lost. Use a new id to run it again."
            )
        self._give_up_at = None

    def _note(self, record: Delivery) -> None:
        value = record.value or b""
        if self._unread is not None:
            self._unread.append(record)
            if b'"run_repeated"' in value or len(self._unread) > MAX_UNREAD_RECORDS:
                self._read_all()
            elif b'"run_finished"' in value:
                self._take_result(record)
        else:
            self._receive(events_in(record), record.offset)

    def _is_answered_by(self, record: Delivery) -> bool:
        """Whether the aggregator has said that the run is new, or that it is a repeat."""
        value = record.value or b""
        return bool(self._lookup) or b'"stamp":%d,' % (self._own_stamp or 0) in value

    def _take_result(self, record: Delivery) -> None:
        for event in events_in(record):
            if isinstance(event, RunFinished) and event.stamp != self._stamp:
                self._read_all()
            elif isinstance(event, RunFinished):
                self._result = self._result or event.result
                self._news.set()

    def _read_all(self) -> None:
        unread, self._unread = self._unread, None
        for record in unread or ():
            self._receive(events_in(record), record.offset)

    def _receive(self, events: Iterable[AnyEvent], offset: int = 0) -> None:
        """The id may have been another run's before, and that run's events can still be coming."""
        for event in events:
            is_undecided = not self._timeline.has_begun and self._repeated_at is None
            if isinstance(event, RunRepeated):
                if is_undecided and event.stamp in (self._own_stamp, 0) and not self._lookup:
                    self._repeated_at, self._stamp = offset + 1, None
                    self._start_lookup()
                continue
            # An aggregator of format version 1 gives a run no stamp.
            begins_unstamped = isinstance(event, RunSubmitted) and not event.stamp
            if is_undecided and (begins_unstamped or (self._stamp is None and event.seq)):
                self._stamp = event.stamp
            # Nor does a worker of that version put one on its text or progress.
            if event.stamp == self._stamp or not (event.stamp or event.seq):
                self._timeline.add(event)
                if isinstance(event, RunFinished):
                    self._result = self._result or event.result
            else:
                self._of_other_runs.append(event)
        self._news.set()

    def _close(self) -> None:
        self._closed = True
        self._news.set()
        if self._lookup:
            self._lookup.cancel()


class Handles:
    """A client's handles, by the ids of their runs. Each submit has one, even for the same id."""

    def __init__(self) -> None:
        self._by_run: dict[str, list[ref[RunHandle]]] = {}
        self._unanswered: OrderedDict[RunHandle, None] = OrderedDict()

    def add(self, handle: RunHandle, *, until_answered: bool) -> None:
        """Holds it weakly. `until_answered` also holds it long enough to warn of a reused id."""
        forget = partial(self._forget, handle.id)
        self._by_run.setdefault(handle.id, []).append(ref(handle, forget))
        if until_answered:
            self._unanswered[handle] = None
            if len(self._unanswered) > MAX_UNANSWERED:
                self._unanswered.popitem(last=False)

    def _forget(self, run: str, gone: "ref[RunHandle]") -> None:
        if others := [each for each in self._by_run.pop(run, ()) if each is not gone]:
            self._by_run[run] = others

    def note(self, record: Delivery) -> None:
        for each in self._by_run.get(record.key, ()):
            if handle := each():
                handle._note(record)
                if handle in self._unanswered and handle._is_answered_by(record):
                    del self._unanswered[handle]

    def close(self) -> None:
        handles = [each() for refs in list(self._by_run.values()) for each in refs]
        self._by_run, self._unanswered = {}, OrderedDict()
        for handle in filter(None, handles):
            handle._close()
