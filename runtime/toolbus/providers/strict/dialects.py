"""The keywords and the size limits of each provider's strict mode."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from toolbus.providers.strict.lowering import StrictRules, lower
from toolbus.wire.base import JsonObject

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# Lookaround, flags, back-references, word boundaries and Unicode classes.
_UNSUPPORTED_REGEX = re.compile(r"\(\?(?!:)|\\[1-9bBkpP]")

_ANTHROPIC_TOOLS = 20
_ANTHROPIC_OPTIONALS = 24
_ANTHROPIC_UNIONS = 16


def openai_strict(schema: JsonObject) -> JsonObject | None:
    """Return the strict schema, or None. Optional properties become required and nullable."""
    lowered = lower(schema, StrictRules(_openai_keeps, all_required=True, recursion=True))
    return lowered if lowered and _within_openai_limits(lowered) else None


def anthropic_strict(schema: JsonObject) -> JsonObject | None:
    """Return the strict schema, or None if it does not fit even as a request's only one."""
    return anthropic_strict_together(None, [schema])[1][0]


def anthropic_strict_together(
    output: JsonObject | None, tools: Iterable[JsonObject | None]
) -> tuple[JsonObject | None, list[JsonObject | None]]:
    """Return the strict output schema and tool schemas, with None for each that does not fit."""
    # The limits apply to a whole request. The output comes first, then each tool that still fits.
    rules = StrictRules(_anthropic_keeps, all_required=False, recursion=False)
    admitted: list[JsonObject | None] = []
    strict_tools = optionals = unions = 0
    for schema in (output, *tools):
        full = strict_tools == _ANTHROPIC_TOOLS
        lowered = None if full or schema is None else lower(schema, rules)
        nodes = [node for node, _ in _walk(lowered)] if lowered else []
        more_optionals = sum(len(n["properties"]) - len(n["required"]) for n in _objects(nodes))
        more_unions = sum("anyOf" in node for node in nodes)
        fits = (
            optionals + more_optionals <= _ANTHROPIC_OPTIONALS
            and unions + more_unions <= _ANTHROPIC_UNIONS
        )
        if lowered and fits:
            strict_tools += bool(admitted)
            optionals += more_optionals
            unions += more_unions
        admitted.append(lowered if fits else None)
    return admitted[0], admitted[1:]


def _openai_keeps(kind: str, word: str, value: Any) -> bool:
    match kind, word:
        case "string", "format":
            return value in _FORMATS
        case "string", "pattern":
            return not _UNSUPPORTED_REGEX.search(value)
        case "array", _:
            return word in ("minItems", "maxItems")
    return kind in ("integer", "number") and word in _BOUNDS


def _anthropic_keeps(kind: str, word: str, value: Any) -> bool:
    match kind, word:
        case "string", "format":
            return value in (*_FORMATS, "uri")
        case "array", "minItems":
            return value in (0, 1)
    return False


def _within_openai_limits(schema: JsonObject) -> bool:
    nodes, levels = zip(*_walk(schema), strict=True)
    names = [name for node in _objects(nodes) for name in node["properties"]]
    enums = [node["enum"] for node in nodes if "enum" in node]
    values = [value for enum in enums for value in enum]
    return (
        max(levels) <= 10
        and len(names) <= 5_000
        and len(values) <= 1_000
        and _length([*names, *values, *schema.get("$defs", ())]) <= 120_000
        and all(len(enum) <= 250 or _length(enum) <= 15_000 for enum in enums)
    )


def _length(values: Iterable[Any]) -> int:
    return sum(len(str(value)) for value in values)


def _objects(nodes: Iterable[JsonObject]) -> Iterator[JsonObject]:
    return (node for node in nodes if "properties" in node)


def _walk(node: JsonObject, level: int = 0) -> Iterator[tuple[JsonObject, int]]:
    """Yield each subschema of a lowered schema, with its depth in objects and arrays."""
    level += node.get("type") in ("object", "array")
    yield node, level
    items = [node["items"]] if "items" in node else []
    for child in (*node.get("properties", {}).values(), *node.get("anyOf", ()), *items):
        yield from _walk(child, level)
    for definition in node.get("$defs", {}).values():
        yield from _walk(definition, level)
