"""Reads an OpenAPI 3 document, and converts its schemas to self-contained JSON Schema."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolbus.errors import ConfigError
from toolbus.files import read_data
from toolbus.wire.base import MIB, JsonObject

MAX_DOCUMENT_BYTES = 64 * MIB

# The keywords whose value is one schema, a list of schemas, or a map of them.
_ONE = ("items", "not", "additionalProperties", "contains", "propertyNames", "if", "then", "else")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_NOT_FOR_A_MODEL = ("nullable", "xml", "externalDocs", "discriminator", "example", "$schema", "$id")


def read_document(source: str | Path | Mapping[str, Any]) -> JsonObject:
    document = (
        source if isinstance(source, Mapping) else read_data(Path(source), MAX_DOCUMENT_BYTES)
    )
    if not isinstance(document, Mapping) or not str(document.get("openapi")).startswith("3"):
        name = "The document" if document is source else source
        raise ConfigError(
            f'{name} is not OpenAPI 3: it has no "openapi: 3..." line. Convert Swagger 2 first.'
        )
    return dict(document)


def resolve(document: JsonObject, node: Any) -> Any:
    """Return what a node's `$ref` finally points to, or the node itself if it has no `$ref`."""
    for _ in range(32):
        if not (isinstance(node, dict) and "$ref" in node):
            return node
        node = _target(document, node["$ref"])
    raise ConfigError("its references go in a circle.")


def _target(document: JsonObject, reference: str) -> Any:
    if not reference.startswith("#/"):
        raise ConfigError(f"it refers to {reference}, which is not fetched. Bundle the document.")
    node: Any = document
    try:
        for part in reference.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f"it refers to {reference}, which is not in the document.") from None
    return node


class Schemas:
    """Converts one operation's schemas, and collects what they refer to."""

    def __init__(self, document: JsonObject) -> None:
        self.definitions: JsonObject = {}
        self._document = document
        self._names: dict[str, str] = {}

    def convert(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        converted = {
            key: self._value(key, value)
            for key, value in schema.items()
            if key not in _NOT_FOR_A_MODEL and not key.startswith("x-")
        }
        self._drop_read_only(schema, converted)
        _modernise_bounds(converted)
        if schema.get("nullable") is True:
            return {"anyOf": [converted, {"type": "null"}]}
        return converted

    def _value(self, key: str, value: Any) -> Any:
        if key == "$ref":
            return f"#/$defs/{self._define(value)}"
        if key in _MAPS:
            return {str(name): self.convert(each) for name, each in value.items()}
        if key in _LISTS:
            return list(map(self.convert, value))
        # YAML has dates, and JSON does not.
        return self.convert(value) if key in _ONE else json.loads(json.dumps(value, default=str))

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2], flags=re.ASCII)
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self.definitions[name] = self.convert(_target(self._document, reference))
        return self._names[reference]

    def _drop_read_only(self, schema: JsonObject, converted: JsonObject) -> None:
        """Remove `readOnly` properties, which only replies have, even if they are required."""
        for name, each in schema.get("properties", {}).items():
            if isinstance(found := resolve(self._document, each), dict) and found.get("readOnly"):
                del converted["properties"][str(name)]
                converted["required"] = [n for n in converted.get("required", ()) if n != name]


def _modernise_bounds(schema: JsonObject) -> None:
    """Turn OpenAPI 3.0's `exclusiveMinimum` and `exclusiveMaximum` flags into numbers."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
