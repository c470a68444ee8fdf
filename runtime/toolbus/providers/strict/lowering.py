"""A schema rewritten in the subset that strict modes share: closed objects, `anyOf`, one type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolbus.providers.replies import json_text
from toolbus.providers.schemas import lower_schema
from toolbus.providers.strict.shapes import Shapes, Unfit
from toolbus.wire.base import JsonObject

_NULL = {"type": "null"}
_ANNOTATIONS = ("description", "default", "examples", "deprecated")
_UNSAID = {"title", "definitions", "discriminator", "additionalProperties", "unevaluatedProperties"}
_STRUCTURE = {"type", "properties", "required", "items", "enum", "description"}
# Each can bring in properties that a closed object would leave the model no way to send.
_OPENING = {"patternProperties", "dependentSchemas", "then", "else", "$dynamicRef"}
# References are written out in place, which a small schema can make endless or huge.
_MAX_NODES = 10_000
_MAX_DEPTH = 32


@dataclass(frozen=True, slots=True)
class Dialect:
    keeps: Callable[[str, str, Any], bool]
    """Whether a type may carry a keyword with a value. The rest are told in the description."""
    all_required: bool
    recursion: bool


def lower(schema: JsonObject, dialect: Dialect) -> JsonObject | None:
    try:
        return _Lowering(schema, dialect).run()
    except (Unfit, AttributeError, LookupError, RecursionError, TypeError):
        # The others come of a malformed schema, which must not take the request down with it.
        return None


class _Lowering:
    def __init__(self, schema: JsonObject, dialect: Dialect) -> None:
        self._original = schema
        self._root = lower_schema(schema)
        self._shapes = Shapes(self._root)
        self._dialect = dialect
        self._path: list[str] = []
        self._names: dict[str, str] = {}
        self._definitions: JsonObject = {}
        self._nodes = 0

    def run(self) -> JsonObject:
        for shape in Shapes(self._original).of(self._original):
            # At the root, `properties: {}` is how a tool says that it takes nothing.
            if shape.get("type", "object") == "object" and _is_open(shape, "properties" in shape):
                raise Unfit
        lowered = self._shape(self._root | {"additionalProperties": False})
        return lowered | {"$defs": self._definitions} if self._definitions else lowered

    def _node(self, node: Any) -> JsonObject:
        """A subschema that is met again inside itself becomes a definition."""
        key = json_text(node)
        if key in self._path:
            if not self._dialect.recursion:
                raise Unfit
            self._names.setdefault(key, f"recursive_{len(self._names) + 1}")
        elif key not in self._names:
            self._nodes += 1
            if self._nodes > _MAX_NODES or len(self._path) > _MAX_DEPTH:
                raise Unfit
            self._path.append(key)
            lowered = self._union(node)
            self._path.pop()
            if key not in self._names:
                return lowered
            self._definitions[self._names[key]] = lowered
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _union(self, node: Any) -> JsonObject:
        if not isinstance(node, dict):
            raise Unfit
        notes = {word: node[word] for word in _ANNOTATIONS if word in node}
        bare = {word: value for word, value in node.items() if word not in notes}
        lowered = map(self._shape, self._shapes.of(bare))
        options = list({json_text(option): option for option in lowered}.values())
        if not options:
            raise Unfit
        union = options[0] if len(options) == 1 else {"anyOf": options}
        return _described(union, notes.pop("description", ""), notes)

    def _shape(self, shape: JsonObject) -> JsonObject:
        kind = shape["type"]
        if kind == "null":
            return dict(_NULL)
        lowered: JsonObject = {"type": kind}
        if kind == "object":
            lowered |= self._object(shape)
        elif kind == "array":
            lowered["items"] = self._node(_item_schema(shape))
        dropped: JsonObject = {}
        for word, value in shape.items():
            if word == "enum":
                (dropped if kind in ("object", "array") else lowered)[word] = value
            elif self._dialect.keeps(kind, word, value):
                lowered[word] = value
            elif word not in _STRUCTURE | _UNSAID and not word.startswith("$"):
                dropped[word] = value
        return _described(lowered, shape.get("description", ""), dropped)

    def _object(self, shape: JsonObject) -> JsonObject:
        given = {name: p for name, p in shape.get("properties", {}).items() if p is not False}
        required = shape.get("required", [])
        if _is_open(shape, bool(given)) or not set(required) <= given.keys():
            raise Unfit
        properties = {name: self._node(node) for name, node in given.items()}
        if self._dialect.all_required:
            for name, node in given.items():
                if name not in required and not self._shapes.admits_null(node):
                    properties[name] = _or_null(properties[name])
            required = given
        return {"properties": properties, "required": list(required), "additionalProperties": False}


def _is_open(shape: JsonObject, declares_properties: bool) -> bool:
    """Whether properties that are not named are meant to be sent, and not merely let through."""
    others = shape.get("additionalProperties", shape.get("unevaluatedProperties"))
    if shape.keys() & _OPENING:
        return True
    return not declares_properties if others is None else others is not False


def _item_schema(shape: JsonObject) -> Any:
    if "prefixItems" not in shape:
        return shape.get("items")
    return {"anyOf": [*shape["prefixItems"], shape.get("items") or False]}


def _or_null(schema: JsonObject) -> JsonObject:
    inner = {word: value for word, value in schema.items() if word != "description"}
    union = {"anyOf": [*inner.get("anyOf", [inner]), dict(_NULL)]}
    return _described(union, schema.get("description", ""), {})


def _described(schema: JsonObject, description: str, dropped: JsonObject) -> JsonObject:
    told = f"Also: {json_text(dropped)}" if dropped else ""
    text = "\n".join(filter(None, (description, schema.get("description"), told)))
    return schema | {"description": text} if text else schema
