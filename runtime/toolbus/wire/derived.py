"""Keeping what is derived from a value for as long as it lives, and the memory that both take."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Measured for a history's entries, with the form in which they are kept for a provider.
OBJECT_BYTES = 1500
# One wide character widens its whole string, and Python keeps a copy in UTF-8 once it is sent.
WIDE_TEXT_FACTOR = 3


def memory_of(encoded: bytes) -> int:
    """About how many bytes a value takes once it is decoded and used. Caches must count this.

    A value of many small parts takes thirty times the length of its JSON. Quotes within a text are
    escaped, so JSON that is only text is not taken for objects.
    """
    factor = 1 if encoded.isascii() else WIDE_TEXT_FACTOR
    return factor * len(encoded) + OBJECT_BYTES * encoded.count(b'{"')


def kept_with_value(derive: Callable[P, T]) -> Callable[P, T]:
    """Cache a function whose first argument is a `Value`, by that object's identity.

    A worker sees the same entries and tools in turn after turn, and comparing or hashing them would
    cost as much as the work itself. Only the result for the latest further arguments is kept. It is
    shared, so nobody may change it. It must not contain the value, which would then live for ever.
    """
    kept: dict[int, tuple[tuple[object, ...], T]] = {}

    @wraps(derive)
    def cached(*arguments: P.args, **named: P.kwargs) -> T:
        value: Any = arguments[0]
        known, further = kept.get(id(value)), (arguments[1:], named)
        if known is None or known[0] != further:
            result = derive(*arguments, **named)
            if known is None:
                weakref.finalize(value, kept.pop, id(value), None).atexit = False
            known = kept[id(value)] = (further, result)
        return known[1]

    return cached
