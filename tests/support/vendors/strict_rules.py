"""What strict mode demands of a schema, written apart from the code that lowers schemas."""

import re
from collections.abc import Iterator

from tests.support.vendors.rules import require

LOOKAROUND = re.compile(r"\(\?<?[=!]")
OPENAI_REFUSES = {
    *("allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("patternProperties", "propertyNames", "uniqueItems", "contains", "prefixItems"),
}
ANTHROPIC_REFUSES = {
    *("oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems", "contains", "prefixItems"),
}


def check_openai(schema: dict) -> None:
    require(schema.get("type") == "object" and "anyOf" not in schema, "root must be an object")
    found = list(_nodes(schema))
    for node, level in found:
        _check_node(node, schema, OPENAI_REFUSES)
        require(level <= 10, "more than 10 levels of nesting")
        require("$ref" not in node or len(node) == 1, "$ref cannot have keywords")
        require(_has_type(node, "array") <= ("items" in node), "array schema missing items")
        require(
            set(node.get("required", ())) == set(node.get("properties", ())),
            "'required' must include every key in properties",
        )
    require(sum(len(n.get("properties", ())) for n, _ in found) <= 5000, "too many properties")
    require(sum(len(n.get("enum", ())) for n, _ in found) <= 1000, "too many enum values")


def check_anthropic(tools: list[dict], output: dict | None) -> None:
    require(len(tools) <= 20, "Too many strict tools.")
    optionals = unions = 0
    for schema in [*tools, output] if output else tools:
        _refuse_recursion(schema, schema, ())
        for node, _ in _nodes(schema):
            _check_node(node, schema, ANTHROPIC_REFUSES)
            require(not {"anyOf", "type"} <= node.keys(), "anyOf cannot stand beside type")
            require(node.get("minItems", 0) <= 1, "minItems other than 0 or 1 is not supported")
            optionals += len(node.get("properties", {}).keys() - set(node.get("required", ())))
            unions += "anyOf" in node or isinstance(node.get("type"), list)
    require(optionals <= 24, "Schemas contain too many optional parameters.")
    require(unions <= 16, "Schemas contain too many parameters with union types.")


def _check_node(node: dict, root: dict, refused: set[str]) -> None:
    require(not node.keys() & refused, f"{sorted(node.keys() & refused)} is not permitted")
    require(node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}, "must have a type")
    require(not LOOKAROUND.search(node.get("pattern", "")), "regex lookaround is not supported")
    if _has_type(node, "object"):
        require(node.get("additionalProperties") is False, "additionalProperties must be false")
    if "$ref" in node:
        _target(node["$ref"], root)


def _has_type(node: dict, kind: str) -> bool:
    types = node.get("type", [])
    return kind in ([types] if isinstance(types, str) else types)


def _target(reference: str, root: dict) -> dict:
    name = reference.removeprefix("#/$defs/")
    require(reference == "#" or name in root.get("$defs", {}), f"cannot resolve {reference}")
    return root if reference == "#" else root["$defs"][name]


def _refuse_recursion(schema: dict, root: dict, entered: tuple[str, ...]) -> None:
    for node, _ in _nodes(schema):
        if reference := node.get("$ref"):
            require(reference not in entered, "recursive schemas are not supported")
            _refuse_recursion(_target(reference, root), root, (*entered, reference))


def _nodes(node: dict, level: int = 0) -> Iterator[tuple[dict, int]]:
    level += _has_type(node, "object")
    yield node, level
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    children += [*node.get("anyOf", ()), *node.get("allOf", ())]
    for child in [*children, node["items"]] if "items" in node else children:
        yield from _nodes(child, level)
