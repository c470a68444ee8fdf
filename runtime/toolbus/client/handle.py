"""One submitted run, as its caller holds it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from itertools import count

from toolbus.bus import Delivery, acknowledged
from toolbus.catalog import Deployment
from toolbus.client.history import events_in, run_history
from toolbus.core.timeline import Timeline
from toolbus.errors import BusUnavailable, NotFound
from toolbus.wire.events import Event, RunFinished, RunRepeated
from toolbus.wire.inbox import Cancel
from toolbus.wire.reports import RunResult

STRAGGLER_SECONDS = 15.0
MAX_UNREAD_RECORDS = 1000


class RunHandle:
    """Dropping a handle does not stop its run."""

    def __init__(self, deployment: Deployment, id: str, conversation: str) -> None:
        self.id, self.conversation = id, conversation
        self._deployment = deployment
        self._timeline = Timeline()
        self._unread: list[Delivery] | None = []
        """Until somebody asks for the events. Most callers want only the result."""
        self._result: RunResult | None = None
        self._news = asyncio.Event()
        self._began_earlier = self._closed = False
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
        await acknowledged([self._deployment.post(Cancel(id=self.id))])

    async def _wait(self) -> None:
        if self._closed:
            raise BusUnavailable(
                f"The client was closed before run {self.id} ended. Wait for the result inside "
                "the `async with` block, or look the run up later with client.get()."
            )
        if self._began_earlier:
            self._receive(await run_history(self._deployment, self.id))
            self._began_earlier = False
            self._give_up_at = asyncio.get_running_loop().time() + STRAGGLER_SECONDS
        elif self._give_up_at is not None:
            await self._wait_for_first_event()
        else:
            self._news.clear()
            await self._news.wait()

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
                f"Run {self.id} was submitted before, and its events have passed their retention. "
                "Use a new id to run it again."
            )
        self._give_up_at = None

    def _note(self, record: Delivery) -> None:
        if self._unread is None:
            self._receive(events_in(record))
            return
        self._unread.append(record)
        value = record.value or b""
        if b'"run_repeated"' in value or len(self._unread) > MAX_UNREAD_RECORDS:
            self._read_all()
        elif b'"run_finished"' in value:
            for event in events_in(record):
                if isinstance(event, RunFinished):
                    self._result = event.result
                    self._news.set()

    def _read_all(self) -> None:
        unread, self._unread = self._unread, None
        for record in unread or ():
            self._receive(events_in(record))

    def _receive(self, events: Iterable[Event]) -> None:
        for event in events:
            self._timeline.add(event)
            if isinstance(event, RunFinished):
                self._result = event.result
            elif isinstance(event, RunRepeated):
                self._began_earlier = not self._timeline.has_begun
        self._news.set()

    def _close(self) -> None:
        self._closed = True
        self._news.set()
