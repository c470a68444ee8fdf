"""Shows a model derived keys in place of those that a provider refuses, and maps them back.

Every provider is shown the same keys, so a conversation can move between them. A derived key is
computed from the real one, so nothing is stored, and the history holds only real keys.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from toolbus.providers.base import Completion, Prompt
from toolbus.providers.portable import add_description, portable_schema, remembered
from toolbus.wire.base import JsonObject
from toolbus.wire.derived import kept_with_value
from toolbus.wire.ids import portable_name
from toolbus.wire.schema_tree import SchemaTree, descendants
from toolbus.wire.tools import CALL_TOOL, ToolDefinition
from toolbus.wire.transcript import Bundle, Entry, ModelCall, Reply

# This is Anthropic's rule.
_PORTABLE_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_END_OF_DERIVED_KEY = re.compile(r"_[0-9a-f]{8}")
_KEYED_BY_PROPERTY = ("properties", "dependencies", "dependentRequired", "dependentSchemas")
_DATA = ("const", "default", "enum", "example", "examples")


class RepeatedKey(ValueError):
    """An object has both a derived key and the real one."""


def derived_keys(schema: JsonObject) -> dict[str, str]:
    """Return the key that a model is shown for each real key that it cannot be shown."""
    keys: dict[str, str] = _derived_keys(schema)
    return keys


@kept_with_value
def _keys_of(tool: ToolDefinition) -> dict[str, str]:
    return derived_keys(tool.input_schema)


@remembered
def _derived_keys(schema: JsonObject) -> dict[str, str]:
    nodes = descendants(portable_schema(schema))
    taken = {key for node in nodes for key in node.get("properties", ())}
    derived = {}
    for real in sorted(key for key in taken if not _PORTABLE_KEY.fullmatch(key)):
        key = real
        while key in taken:
            key = _derive(key)
        taken.add(key)
        derived[real] = key
    return derived


def _derive(key: str) -> str:
    letters = unicodedata.normalize("NFKD", key).encode("ascii", "ignore").decode()
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", letters))
    stem = stem if stem[:1].isalpha() else f"key_{stem}".rstrip("_")
    return f"{stem[:55]}_{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:8]}"


def looks_derived(key: str) -> bool:
    return bool(_END_OF_DERIVED_KEY.fullmatch(key[-9:]))


def with_real_keys(value: Any, derived: Mapping[str, str]) -> Any:
    """Map a model's value back. Real keys pass too. May raise `RepeatedKey`."""
    return _renamed(value, {key: real for real, key in derived.items()}, refuse_repeats=True)


def _renamed(value: Any, keys: Mapping[str, str], *, refuse_repeats: bool = False) -> Any:
    """A derived key ends in a hash, so it is safe to recognise wherever in the value it stands."""
    if not keys or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_renamed(item, keys, refuse_repeats=refuse_repeats) for item in value]
    renamed = {}
    for key, inner in value.items():
        if refuse_repeats and key in keys and keys[key] in value:
            raise RepeatedKey(f"{key!r} and {keys[key]!r} are the same key, so give only the first")
        renamed[keys.get(key, key)] = _renamed(inner, keys, refuse_repeats=refuse_repeats)
    return renamed


@remembered
def _shown_schema(schema: JsonObject) -> JsonObject:
    tree, keys = SchemaTree(portable_schema(schema)), derived_keys(schema)
    for node, _ in tree.nodes:
        properties = node.get("properties", {})
        for real in filter(keys.__contains__, properties):
            if properties[real] is True:
                properties[real] = {}
            if properties[real] is not False:
                # The real key may be all that says what the property is, and errors name it.
                name = json.dumps(real, ensure_ascii=False)
                add_description(properties[real], f"This is the key {name}.")
            node.pop("propertyNames", None)
        for word in node.keys() & _KEYED_BY_PROPERTY:
            node[word] = {
                keys.get(key, key): [keys.get(n, n) for n in each] if type(each) is list else each
                for key, each in node[word].items()
            }
        if "required" in node:
            node["required"] = list(dict.fromkeys(keys.get(key, key) for key in node["required"]))
        for word in node.keys() & _DATA:
            node[word] = _renamed(node[word], keys)
    return tree.finish_with_pointers()


class ShownPrompt:
    """A prompt with derived keys in its tools and its earlier calls, and the way back from it."""

    def __init__(self, prompt: Prompt) -> None:
        self._keys: dict[str, dict[str, str]] = {}
        entries = prompt.transcript if prompt.tool_search else ()
        results = (each for entry in entries if isinstance(entry, Bundle) for each in entry.results)
        for tool in (*(t for each in results for t in each.found or ()), *prompt.prefix.tools):
            if keys := _keys_of(tool):
                self._keys.setdefault(portable_name(tool.name), {}).update(keys)
        self.prompt = prompt
        if self._keys:
            tools = tuple(map(self._tool, prompt.prefix.tools))
            self.prompt = replace(
                prompt,
                prefix=prompt.prefix.model_copy(update={"tools": tools}),
                transcript=tuple(map(self._entry, prompt.transcript)),
            )

    def restore(self, completion: Completion) -> Completion:
        """Give the reply's calls their real keys. Its `raw` stays as the provider wrote it."""
        if not self._keys:
            return completion
        calls = tuple(map(self._real_call, completion.reply.calls))
        return replace(completion, reply=completion.reply.model_copy(update={"calls": calls}))

    def _tool(self, tool: ToolDefinition) -> ToolDefinition:
        if portable_name(tool.name) not in self._keys:
            return tool
        return tool.model_copy(update={"input_schema": _shown_schema(tool.input_schema)})

    def _entry(self, entry: Entry) -> Entry:
        if isinstance(entry, Reply) and entry.calls:
            return entry.model_copy(update={"calls": tuple(map(self._shown_call, entry.calls))})
        if isinstance(entry, Bundle) and any(each.found for each in entry.results):
            results = tuple(
                each.model_copy(update={"found": each.found and tuple(map(self._tool, each.found))})
                for each in entry.results
            )
            return entry.model_copy(update={"results": results})
        return entry

    def _shown_call(self, call: ModelCall) -> ModelCall:
        if not (keys := self._keys.get(portable_name(call.name))):
            return call
        return call.model_copy(update={"arguments": _renamed(call.arguments, keys)})

    def _real_call(self, call: ModelCall) -> ModelCall:
        name = call.arguments.get("name") if call.name == CALL_TOOL.name else call.name
        try:
            arguments = with_real_keys(call.arguments, self._keys.get(portable_name(str(name)), {}))
        except RepeatedKey as error:
            return call.model_copy(update={"arguments": {}, "problem": str(error)})
        return call.model_copy(update={"arguments": arguments})
