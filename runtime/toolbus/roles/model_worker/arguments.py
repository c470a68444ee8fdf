"""Reads a value that a model has sent as JSON text, where the tool's schema wants no text."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from toolbus.providers.keys import RepeatedKey, derived_keys, looks_derived, with_real_keys
from toolbus.providers.portable import portable_schema
from toolbus.providers.replies import read_arguments
from toolbus.providers.strict.shapes import NotExpressible, Shapes, type_of
from toolbus.tools.effort import Deadline, TooCostly
from toolbus.wire.base import JsonObject

_START_OF_JSON = re.compile(r"\s*([-0-9\[{]|true|false|null)")


def with_text_parsed(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Return the very same object if there is nothing to parse."""
    try:
        if not _may_change(arguments):
            return arguments
        parsed: JsonObject = _Parsing(schema).arguments(arguments)
        return arguments if parsed == arguments or read_arguments(parsed)[1] else parsed
    except (NotExpressible, RecursionError, RepeatedKey, TooCostly):
        # The executor then judges the arguments as they came.
        return arguments


def _may_change(value: Any) -> bool:
    """Most arguments have no JSON text and no derived key, and so need no look at the schema."""
    if isinstance(value, dict):
        return any(looks_derived(key) or _may_change(each) for key, each in value.items())
    if isinstance(value, list):
        return any(map(_may_change, value))
    return isinstance(value, str) and bool(_START_OF_JSON.match(value))


class _Parsing:
    def __init__(self, schema: JsonObject) -> None:
        self._keys = derived_keys(schema)
        self._root = portable_schema(schema)
        self._shapes = Shapes(self._root)
        self._deadline = Deadline()

    def arguments(self, given: JsonObject) -> Any:
        # They may have been text themselves, in a call to `call_tool`.
        return self._value(with_real_keys(given, self._keys), [self._root])

    def _value(self, value: Any, nodes: list[Any]) -> Any:
        """`nodes` has the schemas of which the value should fit one."""
        if not nodes or not isinstance(value, str | dict | list):
            return value
        self._deadline.check()
        distinct = {id(node): node for node in nodes}.values()
        shapes = [shape for node in distinct for shape in self._shapes.of(node)]
        if isinstance(value, str):
            value = self._text(value, shapes)
        shapes = [shape for shape in shapes if _admits(shape, value)]
        if isinstance(value, list):
            return [self._value(each, list(_items(shapes, n))) for n, each in enumerate(value)]
        if isinstance(value, dict):
            shapes = [shape for shape in shapes if self._may_be_meant(shape, value)] or shapes
            return {key: self._value(v, list(_properties(shapes, key))) for key, v in value.items()}
        return value

    def _text(self, text: str, shapes: list[JsonObject]) -> Any:
        if any(_admits(shape, text) for shape in shapes):
            return text
        try:
            value = from_json(text, allow_inf_nan=False)
            value = with_real_keys(value, self._keys)
        except ValueError:
            return text
        fits = not isinstance(value, str) and any(_has_type(shape, value) for shape in shapes)
        return value if fits else text

    def _may_be_meant(self, shape: JsonObject, value: JsonObject) -> bool:
        """A wrong tag or a missing property shows that another alternative is meant."""
        for key, node in shape.get("properties", {}).items():
            if isinstance(value.get(key), str):
                options = self._shapes.of(node)
                are_tags = all(each.get("type") == "string" and "enum" in each for each in options)
                if are_tags and not any(_admits(each, value[key]) for each in options):
                    return False
        return all(key in value for key in shape.get("required", ()))


def _has_type(shape: JsonObject, value: Any) -> bool:
    wanted, given = shape.get("type"), type_of(value)
    is_whole = given == "integer" or (given == "number" and value.is_integer())
    return wanted in (None, given) or (is_whole and wanted in ("integer", "number"))


def _admits(shape: JsonObject, value: Any) -> bool:
    return _has_type(shape, value) and value in shape.get("enum", [value])


def _items(shapes: list[JsonObject], index: int) -> Iterator[Any]:
    for shape in shapes:
        leading = shape.get("prefixItems", ())
        yield leading[index] if index < len(leading) else shape.get("items", True)


def _properties(shapes: list[JsonObject], key: str) -> Iterator[Any]:
    for shape in shapes:
        if key in shape.get("properties", ()):
            yield shape["properties"][key]
        else:
            # No pattern is matched here, as one match can take any time. Each of them may apply.
            yield from shape.get("patternProperties", {}).values()
            yield shape.get("additionalProperties", True)
