"""Runs guards, which are the user's functions that pass, rewrite or block a value."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

from toolbus.errors import Blocked, ConfigError
from toolbus.tools.calling import accepts, is_async, run
from toolbus.tools.context import Context
from toolbus.tools.errors import ToolError
from toolbus.tools.secrets import scrub
from toolbus.wire.text import encodable, shorten

log = logging.getLogger(__name__)

GUARD_SECONDS = 30.0

Guard = Callable[..., Any]
"""A function that takes a value, or a value and a `Context`."""

T = TypeVar("T", str, dict[str, Any])


def check_guards(option: str, given: object) -> tuple[Guard, ...]:
    guards = tuple(given) if isinstance(given, list | tuple) else (given,)
    for guard in guards:
        if not callable(guard) or not (accepts(guard, count=1) or accepts(guard, count=2)):
            raise ConfigError(
                f"{option} takes functions of a value, or of a value and a Context, not {guard!r}."
            )
    return guards


def name_of(function: Guard) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


async def consult(function: Guard, value: object, context: Context) -> object:
    """Return what the function returns. An error or a timeout raises `Blocked`, to fail closed."""
    given = (deepcopy(value),) if accepts(function, count=1) else (deepcopy(value), context)
    task = asyncio.ensure_future(run(partial(function, *given), blocking=not is_async(function)))
    try:
        # `asyncio.timeout` would not do, because it would wait for a thread that hangs.
        await asyncio.wait([task], timeout=GUARD_SECONDS)
        if not task.done():
            raise Blocked(f"{name_of(function)} gave no answer in {GUARD_SECONDS:g} s")
        return task.result()
    except (Blocked, ToolError) as error:
        said = str(error).strip() or f"{name_of(function)} refused it"
        raise Blocked(encodable(shorten(scrub(said), 2000)).rstrip(".")) from None
    except Exception as error:
        log.exception("%s raised", name_of(function))
        raise Blocked(f"{name_of(function)} failed with {type(error).__name__}") from None
    finally:
        task.cancel()


async def apply_guards(guards: Iterable[Guard], value: T, context: Context) -> T:
    """Pass the value through each guard in turn, and return the outcome.

    A guard returns None or True to pass the value, or a value of the same type to replace it. To
    block the value, it returns False or raises `Blocked`.
    """
    for guard in guards:
        verdict = await consult(guard, value, context)
        if isinstance(verdict, type(value)):
            value = verdict
        elif verdict is False:
            raise Blocked(f"{name_of(guard)} refused it")
        elif verdict is not None and verdict is not True:
            raise Blocked(
                f"{name_of(guard)} returned a {type(verdict).__name__}, and must return a "
                f"{type(value).__name__} or None"
            )
    return value
