"""An event loop in virtual time, on which several processes run and can be stopped dead.

A step is one callback: what a coroutine does between two awaits.
"""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

_PROCESS = contextvars.ContextVar("process")


class Process:
    def __init__(self, loop, name):
        self.loop, self.name = loop, name
        self.ready = deque()
        self.halted = False
        self.clock_error = 0.0
        self.context = contextvars.Context()
        self.context.run(_PROCESS.set, self)

    def soon(self, callback, *args):
        return self.loop.call_soon(callback, *args, context=self.context)

    def later(self, delay, callback, *args):
        return self.loop.call_later(delay, callback, *args, context=self.context)

    def spawn(self, coroutine):
        return self.loop.create_task(coroutine, context=self.context.copy())

    def halt(self):
        self.halted = True
        self.loop.runnable.pop(self, None)

    def resume(self):
        self.halted = False
        if self.ready:
            self.loop.runnable[self] = None


def clock_error():
    """By how many seconds the clock of the running process's machine is wrong."""
    process = _PROCESS.get(None)
    return process.clock_error if process else 0.0


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self, random):
        self.random = random
        self.now = 0.0
        self.runnable = {}
        self.errors = []
        self.tasks = {}
        self.after_step = lambda process: None
        self._timers = []
        self._order = itertools.count()

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self._enqueue(handle)
        return handle

    def call_later(self, delay, callback, *args, context=None):
        # Never at once, or a wait that rounding has left a hair short would spin.
        return self.call_at(self.now + max(delay, 1e-6), callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None):
        task = asyncio.Task(coroutine, loop=self, context=context)
        self.tasks[task] = None
        return task

    def call_exception_handler(self, context):
        self.errors.append(context)

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def _timer_handle_cancelled(self, handle):
        pass

    def _enqueue(self, handle):
        process = handle._context[_PROCESS]
        process.ready.append(handle)
        if not process.halted:
            self.runnable[process] = None

    def run_until(self, done, max_steps=2_000_000):
        """Time moves only when no process can. Returns False if nothing is left to happen."""
        asyncio._set_running_loop(self)
        try:
            for _ in range(max_steps):
                if done():
                    return True
                if self.runnable:
                    self._step()
                elif self._timers:
                    when, _, handle = heapq.heappop(self._timers)
                    if not handle.cancelled():
                        self.now = max(self.now, when)
                        self._enqueue(handle)
                else:
                    return False
            raise AssertionError(f"no end after {max_steps} steps")
        finally:
            asyncio._set_running_loop(None)

    def _step(self):
        choices = list(self.runnable)
        process = choices[0] if len(choices) == 1 else self.random.choice(choices)
        handle = process.ready.popleft()
        if not process.ready:
            del self.runnable[process]
        if not handle.cancelled():
            handle._run()
            self.after_step(process)
