"""Undoing what lowering does to optional properties."""

from typing import Any, TypeVar, cast

from toolbus.providers.strict.shapes import Unfit, admits_null, shapes
from toolbus.wire.base import JsonObject

_Json = TypeVar("_Json")


def without_filler_nulls(value: _Json, original_schema: JsonObject) -> _Json:
    """Drop each null that stands for a property left out. A null that the schema allows stays."""
    try:
        return cast(_Json, _clean(value, original_schema, original_schema))
    except (Unfit, AttributeError, LookupError, RecursionError, TypeError):
        # Such a schema was not lowered either.
        return value


def _clean(value: Any, node: Any, root: JsonObject) -> Any:
    if not isinstance(value, dict | list):
        return value
    kind = "object" if isinstance(value, dict) else "array"
    options = [shape for shape in shapes(node, root) if shape.get("type") == kind]
    if not options:
        return value
    if isinstance(value, list):
        return [
            _clean(item, {"anyOf": [_item(shape, index) for shape in options]}, root)
            for index, item in enumerate(value)
        ]
    shape = min(options, key=lambda option: _misfit(value, option, root))
    properties = shape.get("properties", {})
    # The alternatives at a root are merged, so the model also fills in those of the others.
    named = {name for option in options for name in option.get("properties", {})}
    return {
        name: _clean(inner, properties.get(name, True), root)
        for name, inner in value.items()
        if inner is not None or name not in named or _means_null(name, shape, root)
    }


def _item(shape: JsonObject, index: int) -> Any:
    prefix = shape.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else shape.get("items", True)


def _means_null(name: str, shape: JsonObject, root: JsonObject) -> bool:
    schema = shape.get("properties", {}).get(name, False)
    return name in shape.get("required", ()) or admits_null(schema, root)


def _misfit(value: JsonObject, shape: JsonObject, root: JsonObject) -> tuple[int, int]:
    """How badly an alternative describes a value: its breaches, then the names that it lacks."""
    properties, required = shape.get("properties", {}), shape.get("required", ())
    breaches = sum(name not in value for name in required) + sum(
        not _may_be(inner, properties.get(name, False), root)
        for name, inner in value.items()
        if inner is not None or name in required
    )
    return breaches, len(value.keys() - properties.keys())


def _may_be(value: Any, node: Any, root: JsonObject) -> bool:
    if value is None:
        return admits_null(node, root)
    return any(value in shape.get("enum", [value]) for shape in shapes(node, root))
