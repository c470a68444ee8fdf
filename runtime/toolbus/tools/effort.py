"""How much work it may take to check a value against a schema.

jsonschema_rs and pydantic cannot be interrupted, and both collect every error before they return
one. So a value goes to them whole only if an estimate shows that the work is small. The estimate
is the value's size times the schema's `Subschema.load`, and a unit is about one keyword applied
to one value.
"""

from time import thread_time
from typing import Any, NamedTuple

from toolbus.wire.text import MAX_JSON_DEPTH

MAX_CHECK_SECONDS = 2.0
"""The processor time that a step-by-step check, or a bounded conversion, may take."""
MAX_WORK_FOR_VERDICT = 50_000_000
"""The most work for which jsonschema_rs is asked, in one call, whether a value is valid."""
MAX_WORK_FOR_ERRORS = 10_000
"""The limit for listing errors. It is lower, as each takes microseconds and copies the value."""

_CHARACTERS_PER_UNIT = 100


class TooCostly(Exception):
    """The check was given up, so the value may be right or wrong. The message says why."""


class Deadline:
    def __init__(self) -> None:
        # This counts the thread's CPU time, so that a busy machine refuses no more than an idle
        # one.
        self._end = thread_time() + MAX_CHECK_SECONDS

    def check(self) -> None:
        if thread_time() > self._end:
            raise TooCostly(
                f"checking against the schema takes more than {MAX_CHECK_SECONDS:g} seconds. "
                "Send fewer items, or nest them less deeply"
            )


class Extent(NamedTuple):
    depth: int
    """Levels of objects and arrays, counted no further than one beyond the limit."""
    size: int


def measure(value: Any) -> Extent:
    depth = size = characters = 0
    level = [value]
    while level and depth <= MAX_JSON_DEPTH:
        size += len(level)
        below: list[Any] = []
        nests = False
        for item in level:
            if isinstance(item, str):
                characters += len(item)
            elif isinstance(item, dict):
                nests = True
                below += item.values()
                for name in item:
                    characters += len(name) if isinstance(name, str) else 0
            elif isinstance(item, (list, tuple)):
                nests = True
                below += item
        depth += nests
        level = below
    return Extent(depth, size + characters // _CHARACTERS_PER_UNIT)
