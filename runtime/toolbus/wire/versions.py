"""The versions of tools and agents, and when an executor's version of a tool matches a call.

A tool's version stands for its whole definition. Its contract leaves out the wording, so two
versions with one contract take the same arguments.
"""

import hashlib
import json
from collections.abc import Collection
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from toolbus.wire.agents import AgentSpec
from toolbus.wire.base import JsonObject, encode
from toolbus.wire.derived import kept_with_value
from toolbus.wire.tools import ToolDefinition, ToolEntry, ToolVersion

REMEMBERED_DEFINITIONS = 10_000

_WORDING = frozenset(("description", "title", "examples", "example", "$comment", "deprecated"))
_DEFINITIONS = ("$defs", "definitions")
# The keys under these are names that the tool's author chose, and may look like keywords.
_BY_NAME = frozenset(
    ("properties", "patternProperties", "dependencies", "dependentSchemas", *_DEFINITIONS)
)
_DATA = frozenset(("const", "enum", "default", "dependentRequired"))


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _cache_key(definition: ToolDefinition, *rest: object) -> object:
    return (hashlib.sha256(encode(definition)).digest(), *rest)


# The outer cache knows an object that it has seen, and so need not encode it. The inner one knows
# an equal definition, as is decoded anew for each conversation.
@kept_with_value
@cached(LRUCache(REMEMBERED_DEFINITIONS), key=_cache_key, lock=Lock())
def version_of(definition: ToolDefinition) -> ToolVersion:
    """What a call carries if its model was shown this definition."""
    whole = _digest(definition.model_dump(exclude_none=True), 8)
    optional = tuple(sorted(_optional_arguments(definition.input_schema)))
    return ToolVersion(
        id=f"{definition.version[:64]}+{whole}" if definition.version else whole,
        contract=_contract(definition, optional),
        optional=optional or None,
    )


def serves(definition: ToolDefinition, wanted: ToolVersion) -> bool:
    """Whether an executor with this definition may run a call that was made for `wanted`."""
    return _contract(definition, wanted.optional or ()) == wanted.contract


def unnamed_version(entry: ToolEntry | None, wanted: ToolVersion) -> str | None:
    """The version to assume of an executor that names none, or None if it may not run the call.

    Such an executor writes its definition into the catalog, and that is all that is known of it.
    """
    if entry and not entry.names_version and serves(entry.definition, wanted):
        return version_of(entry.definition).id
    return None


def version_for_call(shown: ToolDefinition, entry: ToolEntry) -> ToolVersion:
    version = version_of(shown)
    unnamed = unnamed_version(entry, version)
    return version.model_copy(update={"unnamed": unnamed}) if unnamed else version


def agent_version(agent: AgentSpec) -> str:
    """Settings at their defaults are left out, so a release that adds one changes no version."""
    settings = set(AgentSpec.model_fields) - {"version"}
    return _digest(agent.model_dump(include=settings, exclude_defaults=True), 8)


def _optional_arguments(schema: JsonObject) -> Collection[str]:
    properties, required = schema.get("properties"), schema.get("required")
    names = properties if isinstance(properties, dict) else {}
    return [name for name in names if not (isinstance(required, list) and name in required)]


@kept_with_value
@cached(LRUCache(REMEMBERED_DEFINITIONS), key=_cache_key, lock=Lock())
def _contract(definition: ToolDefinition, shown: tuple[str, ...]) -> str:
    """The contract without those optional arguments that a model was not shown."""
    schema = _without_wording(definition.input_schema)
    for name in set(_optional_arguments(schema)).difference(shown):
        del schema["properties"][name]
    for keyword in _DEFINITIONS:
        if isinstance(schema.get(keyword), dict):
            schema[keyword] = _used(schema, keyword)
    # Leaving one of these out says the same as leaving it empty.
    for keyword in ("properties", "required", *_DEFINITIONS):
        if not schema.get(keyword):
            schema.pop(keyword, None)
    return _digest([definition.version, schema], 12)


def _without_wording(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_without_wording, schema))
    if not isinstance(schema, dict):
        return schema
    return {key: _of_keyword(key, value) for key, value in schema.items() if key not in _WORDING}


def _of_keyword(keyword: str, value: Any) -> Any:
    if keyword in _BY_NAME and isinstance(value, dict):
        return {name: _without_wording(each) for name, each in value.items()}
    if keyword in ("required", "enum") and isinstance(value, list):
        return sorted(value, key=lambda each: json.dumps(each, sort_keys=True))
    return value if keyword in _DATA else _without_wording(value)


def _used(schema: JsonObject, keyword: str) -> JsonObject:
    """The subschemas under the keyword that are referred to. A new argument may bring others."""
    defined, used = schema[keyword], dict[str, Any]()
    pending: list[Any] = [value for key, value in schema.items() if key != keyword]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            references = (value.get(each) for each in ("$ref", "$dynamicRef", "$recursiveRef"))
            for reference in (each for each in references if isinstance(each, str)):
                name = reference.removeprefix(f"#/{keyword}/")
                if name not in defined:
                    # It may lead anywhere, by an anchor or an escaped name, so all of them count.
                    return dict(defined)
                if name not in used:
                    pending.append(used.setdefault(name, defined[name]))
    return used
