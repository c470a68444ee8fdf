"""Questions about a callable, whether it is a function, a method, a partial or an object."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

AnyCallable = Callable[..., Any]


def innermost(function: AnyCallable) -> AnyCallable:
    """The function that was written with `def`, which holds the annotations and the docstring."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return type(function).__call__


def is_async(function: AnyCallable) -> bool:
    # Not `innermost`: a plain wrapper around an async function may block.
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_generator(function: AnyCallable) -> bool:
    return any(
        inspect.isgeneratorfunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def accepts(function: AnyCallable, count: int) -> bool:
    """Whether it can be called with this many positional arguments."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except (ValueError, NameError):
        pass  # Its signature cannot be read, so only a call can tell.
    return True
