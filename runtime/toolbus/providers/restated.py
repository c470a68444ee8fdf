"""A call that a reply states twice is one call. Run twice, it could make a write happen twice."""

import json
from collections.abc import Callable, Hashable, Iterable

from toolbus.providers.replies import json_text, read_arguments
from toolbus.wire.base import JsonObject


def without_restated(
    parts: Iterable[JsonObject], identity: Callable[[JsonObject], Hashable]
) -> list[JsonObject]:
    """The first of the parts with each identity, and every part whose identity is None."""
    kept: dict[Hashable, JsonObject] = {}
    for part in parts:
        key = identity(part) or object()
        first = kept.get(key, part)
        # A signature may come only with the later statement, and must still be sent back.
        kept[key] = first | {field: part[field] for field in part if first.get(field) is None}
    return list(kept.values())


def call_identity(provider_id: object, name: object, arguments: object) -> Hashable:
    """None for a call without an id, since a model may well ask for the same thing twice."""
    return (str(provider_id), str(name), canonical(arguments)) if provider_id else None


def canonical(given: object) -> str:
    """Arguments as text that does not depend on spacing, escapes or the order of keys."""
    arguments, problem = read_arguments(given)
    if problem:
        return repr(given)
    return json.dumps(json.loads(json_text(arguments), parse_float=_number), sort_keys=True)


def _number(spelling: str) -> float:
    """A gateway that parses arguments and writes them again may turn 40.0 into 40."""
    number = float(spelling)
    return int(number) if number.is_integer() else number
