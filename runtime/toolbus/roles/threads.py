"""A thread for roles that call the user's code, and a watch on the loop that this code runs on."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import TypeVar

from toolbus.tools.loops import APP_LOOP, entered_on

log = logging.getLogger(__name__)

T = TypeVar("T")

PING_SECONDS = 0.5
STALL_SECONDS = 2.0

_TASK_PREFIX = "toolbus: "


def name_task(whose_code: str) -> None:
    """Says whose code this task runs, for the log line if that code blocks the loop."""
    if task := asyncio.current_task():
        task.set_name(_TASK_PREFIX + whose_code)


@asynccontextmanager
async def on_own_thread(manager: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
    """Enters the manager on a new thread. The loop that calls this becomes the app loop."""
    app_loop = asyncio.get_running_loop()
    loop = new_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    def with_app_loop() -> AbstractAsyncContextManager[T]:
        APP_LOOP.set(app_loop)
        return manager()

    threading.Thread(target=serve, name="toolbus-roles", daemon=True).start()
    try:
        async with entered_on(loop, with_app_loop) as value:
            yield value
    finally:
        loop.call_soon_threadsafe(loop.stop)


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class StallWatch:
    """Notices from another thread that the calling loop is blocked, and logs by what."""

    def __init__(self, *, only_our_tasks: bool) -> None:
        """In a program that embeds toolbus, what else blocks the loop is no business of ours."""
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._only_our_tasks = only_our_tasks
        self._unanswered = 0

    @property
    def seconds(self) -> float:
        """For how long the loop has been blocked. A frozen process counts no time."""
        return max(self._unanswered - 1, 0) * PING_SECONDS

    @contextmanager
    def watching(self) -> Iterator["StallWatch"]:
        done = threading.Event()
        threading.Thread(target=self._watch, args=[done], name="toolbus-watch", daemon=True).start()
        try:
            yield self
        finally:
            done.set()

    def _watch(self, done: threading.Event) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while not done.wait(PING_SECONDS):
                self._unanswered += 1
                self._loop.call_soon_threadsafe(self._answer)
                if self.seconds == STALL_SECONDS:
                    self._log()

    def _answer(self) -> None:
        self._unanswered = 0

    def _log(self) -> None:
        task, frame = asyncio.current_task(self._loop), sys._current_frames().get(self._thread)
        name = task.get_name() if task else ""
        if frame and (name.startswith(_TASK_PREFIX) or not self._only_our_tasks):
            place = traceback.extract_stack(frame, limit=1)[0]
            log.warning(
                "%s has blocked the event loop for %g s, at %s, line %s. Other async code waits "
                "meanwhile. Make it a plain `def`, which gets a thread, or use asyncio.to_thread.",
                name.removeprefix(_TASK_PREFIX) if name.startswith(_TASK_PREFIX) else "Some code",
                STALL_SECONDS,
                place.filename,
                place.lineno,
            )
