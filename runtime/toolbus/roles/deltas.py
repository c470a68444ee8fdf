"""Sending streamed text and tool progress, in batches and at best effort."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress

from toolbus.bus import Unsendable
from toolbus.namespace import Namespace
from toolbus.roles.ticks import TICK_SECONDS, sleep_for_about
from toolbus.tools.secrets import scrub
from toolbus.wire.base import encode
from toolbus.wire.events import CallProgress, Event, EventBatch, TextDelta
from toolbus.wire.ids import run_of, stamp_of
from toolbus.wire.text import encodable, shorten
from toolbus.wire.topics import DELTAS
from toolbus.wire.work import ModelRequest

FLUSH_SECONDS = 1.0
MAX_PROGRESS_CHARS = 1000
MAX_PROGRESS_PER_BATCH = 20


class _Stream(ABC):
    """The first piece goes at once. Later ones gather until that is acknowledged, and a tick."""

    def __init__(self, namespace: Namespace, work: str) -> None:
        self._namespace, self._run, self._stamp = namespace, run_of(work), stamp_of(work)
        self._loop = asyncio.get_running_loop()
        self._sending: asyncio.Task[None] | None = None
        self._closed = False

    @abstractmethod
    def _take(self) -> tuple[Event, ...]: ...

    def _wake(self) -> None:
        if not self._closed and (self._sending is None or self._sending.done()):
            self._sending = self._loop.create_task(self._keep_sending())

    async def _keep_sending(self) -> None:
        while await self._send():
            await sleep_for_about(TICK_SECONDS)

    async def _send(self) -> bool:
        if events := self._take():
            batch = encode(EventBatch(events=events))
            with suppress(Unsendable):
                await self._namespace.send_events(DELTAS, self._run, batch)
        return bool(events)

    def close(self) -> None:
        self._closed = True
        if self._sending:
            self._sending.cancel()


class TextStream(_Stream):
    """What is unsent at the end needs no flush: readers take it from the finished turn."""

    def __init__(self, namespace: Namespace, request: ModelRequest) -> None:
        super().__init__(namespace, request.id)
        self.used = False
        self._turn, self._attempt = request.turn, request.attempt
        self._pieces: list[str] = []
        self._offset = 0

    def add(self, text: str) -> None:
        if text:
            self.used = True
            self._pieces.append(text)
            self._wake()

    def _take(self) -> tuple[Event, ...]:
        text, offset = encodable("".join(self._pieces)), self._offset
        self._pieces, self._offset = [], offset + len(text)
        delta = TextDelta(
            run=self._run,
            stamp=self._stamp,
            seq=0,
            at=time.time(),
            turn=self._turn,
            attempt=self._attempt,
            offset=offset,
            text=text,
        )
        return (delta,) if text else ()


class ProgressStream(_Stream):
    """If a tool reports faster than its messages can be sent, only the latest are kept."""

    def __init__(self, namespace: Namespace, call: str) -> None:
        super().__init__(namespace, call)
        self._call = call
        self._messages: deque[tuple[float, str]] = deque(maxlen=MAX_PROGRESS_PER_BATCH)

    def add(self, text: str) -> None:
        """It may be called from any thread."""
        first = not self._messages
        self._messages.append((time.time(), encodable(shorten(scrub(text), MAX_PROGRESS_CHARS))))
        if first and not self._closed:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._wake)

    def _take(self) -> tuple[Event, ...]:
        messages = [self._messages.popleft() for _ in range(len(self._messages))]
        return tuple(
            CallProgress(run=self._run, stamp=self._stamp, seq=0, at=at, call=self._call, text=text)
            for at, text in messages
        )

    async def flush(self) -> None:
        """Readers drop progress that comes after its call's result, so it has to go first."""
        if self._sending or self._messages:
            self.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(FLUSH_SECONDS):
                    await self._send()
