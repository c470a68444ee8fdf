"""A schema, lowered further for Gemini. The result may allow more than the original."""

from typing import Any

from toolbus.providers.schemas import lower_schema, resolve, rewrite
from toolbus.wire.base import JsonObject


def gemini_schema(schema: JsonObject) -> JsonObject:
    nodes: list[JsonObject] = []

    def adapt(node: JsonObject) -> JsonObject:
        node.pop("$schema", None)
        if "$ref" in node and not all(word.startswith("$") for word in node):
            # Nothing may stand beside a reference, and its description is worth keeping.
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        nodes.append(node)
        return node

    root: JsonObject = rewrite(lower_schema(schema), adapt)
    for node in nodes:
        if isinstance(node.get("required"), list):
            # A required property must be defined in place, and must not be part of a cycle.
            defined = node.get("properties", {})
            node["required"] = [
                name
                for name in node["required"]
                if name in defined and not _leads_to(defined[name], node, root)
            ]
    return root


def _leads_to(start: object, goal: JsonObject, root: JsonObject) -> bool:
    pending: list[Any] = [start]
    visited: set[int] = set()
    while pending:
        node = pending.pop()
        if node is goal:
            return True
        if id(node) in visited:
            continue
        visited.add(id(node))
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += [node[word] for word in node.keys() - {"$defs", "definitions"}]
            if isinstance(reference := node.get("$ref"), str):
                pending.append(root if reference == "#" else resolve(reference, root))
    return False
