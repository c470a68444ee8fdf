"""Inspects any kind of callable, and calls it so that it cannot stall or stop the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from toolbus.tools.loops import on_app_loop

AnyCallable = Callable[..., Any]


def innermost(function: AnyCallable) -> AnyCallable:
    """Return the `def` behind wrappers and partials, which has the annotations and docstring."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return type(function).__call__


def is_async(function: AnyCallable) -> bool:
    # This does not unwrap with `innermost`, because a sync wrapper of an async function may block.
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_generator(function: AnyCallable) -> bool:
    return any(
        inspect.isgeneratorfunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def accepts(function: AnyCallable, count: int) -> bool:
    """Whether the function can be called with `count` positional arguments."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except (ValueError, NameError):
        pass  # Its signature cannot be read, so only a call can tell.
    return True


async def run(call: Callable[[], object], *, blocking: bool) -> object:
    """Run the call on a new thread if it is `blocking`, and otherwise on the app loop."""
    if not blocking:
        return await on_app_loop(partial(_awaited, call))
    result = await _awaited(partial(_in_thread, call))
    if inspect.isawaitable(result):
        return await on_app_loop(partial(_awaited, lambda: result))
    return result


async def _awaited(call: Callable[[], object]) -> object:
    """Await the call. Turn `SystemExit` and the like into errors that cannot stop an event loop."""
    try:
        result = call()
        return await result if inspect.isawaitable(result) else result
    except (Exception, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise _as_runtime_error(error) from error


async def _in_thread(call: Callable[[], object]) -> object:
    """Run the call on a new thread, and return its result.

    A thread cannot be interrupted, so the first cancellation waits for it to end. A second does
    not.
    """
    loop = asyncio.get_running_loop()
    outcome: Future[object] = Future()
    returned = asyncio.Event()

    def work() -> None:
        _store_outcome(outcome, call)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(returned.set)

    # No pool is used, because hung calls would fill it, and the process would join them at exit.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="toolbus-tool", daemon=True).start()
    # The wait has its own task, because `asyncio.run` cancels every task just once at shutdown.
    watcher = asyncio.create_task(returned.wait())
    try:
        await asyncio.shield(watcher)
    except asyncio.CancelledError:
        await watcher
        raise
    return outcome.result()


def _store_outcome(outcome: Future[object], call: Callable[[], object]) -> None:
    try:
        outcome.set_result(call())
    except BaseException as error:
        is_ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
        outcome.set_exception(error if is_ordinary else _as_runtime_error(error))


def _as_runtime_error(error: BaseException) -> Exception:
    ordinary = RuntimeError(f"the tool raised {error!r}")
    ordinary.__cause__ = error
    return ordinary
