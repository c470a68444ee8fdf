"""Lowers a tool's JSON Schema: rewrites it in the simpler form that providers accept.

The result may allow more than the original, against which the executor still validates.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from toolbus.wire.base import JsonObject

_REFUSED_AT_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_DATA = {"const", "default", "enum", "example", "examples"}
_LOWERED = "lowered_root"
# References can double at each step. What lies beyond this many subschemas allows anything.
_MAX_FLATTENED = 10_000


def lower_schema(schema: JsonObject) -> JsonObject:
    """Return an object schema with `properties` and no root combinator. Most need no change."""
    flat = _flatten(schema, schema, frozenset(), count())
    flat = flat | {"type": "object", "properties": flat.get("properties", {})}
    removed = {word: schema[word] for word in _REFUSED_AT_ROOT if word in schema}
    dangling = False

    def adapt(node: JsonObject) -> JsonObject:
        nonlocal dangling
        path = _path(node.get("$ref"))
        if path and path[0] in removed:
            dangling = True
            node["$ref"] = f"#/$defs/{_LOWERED}{node['$ref'][1:]}"
        types = node.get("type")
        if types == "array" or (isinstance(types, list) and "array" in types):
            # OpenAI refuses an array without it.
            node.setdefault("items", {})
        return node

    lowered: JsonObject = rewrite(flat, adapt)
    if dangling:
        lowered.setdefault("$defs", {})[_LOWERED] = rewrite(removed, adapt)
    return lowered


def _flatten(
    node: Any, root: JsonObject, entered: frozenset[str], steps: Iterator[int]
) -> JsonObject:
    if not isinstance(node, dict) or next(steps) > _MAX_FLATTENED:
        return {}
    flat = {word: value for word, value in node.items() if word not in _REFUSED_AT_ROOT}
    if (reference := node.get("$ref")) and reference not in entered:
        flat = _merge_all_of(
            flat, _flatten(resolve(reference, root), root, entered | {reference}, steps)
        )
    for part in node.get("allOf", ()):
        flat = _merge_all_of(flat, _flatten(part, root, entered, steps))
    for word in ("anyOf", "oneOf"):
        options = [_flatten(option, root, entered, steps) for option in node.get(word, ())]
        if objects := [option for option in options if _admits_objects(option)]:
            flat = _merge_all_of(flat, _merge_any_of(objects))
    return flat


def _admits_objects(schema: JsonObject) -> bool:
    return "object" in schema.get("type", "object")


def _merge_all_of(first: JsonObject, second: JsonObject) -> JsonObject:
    merged = second | first | {"properties": _properties([first, second], "allOf")}
    if required := [*first.get("required", ()), *second.get("required", ())]:
        merged["required"] = list(dict.fromkeys(required))
    if "description" in first and second.get("description") not in (None, first["description"]):
        merged["description"] = f"{first['description']}\n{second['description']}"
    return merged


def _merge_any_of(options: list[JsonObject]) -> JsonObject:
    if len(options) == 1:
        return options[0]
    required = [option.get("required", []) for option in options]
    merged: JsonObject = {
        "properties": _properties(options, "anyOf"),
        "required": [name for name in required[0] if all(name in names for names in required)],
    }
    # The schema can no longer say which properties go together, so the model is told in words.
    sets = dict.fromkeys(f"({', '.join(names)})" for names in required)
    if len(sets) > 1 and all(required):
        merged["description"] = f"Give one of these sets of properties: {' or '.join(sets)}."
    return merged


def _properties(schemas: list[JsonObject], combinator: str) -> JsonObject:
    variants: dict[str, list[Any]] = {}
    for schema in schemas:
        for name, variant in schema.get("properties", {}).items():
            if variant not in variants.setdefault(name, []):
                variants[name].append(variant)
    return {
        name: found[0] if len(found) == 1 else {combinator: found}
        for name, found in variants.items()
    }


def _path(reference: object) -> list[str]:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return []
    steps = unquote(reference).split("/")[1:]
    return [step.replace("~1", "/").replace("~0", "~") for step in steps]


def resolve(reference: str, root: JsonObject) -> Any:
    """Return what a `#/...` reference points to in `root`, or None for any other reference."""
    node: Any = root if (path := _path(reference)) else None
    try:
        for step in path:
            node = node[int(step) if isinstance(node, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def rewrite(node: Any, change: Callable[[JsonObject], JsonObject]) -> Any:
    """Return a copy of the schema with `change` applied to every subschema, innermost first."""
    if isinstance(node, list):
        return [rewrite(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {}
    for word, value in node.items():
        if word in _SCHEMAS_BY_NAME and isinstance(value, dict):
            copy[word] = {name: rewrite(schema, change) for name, schema in value.items()}
        else:
            copy[word] = value if word in _DATA else rewrite(value, change)
    return change(copy)
